//! An argument that maps Proxmox's own keys to values.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{Schema, SchemaGenerator, json_schema};

use super::prelude::*;
use crate::{
    engine::{Endpoint, Param},
    ids::ConfigKey,
    pve::LARGEST_PARAMS,
};

/// Parameters that steer a request instead of describing a thing. Through a map they would get round the gate.
const API_CONTROLS: [&str; 11] = [
    "delete",
    "force",
    "revert",
    "skiplock",
    "lock",
    "template",
    "digest",
    "node",
    "vmid",
    "background_delay",
    "import-working-storage",
];

/// One key an entry, none of them an API control, and each value as Proxmox takes it.
#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<ConfigKey, Value>")]
pub(crate) struct FreeForm(BTreeMap<ConfigKey, String>);

impl FreeForm {
    pub(crate) fn check_key(key: &ConfigKey) -> Result<()> {
        if API_CONTROLS.contains(&&**key) {
            return Err(Error::input(format!("{key} is an API control, not a setting")));
        }
        Ok(())
    }

    /// The request with these entries as parameters.
    pub(crate) fn add_to(&self, endpoint: Endpoint) -> Endpoint {
        self.0.iter().fold(endpoint, |endpoint, (key, value)| endpoint.with(key, value))
    }

    /// The `typed` arguments that were given, then the map's entries. None may override a typed one.
    pub(crate) fn beside(self, typed: &[(&str, &dyn Param)]) -> Result<Vec<(String, String)>> {
        let mut entries: Vec<_> =
            typed.iter().filter_map(|(key, value)| Some((key.to_string(), value.text()?))).collect();
        if let Some(key) = self.0.keys().find(|key| entries.iter().any(|(typed, _)| *typed == ***key)) {
            return Err(Error::input(format!("{key} is given twice, as an argument and as a free-form key")));
        }
        entries.extend(self.0.into_iter().map(|(key, value)| (key.to_string(), value)));
        Ok(entries)
    }
}

impl TryFrom<BTreeMap<ConfigKey, Value>> for FreeForm {
    type Error = Error;

    fn try_from(entries: BTreeMap<ConfigKey, Value>) -> Result<Self> {
        let entry = |(key, value): (ConfigKey, Value)| {
            Self::check_key(&key)?;
            let text = setting_text(&key, value)?;
            Ok((key, text))
        };
        entries.into_iter().map(entry).collect::<Result<_>>().map(Self)
    }
}

/// A JSON value as Proxmox takes it. `name` is for the error.
pub(crate) fn setting_text(name: &str, value: Value) -> Result<String> {
    Ok(match value {
        // Before any tool takes it apart.
        Value::String(text) if text.len() > LARGEST_PARAMS => {
            return Err(Error::input(format!(
                "{name} has {} bytes; Proxmox takes {LARGEST_PARAMS} at most",
                text.len()
            )));
        }
        Value::String(text) => text,
        Value::Bool(on) => u8::from(on).to_string(),
        // Proxmox refuses "2.0" for an integer.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Number(number) => number.to_string(),
        _ => return Err(Error::input(format!("{name} must be a string, a number or a boolean"))),
    })
}

impl JsonSchema for FreeForm {
    fn schema_name() -> Cow<'static, str> {
        "FreeForm".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object" })
    }
}
