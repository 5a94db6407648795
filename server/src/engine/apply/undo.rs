//! The engine's part in undo: when the state is read, and where the calls are shown. What they are is for the
//! catalogue to say, since only it knows the tools.

use futures::FutureExt;
use serde_json::{Map, Value, json};

use crate::{
    engine::{
        output::budget::{self, char_count},
        plan::{
            Action, Output, Plan, Step,
            undo::{PlannedWrite, Progress, Undo},
        },
        reader::{Reader, ToolCall},
        tool::{Tool, catalogue::Catalogue},
    },
    error::Result,
};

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
    pub(in crate::engine) async fn prepare_undo(
        &self,
        reader: &Reader,
        catalogue: Catalogue,
        tool: &Tool,
    ) -> Option<Result<Undo, String>> {
        let prepare = catalogue.prepare_undo?;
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

pub(in crate::engine) fn progress_of(outputs: &[Output]) -> Vec<Progress> {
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
pub(in crate::engine) fn reply_keys(
    reader: &Reader,
    calls: Result<Vec<ToolCall>, String>,
) -> Map<String, Value> {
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
pub(in crate::engine) fn add_to_reply(reader: &Reader, reply: &mut Value, mut keys: Map<String, Value>) {
    let size = char_count(&keys["undo"]);
    if size > budget::RESERVE && size + char_count(reply) > reader.room() {
        let reason = "The calls are too many for a reply. The audit log has them, if it is on.";
        keys = reply_keys(reader, Err(reason.to_owned()));
    }
    if let Some(reply) = reply.as_object_mut() {
        reply.extend(keys);
    }
}
