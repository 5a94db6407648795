//! The tasks of the whole cluster, and why those that failed did.

use std::cmp::Reverse;

use futures::future::join_all;

use crate::{
    ids::{Upid, text_id},
    pve::task_log,
    tools::common::prelude::*,
};

/// Each takes a request for its log.
const MOST_EXPLAINED: usize = 25;

text_id!(TaskType, about: "Such as vzdump or qmstart.", expected: "a task type, such as vzdump", pattern: r"[\w-]+");

/// The cluster's newest tasks. A failed one comes with the log lines that say why, and a backup with the guests
/// that failed.
#[derive(Deserialize, JsonSchema)]
pub struct RecentTasks {
    /// Default 25, at most 500.
    #[serde(default = "default_limit")]
    #[schemars(range(min = 1, max = 500))]
    limit: usize,
    /// Rows to skip.
    #[serde(default)]
    #[schemars(range(max = 10_000))]
    offset: usize,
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
        // /cluster/tasks keeps only some 25 a node and has no filters, so each node's own history is asked.
        let history = |node| {
            let endpoint = api!["nodes", node, "tasks"]
                .with("source", "all")
                .with("limit", wanted)
                .with("vmid", self.vmid)
                .with("typefilter", &self.task_type)
                .with("statusfilter", self.failed.then_some("error,unknown"))
                .with("since", since);
            pve.rows(endpoint, &[])
        };
        let mut tasks: Vec<Value> =
            pve.on_nodes(None, history).await?.into_iter().flat_map(|(_, rows)| rows).collect();
        tasks.retain(|task| !self.failed || task_log::has_failed(task));
        tasks.sort_by_cached_key(|task| Reverse((task.integer("starttime"), task.text("upid").to_owned())));
        tasks.truncate(wanted);
        if let Some(remedy) = pve.missing_privilege("/nodes", "Sys.Audit").await {
            pve.warn(format!("Tasks of other users may be hidden. {remedy}"));
        }
        let failures =
            tasks.iter_mut().skip(self.offset).take(self.limit).filter(|task| task_log::has_failed(task));
        join_all(failures.take(MOST_EXPLAINED).map(|task| explain(pve, task))).await;
        let total = (tasks.len() < wanted).then_some(tasks.len());
        Ok(merged(listing("tasks", tasks), json!({ "total": total })))
    }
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
