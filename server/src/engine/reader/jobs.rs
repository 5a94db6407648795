//! What a tool can do with its client's jobs, and the replies that tell of one.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Context, Reader};
use crate::{
    engine::{
        jobs::{JOB, Job, LongUndos},
        output::budget::{char_count, shrink},
    },
    error::Result,
};

/// A wait that ends this long before its call's time is up does not become a job itself.
const TIME_TO_REPLY: Duration = Duration::from_millis(100);

impl Reader {
    /// How long a call that does nothing but wait may do so, if it would like to for `wanted`.
    pub(crate) fn time_to_wait(&self, wanted: Duration) -> Duration {
        let Some(answer_by) = self.caller.activity.answer_by() else { return wanted };
        wanted.min(answer_by.saturating_duration_since(Instant::now() + TIME_TO_REPLY))
    }

    /// The result of the call that became this job, or how far it has got after `timeout`. The id can also be that
    /// of a part of a long undo.
    pub(crate) async fn await_job(&self, id: &str, timeout: Duration) -> Result<Value> {
        if let Some(part) = self.context.long_undos.part(id) {
            return Ok(part);
        }
        let job = self.context.jobs.find(id)?;
        let mut lines = job.activity.lines();
        let pass_on_progress = async {
            loop {
                self.report_progress(job.activity.in_words());
                if lines.changed().await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = job.finished() => {}
            () = tokio::time::sleep(self.time_to_wait(timeout)) => {}
            () = pass_on_progress => {}
        }
        match job.collect() {
            None => Ok(self.context.unfinished_reply(&job)),
            Some(Err(error)) => Err(error.with("finished", true).with(JOB, &job.id)),
            Some(Ok((mut body, image))) => {
                if let Some(png) = image {
                    self.attach_image(png);
                }
                body["finished"] = true.into();
                // The result of deleting a backup job has a key `job` of its own.
                if body.get(JOB).is_none() {
                    body[JOB] = json!(job.id);
                }
                Ok(body)
            }
        }
    }

    pub(crate) fn check_job_exists(&self, id: &str) -> Result<()> {
        self.context.jobs.find(id).map(drop)
    }

    /// Does to a job what a client's cancel does to a call. It sends nothing to Proxmox.
    pub(crate) fn cancel_job(&self, id: &str) -> Result<Value> {
        let job = self.context.jobs.find(id)?;
        let is_running = !job.is_finished();
        job.cancel.cancel();
        let state = if is_running {
            "The job begins no further guest. Tasks that it has started go on in Proxmox."
        } else {
            "The job had already finished."
        };
        let note = format!("{state} proxmox_wait_task with this `job` gives its result and undo.");
        Ok(json!({ JOB: job.id, "stopped": is_running, "note": note }))
    }
}

impl Context {
    /// Makes a reply fit in `budget` characters, without cutting its undo.
    pub(crate) fn fit_reply(&self, reply: &mut Value, budget: usize) {
        if budget == usize::MAX || LongUndos::is_part(reply) || char_count(reply) <= budget {
            return;
        }
        self.set_undo_aside(reply, budget);
        shrink(reply, budget);
    }

    pub(crate) fn set_undo_aside(&self, reply: &mut Value, budget: usize) {
        self.long_undos.set_aside(reply, budget, self.offers("proxmox_wait_task"));
    }

    fn offers(&self, tool: &str) -> bool {
        self.tools.check_chosen(&self.policy.controls, tool).is_ok()
    }

    /// The reply of a call that goes on as `job`.
    pub(crate) fn unfinished_reply(&self, job: &Job) -> Value {
        let mut note = "The call goes on in the server, so do not make it again. ".to_owned();
        note += if self.offers("proxmox_wait_task") {
            "proxmox_wait_task with this `job` gives its result."
        } else {
            "Its result cannot be fetched, since the operator has left out proxmox_wait_task."
        };
        if self.offers("proxmox_cancel_task") && !self.policy.controls.read_only {
            note += " proxmox_cancel_task stops it.";
        }
        let seconds = job.began.elapsed().as_secs();
        let mut reply = json!({ "finished": false, JOB: job.id, "tool": job.tool, "seconds": seconds });
        for (key, value) in job.activity.so_far().as_object().into_iter().flatten() {
            reply[key] = value.clone();
        }
        reply["note"] = note.into();
        reply
    }
}
