//! An argument that is a list in a string, such as `100,101`.

use std::{borrow::Cow, fmt::Display, ops::Deref, str::FromStr};

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserializer, de};

use super::prelude::*;
use crate::{engine::Param, pve::split_list};

/// Each item is valid and there once. An empty list counts as not given.
pub(crate) struct List<T>(Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Display> List<T> {
    pub(crate) fn joined(&self) -> Option<String> {
        (!self.is_empty()).then(|| joined(self.iter(), ","))
    }
}

impl<T: Display> Param for List<T> {
    fn text(&self) -> Option<String> {
        self.joined()
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let mut seen = std::collections::HashSet::new();
        let items = split_list(&text).filter(|item| seen.insert(*item)).map(str::parse);
        items.collect::<Result<_, _>>().map(Self).map_err(de::Error::custom)
    }
}

impl<T> JsonSchema for List<T> {
    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string" })
    }
}

pub(crate) fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
