//! What became of each call of a run, and the reply or the error that says so.

use serde_json::{Value, json};

use super::refusal;
use crate::{
    engine::{
        apply::{audit::AuditTrail, undo::reply_keys},
        output::budget::{self, char_count},
        plan::undo::UndoCalls,
        reader::{CLUSTER, Reader, ToolCall},
        tool::{
            catalogue::Catalogue,
            listed::{ListedCall, ids_in},
        },
    },
    error::{Error, Kind, Result},
    pve::Row,
};

const UNDO_KEYS: [&str; 4] = ["undo", "undo_reason", "undo_omits", "undo_needs"];
/// With less room than this for each result, only its ids are shown.
const SHORTEST_CUT_RESULT: usize = 300;

pub(super) struct Report<'a> {
    calls: &'a [ListedCall],
    /// Of the calls that have ended. Only the last can be that of a failure.
    results: Vec<Value>,
    failure: Option<Error>,
    has_written: bool,
}

impl<'a> Report<'a> {
    pub(super) fn new(calls: &'a [ListedCall]) -> Self {
        Self { calls, results: Vec::new(), failure: None, has_written: false }
    }

    pub(super) fn results(&self) -> &[Value] {
        &self.results
    }

    /// Adds the next call's result, and says whether the run goes on.
    pub(super) fn add(&mut self, result: Result<Value>, has_written: bool) -> bool {
        self.has_written |= has_written;
        let mut body = match result {
            Ok(reply) => {
                self.failure = failure_in(&reply);
                reply
            }
            Err(error) => self.failure.insert(error).to_json(),
        };
        if let Some(entries) = body.as_object_mut() {
            // The run's own error has a failed call's message, and a task that has ended well needs no word.
            let repeated: &[&str] = if self.failure.is_some() { &["error"] } else { &["task"] };
            entries.retain(|key, _| !UNDO_KEYS.contains(&key.as_str()) && !repeated.contains(&key.as_str()));
        }
        self.results.push(body);
        self.failure.is_none()
    }

    /// Also writes the run's last record to the audit log.
    pub(super) async fn finish(
        self,
        reader: &Reader,
        undo: Option<Result<UndoCalls, String>>,
        trail: &AuditTrail,
    ) -> Result<Value> {
        let has_undo = self.failure.is_none() || self.has_written;
        let keys = undo.filter(|_| has_undo).map(|undo| reply_keys(reader, undo)).unwrap_or_default();
        if !keys.is_empty() {
            trail.note_undo(&keys);
        }
        let errors = self.errors();
        let logged = errors.as_ref().map_or(Ok(Value::Null), |(_, logged)| Err(logged.clone()));
        if let Err(error) = trail.record_outcome(&logged).await {
            reader.warn(format!("The audit log lacks this run's outcome: {error}"));
        }
        let error = errors.map(|(error, _)| error);
        let mut keys = Value::from(keys);
        // Here and not as the reply leaves the engine, so that the results get the room.
        if char_count(&self.body(error.as_ref(), &keys, 0)) > reader.room() {
            reader.context.set_undo_aside(&mut keys, reader.budget);
        }
        let body = reader.fit(|cap| self.body(error.as_ref(), &keys, cap));
        match error {
            None => Ok(body),
            Some(error) => Err(body
                .as_object()
                .into_iter()
                .flatten()
                .fold(error, |error, (key, value)| error.with(key, value))),
        }
    }

