//! The engine's part in undo: when the state is read, and where the calls are shown. What they are is for the
//! catalogue to say, since only it knows the tools.

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value, json};

use super::{Endpoint, Output, Plan, Reader, Step, Tool, ToolCall, plan::Action};
use crate::error::Result;

/// Reads what a plan is about to change. It gets the writes of each independent sequence: the plan's own steps, or
/// each branch of its group.
pub(crate) type PrepareUndo =
    for<'a> fn(&'a Reader, Vec<Vec<PlannedWrite>>) -> BoxFuture<'a, Result<Undo, String>>;

/// Reads what became of it, and gives the calls that put it back, or why there are none.
pub(crate) type Undo = Box<
    dyn for<'a> FnOnce(&'a Reader, Vec<Progress>) -> BoxFuture<'a, Result<Vec<ToolCall>, String>>
        + Send
        + Sync,
>;

pub(crate) struct PlannedWrite {
    pub verb: String,
    pub endpoint: Endpoint,
}

/// How far one sequence got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    Failed,
    /// Its last task was not seen to end.
    Submitted,
    Done,
}

impl Plan {
    fn sequences(&self) -> Vec<&[Step]> {
        match &self.steps[..] {
            [Step { action: Action::Group { branches, .. }, .. }] => {
                branches.iter().map(|branch| &branch[..]).collect()
            }
            steps => vec![steps],
        }
    }

    /// `None` for a catalogue that has no undo.
    pub(super) async fn prepare_undo(&self, reader: &Reader, tool: &Tool) -> Option<Result<Undo, String>> {
        let prepare = reader.engine.catalogue.prepare_undo?;
        if tool.changes_nothing || self.is_empty() {
            return Some(Ok(Box::new(|_, _| std::future::ready(Ok(Vec::new())).boxed())));
        }
        if let Some(erased) = self.all_steps().into_iter().find_map(|step| step.erases.first()) {
            return Some(Err(format!("It erases {erased}.")));
        }
        let writes = self.sequences().into_iter().map(|steps| {
            let write = |step: &Step| match &step.action {
                Action::Write { method, endpoint, .. } => {
                    Some(Ok(PlannedWrite { verb: method.to_string(), endpoint: endpoint.clone() }))
                }
                Action::Observe(_) => None,
                Action::OnNode(work) => Some(Err(work.job.why_no_undo().to_owned())),
                Action::Console(_) => {
                    Some(Err("This server does not know what keys do in a guest.".to_owned()))
                }
                _ => Some(Err("This server does not know what a command changes.".to_owned())),
            };
            steps.iter().filter_map(write).collect()
        });
        Some(match writes.collect() {
            Ok(writes) => prepare(reader, writes).await,
            Err(reason) => Err(reason),
        })
    }
}

pub(super) fn progress_of(outputs: &[Output]) -> Vec<Progress> {
    let of_sequence = |outputs: &[Output]| {
        let is_open = |output: &Output| output.task.as_ref().map_or(output.upid.is_some(), |task| !task.done);
        if outputs.iter().any(is_open) { Progress::Submitted } else { Progress::Done }
    };
    match outputs {
        [group] if !group.branches.is_empty() => group
            .branches
            .iter()
            .map(|branch| branch.as_deref().map_or(Progress::Failed, of_sequence))
            .collect(),
        _ => vec![of_sequence(outputs)],
    }
}

/// The keys `undo`, and `undo_reason` or `undo_needs`, of a reply.
pub(super) fn reply_keys(reader: &Reader, calls: Result<Vec<ToolCall>, String>) -> Map<String, Value> {
    let calls = match calls {
        Ok(calls) => calls,
        Err(reason) => {
            return Map::from_iter([("undo".into(), Value::Null), ("undo_reason".into(), reason.into())]);
        }
    };
    let refusal = calls.iter().find_map(|call| reader.allows(call).err());
    let mut keys = Map::from_iter([("undo".into(), json!(reader.addressed(calls)))]);
    if let Some(refusal) = refusal {
        keys.insert("undo_needs".into(), format!("This server would refuse it: {refusal}").into());
    }
    keys
}

/// Half a list of calls would undo half the change, so one that does not fit is left out whole.
pub(super) fn add_to_reply(reader: &Reader, reply: &mut Value, mut keys: Map<String, Value>) {
    let size = super::char_count(&keys["undo"]);
    if size > super::budget::RESERVE && size + super::char_count(reply) > reader.room() {
        let reason = "The calls are too many for a reply. The audit log has them, if it is on.";
        keys = reply_keys(reader, Err(reason.to_owned()));
    }
    reply.as_object_mut().into_iter().for_each(|reply| reply.extend(keys.clone()));
}
