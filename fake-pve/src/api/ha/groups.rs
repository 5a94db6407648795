//! `/cluster/ha/groups`. PVE 9 still has the routes, and refuses each.

use serde_json::Value;

use super::{COMMENT, DELETE, DIGEST, edited};
use crate::api::param::{Param, choice, flag, formatted, group};
use crate::api::section::{check_digest, chosen, digest, typed};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::values::Props;
use crate::state::values::Version::{V8, V9};

const ID: Param = formatted("group", "pve-configid").required();
const NODES_8: Param = formatted("nodes", "pve-ha-group-node-list").only(V8);
const NODES_9: Param = formatted("nodes", "pve-ha-node-list").only(V9);
const OPTIONS: &[Param] = &[NODES_8, NODES_9, COMMENT, flag("nofailback"), flag("restricted")];

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/cluster/ha/groups", list).needs("/", "Sys.Audit"),
    Route::get("/cluster/ha/groups/{group}", read).needs("/", "Sys.Audit").params(&[ID]),
    Route::post("/cluster/ha/groups", create).needs("/", "Sys.Console").params(&[
        ID,
        group(OPTIONS),
        NODES_8.required(),
        NODES_9.required(),
        choice("type", "group"),
    ]),
    Route::put("/cluster/ha/groups/{group}", update).needs("/", "Sys.Console").params(&[
        ID,
        group(OPTIONS),
        DELETE,
        DIGEST,
    ]),
    Route::delete("/cluster/ha/groups/{group}", delete).needs("/", "Sys.Console").params(&[ID]),
];

fn list(state: &mut State, _: &Call) -> ApiResult {
    check_version(state, "index groups")?;
    Ok(state.ha.groups.iter().map(|(id, group)| group_row(state, id, group)).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    check_version(state, "read group")?;
    Ok(group_row(state, call.given("group"), existing(state, call)?))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    check_version(state, "create group")?;
    state.check_quorum()?;
    let id = call.given("group");
    ensure!(!state.ha.groups.contains_key(id), "create ha group failed: ha group ID '{id}' already defined");
    state.reviewing_ha(|state| state.ha.groups.insert(id.into(), chosen(call, OPTIONS)));
    Ok(Value::Null)
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    check_version(state, "update group")?;
    state.check_quorum()?;
    let group = check_digest(call, &state.ha.groups)
        .and_then(|()| edited(existing(state, call)?, call, OPTIONS, &["nodes"]))
        .map_err(|error| error.prefixed("update ha group failed: "))?;
    state.reviewing_ha(|state| state.ha.groups.insert(call.given("group").into(), group));
    Ok(Value::Null)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    check_version(state, "delete group")?;
    state.check_quorum()?;
    let id = call.given("group");
    for (sid, resource) in &state.ha.resources {
        ensure!(
            resource.options.text("group") != Some(id),
            "delete ha group failed: ha group is used by service '{sid}'"
        );
    }
    state.ha.groups.remove(id);
    Ok(Value::Null)
}

fn check_version(state: &State, action: &str) -> ApiResult<()> {
    ensure!(state.version == V8, "cannot {action}: ha groups have been migrated to rules");
    Ok(())
}

fn existing<'a>(state: &'a State, call: &Call) -> ApiResult<&'a Props> {
    let id = call.given("group");
    state.ha.groups.get(id).ok_or_else(|| ApiError::failed(format!("no such ha group '{id}'")))
}

fn group_row(state: &State, id: &str, group: &Props) -> Value {
    joined(typed(group, OPTIONS), row! { "group": id, "type": "group", "digest": digest(&state.ha.groups) })
}
