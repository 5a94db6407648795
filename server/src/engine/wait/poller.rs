//! The loop of a wait: it polls the task, then the guest, ever more slowly.

use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{Goal, TaskReport, Wait, goal::Watch};
use crate::{
    engine::reader::Reader,
    error::{Cause, Error, Kind, Result},
    ids::{Upid, Vmid},
    pve::{Row, task_log},
};

pub(super) struct Poller<'a> {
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
    pub(super) fn new(
        reader: &'a Reader,
        upid: Option<&'a Upid>,
        goal: Option<&'a (Vmid, Goal)>,
        wait: Wait,
    ) -> Self {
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
    pub(super) async fn run(mut self, stop: impl Future<Output = ()>) -> Result<TaskReport> {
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
        let mut polls = self.reader.polls(self.wait.longest_pause);
        while polls.next().await {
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
