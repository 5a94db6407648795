//! Changes that wait for a guest's next start, from the rows of its `pending` endpoint.

use serde_json::Map;

use crate::{
    error::{Cause, Kind},
    tools::common::{joined, prelude::*},
};

fn is_pending(row: &Value) -> bool {
    row.get("pending").is_some() || row.flag("delete")
}

pub(super) fn pending_keys(rows: &[Value]) -> Vec<&str> {
    let mut keys: Vec<_> = rows.iter().filter(|row| is_pending(row)).map(|row| row.text("key")).collect();
    keys.sort_unstable();
    keys
}

/// By key: the value in force as `current`, and either `next` or `delete`.
pub(crate) fn pending_changes(rows: &[Value]) -> Map<String, Value> {
    let change = |row: &Value| {
        let next = match row.integer("delete").unwrap_or_default() {
            0 => json!({ "next": row["pending"] }),
            1 => json!({ "delete": true }),
            _ => json!({ "delete": true, "forced": true }),
        };
        (row.text("key").to_owned(), merged(json!({ "current": row["value"] }), next))
    };
    rows.iter().filter(|row| is_pending(row)).map(change).collect()
}

/// Proxmox writes a VM's config key by key, so a refused edit can stand in part. Adds to the error which of `keys`
/// differ from the config `before`.
pub(super) async fn add_applied_keys(
    pve: &Reader,
    error: Error,
    guest: &Guest,
    keys: &[String],
    before: &Value,
) -> Error {
    // After a stale digest, the differences are someone else's.
    if error.is(Cause::StaleDigest) || !matches!(error.kind, Kind::Http(400 | 403 | 500) | Kind::TaskFailed) {
        return error;
    }
    let Ok(rows) = pve.rows(guest.at(&["pending"]), &["key"]).await else {
        return error.adding("Part of the edit may stand all the same: read the config again.");
    };
    let row_of = |key: &str| rows.iter().find(|row| row["key"] == key).unwrap_or(&Value::Null);
    if row_of("digest")["value"] == before["digest"] {
        return error.adding("The config is unchanged.");
    }
    let (pending, settled): (Vec<_>, Vec<_>) = keys.iter().partition(|key| is_pending(row_of(key)));
    let applied: Vec<_> = settled
        .into_iter()
        .filter(|key| as_text(&row_of(key)["value"]) != as_text(&before[key.as_str()]))
        .collect();
    let mut error = error.with("applied", &applied).with("pending", &pending);
    if !applied.is_empty() {
        error = error.adding(format!("Applied all the same: {}.", joined(&applied, ", ")));
    }
    if !pending.is_empty() {
        error = error.adding(format!(
            "Left pending: {}. The next start applies that, and fails if it cannot; `revert` withdraws a change.",
            joined(&pending, ", ")
        ));
    }
    error
}

/// A config value as Proxmox's file has it: replies give some as numbers, and end a container's notes with a newline.
pub(super) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.trim_end().to_owned()),
        other => Some(other.to_string()),
    }
}
