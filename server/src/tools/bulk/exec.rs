//! One command line in many guests.

use std::{cmp::Reverse, collections::HashMap};

use super::{
    BulkAction, Tally, Verdict,
    each::{self, Stage},
    eligibility::select,
    power::unless_running,
};
use crate::{
    engine::{
        Output,
        guest::{Finished, GuestCommand, streams},
    },
    tools::{
        common::prelude::*,
        guest::{Exec, check_command_line, command_line},
    },
};

/// Above this many guests, each one's output is kept only up to `KEPT_OF_MANY` bytes, to bound the memory.
const MANY_GUESTS: usize = 100;
const KEPT_OF_MANY: usize = 8 << 10;
/// What `streams` sets aside for the rest of a reply, which is counted apart here.
const STREAMS_RESERVE: usize = 1000;

pub(super) async fn plan(pve: &Reader, args: &BulkAction, command: &str) -> Result<Plan> {
    check_command_line("command", command)?;
    let (members, mut tally) = select(pve, args, |member| unless_running(member, "Not running.")).await?;
    let keep = (members.len() > MANY_GUESTS).then_some(KEPT_OF_MANY);
    let mut stage = Stage::new("Run a shell command in", "");
    for (member, route) in pve.model().each(&members).read(|member| pve.route_into(member.guest.vmid)).await {
        match route {
            Ok(route) => {
                let words = format!("In {}, run a shell command", route.guest);
                let command =
                    GuestCommand { keep, ..command_line(route, command.to_owned(), args.wait_timeout) };
                let step = Step::command(command, words);
                stage.add(member.guest.vmid, vec![step.requires_tool(Exec::NAME)]);
            }
            Err(error) => tally.record(member.guest.vmid, Verdict::cannot(error)),
        }
    }
    Ok(each::plan(vec![stage], tally, args.wait_timeout, reply))
}

fn reply(pve: &Reader, mut tally: Tally, done: Vec<(Vmid, Vec<Output>)>) -> Value {
    let mut alike: HashMap<_, (Finished, Vec<Vmid>)> = HashMap::new();
    for (vmid, mut outputs) in done {
        let Some(finished) = outputs.pop().and_then(|output| output.finished) else { continue };
        if finished.exit_code != 0 {
            tally.record(vmid, Verdict::Failed(format!("Exit code {}.", finished.exit_code)));
        }
        let kept = [&finished.stdout, &finished.stderr]
            .map(|stream| (stream.total(), stream.excerpt(usize::MAX / 2).text));
        alike.entry((finished.exit_code, kept)).or_insert((finished, Vec::new())).1.push(vmid);
    }
    let mut groups: Vec<_> = alike.into_values().collect();
    // When not all fit, the failures are the last to go.
    groups.sort_by_key(|(finished, vmids)| (finished.exit_code == 0, Reverse(vmids.len()), vmids[0]));
    let shown = |(finished, vmids): &(Finished, Vec<Vmid>), cap: usize| {
        let about = json!({ "count": vmids.len(), "vmids": &vmids[..cap.min(vmids.len())], "exit_code": finished.exit_code });
        merged(about, streams(&finished.stdout, &finished.stderr, cap.saturating_add(STREAMS_RESERVE)).into())
    };
    tally.reply_with(pve, "outputs", &groups, shown)
}
