//! Ordering and narrowing a reply whose shape is not known.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::pve::sort_rows;

/// Rows with one of these keys come in an order that means something, as in a log or a list of rules.
const ORDERED_BY: [&str; 5] = ["n", "pos", "seq", "time", "starttime"];
const NAMES: [&str; 5] = ["name", "iface", "storage", "node", "path"];

/// Most lists come in another order on each call, which pages cannot bear. Ids sort them, then names, then other text.
pub(super) fn put_in_order(data: &mut Value) {
    let Value::Array(rows) = data else { return };
    if rows.iter().all(|row| ORDERED_BY.iter().any(|key| row.get(key).is_some())) {
        return;
    }
    let entries = rows.iter().filter_map(Value::as_object).flatten();
    // Figures are left out, since they change between one page and the next.
    let steady = entries.filter(|(key, value)| value.is_string() || *key == "vmid");
    let keys: BTreeSet<_> =
        steady.map(|(key, _)| (!key.ends_with("id"), !NAMES.contains(&key.as_str()), key.clone())).collect();
    sort_rows(rows, &keys.iter().map(|(.., key)| key.as_str()).collect::<Vec<_>>());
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
fn prune(value: &mut Value, wanted: &str) {
    match value {
        Value::Array(rows) => rows.iter_mut().for_each(|row| prune(row, wanted)),
        Value::Object(entries) => {
            let children = entries.get_mut("children").and_then(Value::as_array_mut);
            if let Some(children) =
                children.filter(|children| children.iter().any(|child| holds(child, wanted)))
            {
                children.retain(|child| holds(child, wanted));
            }
            entries.values_mut().for_each(|part| prune(part, wanted));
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
