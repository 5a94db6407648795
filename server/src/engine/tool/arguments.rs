//! Reading a call's arguments as they were meant, by the tool's own schema. Only the gate's flags are strict.

use std::time::Duration;

use serde_json::{Map, Value};

use super::{
    Limit, ParseError, Prepared, Tool,
    listed::{CALLS, ListedCall},
    names,
    schema::DEFAULT_WAIT_SECONDS,
};
use crate::{
    config::Tier,
    engine::{
        gate::{Flags, Need},
        output::budget::Page,
        plan::hazard::{DESPITE_ARGUMENT, Risk},
        reader::{
            Reader,
            guard::{GUARD_ARGUMENT, Guard},
        },
        wait::Wait,
    },
    error::{Error, Result, quoted},
    outline::json_in,
    pve::{secrets::length_of, split_list},
};

const MOST_REFUSED_KEPT: usize = 30;
const MOST_MISTAKEN_CALLS_NAMED: usize = 10;
const LONGEST_NAME_KEPT: usize = 40;

pub(in crate::engine) struct Arguments {
    tool: &'static Tool,
    pub flags: Flags,
    /// Those that are valid, each with the type that the schema gives it.
    pub values: Map<String, Value>,
    /// Judged by the valid ones, so that a missing flag is reported even when something else is wrong too.
    pub need: Need,
    /// The size of each one that was refused. Its value is not kept, since it may be a secret in the wrong place.
    pub refused: Map<String, Value>,
    /// The risks that the caller accepts.
    pub despite: Vec<Risk>,
    /// Those that a run lists.
    pub calls: Vec<ListedCall>,
    mistakes: Vec<String>,
}

impl Arguments {
    pub(crate) fn read(tool: &'static Tool, mut raw: Map<String, Value>) -> Self {
        raw.retain(|name, _| !is_added_by_client(name));
        let mut flags = Flags::default();
        if !tool.is_gated() {
            // Some models fill in every argument. In a gated call, "" can mean "clear this".
            raw.retain(|_, value| value != "");
        }
        if tool.is_gated() {
            flags =
                Flags { confirm: raw.shift_remove("confirm"), destructive: raw.shift_remove("destructive") };
        }
        let mut arguments = Self {
            tool,
            flags,
            values: Map::new(),
            need: tool.least,
            refused: Map::new(),
            despite: Vec::new(),
            calls: Vec::new(),
            mistakes: Vec::new(),
        };
        arguments.take_by_schema(raw);
        arguments.take_despite();
        let stand_in = arguments.stand_in_for_names();
        arguments.check_by_type();
        if let Some(id) = stand_in {
            arguments.values.shift_remove(id);
        }
        if let Some(callable) = tool.callable {
            arguments.take_calls(callable());
        }
        arguments
    }

    fn take_calls(&mut self, callable: &'static [Tool]) {
        let mut mistakes = Vec::new();
        for (number, item) in
            (1..).zip(self.values.get(CALLS).and_then(Value::as_array).into_iter().flatten())
        {
            let call = ListedCall::read(callable, number, item);
            let mistake = call.as_ref().map_err(Error::clone).and_then(|call| call.given.check()).err();
            mistakes.extend(
                mistake.map(|mistake| format!("call {number}: {}", mistake.message.trim_end_matches('.'))),
            );
            self.calls.extend(call.ok());
        }
        self.mistakes.extend(mistakes.into_iter().take(MOST_MISTAKEN_CALLS_NAMED));
        let lowest = if self.mistakes.is_empty() { Tier::Read } else { self.tool.least.tier };
        self.need =
            Need { tier: self.calls.iter().map(ListedCall::tier).fold(lowest, Tier::max), ..self.tool.least };
    }

    fn take_by_schema(&mut self, raw: Map<String, Value>) {
        let declaration = self.tool.declaration();
        let missing = declaration.required().filter(|name| raw.get(*name).is_none_or(Value::is_null));
        self.mistakes.extend(missing.map(|name| format!("`{name}` is required")));
        let mut unknown = Vec::new();
        for (name, value) in raw {
            match declaration.schema["properties"].get(&name).zip(declaration.limits.get(&name)) {
                None => {
                    unknown.push(quoted(&name));
                    self.refuse(&name, length_of(&value));
                }
                Some(_) if value.is_null() => {}
                Some((property, &limit)) => match (length_of(&value), conform(value, property, limit)) {
                    (_, Some(value)) => drop(self.values.insert(name, value)),
                    (length, None) => {
                        self.mistakes.push(format!("`{name}` must be {}", expectation(property, limit)));
                        self.refuse(&name, length);
                    }
                },
            }
        }
        if !unknown.is_empty() {
            let known: Vec<_> = declaration.properties().map(|(name, _)| name.as_str()).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            unknown.truncate(10);
            self.mistakes.push(format!("unknown argument {} (it takes {known})", unknown.join(", ")));
        }
    }

