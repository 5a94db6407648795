//! Ordering and narrowing a reply whose shape is not known.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::pve::RawRow;

/// Rows with one of these keys come in an order that means something, as in a log or a list of rules.
const ORDERED_BY: [&str; 5] = ["n", "pos", "seq", "time", "starttime"];
const NAMES: [&str; 5] = ["name", "iface", "storage", "node", "path"];

/// Keeps the rows that hold `wanted`, and gives an object with every key that they have.
///
/// Most lists come in another order on each call, which would break paging. So rows are sorted by their ids, then by
/// their names, and then by their other text.
pub(super) fn select_in_order(rows: &mut Vec<RawRow>, wanted: Option<&str>) -> Value {
    let mut all_keys = Map::new();
    let mut steady_keys = BTreeSet::new();
    let mut has_own_order = true;
    rows.retain(|row| {
        let row = row.value();
        has_own_order &= ORDERED_BY.iter().any(|key| row.get(key).is_some());
        let is_kept = wanted.is_none_or(|wanted| holds(&row, wanted));
        for (key, value) in row.as_object().into_iter().flatten().filter(|_| is_kept) {
            // Figures are left out, since they change between one page and the next.
            if (value.is_string() || key == "vmid") && !steady_keys.contains(key) {
                steady_keys.insert(key.clone());
            }
            if !all_keys.contains_key(key) {
                all_keys.insert(key.clone(), Value::Null);
            }
        }
        is_kept
    });
    if !has_own_order {
        let mut keys: Vec<_> = steady_keys.iter().map(String::as_str).collect();
        keys.sort_by_key(|key| (!key.ends_with("id"), !NAMES.contains(key)));
        RawRow::sort(rows, &keys);
    }
    all_keys.into()
}

/// Keeps the rows of a list, the entries of an object, or the branches of a tree that hold `wanted`, in lower case.
pub(super) fn keep_matches(data: &mut Value, wanted: &str) {
    match data {
        Value::Array(rows) => rows.retain(|row| holds(row, wanted)),
        Value::Object(entries) => {
            entries.retain(|key, value| key.to_lowercase().contains(wanted) || holds(value, wanted))
        }
        _ => {}
    }
    prune(data, wanted);
}

/// Ceph's OSDs and a ZFS pool's devices come as trees of `children`.
pub(super) fn prune(value: &mut Value, wanted: &str) {
    match value {
        Value::Array(rows) => rows.iter_mut().for_each(|row| prune(row, wanted)),
        Value::Object(entries) => {
            let children = entries.get_mut("children").and_then(Value::as_array_mut);
            if let Some(children) =
                children.filter(|children| children.iter().any(|child| holds(child, wanted)))
            {
                children.retain(|child| holds(child, wanted));
            }
            for part in entries.values_mut() {
                prune(part, wanted);
            }
        }
        _ => {}
    }
}

fn holds(value: &Value, wanted: &str) -> bool {
    match value {
        Value::String(text) => text.to_lowercase().contains(wanted),
        Value::Array(items) => items.iter().any(|item| holds(item, wanted)),
        Value::Object(entries) => entries.values().any(|entry| holds(entry, wanted)),
        other => other.to_string().contains(wanted),
    }
}
