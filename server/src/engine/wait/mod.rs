//! Following a task to its end, and a guest to the state that was asked for.

pub(super) mod goal;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Endpoint, Goal, Reader, api};
use crate::{
    error::{Cause, Error, Kind, Result},
    ids::{Upid, Vmid},
    pve::{Row, task_log},
};
use goal::Watch;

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
        let mut status = self.get(task_endpoint(upid, "status")).await?;
        self.echoes.remove_under("exitstatus", &mut status);
        Ok(status)
    }

    /// Up to `limit` rows of a task's log from line `start`, and the number of lines in the whole log.
    pub async fn task_log(&self, upid: &Upid, start: u64, limit: u64) -> Result<(Vec<Value>, u64)> {
        let mut page = self
            .answer::<Vec<Value>>(task_endpoint(upid, "log").with("start", start).with("limit", limit))
            .await?;
        page.data.iter_mut().for_each(|row| self.echoes.remove_under("t", row));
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

    /// A VM's reboot lasts until the VM runs again.
    pub async fn await_task(&self, upid: &Upid, wait: Wait) -> Result<TaskReport> {
        let goal = upid.vmid.filter(|_| upid.task_type == "qmreboot").map(|vmid| (vmid, Goal::Running));
        Poller::new(self, Some(upid), goal.as_ref(), wait).run(std::future::pending()).await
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

struct Poller<'a> {
    reader: &'a Reader,
    upid: Option<&'a Upid>,
    watch: Option<Watch<'a>>,
    wait: Wait,
    began: Instant,
    report: TaskReport,
    /// Why the latest poll failed, if it did.
    trouble: Option<Error>,
}

impl<'a> Poller<'a> {
    fn new(reader: &'a Reader, upid: Option<&'a Upid>, goal: Option<&'a (Vmid, Goal)>, wait: Wait) -> Self {
        let watch = goal.and_then(|goal| Watch::after(reader, upid, goal));
        Self {
            reader,
            upid,
            watch,
            wait,
            began: Instant::now(),
            report: TaskReport::default(),
            trouble: None,
        }
    }

    /// Errors keep the task's id.
    async fn run(mut self, stop: impl Future<Output = ()>) -> Result<TaskReport> {
        let deadline = self.began + self.wait.timeout;
        let ended = tokio::select! {
            ended = self.until_done() => ended,
            () = sleep_until(deadline) => self.trouble.take().map_or(Ok(()), Err),
            () = stop => Ok(()),
        };
        let has_stopped = self.report.status["status"] == "stopped";
        if let Some(watch) = self.watch.as_ref().filter(|_| ended.is_ok() && has_stopped && !self.report.done)
        {
            self.reader.warn(watch.not_yet());
        }
        let Some(upid) = self.upid else { return ended.map(|()| self.report) };
        let exit_status = self.report.status.text("exitstatus").to_owned();
        let error = match ended {
            Err(error) if error.kind == Kind::TaskFailed => error,
            Err(error) if has_stopped => return Err(error.with("upid", upid)),
            Err(error) => {
                return Err(error
                    .adding(format!("The task {upid} may still be running."))
                    .with("upid", upid));
            }
            Ok(()) if !self.report.done || exit_status == "OK" => return Ok(self.report),
            Ok(()) if task_log::is_success(&exit_status) => {
                let log = self.reader.or_warn("The task's log", self.reader.task_log_text(upid).await);
                return Ok(TaskReport {
                    warning_lines: task_log::warnings(&log.unwrap_or_default()),
                    ..self.report
                });
            }
            Ok(()) => self.reader.task_failure(upid, &exit_status).await,
        };
        let mut keys = TaskReport { done: true, ..self.report }.in_full(upid);
        // Also when the task itself ended well, and what it asked for failed.
        keys["task"]["ok"] = false.into();
        Err(keys.as_object().into_iter().flatten().fold(error, |error, (key, value)| error.with(key, value)))
    }

    async fn until_done(&mut self) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        loop {
            self.report.polls += 1;
            self.trouble = match self.poll().await {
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
            let subject =
                self.upid.map_or("HA".to_owned(), |upid| format!("{} on {}", upid.task_type, upid.node));
            self.reader.report_progress(format!("{subject}: {} s", self.began.elapsed().as_secs()));
            sleep(pause).await;
            pause = pause.mul_f32(1.5).min(self.wait.longest_pause);
        }
        self.report.done = true;
        Ok(())
    }

    async fn poll(&mut self) -> Result<bool> {
        if self.report.status["status"] != "stopped" {
            self.report.status = match self.upid {
                Some(upid) => self.reader.task_status(upid).await?,
                // A request without a task counts as a task that has ended well just now.
                None => {
                    json!({ "status": "stopped", "exitstatus": "OK", "starttime": self.reader.now().await? })
                }
            };
        }
        let status = &self.report.status;
        match &mut self.watch {
            Some(watch)
                if status["status"] == "stopped" && task_log::is_success(status.text("exitstatus")) =>
            {
                watch.has_reached_goal(status).await
            }
            _ => Ok(status["status"] == "stopped"),
        }
    }
}
