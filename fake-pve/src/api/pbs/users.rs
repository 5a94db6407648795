//! Users and their API tokens.

use serde_json::{Value, json};

use super::{Call, Route};
use crate::api::{joined, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::access::derived_uuid;
use crate::state::pbs::access::{denied, user_of};
use crate::state::pbs::{Fields, Table, User, demand, refusal};

const USER: &str = "comment email enable expire firstname lastname";
const TOKEN: &str = "comment enable expire digest";

pub(super) fn routes() -> Vec<Route> {
    let change = |request: &str, about: &str, handler: super::Handler| {
        Route::new(request, about, handler).needs("/access/users", "Permissions.Modify")
    };
    vec![
        Route::new("GET /access/users", "List the users", list).params("include_tokens"),
        Route::new("GET /access/users/{userid}", "Show a user", show),
        Route::new("GET /access/users/{userid}/token", "List a user's API tokens", list_tokens),
        Route::new("GET /access/users/{userid}/token/{token-name}", "Show an API token", show),
        change("POST /access/users", "Create a user", create)
            .params(USER)
            .params("userid! password:new-password"),
        change("PUT /access/users/{userid}", "Edit a user", edit)
            .params(USER)
            .params("password:any-password digest delete[]=comment|firstname|lastname|email"),
        change("DELETE /access/users/{userid}", "Delete a user", delete).params("digest"),
        change("POST /access/users/{userid}/token/{token-name}", "Create an API token", create_token)
            .params(TOKEN),
        change("PUT /access/users/{userid}/token/{token-name}", "Edit an API token", edit)
            .params(TOKEN)
            .params("regenerate delete[]=comment"),
        change("DELETE /access/users/{userid}/token/{token-name}", "Delete an API token", delete_token)
            .params("digest"),
    ]
}

/// The user or the token that a request names.
fn named(call: &Call) -> String {
    let user = call.given("userid");
    call.text("token-name").map_or_else(|| user.to_owned(), |name| format!("{user}!{name}"))
}

fn account<'a>(state: &'a State, id: &str) -> ApiResult<&'a Table> {
    let kind = if id.contains('!') { "token" } else { "user" };
    state.pbs.account(id).ok_or_else(|| refusal(format!("no such {kind} '{id}'")))
}

fn account_row(id: &str, settings: &Table) -> Value {
    let mut row = settings.clone();
    row.shift_remove("secret");
    row.set(if id.contains('!') { "tokenid" } else { "userid" }, id);
    row.into()
}

fn sees_user(state: &State, call: &Call, user: &str) -> bool {
    user == user_of(&call.who) || state.pbs.allows(&call.who, "/access/users", "Sys.Audit")
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    call.show_digest(&state.pbs.users);
    let rows = state.pbs.users.iter().filter(|(id, _)| sees_user(state, call, id)).map(|(id, user)| {
        let tokens: Vec<_> =
            user.tokens.iter().map(|(name, token)| account_row(&format!("{id}!{name}"), token)).collect();
        let tokens = Some(tokens).filter(|tokens| call.flag("include_tokens") && !tokens.is_empty());
        joined(account_row(id, &user.settings), row! { "tokens": tokens })
    });
    Ok(rows.collect())
}

/// A token does not count as its user here.
fn check_may_read(state: &State, call: &Call) -> ApiResult<()> {
    call.show_digest(&state.pbs.users);
    if state.pbs.allows(&call.who, "/access/users", "Sys.Audit") { Ok(()) } else { Err(denied()) }
}

fn show(state: &mut State, call: &Call) -> ApiResult {
    check_may_read(state, call)?;
    let id = named(call);
    Ok(account_row(&id, account(state, &id)?))
}

fn list_tokens(state: &mut State, call: &Call) -> ApiResult {
    check_may_read(state, call)?;
    let id = call.given("userid");
    let tokens = state.pbs.users.get(id).into_iter().flat_map(|user| &user.tokens);
    Ok(tokens
        .map(|(name, token)| {
            joined(account_row(&format!("{id}!{name}"), token), json!({ "token-name": name }))
        })
        .collect())
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("userid");
    demand!(!state.pbs.users.contains_key(id), "user '{id}' already exists.");
    let realm = id.rsplit('@').next().unwrap_or_default();
    demand!(
        matches!(realm, "pam" | "pbs") || state.pbs.entry("access/openid", realm).is_some(),
        "unknown realm '{realm}'"
    );
    let mut user = User::default();
    call.edit(&mut user.settings, &["userid", "password"]);
    state.pbs.users.insert(id.to_owned(), user);
    Ok(Value::Null)
}

fn new_secret(state: &State, id: &str) -> String {
    derived_uuid(&format!("{} {}", state.pbs.token_secret(id), state.now.0))
}

fn edit(state: &mut State, call: &Call) -> ApiResult {
    call.check_digest(&state.pbs.users)?;
    let id = named(call);
    let mut settings = account(state, &id)?.clone();
    call.edit(&mut settings, &["userid", "token-name", "password", "regenerate"]);
    // An edit stores neither default.
    settings.retain(|key, value| !(key == "enable" && *value == true || key == "expire" && *value == 0));
    let secret = call.flag("regenerate").then(|| new_secret(state, &id));
    settings.extend(secret.iter().map(|secret| ("secret".to_owned(), json!(secret))));
    let user = state.pbs.users.entry(call.given("userid").to_owned()).or_default();
    match call.text("token-name") {
        Some(name) => drop(user.tokens.insert(name.to_owned(), settings)),
        None => user.settings = settings,
    }
    Ok(secret.map_or(Value::Null, |secret| json!({ "secret": secret })))
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    call.check_digest(&state.pbs.users)?;
    let id = call.given("userid");
    let user = state.pbs.users.remove(id).ok_or_else(|| refusal(format!("user '{id}' does not exist.")))?;
    state.pbs.revoke(id);
    user.tokens.keys().for_each(|name| state.pbs.revoke(&format!("{id}!{name}")));
    Ok(Value::Null)
}

fn create_token(state: &mut State, call: &Call) -> ApiResult {
    call.check_digest(&state.pbs.users)?;
    let (id, user, name) = (named(call), call.given("userid"), call.given("token-name"));
    demand!(state.pbs.account(&id).is_none(), "token '{name}' for user '{user}' already exists.");
    account(state, user)?;
    let secret = new_secret(state, &id);
    let mut token = Table::new();
    call.edit(&mut token, &["userid", "token-name"]);
    token.set("secret", secret.as_str());
    state.pbs.users.entry(user.to_owned()).or_default().tokens.insert(name.to_owned(), token);
    Ok(json!({ "tokenid": id, "value": secret }))
}

fn delete_token(state: &mut State, call: &Call) -> ApiResult {
    call.check_digest(&state.pbs.users)?;
    let (user, name) = (call.given("userid"), call.given("token-name"));
    let removed = state.pbs.users.get_mut(user).and_then(|user| user.tokens.remove(name));
    demand!(removed.is_some(), "token '{name}' of user '{user}' does not exist.");
    state.pbs.revoke(&named(call));
    Ok(Value::Null)
}
