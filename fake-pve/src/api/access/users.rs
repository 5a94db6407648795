//! Users and groups.

use serde_json::{Map, Value};

use super::tokens::{token_info, token_rows};
use super::{EXPIRE, USERID, drop_acl_entries, reaches, realm, require_over_user};
use crate::api::param::{Param, flag, formatted, group, text};
use crate::api::section::{chosen, typed};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::access::{Group, ROOT, User};
use crate::state::values::Time;

const DETAILS: &[Param] = &[
    text("comment").max_len(2048),
    formatted("email", "email-opt").max_len(254),
    text("firstname").max_len(1024),
    text("lastname").max_len(1024),
    text("keys").pattern("[0-9a-zA-Z!=]*").max_len(4096),
];
const USER: Param =
    group(&[USERID, EXPIRE, flag("enable"), formatted("groups", "pve-groupid-list"), group(DETAILS)]);
const GROUPID: Param = formatted("groupid", "pve-groupid").required();
const GROUPS: &str = "/access/groups";

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/access/users", list_users).params(&[flag("enabled"), flag("full")]),
    Route::post("/access/users", create_user).params(&[USER, text("password").min_len(8).max_len(64)]),
    Route::get("/access/users/{userid}", read_user).params(&[USERID]),
    Route::put("/access/users/{userid}", update_user).params(&[USER, flag("append").requires("groups")]),
    Route::delete("/access/users/{userid}", delete_user).params(&[USERID]),
    Route::get("/access/groups", list_groups),
    Route::post("/access/groups", create_group)
        .needs(GROUPS, "Group.Allocate")
        .params(&[GROUPID, text("comment")]),
    Route::get("/access/groups/{groupid}", read_group)
        .needs(GROUPS, "Sys.Audit|Group.Allocate")
        .params(&[GROUPID]),
    Route::put("/access/groups/{groupid}", update_group)
        .needs(GROUPS, "Group.Allocate")
        .params(&[GROUPID, text("comment")]),
    Route::delete("/access/groups/{groupid}", delete_group)
        .needs(GROUPS, "Group.Allocate")
        .params(&[GROUPID]),
];

/// A token is not its user, so it does not see even that one without a privilege.
fn list_users(state: &mut State, call: &Call) -> ApiResult {
    let users = state.users.iter().filter(|(id, user)| {
        (**id == call.who || reaches(state, call, user, "User.Modify|Sys.Audit"))
            && call.get("enabled").is_none_or(|_| call.flag("enabled") != user.disabled)
    });
    let rows = users.map(|(id, user)| {
        let full = call.flag("full");
        let row = row! {
            "userid": id, "realm-type": state.realm_type(realm(id)), "groups": full.then(|| user.groups.join(",")),
            "tokens": (full && !user.tokens.is_empty()).then(|| token_rows(user)),
        };
        let mut row = joined(user_row(user), row);
        if full && user.tokens.is_empty() {
            row["tokens"] = Value::Null;
        }
        row
    });
    Ok(rows.collect())
}

fn read_user(state: &mut State, call: &Call) -> ApiResult {
    let user = require_over_user(state, call, "User.Modify|Sys.Audit")?;
    let tokens: Map<_, _> =
        user.tokens.iter().map(|(name, token)| (name.clone(), token_info(token))).collect();
    let mut row = joined(user_row(user), row! { "groups": user.groups });
    row["tokens"] = if tokens.is_empty() { Value::Null } else { tokens.into() };
    Ok(row)
}

fn create_user(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("userid");
    state.require(&call.who, &format!("/access/realm/{}", realm(id)), "Realm.AllocateUser")?;
    if call.list("groups").next().is_none() {
        state.require(&call.who, GROUPS, "User.Modify")?;
    }
    let user = User { password: call.get("password").cloned(), ..User::default() };
    let user = edited(state, call, user, "create user failed")?;
    ensure!(!state.users.contains_key(id), "create user failed: user '{id}' already exists");
    let can_log_in = user.password.is_none() || state.realm_type(realm(id)).is_some();
    ensure!(can_log_in, "create user failed: auth domain '{}' does not exist", realm(id));
    state.users.insert(id.into(), user);
    Ok(Value::Null)
}

