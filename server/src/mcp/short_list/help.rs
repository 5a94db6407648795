//! `proxmox_help`: finds a tool, and says how to call it under the short list. It sends nothing to Proxmox.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{HELP, READ, RUN, SHOWN, full_name, is_offered, text_of};
use crate::{
    engine::{Engines, Tier, Tool},
    error::{Error, Kind, Result, quoted},
    tools,
};

const MOST_FOUND: usize = 8;
/// A tool that the operator has left out is named only when it is among the very best for the job.
const MOST_NOT_OFFERED: usize = 3;

pub(super) fn answer(engines: &Engines, arguments: &Map<String, Value>) -> Result<Value> {
    match (text_of(HELP, arguments, "tool")?, text_of(HELP, arguments, "query")?) {
        (Some(name), _) => describe(engines, &full_name(name)),
        (None, Some(query)) => Ok(search(engines, query)),
        (None, None) => Ok(names_by_toolset(engines)),
    }
}

fn search(engines: &Engines, query: &str) -> Value {
    let ranked = tools::CATALOGUE.ranked(query);
    let offered = ranked.iter().filter(|tool| is_offered(engines, tool)).take(MOST_FOUND);
    let found: Vec<_> = offered.map(|tool| in_brief(tool)).collect();
    let note = if found.is_empty() {
        format!("No tool matches. {HELP} without arguments names every tool.")
    } else {
        format!("{HELP} with `tool` gives a tool's arguments and an example.")
    };
    let mut reply = json!({ "tools": found, "note": note });
    let best = ranked.iter().take(MOST_NOT_OFFERED);
    let left_out: Vec<_> = best.filter(|tool| !is_offered(engines, tool)).map(|tool| tool.name).collect();
    if !left_out.is_empty() {
        reply["left_out_by_the_operator"] = left_out.into();
    }
    reply
}

fn names_by_toolset(engines: &Engines) -> Value {
    let mut toolsets = json!({});
    for tool in engines.listed_tools() {
        match &mut toolsets[tool.toolset.name()] {
            Value::Array(names) => names.push(tool.name.into()),
            unset => *unset = json!([tool.name]),
        }
    }
    json!({ "toolsets": toolsets })
}

fn in_brief(tool: &Tool) -> Value {
    let mut row =
        json!({ "tool": tool.name, "description": tool.description(), "tier": tool.least_tier() as u8 });
    if let Some(condition) = tool.destructive_when() {
        row["tier_3_when"] = condition.into();
    }
    row
}

fn describe(engines: &Engines, name: &str) -> Result<Value> {
    let Some(tool) = tools::ALL.iter().find(|tool| tool.name == name) else {
        if [HELP, READ].contains(&name) {
            return Err(Error::input(format!("{name} is in your tool list, with its arguments.")));
        }
        let words = name.trim_start_matches("proxmox_");
        let nearest = tools::CATALOGUE.ranked(words).into_iter().filter(|tool| is_offered(engines, tool));
        let nearest: Vec<_> = nearest.take(3).map(|tool| tool.name).collect();
        let error = Error::new(Kind::UnknownTool, format!("There is no tool {}.", quoted(name)));
        return Err(error.with("nearest", nearest));
    };
    engines.check_callable(tool)?;
    let mut schema = Arc::unwrap_or_clone(engines.input_schema(tool));
    let mut reply = in_brief(tool);
    if SHOWN.contains(&tool.name) {
        let tier = if tool.name == RUN { Tier::Write } else { tool.least_tier() };
        reply["example"] = call_of(engines, tool.name, tool.example().into(), tier);
    } else {
        // The flags belong to the run, and count for nothing inside one of its calls.
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            properties.retain(|name, _| name != "confirm" && name != "destructive");
        }
        let call = json!({ "tool": tool.name, "arguments": tool.example() });
        reply["example"] = if tool.is_gated() {
            call_of(engines, RUN, json!({ "calls": [call] }), tool.least_tier())
        } else {
            call_of(engines, READ, call, Tier::Read)
        };
    }
    reply["input_schema"] = schema.into();
    Ok(reply)
}

/// A call of a listed tool, with the flags of its tier.
fn call_of(engines: &Engines, tool: &str, mut arguments: Value, tier: Tier) -> Value {
    if let Some(cluster) = engines.names().first() {
        arguments["cluster"] = json!(cluster);
    }
    if tier >= Tier::Write {
        arguments["confirm"] = true.into();
    }
    if tier == Tier::Destructive {
        arguments["destructive"] = true.into();
    }
    json!({ "tool": tool, "arguments": arguments })
}
