//! The tasks that have failed, and why.

use std::{cmp::Reverse, collections::BTreeMap};

use futures::future::join_all;

use crate::{
    ids::Upid,
    pve::task_log,
    tools::{
        common::{counted, joined, prelude::*},
        health::{check::Scope, need::Need, survey::Survey},
        tasks::TaskFilter,
    },
};

const DAY: i64 = 86_400;
const MOST_TASKS_A_NODE: usize = 500;
/// Each failed task costs one request for its log, and another for the later tasks of its type.
const MOST_EXPLAINED: usize = 20;

/// The failures of one type of task, for one id on one node. The fields describe the newest failure.
pub(crate) struct Failure {
    pub subject: String,
    pub times: usize,
    pub ended: i64,
    /// It ended within the last 24 hours. Older ones are read only for one guest.
    pub is_recent: bool,
    pub why: String,
    /// The guests that a backup failed for.
    pub unsaved: Vec<Vmid>,
    pub has_since_succeeded: bool,
    upid: Option<Upid>,
    id: String,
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
        alike.into_iter().filter_map(|(subject, tasks)| Failure::new(subject, &tasks, survey.now)).collect();
    failures.sort_by_key(|failure| Reverse(failure.ended));
    let reads: Vec<_> =
        failures.iter_mut().take(MOST_EXPLAINED).map(|failure| failure.look_into(survey)).collect();
    join_all(reads).await;
    failures
}

async fn of_last_day(survey: &Survey<'_>) -> Vec<Value> {
    // `since` goes by a task's start, and a backup can run for days before it fails.
    let list = |node: String| {
        let failures = api!["nodes", node, "tasks"]
            .with("statusfilter", "error,unknown")
            .with("since", (survey.now - 7 * DAY).max(0))
            .with("limit", MOST_TASKS_A_NODE);
        survey.pve.model().read_list(failures, &[])
    };
    let lists = survey.on_nodes(Need::Tasks, list).await;
    let is_recent = |task: &Value| survey.now - end_of(task) <= DAY;
    let mut failed = Vec::new();
    for (node, tasks) in lists {
        if tasks.len() >= MOST_TASKS_A_NODE && tasks.iter().all(is_recent) {
            let reason = format!("Only its newest {MOST_TASKS_A_NODE} failures were read.");
            survey.missed(Need::Tasks, format!("node {node}"), reason);
        }
        failed.extend(tasks.into_iter().filter(|task| task_log::has_failed(task) && is_recent(task)));
    }
    failed
}

/// From all nodes, as the guest may have moved.
async fn of_guest(survey: &Survey<'_>, vmid: Vmid) -> Vec<Value> {
    // This only notes a gap: without the privilege, the token still sees its own tasks.
    for node in &survey.nodes {
        survey.can_audit(Need::Tasks, node.text("node"));
    }
    let since = Some((survey.now - 30 * DAY).max(0));
    let filter = TaskFilter { vmid: Some(vmid), only_failed: true, task_type: None, since };
    survey
        .read(Need::Tasks, "its tasks", filter.newest(survey.pve, MOST_TASKS_A_NODE))
        .await
        .unwrap_or_default()
}

fn end_of(task: &Value) -> i64 {
    task.integer("endtime").or(task.integer("starttime")).unwrap_or(0)
}

impl Failure {
    fn new(subject: String, tasks: &[Value], now: i64) -> Option<Self> {
        let newest = tasks.iter().max_by_key(|task| end_of(task))?;
        Some(Self {
            subject,
            times: tasks.len(),
            upid: newest.text("upid").parse().ok(),
            id: newest.text("id").to_owned(),
            ended: end_of(newest),
            is_recent: now - end_of(newest) <= DAY,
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
