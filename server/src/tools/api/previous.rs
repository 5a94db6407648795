//! What a write is about to replace.

use std::collections::BTreeSet;

use crate::{
    engine::Edit,
    pbs::mark_of,
    product::Product,
    pve::{
        methods::{self, Class, Request},
        operations::{Operation, SettingsChange, Thing, Write},
        secrets::{HIDDEN, is_url, shown},
        split_list,
    },
    tools::common::prelude::*,
};

/// The settings at a write's path, as a GET of that path gave them just before.
pub(super) struct Previous {
    pub values: Value,
    /// Makes the write fail if someone else has changed them since.
    pub digest: Option<String>,
}

impl Previous {
    /// `None` for a write that makes something new or starts an action, and when the read fails, with a warning.
    pub(super) async fn read(pve: &Reader, write: &Write) -> Option<Self> {
        let (request, endpoint) = (&write.request, &write.request.endpoint);
        if matches!(write.operation, Operation::Settings(SettingsChange { thing: Thing::Mark, .. })) {
            let (key, read) = mark_of(request);
            let old = pve.or_warn("The old value", pve.get(read).await)?;
            return Some(Self { values: json!({ key: old }), digest: None });
        }
        let replaces = match request.method.verb {
            // Without parameters it applies what was staged.
            "PUT" => !endpoint.params().is_empty(),
            "DELETE" => request.method.path.ends_with('}'),
            _ => request.method.path.ends_with("/hosts"),
        };
        let at = endpoint.without_params();
        methods::find("GET", &at).filter(|read| replaces && read.class() == Class::Read)?;
        let read = match at.product() {
            Product::Pve => pve.get(at).await.map(|data| (data["digest"].clone(), data)),
            Product::Pbs => pve.answer::<Value>(at).await.map(|answer| (json!(answer.digest), answer.data)),
        };
        let (digest, data) = pve.or_warn("The old values", read)?;
        let values = match data {
            values @ Value::Object(_) => values,
            Value::Array(_) | Value::Null => return None,
            // A Ceph flag is read as its bare value.
            value => json!({ "value": value }),
        };
        Some(Self { values, digest: digest.as_str().map(str::to_owned) })
    }
}

/// Each setting that the write sets or unsets, with its old and new value. Secrets are masked.
pub(super) fn edits(previous: &Previous, request: &Request) -> Vec<Edit> {
    let Request { method, endpoint, .. } = request;
    let old = &previous.values;
    let values_of = |key: &'_ str| -> Vec<&str> {
        endpoint.params().iter().filter(|(name, _)| name == key).map(|(_, value)| value.as_str()).collect()
    };
    let changes: Vec<(&str, Value)> = if method.verb == "DELETE" {
        old.as_object().into_iter().flatten().map(|(key, _)| (key.as_str(), Value::Null)).collect()
    } else {
        let names: BTreeSet<_> = endpoint.params().iter().map(|(name, _)| name.as_str()).collect();
        let set = names.into_iter().map(|name| match values_of(name).as_slice() {
            _ if method.is_secret_param(name) && !is_url(name) => (name, json!(HIDDEN)),
            [one] => (name, json!(shown(name, one))),
            several => (name, json!(several)),
        });
        set.chain(values_of("delete").into_iter().flat_map(split_list).map(|key| (key, Value::Null)))
            .collect()
    };
    let names_snapshot =
        |key: &str| request.param("backup-type").is_some() && (key == "ns" || key.starts_with("backup-"));
    let is_dropped = |key: &&str| !old[*key].is_null() && changes.iter().all(|(changed, _)| changed != key);
    let dropped: Vec<_> = request.drops().filter(is_dropped).collect();
    let settings = changes
        .into_iter()
        .chain(dropped.into_iter().map(|key| (key, Value::Null)))
        .filter(|(key, _)| !matches!(*key, "delete" | "digest") && !names_snapshot(key));
    settings.map(|(key, new)| Edit { key: key.to_owned(), old: old[key].clone(), new }).collect()
}
