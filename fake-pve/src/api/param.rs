//! The declaration of parameters. A parameter is optional unless it says `required`; `net[n]` is indexed.

use serde_json::{Map, Value};

use super::row;
use crate::schema::indexed_keys;
use crate::state::values::Version;

#[derive(Clone, Copy)]
pub struct Param {
    pub name: &'static str,
    shape: Shape,
    required: bool,
    min: Option<i64>,
    max: Option<i64>,
    min_len: Option<u32>,
    max_len: Option<u32>,
    pattern: Option<&'static str>,
    format: Option<&'static str>,
    requires: Option<&'static str>,
    items: Option<&'static Param>,
    default_key: bool,
    only: Option<Version>,
}

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Flag,
    Int,
    Number,
    Array,
    Choice(&'static str),
    Properties(&'static [Param]),
    Alias { of: &'static str, key_to: Option<&'static str> },
    Group(&'static [Param]),
}

const fn param(name: &'static str, shape: Shape) -> Param {
    Param {
        name,
        shape,
        required: false,
        min: None,
        max: None,
        min_len: None,
        max_len: None,
        pattern: None,
        format: None,
        requires: None,
        items: None,
        default_key: false,
        only: None,
    }
}

pub const fn text(name: &'static str) -> Param {
    param(name, Shape::Text)
}

pub const fn flag(name: &'static str) -> Param {
    param(name, Shape::Flag)
}

pub const fn int(name: &'static str) -> Param {
    param(name, Shape::Int)
}

pub const fn number(name: &'static str) -> Param {
    param(name, Shape::Number)
}

/// Of strings.
pub const fn array(name: &'static str) -> Param {
    param(name, Shape::Array)
}

/// One of `choices`, which spaces separate. `scsi[n]` stands for each such key.
pub const fn choice(name: &'static str, choices: &'static str) -> Param {
    param(name, Shape::Choice(choices))
}

/// Text in one of Proxmox's named formats; see [`crate::schema::check_format`].
pub const fn formatted(name: &'static str, format: &'static str) -> Param {
    Param { format: Some(format), ..text(name) }
}

/// A property string with these keys.
pub const fn properties(name: &'static str, keys: &'static [Param]) -> Param {
    param(name, Shape::Properties(keys))
}

/// In a property string: another name for the key `of`. With `key_to`, the name itself is that key's value.
pub const fn alias(name: &'static str, of: &'static str, key_to: Option<&'static str>) -> Param {
    param(name, Shape::Alias { of, key_to })
}

/// All of `params`, for sets that several routes share.
pub const fn group(params: &'static [Param]) -> Param {
    param("", Shape::Group(params))
}

pub const fn vmid(name: &'static str) -> Param {
    Param { format: Some("pve-vmid"), ..int(name).range(100, 999_999_999) }
}

pub const fn node(name: &'static str) -> Param {
    formatted(name, "pve-node")
}

pub const fn storage(name: &'static str) -> Param {
    formatted(name, "pve-storage-id")
}

pub const DIGEST: Param = text("digest").max_len(40);

impl Param {
    pub const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub const fn min(self, min: i64) -> Self {
        Self { min: Some(min), ..self }
    }

    pub const fn range(self, min: i64, max: i64) -> Self {
        Self { min: Some(min), max: Some(max), ..self }
    }

    pub const fn min_len(self, characters: u32) -> Self {
        Self { min_len: Some(characters), ..self }
    }

    pub const fn max_len(self, characters: u32) -> Self {
        Self { max_len: Some(characters), ..self }
    }

    /// Anchored at both ends.
    pub const fn pattern(self, pattern: &'static str) -> Self {
        Self { pattern: Some(pattern), ..self }
    }

    pub const fn requires(self, other: &'static str) -> Self {
        Self { requires: Some(other), ..self }
    }

    /// What each item of an array must be.
    pub(crate) const fn items(self, item: &'static Param) -> Self {
        Self { items: Some(item), ..self }
    }

    /// In a property string: the key of a bare value.
    pub const fn default_key(self) -> Self {
        Self { default_key: true, ..self }
    }

    pub const fn only(self, version: Version) -> Self {
        Self { only: Some(version), ..self }
    }

    /// Whether Proxmox gives it back as a JSON number.
    pub fn is_integer(&self) -> bool {
        matches!(self.shape, Shape::Flag | Shape::Int)
    }

    pub(crate) fn is_array(&self) -> bool {
        matches!(self.shape, Shape::Array)
    }

    fn schema(&self, version: Version) -> Value {
        let mut property = row! {
            "type": "string", "optional": u8::from(!self.required), "minimum": self.min, "maximum": self.max,
            "minLength": self.min_len, "maxLength": self.max_len, "pattern": self.pattern, "format": self.format,
            "requires": self.requires, "default_key": self.default_key.then_some(1),
        };
        match self.shape {
            Shape::Text | Shape::Group(_) => {}
            Shape::Flag => property["type"] = "boolean".into(),
            Shape::Int => property["type"] = "integer".into(),
            Shape::Number => property["type"] = "number".into(),
            Shape::Array => {
                let items = self.items.map_or_else(|| row! { "type": "string" }, |item| item.schema(version));
                property = super::joined(property, row! { "type": "array", "items": items })
            }
            Shape::Choice(choices) => property["enum"] = indexed_keys(choices).collect(),
            Shape::Properties(keys) => property["format"] = schema(keys, version),
            Shape::Alias { of, key_to } => property = row! { "alias": of, "keyAlias": key_to },
        }
        property
    }
}

/// The parameters that `version` has, with groups opened.
pub fn flatten(params: &[Param], version: Version) -> Vec<Param> {
    let present = params.iter().filter(|param| param.only.is_none_or(|only| only == version));
    present
        .flat_map(|param| match param.shape {
            Shape::Group(members) => flatten(members, version),
            _ => vec![*param],
        })
        .collect()
}

/// A later parameter replaces an earlier one of the same name.
pub(crate) fn schema(params: &[Param], version: Version) -> Value {
    let params = flatten(params, version);
    Value::Object(
        params.iter().map(|param| (param.name.to_owned(), param.schema(version))).collect::<Map<_, _>>(),
    )
}
