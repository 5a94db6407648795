//! Config values of the form `local-lvm:vm-100-disk-0,size=32G,ssd=1`.

use std::fmt;

/// Its items in order. One without `=` is the value of the format's default key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PropertyString {
    items: Vec<(Option<String>, String)>,
}

impl PropertyString {
    pub fn parse(text: &str) -> Self {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let split = |item: &str| match item.split_once('=') {
            Some((key, value)) => (Some(key.to_owned()), value.to_owned()),
            None => (None, item.to_owned()),
        };
        Self { items: items.map(split).collect() }
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        self.items.iter().map(|(key, value)| (key.as_deref(), value.as_str()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.items().find_map(|(name, value)| (name == Some(key)).then_some(value))
    }

    /// The value of the default key, written bare or under one of its `names`.
    pub fn default_value(&self, names: &[&str]) -> Option<&str> {
        self.items().find_map(|(key, value)| key.is_none_or(|key| names.contains(&key)).then_some(value))
    }

    /// Replaces a member where it stands, adds it, or with no `value` removes it. If it is the format's default key,
    /// `default_names` are that key's names.
    pub(crate) fn set(&mut self, key: &str, default_names: &[&str], value: Option<&str>) {
        let is_member = |(name, _): &(Option<String>, String)| match name.as_deref() {
            Some(name) => name == key || default_names.contains(&name),
            None => !default_names.is_empty(),
        };
        match (self.items.iter().position(is_member), value) {
            (Some(place), Some(value)) => self.items[place].1 = value.to_owned(),
            (None, Some(value)) => self.push(key, value),
            (_, None) => self.items.retain(|item| !is_member(item)),
        }
    }

    pub fn push(&mut self, key: &str, value: &str) {
        self.items.push((Some(key.to_owned()), value.to_owned()));
    }
}

impl fmt::Display for PropertyString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items =
            self.items().map(|(key, value)| key.map_or(value.to_owned(), |key| format!("{key}={value}")));
        f.write_str(&items.collect::<Vec<_>>().join(","))
    }
}
