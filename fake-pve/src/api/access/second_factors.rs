//! Users' second factors. All types are listed, but only one-time passwords (TOTP) can be added and used.

use jiff::Timestamp;
use ring::hmac;
use serde_json::Value;

use super::{USERID, reaches, require_over_user};
use crate::api::param::{Param, choice, flag, text};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::access::{ROOT, User, derived_uuid};
use crate::state::values::Props;

const ENTRY: &str = "/access/tfa/{userid}/{id}";
const PASSWORD: Param = text("password").min_len(5).max_len(64);
const DESCRIPTION: Param = text("description").max_len(255);
const MAY_SEE: &str = "User.Modify|Sys.Audit";

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/access/tfa", list_all),
    Route::get("/access/tfa/{userid}", list).params(&[USERID]),
    Route::post("/access/tfa/{userid}", add).params(&[
        USERID,
        choice("type", "totp u2f webauthn recovery yubico").required(),
        DESCRIPTION,
        PASSWORD,
        text("totp"),
        text("value"),
        text("challenge"),
    ]),
    Route::get(ENTRY, read).params(&[USERID]),
    Route::put(ENTRY, update).params(&[USERID, DESCRIPTION, PASSWORD, flag("enable")]),
    Route::delete(ENTRY, delete).params(&[USERID, PASSWORD]),
];

fn list_all(state: &mut State, call: &Call) -> ApiResult {
    let users = state.users.iter().filter(|(id, user)| {
        !user.second_factors.is_empty() && (**id == call.who || reaches(state, call, user, MAY_SEE))
    });
    Ok(users.map(|(id, user)| row! { "userid": id, "entries": rows(user) }).collect())
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    Ok(rows(owner(state, call, MAY_SEE)?))
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("id");
    let factor = owner(state, call, MAY_SEE)?.second_factors.get(id);
    let missing = || ApiError::new(404, format!("No such tfa entry '{id}'"));
    factor.map(|factor| factor_row(id, factor)).ok_or_else(missing)
}

/// `totp` is an `otpauth://` URI, and `value` the code that it gives now.
fn add(state: &mut State, call: &Call) -> ApiResult {
    let now = state.now;
    let user = changeable_owner(state, call)?;
    if call.given("type") != "totp" {
        return Err(ApiError::new(501, "fake-pve adds no second factor but totp"));
    }
    let query = call.given("totp").split_once('?').unwrap_or_default().1;
    let secret = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "secret");
    let (_, secret) = secret.ok_or_else(|| ApiError::failed("missing 'totp' parameter for 'totp' entry"))?;
    ensure!(is_current_code(&secret, call.given("value")), "failed to verify TOTP challenge");
    let mut factor = Props::from_iter([("type", "totp"), ("description", call.given("description"))]);
    factor.set("secret", &secret);
    factor.set("created", now.0);
    let id = derived_uuid(&format!("{} {} {}", call.given("userid"), now.0, user.second_factors.len()));
    user.second_factors.insert(id.clone(), factor);
    Ok(row! { "id": id })
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    let factor = changeable_owner(state, call)?.second_factors.get_mut(call.given("id"));
    let factor = factor.ok_or_else(|| ApiError::failed("no such entry"))?;
    for key in ["description", "enable"] {
        if let Some(value) = call.text(key) {
            factor.set(key, value);
        }
    }
    Ok(Value::Null)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    let removed = changeable_owner(state, call)?.second_factors.remove(call.given("id"));
    removed.map(|_| Value::Null).ok_or_else(|| ApiError::failed("no such entry"))
}

fn owner<'a>(state: &'a State, call: &Call, privileges: &str) -> ApiResult<&'a User> {
    match state.users.get(&call.who).filter(|_| call.who == call.given("userid")) {
        Some(own) => Ok(own),
        None => require_over_user(state, call, privileges),
    }
}

/// No token may change a second factor, and all users but root must give their own password again.
fn changeable_owner<'a>(state: &'a mut State, call: &Call) -> ApiResult<&'a mut User> {
    let id = call.given("userid");
    if call.who.contains('!') {
        let problem = format!("URI '/access/tfa/{id}' not available with API token, need proper ticket.\n");
        return Err(ApiError::forbidden(&problem));
    }
    owner(state, call, "User.Modify")?;
    if call.who != ROOT {
        if id == ROOT {
            return Err(ApiError::new(403, "Permission check failed"));
        }
        let missing = || ApiError::parameter("password", "password is required to modify user");
        ensure!(
            state.accepts_password(&call.who, call.text("password").ok_or_else(missing)?),
            "invalid credentials"
        );
    }
    state.check_quorum()?;
    state.users.get_mut(id).ok_or_else(|| ApiError::failed(format!("no such user ('{id}')")))
}

fn rows(user: &User) -> Value {
    user.second_factors.iter().map(|(id, factor)| factor_row(id, factor)).collect()
}

/// `enable` shows only when it is off.
fn factor_row(id: &str, factor: &Props) -> Value {
    row! {
        "id": id, "type": factor.text("type").unwrap_or("totp"), "enable": (!is_enabled(factor)).then_some(0),
        "description": factor.text("description").unwrap_or_default(), "created": factor.number::<i64>("created").unwrap_or(0),
    }
}

fn is_enabled(factor: &Props) -> bool {
    !factor.contains_key("enable") || factor.flag("enable")
}

pub(super) fn needs_second_factor(user: &User) -> bool {
    user.second_factors.values().any(is_enabled)
}

pub(super) fn accepts_code(user: &User, code: &str) -> bool {
    let mut enabled = user.second_factors.values().filter(|factor| is_enabled(factor));
    enabled.any(|factor| factor.text("secret").is_some_and(|secret| is_current_code(secret, code)))
}

/// By real time, since that is what a client computes its code from. The periods before and after count too.
fn is_current_code(secret: &str, code: &str) -> bool {
    let period = Timestamp::now().as_second() / 30;
    from_base32(secret)
        .is_some_and(|key| (period - 1..=period + 1).any(|period| code_for(&key, period) == code))
}

/// RFC 6238, with SHA-1 and six digits.
fn code_for(key: &[u8], period: i64) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), &period.to_be_bytes());
    let offset = tag.as_ref().last().map_or(0, |last| usize::from(last & 0xf));
    let number = tag
        .as_ref()
        .iter()
        .skip(offset)
        .take(4)
        .fold(0, |number: u32, byte| (number << 8) | u32::from(*byte));
    format!("{:06}", (number & 0x7fff_ffff) % 1_000_000)
}

fn from_base32(text: &str) -> Option<Vec<u8>> {
    let mut bits = Vec::new();
    for letter in text.trim_end_matches('=').chars() {
        let value = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567".find(letter.to_ascii_uppercase())?;
        bits.extend((0..5).rev().map(|place| u8::from((value >> place) & 1 == 1)));
    }
    Some(bits.chunks_exact(8).map(|bits| bits.iter().fold(0, |byte, bit| (byte << 1) | bit)).collect())
}
