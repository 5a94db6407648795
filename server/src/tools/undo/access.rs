//! Undoing changes to ACLs and pools.

use std::collections::BTreeMap;

use futures::FutureExt;

use super::{
    Reversal, Undoable,
    calls::call,
    guests::inventory,
    state_at, state_before,
    values::{check_no_mask, rows},
};
use crate::{
    engine::{Endpoint, Guard, ToolCall, Watched},
    pve::{
        operations::{self, Write},
        split_list,
    },
    tools::{
        access::SetAcl,
        backups::pruning::pruned_on_joining,
        common::{joined, prelude::*},
        pools::{CreatePool, DeletePool, UpdatePool},
    },
};

fn acl_list() -> Endpoint {
    api!["access", "acl"]
}

/// The ACL entries that name a guest, pool, storage, user, group, role or token. Proxmox deletes them with that thing.
#[derive(Default)]
pub(super) struct Grants {
    /// Holds while nobody has added or changed an entry.
    pub guard: Option<Guard>,
    /// These grant the entries again.
    pub calls: Vec<ToolCall>,
}

impl Grants {
    /// Those of the thing that the write makes or deletes, as they are before it.
    pub(super) async fn read(pve: &Reader, write: &Write) -> Undoable<Self> {
        let Some((key, value)) = write.acl_entries() else { return Ok(Self::default()) };
        let acl = state_before(pve, acl_list()).await?;
        let calls =
            rows(&acl).filter(|entry| entry[key] == value).map(|entry| set_acl(entry, false, None)).collect();
        Ok(Self { guard: Some(Watched::at(acl_list()).rows(key, [value]).expecting(&acl)), calls })
    }
}

pub(super) async fn acl(pve: &Reader, write: &Write) -> Undoable<Reversal> {
    let (request, before) = (&write.request, state_before(pve, acl_list()).await?);
    let (path, removes) = (request.text("path").to_owned(), request.is_on("delete"));
    let propagates = request.param("propagate").is_none() || request.is_on("propagate");
    let (mut granted_again, mut taken_away) = (Vec::new(), Vec::new());
    for (kind, holders) in [("user", "users"), ("group", "groups"), ("token", "tokens")] {
        for (holder, role) in
            request.items(holders).flat_map(|one| request.items("roles").map(move |role| (one, role)))
        {
            let is_it = |old: &&Value| old["path"] == path && old["ugid"] == holder && old["roleid"] == role;
            match rows(&before).find(is_it) {
                Some(old) if removes || old.flag("propagate") != propagates => {
                    granted_again.push((old.clone(), false))
                }
                None if !removes => {
                    let entry = json!({ "path": path, "type": kind, "ugid": holder, "roleid": role, "propagate": propagates });
                    taken_away.push((entry, true));
                }
                _ => {}
            }
        }
    }
    Ok(Reversal::reading(acl_list(), move |after| {
        let mut guard = Some(Watched::at(acl_list()).rows("path", [&path]).expecting(&after));
        // Granting comes first, so that a token which changed its own rights still has them for the rest.
        let changes = granted_again.iter().chain(&taken_away);
        Ok(changes.map(|(entry, removes)| set_acl(entry, *removes, guard.take())).collect::<Vec<_>>())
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

pub(super) async fn pool(pve: &Reader, write: &Write, change: operations::Change) -> Undoable<Reversal> {
    let id = write.request.text("poolid").to_owned();
    // A pool's own reply has its members' figures, which change all the time.
    let listed = Watched::at(api!["pools"]).rows("poolid", [&id]);
    if change == operations::Change::Create {
        let Grants { guard, calls } = Grants::read(pve, write).await?;
        let reversal = Reversal::reading(api!["pools"], move |after| {
            Ok(vec![call::<DeletePool>(json!({ "poolid": id }), listed.expecting(&after).and(guard))])
        });
        return Ok(reversal.then(calls));
    }
    let before = state_at(pve, api!["pools"].with("poolid", &id)).await?[0].clone();
    if change == operations::Change::Delete {
        let create = call::<CreatePool>(json!({ "poolid": id, "comment": before["comment"] }), None);
        return Reversal::known([vec![create], Grants::read(pve, write).await?.calls].concat());
    }
    let mut calls = members_back(pve, write, &before).await?;
    let old_comment = before.text("comment").to_owned();
    let changes_comment = write.request.param("comment").is_some_and(|comment| comment != old_comment);
    if changes_comment {
        check_no_mask("comment", &before["comment"])?;
    }
    Ok(Reversal::new(move |pve, _| {
        async move {
            for call in &mut calls {
                allow_pruning(pve, &mut call.arguments).await;
            }
            if changes_comment {
                let guard = listed.expecting(&state_at(pve, api!["pools"]).await?);
                calls.push(call::<UpdatePool>(json!({ "poolid": id, "comment": old_comment }), guard));
            }
            Ok(calls.into())
        }
        .boxed()
    }))
}

/// A guest that returns to a pool comes under that pool's backup job again, which proxmox_update_pool has to be told.
async fn allow_pruning(pve: &Reader, arguments: &mut Value) {
    let Some(pool) = arguments.text("poolid").parse::<PoolId>().ok().filter(|_| arguments.flag("allow_move"))
    else {
        return;
    };
    let vmids: Vec<_> = split_list(arguments.text("vms")).filter_map(|vmid| vmid.parse().ok()).collect();
    if !pruned_on_joining(pve, &pool, &vmids).await.is_ok_and(|erased| erased.is_empty()) {
        arguments["prune"] = true.into();
    }
}

/// The calls that put the guests and storages which an edit of a pool names back where they were.
async fn members_back(pve: &Reader, write: &Write, pool: &Value) -> Undoable<Vec<ToolCall>> {
    let request = &write.request;
    let (id, removes) = (request.text("poolid"), request.is_on("delete"));
    let vmids: Vec<Vmid> = request.items("vms").filter_map(|vmid| vmid.parse().ok()).collect();
    let guests = if vmids.is_empty() { Value::Null } else { state_before(pve, inventory()).await? };
    let mut by_old_pool: BTreeMap<&str, Vec<Vmid>> = BTreeMap::new();
    for row in rows(&guests) {
        if let Some(vmid) = row.vmid().filter(|vmid| vmids.contains(vmid) && (row["pool"] == id) == removes) {
            by_old_pool.entry(row.text("pool")).or_default().push(vmid);
        }
    }
    let mut calls = Vec::new();
    for (old_pool, vmids) in by_old_pool {
        let row = |vmid| if removes { json!({ "vmid": vmid }) } else { json!({ "vmid": vmid, "pool": id }) };
        let watched = Watched::at(inventory()).rows("vmid", &vmids).keys(["vmid", "pool"]);
        let vms = joined(&vmids, ",");
        let arguments = match old_pool {
            "" => json!({ "poolid": id, "vms": vms, "remove": true }),
            _ => json!({ "poolid": old_pool, "vms": vms, "allow_move": true }),
        };
        calls.push(call::<UpdatePool>(arguments, watched.expecting(&vmids.iter().map(row).collect())));
    }
    let is_member = |id: &&str| rows(&pool["members"]).any(|member| member["storage"] == *id);
    let storages: Vec<_> = request.items("storage").filter(|id| is_member(id) == removes).collect();
    if !storages.is_empty() {
        let arguments = json!({ "poolid": id, "storage": storages.join(","), "remove": !removes });
        calls.push(call::<UpdatePool>(arguments, None));
    }
    Ok(calls)
}