    /// The run's error, and what the audit log keeps of it. The failed call has a record of its own for its message.
    fn errors(&self) -> Option<(Error, Error)> {
        let (failure, call) = (self.failure.as_ref()?, self.calls.get(self.results.len().checked_sub(1)?)?);
        let (number, code) = (call.number, failure.kind.code());
        let stop = format!("The run stopped at call {number} of {} ({})", self.calls.len(), call.tool.name);
        // Codes such as SERVER_BUSY tell a caller that nothing was done, and that the same call can be made again.
        let kind = if self.has_written { Kind::RunStopped } else { failure.kind };
        let logged = Error::new(kind, format!("{stop}, with {code}."));
        if !self.has_written {
            return Some((refusal(call, Error::new(kind, &failure.message)), logged));
        }
        let error = Error::new(kind, format!("{stop}. The error of that call alone is \"{failure}\""))
            .adding("What the run has done so far stands, so do not make it again as it is.");
        Some((error.with("failed_call", number).with("failed_with", code), logged))
    }

    /// `cap` is the most characters for one call's result. At 0, only the last call is listed.
    fn body(&self, error: Option<&Error>, undo: &Value, cap: usize) -> Value {
        let completed = self.results.len() - usize::from(error.is_some());
        let skipped = if cap == 0 { self.results.len().saturating_sub(1) } else { 0 };
        let entries = self.calls.iter().zip(&self.results).skip(skipped).map(|(call, result)| {
            let result = in_brief(result, cap);
            json!({ "call": call.number, "tool": call.tool.name, "ok": call.number <= completed, "result": result })
        });
        let mut body = error.map_or_else(|| json!({ "ok": true }), Error::to_json);
        body["completed"] = completed.into();
        if error.is_some() {
            body["not_begun"] = (self.calls.len() - self.results.len()).into();
        }
        body["results"] = entries.collect();
        for (key, value) in undo.as_object().into_iter().flatten() {
            body[key] = value.clone();
        }
        if cap != usize::MAX {
            body["truncated"] = "The calls' results are cut to fit.".into();
        }
        body
    }
}

fn in_brief(result: &Value, cap: usize) -> Value {
    if cap < SHORTEST_CUT_RESULT && char_count(result) > cap {
        let mut ids = ids_in(result);
        ids.retain(|key, id| key != "upid" && !id.is_array());
        return ids.into();
    }
    let mut result = result.clone();
    budget::shrink(&mut result, cap);
    result
}

/// A reply can tell of a failure without being an error. No later call may rest on such a one.
fn failure_in(reply: &Value) -> Option<Error> {
    let is_unfinished = [&reply["done"], &reply["task"]["done"], &reply["finished"]]
        .contains(&&Value::Bool(false))
        || reply["counts"].integer("running").is_some_and(|running| running > 0);
    let message = match reply.integer("exit_code") {
        Some(code) if code != 0 => format!("The command ended with exit code {code}."),
        _ if is_unfinished => {
            "Its work had not ended when the wait for it did, and goes on in Proxmox.".to_owned()
        }
        _ if reply["ok"] == false => "It failed in whole or in part; its result has the details.".to_owned(),
        _ => return None,
    };
    Some(Error::blocked(message))
}

/// The undo that a call's reply or error offers, or why it has none.
pub(super) fn undo_of(result: &Result<Value>, catalogue: Catalogue) -> Result<UndoCalls, String> {
    let key = |name: &str| match result {
        Ok(reply) => reply.get(name),
        Err(error) => error.detail(name),
    };
    let calls = match key("undo") {
        Some(Value::Array(calls)) => calls,
        Some(_) => return Err(key("undo_reason").and_then(Value::as_str).unwrap_or_default().to_owned()),
        None if result.as_ref().is_err_and(|error| error.kind == Kind::OutcomeUnknown) => {
            return Err("It is not known whether it changed something.".to_owned());
        }
        None => return Ok(UndoCalls::default()),
    };
    let calls = calls.iter().filter_map(|call| {
        let mut arguments = call["arguments"].as_object()?.clone();
        arguments.shift_remove(CLUSTER);
        Some(ToolCall { tool: catalogue.tool(call.text("tool")).ok()?.name, arguments: arguments.into() })
    });
    let omits = key("undo_omits").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    Ok(UndoCalls { calls: calls.collect(), omits: omits.map(str::to_owned).collect() })
}
