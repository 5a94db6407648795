//! Roles: the built-in ones, which cannot change, and custom ones.

use std::collections::BTreeSet;

use serde_json::Value;

use super::drop_acl_entries;
use crate::api::param::{Param, flag, formatted};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::roles::{BUILT_IN_ROLES, built_in_role};

const ID: Param = formatted("roleid", "pve-roleid").required();
const PRIVILEGES: Param = formatted("privs", "pve-priv-list");

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/access/roles", list),
    Route::get("/access/roles/{roleid}", read).params(&[ID]),
    Route::post("/access/roles", create).needs("/access", "Sys.Modify").params(&[ID, PRIVILEGES]),
    Route::put("/access/roles/{roleid}", update).needs("/access", "Sys.Modify").params(&[
        ID,
        PRIVILEGES,
        flag("append").requires("privs"),
    ]),
    Route::delete("/access/roles/{roleid}", delete).needs("/access", "Sys.Modify").params(&[ID]),
];

fn list(state: &mut State, _: &Call) -> ApiResult {
    let names = BUILT_IN_ROLES.iter().copied().chain(state.roles.keys().map(String::as_str));
    let rows = names.map(|name| {
        let privileges = role_privileges(state, name).unwrap_or_default().join(",");
        row! { "roleid": name, "privs": privileges, "special": u8::from(BUILT_IN_ROLES.contains(&name)) }
    });
    Ok(rows.collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("roleid");
    let privileges = role_privileges(state, id).ok_or_else(|| no_such_role("", id))?;
    Ok(Value::Object(privileges.into_iter().map(|name| (name.to_owned(), 1.into())).collect()))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    let (id, privileges) = (call.given("roleid"), requested(call));
    if id.to_ascii_uppercase().starts_with("PVE") {
        let problem = "cannot use role ID starting with the (case-insensitive) 'PVE' namespace";
        return Err(ApiError::parameter("roleid", problem));
    }
    state.check_quorum()?;
    ensure!(role_privileges(state, id).is_none(), "create role failed: role '{id}' already exists");
    state.roles.insert(id.into(), privileges.into_iter().collect());
    Ok(Value::Null)
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    let (id, mut privileges) = (call.given("roleid"), requested(call));
    ensure!(!BUILT_IN_ROLES.contains(&id), "auto-generated role '{id}' cannot be modified");
    state.check_quorum()?;
    let role = state.roles.get_mut(id).ok_or_else(|| no_such_role("update role failed: ", id))?;
    if call.flag("append") {
        privileges.extend(role.drain(..));
    }
    *role = privileges.into_iter().collect();
    Ok(Value::Null)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("roleid");
    ensure!(!BUILT_IN_ROLES.contains(&id), "auto-generated role '{id}' cannot be deleted");
    state.check_quorum()?;
    state.roles.remove(id).ok_or_else(|| no_such_role("delete role failed: ", id))?;
    drop_acl_entries(state, |_, role| role == id);
    Ok(Value::Null)
}

pub(crate) fn role_privileges<'a>(state: &'a State, role: &str) -> Option<Vec<&'a str>> {
    match state.roles.get(role) {
        Some(custom) => Some(custom.iter().map(String::as_str).collect()),
        None => BUILT_IN_ROLES
            .contains(&role)
            .then(|| built_in_role(role, state.version).map(|name| name as &str).collect()),
    }
}

fn requested(call: &Call) -> BTreeSet<String> {
    call.list("privs").map(String::from).collect()
}

fn no_such_role(context: &str, id: &str) -> ApiError {
    ApiError::failed(format!("{context}role '{id}' does not exist"))
}
