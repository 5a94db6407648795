//! A user's API tokens.

use serde_json::Value;

use super::{EXPIRE, USERID, drop_acl_entries, reaches};
use crate::api::param::{Param, flag, group, text};
use crate::api::section::DELETE;
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::access::{Token, User, derived_uuid};
use crate::state::values::Time;
use crate::state::values::Version::V9;

const PATH: &str = "/access/users/{userid}/token/{tokenid}";
const ID: Param = group(&[USERID, text("tokenid").pattern(r"[A-Za-z][A-Za-z0-9.\-_]+").required()]);
const SETTINGS: Param = group(&[EXPIRE, text("comment"), flag("privsep")]);

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/access/users/{userid}/token", list).params(&[USERID]),
    Route::get(PATH, read).params(&[ID]),
    Route::post(PATH, create).params(&[ID, SETTINGS]),
    Route::put(PATH, update).params(&[ID, SETTINGS, DELETE.only(V9), flag("regenerate").only(V9)]),
    Route::delete(PATH, delete).params(&[ID]),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    Ok(token_rows(owner(state, call)?))
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    owner(state, call)?.tokens.get(call.given("tokenid")).map(token_info).ok_or_else(|| no_such_token(call))
}

/// `info` repeats the settings as they were sent, and so as text.
fn create(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let secret = new_secret(state, call);
    let tokens = &mut owner(state, call)?.tokens;
    if tokens.contains_key(call.given("tokenid")) {
        return Err(ApiError::parameter("tokenid", "Token already exists."));
    }
    let mut token = Token { secret: Some(secret.clone()), ..Token::default() };
    edit(&mut token, call);
    let sent =
        row! { "privsep": call.text("privsep"), "expire": call.text("expire"), "comment": token.comment };
    tokens.insert(call.given("tokenid").into(), token);
    Ok(row! { "full-tokenid": full_id(call), "value": secret, "info": joined(row! { "privsep": 1 }, sent) })
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let secret = call.flag("regenerate").then(|| new_secret(state, call));
    let token =
        owner(state, call)?.tokens.get_mut(call.given("tokenid")).ok_or_else(|| no_such_token(call))?;
    if let Some(unknown) = call.list("delete").find(|key| *key != "comment") {
        return Err(ApiError::parameter("delete", format!("unknown option '{unknown}'")));
    }
    edit(token, call);
    token.comment = token.comment.take().filter(|_| call.list("delete").next().is_none());
    token.secret = secret.clone().or(token.secret.take());
    // As in a new token's `info`, the settings that were sent come back as text.
    Ok(joined(
        token_info(token),
        row! { "privsep": call.text("privsep"), "expire": call.text("expire"), "full-tokenid": secret.as_ref().map(|_| full_id(call)), "value": secret },
    ))
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    owner(state, call)?.tokens.remove(call.given("tokenid")).ok_or_else(|| no_such_token(call))?;
    let id = full_id(call);
    drop_acl_entries(state, |holder, _| holder == id);
    Ok(Value::Null)
}

fn edit(token: &mut Token, call: &Call) {
    token.privsep = call.flag_or("privsep", token.privsep);
    token.expire = call.number("expire").map(Time).or(token.expire).filter(|expire| expire.0 != 0);
    token.comment =
        call.get("comment").cloned().or(token.comment.take()).filter(|comment| !comment.is_empty());
}

/// The refusal names no privilege, and is the same for a user that does not exist.
fn owner<'a>(state: &'a mut State, call: &Call) -> ApiResult<&'a mut User> {
    let id = call.given("userid");
    let permitted =
        id == call.who || state.users.get(id).is_some_and(|user| reaches(state, call, user, "User.Modify"));
    state.users.get_mut(id).filter(|_| permitted).ok_or_else(|| ApiError::new(403, "Permission check failed"))
}

pub(crate) fn token_rows(user: &User) -> Value {
    user.tokens.iter().map(|(name, token)| joined(row! { "tokenid": name }, token_info(token))).collect()
}

pub(crate) fn token_info(token: &Token) -> Value {
    row! { "privsep": u8::from(token.privsep), "expire": token.expire.unwrap_or_default(), "comment": token.comment }
}

fn new_secret(state: &State, call: &Call) -> String {
    derived_uuid(&format!("{} {}", full_id(call), state.now.0))
}

fn full_id(call: &Call) -> String {
    format!("{}!{}", call.given("userid"), call.given("tokenid"))
}

fn no_such_token(call: &Call) -> ApiError {
    ApiError::failed(format!("no such token '{}' for user '{}'", call.given("tokenid"), call.given("userid")))
}
