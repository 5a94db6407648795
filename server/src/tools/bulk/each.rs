//! The actions that take a sequence of steps for each guest.

use std::time::Duration;

use futures::FutureExt;

use super::{Tally, Verdict};
use crate::{
    engine::{Output, Wait},
    tools::common::{counted, prelude::*},
};

const AT_ONCE: usize = 8;

/// Guests that are worked on side by side. The next stage begins when all of them have ended, well or not.
pub(super) struct Stage {
    verb: String,
    /// Words that follow "3 guests".
    which: String,
    vmids: Vec<Vmid>,
    branches: Vec<Vec<Step>>,
}

impl Stage {
    pub(super) fn new(verb: impl Into<String>, which: impl Into<String>) -> Self {
        Self { verb: verb.into(), which: which.into(), vmids: Vec::new(), branches: Vec::new() }
    }

    pub(super) fn add(&mut self, vmid: Vmid, steps: Vec<Step>) {
        self.vmids.push(vmid);
        self.branches.push(steps);
    }
}

/// A guest's task is awaited before another guest takes its place, which limits the load on the cluster. `reply` gets
/// the tally with every guest's verdict, and the outputs of the guests that are done.
pub(super) fn plan(
    mut stages: Vec<Stage>,
    mut tally: Tally,
    wait_seconds: u64,
    reply: impl FnOnce(&Reader, Tally, Vec<(Vmid, Vec<Output>)>) -> Value + Send + Sync + 'static,
) -> Plan {
    stages.retain(|stage| !stage.vmids.is_empty());
    let mut groups = Vec::new();
    let mut guests_by_stage = Vec::new();
    for Stage { verb, which, vmids, branches } in stages {
        let words = format!("{verb} {}{which}, up to {AT_ONCE} at a time", counted(vmids.len(), "guest"));
        groups.push(Step::group(branches, AT_ONCE, words));
        guests_by_stage.push(vmids);
    }
    let left_out = tally.left_out();
    Plan::with_async_reply(groups, move |pve, groups| {
        let mut done = Vec::new();
        for (vmids, group) in guests_by_stage.into_iter().zip(groups) {
            for (vmid, (outputs, error)) in vmids.into_iter().zip(group.into_branches()) {
                let verdict = verdict_on(&outputs, error);
                if matches!(verdict, Verdict::Done) {
                    done.push((vmid, outputs));
                }
                tally.record(vmid, verdict);
            }
        }
        std::future::ready(Ok(reply(pve, tally, done))).boxed()
    })
    .waiting(Some(Wait::up_to(Duration::from_secs(wait_seconds))))
    .leaving_out(left_out)
}

fn verdict_on(outputs: &[Output], error: Option<Error>) -> Verdict {
    let is_open = |output: &Output| output.task.as_ref().map_or(output.upid.is_some(), |task| !task.done);
    // Of a guest's later steps, a cancel can only end the startup delay, and by then the guest runs.
    let is_cut_in_delay = |error: &Error| {
        error.kind == crate::error::Kind::Cancelled && outputs.first().is_some_and(Output::succeeded)
    };
    match error {
        Some(error) if !is_cut_in_delay(&error) => Verdict::of_error(&error),
        _ if outputs.iter().any(is_open) => Verdict::Running,
        _ => Verdict::Done,
    }
}
