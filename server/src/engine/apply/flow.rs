//! The order of things: which step of a sequence runs next, and which branch of a group.

use std::{collections::BTreeMap, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{Applier, Awaiting, is_counted};
use crate::{
    engine::{
        cluster::Cancellation,
        jobs::StepEnd,
        plan::{
            Action, Output, SequenceResult, Step, Stopped,
            flow::{Pace, Role},
        },
        wait::{Wait, after_a_write},
    },
    error::{Cause, Error, Kind, Result},
};

/// A step that another follows is always awaited, whatever the caller's `wait` says, for up to this long.
const STEP_BEFORE_LAST: Duration = Duration::from_secs(3600);
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);

/// How far a sequence has got.
#[derive(Default)]
struct SoFar {
    outputs: Vec<Output>,
    /// A step that writes has been completed, or has failed as it may.
    has_begun: bool,
    failure: Option<Error>,
    /// A step after a failure, or of the clean-up, has failed. The later ones may rest on it.
    has_given_up: bool,
}

impl Applier<'_> {
    /// After its first write a sequence can be cancelled only where a step allows it: a guest is never left halfway.
    pub(super) fn sequence<'a>(
        &'a self,
        steps: &'a [Step],
        last: Awaiting,
        cancellation: &'a Cancellation,
    ) -> BoxFuture<'a, SequenceResult> {
        let last_step = steps.iter().rposition(|step| !step.is_observation());
        async move {
            let (mut so_far, never) = (SoFar::default(), Cancellation::default());
            for (index, step) in steps.iter().enumerate() {
                if !so_far.calls_for(step) {
                    if is_counted(step) && step.flow.when().is_some() {
                        self.reader.caller.activity.skip_step();
                    }
                    so_far.outputs.push(Output::default());
                    continue;
                }
                let awaiting = match step.flow.task_limit {
                    None if Some(index) == last_step && step.flow.role == Role::Ordinary => last,
                    limit => Awaiting::needed(limit.unwrap_or(STEP_BEFORE_LAST)),
                };
                let can_be_cancelled =
                    step.flow.role == Role::Ordinary && (!so_far.has_begun || step.flow.is_cancellable);
                let cancellation = if can_be_cancelled { cancellation } else { &never };
                let output = self.watched_step(step, &so_far, awaiting, cancellation).await;
                so_far.add(output, step, &steps[..index]);
            }
            match so_far.failure {
                None => Ok(so_far.outputs),
                Some(error) => Err(Stopped { error, outputs: so_far.outputs }),
            }
        }
        .boxed()
    }

    /// Carries out a step, judges it, and tells whoever watches the call. A step whose task goes on stays under way.
    async fn watched_step(
        &self,
        step: &Step,
        so_far: &SoFar,
        awaiting: Awaiting,
        cancellation: &Cancellation,
    ) -> Output {
        let (activity, began) = (&self.reader.caller.activity, Instant::now());
        if is_counted(step) {
            activity.begin_step(&step.words);
        }
        let mut output = self.retried_step(step, &so_far.outputs, awaiting, cancellation).await;
        output.ran = true;
        output.took = began.elapsed();
        if let Some(judge) = step.flow.judge.as_ref().filter(|_| output.error.is_none()) {
            output.error = judge(&output, &so_far.outputs).err();
        }
        let end = match &output.error {
            None if output.task.as_ref().map_or(output.upid.is_some(), |task| !task.done) => None,
            None => Some(StepEnd::Completed),
            Some(error) if error.is(Cause::NotBegun) => Some(StepEnd::NotBegun),
            Some(_) => Some(StepEnd::Failed),
        };
        if let Some(end) = end.filter(|_| is_counted(step)) {
            activity.end_step(&step.words, end);
        }
        output
    }

    async fn retried_step(
        &self,
        step: &Step,
        earlier: &[Output],
        awaiting: Awaiting,
        cancellation: &Cancellation,
    ) -> Output {
        // A step's future is large. Unboxed, each frame above it would hold a copy, and groups nest.
        let attempt = || self.step(step, earlier, awaiting, cancellation).boxed();
        let attempts = async {
            let mut result = attempt().await;
            let Some(retry) = &step.flow.retry else { return result };
            let mut polls = self.reader.polls(LONGEST_RETRY_PAUSE).first_pause(FIRST_RETRY_PAUSE);
            // The first look has no pause before it, and has just been taken.
            polls.next().await;
            for _ in 0..retry.times {
                let output = output_of(result);
                let exiting = &self.reader.context.exiting;
                if !(retry.is_called_for)(&output, earlier)
                    || exiting.run_until_cancelled(polls.next()).await.is_none()
                {
                    return Ok(output);
                }
                result = attempt().await;
            }
            result
        };
        output_of(match &step.action {
            Action::Check(_) | Action::Command(_) if step.flow.is_cancellable => {
                until_cancelled(step, attempts, cancellation).await
            }
            _ => attempts.await,
        })
    }

    /// A branch whose task outlasts its wait keeps its place, so that never more than `at_once` are under way.
    pub(super) async fn group(
        &self,
        branches: &[Vec<Step>],
        pace: Pace,
        mut awaiting: Awaiting,
        cancellation: &Cancellation,
    ) -> Vec<SequenceResult> {
        // Whether the next branch may begin depends on how this one's task ends.
        if (pace.first_alone || pace.stops_at_failure) && !awaiting.is_needed {
            awaiting = Awaiting::needed(STEP_BEFORE_LAST);
        }
        let (mut places, mut waiting) = (pace.at_once.max(1), branches.iter().enumerate());
        let (mut under_way, mut results) = (FuturesUnordered::new(), BTreeMap::new());
        let begin = |(index, branch)| {
            self.sequence(branch, awaiting, cancellation).map(move |result| (index, result))
        };
        let first = waiting.by_ref().take(if pace.first_alone { 1 } else { places });
        under_way.extend(first.map(|(index, branch)| begin((index, &branch[..]))));
        let (mut has_stopped, mut goes_alone) = (false, pace.first_alone);
        while let Some((index, result)) = under_way.next().await {
            goes_alone &= had_no_work(&branches[index], &result);
            has_stopped |= pace.stops_at_failure && result.is_err();
            if awaiting.wait.is_some() && may_still_run(&result) {
                places -= 1;
            }
            if !has_stopped && !cancellation.is_cancelled() {
                let free = if goes_alone { places.min(1) } else { places.saturating_sub(under_way.len()) };
                let next = waiting.by_ref().take(free);
                under_way.extend(next.map(|(index, branch)| begin((index, &branch[..]))));
            }
            results.insert(index, result);
        }
        let error = if cancellation.is_cancelled() {
            Cancellation::error()
        } else if has_stopped {
            Error::blocked("Not begun, since an earlier one failed.")
        } else {
            Error::blocked(format!(
                "Not begun, since the tasks of {} others had not ended in time.",
                pace.at_once
            ))
        };
        let not_begun =
            || Err(Stopped { error: error.clone().caused_by(Cause::NotBegun), outputs: Vec::new() });
        (0..branches.len()).map(|index| results.remove(&index).unwrap_or_else(not_begun)).collect()
    }
}

