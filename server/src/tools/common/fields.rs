//! The argument `fields`, which keeps only some keys of each row.

use std::collections::BTreeSet;

use serde_json::Map;

use super::{List, joined, prelude::*};
use crate::error::quoted;

/// Keeps only `fields` of an object or of each row, unless there are none. Warns of a field that no row has.
pub(crate) fn keep_fields(pve: &Reader, data: &mut Value, fields: &[List<String>]) {
    let fields: BTreeSet<&String> = fields.iter().flat_map(|list| list.iter()).collect();
    let objects: Vec<&mut Map<String, Value>> = match data {
        _ if fields.is_empty() => return,
        Value::Array(rows) => rows.iter_mut().filter_map(Value::as_object_mut).collect(),
        other => Vec::from_iter(other.as_object_mut()),
    };
    let present: BTreeSet<&String> = objects.iter().flat_map(|object| object.keys()).collect();
    if let Some(absent) = fields.iter().find(|field| !present.is_empty() && !present.contains(**field)) {
        pve.warn(format!("The reply has no field {}. It has: {}.", quoted(absent), joined(&present, ", ")));
    }
    for object in objects {
        object.retain(|key, _| fields.contains(key));
    }
}
