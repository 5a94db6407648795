//! Showing a plan without applying it: to the model as JSON, and to a person as text.

use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::{Plan, Reader, Tier, arguments::Arguments, gate, protection, tool::Prepared};
use crate::{
    error::{Error, Kind, Result},
    pve::Row,
};

/// In characters.
const SHORTEST_BRANCH: usize = 100;

impl Reader {
    /// What a call of the gated tool `name` would do. The tool gets only this reader, as in a real call.
    pub async fn preview(&self, name: &str, raw: Map<String, Value>) -> Result<Value> {
        let engine = &self.engine;
        let tool = engine.catalogue.tool(name)?;
        engine.check_chosen(tool)?;
        if !tool.is_gated() {
            return Err(Error::input(format!("`tool`: {name} only reads, so call it directly.")));
        }
        let arguments = Arguments::read(tool, raw);
        let tier = arguments.need.tier;
        let mut blockers = Vec::from_iter(engine.check_writable(tool).err());
        if tier == Tier::Destructive && !engine.policy.controls.destructive_enabled {
            blockers.push(gate::destructive_disabled("The call is destructive"));
        }
        let (mut steps, mut left_out) = (json!([]), Vec::new());
        match arguments.prepare(self).await {
            Ok(Prepared::Plan(mut plan)) => {
                engine.check_required_tools(&plan)?;
                plan.check_requests()?;
                blockers.extend(super::dependants::add_to(&mut plan, self).await.err());
                blockers.extend(protection::check(self, &plan).await.err());
                steps = plan.describe();
                left_out = plan.left_out;
                blockers.extend(
                    plan.blockers.into_iter().chain(plan.likely_failures.into_iter().map(Error::blocked)),
                );
            }
            Ok(Prepared::Answer(_)) => {}
            Err(error) if matches!(error.kind, Kind::Blocked | Kind::Protected) => blockers.push(error),
            Err(error) => return Err(error),
        }
        let blockers: Vec<_> = blockers
            .iter()
            .map(|error| json!({ "code": error.kind.code(), "error": error.message }))
            .collect();
        let mut preview = json!({
            "tool": name,
            "tier": tier as u8,
            "needs": {
                "confirm": tier >= Tier::Write,
                "destructive": tier == Tier::Destructive,
                "PROXMOX_ENABLE_DESTRUCTIVE": tier == Tier::Destructive,
                "approval": engine.policy.controls.approval_from.is_some_and(|lowest| tier >= lowest),
            },
            "blockers": blockers,
            "steps": steps,
        });
        if !left_out.is_empty() {
            preview["left_out"] = left_out.into();
        }
        Ok(self.fit(|cap| abridged(preview.clone(), cap)))
    }
}

/// Over thousands of guests, which they are says more than each one's request: ids are cut to `cap`, branches far sooner.
fn abridged(mut preview: Value, cap: usize) -> Value {
    let mut is_cut = false;
    for step in items_under(&mut preview, "steps") {
        let Some(branches) = step.get_mut("branches").and_then(Value::as_array_mut) else { continue };
        let guests = branches.iter().flat_map(items).flat_map(|step| items(&step["guests"]));
        let guests: Value = guests.take(cap).cloned().collect();
        let omitted = branches.drain((cap / SHORTEST_BRANCH).min(branches.len())..).count();
        if omitted > 0 {
            (step["omitted"], step["guests"], is_cut) = (omitted.into(), guests, true);
        }
    }
    for group in items_under(&mut preview, "left_out") {
        let Some(vmids) = group["vmids"].as_array_mut() else { continue };
        is_cut |= vmids.len() > cap;
        vmids.truncate(cap);
    }
    if is_cut {
        preview["truncated"] =
            format!("Cut to fit: `omitted` counts the branches not shown, and a list has {cap} ids at most.")
                .into();
    }
    preview
}

fn items_under<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The text of an approval question, from a plan's description.
pub(super) fn for_a_person(tool: &str, tier: Tier, steps: &Value, plan: &Plan) -> String {
    let kind = if tier == Tier::Destructive { "a DESTRUCTIVE change" } else { "a change" };
    let steps = plan_in_words(steps, &plan.left_out);
    let doubts: String =
        plan.likely_failures.iter().map(|reason| format!("It may fail: {}\n", visible(reason))).collect();
    format!("The agent asks for {kind} ({tool}):\n{steps}{doubts}Accept to carry it out.")
}

pub fn plan_in_words(steps: &Value, left_out: &[Value]) -> String {
    let mut text = String::new();
    write_steps(&mut text, steps, 0);
    for guests in left_out {
        let _ = writeln!(text, "Left out, {}: {}", guests["vmids"], visible(guests.text("reason")));
    }
    text
}

fn write_steps(text: &mut String, steps: &Value, depth: usize) {
    for step in items(steps) {
        let mut lines = vec![format!("- {}", step.text("summary"))];
        lines.extend(
            items(&step["erases"]).map(|thing| format!("    ERASES {}", thing.as_str().unwrap_or_default())),
        );
        for (key, detail) in step.as_object().into_iter().flatten() {
            match key.as_str() {
                "summary" | "erases" | "branches" | "path" | "params" => {}
                "method" => {
                    lines.push(format!("    {} {} {}", step.text(key), step.text("path"), step["params"]))
                }
                "changes" => {
                    let edits = detail.as_object().into_iter().flatten();
                    lines.extend(edits.map(|(key, edit)| match edit.get("new") {
                        Some(new) => format!("    {key}: {} -> {new}", edit["old"]),
                        None => format!("    {key}: {edit}"),
                    }));
                }
                _ => lines.push(format!("    {key}: {detail}")),
            }
        }
        for line in lines {
            let _ = writeln!(text, "{}{}", "  ".repeat(depth), visible(&line));
        }
        items(&step["branches"]).for_each(|branch| write_steps(text, branch, depth + 1));
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The model writes some of this text, and must not be able to forge or hide a line of the question.
fn visible(line: &str) -> String {
    let shown =
        |c: char| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().to_string() };
    line.chars().map(shown).collect()
}
