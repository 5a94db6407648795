//! A run's preview and reply, for a person.

use itertools::Itertools;
use serde_json::Value;

use crate::{
    cli::{
        advice::Program,
        output::{json_text, one_line},
    },
    engine::plan_in_words,
    error::Kind,
    pve::Row,
};

/// Keys of a call's result that say little to a person, or that the error's line says.
const LEFT_OUT: [&str; 7] = ["upid", "upids", "type", "warnings", "code", "stdout", "stderr"];

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[][..], Vec::as_slice)
}

fn sentences(list: &Value) -> impl Iterator<Item = String> {
    items(list).iter().filter_map(Value::as_str).map(one_line)
}

fn omissions(body: &Value) -> Vec<String> {
    let reason = body["undo_reason"].as_str().map(|reason| format!("No undo: {}", one_line(reason)));
    sentences(&body["undo_omits"]).map(|omit| format!("The undo leaves out: {omit}")).chain(reason).collect()
}

pub(super) fn of_preview(preview: &Value) -> String {
    let mut lines = omissions(preview);
    for blocker in items(&preview["blockers"]) {
        let call = blocker.integer("call").map(|number| format!(" at call {number}")).unwrap_or_default();
        lines.push(format!("Blocked{call}: {}", one_line(blocker.text("error"))));
    }
    let flags = if preview["needs"].flag("destructive") { "--confirm --destructive" } else { "--confirm" };
    lines.push(format!("Nothing was changed. To make the calls, pass {flags}."));
    plan_in_words(&preview["steps"], items(&preview["left_out"])) + &lines.join("\n")
}

/// A line for each call that ended, and then the undo in a form that can be saved and run.
pub(super) fn of_reply(reply: &Value) -> String {
    let mut lines = Vec::new();
    for entry in items(&reply["results"]) {
        let (result, outcome) = (&entry["result"], if entry.flag("ok") { "ok" } else { "FAILED" });
        let entries = result.as_object().into_iter().flatten();
        let is_error = !entry.flag("ok") && result.get("code").is_some();
        let mut shown = entries
            .filter(|(key, value)| !value.is_null() && !LEFT_OUT.contains(&key.as_str()))
            .filter(|(key, _)| !(is_error && *key == "name"))
            .map(|(key, value)| format!(" {}={}", one_line(key), json_text(value)));
        lines.push(format!("{}. {outcome} {}{}", entry["call"], entry.text("tool"), shown.join("")));
        let printed = result.text("stdout").lines().chain(result.text("stderr").lines());
        lines.extend(printed.map(|line| format!("   | {}", one_line(line))));
    }
    let undo = items(&reply["undo"]);
    if !undo.is_empty() {
        lines.push(format!("Undo:\n[\n  {}\n]", undo.iter().map(json_text).join(",\n  ")));
    }
    lines.extend(omissions(reply));
    lines.extend(reply["undo_needs"].as_str().map(|needs| format!("About the undo: {}", one_line(needs))));
    lines.join("\n")
}

/// The warnings and the error, for stderr.
pub(super) fn notes(body: &Value, program: &Program) -> Vec<String> {
    let mut lines: Vec<_> =
        sentences(&body["warnings"]).map(|warning| format!("warning: {warning}")).collect();
    for entry in items(&body["results"]) {
        let warnings = sentences(&entry["result"]["warnings"]);
        lines.extend(warnings.map(|warning| format!("warning: Call {}: {warning}", entry["call"])));
    }
    let error = match body["error"].as_str() {
        None => return lines,
        Some(_) if body.text("code") == Kind::DestructiveConfirmationRequired.code() => {
            "One of the calls is destructive, so the run needs --destructive too. Nothing was sent.".to_owned()
        }
        Some(_) if body.text("code") == Kind::ApprovalUnavailable.code() => {
            "A person must approve this run (PROXMOX_APPROVAL), but stdin or stderr is no terminal. With \
             PROXMOX_APPROVAL_VIA=terminal, `proxmoxctl approve` can answer from another one. Nothing was written."
                .to_owned()
        }
        Some(message) => one_line(&program.in_own_words(message)),
    };
    lines.push(format!("error: {error}"));
    lines
}
