//! The checks that rest on the nodes' task lists: failures, and locks that no task holds.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use futures::future::join_all;

use super::{
    report::{Check, Finding},
    survey::{Survey, guest_subject},
};
use crate::{
    pve::task_log,
    tools::common::{counted, prelude::*, span},
};

const FAILED: Finding = Check::Tasks.warning(
    "Task failed in the last 24 hours",
    "proxmox_recent_tasks with `failed: true` gives each task's id and more of its log.",
);
const STUCK: Finding = Check::Locks.warning(
    "Guest is locked, and no task holds the lock",
    "proxmox_recent_tasks with its `vmid` shows what was cut short. Then, on its node: `qm unlock VMID` or `pct unlock VMID`.",
);

const DAY: i64 = 86_400;
const MOST_TASKS_A_NODE: usize = 500;
/// Each takes a request for its log.
const MOST_EXPLAINED: usize = 20;
/// These fail whenever a browser tab is closed at the wrong moment.
const CONSOLES: [&str; 5] = ["vncproxy", "vncshell", "termproxy", "spiceproxy", "spiceshell"];

pub async fn failures(survey: &Survey<'_>) {
    // `since` goes by a task's start, and a backup can run for days before it fails.
    let list = |node: &str| {
        api!["nodes", node, "tasks"]
            .with("statusfilter", "error,unknown")
            .with("since", (survey.now - 7 * DAY).max(0))
            .with("limit", MOST_TASKS_A_NODE)
    };
    let age = |task: &Value| survey.now - task.integer("endtime").or(task.integer("starttime")).unwrap_or(0);
    let mut alike: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for (node, tasks) in survey.on_nodes(Check::Tasks, list).await {
        if tasks.len() >= MOST_TASKS_A_NODE && tasks.iter().all(|task| age(task) <= DAY) {
            survey.missed(
                Check::Tasks,
                format!("node {node}"),
                format!("Only its newest {MOST_TASKS_A_NODE} failures were read."),
            );
        }
        for task in tasks.into_iter().filter(|task| {
            task_log::has_failed(task) && age(task) <= DAY && !CONSOLES.contains(&task.text("type"))
        }) {
            let what = format!("{} {}", task.text("type"), task.text("id"));
            alike.entry(format!("{} on {node}", what.trim())).or_default().push(task);
        }
    }
    let mut newest: Vec<_> = alike
        .iter()
        .filter_map(|(subject, tasks)| {
            Some((subject, tasks.len(), tasks.iter().min_by_key(|task| age(task))?))
        })
        .collect();
    newest.sort_by_key(|(_, _, task)| Reverse(task.integer("endtime")));
    let explained: Vec<_> =
        newest.iter().take(MOST_EXPLAINED).map(|(.., task)| explanation(survey, task)).collect();
    let mut explanations = join_all(explained).await.into_iter();
    for (subject, times, task) in newest {
        let why = explanations.next().flatten().unwrap_or_else(|| task.text("status").to_owned());
        let repeats = if times > 1 { format!("{times} times, last ") } else { String::new() };
        survey.found(FAILED, subject, format!("{repeats}{} ago: {why}", span(age(task))));
    }
}

async fn explanation(survey: &Survey<'_>, task: &Value) -> Option<String> {
    let upid = task.text("upid").parse().ok()?;
    let log = survey.pve.within(survey.deadline, survey.pve.task_log_text(&upid)).await?.ok()?;
    let (status, backups) = (task.text("status"), task_log::failed_backups(&log));
    if let Some((first, reason)) = backups.first_key_value() {
        let vmids: Vec<_> = backups.keys().take(10).map(Vmid::to_string).collect();
        let more = if backups.len() > vmids.len() { ", ..." } else { "" };
        return Some(format!(
            "{} failed ({}{more}); {first}: {reason}",
            counted(backups.len(), "guest"),
            vmids.join(", ")
        ));
    }
    let cause = task_log::causes(&log)
        .into_iter()
        .find(|line| !line.contains(status) && !line.starts_with("TASK "))?;
    Some(format!("{status}; log: {cause}"))
}

pub async fn locks(survey: &Survey<'_>) {
    // A hibernated VM holds its lock by design.
    let mut suspects: Vec<_> =
        survey.guests.iter().filter(|row| !matches!(row.text("lock"), "" | "suspended")).collect();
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
        let is_held = match row.text("lock") {
            "backup" | "snapshot" | "snapshot-delete" => backing_up.contains(row.text("node")),
            "clone" | "create" => is_cloning,
            _ => false,
        };
        read.contains(row.text("node")) && !is_held && !row.vmid().is_some_and(|vmid| busy.contains(&vmid))
    });
    if suspects.is_empty() {
        return;
    }
    // A task that ended between the two reads has taken its lock with it.
    let Some(rows) = survey.read(Check::Locks, "locked guests", survey.pve.guest_rows()).await else {
        return;
    };
    let locks: BTreeSet<_> = rows.iter().map(|row| (row.vmid(), row.text("lock"))).collect();
    for row in suspects.into_iter().filter(|row| locks.contains(&(row.vmid(), row.text("lock")))) {
        survey.found(STUCK, guest_subject(row), format!("lock: {}", row.text("lock")));
    }
}
