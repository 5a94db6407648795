//! The short tool list: a few tools, and two more through which a model finds and reads with all the others.
//!
//! The list decides only what a client is shown. What it may call is still up to the toolsets and the other controls.

mod help;

use rmcp::model::ToolAnnotations;
use serde_json::{Map, Value, json};

use super::listing;
use crate::{
    engine::{Caller, Engines, Reply, Response, Tool},
    error::{Error, Result},
    outline::json_in,
};

const HELP: &str = "proxmox_help";
const READ: &str = "proxmox_read";
const RUN: &str = "proxmox_run";

/// Each is listed only if the operator's controls leave it callable. The last two follow and stop a job.
const SHOWN: [&str; 6] =
    ["proxmox_health", "proxmox_query", "proxmox_preview", RUN, "proxmox_wait_task", "proxmox_cancel_task"];

pub(super) const INSTRUCTIONS: &str = "\
Manages a Proxmox VE cluster. Start with proxmox_health (is anything wrong?) or proxmox_query (any question across \
guests). Most tools are not in your list: proxmox_help finds them and gives their arguments. Whenever a reply names \
such a tool, call it through proxmox_read if it only reads, and otherwise as one of the `calls` of proxmox_run. Tools \
find a guest by `vmid` alone, or by its name as `guest`.
Reads are open. A run that writes needs `confirm: true`. A destructive one also needs `destructive: true`, and the \
operator must have enabled such calls. Set these flags only for what the user asked for. proxmox_preview shows what \
any gated call would send and erase.
A run's reply has `undo`, the calls that put things back. Pass an `undo` or a `fix` to proxmox_run as it is.
After OUTCOME_UNKNOWN, check the state before repeating a call. A reply with `finished: false` means that the call goes \
on: never repeat it, but give its `job` to proxmox_wait_task. Long lists come in pages: follow `next_offset`.";

/// Ends the text of each prompt, since prompts name tools that the short list does not show.
pub(super) const PROMPT_NOTE: &str = "\nIf a tool named here is not in your list, get its arguments from proxmox_help. \
Then call it through proxmox_read if it only reads, and otherwise through proxmox_run.\n";

pub(super) fn tools(engines: &Engines) -> Vec<rmcp::model::Tool> {
    let shown = engines.listed_tools().filter(|tool| SHOWN.contains(&tool.name));
    let mut tools: Vec<_> = shown.map(|tool| listing::of(engines, tool)).collect();
    let text = |description: &str| json!({ "type": "string", "description": description });
    tools.push(read_only_tool(
        HELP,
        "Help",
        "Finds the tools that are not in your list. With `tool`, gives that tool's arguments and an example. With \
         neither argument, names every tool.",
        json!({ "query": text("The job in words, such as \"resize a disk\"."), "tool": text("A tool's name.") }),
        &[],
    ));
    let mut properties = json!({
        "tool": text("The tool's name, from proxmox_help."),
        "arguments": { "type": "object", "description": "Its arguments, with `limit` and `offset` for pages." },
    });
    if let names @ [_, ..] = &engines.names()[..] {
        properties["cluster"] = json!({ "type": "string", "enum": names });
    }
    let description = "Calls any tool that only reads, and gives its reply. It refuses every write.";
    tools.push(read_only_tool(READ, "Read", description, properties, &["tool"]));
    tools
}

fn read_only_tool(
    name: &'static str,
    title: &str,
    description: &'static str,
    properties: Value,
    required: &[&str],
) -> rmcp::model::Tool {
    let mut schema = Map::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties);
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema.insert("additionalProperties".into(), false.into());
    rmcp::model::Tool::new(name, description, std::sync::Arc::new(schema))
        .with_title(title)
        .with_annotations(ToolAnnotations::new().read_only(true))
}

/// Whether this is one of the two tools that only the short list has.
pub(super) fn answers(engines: &Engines, name: &str) -> bool {
    [HELP, READ].contains(&name) && engines.has_short_list()
}

pub(super) async fn call(
    engines: &Engines,
    name: &str,
    arguments: Map<String, Value>,
    caller: Caller,
) -> Response {
    let result = if name == HELP {
        help::answer(engines, &arguments)
    } else {
        match inner_call(arguments) {
            Ok((tool, arguments)) => return engines.read(&tool, arguments, caller).await,
            Err(error) => Err(error),
        }
    };
    let is_error = result.is_err();
    Response::Reply(Reply { is_error, body: result.unwrap_or_else(|error| error.to_json()), image: None })
}

/// The call that `proxmox_read` is to make. An argument beside `tool`, such as `cluster` or `offset`, joins those of
/// that call, where the tool's own schema judges it.
fn inner_call(mut outer: Map<String, Value>) -> Result<(String, Map<String, Value>)> {
    let tool = text_of(READ, &outer, "tool")?.map(full_name);
    let tool = tool.ok_or_else(|| Error::input(format!("{READ}: `tool` is required. {HELP} finds one.")))?;
    outer.shift_remove("tool");
    let given = match outer.shift_remove("arguments") {
        None | Some(Value::Null) => Some(json!({})),
        Some(Value::String(text)) if text.trim().is_empty() => Some(json!({})),
        Some(Value::String(text)) => json_in(&text),
        other => other,
    };
    let Some(Value::Object(mut arguments)) = given else {
        return Err(Error::input(format!("{READ}: `arguments` must be an object.")));
    };
    // Some models fill in every argument.
    outer.retain(|_, value| !value.is_null() && value != "");
    for (name, value) in outer {
        if arguments.get(&name).is_some_and(|inner| *inner != value) {
            let name = crate::error::quoted(&name);
            return Err(Error::input(format!("{READ}: {name} is given twice, and differs.")));
        }
        arguments.insert(name, value);
    }
    Ok((tool, arguments))
}

/// A blank text counts as not given.
fn text_of<'a>(tool: &str, arguments: &'a Map<String, Value>, name: &str) -> Result<Option<&'a str>> {
    const LONGEST: usize = 1000;
    match arguments.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) if text.chars().count() <= LONGEST => {
            Ok(Some(text.trim()).filter(|text| !text.is_empty()))
        }
        Some(_) => {
            Err(Error::input(format!("{tool}: `{name}` must be a string of up to {LONGEST} characters.")))
        }
    }
}

fn full_name(name: &str) -> String {
    format!("proxmox_{}", name.to_ascii_lowercase().trim_start_matches("proxmox_"))
}

fn is_offered(engines: &Engines, tool: &Tool) -> bool {
    engines.listed_tools().any(|listed| listed.name == tool.name)
}
