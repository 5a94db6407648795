//! The check for locks that no task holds.

use std::collections::BTreeSet;

use super::{
    fixes,
    report::{Check, Finding},
    survey::Survey,
    tasks::CONSOLES,
};
use crate::tools::common::{Inventory, prelude::*};

const STUCK: Finding = Check::Locks.warning(
    "Guest is locked, and no task holds the lock",
    "proxmox_recent_tasks with its `vmid` shows what was cut short. Then, on its node: `qm unlock VMID` or `pct unlock VMID`.",
);

pub async fn check(survey: &Survey<'_>) {
    // A hibernated VM holds its lock by design.
    let mut suspects: Vec<_> =
        survey.guests.iter().filter(|row| !matches!(&*row.lock, "" | "suspended")).collect();
    if suspects.is_empty() {
        return;
    }
    let list = |node: &str| api!["nodes", node, "tasks"].with("source", "active").with("limit", 10_000_usize);
    let active = survey.on_nodes(Check::Locks, list).await;
    let read: BTreeSet<&str> = active.iter().map(|(node, _)| *node).collect();
    let tasks = active.iter().flat_map(|(node, tasks)| tasks.iter().map(move |task| (*node, task)));
    let running: Vec<_> = tasks.filter(|(_, task)| !CONSOLES.contains(&task.text("type"))).collect();
    let busy: BTreeSet<Vmid> = running.iter().filter_map(|(_, task)| task.text("id").parse().ok()).collect();
    let backing_up: BTreeSet<&str> =
        running.iter().filter(|(_, task)| task["type"] == "vzdump").map(|(node, _)| *node).collect();
    // A clone's task bears the id of its source.
    let is_cloning = running.iter().any(|(_, task)| task.text("type").ends_with("clone"));
    suspects.retain(|row| {
        let is_held = match &*row.lock {
            "backup" | "snapshot" | "snapshot-delete" => backing_up.contains(row.node()),
            "clone" | "create" => is_cloning,
            _ => false,
        };
        read.contains(row.node()) && !is_held && !busy.contains(&row.vmid())
    });
    if suspects.is_empty() {
        return;
    }
    // A task that ended between the two reads has taken its lock with it.
    let Some(now) = survey.read(Check::Locks, "locked guests", Inventory::read(survey.pve, Some("vm"))).await
    else {
        return;
    };
    let locks: BTreeSet<_> = now.guests.iter().map(|row| (row.vmid(), &row.lock)).collect();
    for row in suspects.into_iter().filter(|row| locks.contains(&(row.vmid(), &row.lock))) {
        survey.found_with_fix(STUCK, row.label(), format!("lock: {}", row.lock), fixes::unlock(row));
    }
}
