//! Logging in with a password, and changing one.

use serde_json::{Map, Value};

use super::second_factors::{accepts_code, needs_second_factor};
use super::{USERID, realm, require_over_user};
use crate::api::param::{flag, formatted, text};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::access::ROOT;
use crate::state::tickets::Signer;

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/access/ticket", |_, _| Ok(Value::Null)),
    Route::post("/access/ticket", log_in).params(&[
        text("username").max_len(64).required(),
        text("password").required(),
        formatted("realm", "pve-realm").max_len(32),
        text("path").max_len(64).requires("privs"),
        formatted("privs", "pve-priv-list").max_len(64).requires("path"),
        text("otp"),
        text("tfa-challenge"),
        flag("new-format"),
    ]),
    Route::put("/access/password", change_password).params(&[
        USERID,
        text("password").min_len(8).max_len(64).required(),
        text("confirmation-password").min_len(5).max_len(64),
    ]),
];

/// What a half ticket holds in place of a user: `{"totp":true}`, percent-encoded.
const CHALLENGE: &str = "!tfa!%7B%22totp%22%3Atrue%7D";

/// A ticket passes for a password, which is how clients renew one. With `path`, this only checks privileges.
fn log_in(state: &mut State, call: &Call) -> ApiResult {
    let (name, password, signer) =
        (call.given("username"), call.given("password"), Signer(&call.fingerprint));
    let user = call.text("realm").map_or_else(|| name.to_owned(), |realm| format!("{name}@{realm}"));
    let has_ticket = signer.user_of(password) == Some(user.as_str());
    let guarded = state.users.get(&user).filter(|account| needs_second_factor(account) && !has_ticket);
    let is_code =
        |code: Option<&str>| guarded.zip(code).is_some_and(|(account, code)| accepts_code(account, code));
    // A half ticket is signed with a key of the user's own, so that it passes for nothing else.
    let half_key = format!("{} {user}", call.fingerprint);
    let is_known = match call.text("tfa-challenge") {
        Some(half) => {
            Signer(&half_key).user_of(half) == Some(CHALLENGE) && is_code(password.strip_prefix("totp:"))
        }
        None => has_ticket || state.accepts_password(&user, password),
    };
    let holds_all = call.list("privs").all(|privilege| state.allows(&user, call.given("path"), privilege));
    if !(is_known && holds_all && state.is_active_user(&user)) {
        return Err(ApiError::new(401, "authentication failure"));
    }
    let granted = !call.contains_key("path");
    if guarded.is_some() && !call.contains_key("tfa-challenge") && !is_code(call.text("otp")) {
        if !granted || call.contains_key("otp") {
            return Err(ApiError::new(401, "authentication failure"));
        }
        let half = Signer(&half_key).ticket(CHALLENGE);
        return Ok(
            row! { "username": user, "NeedTFA": 1, "ticket": half, "CSRFPreventionToken": signer.csrf_token(&user) },
        );
    }
    Ok(row! {
        "username": user, "cap": capabilities(state, &user),
        "ticket": granted.then(|| signer.ticket(&user)),
        "CSRFPreventionToken": granted.then(|| signer.csrf_token(&user)),
        "clustername": state.name.as_ref().filter(|_| state.allows(&user, "/", "Sys.Audit")),
    })
}

/// For each part of the web interface, the privileges that the user holds anywhere.
fn capabilities(state: &State, user: &str) -> Map<String, Value> {
    let paths = std::iter::once("/").chain(state.acl.keys().map(String::as_str));
    let held: Vec<_> = paths.flat_map(|path| state.privileges(user, path).into_keys()).collect();
    let parts = [
        ("vms", "VM Permissions"),
        ("access", "User Group Permissions"),
        ("storage", "Datastore Permissions"),
        ("nodes", "Sys Permissions"),
        ("sdn", "SDN Permissions"),
        ("dc", "Sys.Audit Sys.Modify SDN"),
        ("mapping", "Mapping Permissions"),
    ];
    let of_part = |prefixes: &str| {
        let own = held.iter().filter(|name| prefixes.split(' ').any(|prefix| name.starts_with(prefix)));
        Value::Object(own.map(|name| ((*name).to_owned(), 1.into())).collect())
    };
    parts.into_iter().map(|(part, prefixes)| (part.to_owned(), of_part(prefixes))).collect()
}

fn change_password(state: &mut State, call: &Call) -> ApiResult {
    let (id, who) = (call.given("userid"), call.who.as_str());
    if who.contains('!') {
        return Err(ApiError::forbidden(
            "URI '/access/password' not available with API token, need proper ticket.\n",
        ));
    }
    if id != who {
        state.require(who, &format!("/access/realm/{}", realm(id)), "Realm.AllocateUser")?;
        require_over_user(state, call, "User.Modify")?;
        if who != ROOT && realm(id) == "pam" {
            return Err(ApiError::new(403, "Permission check failed"));
        }
    }
    match call.text("confirmation-password") {
        _ if who == ROOT => {}
        None => {
            return Err(ApiError::parameter("confirmation-password", "password is required to modify user"));
        }
        Some(own) if state.accepts_password(who, own) => {}
        Some(_) => return Err(ApiError::failed("invalid credentials")),
    }
    state.check_quorum()?;
    if let Some(user) = state.users.get_mut(id) {
        user.password = call.get("password").cloned();
    }
    Ok(Value::Null)
}
