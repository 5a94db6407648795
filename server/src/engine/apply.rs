//! Carrying out a plan: the only code that writes.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    Endpoint, Output, Plan, Reader, Step, Wait,
    audit::AuditTrail,
    cluster::http::Method,
    gate::WritePermit,
    plan::{Action, TaskSource},
    wait::after_a_write,
};
use crate::{
    error::{Error, Kind, Result, quoted},
    ids::Upid,
    pve::Row,
};

/// A step that another follows is always awaited, whatever the caller's `wait` says, for up to this long.
const STEP_BEFORE_LAST: Duration = Duration::from_secs(3600);

/// Runs in a task of its own, so that neither cancellation nor a vanished client cuts it between steps.
pub(super) async fn run(
    plan: Plan,
    reader: Arc<Reader>,
    permit: Arc<WritePermit>,
    wait: Option<Wait>,
    starts_task: bool,
    trail: AuditTrail,
) -> Result<Value> {
    let tracker = reader.engine.work_in_flight.clone();
    let applying = tracker.spawn(async move {
        let _turn = if plan.takes_turn { Some(reader.engine.cluster.turn.lock().await) } else { None };
        trail.record_intent().await?;
        let applier = Applier { reader: &reader, permit: &permit, trail: &trail };
        let last = Awaiting { wait: plan.wait.or(wait), is_needed: false, ends_on_cancel: true };
        let outputs = applier.sequence(&plan.steps, last).await;
        drop(plan.free_vmid);
        let outputs = outputs.map_err(|error| plan.likely_failures.iter().fold(error, Error::adding));
        let result = async {
            let outputs = outputs?;
            plan.likely_failures.iter().for_each(|reason| reader.warn(reason));
            let task_keys = starts_task.then(|| task_keys(&outputs));
            let mut reply = (plan.reply)(&reader, outputs).await.map_err(after_a_write)?;
            for (key, value) in task_keys.into_iter().flatten() {
                reply[key] = value;
            }
            Ok(reply)
        }
        .await;
        if let Err(error) = trail.record_outcome(&result).await {
            reader.warn(format!("The audit log lacks this call's outcome: {error}"));
        }
        result
    });
    applying.await.unwrap_or_else(|_| {
        let message =
            "This server hit a bug while it was writing. Look at proxmox_recent_tasks before you try again.";
        Err(Error::new(Kind::OutcomeUnknown, message))
    })
}

/// `upid` and `task` are the last task's; `upids` has every one when there were several.
fn task_keys(outputs: &[Output]) -> Vec<(&'static str, Value)> {
    let upids: Vec<_> = outputs.iter().filter_map(|output| output.upid.as_ref()).collect();
    let mut keys = vec![("upid", json!(upids.last()))];
    keys.extend((upids.len() > 1).then(|| ("upids", json!(upids))));
    let Some(last) = outputs.iter().rfind(|output| output.upid.is_some() || output.task.is_some()) else {
        return keys;
    };
    keys.extend(last.task.as_ref().map(|task| ("task", task.summary())));
    let note = match &last.task {
        None => "The task was only submitted and can still fail. proxmox_wait_task gives its result.",
        Some(task) if !task.done => "The wait ended first; the task goes on. proxmox_wait_task waits longer.",
        Some(_) => return keys,
    };
    keys.push(("note", note.into()));
    keys
}

/// How to await a step's task.
#[derive(Clone, Copy)]
struct Awaiting {
    wait: Option<Wait>,
    /// Another step rests on it.
    is_needed: bool,
    ends_on_cancel: bool,
}

struct Applier<'a> {
    reader: &'a Reader,
    permit: &'a WritePermit,
    trail: &'a AuditTrail,
}

