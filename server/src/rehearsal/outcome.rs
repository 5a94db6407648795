//! What became of each call on the copy, in a form that cannot be taken for a real call's reply.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Map, Value, json};

use crate::{
    engine::Reply,
    error::Kind,
    pve::{Row, secrets},
};

pub(super) const DONE: &str = "done";
pub(super) const FAILED: &str = "failed";
const NOT_REHEARSED: &str = "not_rehearsed";
const NOT_BEGUN: &str = "not_begun";
const RESULT: &str = "result_on_copy";

/// The keys of a reply that lead to something in the copy, or advise a further call. A model would follow them.
const ONLY_FOR_REAL_CALLS: &str = "undo undo_reason undo_omits undo_needs upid upids task tasks fix fix_erases fix_needs note digest secret";

/// An entry for the one call, or for each call of a run. Adds to `notes` the calls that were not rehearsed.
pub(super) fn of_calls(
    tool: &str,
    arguments: &Map<String, Value>,
    reply: Reply,
    notes: &mut Vec<String>,
) -> Vec<Value> {
    let mut entries = match arguments.get("calls").filter(|_| tool == "proxmox_run") {
        Some(calls) => of_run(calls, &reply),
        None => vec![entry(1, tool, &reply.body, reply.is_error.then_some(&reply.body))],
    };
    for entry in &mut entries {
        without_task_ids(entry);
        if entry["outcome"] == NOT_REHEARSED {
            notes.push(format!("Call {} ({}): {}", entry["call"], entry.text("tool"), entry.text("reason")));
        }
    }
    entries
}

fn of_run(calls: &Value, reply: &Reply) -> Vec<Value> {
    let calls = calls.as_str().and_then(crate::outline::json_in).unwrap_or_else(|| calls.clone());
    let results = reply.body["results"].as_array().map(Vec::as_slice).unwrap_or_default();
    // An error that names no call has stopped the run before its first.
    let failed = reply.is_error.then(|| reply.body.integer("failed_call").unwrap_or(1));
    let mut entries = Vec::new();
    for (number, call) in (1..).zip(calls.as_array().into_iter().flatten()) {
        let made = results.iter().find(|made| made["call"] == number);
        let tool = made.unwrap_or(call).text("tool");
        let error = Some(&reply.body).filter(|_| failed == Some(number));
        entries.push(match (made, error) {
            (None, None) => json!({ "call": number, "tool": tool, "outcome": NOT_BEGUN }),
            _ => entry(number, tool, made.map_or(&Value::Null, |made| &made["result"]), error),
        });
    }
    entries
}

/// `error` is the call's own, or that of the run which it has stopped.
fn entry(number: i64, tool: &str, result: &Value, error: Option<&Value>) -> Value {
    let mut entry = json!({ "call": number, "tool": tool });
    let code = error.map(|error| error["failed_with"].as_str().unwrap_or(error.text("code")));
    let reason = if code == Some(Kind::Http(501).code().as_str()) {
        Some("It makes a request that the emulator does not serve.")
    } else if result["task"]["done"] == false {
        Some("Its task did not end on the copy.")
    } else {
        result[NOT_REHEARSED].as_str()
    };
    if let Some(reason) = reason {
        entry["outcome"] = NOT_REHEARSED.into();
        entry["reason"] = reason.into();
        return entry;
    }
    entry["outcome"] = if error.is_some() || result["ok"] == false { FAILED } else { DONE }.into();
    if let Some(error) = error {
        entry["code"] = json!(code);
        entry["error"] = error["error"].clone();
    }
    let mut result = result.clone();
    drop_what_leads_to_the_copy(&mut result);
    secrets::mask(&mut result, &[]);
    if let Some(keys) = result.as_object_mut() {
        if keys.contains_key("code") {
            keys.retain(|key, _| !["code", "error", "name"].contains(&key.as_str()));
        }
        if !keys.is_empty() {
            entry[RESULT] = result;
        }
    }
    entry
}

fn drop_what_leads_to_the_copy(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|key, _| ONLY_FOR_REAL_CALLS.split(' ').all(|dropped| dropped != key));
            entries.values_mut().for_each(drop_what_leads_to_the_copy);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_what_leads_to_the_copy),
        _ => {}
    }
}

pub(super) fn without_task_ids(value: &mut Value) {
    static UPID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"UPID:\S+:").expect("a valid literal"));
    match value {
        Value::String(text) if text.contains("UPID:") => {
            *text = UPID.replace_all(text, "(on the copy)").into_owned()
        }
        Value::Object(entries) => entries.values_mut().for_each(without_task_ids),
        Value::Array(items) => items.iter_mut().for_each(without_task_ids),
        _ => {}
    }
}

/// In a reply that is too long, a call keeps its outcome and loses its result.
pub(super) fn abridged(entry: &Value, has_room: bool) -> Value {
    let mut entry = entry.clone();
    if let Some(keys) = entry.as_object_mut().filter(|_| !has_room) {
        keys.shift_remove(RESULT);
    }
    entry
}
