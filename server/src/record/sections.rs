//! From the API's rows back to the sections of Proxmox's config files, which is what a cluster file holds.

use serde_json::{Value, json};

use super::source::{Part, Source, Whose};
use crate::{engine::Endpoint, pve::Row};

/// The settings in a row, each as a single value. `derived` lists the keys to leave out, separated by spaces.
pub(super) fn settings(row: &Value, derived: &str) -> Value {
    let is_setting = |key: &str| key != "digest" && derived.split(' ').all(|skipped| skipped != key);
    let entries = row.as_object().into_iter().flatten().filter(|(key, _)| is_setting(key));
    let mut entries: Vec<_> = entries.map(|(key, value)| (key.clone(), flat(value))).collect();
    entries.sort_by(|(a, _), (b, _)| a.cmp(b));
    entries.into_iter().collect()
}

/// The API gives some lists and property strings parsed.
fn flat(value: &Value) -> Value {
    let parts: Vec<_> = match value {
        Value::Array(items) => items.iter().map(text).collect(),
        Value::Object(entries) => {
            entries.iter().map(|(key, value)| format!("{key}={}", text(value))).collect()
        }
        _ => return value.clone(),
    };
    parts.join(",").into()
}

pub(super) fn text(value: &Value) -> String {
    match flat(value) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// A table of `entry` for each row, under the row's `id`.
pub(super) fn keyed<'a>(
    rows: impl IntoIterator<Item = &'a Value>,
    id: &str,
    entry: impl Fn(&Value) -> Value,
) -> Value {
    let mut entries: Vec<_> = rows.into_iter().map(|row| (text(&row[id]), entry(row))).collect();
    entries.sort_by(|(a, _), (b, _)| a.cmp(b));
    entries.into_iter().collect()
}

/// A table of each row's settings. The first key of `derived` is the id.
pub(super) fn by_id(rows: &[Value], derived: &str) -> Value {
    keyed(rows, derived.split(' ').next().unwrap_or_default(), |row| settings(row, derived))
}

/// Proxmox writes 0 for never.
pub(super) fn moment(row: &Value, key: &str) -> Option<i64> {
    row.integer(key).filter(|time| *time > 0)
}

/// The cluster file has `false` by default, and need not repeat it.
pub(super) fn if_set(is_set: bool) -> Option<bool> {
    is_set.then_some(true)
}

pub(super) fn list(row: &Value, key: &str) -> Option<Vec<String>> {
    let items = row.get(key).filter(|items| !items.is_null())?;
    Some(crate::pve::split_list(&text(items)).map(String::from).collect())
}

/// Of the cluster, node or guest at `level`.
pub(super) async fn firewall(source: &Source<'_>, whose: Whose<'_>, level: Endpoint) -> Value {
    let part = Part("the firewall", whose);
    let base = level.join("firewall");
    let options = source.get(part, base.clone().join("options")).await;
    let mut rules = source.rows(part, base.join("rules")).await;
    crate::pve::sort_rows(&mut rules, &["pos"]);
    let rules: Vec<_> = rules.iter().map(|rule| settings(rule, "pos ipversion errors")).collect();
    let options = settings(&options, "");
    if rules.is_empty() && options == json!({}) {
        return Value::Null;
    }
    json!({ "options": options, "rules": rules })
}
