//! A tool's arguments as flags, drawn from its schema. Values stay text: the engine reads them by the same schema.

use clap::{Arg, ArgAction, ArgMatches, builder::PossibleValuesParser};
use heck::ToKebabCase;
use serde_json::{Map, Value};

use crate::{engine::Tool, pve::Row};

/// Each flag's id is its argument's name.
pub(super) fn of(tool: &Tool) -> Vec<Arg> {
    let schema = tool.input_schema();
    let required = tool.required_arguments();
    let flags =
        properties(&schema).map(|(name, property)| flag(name, property).required(required.contains(name)));
    let adapt = |flag: Arg| match (tool.name, flag.get_id().as_str()) {
        // Its default of 50 lines is for a model's context.
        ("proxmox_get_task_log", "limit") => flag.help("Only this many lines, at most 500."),
        _ => flag,
    };
    flags.map(adapt).collect()
}

pub(super) fn arguments(tool: &Tool, given: &ArgMatches) -> Map<String, Value> {
    let schema = tool.input_schema();
    let values = properties(&schema).filter_map(|(name, _)| {
        let mut texts: Vec<String> = given.try_get_many(name).ok()??.cloned().collect();
        Some((name.clone(), if texts.len() == 1 { texts.pop().into() } else { texts.into() }))
    });
    values.collect()
}

fn properties(schema: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    let all = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    // On the command line `--vmid` itself takes a name.
    let is_covered = |name: &str| name == "guest" && schema["properties"].get("vmid").is_some();
    all.filter(move |(name, _)| !matches!(name.as_str(), "confirm" | "destructive") && !is_covered(name))
}

fn flag(name: &str, property: &Value) -> Arg {
    let long = name.to_kebab_case();
    let flag = Arg::new(name.to_owned())
        .aliases((long != name).then(|| name.to_owned()))
        .aliases((name == "vmid").then_some("guest"))
        .long(long)
        .value_name(name.to_uppercase())
        .allow_negative_numbers(true)
        .help(help(property));
    match (property.text("type"), property["enum"].as_array()) {
        (_, Some(choices)) => {
            let choices = choices.iter().filter_map(|choice| choice.as_str().map(str::to_owned));
            flag.value_parser(PossibleValuesParser::new(choices)).ignore_case(true)
        }
        ("boolean", _) => flag.value_name("true|false").num_args(0..=1).default_missing_value("true"),
        ("array", _) => flag.action(ArgAction::Append),
        ("object", _) => flag.value_name("JSON"),
        _ => flag,
    }
}

fn help(property: &Value) -> String {
    let description = property.text("description");
    let default = match &property["default"] {
        _ if description.to_lowercase().contains("default") => None,
        Value::String(text) => Some(text.clone()),
        shown @ (Value::Number(_) | Value::Bool(true)) => Some(shown.to_string()),
        _ => None,
    };
    let default = default.map(|default| format!(" [default: {default}]")).unwrap_or_default();
    let repeats = if property["type"] == "array" { " [may be repeated]" } else { "" };
    format!("{description}{default}{repeats}").trim_start().to_owned()
}