    fn take_despite(&mut self) {
        let Some(given) = self.values.get(DESPITE_ARGUMENT) else { return };
        let ids = given.as_array().into_iter().flatten().filter_map(Value::as_str).flat_map(split_list);
        let risks: Option<Vec<Risk>> = ids.map(Risk::with_id).collect();
        let length = length_of(given);
        if let Some(risks) = risks {
            self.despite = risks;
            return;
        }
        let known = Risk::IDS.map(|(_, id)| id).join(", ");
        self.mistakes.push(format!("`{DESPITE_ARGUMENT}` has an unknown id (it takes {known})"));
        self.values.shift_remove(DESPITE_ARGUMENT);
        self.refuse(DESPITE_ARGUMENT, length);
    }

    /// Names are resolved only after the gate. Until then any valid id takes their place, as no tier depends on which
    /// guest it is. Gives the argument that it has filled in.
    fn stand_in_for_names(&mut self) -> Option<&'static str> {
        let guest = self.tool.declaration().guest?;
        if self.values.contains_key(guest.id) || self.refused.contains_key(guest.id) {
            return None;
        }
        if guest.names_in(&self.values).is_none() {
            if guest.is_required {
                self.mistakes
                    .insert(0, format!("`{}` is required, or the name as `{}`", guest.id, guest.name));
            }
            return None;
        }
        self.values.insert(guest.id.to_owned(), guest.value_of(&[100]));
        Some(guest.id)
    }

    fn check_by_type(&mut self) {
        loop {
            let error = match (self.tool.parse)(&self.values) {
                Ok(parsed) => return self.need = parsed.need,
                Err(error) => error,
            };
            let Some(name) = self.culprit(&error) else {
                // After another mistake, this is only the gap that it left.
                if self.mistakes.is_empty() {
                    self.mistakes.push(error.inner().to_string());
                }
                return;
            };
            self.mistakes.push(format!("`{name}`: {}", error.inner()));
            let value = self.values.shift_remove(&name).unwrap_or_default();
            self.refuse(&name, length_of(&value));
        }
    }

    fn refuse(&mut self, name: &str, length: Value) {
        if self.refused.len() < MOST_REFUSED_KEPT {
            self.refused.insert(name.chars().take(LONGEST_NAME_KEPT).collect(), length);
        }
    }

    /// serde loses the path inside a flattened struct; there the culprit is the argument without which the error goes.
    fn culprit(&self, error: &ParseError) -> Option<String> {
        if let Some(serde_path_to_error::Segment::Map { key }) = error.path().iter().next() {
            return Some(key.clone()).filter(|key| self.values.contains_key(key));
        }
        let required = self.tool.required_arguments();
        let mut optional = self.values.keys().filter(|name| !required.contains(name));
        let is_culprit = |name: &&String| {
            let mut others = self.values.clone();
            others.shift_remove(*name);
            (self.tool.parse)(&others).err().is_none_or(|other| other.to_string() != error.to_string())
        };
        optional.find(is_culprit).cloned()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.mistakes.is_empty() {
            return Ok(());
        }
        Err(Error::input(format!("{}: {}.", self.tool.name, self.mistakes.join("; "))))
    }

    /// Lets the tool read, if its arguments are valid.
    pub(crate) async fn prepare(&self, reader: &Reader) -> Result<Prepared> {
        self.check()?;
        let guest = self.tool.declaration().guest;
        let resolved = match guest {
            Some(guest) => Box::pin(guest.resolved(reader, &self.values, self.tool.is_gated())).await?,
            None => None,
        };
        let values = resolved.as_ref().unwrap_or(&self.values);
        let parsed = (self.tool.parse)(values).map_err(|error| Error::input(error.to_string()))?;
        if parsed.need.tier > self.need.tier {
            return Err(Error::input(
                "This call's tier depends on the guest, so give its id and not its name.",
            ));
        }
        let guard = self.values.get(GUARD_ARGUMENT).and_then(Value::as_str).filter(|_| self.tool.is_guarded);
        let guard = guard.map(str::parse::<Guard>).transpose()?;
        if self.tool.is_gated() {
            reader.remember_reads();
        }
        let mut prepared = (parsed.prepare)(reader).await?;
        // After the tool's reads, so that a digest among them covers the time from here to the write.
        if let (Some(guard), Prepared::Plan(plan)) = (guard, &mut prepared)
            && !plan.is_empty()
        {
            guard.check_subject(&plan.writes())?;
            if let Err(changed) = Box::pin(guard.check(reader, self.need.tier)).await {
                plan.blockers.insert(0, changed);
            }
        }
        Ok(Box::pin(names::show(reader, prepared, guest, values)).await)
    }

    pub(crate) fn wait(&self) -> Option<Wait> {
        let is_wanted = self.tool.starts_task && self.values.get("wait") == Some(&Value::Bool(true));
        let seconds = self.values.get("wait_timeout").and_then(Value::as_u64).unwrap_or(DEFAULT_WAIT_SECONDS);
        is_wanted.then(|| Wait::up_to(Duration::from_secs(seconds)))
    }

    pub(crate) fn page(&self) -> Page {
        let declaration = self.tool.declaration();
        let number = |name: &str| {
            let value = self.values.get(name).unwrap_or(&declaration.schema["properties"][name]["default"]);
            value.as_u64().and_then(|number| usize::try_from(number).ok())
        };
        Page {
            offset: number("offset").unwrap_or(0),
            limit: number("limit").unwrap_or(usize::MAX),
            total: None,
        }
    }
}

