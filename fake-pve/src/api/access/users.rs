//! Users, their tokens, and groups.

use serde_json::Value;

use crate::api::param::{Param, flag, formatted, group, int, text};
use crate::api::section::{chosen, typed};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::access::{Group, Token, User, derived_uuid};
use crate::state::values::Time;

const USERID: Param = formatted("userid", "pve-userid").max_len(64).required();
const TOKEN: &[Param] = &[USERID, text("tokenid").pattern(r"[A-Za-z][A-Za-z0-9.\-_]+").required()];
const EXPIRE: Param = int("expire").min(0);
const DETAILS: &[Param] =
    &[text("comment"), formatted("email", "email-opt"), text("firstname"), text("lastname")];

pub const ROUTES: &[Route] = &[
    Route::get("/access/users", list_users).params(&[flag("enabled"), flag("full")]),
    Route::post("/access/users", create_user).params(&[
        USERID,
        EXPIRE,
        flag("enable"),
        formatted("groups", "pve-groupid-list"),
        text("password").min_len(8).max_len(64),
        group(DETAILS),
    ]),
    Route::get("/access/users/{userid}/token", list_tokens).params(&[USERID]),
    Route::get("/access/users/{userid}/token/{tokenid}", read_token).params(TOKEN),
    Route::post("/access/users/{userid}/token/{tokenid}", create_token).params(&[
        group(TOKEN),
        EXPIRE,
        text("comment"),
        flag("privsep"),
    ]),
    Route::delete("/access/users/{userid}/token/{tokenid}", delete_token).params(TOKEN),
    Route::get("/access/groups", list_groups),
    Route::post("/access/groups", create_group)
        .needs("/access/groups", "Group.Allocate")
        .params(&[formatted("groupid", "pve-groupid").required(), text("comment")]),
];

/// A token is not its user, so it does not see even that one without a privilege.
fn list_users(state: &mut State, call: &Call) -> ApiResult {
    let users = state.users.iter().filter(|(_, user)| {
        reaches(state, call, user, "User.Modify|Sys.Audit")
            && call.get("enabled").is_none_or(|_| call.flag("enabled") != user.disabled)
    });
    let rows = users.map(|(id, user)| {
        let full = call.flag("full");
        let row = row! {
            "userid": id, "enable": u8::from(!user.disabled), "expire": user.expire.unwrap_or_default(),
            "realm-type": realm(id), "groups": full.then(|| user.groups.join(",")),
            "tokens": (full && !user.tokens.is_empty()).then(|| token_rows(user)),
        };
        joined(row, typed(&user.options, DETAILS))
    });
    Ok(rows.collect())
}

fn create_user(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("userid");
    state.require(&call.who, &format!("/access/realm/{}", realm(id)), "Realm.AllocateUser")?;
    let groups: Vec<String> = call.list("groups").map(String::from).collect();
    let on_group = |name| state.require(&call.who, &format!("/access/groups/{name}"), "User.Modify");
    state.require(&call.who, "/access/groups", "User.Modify").or_else(|refusal| {
        if groups.is_empty() { Err(refusal) } else { groups.iter().try_for_each(on_group) }
    })?;
    state.check_quorum()?;
    ensure!(!state.users.contains_key(id), "create user failed: user '{id}' already exists");
    for name in &groups {
        ensure!(state.groups.contains_key(name), "create user failed: no such group '{name}'");
    }
    let user = User {
        disabled: !call.flag_or("enable", true),
        expire: call.number("expire").map(Time),
        groups,
        options: chosen(call, DETAILS),
        ..User::default()
    };
    state.users.insert(id.into(), user);
    Ok(Value::Null)
}

fn list_tokens(state: &mut State, call: &Call) -> ApiResult {
    Ok(token_rows(token_owner(state, call)?))
}

fn read_token(state: &mut State, call: &Call) -> ApiResult {
    let token = token_owner(state, call)?.tokens.get(call.given("tokenid"));
    token.map(token_info).ok_or_else(|| no_such_token(call))
}

fn create_token(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let (id, name) = (full_token_id(call), call.given("tokenid"));
    let secret = derived_uuid(&format!("{id} {}", state.now.0));
    let user = token_owner(state, call)?;
    if user.tokens.contains_key(name) {
        return Err(ApiError::parameter("tokenid", "Token already exists."));
    }
    let token = Token {
        secret: Some(secret.clone()),
        privsep: call.flag_or("privsep", true),
        expire: call.number("expire").map(Time).or(user.expire),
        comment: call.get("comment").cloned(),
    };
    let reply = row! { "full-tokenid": id, "value": secret, "info": token_info(&token) };
    user.tokens.insert(name.into(), token);
    Ok(reply)
}

fn delete_token(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    token_owner(state, call)?.tokens.remove(call.given("tokenid")).ok_or_else(|| no_such_token(call))?;
    let id = full_token_id(call);
    state.acl.retain(|_, entries| {
        entries.remove(&id);
        !entries.is_empty()
    });
    Ok(Value::Null)
}

fn list_groups(state: &mut State, call: &Call) -> ApiResult {
    let groups = state.groups.iter().filter(|(id, _)| {
        let path = format!("/access/groups/{id}");
        state.require(&call.who, &path, "User.Modify|Sys.Audit|Group.Allocate").is_ok()
    });
    let rows = groups.map(|(id, group)| {
        let members = state.users.iter().filter(|(_, user)| user.groups.contains(id));
        let members: Vec<_> = members.map(|(name, _)| name.as_str()).collect();
        row! { "groupid": id, "comment": group.comment, "users": members.join(",") }
    });
    Ok(rows.collect())
}

fn create_group(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("groupid");
    ensure!(!state.groups.contains_key(id), "create group failed: group '{id}' already exists");
    state.groups.insert(id.into(), Group { comment: call.get("comment").cloned() });
    Ok(Value::Null)
}

/// Whether the caller holds one of `privileges` over all users, or over one of this user's groups.
fn reaches(state: &State, call: &Call, user: &User, privileges: &str) -> bool {
    let of_groups = user.groups.iter().map(|name| format!("/access/groups/{name}"));
    let mut paths = std::iter::once("/access/groups".to_owned()).chain(of_groups);
    paths.any(|path| state.require(&call.who, &path, privileges).is_ok())
}

/// The refusal names no privilege, and is the same for a user that does not exist.
fn token_owner<'a>(state: &'a mut State, call: &Call) -> ApiResult<&'a mut User> {
    let id = call.given("userid");
    let permitted = state.users.get(id).is_some_and(|user| reaches(state, call, user, "User.Modify"));
    state.users.get_mut(id).filter(|_| permitted).ok_or_else(|| ApiError::new(403, "Permission check failed"))
}

fn token_rows(user: &User) -> Value {
    user.tokens.iter().map(|(name, token)| joined(row! { "tokenid": name }, token_info(token))).collect()
}

fn token_info(token: &Token) -> Value {
    row! { "privsep": u8::from(token.privsep), "expire": token.expire.unwrap_or_default(), "comment": token.comment }
}

fn full_token_id(call: &Call) -> String {
    format!("{}!{}", call.given("userid"), call.given("tokenid"))
}

fn no_such_token(call: &Call) -> ApiError {
    ApiError::failed(format!("no such token '{}' for user '{}'", call.given("tokenid"), call.given("userid")))
}

fn realm(userid: &str) -> &str {
    userid.rsplit('@').next().unwrap_or_default()
}