impl Awaiting {
    fn needed(limit: Duration) -> Self {
        Self { wait: Some(Wait::up_to(limit)), is_needed: true }
    }
}

impl SoFar {
    fn calls_for(&self, step: &Step) -> bool {
        // What a rollback or a clean-up erases is only known to be this call's own once the first write is completed.
        let can_tidy_up = self.has_begun && !self.has_given_up;
        let is_its_turn = match step.flow.role {
            Role::Ordinary => self.failure.is_none(),
            Role::AfterFailure => {
                can_tidy_up && self.failure.as_ref().is_some_and(|error| error.kind != Kind::Cancelled)
            }
            Role::CleanUp => can_tidy_up,
        };
        is_its_turn && step.flow.condition.as_ref().is_none_or(|condition| (condition.holds)(&self.outputs))
    }

    fn add(&mut self, output: Output, step: &Step, earlier: &[Step]) {
        match &output.error {
            None => self.has_begun |= !step.only_reads(),
            Some(error) if step.flow.may_fail && error.kind != Kind::Cancelled => {
                self.has_begun |= !step.only_reads() && !error.is(Cause::NotBegun);
            }
            Some(error) => {
                self.has_given_up = step.flow.role != Role::Ordinary;
                self.failure = Some(match self.failure.take() {
                    Some(first) => first.adding(format!("Then this failed too: {}: {error}", step.words)),
                    None if self.has_begun => after(error.clone(), step, earlier, &self.outputs),
                    None if step.only_reads() => error.clone().caused_by(Cause::NotBegun),
                    None => error.clone(),
                });
            }
        }
        self.outputs.push(output);
    }
}

fn output_of(result: Result<Output>) -> Output {
    result.unwrap_or_else(|error| Output { error: Some(error), ..Output::default() })
}

/// Whether a condition kept one of the branch's ordinary steps from running.
fn had_no_work(steps: &[Step], result: &SequenceResult) -> bool {
    let is_skipped = |(step, output): (&Step, &Output)| step.flow.role == Role::Ordinary && !output.ran;
    result.as_ref().is_ok_and(|outputs| steps.iter().zip(outputs).any(is_skipped))
}

async fn until_cancelled(
    step: &Step,
    work: impl Future<Output = Result<Output>>,
    cancellation: &Cancellation,
) -> Result<Output> {
    tokio::select! {
        biased;
        () = cancellation.by_caller.cancelled() => {}
        () = cancellation.by_shutdown.cancelled() => {}
        result = work => return result,
    }
    Err(cancelled_at(step))
}

fn cancelled_at(step: &Step) -> Error {
    Error::new(Kind::Cancelled, format!("The call was cancelled at this step: {}.", step.words))
}

fn may_still_run(branch: &SequenceResult) -> bool {
    match branch {
        Ok(outputs) => outputs.iter().flat_map(|output| &output.task).any(|task| !task.done),
        // An error that names a task, but is not its failure, came from waiting for it.
        Err(Stopped { error, .. }) => {
            error.kind == Kind::OutcomeUnknown
                || (error.kind != Kind::TaskFailed && error.detail("upid").is_some())
        }
    }
}

/// The error of a sequence that has begun says which steps were completed.
fn after(mut error: Error, failed: &Step, earlier: &[Step], outputs: &[Output]) -> Error {
    if error.is(Cause::NotBegun) {
        // That is true of the step, and no longer of its sequence.
        error = if error.kind == Kind::Cancelled { cancelled_at(failed) } else { error.caused_by(None) };
    }
    let completed =
        earlier.iter().zip(outputs).filter(|(step, output)| !step.only_reads() && output.succeeded());
    let words: Vec<_> = completed.map(|(step, _)| &*step.words).collect();
    let upids: Vec<_> = outputs.iter().filter_map(|output| output.upid.as_ref()).collect();
    error = after_a_write(error);
    if !words.is_empty() {
        error = error.adding(format!("Completed before that: {}.", words.join("; ")));
    }
    error.with("completed_steps", words).with("upids", upids)
}
