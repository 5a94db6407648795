//! Undos that are too long for their replies. They wait in memory, and are fetched in parts, as a job's result is.

use std::collections::VecDeque;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::engine::output::budget::{RESERVE, char_count, rows_within};

const MOST_KEPT: usize = 128;
/// So that each part can be passed to a run.
const MOST_CALLS_A_PART: usize = 200;
/// The result key with the number of a part.
const PART: &str = "undo_part";

/// Those of one client on one cluster, oldest first.
#[derive(Default)]
pub(in crate::engine) struct LongUndos(Mutex<VecDeque<LongUndo>>);

struct LongUndo {
    /// A part's id is this, a hyphen and its number.
    id: String,
    parts: Vec<Vec<Value>>,
}

impl LongUndos {
    /// Takes the calls out of a `reply`, and leaves the id of their first part. Half a list would undo half the change,
    /// so a list is never cut. One that is shorter than the words about it stays.
    pub(in crate::engine) fn set_aside(&self, reply: &mut Value, budget: usize, can_be_fetched: bool) {
        let Some(undo) = reply.get_mut("undo").filter(|undo| undo.is_array() && char_count(undo) > RESERVE)
        else {
            return;
        };
        let Value::Array(mut calls) = undo.take() else { return };
        if !can_be_fetched {
            reply["undo_reason"] =
                "It is too long for this reply, and the operator has left out proxmox_wait_task, \
                which would fetch it. The audit log has it, if that is on."
                    .into();
            return;
        }
        let mut parts = Vec::new();
        while !calls.is_empty() {
            let count = rows_within(calls.iter().take(MOST_CALLS_A_PART), budget.saturating_sub(RESERVE));
            parts.push(calls.drain(..count).collect());
        }
        let id = format!("undo-{}", hex::encode(&uuid::Uuid::new_v4().as_bytes()[..6]));
        reply["undo_reason"] =
            "It is too long for this reply. proxmox_wait_task gives it, with `undo_job` as its `job`.".into();
        reply["undo_job"] = format!("{id}-1").into();
        let mut kept = self.0.lock();
        kept.push_back(LongUndo { id, parts });
        if kept.len() > MOST_KEPT {
            kept.pop_front();
        }
    }

    /// The reply that gives the part with this id.
    pub(in crate::engine) fn part(&self, id: &str) -> Option<Value> {
        let (id, number) = id.trim().rsplit_once('-')?;
        let number: usize = number.parse().ok()?;
        let kept = self.0.lock();
        let undo = kept.iter().find(|undo| undo.id.eq_ignore_ascii_case(id))?;
        let calls = undo.parts.get(number.checked_sub(1)?)?;
        let mut reply = json!({ "undo": calls, PART: number, "undo_parts": undo.parts.len() });
        if number < undo.parts.len() {
            reply["undo_job"] = format!("{}-{}", undo.id, number + 1).into();
            reply["note"] = "Make these calls first. `undo_job` is the `job` of the next part.".into();
        }
        Some(reply)
    }

    /// A part is over the budget only if its one call is, and a call that was cut would write something else.
    pub(in crate::engine) fn is_part(reply: &Value) -> bool {
        reply.get(PART).is_some()
    }
}
