//! `/pools`. The older form with the id in the path cannot address a nested pool.

use serde_json::Value;

use super::access::acl::may_grant;
use super::cluster::{guest_row, storage_row};
use super::param::{Param, choice, flag, formatted, text};
use super::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::access::Pool;
use crate::state::guest::Vmid;
use crate::state::values::Version;

const POOLID: Param = formatted("poolid", "pve-poolid");
const TYPE: Param = choice("type", "qemu lxc storage").requires("poolid");
const UPDATE: Route = Route::put("/pools", update).needs("/pool/{poolid}", "Pool.Allocate").params(&[
    POOLID.required(),
    text("comment"),
    formatted("vms", "pve-vmid-list"),
    formatted("storage", "pve-storage-id-list"),
    flag("allow-move"),
    flag("delete"),
]);
const DELETE: Route =
    Route::delete("/pools", delete).needs("/pool/{poolid}", "Pool.Allocate").params(&[POOLID.required()]);

pub(super) const ROUTES: &[Route] = &[
    Route::get("/pools", list).params(&[POOLID, TYPE]),
    Route::get("/pools/{poolid}", read)
        .needs("/pool/{poolid}", "Pool.Audit")
        .params(&[POOLID.required(), TYPE]),
    Route::post("/pools", create)
        .needs("/pool/{poolid}", "Pool.Allocate")
        .params(&[POOLID.required(), text("comment")]),
    UPDATE,
    UPDATE.at("/pools/{poolid}"),
    DELETE,
    DELETE.at("/pools/{poolid}"),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    // Proxmox asks for `Pool.Audit` here too, but ignores the answer.
    if call.contains_key("poolid") {
        return Ok(vec![read(state, call)?].into());
    }
    let pools =
        state.pools.iter().filter(|(id, _)| state.allows(&call.who, &format!("/pool/{id}"), "Pool.Audit"));
    Ok(pools.map(|(id, pool)| row! { "poolid": id, "comment": pool.comment }).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("poolid");
    let pool = existing(state, id)?;
    let wanted = |kind: &str| call.text("type").is_none_or(|only| only == kind);
    let guests = state
        .all_guests()
        .filter(|(kind, _, guest)| guest.pool.as_deref() == Some(id) && wanted(kind.name()));
    let storages = pool.storage.iter().filter(|_| wanted("storage")).filter_map(|storage| {
        let mut nodes = std::iter::once(state.entry_node()).chain(state.nodes.keys().map(String::as_str));
        nodes.find_map(|node| storage_row(state, node, storage))
    });
    let members: Vec<_> =
        guests.map(|(kind, vmid, guest)| guest_row(state, kind, vmid, guest)).chain(storages).collect();
    Ok(row! { "poolid": id, "comment": pool.comment, "members": members })
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("poolid");
    ensure!(!state.pools.contains_key(id), "create pool failed: pool '{id}' already exists");
    let (parent, leaf) = id.rsplit_once('/').unwrap_or(("", id));
    let has_parent = parent.is_empty() || state.pools.contains_key(parent);
    ensure!(has_parent, "create pool failed: parent '{parent}' of pool '{id}' does not exist");
    ensure!(
        state.version == Version::V8 || leaf.starts_with(char::is_alphabetic),
        "create pool failed: pool name must start with a letter"
    );
    let comment = call.get("comment").filter(|comment| !comment.is_empty()).cloned();
    state.pools.insert(id.into(), Pool { comment, storage: Vec::new() });
    Ok(Value::Null)
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("poolid");
    let (pool, guests) = updated(state, call).map_err(|error| error.prefixed("update pools failed: "))?;
    state.pools.insert(id.into(), pool);
    for vmid in guests {
        if let Some(guest) = state.find_guest_mut(vmid) {
            guest.pool = (!call.flag("delete")).then(|| id.to_owned());
        }
    }
    Ok(Value::Null)
}

/// The pool as the request leaves it, and the guests that join or leave. One bad member spoils all of it.
fn updated(state: &State, call: &Call) -> ApiResult<(Pool, Vec<Vmid>)> {
    let (id, leaving) = (call.given("poolid"), call.flag("delete"));
    let mut pool = existing(state, id)?.clone();
    pool.comment = call.get("comment").cloned().or(pool.comment);
    let guests: Vec<Vmid> = call.list("vms").filter_map(|vmid| vmid.parse().ok()).collect();
    for &vmid in &guests {
        may_grant(state, call, &format!("/vms/{vmid}"))?;
        match state.find_guest(vmid).and_then(|(_, guest)| guest.pool.as_deref()) {
            current if leaving => ensure!(current == Some(id), "VM {vmid} is not a pool member"),
            Some(current) => {
                ensure!(current != id, "VM {vmid} is already a pool member");
                ensure!(
                    call.flag("allow-move"),
                    "VM {vmid} belongs already to pool '{current}' and 'allow-move' is not set"
                );
                state.require(&call.who, &format!("/pool/{current}"), "Pool.Allocate")?;
            }
            None => {}
        }
    }
    for storage in call.list("storage") {
        may_grant(state, call, &format!("/storage/{storage}"))?;
        let is_member = pool.storage.iter().any(|member| member == storage);
        ensure!(
            is_member == leaving,
            "Storage '{storage}' is {} a pool member",
            if leaving { "not" } else { "already" }
        );
        pool.storage.retain(|member| member != storage);
        pool.storage.extend((!leaving).then(|| storage.to_owned()));
    }
    Ok((pool, guests))
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("poolid");
    let pool = existing(state, id).map_err(|error| error.prefixed("delete pool failed: "))?;
    let pools = state.pools.keys().filter(|other| other.starts_with(&format!("{id}/")));
    let guests = state.all_guests().filter(|(.., guest)| guest.pool.as_deref() == Some(id));
    let storages = pool.storage.iter().filter(|storage| state.storage.contains_key(*storage));
    let member = (pools.map(|other| format!("pool '{other}'")))
        .chain(guests.map(|(_, vmid, _)| format!("VM {vmid}")))
        .chain(storages.map(|storage| format!("storage '{storage}'")))
        .next();
    if let Some(member) = member {
        return Err(ApiError::failed(format!(
            "delete pool failed: pool '{id}' is not empty (contains {member})"
        )));
    }
    state.pools.remove(id);
    state.acl.remove(&format!("/pool/{id}"));
    Ok(Value::Null)
}

fn existing<'a>(state: &'a State, id: &str) -> ApiResult<&'a Pool> {
    state.pools.get(id).ok_or_else(|| ApiError::failed(format!("pool '{id}' does not exist")))
}
