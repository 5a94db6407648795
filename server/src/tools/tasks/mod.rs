//! One task: its status, its log, waiting for it and stopping it. The last two also serve this server's jobs.

mod history;
mod shared;

use std::time::Duration;

use futures::FutureExt;

use super::common::prelude::*;
use crate::{engine::Wait, ids::Upid};
pub(super) use history::{RecentTasks, TaskFilter};
pub(super) use shared::names as names_guest;

/// A task's status now. `exitstatus` OK or WARNINGS is success.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetTaskStatus {
    upid: String,
}

impl Query for GetTaskStatus {
    const NAME: &str = "proxmox_get_task_status";
    const TOOLSET: Toolset = Toolset::Tasks;
    const EXAMPLE: &str = r#"{"upid": "UPID:pve1:00001000:00010000:69684AA0:vzdump::root@pam:"}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        pve.task_status(&self.upid.parse()?).await
    }
}

/// Lines of a task's log. Use `tail` for a failure's cause.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetTaskLog {
    upid: String,
    /// Lines to skip.
    #[serde(default)]
    start: u32,
    /// Default 50, at most 500.
    #[schemars(range(min = 1, max = 500), extend("default" = DEFAULT_LOG_LINES))]
    limit: Option<u32>,
    /// The last N lines instead.
    #[schemars(range(min = 1, max = 500))]
    tail: Option<u32>,
}

/// Not serde's default, because a caller without a result budget gets the whole log.
const DEFAULT_LOG_LINES: u32 = 50;

impl Query for GetTaskLog {
    const NAME: &str = "proxmox_get_task_log";
    const TOOLSET: Toolset = Toolset::Tasks;
    const EXAMPLE: &str = r#"{"upid": "UPID:pve1:00001000:00010000:69684AA0:vzdump::root@pam:", "tail": 5}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let upid: Upid = self.upid.parse()?;
        let mut start = u64::from(self.start);
        if let Some(tail) = self.tail {
            let (_, total) = pve.task_log(&upid, 0, 1).await?;
            start = total.saturating_sub(tail.into());
        }
        // To Proxmox, 0 is the whole log.
        let default_limit = if pve.wants_everything() { 0 } else { DEFAULT_LOG_LINES };
        let limit = self.tail.or(self.limit).unwrap_or(default_limit);
        let (lines, total) = pve.task_log(&upid, start, limit.into()).await?;
        Ok(pve.fit(|cap| {
            // A page has at least one line, so that paging always advances.
            let shown = cap.max(1).min(lines.len());
            let skipped = if self.tail.is_some() { lines.len() - shown } else { 0 };
            let next = start + (skipped + shown) as u64;
            json!({ "lines": lines[skipped..][..shown], "total": total, "next_start": (next < total).then_some(next) })
        }))
    }
}

enum Subject {
    Task(Upid),
    Job(String),
}

impl Subject {
    /// Some models fill in every argument, so a blank one counts as not given.
    fn of(upid: Option<String>, job: Option<String>) -> Result<Self> {
        match [upid, job].map(|id| id.filter(|id| !id.trim().is_empty())) {
            [Some(upid), None] => Ok(Self::Task(upid.parse()?)),
            [None, Some(job)] => Ok(Self::Job(job)),
            _ => Err(Error::input("Give either `upid` or `job`.")),
        }
    }
}

/// Waits for a task, or for the result of a `job`. A failed task gives TASK_FAILED and the log lines that say why.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct WaitTask {
    upid: Option<String>,
    job: Option<String>,
    /// Default 60.
    #[serde(default = "default_timeout")]
    #[schemars(range(min = 1, max = 3600))]
    timeout_seconds: u64,
    /// Longest pause between polls.
    #[serde(default = "default_interval")]
    #[schemars(range(min = 100, max = 10_000))]
    interval_ms: u64,
}

fn default_timeout() -> u64 {
    60
}

fn default_interval() -> u64 {
    1000
}

impl Query for WaitTask {
    const NAME: &str = "proxmox_wait_task";
    const TOOLSET: Toolset = Toolset::Tasks;
    const EXAMPLE: &str = r#"{"upid": "UPID:pve1:00001000:00010000:69684AA0:vzdump::root@pam:"}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let timeout = Duration::from_secs(self.timeout_seconds);
        let upid = match Subject::of(self.upid, self.job)? {
            Subject::Task(upid) => upid,
            Subject::Job(job) => return pve.await_job(&job, timeout).await,
        };
        let timeout = pve.time_to_wait(timeout);
        let wait = Wait { timeout, longest_pause: Duration::from_millis(self.interval_ms) };
        if upid.is_ha_request() {
            pve.warn("This task only hands a request to the HA manager. proxmox_get_resource shows when it has acted.");
        }
        Ok(pve.await_task(&upid, wait).await?.in_full(&upid))
    }
}

/// Aborts a running task, which can leave its guest locked. With `job`, that call begins no further guest.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CancelTask {
    upid: Option<String>,
    job: Option<String>,
}

impl Change for CancelTask {
    const NAME: &str = "proxmox_cancel_task";
    const TOOLSET: Toolset = Toolset::Tasks;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"upid": "UPID:pve1:00002000:00020000:6968D5E8:vncshell::root@pam:"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let upid = match Subject::of(self.upid, self.job)? {
            Subject::Task(upid) => upid,
            Subject::Job(job) => {
                pve.check_job_exists(&job)?;
                // It happens in the reply, so that a preview cancels nothing.
                return Ok(Plan::with_async_reply([], move |pve, _| {
                    std::future::ready(pve.cancel_job(&job)).boxed()
                }));
            }
        };
        let status = pve.task_status(&upid).await?;
        let mut reply = json!({ "upid": upid, "node": upid.node, "stopped": status["status"] != "stopped" });
        // Proxmox answers a stop of a finished task as if it had stopped it.
        if status["status"] == "stopped" {
            reply["note"] = format!("The task had already finished: {}", status.text("exitstatus")).into();
            return Ok(Plan::new([], reply));
        }
        let words = format!("Abort the {} task on {}", upid.task_type, upid.node);
        Ok(Plan::new([Step::delete(pve.path_of_task(&upid).await?, words)], reply))
    }
}
