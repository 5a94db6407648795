//! The check for locks that no task holds.

use std::collections::BTreeSet;

use super::{
    fixes,
    report::{Check, Finding},
    survey::Survey,
};
use crate::pve::locks;

const STUCK: Finding = Check::Locks.warning(
    "Guest is locked, and no task holds the lock",
    "proxmox_recent_tasks with its `vmid` shows what was cut short. Then, on its node: `qm unlock VMID` or `pct unlock VMID`.",
);

pub(super) async fn check(survey: &Survey<'_>) {
    // A hibernated VM holds its lock by design.
    let mut suspects: Vec<_> =
        survey.guests.iter().filter(|row| !matches!(&*row.lock, "" | "suspended")).collect();
    if suspects.is_empty() {
        return;
    }
    let active = survey.on_nodes(Check::Locks, locks::active_tasks).await;
    let read: BTreeSet<&str> = active.iter().map(|(node, _)| *node).collect();
    let tasks = || active.iter().flat_map(|(_, tasks)| tasks);
    suspects.retain(|row| {
        read.contains(row.node()) && !tasks().any(|task| locks::may_hold(task, &row.guest, &row.lock))
    });
    if suspects.is_empty() {
        return;
    }
    // A task that ended between the two reads has taken its lock with it.
    let Some(now) = survey.read(Check::Locks, "locked guests", survey.pve.model().fresh().guests()).await
    else {
        return;
    };
    let locks: BTreeSet<_> = now.iter().map(|row| (row.vmid(), &row.lock)).collect();
    for row in suspects.into_iter().filter(|row| locks.contains(&(row.vmid(), &row.lock))) {
        survey.found_with_fix(STUCK, row.label(), format!("lock: {}", row.lock), fixes::unlock(survey, row));
    }
}
