//! Second factors, and the login that needs one.

use reqwest::Method;
use ring::hmac;
use serde_json::{Value, json};

use crate::client::{Pve, column};

/// The key of RFC 6238's examples, and its Base32.
const KEY: &[u8] = b"12345678901234567890";
const SECRET: &str = "GEZDGNBVGY3TQOJQGEZDGNBVGY3TQOJQ";

fn code_at(time: i64) -> String {
    let tag =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, KEY), &(time / 30).to_be_bytes());
    let start = usize::from(tag.as_ref()[19] & 15);
    let number = u32::from_be_bytes(tag.as_ref()[start..start + 4].try_into().unwrap());
    format!("{:06}", (number & 0x7fff_ffff) % 1_000_000)
}

fn code_now() -> String {
    code_at(jiff::Timestamp::now().as_second())
}

/// The status and the `data`. `login` is an earlier reply of `/access/ticket`, or null.
fn send(pve: &Pve, login: &Value, method: Method, path: &str, params: &[(&str, &str)]) -> (u16, Value) {
    let cookie =
        format!("PVEAuthCookie={}", login["ticket"].as_str().unwrap_or_default().replace('%', "%25"));
    let headers = [
        ("Content-Type", "application/x-www-form-urlencoded"),
        ("Cookie", cookie.as_str()),
        ("CSRFPreventionToken", login["CSRFPreventionToken"].as_str().unwrap_or_default()),
    ];
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
    let (status, body) = pve.raw(method, &format!("/api2/json{path}"), &headers, form);
    (status, serde_json::from_str::<Value>(&body).unwrap_or_default()["data"].clone())
}

fn log_in(pve: &Pve, params: &[(&str, &str)]) -> (u16, Value) {
    send(pve, &Value::Null, Method::POST, "/access/ticket", &[&[("username", "root@pam")], params].concat())
}

#[test]
fn a_user_who_has_added_a_one_time_password_logs_in_only_with_its_code() {
    assert_eq!(code_at(59), "287082");
    let (pve, password) = (Pve::homelab(), ("password", "fake-pve"));
    let (_, login) = log_in(&pve, &[password]);
    let uri = format!("otpauth://totp/root?secret={SECRET}");
    let add = |code: &str| {
        let params = [("type", "totp"), ("description", "phone"), ("totp", uri.as_str()), ("value", code)];
        send(&pve, &login, Method::POST, "/access/tfa/root@pam", &params)
    };
    assert_eq!(add("12345").0, 500);
    let (_, added) = add(&code_now());

    let (_, half) = log_in(&pve, &[password]);
    assert_eq!(half["NeedTFA"], 1);
    assert_eq!(send(&pve, &half, Method::GET, "/version", &[]).0, 401);
    let answer = |code: &str| {
        log_in(
            &pve,
            &[("tfa-challenge", half["ticket"].as_str().unwrap()), ("password", &format!("totp:{code}"))],
        )
    };
    assert_eq!(answer("12345").0, 401);
    assert_eq!(send(&pve, &answer(&code_now()).1, Method::GET, "/version", &[]).0, 200);
    assert_eq!(log_in(&pve, &[password, ("otp", &code_now())]).1["NeedTFA"], Value::Null);

    let entry = format!("/access/tfa/root@pam/{}", added["id"].as_str().unwrap());
    assert_eq!(send(&pve, &login, Method::PUT, &entry, &[("enable", "0")]).0, 200);
    assert_eq!(log_in(&pve, &[password]).1["NeedTFA"], Value::Null);
    assert_eq!(send(&pve, &login, Method::DELETE, &entry, &[]).0, 200);
    assert_eq!(pve.ok("GET /access/tfa"), json!([]));
}

#[test]
fn a_token_sees_second_factors_without_their_secrets_and_changes_none() {
    let pve = Pve::with(&format!(
        "users.'ops@pve'.second_factors.phone = {{ type = 'totp', secret = '{SECRET}' }}"
    ));
    let all = pve.ok("GET /access/tfa");
    assert_eq!(column(&all, "userid"), json!(["ops@pve"]));
    assert_eq!(
        all[0]["entries"],
        json!([{ "id": "phone", "type": "totp", "description": "", "created": 0 }])
    );
    pve.refused("GET /access/tfa/ops@pve/other", 404, "No such tfa entry");
    pve.refused("DELETE /access/tfa/ops@pve/phone", 403, "need proper ticket");
}
