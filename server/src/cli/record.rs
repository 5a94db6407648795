//! `record`: prints a live cluster as a cluster file for the emulator.

use std::io::IsTerminal;

use serde_json::json;

use super::{
    output::{self, Failure, one_line},
    progress,
    session::Session,
};
use crate::{
    demo,
    error::{Error, Kind, Result},
    launch::Options,
    record::{Source, record},
};

pub(super) async fn run(options: &Options, as_json: bool) -> Result<(), Failure> {
    let session = Session::open(options).await?;
    let reader = session.reader()?;
    let source = Source::new(&reader).await?;
    let mut text = String::new();
    // TOML does not escape every character that can control a terminal.
    let add = |toml: String| text.extend(toml.lines().map(|line| output::with_unicode_escapes(line) + "\n"));
    progress::shown_during(session.activity(), record(&source, add, note_progress)).await?;
    let gaps = source.gaps();

    let mut heading = String::from(
        "# A copy of a cluster, by `proxmoxctl record`. Serve it with `proxmox-mcp --demo FILE`.\n\
         # Passwords and keys are masked where they could be told. Read its notes and logs before you share it.\n",
    );
    heading.extend(gaps.iter().map(|gap| format!("# Not recorded: {}\n", one_line(gap))));
    text.insert_str(0, &(heading + "\n"));
    if as_json {
        output::print_json(&json!({ "file": text, "not_recorded": gaps }))?;
    } else {
        output::print(&text)?;
        for gap in gaps.iter() {
            output::note(&format!("not recorded: {}", one_line(gap)));
        }
    }
    // Printed first, so that a long recording is not lost over one line that a person can mend.
    let unusable =
        |mistake| Error::new(Kind::BadReply, format!("The emulator cannot load this yet: {mistake}"));
    Ok(demo::check_file(&text).map_err(unusable)?)
}

/// A large cluster takes minutes, which must not look like a hang. A terminal has the progress bar instead.
fn note_progress(read: usize, guests: usize) {
    if !std::io::stderr().is_terminal() {
        output::note(&format!("read {read} of {guests} guests"));
    }
}
