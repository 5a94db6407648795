//! Backing up many guests: one task a node, which takes its guests in turn.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use tokio::time::Instant;

use super::{
    BulkAction,
    batch::{self, Batch},
    eligibility::select,
    tally::Verdict,
};
use crate::{
    ids::Upid,
    pve::task_log,
    tools::{
        backups::Destination,
        common::{counted, prelude::*},
    },
};

pub(super) async fn plan(pve: &Reader, args: &BulkAction, storage: &StorageId) -> Result<Plan> {
    let (members, tally) = select(pve, args, |_| None).await?;
    let to = Destination::read(pve, storage.clone(), args.prune).await?;
    let words = format!("Back up {} to {storage}", counted(members.len(), "guest"));
    let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for member in members {
        by_node.entry(member.guest.node.clone()).or_default().push(member);
    }
    let batches = by_node.into_iter().map(|(node, members)| {
        let batch = Batch { node, target: None, members };
        let endpoint = to.add_to(api!["nodes", batch.node, "vzdump"].with("vmid", batch.vmid_list()));
        let whom = format!("{} of {}", counted(batch.members.len(), "guest"), batch.node);
        let step = Step::post(
            endpoint.with("mode", "snapshot").with("compress", "zstd"),
            format!("Back up {whom} to {storage}"),
        )
        .erasing(to.pruned(whom));
        (batch, step)
    });
    let ending = batch::BatchWait {
        timeout: args.timeout(),
        read_results: |pve, batch, upid, deadline| read_results(pve, batch, upid, deadline).boxed(),
        more: json!({ "retention": to.outcome() }),
        drain: None,
    };
    Ok(batch::plan(batches.collect(), words, tally, ending).blocked_by(to.obstacle().map(Error::blocked)))
}

/// The log closes each guest's backup with a line of its own, whatever becomes of the rest.
async fn read_results(pve: &Reader, batch: &Batch, upid: &Upid, deadline: Instant) -> Result<Vec<Verdict>> {
    let status = batch::status_by(pve, upid, deadline).await?;
    let log = pve.task_log_text(upid).await?;
    let finished =
        |line: &String| line.strip_prefix("INFO: Finished Backup of VM ")?.split(' ').next()?.parse().ok();
    let saved: BTreeSet<Vmid> = log.iter().filter_map(finished).collect();
    let mut failed = task_log::failed_backups(&log);
    let verdict = |vmid| match failed.remove(&vmid) {
        Some(reason) => Verdict::Failed(reason),
        None if saved.contains(&vmid) => Verdict::Done,
        None if status["status"] != "stopped" => Verdict::Running,
        None => Verdict::Failed(format!("The task ended without its backup: {}", status.text("exitstatus"))),
    };
    Ok(batch.vmids().into_iter().map(verdict).collect())
}
