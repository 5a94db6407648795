//! Following a task to its end.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Endpoint, Goal, Reader, api};
use crate::{
    error::{Cause, Error, Kind, Result},
    ids::{Upid, Vmid},
    pve::{Row, task_log},
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// How much of a log's end is searched for the cause of a failure.
const LOG_LINES_SEARCHED: u64 = 10_000;
/// A backup logs up to about 150 lines a guest.
const LOG_LINES_OF_MANY: u64 = 500_000;

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub timeout: Duration,
    /// Polling starts fast and backs off to this.
    pub longest_pause: Duration,
}

impl Wait {
    pub fn up_to(timeout: Duration) -> Self {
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

fn task_endpoint(upid: &Upid, leaf: &str) -> Endpoint {
    api!["nodes", upid.node, "tasks", upid, leaf]
}

impl Reader {
    pub async fn task_status(&self, upid: &Upid) -> Result<Value> {
        self.get(task_endpoint(upid, "status")).await
    }

    /// Up to `limit` rows of a task's log from line `start`, and the number of lines in the whole log.
    pub async fn task_log(&self, upid: &Upid, start: u64, limit: u64) -> Result<(Vec<Value>, u64)> {
        let page = self
            .answer::<Vec<Value>>(task_endpoint(upid, "log").with("start", start).with("limit", limit))
            .await?;
        let total =
            json!({ "total": page.total }).integer("total").and_then(|total| u64::try_from(total).ok());
        let seen = start.saturating_add(page.data.len() as u64);
        Ok((page.data, total.unwrap_or(seen)))
    }

    /// The text of a task's log. Of a very long one the end, unless it tells of many guests in turn.
    pub async fn task_log_text(&self, upid: &Upid) -> Result<Vec<String>> {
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

    pub async fn await_task(&self, upid: &Upid, wait: Wait) -> Result<TaskReport> {
        self.follow(upid, None, wait, std::future::pending()).await
    }

    /// Polls until the task has ended, and after an HA request until the guest has reached `goal`. Errors keep the id.
    pub(super) async fn follow(
        &self,
        upid: &Upid,
        goal: Option<&(Vmid, Goal)>,
        wait: Wait,
        stop: impl Future<Output = ()>,
    ) -> Result<TaskReport> {
        let mut poller = Poller {
            reader: self,
            upid,
            wait,
            began: Instant::now(),
            report: TaskReport::default(),
            trouble: None,
        };
        let deadline = poller.began + wait.timeout;
        let ended = tokio::select! {
            ended = poller.until_done(goal.filter(|_| upid.is_ha_request())) => ended,
            () = sleep_until(deadline) => poller.trouble.take().map_or(Ok(()), Err),
            () = stop => Ok(()),
        };
        ended.map_err(|error| {
            error.adding(format!("The task {upid} may still be running.")).with("upid", upid)
        })?;
        self.fail_if_task_failed(upid, poller.report).await
    }

    async fn fail_if_task_failed(&self, upid: &Upid, mut report: TaskReport) -> Result<TaskReport> {
        let exit_status = report.status.text("exitstatus").to_owned();
        if !report.done || exit_status == "OK" {
            return Ok(report);
        }
        let log = self.or_warn("The task's log", self.task_log_text(upid).await).unwrap_or_default();
        if task_log::is_success(&exit_status) {
            report.warning_lines = task_log::warnings(&log);
            return Ok(report);
        }
        let causes = task_log::causes(&log);
        let mut error =
            Error::new(Kind::TaskFailed, format!("The {} task failed: {exit_status}", upid.task_type));
        if let Some(cause) = task_log::main_cause(&causes, &exit_status) {
            error = error.adding(format!("Its log says: {cause}"));
        }
        let keys = report.in_full(upid);
        let keys = keys.as_object().into_iter().flatten();
        Err(keys.fold(error, |error, (key, value)| error.with(key, value)).with("log", causes))
    }
}

struct Poller<'a> {
    reader: &'a Reader,
    upid: &'a Upid,
    wait: Wait,
    began: Instant,
    report: TaskReport,
    /// Why the latest poll failed, if it did.
    trouble: Option<Error>,
}

impl Poller<'_> {
    async fn until_done(&mut self, goal: Option<&(Vmid, Goal)>) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        loop {
            self.report.polls += 1;
            self.trouble = match self.poll(goal).await {
                Ok(true) => break,
                Ok(false) => None,
                // The cluster has no such node, so polling again cannot help.
                Err(error) if error.is(Cause::UnknownNode) => return Err(error),
                // A busy or restarting node drops the odd poll while its task runs on.
                Err(error)
                    if matches!(error.kind, Kind::Unreachable | Kind::BadReply | Kind::Http(500 | 502..)) =>
                {
                    Some(error)
                }
                Err(error) => return Err(error),
            };
            let (task, seconds) = (&self.upid.task_type, self.began.elapsed().as_secs());
            self.reader.report_progress(format!("{task} on {}: {seconds} s", self.upid.node));
            sleep(pause).await;
            pause = pause.mul_f32(1.5).min(self.wait.longest_pause);
        }
        self.report.done = true;
        Ok(())
    }

    async fn poll(&mut self, goal: Option<&(Vmid, Goal)>) -> Result<bool> {
        if self.report.status["status"] != "stopped" {
            self.report.status = self.reader.task_status(self.upid).await?;
        }
        let has_stopped = self.report.status["status"] == "stopped";
        match goal {
            Some((vmid, goal))
                if has_stopped && task_log::is_success(self.report.status.text("exitstatus")) =>
            {
                self.has_reached(*vmid, goal).await
            }
            _ => Ok(has_stopped),
        }
    }

    async fn has_reached(&self, vmid: Vmid, goal: &Goal) -> Result<bool> {
        let (guest, status) = self.reader.guest(vmid).await?;
        let has_reached = match goal {
            Goal::Running => status["status"] == "running",
            Goal::Stopped => status["status"] == "stopped",
            Goal::OnNode(node) => guest.node == *node && status["lock"] != "migrate",
        };
        if !has_reached && status["ha"]["state"] == "error" {
            let message = format!("The HA manager has given up on {guest}. proxmox_ha_status has its state.");
            return Err(Error::new(Kind::TaskFailed, message).with("task", self.report.summary()));
        }
        Ok(has_reached)
    }
}
