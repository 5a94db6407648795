//! The argument `if_unchanged`: a call goes ahead only while a piece of the cluster's state is as it was. It is how an
//! undo avoids overwriting a later change, while the server stores nothing.

use std::{fmt, str::FromStr};

use serde_json::Value;

use super::{Reader, choices::fingerprint};
use crate::{
    error::{Error, Kind, Result},
    pve::Endpoint,
};

pub(crate) const GUARD_ARGUMENT: &str = "if_unchanged";

/// A piece of state: the reply to one read, or some of its rows and keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Watched {
    read: Endpoint,
    /// Only the rows that have one of these values under this key.
    rows: Option<(String, Vec<String>)>,
    /// None means all.
    keys: Vec<String>,
}

/// Written as `PATH?QUERY#ROWS#KEYS#HASH`.
#[derive(Debug, PartialEq)]
pub(crate) struct Guard {
    watched: Watched,
    hash: String,
}

impl Watched {
    pub(crate) fn at(read: Endpoint) -> Self {
        Self { read, ..Self::default() }
    }

    pub(crate) fn rows<T: ToString>(self, key: &str, values: impl IntoIterator<Item = T>) -> Self {
        Self {
            rows: Some((key.to_owned(), values.into_iter().map(|value| value.to_string()).collect())),
            ..self
        }
    }

    pub(crate) fn keys<T: ToString>(self, keys: impl IntoIterator<Item = T>) -> Self {
        Self { keys: keys.into_iter().map(|key| key.to_string()).collect(), ..self }
    }

    /// `reply` is what the read gave, or will give once the calls before this one are made.
    pub(crate) fn expecting(self, reply: &Value) -> Guard {
        let part = |row: &Value| match row.as_object() {
            Some(entries) => {
                // A digest also changes with whatever else its file holds, so it counts only when it is named.
                let is_watched = |key: &String| {
                    if self.keys.is_empty() { key != "digest" } else { self.keys.contains(key) }
                };
                canonical(
                    &entries
                        .iter()
                        .filter(|(key, _)| is_watched(key))
                        .map(|(key, value)| (key, value.clone()))
                        .collect(),
                )
            }
            None => canonical(row),
        };
        let is_watched = |row: &&Value| {
            self.rows.as_ref().is_none_or(|(key, values)| values.contains(&canonical(&row[key])))
        };
        let mut parts: Vec<_> = match reply {
            Value::Array(rows) => rows.iter().filter(is_watched).map(part).collect(),
            _ => vec![part(reply)],
        };
        parts.sort();
        Guard { hash: hex::encode(&fingerprint(parts)[..6]), watched: self }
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
            entries.iter().map(|(key, entry)| format!("{key}={}", canonical(entry))).collect()
        }
    };
    parts.sort();
    format!("{parts:?}")
}

impl Reader {
    /// What is at `read`, or null if Proxmox knows no such thing. It has no status of its own for that.
    pub(crate) async fn get_if_any(&self, read: Endpoint) -> Result<Value> {
        match self.get(read).await {
            Err(error) if matches!(error.kind, Kind::Http(400 | 404 | 500)) => Ok(Value::Null),
            other => other,
        }
    }
}

impl Guard {
    pub(in crate::engine) async fn check(&self, reader: &Reader) -> Result<()> {
        let Watched { read, keys, .. } = &self.watched;
        if self.watched.clone().expecting(&reader.get_if_any(read.clone()).await?) == *self {
            return Ok(());
        }
        let keys = if keys.is_empty() || *keys == ["digest"] {
            String::new()
        } else {
            format!(" ({})", keys.join(", "))
        };
        Err(Error::blocked(format!(
            "Not undone: {read}{keys} is no longer as the call left it, and this would overwrite a later change. Look at \
             it first; without `{GUARD_ARGUMENT}` the call goes ahead all the same."
        )))
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Watched { read, rows, keys } = &self.watched;
        let query =
            Some(read.encoded_params()).filter(|query| !query.is_empty()).map(|query| format!("?{query}"));
        let rows = rows.as_ref().map(|(key, values)| format!("{key}={}", values.join(",")));
        write!(
            f,
            "{read}{}#{}#{}#{}",
            query.unwrap_or_default(),
            rows.unwrap_or_default(),
            keys.join(","),
            self.hash
        )
    }
}

impl FromStr for Guard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [hash, keys, rows, read] = text.trim().rsplitn(4, '#').collect::<Vec<_>>()[..] else {
            return Err(Error::input(format!("`{GUARD_ARGUMENT}` must be exactly as an `undo` gave it.")));
        };
        let (path, query) = read.split_once('?').unwrap_or((read, ""));
        let read = path.split('/').skip(1).fold(Endpoint::default(), Endpoint::join);
        let read = form_urlencoded::parse(query.as_bytes())
            .fold(read, |read, (name, value)| read.with(&name, &*value));
        let mut watched = Watched::at(read).keys(keys.split(',').filter(|key| !key.is_empty()));
        if let Some((key, values)) = rows.split_once('=') {
            watched = watched.rows(key, values.split(','));
        }
        Ok(Self { watched, hash: hash.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pve::api;

    #[test]
    fn a_guard_reads_back_and_sees_only_what_it_watches() -> Result<()> {
        let watched = Watched::at(api!["cluster", "resources"].with("type", "vm"))
            .rows("vmid", [100, 101])
            .keys(["vmid", "node"]);
        let guard = |rows| watched.clone().expecting(&rows);
        let first = guard(json!([{ "vmid": 100, "node": "a", "cpu": 1 }, { "vmid": 101, "node": "b" }]));
        assert_eq!(first.to_string().parse::<Guard>()?, first);
        assert_eq!(
            first,
            guard(json!([{ "node": "b", "vmid": "101" }, { "vmid": 102 }, { "vmid": 100, "node": "a" }]))
        );
        assert_ne!(first, guard(json!([{ "vmid": 100, "node": "b" }, { "vmid": 101, "node": "a" }])));
        assert!("abc".parse::<Guard>().is_err());
        Ok(())
    }
}
