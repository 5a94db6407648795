//! The engine's part in undo: when the state is read, and where the calls are shown. What they are is for the
//! catalogue to say, since only it knows the tools.

use futures::FutureExt;
use serde_json::{Map, Value, json};

use super::audit::AuditTrail;
use crate::{
    engine::{
        plan::{
            Action, Output, Plan, SequenceResult, Step,
            undo::{Outcome, Progress, Undo, UndoCalls},
        },
        reader::Reader,
        tool::{Tool, catalogue::Catalogue},
    },
    error::{Cause, Error, Kind, Result},
};

impl Plan {
    fn sequences(&self) -> Vec<&[Step]> {
        if !is_of_groups(&self.steps) {
            return vec![&self.steps[..]];
        }
        self.steps.iter().flat_map(branches_of).map(|branch| &branch[..]).collect()
    }

    /// `None` for a catalogue that has no undo.
    pub(in crate::engine) async fn prepare_undo(
        &self,
        reader: &Reader,
        catalogue: Catalogue,
        tool: &Tool,
    ) -> Option<Result<Undo, String>> {
        let prepare = catalogue.prepare_undo?;
        if tool.changes_nothing || self.is_empty() {
            return Some(Ok(Undo {
                omits: Vec::new(),
                finish: Box::new(|_, _| std::future::ready(Ok(UndoCalls::default())).boxed()),
            }));
        }
        let erases_now = |step: &&Step| !step.write.as_ref().is_some_and(|write| write.erases_only_later());
        if let Some(erased) =
            self.all_steps().into_iter().filter(erases_now).find_map(|step| step.erases.first())
        {
            return Some(Err(format!("It erases {erased}.")));
        }
        let is_uncertain =
            |step: &&Step| !step.only_reads() && (step.flow.when().is_some() || step.flow.may_fail);
        if self.all_steps().iter().any(is_uncertain) {
            return Some(Err("Which of its steps are carried out is not known beforehand.".to_owned()));
        }
        let writes = self.sequences().into_iter().map(|steps| {
            let write = |step: &Step| match (&step.write, &step.action) {
                (Some(write), _) => Some(Ok(write.clone())),
                (None, Action::Observe(_) | Action::Check(_)) => None,
                (None, Action::OnNode(work)) => Some(Err(work.job.why_no_undo().to_owned())),
                (None, Action::FileRestore(_)) => {
                    Some(Err("It only adds a file, which can be deleted in the guest.".to_owned()))
                }
                (None, Action::Console(_)) => {
                    Some(Err("This server does not know what keys do in a guest.".to_owned()))
                }
                (None, _) => Some(Err("This server does not know what a command changes.".to_owned())),
            };
            steps.iter().filter_map(write).collect()
        });
        Some(match writes.collect() {
            Ok(writes) => prepare(reader, writes).await,
            Err(reason) => Err(reason),
        })
    }
}

/// Whether the plan writes only in the branches of its groups.
fn is_of_groups(steps: &[Step]) -> bool {
    steps.iter().all(|step| step.only_reads() || matches!(step.action, Action::Group { .. }))
}

fn branches_of(step: &Step) -> &[Vec<Step>] {
    if let Action::Group { branches, .. } = &step.action { branches } else { &[] }
}

/// What became of each of a plan's sequences.
pub(super) fn outcomes_of(steps: &[Step], result: &SequenceResult) -> Vec<Outcome> {
    if !is_of_groups(steps) {
        return vec![outcome_of(result)];
    }
    let outputs = result.as_ref().unwrap_or_else(|stopped| &stopped.outputs);
    let mut outcomes = Vec::new();
    for (step, output) in steps.iter().zip(outputs) {
        // A group that never ran has no results.
        outcomes.extend((0..branches_of(step).len()).map(|index| match output.branches.get(index) {
            Some(branch) => outcome_of(branch),
            None => Outcome { progress: Progress::NotBegun, last_task: None },
        }));
    }
    outcomes
}

fn outcome_of(sequence: &SequenceResult) -> Outcome {
    let outputs = match sequence {
        Ok(outputs) => outputs,
        Err(stopped) => return outcome_of_failure(&stopped.error),
    };
    let is_open = |output: &Output| output.task.as_ref().map_or(output.upid.is_some(), |task| !task.done);
    Outcome {
        progress: if outputs.iter().any(is_open) { Progress::Submitted } else { Progress::Done },
        last_task: outputs.iter().rev().find_map(|output| output.upid.clone()),
    }
}

fn outcome_of_failure(error: &Error) -> Outcome {
    let progress = match error.kind {
        _ if error.detail("completed_steps").is_some() => Progress::Partial,
        _ if error.is(Cause::NotBegun) || error.is(Cause::StaleDigest) => Progress::NotBegun,
        Kind::Cancelled | Kind::Unreachable | Kind::Busy => Progress::NotBegun,
        Kind::TaskFailed => Progress::TaskFailed,
        _ => Progress::RequestFailed,
    };
    let last_completed = error.detail("upids").and_then(|upids| upids.as_array()?.last());
    let upids = [error.detail("upid"), last_completed];
    Outcome { progress, last_task: upids.into_iter().flatten().find_map(|upid| upid.as_str()?.parse().ok()) }
}

/// Adds the undo to a call's reply and to its audit record. An error gets one too, if part of the plan stands.
pub(super) async fn add_to(
    mut result: Result<Value>,
    undo: Result<Undo, String>,
    outcomes: Vec<Outcome>,
    reader: &Reader,
    trail: &AuditTrail,
) -> Result<Value> {
    let has_changed = outcomes.iter().any(|outcome| outcome.progress >= Progress::Partial);
    let finishing = async { (undo?.finish)(reader, outcomes).await };
    let undo = reader.context.exiting.run_until_cancelled(finishing).await;
    let undo = undo.unwrap_or(Err("The server had to exit.".to_owned()));
    let has_calls = undo.as_ref().is_ok_and(|undo| !undo.calls.is_empty());
    if result.is_err() && !has_changed && !has_calls {
        return result;
    }
    let mut keys = reply_keys(reader, undo);
    trail.note_undo(&keys);
    if let Ok(Value::Object(reply)) = &mut result {
        reply.append(&mut keys);
    }
    result.map_err(|error| keys.iter().fold(error, |error, (key, value)| error.with(key, value)))
}

/// The key `undo`, and any of `undo_reason`, `undo_omits` and `undo_needs`.
pub(in crate::engine) fn reply_keys(reader: &Reader, undo: Result<UndoCalls, String>) -> Map<String, Value> {
    let UndoCalls { calls, omits } = match undo {
        Ok(undo) => undo,
        Err(reason) => {
            return Map::from_iter([("undo".into(), Value::Null), ("undo_reason".into(), reason.into())]);
        }
    };
    let refusal = calls.iter().find_map(|call| reader.allows(call).err());
    let mut keys = Map::from_iter([("undo".into(), json!(reader.addressed(calls)))]);
    if !omits.is_empty() {
        keys.insert("undo_omits".into(), omits.into());
    }
    if let Some(refusal) = refusal {
        keys.insert("undo_needs".into(), format!("This server would refuse it: {refusal}").into());
    }
    keys
}
