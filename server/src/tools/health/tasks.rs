//! The check for failed tasks.

use std::{cmp::Reverse, collections::BTreeMap};

use futures::future::join_all;

use super::{
    check::Scope,
    report::{Check, Finding},
    survey::Survey,
};
use crate::{
    ids::Upid,
    pve::task_log,
    tools::{
        backups::coverage::Coverage,
        common::{counted, joined, prelude::*, span},
        tasks::TaskFilter,
    },
};

const NEXT_STEP: &str = "proxmox_recent_tasks with `failed: true` gives each task's id and more of its log.";
const FAILED: Finding = Check::Tasks.warning("Task failed in the last 24 hours", NEXT_STEP);
const FAILED_LATELY: Finding =
    Check::Tasks.warning("Task of this guest failed in the last 30 days", NEXT_STEP);
const MADE_GOOD: Finding =
    Check::Tasks.notice("Task failed, and has since been done again with success", NEXT_STEP);

const DAY: i64 = 86_400;
const MOST_TASKS_A_NODE: usize = 500;
/// Each failed task costs one request for its log, and another for the later tasks of its type.
const MOST_EXPLAINED: usize = 20;

/// The failures of one type of task, for one id on one node. The fields describe the newest failure.
pub(super) struct Failure {
    subject: String,
    times: usize,
    upid: Option<Upid>,
    id: String,
    ended: i64,
    why: String,
    /// The guests that a backup failed for.
    unsaved: Vec<Vmid>,
    has_since_succeeded: bool,
}

/// The newest first.
pub(super) async fn read(survey: &Survey<'_>) -> Vec<Failure> {
    let tasks = match survey.scope {
        Scope::Guest(vmid) => of_guest(survey, vmid).await,
        _ => of_last_day(survey).await,
    };
    let mut alike: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for task in tasks.into_iter().filter(|task| !crate::pve::locks::CONSOLES.contains(&task.text("type"))) {
        let what = format!("{} {}", task.text("type"), task.text("id"));
        alike.entry(format!("{} on {}", what.trim(), task.text("node"))).or_default().push(task);
    }
    let mut failures: Vec<_> =
        alike.into_iter().filter_map(|(subject, tasks)| Failure::new(subject, &tasks)).collect();
    failures.sort_by_key(|failure| Reverse(failure.ended));
    let reads: Vec<_> =
        failures.iter_mut().take(MOST_EXPLAINED).map(|failure| failure.look_into(survey)).collect();
    join_all(reads).await;
    failures
}

async fn of_last_day(survey: &Survey<'_>) -> Vec<Value> {
    // `since` goes by a task's start, and a backup can run for days before it fails.
    let list = |node: &str| {
        api!["nodes", node, "tasks"]
            .with("statusfilter", "error,unknown")
            .with("since", (survey.now - 7 * DAY).max(0))
            .with("limit", MOST_TASKS_A_NODE)
    };
    let is_recent = |task: &Value| survey.now - end_of(task) <= DAY;
    let mut failed = Vec::new();
    for (node, tasks) in survey.on_nodes(Check::Tasks, list).await {
        if tasks.len() >= MOST_TASKS_A_NODE && tasks.iter().all(is_recent) {
            let reason = format!("Only its newest {MOST_TASKS_A_NODE} failures were read.");
            survey.missed(Check::Tasks, format!("node {node}"), reason);
        }
        failed.extend(tasks.into_iter().filter(|task| task_log::has_failed(task) && is_recent(task)));
    }
    failed
}

/// From all nodes, as the guest may have moved.
async fn of_guest(survey: &Survey<'_>, vmid: Vmid) -> Vec<Value> {
    // This only notes a gap: without the privilege, the token still sees its own tasks.
    for node in &survey.nodes {
        survey.can_audit(Check::Tasks, node);
    }
    let since = Some((survey.now - 30 * DAY).max(0));
    let filter = TaskFilter { vmid: Some(vmid), only_failed: true, task_type: None, since };
    survey
        .read(Check::Tasks, "its tasks", filter.newest(survey.pve, MOST_TASKS_A_NODE))
        .await
        .unwrap_or_default()
}

pub(super) fn check(survey: &Survey, failures: Vec<Failure>, coverage: &Coverage) {
    let standing = if matches!(survey.scope, Scope::Guest(_)) { FAILED_LATELY } else { FAILED };
    for failure in failures {
        let is_saved_since = |vmid: &Vmid| {
            let newest = survey.guest(*vmid).and_then(|row| coverage.of(row).newest);
            newest.is_some_and(|backup| backup.time > failure.ended)
        };
        let is_made_good = match &failure.unsaved[..] {
            [] => failure.has_since_succeeded,
            unsaved => unsaved.iter().all(is_saved_since),
        };
        let repeats =
            if failure.times > 1 { format!("{} times, last ", failure.times) } else { String::new() };
        let evidence = format!("{repeats}{} ago: {}", span(survey.now - failure.ended), failure.why);
        survey.found(if is_made_good { MADE_GOOD } else { standing }, failure.subject, evidence);
    }
}

fn end_of(task: &Value) -> i64 {
    task.integer("endtime").or(task.integer("starttime")).unwrap_or(0)
}

impl Failure {
    fn new(subject: String, tasks: &[Value]) -> Option<Self> {
        let newest = tasks.iter().max_by_key(|task| end_of(task))?;
        Some(Self {
            subject,
            times: tasks.len(),
            upid: newest.text("upid").parse().ok(),
            id: newest.text("id").to_owned(),
            ended: end_of(newest),
            why: newest.text("status").to_owned(),
            unsaved: Vec::new(),
            has_since_succeeded: false,
        })
    }

    /// If the details cannot be read, the failure is still reported, with the task's exit status as its reason.
    async fn look_into(&mut self, survey: &Survey<'_>) {
        let Some(upid) = self.upid.clone() else { return };
        if let Some(Ok(log)) = survey.pve.within(survey.deadline, survey.pve.task_log_text(&upid)).await {
            self.explain(&log, &survey.scope);
        }
        // The task list does not tell two backup jobs apart, so a failed job is judged by whether its guests have
        // newer backups.
        if upid.task_type == "vzdump" && self.id.is_empty() {
            return;
        }
        let later = api!["nodes", upid.node, "tasks"]
            .with("typefilter", upid.task_type.as_str())
            .with("vmid", self.id.parse::<Vmid>().ok())
            .with("statusfilter", "ok,warning")
            .with("since", self.ended + 1);
        if let Some(Ok(later)) = survey.pve.within(survey.deadline, survey.pve.rows(later, &[])).await {
            self.has_since_succeeded = later.iter().any(|task| task.text("id") == self.id);
        }
    }

    fn explain(&mut self, log: &[String], scope: &Scope) {
        let mut backups = task_log::failed_backups(log);
        if let Scope::Guest(only) = scope {
            backups.retain(|vmid, _| vmid == only);
        }
        let adds_something = |line: &String| !line.contains(&self.why) && !line.starts_with("TASK ");
        if let Some((first, reason)) = backups.first_key_value() {
            let guests = counted(backups.len(), "guest");
            let vmids = joined(backups.keys().take(10), ", ");
            let more = if backups.len() > 10 { ", ..." } else { "" };
            self.why = format!("{guests} failed ({vmids}{more}); {first}: {reason}");
        } else if let Some(cause) = task_log::causes(log).into_iter().find(adds_something) {
            self.why = format!("{}; log: {cause}", self.why);
        }
        self.unsaved = backups.into_keys().collect();
    }
}
