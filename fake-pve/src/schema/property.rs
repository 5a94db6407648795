//! What the schema says of one parameter, and the check of a value against it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::format;
use super::pattern::Pattern;
use crate::state::values::{Props, Version};

pub(crate) type Errors = BTreeMap<String, String>;

/// The parameters of a route, or the keys of a property string.
#[derive(Default, Deserialize)]
pub(crate) struct Properties(pub(super) BTreeMap<String, Property>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Property {
    #[serde(rename = "type")]
    kind: String,
    optional: Flag,
    pub format: Option<Format>,
    pattern: Option<Pattern>,
    min_length: Option<Bound>,
    max_length: Option<Bound>,
    minimum: Option<Bound>,
    maximum: Option<Bound>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    pub items: Option<Box<Property>>,
    requires: Option<String>,
    #[serde(rename = "default_key")]
    default_key: Flag,
    alias: Option<String>,
    /// With `virtio=<mac>`, the key itself becomes the value of this other key, `model`.
    key_alias: Option<String>,
    /// Set when the property belongs to some values of another one, and so may be absent.
    #[serde(rename = "type-property")]
    type_property: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Format {
    Named(String),
    PropertyString(Properties),
}

/// How many of each indexed key Proxmox registers. The schema writes them all as `net[n]`.
const INDEXED: &[(&str, u32)] = &[
    ("acmedomain", 6),
    ("dev", 256),
    ("hostpci", 16),
    ("ide", 4),
    ("ipconfig", 32),
    ("link", 8),
    ("mp", 256),
    ("net", 32),
    ("numa", 8),
    ("parallel", 3),
    ("sata", 6),
    ("scsi", 31),
    ("serial", 4),
    ("unused", 256),
    ("usb", 14),
    ("virtio", 16),
    ("virtiofs", 10),
];

/// The words of `keys`, with each such as `net[n]` written out as `net0`, `net1` and so on.
pub(crate) fn indexed_keys(keys: &str) -> impl Iterator<Item = String> {
    keys.split_whitespace().flat_map(|key| {
        match INDEXED.iter().find(|(stem, _)| key.strip_suffix("[n]") == Some(stem)) {
            Some((stem, count)) => (0..*count).map(|index| format!("{stem}{index}")).collect(),
            None => vec![key.to_owned()],
        }
    })
}

impl Properties {
    /// From the schema that a list of `Param` writes.
    pub(crate) fn declared(schema: Value) -> Self {
        serde_json::from_value(schema).expect("`Param` writes only what `Properties` reads")
    }

    /// All that is wrong with `values`. An `open` object allows unknown keys.
    pub(crate) fn check(
        &self,
        prefix: &str,
        values: &Map<String, Value>,
        open: bool,
        version: Version,
    ) -> Errors {
        let mut errors = Errors::new();
        let path = |key: &str| if prefix.is_empty() { key.to_owned() } else { format!("{prefix}.{key}") };
        let given = |key: &str| values.get(key).is_some_and(|value| !value.is_null());
        for (key, property) in &self.0 {
            if property.is_required() && !given(key) {
                errors.insert(path(key), "property is missing and it is not optional".into());
            }
        }
        for (key, value) in values {
            match self.get(key) {
                Some(_) if value.is_null() => {}
                Some(property) => {
                    property.check(&path(key), value, version, &mut errors);
                    if let Some(needed) = property.requires.as_deref().filter(|needed| !given(needed)) {
                        errors.insert(path(needed), format!("missing property required by '{}'", path(key)));
                    }
                }
                None if open => {}
                None => {
                    let text = "property is not defined in schema and the schema does not allow additional properties";
                    errors.insert(path(key), text.into());
                }
            }
        }
        errors
    }

    /// Checks a value such as `virtio,bridge=vmbr0`, and gives its members.
    pub(crate) fn check_string(&self, path: &str, text: &str, version: Version) -> Result<Props, String> {
        let members = self.split(text)?;
        let errors = self.check(path, &members, false, version);
        if errors.is_empty() {
            return Ok(members.iter().filter_map(|(key, value)| Some((key, value.as_str()?))).collect());
        }
        let lines: Vec<_> = errors.iter().map(|(key, text)| format!("{key}: {}", text.trim_end())).collect();
        Err(format!("format error\n{}", lines.join("\n")))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn get(&self, key: &str) -> Option<&Property> {
        if key.ends_with("[n]") {
            return None;
        }
        self.0.get(key).or_else(|| {
            let stem = key.trim_end_matches(|c: char| c.is_ascii_digit());
            let index: u32 = key[stem.len()..].parse().ok()?;
            let registered = INDEXED.iter().all(|&(name, count)| name != stem || index < count);
            self.0.get(&format!("{stem}[n]")).filter(|_| registered && key == format!("{stem}{index}"))
        })
    }

    /// The keys and values of a property string, with aliases and the default key resolved.
    fn split(&self, text: &str) -> Result<Map<String, Value>, String> {
        let mut values = Map::new();
        let mut set = |key: &str, value: &str| {
            let is_boolean = self.0.get(key).is_some_and(|property| property.kind == "boolean");
            let value = match value.to_ascii_lowercase().as_str() {
                "on" | "yes" | "true" if is_boolean => "1",
                "off" | "no" | "false" if is_boolean => "0",
                _ => value,
            };
            match values.insert(key.to_owned(), value.into()) {
                Some(_) => Err(format!("duplicate key in comma-separated list property: {key}")),
                None => Ok(()),
            }
        };
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            match part.split_once('=') {
                Some(("", _) | (_, "")) => return Err("missing key in comma-separated list property".into()),
                Some((key, value)) => {
                    let property = self.0.get(key);
                    if let Some(other) = property.and_then(|property| property.key_alias.as_deref()) {
                        set(other, key)?;
                    }
                    set(property.and_then(|property| property.alias.as_deref()).unwrap_or(key), value)?;
                }
                None => match self.0.iter().find(|(_, property)| property.default_key.0) {
                    Some((key, _)) => set(key, part)?,
                    None => return Err("value without key, but schema does not define a default key".into()),
                },
            }
        }
        Ok(values)
    }
}

impl Property {
    pub(super) fn choices(&self) -> Option<Vec<Cow<'_, str>>> {
        Some(self.choices.as_ref()?.iter().filter_map(scalar).collect())
    }

    pub(super) fn is_required(&self) -> bool {
        !self.optional.0 && self.alias.is_none() && self.type_property.is_none()
    }

    fn check(&self, path: &str, value: &Value, version: Version, errors: &mut Errors) {
        let kind = &self.kind;
        if kind == "array" {
            // A form cannot tell one value from an array of one.
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            if let Some(schema) = &self.items {
                for (index, item) in items.iter().enumerate() {
                    schema.check(&format!("{path}[{index}]"), item, version, errors);
                }
            }
            return;
        }
        let takes_list = matches!(&self.format, Some(Format::Named(name)) if name.ends_with("-list"));
        let outcome = match value {
            Value::Bool(_) if kind == "boolean" => Ok(()),
            Value::Bool(_) => Err(format!("type check ('{kind}') failed - got JSON::PP::Boolean")),
            Value::Object(_) if kind == "object" => Ok(()),
            Value::Object(_) => Err(format!("type check ('{kind}') failed - got HASH")),
            Value::Array(items) if takes_list => {
                self.check_text(path, &items.iter().filter_map(scalar).collect::<Vec<_>>().join(","), version)
            }
            Value::Array(_) => Err(format!("type check ('{kind}') failed - got ARRAY")),
            _ => self.check_text(path, &scalar(value).unwrap_or_default(), version),
        };
        if let Err(text) = outcome {
            errors.insert(path.to_owned(), text);
        }
    }

    /// The checks run in Proxmox's order, since only the first failure is reported.
    fn check_text(&self, path: &str, text: &str, version: Version) -> Result<(), String> {
        let number = number(text);
        let well_typed = match self.kind.as_str() {
            "boolean" => matches!(text, "0" | "1"),
            "integer" => is_digits(unsigned(text)),
            "number" => number.is_some(),
            _ => true,
        };
        if !well_typed {
            return Err(format!("type check ('{}') failed - got '{text}'", self.kind));
        }
        match &self.format {
            Some(Format::Named(name)) => format::check(name, path, text, version),
            Some(Format::PropertyString(keys)) => keys.check_string(path, text, version).map(drop),
            None => Ok(()),
        }
        .map_err(|cause| format!("invalid format - {cause}\n"))?;
        if let Some(pattern) = &self.pattern
            && !pattern.matches(text)?
        {
            return Err("value does not match the regex pattern".into());
        }
        let length = text.chars().count() as f64;
        let above = |bound: Option<Bound>, value: f64| bound.map(|b| b.0).filter(|max| value > *max);
        let below = |bound: Option<Bound>, value: f64| bound.map(|b| b.0).filter(|min| value < *min);
        if let Some(max) = above(self.max_length, length) {
            return Err(format!("value may only be {max} characters long"));
        }
        if let Some(min) = below(self.min_length, length) {
            return Err(format!("value must be at least {min} characters long"));
        }
        if let Some(max) = number.and_then(|number| above(self.maximum, number)) {
            return Err(format!("value must have a maximum value of {max}"));
        }
        if let Some(min) = number.and_then(|number| below(self.minimum, number)) {
            return Err(format!("value must have a minimum value of {min}"));
        }
        if let Some(choices) = self.choices().filter(|choices| !choices.contains(&text.into())) {
            let choices = choices.join(", ");
            return Err(format!("value '{text}' does not have a value in the enumeration '{choices}'"));
        }
        Ok(())
    }
}

/// A string or a number as Perl sees it: as text.
pub(crate) fn scalar(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

/// Narrower than Rust's own syntax, which also takes `inf`, `NaN` and `.5`.
fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|_| unsigned(text).starts_with(|c: char| c.is_ascii_digit()))
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A flag of the schema, which writes them as `1` or `"1"`.
#[derive(Clone, Copy, Default)]
pub(super) struct Flag(pub bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::Null => false,
            Value::Bool(flag) => flag,
            other => scalar(&other).is_none_or(|text| text != "0"),
        }))
    }
}

/// A bound of the schema, which writes some of them as strings.
#[derive(Clone, Copy)]
struct Bound(f64);

impl<'de> Deserialize<'de> for Bound {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let bound = scalar(&value).and_then(|text| number(&text));
        bound.map(Self).ok_or_else(|| serde::de::Error::custom(format!("the bound {value} is not a number")))
    }
}
