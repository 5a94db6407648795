//! Guests that are handed to Proxmox together, in one task that outlives the call and this server.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::time::Instant;

use super::{
    selection::Member,
    tally::{Tally, Verdict},
};
use crate::{
    engine::{Drain, Output},
    ids::Upid,
    tools::common::prelude::*,
};

/// How long the verdicts may take to read once the wait is over.
const TIME_TO_JUDGE: Duration = Duration::from_secs(20);

pub(super) struct Batch {
    pub node: NodeName,
    /// For a migration.
    pub target: Option<NodeName>,
    pub members: Vec<Member>,
}

/// What follows the submission.
pub(super) struct BatchWait {
    /// `None` awaits nothing.
    pub timeout: Option<Duration>,
    pub read_results: ReadResults,
    /// Further keys of the reply.
    pub more: Value,
    /// If the batches empty a node.
    pub drain: Option<Arc<Drain>>,
}

/// Awaits a batch's task until the deadline, and then gives a verdict for each member.
type ReadResults =
    for<'a> fn(&'a Reader, &'a Batch, &'a Upid, Instant) -> BoxFuture<'a, Result<Vec<Verdict>>>;

impl Batch {
    pub(super) fn vmids(&self) -> Vec<Vmid> {
        self.members.iter().map(|member| member.guest.vmid).collect()
    }

    /// Never empty, which Proxmox would take for every guest.
    pub(super) fn vmid_list(&self) -> String {
        self.vmids().iter().map(Vmid::to_string).collect::<Vec<_>>().join(",")
    }

    /// A verdict for each member.
    async fn follow(
        &self,
        pve: &Reader,
        upid: &Upid,
        timeout: Option<Duration>,
        read_results: ReadResults,
    ) -> Vec<Verdict> {
        let judged = match timeout.map(|timeout| Instant::now() + timeout) {
            Some(deadline) => {
                pve.within(deadline + TIME_TO_JUDGE, read_results(pve, self, upid, deadline)).await
            }
            None => None,
        };
        let judged = judged.and_then(|verdicts| pve.or_warn(&format!("The result of {upid}"), verdicts));
        judged.unwrap_or_else(|| vec![Verdict::Running; self.members.len()])
    }
}

/// Submits every batch before it awaits any, so that none depends on this server staying up.
pub(super) fn plan(batches: Vec<(Batch, Step)>, words: String, mut tally: Tally, ending: BatchWait) -> Plan {
    let BatchWait { timeout, read_results, more, drain } = ending;
    let (batches, branches): (Vec<_>, Vec<_>) =
        batches.into_iter().map(|(batch, step)| (batch, vec![step.needing_task()])).unzip();
    let group = (!batches.is_empty()).then(|| Step::group(branches, batches.len(), words));
    let left_out = tally.left_out();
    Plan::with_async_reply(drain.clone().map(begin_drain).into_iter().chain(group), move |pve, outputs| {
        async move {
            let mut begun = Vec::new();
            for (batch, branch) in batches.iter().zip(outputs.into_iter().flat_map(|group| group.branches)) {
                match branch {
                    Ok(outputs) => begun
                        .extend(outputs.into_iter().find_map(|output: Output| Some((batch, output.upid?)))),
                    Err(error) => {
                        for vmid in batch.vmids() {
                            tally.record(vmid, Verdict::of_error(&error));
                        }
                    }
                }
            }
            let verdicts =
                join_all(begun.iter().map(|(batch, upid)| batch.follow(pve, upid, timeout, read_results)))
                    .await;
            let mut tasks = Vec::new();
            for ((batch, upid), verdicts) in begun.into_iter().zip(verdicts) {
                if let Some(drain) = &drain
                    && verdicts.iter().any(|verdict| matches!(verdict, Verdict::Running))
                {
                    drain.note_open_task(upid.clone());
                }
                for (vmid, verdict) in batch.vmids().into_iter().zip(verdicts) {
                    tally.record(vmid, verdict);
                }
                let mut task = json!({ "upid": upid, "node": batch.node, "vmids": batch.vmids() });
                if let Some(target) = &batch.target {
                    task["target"] = json!(target);
                }
                tasks.push(task);
            }
            Ok(merged(tally.reply(&tasks, pve), more))
        }
        .boxed()
    })
    .leaving_out(left_out)
}

fn begin_drain(drain: Arc<Drain>) -> Step {
    Step::check("Check that no other call drains the node or its targets", move |pve, _| {
        let drain = drain.clone();
        async move { pve.begin_drain(&drain).await.map(|()| Value::Null) }.boxed()
    })
}

/// Awaits a task until the deadline, and gives its status. A failed task is no error here, since most of its guests
/// may still have succeeded.
pub(super) async fn status_by(pve: &Reader, upid: &Upid, deadline: Instant) -> Result<Value> {
    let wait = crate::engine::Wait::up_to(deadline.saturating_duration_since(Instant::now()));
    match pve.await_task(upid, wait).await {
        Ok(report) if report.done => Ok(report.status),
        _ => pve.task_status(upid).await,
    }
}
