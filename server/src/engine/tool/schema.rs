//! A tool's input schema, in the plain form that every client takes: a flat object with one `type` a property.

use std::{collections::HashMap, sync::Arc};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{Limit, Tool, names::GuestArgument};
use crate::{
    config::Tier,
    engine::{plan::hazard::DESPITE_ARGUMENT, reader::guard::GUARD_ARGUMENT},
};

pub(in crate::engine) const DEFAULT_WAIT_SECONDS: u64 = 120;

pub(in crate::engine) struct Declaration {
    pub description: String,
    pub schema: Arc<Map<String, Value>>,
    pub guest: Option<GuestArgument>,
    /// Of every argument.
    pub limits: HashMap<String, Limit>,
}

pub(in crate::engine) fn derive<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

impl Declaration {
    pub(crate) fn new(tool: &Tool, derived: Value) -> Self {
        let guest = GuestArgument::of(&derived);
        let mut properties = Map::new();
        for (name, property) in derived["properties"].as_object().into_iter().flatten() {
            properties.insert(name.clone(), plain(property));
            if let Some(guest) = guest.filter(|guest| guest.id == name.as_str()) {
                properties.insert(guest.name.to_owned(), guest.schema());
            }
        }
        for (name, property) in engine_arguments(tool) {
            properties.entry(name).or_insert(property);
        }
        let limits = properties
            .iter()
            .map(|(name, property)| (name.clone(), Limit::of(property, &derived["properties"][name])))
            .collect();
        let mut schema =
            Map::from_iter([("type".into(), "object".into()), ("properties".into(), properties.into())]);
        let mut required = derived["required"].as_array().cloned().unwrap_or_default();
        required.retain(|name| guest.is_none_or(|guest| *name != guest.id));
        if !required.is_empty() {
            schema.insert("required".into(), required.into());
        }
        schema.insert("additionalProperties".into(), false.into());
        Self { description: one_line(&derived["description"]), schema: Arc::new(schema), guest, limits }
    }

    pub(crate) fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema["properties"].as_object().into_iter().flatten()
    }

    pub(crate) fn required(&self) -> impl Iterator<Item = &str> {
        self.schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }
}

/// The arguments that the engine reads itself.
fn engine_arguments(tool: &Tool) -> Vec<(&'static str, Value)> {
    let flag = |description: &str| json!({ "type": "boolean", "description": description });
    let mut arguments = Vec::new();
    if !tool.lists.is_empty() {
        arguments.push(("limit", json!({ "type": "integer", "minimum": 1 })));
        arguments.push(("offset", json!({ "type": "integer", "minimum": 0 })));
    }
    if tool.starts_task {
        arguments.push(("wait", json!({ "type": "boolean", "default": false })));
        arguments.push((
            "wait_timeout",
            json!({
                "type": "integer", "minimum": 1, "maximum": 3600, "default": DEFAULT_WAIT_SECONDS,
                "description": format!("Seconds, default {DEFAULT_WAIT_SECONDS}."),
            }),
        ));
    }
    if tool.is_guarded {
        arguments.push((GUARD_ARGUMENT, json!({ "type": "string", "description": "From undo or fix." })));
    }
    if tool.takes_despite {
        let ids =
            json!({ "type": "array", "items": { "type": "string" }, "description": "Ids from a blocker." });
        arguments.push((DESPITE_ARGUMENT, ids));
    }
    let when = tool.destructive_when().map(|when| format!("Must be true when {when}."));
    let always = "Must be true.";
    if tool.is_gated() {
        arguments.push((
            "confirm",
            flag(when.as_deref().filter(|_| tool.least_tier() == Tier::Read).unwrap_or(always)),
        ));
    }
    if tool.highest_tier() == Tier::Destructive {
        arguments.push(("destructive", flag(when.as_deref().unwrap_or(always))));
    }
    arguments
}

/// Drops what schemars adds and some client rejects: `null` types, `anyOf`, `oneOf` of `const`, and `format`.
fn plain(property: &Value) -> Value {
    let is_present = |value: &&Value| !value.is_null() && *value != "null" && value["type"] != "null";
    let mut result = match property["anyOf"].as_array().and_then(|options| options.iter().find(is_present)) {
        Some(option) => plain(option),
        None => json!({}),
    };
    if let Some(variants) = property["oneOf"].as_array() {
        let names = variants.iter().flat_map(|variant| match &variant["enum"] {
            Value::Array(names) => names.clone(),
            _ => vec![variant["const"].clone()],
        });
        result = json!({ "type": "string", "enum": names.collect::<Vec<_>>() });
    }
    for key in ["type", "enum", "items", "minimum", "maximum", "default", "description"] {
        result[key] = match (key, &property[key]) {
            (_, Value::Null) => continue,
            ("description", text) if *text == "" => continue,
            ("type", Value::Array(types)) => types.iter().find(is_present).cloned().unwrap_or_default(),
            ("enum", Value::Array(names)) => names.iter().filter(is_present).cloned().collect(),
            ("items", items) => json!({ "type": plain(items)["type"] }),
            ("description", text) => one_line(text).into(),
            (_, value) => value.clone(),
        };
    }
    result
}

fn one_line(text: &Value) -> String {
    text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}