/// Some clients put their own bookkeeping among a call's arguments.
fn is_added_by_client(name: &str) -> bool {
    name.starts_with('_') || name == "toolCallId"
}

/// The value with the property's type, if it can be read as that and lies within its bounds.
fn conform(value: Value, property: &Value, limit: Limit) -> Option<Value> {
    if !limit.allows(&value) {
        return None;
    }
    match (property["type"].as_str()?, value) {
        ("string", value) => {
            let text = match value {
                Value::String(text) => text,
                Value::Number(_) | Value::Bool(_) => value.to_string(),
                _ => return None,
            };
            let Some(choices) = property["enum"].as_array() else { return Some(text.into()) };
            choices
                .iter()
                .find(|choice| choice.as_str().is_some_and(|c| c.eq_ignore_ascii_case(text.trim())))
                .cloned()
        }
        ("boolean", value) => {
            match value.to_string().trim_matches(['"', ' ']).to_ascii_lowercase().as_str() {
                "true" | "1" | "yes" => Some(true.into()),
                "false" | "0" | "no" => Some(false.into()),
                _ => None,
            }
        }
        (kind @ ("integer" | "number"), value) => {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
            let least = property["minimum"].as_f64().unwrap_or(-LARGEST_EXACT);
            let most = property["maximum"].as_f64().unwrap_or(LARGEST_EXACT);
            let is_whole = number.fract() == 0.0;
            let is_valid = (least..=most).contains(&number) && (is_whole || kind == "number");
            is_valid.then(|| if is_whole { (number as i64).into() } else { number.into() })
        }
        ("array", Value::Array(items)) => {
            items.into_iter().map(|item| conform(item, &property["items"], limit)).collect()
        }
        ("array", Value::String(text)) if !text.trim_start().starts_with('[') => {
            match property["items"]["type"].as_str() {
                Some("integer") => {
                    conform(split_list(&text).take(limit.items + 1).collect(), property, limit)
                }
                _ => conform(vec![text].into(), property, limit),
            }
        }
        ("array", lone @ Value::Number(_)) => conform(vec![lone].into(), property, limit),
        ("object", Value::Object(entries)) => Some(entries.into()),
        ("array" | "object", Value::String(text)) => {
            conform(json_in(&text).filter(|json| !json.is_string())?, property, limit)
        }
        _ => None,
    }
}

/// Every whole number up to this one survives being a float.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

/// What a property allows. The value is never repeated, since it could be a password in the wrong place.
fn expectation(property: &Value, limit: Limit) -> String {
    if let Some(choices) = property["enum"].as_array() {
        return format!(
            "one of: {}",
            choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        );
    }
    let bounds = match (property.get("minimum"), property.get("maximum")) {
        (Some(least), Some(most)) => format!(" from {least} to {most}"),
        (Some(least), None) => format!(" of at least {least}"),
        _ => String::new(),
    };
    let (items, size) = (limit.items, limit.size());
    match property["type"].as_str().unwrap_or_default() {
        "integer" => format!("a whole number{bounds}"),
        "number" => format!("a number{bounds}"),
        "boolean" => "true or false".to_owned(),
        "array" => {
            format!(
                "an array of up to {items} items and {size}, each {}",
                expectation(&property["items"], limit)
            )
        }
        "object" => format!("an object of up to {items} keys and {size}"),
        _ => format!("a string of up to {size}"),
    }
}
