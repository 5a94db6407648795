//! The storages as one node sees them.

use serde_json::Value;

use super::{MAY_SEE, STORAGE};
use crate::api::param::{flag, formatted, node, storage};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::storage::{Storage, Usage};
use crate::state::values::Version;

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/storage", list).params(&[
        formatted("content", "pve-storage-content-list"),
        flag("enabled"),
        flag("format"),
        storage("storage"),
        node("target"),
    ]),
    Route::get("/nodes/{node}/storage/{storage}/status", status)
        .needs("/storage/{storage}", MAY_SEE)
        .params(&[STORAGE]),
];

/// Storages that are disabled, dead or meant for other nodes are listed too, with no figures.
fn list(state: &mut State, call: &Call) -> ApiResult {
    let node = call.node();
    let mut found: Vec<_> = state.storage.iter().collect();
    if call.contains_key("content") {
        found.retain(|(_, storage)| {
            storage.is_enabled_on(node) && call.list("content").any(|content| storage.holds(content))
        });
    }
    if let Some(only) = call.get("storage") {
        found.retain(|(id, _)| *id == only);
        if found.is_empty() {
            return Err(no_such_storage());
        }
    }
    if let Some(target) = call.text("target").filter(|target| ![node, "localhost"].contains(target)) {
        found.retain(|(_, storage)| storage.shared && storage.is_on(node) && storage.is_on(target));
    }
    found.retain(|(id, storage)| {
        !(call.flag("enabled") && storage.disable)
            && state.require(&call.who, &format!("/storage/{id}"), MAY_SEE).is_ok()
    });
    let rows = found.into_iter().map(|(id, storage)| {
        let usage = visible_usage(state, node, id, storage);
        let fraction = (usage.total > 0).then(|| usage.used as f64 / usage.total as f64);
        let row = joined(status_row(node, storage, usage), row! { "storage": id, "used_fraction": fraction });
        let has_formats = call.flag("format") && storage.is_enabled_on(node);
        if has_formats { joined(row, formats(state.version, storage)) } else { row }
    });
    Ok(rows.collect())
}

/// The formats that a disk can have there. 9 adds `formats` to the older `format`.
fn formats(version: Version, storage: &Storage) -> Value {
    let chains = storage.plugin == "lvm" && storage.options.flag("snapshot-as-volume-chain");
    let supported: &[&str] = match storage.plugin.as_str() {
        "dir" => &["qcow2", "raw", "subvol", "vmdk"],
        "nfs" | "cifs" | "glusterfs" => &["qcow2", "raw", "vmdk"],
        "zfspool" | "btrfs" => &["raw", "subvol"],
        _ if chains => &["qcow2", "raw"],
        _ => &["raw"],
    };
    let default = storage.options.text("format").unwrap_or(if chains { "qcow2" } else { "raw" });
    let valid: Value = supported.iter().map(|format| (*format, 1)).collect();
    let formats = (version == Version::V9).then(|| row! { "supported": supported, "default": default });
    row! { "format": [valid, default], "formats": formats }
}

fn status(state: &mut State, call: &Call) -> ApiResult {
    let (node, id) = (call.node(), call.given("storage"));
    let storage = state.storage.get(id).ok_or_else(no_such_storage)?;
    Ok(status_row(node, storage, visible_usage(state, node, id, storage)))
}

fn visible_usage(state: &State, node: &str, id: &str, storage: &Storage) -> Usage {
    if storage.is_active_on(node) { state.usage(node, id) } else { Usage::default() }
}

fn status_row(node: &str, storage: &Storage, usage: Usage) -> Value {
    row! {
        "type": storage.plugin, "content": storage.content, "shared": u8::from(storage.shared),
        "enabled": u8::from(storage.is_enabled_on(node)), "active": u8::from(storage.is_active_on(node)),
        "total": usage.total, "used": usage.used, "avail": usage.available(),
    }
}

fn no_such_storage() -> ApiError {
    ApiError::parameter("storage", "No such storage.")
}
