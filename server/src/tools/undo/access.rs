//! Undoing changes to ACLs and pools.

use std::collections::BTreeMap;

use super::{Subject, Undoable, Write, call, rows, state_at, state_before};
use crate::{
    engine::{Endpoint, Guard, ToolCall, Watched},
    tools::{
        access::SetAcl,
        common::prelude::*,
        pools::{CreatePool, DeletePool, UpdatePool},
    },
};

pub(super) fn acl_list() -> Endpoint {
    api!["access", "acl"]
}

pub(super) async fn acl(pve: &Reader, write: &Write) -> Undoable<Subject> {
    let (path, before) =
        (write.param("path").unwrap_or_default().to_owned(), state_before(pve, acl_list()).await?);
    Ok(Subject::reading(acl_list(), move |after, _| {
        let on_path = |list| rows(list).filter(|entry| entry["path"] == path);
        let is_same = |a: &Value, b: &Value| ["type", "ugid", "roleid"].iter().all(|key| a[key] == b[key]);
        let added = on_path(&after).filter(|new| !on_path(&before).any(|old| is_same(old, new)));
        let is_kept = |old: &Value| {
            on_path(&after).any(|new| is_same(old, new) && old.flag("propagate") == new.flag("propagate"))
        };
        // Granting first, so that a token which changed its own rights still has them for the rest.
        let changes = on_path(&before)
            .filter(|old| !is_kept(old))
            .map(|old| (old, false))
            .chain(added.map(|new| (new, true)));
        let mut guard = Some(Watched::at(acl_list()).rows("path", [&path]).expecting(&after));
        Ok(changes.map(|(entry, removes)| set_acl(entry, removes, guard.take())).collect())
    }))
}

fn set_acl(entry: &Value, removes: bool, guard: Option<Guard>) -> ToolCall {
    let holder = if entry["type"] == "group" { "group" } else { "userid" };
    let arguments = json!({
        "path": entry["path"], "roles": entry["roleid"], holder: entry["ugid"],
        "propagate": (!entry.flag("propagate")).then_some(false), "remove": removes.then_some(true),
    });
    call::<SetAcl>(arguments, guard)
}

/// The calls that grant again what deleting a pool, user, group or role takes out of the ACLs.
pub(super) fn grants(acl: &Value, is_affected: impl Fn(&Value) -> bool) -> Vec<ToolCall> {
    rows(acl).filter(|entry| is_affected(entry)).map(|entry| set_acl(entry, false, None)).collect()
}

pub(super) async fn pool(pve: &Reader, write: &Write) -> Undoable<Subject> {
    let id = write.param("poolid").unwrap_or_default().to_owned();
    let (read, verb) = (api!["pools"].with("poolid", &id), write.verb());
    // A pool's own reply has its members' figures, which change all the time.
    let listed = Watched::at(api!["pools"]).rows("poolid", [&id]);
    if verb == "POST" {
        return Ok(Subject::reading(api!["pools"], move |after, _| {
            Ok(vec![call::<DeletePool>(json!({ "poolid": id }), listed.expecting(&after))])
        }));
    }
    let before = state_at(pve, read.clone()).await?[0].clone();
    if verb == "DELETE" {
        let acl = state_before(pve, acl_list()).await?;
        let create = call::<CreatePool>(json!({ "poolid": id, "comment": before["comment"] }), None);
        let grants = grants(&acl, |entry| entry["path"] == format!("/pool/{id}"));
        return Ok(Subject::known([vec![create], grants].concat()));
    }
    let (removes, vmids) =
        (write.param("delete").is_some(), write.request.items("vms").filter_map(|vmid| vmid.parse().ok()));
    let (vmids, inventory): (Vec<Vmid>, _) =
        (vmids.collect(), api!["cluster", "resources"].with("type", "vm"));
    let guests = if vmids.is_empty() { Value::Null } else { state_before(pve, inventory.clone()).await? };
    let is_member = |id: &&str| rows(&before["members"]).any(|member| member["storage"] == *id);
    let storages: Vec<_> = write.request.items("storage").filter(|id| is_member(id) == removes).collect();

    let mut calls = Vec::new();
    let mut by_old_pool: BTreeMap<&str, Vec<Vmid>> = BTreeMap::new();
    for row in rows(&guests) {
        let vmid = row.vmid().filter(|vmid| vmids.contains(vmid) && (row["pool"] == id) == removes);
        vmid.into_iter().for_each(|vmid| by_old_pool.entry(row.text("pool")).or_default().push(vmid));
    }
    for (old_pool, vmids) in by_old_pool {
        let row = |vmid| if removes { json!({ "vmid": vmid }) } else { json!({ "vmid": vmid, "pool": id }) };
        let guard = Watched::at(inventory.clone())
            .rows("vmid", &vmids)
            .keys(["vmid", "pool"])
            .expecting(&vmids.iter().map(row).collect());
        let vms = crate::tools::common::joined(&vmids, ",");
        let arguments = match old_pool {
            "" => json!({ "poolid": id, "vms": vms, "remove": true }),
            _ => json!({ "poolid": old_pool, "vms": vms, "allow_move": true }),
        };
        calls.push(call::<UpdatePool>(arguments, guard));
    }
    if !storages.is_empty() {
        calls.push(call::<UpdatePool>(
            json!({ "poolid": id, "storage": storages.join(","), "remove": !removes }),
            None,
        ));
    }
    if write.param("comment").is_none_or(|comment| comment == before.text("comment")) {
        return Ok(Subject::known(calls));
    }
    Ok(Subject::reading(api!["pools"], move |after, _| {
        calls.push(call::<UpdatePool>(
            json!({ "poolid": id, "comment": before.text("comment") }),
            listed.expecting(&after),
        ));
        Ok(calls)
    }))
}
