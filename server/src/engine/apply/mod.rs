//! Carrying out a plan: the only code that writes.

pub(super) mod audit;
mod undo;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::{Value, json};

use crate::{
    engine::{
        cluster::{Cancellation, http::Method},
        gate::WritePermit,
        jobs::StepEnd,
        plan::{Action, FreshDigest, Output, Plan, Step, TaskSource, undo::Undo},
        reader::Reader,
        wait::{Wait, after_a_write},
    },
    error::{Cause, Error, Kind, Result, quoted},
    ids::Upid,
    pve::{Endpoint, Row},
};
use audit::AuditTrail;

/// A step that another follows is always awaited, whatever the caller's `wait` says, for up to this long.
const STEP_BEFORE_LAST: Duration = Duration::from_secs(3600);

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
        let outputs = match (outputs, plan.explain_failure) {
            (Err(error), Some(explain)) => Err(explain(&reader, error).await),
            (outputs, _) => outputs,
        };
        let outputs = outputs.map_err(|error| plan.likely_failures.iter().fold(error, Error::adding));
        let outcomes = undo::outcomes_of(&outputs);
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
    /// Only the first write can be cancelled: a guest is never left halfway.
    fn sequence<'a>(
        &'a self,
        steps: &'a [Step],
        last: Awaiting,
        cancellation: &'a Cancellation,
    ) -> BoxFuture<'a, Result<Vec<Output>>> {
        let needed = Awaiting { wait: Some(Wait::up_to(STEP_BEFORE_LAST)), is_needed: true };
        let last_write = steps.iter().rposition(|step| !step.is_observation());
        async move {
            let (mut outputs, never) = (Vec::new(), Cancellation::default());
            for (index, step) in steps.iter().enumerate() {
                let awaiting = if Some(index) == last_write { last } else { needed };
                let has_begun = steps[..index].iter().any(|step| !step.is_observation());
                match self.watched_step(step, awaiting, if has_begun { &never } else { cancellation }).await {
                    Ok(output) => outputs.push(output),
                    Err(error) if !has_begun => return Err(error),
                    Err(error) => return Err(after(error, &steps[..index], &outputs)),
                }
            }
            Ok(outputs)
        }
        .boxed()
    }

    /// Carries out a step, and tells whoever watches the call. A step whose task goes on stays under way.
    async fn watched_step(
        &self,
        step: &Step,
        awaiting: Awaiting,
        cancellation: &Cancellation,
    ) -> Result<Output> {
        if !is_counted(step) {
            return self.step(step, awaiting, cancellation).await;
        }
        let activity = &self.reader.caller.activity;
        activity.begin_step(&step.words);
        let result = self.step(step, awaiting, cancellation).await;
        match &result {
            Ok(output) if output.task.as_ref().map_or(output.upid.is_some(), |task| !task.done) => {}
            Ok(_) => activity.end_step(&step.words, StepEnd::Completed),
            Err(error) if error.is(Cause::NotBegun) => activity.end_step(&step.words, StepEnd::NotBegun),
            Err(_) => activity.end_step(&step.words, StepEnd::Failed),
        }
        result
    }

    async fn step(&self, step: &Step, awaiting: Awaiting, cancellation: &Cancellation) -> Result<Output> {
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
            Action::OnNode(work) => {
                let data = self.until_exit(work.run(self.reader, self.permit, cancellation)).await?;
                Ok(Output { data, ..Output::default() })
            }
            Action::Observe(endpoint) => {
                let read = self.until_exit(self.reader.get(endpoint.clone())).await;
                let data = self.reader.or_warn("The state after the change", read);
                Ok(Output { data: data.unwrap_or_default(), ..Output::default() })
            }
            Action::Group { branches, at_once } => Ok(Output {
                branches: self.group(branches, *at_once, awaiting, cancellation).await,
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

    /// A branch whose task outlasts its wait keeps its place, so that never more than `at_once` are under way.
    async fn group(
        &self,
        branches: &[Vec<Step>],
        at_once: usize,
        awaiting: Awaiting,
        cancellation: &Cancellation,
    ) -> Vec<Result<Vec<Output>>> {
        let (mut places, mut waiting) = (at_once.max(1), branches.iter().enumerate());
        let (mut under_way, mut results) = (FuturesUnordered::new(), BTreeMap::new());
        let begin = |(index, branch)| {
            self.sequence(branch, awaiting, cancellation).map(move |result| (index, result))
        };
        under_way.extend(waiting.by_ref().take(places).map(|(index, branch)| begin((index, &branch[..]))));
        while let Some((index, result)) = under_way.next().await {
            if awaiting.wait.is_some() && may_still_run(&result) {
                places -= 1;
            } else if !cancellation.is_cancelled() {
                under_way.extend(waiting.next().map(|(index, branch)| begin((index, &branch[..]))));
            }
            results.insert(index, result);
        }
        let not_begun = match places == 0 && !cancellation.is_cancelled() {
            true => Error::blocked(format!(
                "Not begun, since the tasks of {at_once} others had not ended in time."
            ))
            .caused_by(Cause::NotBegun),
            false => Cancellation::error(),
        };
        (0..branches.len())
            .map(|index| results.remove(&index).unwrap_or_else(|| Err(not_begun.clone())))
            .collect()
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

fn may_still_run(branch: &Result<Vec<Output>>) -> bool {
    match branch {
        Ok(outputs) => outputs.iter().flat_map(|output| &output.task).any(|task| !task.done),
        // An error that names a task, but is not its failure, came from waiting for it.
        Err(error) => {
            error.kind == Kind::OutcomeUnknown
                || (error.kind != Kind::TaskFailed && error.detail("upid").is_some())
        }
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
