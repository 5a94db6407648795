//! The tasks of the whole cluster, and why those that failed did.

use std::{cmp::Reverse, collections::BTreeSet};

use futures::future::join_all;

use super::shared;
use crate::{
    ids::{Upid, text_id},
    pve::task_log,
    tools::common::prelude::*,
};

/// Each takes a request for its log.
const MOST_EXPLAINED: usize = 25;
/// How far back in a node's history the tasks for several guests are sought.
const MOST_LISTED: usize = 1000;

text_id!(TaskType, about: "Such as vzdump or qmstart.", expected: "a task type, such as vzdump", pattern: r"[\w-]+");

/// The cluster's newest tasks. A failed one comes with the log lines that say why, and a backup with the guests
/// that failed.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct RecentTasks {
    /// Default 25, at most 500.
    #[serde(default = "default_limit")]
    #[schemars(range(min = 1, max = 500))]
    limit: usize,
    /// Rows to skip.
    #[serde(default)]
    #[schemars(range(max = 10_000))]
    offset: usize,
    /// Also finds jobs for several guests.
    vmid: Option<Vmid>,
    /// Only those that failed.
    #[serde(default)]
    failed: bool,
    #[serde(rename = "type")]
    task_type: Option<TaskType>,
    /// Only those begun since.
    #[schemars(range(min = 0, max = 100_000))]
    max_age_hours: Option<f64>,
}

fn default_limit() -> usize {
    25
}

impl Query for RecentTasks {
    const NAME: &str = "proxmox_recent_tasks";
    const TOOLSET: Toolset = Toolset::Tasks;
    const EXAMPLE: &str = r#"{"type": "vzdump", "max_age_hours": 24}"#;
    const LISTS: &[&str] = &["tasks"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let since = match self.max_age_hours {
            Some(hours) => Some((pve.now().await? - (hours * 3600.0) as i64).max(0)),
            None => None,
        };
        // One more than the page, so that the engine can tell whether another follows.
        let wanted = self.offset + self.limit + 1;
        let filter =
            TaskFilter { vmid: self.vmid, only_failed: self.failed, task_type: self.task_type, since };
        let mut tasks = filter.newest(pve, wanted).await?;
        if let Some(remedy) = pve.missing_privilege("/nodes", "Sys.Audit").await {
            pve.warn(format!("Tasks of other users may be hidden. {remedy}"));
        }
        name_guests(pve, &mut tasks).await;
        let page: Vec<_> = tasks.iter_mut().skip(self.offset).take(self.limit).collect();
        explain_failures(pve, page).await;
        let total = (tasks.len() < wanted).then_some(tasks.len());
        Ok(merged(listing("tasks", tasks), json!({ "total": total })))
    }
}

pub(crate) struct TaskFilter {
    pub vmid: Option<Vmid>,
    pub only_failed: bool,
    pub task_type: Option<TaskType>,
    pub since: Option<i64>,
}

impl TaskFilter {
    /// The newest `most` of the whole cluster, the newest first.
    pub(crate) async fn newest(&self, pve: &Reader, most: usize) -> Result<Vec<Value>> {
        let own = self.on_all_nodes(pve, self.vmid, most, |_| true);
        let (mut tasks, shared) = tokio::try_join!(own, self.shared(pve))?;
        tasks.extend(shared);
        let has_failed =
            |task: &Value| task["failed_for_guest"].as_bool().unwrap_or(task_log::has_failed(task));
        tasks.retain(|task| !self.only_failed || has_failed(task));
        tasks.sort_by_cached_key(|task| Reverse((task.integer("starttime"), task.text("upid").to_owned())));
        tasks.dedup_by(|a, b| a["upid"] == b["upid"]);
        tasks.truncate(most);
        Ok(tasks)
    }

    async fn shared(&self, pve: &Reader) -> Result<Vec<Value>> {
        let Some(vmid) = self.vmid else { return Ok(Vec::new()) };
        let (tasks, guest) =
            tokio::join!(self.on_all_nodes(pve, None, MOST_LISTED, shared::is_shared), pve.guest(vmid));
        // A guest that is gone still has a history.
        let home = guest.ok().map(|(guest, _)| guest.node);
        Ok(shared::naming(pve, vmid, home.as_ref(), tasks?).await)
    }

    /// `/cluster/tasks` keeps only some 25 a node and has no filters, so each node's own history is asked.
    async fn on_all_nodes(
        &self,
        pve: &Reader,
        vmid: Option<Vmid>,
        limit: usize,
        is_kept: fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let history = |node: NodeName| async move {
            let endpoint = api!["nodes", node, "tasks"]
                .with("source", "all")
                .with("limit", limit)
                .with("vmid", vmid)
                .with("typefilter", &self.task_type)
                .with("statusfilter", self.only_failed.then_some("error,unknown"))
                .with("since", self.since);
            let mut tasks = pve.rows(endpoint, &[]).await?;
            tasks.retain(is_kept);
            Ok(tasks)
        };
        Ok(pve.on_nodes(None, history).await?.into_iter().flat_map(|(_, tasks)| tasks).collect())
    }
}

/// Adds `guest` to each task whose guest still exists. The tasks must be given newest first.
async fn name_guests(pve: &Reader, tasks: &mut [Value]) {
    let upid_of = |task: &Value| task.text("upid").parse::<Upid>().ok();
    let vmids: Vec<Vmid> = tasks.iter().filter_map(|task| upid_of(task)?.vmid).collect();
    pve.learn_names(vmids).await;
    // The guest that has this id now is not the one that was destroyed.
    let mut destroyed = BTreeSet::new();
    for task in tasks {
        let Some(Upid { vmid: Some(vmid), task_type, .. }) = upid_of(task) else { continue };
        if matches!(task_type.as_str(), "qmdestroy" | "vzdestroy") && !task_log::has_failed(task) {
            destroyed.insert(vmid);
        }
        if let Some(name) = pve.seen_name(vmid).filter(|_| !destroyed.contains(&vmid)) {
            task["guest"] = name.into();
        }
    }
}

/// Adds `log` to the first failed tasks that lack it.
async fn explain_failures(pve: &Reader, mut tasks: Vec<&mut Value>) {
    tasks.retain(|task| task_log::has_failed(task) && task.get("log").is_none());
    let reads: Vec<_> = tasks.into_iter().take(MOST_EXPLAINED).map(|task| explain(pve, task)).collect();
    join_all(reads).await;
}

async fn explain(pve: &Reader, task: &mut Value) {
    let Ok(upid) = task.text("upid").parse::<Upid>() else { return };
    let Some(log) = pve.or_warn(&format!("The log of {upid}"), pve.task_log_text(&upid).await) else {
        return;
    };
    task["log"] = task_log::causes(&log).into();
    if upid.task_type == "vzdump" {
        task["failed_guests"] = json!(task_log::failed_backups(&log).into_keys().collect::<Vec<_>>());
    }
}
