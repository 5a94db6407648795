//! docs/tools.md is made from the tool list.

use std::{fmt::Write, path::Path};

use anyhow::{Result, ensure};
use proxmox_mcp::{
    engine::{Tier, Tool, Toolset},
    tools,
};
use serde_json::Value;

const INTRODUCTION: &str = "\
# Tools

<!-- Made from the tool list: UPDATE_DOCS=1 cargo test --test proof reference -->

Each heading below is a toolset for `PROXMOX_TOOLSETS`. The examples work on `proxmox-mcp --demo`. These arguments are
shared, and left out of the tables:

| Where a tool says | It takes |
|---|---|
| Write | `confirm: true`, without which it is refused |
| Destructive | `confirm: true` and `destructive: true`, and the server needs `PROXMOX_ENABLE_DESTRUCTIVE=1`. See [the safety model](safety.md) |
| starts a task | `wait: true` to await the task, for up to `wait_timeout` seconds (default 120). Otherwise it is only submitted |
| paged | `limit` and `offset`. The reply has `total`, and `next_offset` while rows remain |
";

fn is_shared(tool: &Tool, argument: &str) -> bool {
    match argument {
        "confirm" | "destructive" => true,
        "wait" | "wait_timeout" => tool.starts_task,
        "limit" | "offset" => !tool.lists.is_empty(),
        _ => false,
    }
}

fn traits(tool: &Tool) -> String {
    let tier = match (tool.least_tier(), tool.destructive_when()) {
        (Tier::Read, None) => "Read".to_owned(),
        (Tier::Destructive, _) => "**Destructive**".to_owned(),
        (least, when) => {
            let least = if least == Tier::Read { "Read" } else { "**Write**" };
            when.map_or(least.to_owned(), |when| format!("{least}; **destructive** when {when}"))
        }
    };
    let more =
        [(tool.starts_task, "starts a task"), (!tool.lists.is_empty(), "paged"), (tool.in_core, "in `core`")];
    more.iter().filter(|(applies, _)| *applies).fold(tier, |text, (_, word)| format!("{text} · {word}"))
}

fn form(property: &Value) -> String {
    let kind = property["type"].as_str().unwrap_or_default();
    let mut form = match (property["enum"].as_array(), kind) {
        (Some(choices), _) => {
            let choices = choices.iter().map(|choice| format!("`{}`", choice.as_str().unwrap_or_default()));
            choices.collect::<Vec<_>>().join(", ")
        }
        (None, "array") => format!("array of {}", form(&property["items"])),
        (None, _) => kind.to_owned(),
    };
    form.extend(property.get("default").map(|default| format!("; default `{default}`")));
    form
}

/// Text that Markdown leaves alone, outside the code spans that it has.
fn escaped(text: &str) -> String {
    let spans = text.split('`').enumerate();
    let spans = spans.map(|(index, span)| match index % 2 {
        0 => span.replace('<', "\\<").replace('*', "\\*"),
        _ => span.to_owned(),
    });
    spans.collect::<Vec<_>>().join("`").replace('|', "\\|")
}

fn write_entry(page: &mut String, tool: &Tool) -> Result<()> {
    writeln!(page, "\n### {}\n\n{}\n\n{}", tool.name, traits(tool), escaped(&tool.description()))?;
    let schema = tool.input_schema();
    let properties = schema["properties"].as_object().into_iter().flatten();
    let own: Vec<_> = properties.filter(|(name, _)| !is_shared(tool, name)).collect();
    if !own.is_empty() {
        writeln!(page, "\n| Argument | Form | |\n|---|---|---|")?;
    }
    for (name, property) in own {
        let is_in_schema = schema
            .get("required")
            .and_then(Value::as_array)
            .is_some_and(|names| names.contains(&name.as_str().into()));
        let mark = match (tool.required_arguments().contains(name), is_in_schema) {
            (true, true) => " (required)",
            (true, false) => " (or `guest`)",
            (false, _) => "",
        };
        let about = escaped(property["description"].as_str().unwrap_or_default());
        writeln!(page, "| `{name}`{mark} | {} | {about} |", form(property))?;
    }
    let example = tool.example();
    if !example.is_empty() {
        writeln!(page, "\nExample: `{}`", Value::from(example))?;
    }
    Ok(())
}

#[test]
fn the_tool_reference_is_current() -> Result<()> {
    let mut page = INTRODUCTION.to_owned();
    for toolset in Toolset::EVERY.iter().copied() {
        writeln!(page, "\n## {}", toolset.name())?;
        let mut tools = tools::ALL.iter().filter(|tool| toolset.holds(tool));
        if toolset == Toolset::Core {
            let links: Vec<_> = tools.map(|tool| format!("[{0}](#{0})", tool.name)).collect();
            writeln!(page, "\nThe {} everyday tools, drawn from the other toolsets:\n", links.len())?;
            writeln!(page, "{}", links.join(",\n"))?;
        } else {
            tools.try_for_each(|tool| write_entry(&mut page, tool))?;
        }
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/tools.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page)?;
    }
    let is_current = std::fs::read_to_string(&path)? == page;
    ensure!(is_current, "docs/tools.md is stale: run `UPDATE_DOCS=1 cargo test --test proof reference`");
    Ok(())
}
