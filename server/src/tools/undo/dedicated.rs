//! A request as a call: of the tool that is made for it, or else of `proxmox_api_write`.

use super::{Undoable, call, firewall::scope_of};
use crate::{
    engine::{Endpoint, Guard, ToolCall},
    pve::is_on,
    tools::{
        access::DeleteToken,
        api::ApiWrite,
        backups::{CreateBackupJob, DeleteBackupJob},
        common::prelude::*,
        firewall::SetFirewallEnabled,
        ha::{AddHaResource, DeleteHaResource},
        replication::DeleteReplication,
        storage::{CreateStorage, DeleteStorage},
    },
};

pub(super) fn raw(verb: &str, path: &Endpoint, params: Value, guard: impl Into<Option<Guard>>) -> ToolCall {
    let params = (params != json!({})).then_some(params);
    call::<ApiWrite>(
        json!({ "method": verb, "path": path.to_string().replace('%', "%25").replace('?', "%3F"), "params": params }),
        guard,
    )
}

pub(super) fn delete(item: &Endpoint, guard: Guard) -> ToolCall {
    match item.segments().as_slice() {
        ["access", "users", user, "token", token] => {
            call::<DeleteToken>(json!({ "userid": user, "tokenid": token }), guard)
        }
        ["cluster", "backup", id] => call::<DeleteBackupJob>(json!({ "id": id }), guard),
        ["cluster", "ha", "resources", sid] => call::<DeleteHaResource>(json!({ "sid": sid }), guard),
        ["cluster", "replication", id] => {
            call::<DeleteReplication>(json!({ "id": id, "erase_replicas": true }), guard)
        }
        ["storage", id] => call::<DeleteStorage>(json!({ "storage": id }), guard),
        _ => raw("DELETE", item, json!({}), guard),
    }
}

pub(super) fn edit(path: &Endpoint, mut params: Value, guard: Guard) -> Vec<ToolCall> {
    let segments = path.segments();
    let Some(scope) = scope_of(&segments).filter(|_| segments.last() == Some(&"options")) else {
        return vec![raw("PUT", path, params, guard)];
    };
    // A firewall's switch has a tool, and is changed through nothing else. Only a node's is on when it is unset.
    let enable = match (take(&mut params, &["enable"]).get("enable"), params["delete"] == "enable") {
        (Some(old), _) => is_on(&crate::engine::canonical(old)),
        (None, true) => scope["scope"] == "node",
        (None, false) => return vec![raw("PUT", path, params, guard)],
    };
    vec![call::<SetFirewallEnabled>(merged(scope, json!({ "enable": enable })), guard)]
}

/// What a tool has no argument for follows in an edit.
pub(super) fn create(list: &Endpoint, mut params: Value) -> Undoable<Vec<ToolCall>> {
    let (first, id) = match list.segments().as_slice() {
        ["storage"] => {
            let own = take(&mut params, &["storage", "type", "content", "nodes", "disable"]);
            return Ok(vec![call::<CreateStorage>(merged(own, json!({ "options": params })), None)]);
        }
        ["cluster", "ha", "resources"] => {
            let own = take(&mut params, &["sid", "state", "comment", "max_restart", "max_relocate"]);
            take(&mut params, &["type"]);
            (call::<AddHaResource>(own.clone(), None), own["sid"].clone())
        }
        ["cluster", "backup"] => {
            let names = [
                "id", "schedule", "storage", "all", "exclude", "vmid", "pool", "mode", "compress", "enabled",
                "mailto", "comment",
            ];
            let mut own = take(&mut params, &names);
            if own.get("storage").is_none() || own.get("schedule").is_none() {
                return Err(
                    "proxmox_create_backup_job cannot make a job without a storage or a schedule.".to_owned()
                );
            }
            // Proxmox invents ids that it would not take from a caller: a UUID, or a digest and a line number.
            let id = own.text("id").to_owned();
            if !id.starts_with(char::is_alphabetic) || id.contains(':') {
                own["id"] =
                    format!("backup-{}", id.replace(':', "-")).chars().take(50).collect::<String>().into();
            }
            // The tool fills in what the job left to Proxmox's defaults, so the edit takes that away again.
            let filled_in = ["mode", "compress", "enabled", "remove", "prune-backups"].into_iter();
            let unset: Vec<_> = filled_in.filter(|key| own.get(key).or(params.get(key)).is_none()).collect();
            own["prune"] = json!((params.integer("remove") != Some(0)).then_some(true));
            if !unset.is_empty() {
                params["delete"] = unset.join(",").into();
            }
            take(&mut params, &["type"]);
            // Proxmox takes `notes-template` and `protected` only beside a storage.
            params["storage"] = own["storage"].clone();
            (call::<CreateBackupJob>(own.clone(), None), own["id"].clone())
        }
        _ => return Ok(vec![raw("POST", list, params, None)]),
    };
    let rest = (params != json!({}))
        .then(|| raw("PUT", &list.clone().join(id.as_str().unwrap_or_default()), params, None));
    Ok([first].into_iter().chain(rest).collect())
}

/// A subnet is read under other names than it is made with.
pub(super) fn subnet(mut params: Value) -> Value {
    let cidr = take(&mut params, &["cidr", "id", "network", "vnet", "zone"])["cidr"].take();
    merged(params, json!({ "subnet": cidr }))
}

/// Moves these keys out of `params`.
fn take(params: &mut Value, names: &[&str]) -> Value {
    names.iter().filter_map(|name| Some((*name, params.as_object_mut()?.shift_remove(*name)?))).collect()
}
