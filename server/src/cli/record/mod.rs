//! `record`: a live cluster as a cluster file for the emulator, by GETs alone.

mod datacenter;
mod guests;
mod nodes;
mod sections;
mod source;
mod storage;

use std::io::IsTerminal;

use serde_json::{Value, json};

use super::{
    output::{self, Failure, one_line},
    privileges::{Major, held_everywhere},
    progress,
    session::Session,
};
use crate::{
    demo,
    engine::api,
    error::{Error, Kind, Result},
    launch::Options,
    pve::{Guest, Row},
};
use source::{CLUSTER, Part, Source, each};

/// A large cluster takes minutes, which must not look like a hang. A terminal has the progress bar instead.
const GUESTS_BETWEEN_NOTES: usize = 250;

/// Proxmox leaves these out of its lists, with no error, unless the token has one of the sets of privileges.
const FILTERED: [(&str, &[&[&str]]); 7] = [
    ("some or all guests", &[&["VM.Audit"]]),
    ("some or all storages", &[&["Datastore.Audit"]]),
    ("some or all pools", &[&["Pool.Audit"]]),
    ("some or all SDN zones", &[&["SDN.Audit"]]),
    ("the users, ACL, options, tasks and node sizes", &[&["Sys.Audit"]]),
    ("some or all backups", &[&["VM.Backup", "Datastore.AllocateSpace"], &["Datastore.Allocate"]]),
    ("the disks that no config names", &[&["VM.Config.Disk"], &["Datastore.Allocate"]]),
];

pub(super) async fn run(options: &Options, as_json: bool) -> Result<(), Failure> {
    let session = Session::open(options).await?;
    let source = Source::new(&session).await?;
    let mut text = progress::shown_during(session.activity(), record(&source)).await?;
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

/// Adds tables to the file's text, which is far smaller than they are.
fn append(text: &mut String, mut tables: Value) -> Result<()> {
    drop_nulls(&mut tables);
    let toml = toml::to_string(&tables)
        .map_err(|cause| Error::new(Kind::BadReply, format!("No TOML for this: {cause}")))?;
    // TOML does not escape every character that can control a terminal.
    text.extend(toml.lines().chain([""]).map(|line| output::with_unicode_escapes(line) + "\n"));
    Ok(())
}

/// TOML has no null.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(entries) => entries.retain(|_, entry| {
            drop_nulls(entry);
            !entry.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

async fn record(source: &Source) -> Result<String> {
    let resources =
        |kind: &str| source.reader.rows(api!["cluster", "resources"].with("type", kind), &["vmid", "id"]);
    let guest_rows = resources("vm").await?;
    let nodes = source.reader.nodes().await?;
    let version = source.try_get(api!["version"]).await?;
    let (major, is_emulated) = Major::nearest(&version);
    if !is_emulated {
        source.note(Part("the version", CLUSTER), &format!("the emulator stands in with {}", major as u8));
    }
    note_what_is_filtered(source, major).await?;

    let members = source.rows(Part("the quorum", CLUSTER), api!["cluster", "status"]).await;
    let cluster = members.iter().find(|row| row["type"] == "cluster");
    let has_majority = nodes.iter().filter(|node| node.online).count() * 2 > nodes.len();
    let entry = members.iter().find(|row| row.flag("local")).map(|row| row.text("name"));
    let mut file = json!({
        "format": 1,
        "name": cluster.map(|row| row.text("name")).or((nodes.len() > 1).then_some("recorded")),
        "version": (major as u8).to_string(),
        "now": source.now,
        // The value is left out when the emulator can derive it from the nodes, so that it changes when they do.
        "quorate": cluster.map(|row| row.flag("quorate")).filter(|quorate| *quorate != has_majority),
        "settings": { "entry_node": entry.or(nodes.iter().find(|node| node.online).map(|node| &*node.name)) },
    });
    for node in &nodes {
        let member = members.iter().find(|row| row["type"] == "node" && *row.text("name") == *node.name);
        file["nodes"][&*node.name] = nodes::node(source, node, member).await;
    }
    let (storages, listings) = storage::storages(source, &nodes, &resources("storage").await?).await;
    file["storage"] = storages;
    file["pools"] = datacenter::pools(source, &guest_rows).await;
    file["ha"] = datacenter::ha(source, major, &guest_rows).await;
    file["replication"] = datacenter::replication(source, &nodes).await;
    datacenter::add_access(source, &mut file).await;
    datacenter::add_services(source, &mut file).await;
    file["tasks"] = nodes::tasks(source, &nodes).await;
    let mut text = String::new();
    append(&mut text, file)?;

    let guests: Vec<_> = guest_rows.iter().filter_map(|row| Some((Guest::from_row(row)?, row))).collect();
    for (index, batch) in guests.chunks(GUESTS_BETWEEN_NOTES).enumerate() {
        if guests.len() > GUESTS_BETWEEN_NOTES && !std::io::stderr().is_terminal() {
            output::note(&format!("read {} of {} guests", index * GUESTS_BETWEEN_NOTES, guests.len()));
        }
        let entries = each(batch.iter().map(|(guest, row)| {
            guests::guest(source, guest, row, nodes.iter().any(|node| node.online && node.name == guest.node))
        }));
        for ((guest, _), entry) in batch.iter().zip(entries.await) {
            let mut table = json!({});
            table[guest.kind.api_name()][guest.vmid.to_string()] = entry;
            append(&mut text, table)?;
        }
    }
    drop(guests);
    drop(guest_rows);
    for listing in &listings {
        storage::volumes(source, listing).await.try_for_each(|table| append(&mut text, table))?;
    }
    Ok(text)
}

async fn note_what_is_filtered(source: &Source, major: Major) -> Result<()> {
    let held = held_everywhere(&source.reader, major).await?;
    for (what, choices) in FILTERED {
        if !choices.iter().any(|privileges| privileges.iter().all(|privilege| held.contains(privilege))) {
            source.note(Part(what, CLUSTER), &format!("the token needs {} on /", choices[0].join(" and ")));
        }
    }
    Ok(())
}