fn update_user(state: &mut State, call: &Call) -> ApiResult {
    let user = require_over_user(state, call, "User.Modify")?.clone();
    let user = edited(state, call, user, "update user failed")?;
    state.users.insert(call.given("userid").into(), user);
    Ok(Value::Null)
}

/// `root@pam` comes back at once, without its tokens.
fn delete_user(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("userid");
    state.require(&call.who, &format!("/access/realm/{}", realm(id)), "Realm.AllocateUser")?;
    require_over_user(state, call, "User.Modify")?;
    state.check_quorum()?;
    state.users.remove(id);
    state.users.entry(ROOT.into()).or_default();
    drop_acl_entries(state, |holder, _| holder.split('!').next() == Some(id));
    Ok(Value::Null)
}

/// The user with the request's values. An empty one takes a detail away.
fn edited(state: &State, call: &Call, mut user: User, context: &str) -> ApiResult<User> {
    if !state.allows(&call.who, GROUPS, "User.Modify") {
        let mut joining = call.list("groups").filter(|name| user.groups.iter().all(|own| own != name));
        joining.try_for_each(|name| state.require(&call.who, &format!("{GROUPS}/{name}"), "User.Modify"))?;
    }
    state.check_quorum()?;
    if call.contains_key("groups") && !call.flag("append") {
        user.groups.clear();
    }
    for name in call.list("groups") {
        ensure!(state.groups.contains_key(name), "{context}: no such group '{name}'");
        user.groups.push(name.into());
    }
    user.groups.sort();
    user.groups.dedup();
    user.disabled = !call.flag_or("enable", !user.disabled);
    user.expire = call.number("expire").map(Time).or(user.expire).filter(|expire| expire.0 != 0);
    user.options.extend(chosen(call, DETAILS).0);
    user.options.retain(|_, value| !value.is_empty());
    Ok(user)
}

fn user_row(user: &User) -> Value {
    let row = row! { "enable": u8::from(!user.disabled), "expire": user.expire.unwrap_or_default() };
    joined(row, typed(&user.options, DETAILS))
}

fn list_groups(state: &mut State, call: &Call) -> ApiResult {
    let groups = state.groups.iter().filter(|(id, _)| {
        state.require(&call.who, &format!("{GROUPS}/{id}"), "User.Modify|Sys.Audit|Group.Allocate").is_ok()
    });
    let rows = groups.map(
        |(id, group)| row! { "groupid": id, "comment": group.comment, "users": members(state, id).join(",") },
    );
    Ok(rows.collect())
}

fn read_group(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("groupid");
    let group = state.groups.get(id).ok_or_else(|| no_such_group("", id))?;
    Ok(row! { "comment": group.comment, "members": members(state, id) })
}

fn create_group(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("groupid");
    ensure!(!state.groups.contains_key(id), "create group failed: group '{id}' already exists");
    state.groups.insert(id.into(), Group::default());
    update_group(state, call)
}

fn update_group(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("groupid");
    let group = state.groups.get_mut(id).ok_or_else(|| no_such_group("update group failed: ", id))?;
    group.comment =
        call.get("comment").cloned().or(group.comment.take()).filter(|comment| !comment.is_empty());
    Ok(Value::Null)
}

fn delete_group(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("groupid");
    state.groups.remove(id).ok_or_else(|| no_such_group("delete group failed: ", id))?;
    state.users.values_mut().for_each(|user| user.groups.retain(|name| name != id));
    drop_acl_entries(state, |holder, _| holder.strip_prefix('@') == Some(id));
    Ok(Value::Null)
}

fn members<'a>(state: &'a State, group: &str) -> Vec<&'a str> {
    let members = state.users.iter().filter(|(_, user)| user.groups.iter().any(|name| name == group));
    members.map(|(name, _)| name.as_str()).collect()
}

fn no_such_group(context: &str, id: &str) -> ApiError {
    ApiError::failed(format!("{context}group '{id}' does not exist"))
}
