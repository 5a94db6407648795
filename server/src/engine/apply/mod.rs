//! Carrying out a plan: the only code that writes.

pub(super) mod audit;
mod flow;
pub(super) mod undo;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    engine::{
        cluster::{Cancellation, http::Method},
        gate::WritePermit,
        plan::{Action, FreshDigest, Output, Plan, Step, TaskSource, undo::Undo},
        reader::Reader,
        wait::{Wait, after_a_write},
    },
    error::{Error, Kind, Result, quoted},
    ids::Upid,
    pve::{Endpoint, Row},
};
use audit::AuditTrail;

/// Runs in a task of its own, so that neither cancellation nor a vanished client cuts it between steps.
pub(super) async fn run(
    plan: Plan,
    undo: Option<Result<Undo, String>>,
    reader: Arc<Reader>,
    permit: Arc<WritePermit>,
    wait: Option<Wait>,
    starts_task: bool,
    trail: AuditTrail,
) -> Result<Value> {
    let (tracker, cancellation) =
        (reader.context.work_in_flight.clone(), reader.context.cancellation(&reader.caller));
    let applying = tracker.spawn(async move {
        let context = &reader.context;
        let _turn = if plan.is_exclusive {
            Some(cancellation.queue(context.cluster.turn.lock()).await?)
        } else {
            None
        };
        trail.record_intent(&cancellation).await?;
        reader
            .caller
            .activity
            .begin_plan(plan.all_steps().into_iter().filter(|step| is_counted(step)).count());
        let applier = Applier { reader: &reader, permit: &permit, trail: &trail };
        let last = Awaiting { wait: plan.wait.or(wait), is_needed: false };
        let outputs = applier.sequence(&plan.steps, last, &cancellation).await;
        drop(plan.free_vmid);
        let outcomes = undo::outcomes_of(&plan.steps, &outputs);
        let outputs = match (outputs.map_err(|stopped| stopped.error), plan.explain_failure) {
            (Err(error), Some(explain)) => Err(explain(&reader, error).await),
            (outputs, _) => outputs,
        };
        let outputs = outputs.map_err(|error| plan.likely_failures.iter().fold(error, Error::adding));
        let mut result = async {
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
        if let Some(undo) = undo {
            result = undo::add_to(result, undo, outcomes, &reader, &trail).await;
        }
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
    /// Another step rests on it, so the wait goes on when the call is cancelled.
    is_needed: bool,
}

struct Applier<'a> {
    reader: &'a Reader,
    permit: &'a WritePermit,
    trail: &'a AuditTrail,
}

impl Applier<'_> {
    async fn step(
        &self,
        step: &Step,
        earlier: &[Output],
        awaiting: Awaiting,
        cancellation: &Cancellation,
    ) -> Result<Output> {
        match &step.action {
            Action::Write { method, endpoint, task } => {
                self.until_exit(self.write(step, method, endpoint, task, awaiting, cancellation)).await
            }
            Action::Command(command) => {
                let finished = self.until_exit(command.run(self.reader, self.permit, cancellation)).await?;
                Ok(Output { finished: Some(finished), ..Output::default() })
            }
            Action::Console(session) => {
                let data = self.until_exit(session.run(self.reader, self.permit, cancellation)).await?;
                Ok(Output { data, ..Output::default() })
            }
            Action::FileRestore(restore) => {
                let work = Box::pin(restore.run(self.reader, self.permit, cancellation));
                Ok(Output { data: self.until_exit(work).await?, ..Output::default() })
            }
            Action::OnNode(work) => {
                let data = self.until_exit(work.run(self.reader, self.permit, cancellation)).await?;
                Ok(Output { data, ..Output::default() })
            }
            Action::Observe(endpoint) => {
                let read = self.until_exit(self.reader.get(endpoint.clone())).await;
                let data = self.reader.or_warn("The state after the change", read);
                Ok(Output { data: data.unwrap_or_default(), ..Output::default() })
            }
            Action::Check(check) => {
                // A command changes the cluster without a request, so the model may not have forgotten yet.
                self.reader.memory.forget();
                let data = self.until_exit(check(self.reader, earlier)).await?;
                Ok(Output { data, ..Output::default() })
            }
            Action::Group { branches, pace } => Ok(Output {
                branches: self.group(branches, *pace, awaiting, cancellation).await,
                ..Output::default()
            }),
        }
    }

    /// Gives up at the last moment of a shutdown, so that the audit log still gets the call's outcome.
    async fn until_exit<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.reader.context.exiting.run_until_cancelled(work).await.unwrap_or_else(|| {
            Err(Error::new(
                Kind::OutcomeUnknown,
                "The server had to exit before this step ended. It may still go on.",
            ))
        })
    }

    async fn write(
        &self,
        step: &Step,
        method: &Method,
        endpoint: &Endpoint,
        source: &TaskSource,
        awaiting: Awaiting,
        cancellation: &Cancellation,
    ) -> Result<Output> {
        let mut endpoint = endpoint.clone();
        if let Some(FreshDigest { read, digest_of }) = &step.fresh_digest {
            endpoint = endpoint.with("digest", digest_of(&self.reader.get(read.clone()).await?)?);
        }
        let data = self.reader.write(self.permit, method.clone(), &endpoint, cancellation).await?;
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
        let upid = upid.map(|upid| upid.on(endpoint.backup_server()));
        let mut output = Output { data, upid, ..Output::default() };
        let upid = output.upid.as_ref();
        if let Some(upid) = upid {
            self.trail.note_task(upid);
            self.reader.caller.activity.note_task(upid);
        }
        if let Some(wait) = awaiting.wait.filter(|_| upid.is_some() || step.goal.is_some()) {
            let stop = async {
                if awaiting.is_needed { std::future::pending().await } else { self.reader.abandoned().await }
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

/// Whether a report of progress counts the step. Of a group it counts the steps inside.
fn is_counted(step: &Step) -> bool {
    !step.is_observation() && !matches!(step.action, Action::Group { .. })
}