impl Applier<'_> {
    fn sequence<'a>(&'a self, steps: &'a [Step], last: Awaiting) -> BoxFuture<'a, Result<Vec<Output>>> {
        let needed =
            Awaiting { wait: Some(Wait::up_to(STEP_BEFORE_LAST)), is_needed: true, ends_on_cancel: false };
        let last_write = steps.iter().rposition(|step| !step.is_observation());
        async move {
            let mut outputs: Vec<Output> = Vec::new();
            for (index, step) in steps.iter().enumerate() {
                match self.step(step, if Some(index) == last_write { last } else { needed }).await {
                    Ok(output) => outputs.push(output),
                    Err(error) if outputs.is_empty() => return Err(error),
                    Err(error) => return Err(after(error, &steps[..index], &outputs)),
                }
            }
            Ok(outputs)
        }
        .boxed()
    }

    async fn step(&self, step: &Step, awaiting: Awaiting) -> Result<Output> {
        match &step.action {
            Action::Write { method, endpoint, task } => {
                self.write(step, method, endpoint, task, awaiting).await
            }
            Action::Command(command) => {
                let finished = command.run(self.reader, self.permit).await?;
                Ok(Output { finished: Some(finished), ..Output::default() })
            }
            Action::Observe(endpoint) => {
                let data = self
                    .reader
                    .or_warn("The state after the change", self.reader.get(endpoint.clone()).await);
                Ok(Output { data: data.unwrap_or_default(), ..Output::default() })
            }
            Action::Group { branches, at_once } => {
                // Were the waits to end on cancellation, all remaining branches would start at once.
                let awaiting = Awaiting { ends_on_cancel: false, ..awaiting };
                let turns = Semaphore::new((*at_once).max(1));
                let runs = branches.iter().map(|branch| async {
                    let _turn = turns.acquire().await;
                    self.sequence(branch, awaiting).await
                });
                Ok(Output { branches: join_all(runs).await, ..Output::default() })
            }
        }
    }

    async fn write(
        &self,
        step: &Step,
        method: &Method,
        endpoint: &Endpoint,
        source: &TaskSource,
        awaiting: Awaiting,
    ) -> Result<Output> {
        let data = self.reader.engine.cluster.api.write(self.permit, method.clone(), endpoint).await?;
        let named = data.as_str().and_then(|text| text.parse::<Upid>().ok());
        let upid = match source {
            TaskSource::Reply if named.is_none() => {
                let (words, answer) = (&step.words, quoted(data.as_str().unwrap_or("null")));
                let message = format!("Not done: {words}. Proxmox answered {answer} and started no task.");
                return Err(Error::new(Kind::BadReply, message));
            }
            TaskSource::Listing(listing) if named.is_none() => {
                let rows = self.reader.or_warn("The task's id", self.reader.get(listing.clone()).await);
                rows.and_then(|rows| rows[0].text("upid").parse().ok())
            }
            _ => named,
        };
        let mut output = Output { data, upid, ..Output::default() };
        let upid = output.upid.as_ref().inspect(|upid| self.trail.note_task(upid));
        if let Some(wait) = awaiting.wait.filter(|_| upid.is_some() || step.goal.is_some()) {
            let stop = async {
                if awaiting.ends_on_cancel {
                    self.reader.abandoned().await
                } else {
                    std::future::pending().await
                }
            };
            let report = self.reader.follow(upid, step.goal.as_ref(), wait, stop).await?;
            if awaiting.is_needed && !report.done {
                let message = format!(
                    "{}: not finished in time, so no later step was sent. The task goes on.",
                    step.words
                );
                return Err(Error::blocked(message).with("upid", upid).with("task", report.summary()));
            }
            output.task = Some(report);
        }
        Ok(output)
    }
}

/// Nothing is rolled back, so the error says what stands.
fn after(error: Error, completed: &[Step], outputs: &[Output]) -> Error {
    let words: Vec<_> =
        completed.iter().filter(|step| !step.is_observation()).map(|step| &*step.words).collect();
    let upids: Vec<_> = outputs.iter().filter_map(|output| output.upid.as_ref()).collect();
    after_a_write(error)
        .adding(format!("Completed before that: {}.", words.join("; ")))
        .with("completed_steps", words)
        .with("upids", upids)
}
