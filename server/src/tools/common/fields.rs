//! The argument `fields`, which keeps only some keys of each row.

use std::collections::BTreeSet;

use super::{List, joined, prelude::*};
use crate::error::quoted;

/// Keeps only `fields` of an object or of each row, unless there are none. Warns of a field that no row has.
pub(crate) fn keep_fields(pve: &Reader, data: &mut Value, fields: &[List<String>]) {
    let mut fields = Fields::new(fields);
    match data {
        Value::Array(rows) => rows.iter_mut().for_each(|row| fields.keep_in(row)),
        other => fields.keep_in(other),
    }
    fields.warn_of_absent(pve);
}

/// The same a row at a time, for a list whose rows are made only as far as its page reaches.
pub(crate) struct Fields<'a> {
    wanted: BTreeSet<&'a String>,
    present: BTreeSet<String>,
}

impl<'a> Fields<'a> {
    pub(crate) fn new(fields: &'a [List<String>]) -> Self {
        Self { wanted: fields.iter().flat_map(|list| list.iter()).collect(), present: BTreeSet::new() }
    }

    pub(crate) fn keep_in(&mut self, row: &mut Value) {
        if let Some(object) = row.as_object_mut().filter(|_| !self.wanted.is_empty()) {
            self.present.extend(object.keys().cloned());
            object.retain(|key, _| self.wanted.contains(key));
        }
    }

    pub(crate) fn warn_of_absent(&self, pve: &Reader) {
        let present = &self.present;
        if let Some(absent) =
            self.wanted.iter().find(|field| !present.is_empty() && !present.contains(**field))
        {
            pve.warn(format!(
                "The reply has no field {}. It has: {}.",
                quoted(absent),
                joined(present, ", ")
            ));
        }
    }
}
