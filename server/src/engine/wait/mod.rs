//! Following a task to its end, and a guest to the state that was asked for.

mod goal;
mod poller;
mod polls;

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    engine::reader::Reader,
    error::{Error, Kind, Result},
    ids::{Upid, Vmid},
    pve::{Row, advice_on, cause_of, operations::Goal, task_log},
};
use poller::Poller;

/// How much of a log's end is searched for the cause of a failure.
const LOG_LINES_SEARCHED: u64 = 10_000;
/// A backup logs up to about 150 lines a guest.
const LOG_LINES_OF_MANY: u64 = 500_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub timeout: Duration,
    /// Polling starts fast and backs off to this.
    pub longest_pause: Duration,
}

impl Wait {
    pub(crate) fn up_to(timeout: Duration) -> Self {
        Self { timeout, longest_pause: Duration::from_secs(2) }
    }
}

/// What a wait learned. A task that failed is an error instead.
#[derive(Clone, Debug, Default)]
pub struct TaskReport {
    pub done: bool,
    pub polls: u32,
    /// Proxmox's last status object.
    pub status: Value,
    pub warning_lines: Vec<String>,
}

impl TaskReport {
    /// The result key `task`.
    pub fn summary(&self) -> Value {
        let status = if self.done { "stopped" } else { "running" };
        let mut task = json!({ "done": self.done, "polls": self.polls, "status": status });
        if self.done {
            task["exitstatus"] = self.status["exitstatus"].clone();
            task["ok"] = task_log::is_success(self.status.text("exitstatus")).into();
        }
        if !self.warning_lines.is_empty() {
            task["warnings"] = json!(self.warning_lines);
        }
        task
    }

    /// The result of `proxmox_wait_task`.
    pub fn in_full(&self, upid: &Upid) -> Value {
        json!({
            "upid": upid, "node": upid.node, "done": self.done, "polls": self.polls, "status": self.status,
            "task": self.summary(),
        })
    }
}

impl Reader {
    pub(crate) async fn task_status(&self, upid: &Upid) -> Result<Value> {
        let mut status = self.get(self.path_of_task(upid).await?.join("status")).await?;
        self.redactor.remove_under("exitstatus", &mut status);
        Ok(status)
    }

    /// Up to `limit` rows of a task's log from line `start`, and the number of lines in the whole log.
    pub(crate) async fn task_log(&self, upid: &Upid, start: u64, limit: u64) -> Result<(Vec<Value>, u64)> {
        // Proxmox VE takes the number of lines to skip, and a backup server the number of the first line.
        let first = start.saturating_add(upid.is_of_backup_server().into());
        let log = self.path_of_task(upid).await?.join("log");
        let mut page = self.answer::<Vec<Value>>(log.with("start", first).with("limit", limit)).await?;
        page.data.iter_mut().for_each(|row| self.redactor.remove_under("t", row));
        let total =
            json!({ "total": page.total }).integer("total").and_then(|total| u64::try_from(total).ok());
        let seen = start.saturating_add(page.data.len() as u64);
        Ok((page.data, total.unwrap_or(seen)))
    }

    /// The text of a task's log. Of a very long one the end, unless it tells of many guests in turn.
    pub(crate) async fn task_log_text(&self, upid: &Upid) -> Result<Vec<String>> {
        let is_of_many = ["vzdump", "migrateall"].contains(&&*upid.task_type);
        let most = if is_of_many { LOG_LINES_OF_MANY } else { LOG_LINES_SEARCHED };
        let (mut rows, total) = self.task_log(upid, 0, LOG_LINES_SEARCHED).await?;
        let first = total.saturating_sub(most);
        if first > 0 {
            rows.clear();
        }
        let text = |row: Value| row.text("t").to_owned();
        let mut lines: Vec<_> = rows.into_iter().map(text).collect();
        while first + (lines.len() as u64) < total {
            let (rows, _) = self.task_log(upid, first + lines.len() as u64, LOG_LINES_SEARCHED).await?;
            if rows.is_empty() {
                break;
            }
            lines.extend(rows.into_iter().map(text));
        }
        Ok(lines)
    }

    /// A VM's reboot lasts until the VM runs again.
    pub(crate) async fn await_task(&self, upid: &Upid, wait: Wait) -> Result<TaskReport> {
        let path = self.path_of_task(upid).await?;
        let upid = &upid.clone().on(path.backup_server());
        let goal = upid.vmid.filter(|_| upid.task_type == "qmreboot").map(|vmid| (vmid, Goal::Running));
        let poll = |goal| Poller::new(self, Some(upid), goal, wait).run(std::future::pending());
        match poll(goal.as_ref()).await {
            // An old task can outlive its guest.
            Err(error) if error.kind == Kind::VmidNotFound => poll(None).await,
            ended => ended,
        }
    }

    /// Reads until `is_done`, for a state that no task stands for, and gives the last reading. A read may fail
    /// meanwhile, as while a node is down.
    pub(crate) async fn poll<T, F: Future<Output = Result<T>>>(
        &self,
        limit: Duration,
        progress: String,
        read: impl Fn() -> F,
        is_done: impl Fn(&T) -> bool,
    ) -> Option<T> {
        let (mut last, mut failure) = (None, None);
        let mut polls = self.polls(Wait::up_to(limit).longest_pause);
        let polling = async {
            while polls.next().await {
                failure = read().await.map(|reading| last = Some(reading)).err();
                if last.as_ref().is_some_and(&is_done) {
                    return;
                }
                self.report_progress(progress.clone());
            }
        };
        self.within(tokio::time::Instant::now() + limit, polling).await;
        if let Some(error) = failure {
            self.warn(format!("The last look failed: {error}"));
        }
        last
    }

    /// Polls until a write's task, if it has one, has ended and the guest has reached `goal`.
    pub(super) async fn follow(
        &self,
        upid: Option<&Upid>,
        goal: Option<&(Vmid, Goal)>,
        wait: Wait,
        stop: impl Future<Output = ()>,
    ) -> Result<TaskReport> {
        Poller::new(self, upid, goal, wait).run(stop).await.map_err(after_a_write)
    }

    async fn task_failure(&self, upid: &Upid, exit_status: &str) -> Error {
        let log = self.or_warn("The task's log", self.task_log_text(upid).await).unwrap_or_default();
        let causes = task_log::causes(&log);
        let mut error =
            Error::new(Kind::TaskFailed, format!("The {} task failed: {exit_status}", upid.task_type));
        if let Some(cause) = task_log::main_cause(&causes, exit_status) {
            error = error.adding(format!("Its log says: {cause}"));
        }
        if let Some(cause) = cause_of(exit_status, &Value::Null)
            && let Some(advice) = advice_on(cause)
        {
            error = error.adding(advice).caused_by(cause);
        }
        error.with("log", causes)
    }
}

/// `Unreachable` promises that no write arrived, so it cannot be the error of a call in which one did.
pub(super) fn after_a_write(mut error: Error) -> Error {
    if error.kind == Kind::Unreachable {
        error.kind = Kind::OutcomeUnknown;
        error.message.insert_str(
            0,
            "A write of this call did reach Proxmox, so check before repeating it. After that: ",
        );
    }
    error
}
