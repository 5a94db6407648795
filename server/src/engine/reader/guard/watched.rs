//! A piece of the cluster's state that a guard compares by its hash.

use std::{collections::BTreeSet, fmt};

use itertools::Itertools;
use serde_json::Value;

use super::{Condition, Guard};
use crate::{
    engine::reader::choices::fingerprint,
    pve::{Endpoint, split_list},
};

/// The reply to one read, or some of its rows and keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Watched {
    pub(super) read: Endpoint,
    /// Only the rows that have or list one of these values under this key.
    pub(super) rows: Option<(String, BTreeSet<String>)>,
    /// None means all.
    pub(super) keys: BTreeSet<String>,
}

impl Watched {
    pub(crate) fn at(read: Endpoint) -> Self {
        Self { read, ..Self::default() }
    }

    pub(crate) fn rows<T: ToString>(self, key: &str, values: impl IntoIterator<Item = T>) -> Self {
        let values = values.into_iter().map(|value| value.to_string()).collect();
        Self { rows: Some((key.to_owned(), values)), ..self }
    }

    pub(crate) fn keys<T: ToString>(self, keys: impl IntoIterator<Item = T>) -> Self {
        Self { keys: keys.into_iter().map(|key| key.to_string()).collect(), ..self }
    }

    /// `reply` is what the read gave, or will give once the calls before this one are made.
    pub(crate) fn expecting(self, reply: &Value) -> Guard {
        Guard(vec![Condition::Same { hash: self.hash_of(reply), watched: self }])
    }

    pub(super) fn hash_of(&self, reply: &Value) -> String {
        // A digest also changes with whatever else its file holds, so it counts only when it is named.
        let is_watched_key =
            |key: &String| if self.keys.is_empty() { key != "digest" } else { self.keys.contains(key) };
        let part = |row: &Value| match row.as_object() {
            Some(entries) => {
                let watched = entries.iter().filter(|(key, _)| is_watched_key(key));
                canonical(&watched.map(|(key, value)| (key, value.clone())).collect())
            }
            None => canonical(row),
        };
        let is_watched_row = |row: &&Value| {
            self.rows.as_ref().is_none_or(|(key, values)| {
                let text = canonical(&row[key]);
                values.contains(&text) || split_list(&text).any(|item| values.contains(item))
            })
        };
        let mut parts: Vec<_> = match reply {
            Value::Array(rows) => rows.iter().filter(is_watched_row).map(part).collect(),
            _ => vec![part(reply)],
        };
        parts.sort();
        hex::encode(&fingerprint(parts)[..6])
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let share_keys = self.keys.is_empty() || other.keys.is_empty() || !self.keys.is_disjoint(&other.keys);
        let share_rows = match (&self.rows, &other.rows) {
            (Some((_, own)), Some((_, others))) => !own.is_disjoint(others),
            _ => true,
        };
        self.read == other.read && share_keys && share_rows
    }

    pub(super) fn in_words(&self) -> String {
        const MOST_NAMED: usize = 10;
        let named = match &self.rows {
            Some((_, values)) => values,
            None => &self.keys,
        };
        match named.iter().filter(|name| *name != "digest").take(MOST_NAMED).join(", ") {
            names if names.is_empty() => self.read.to_string(),
            names => format!("{} ({names:.400})", self.read),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (keys, rows, read) = text.rsplitn(3, '#').collect_tuple()?;
        let (path, query) = read.split_once('?').unwrap_or((read, ""));
        // A backup server's name stands before the path.
        let mut segments = path.split('/');
        let server = segments.next().filter(|name| !name.is_empty());
        let read = server.into_iter().fold(Endpoint::default(), Endpoint::on_backup_server).beside(segments);
        let read = form_urlencoded::parse(query.as_bytes())
            .fold(read, |read, (name, value)| read.with(&name, &*value));
        let watched = Self::at(read).keys(keys.split(',').filter(|key| !key.is_empty()));
        Some(match rows.split_once('=') {
            Some((key, values)) => watched.rows(key, values.split(',')),
            None => watched,
        })
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.read.backup_server().map_or("", |name| name), self.read)?;
        if !self.read.params().is_empty() {
            write!(f, "?{}", self.read.encoded_params())?;
        }
        let rows = self.rows.as_ref().map(|(key, values)| format!("{key}={}", values.iter().join(",")));
        write!(f, "#{}#{}", rows.unwrap_or_default(), self.keys.iter().join(","))
    }
}

/// The same text for the same value, though Proxmox orders keys and lists at random and may send a number as a string.
pub(crate) fn canonical(value: &Value) -> String {
    let mut parts: Vec<_> = match value {
        Value::Null => return String::new(),
        Value::String(text) => return text.clone(),
        Value::Bool(on) => return u8::from(*on).to_string(),
        Value::Number(number) => return number.to_string(),
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(entries) => {
            let text = |key: &str, entry| match key {
                // These are sets, which Proxmox joins in another order at each read.
                "content" | "nodes" | "resources" => canonical(entry).split(',').sorted().join(","),
                _ => canonical(entry),
            };
            entries.iter().map(|(key, entry)| format!("{key}={}", text(key, entry))).collect()
        }
    };
    parts.sort();
    format!("{parts:?}")
}
