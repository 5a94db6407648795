//! A VM's console: the proxy that Proxmox opens for one connection, and the WebSocket that leads to it.

use serde_json::Value;

use crate::api::param::{flag, int, text};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::console::{Keyboard, Proxy, keysym_of};
use crate::state::guest::Power;
use crate::state::tickets::Signer;
use crate::state::values::Version;

pub(crate) const ROUTES: &[Route] = &[
    Route::post("/nodes/{node}/qemu/{vmid}/vncproxy", open_proxy)
        .needs_on_guest("VM.Console")
        .unproxied()
        .params(&[flag("websocket"), flag("generate-password")]),
    Route::get("/nodes/{node}/qemu/{vmid}/vncwebsocket", check_ticket)
        .needs_on_guest("VM.Console")
        .unproxied()
        .params(&[int("port").range(5900, 5999).required(), text("vncticket").max_len(512).required()]),
    Route::put("/nodes/{node}/qemu/{vmid}/sendkey", send_key)
        .needs_on_guest("VM.Console")
        .params(&[text("key").required(), flag("skiplock")]),
];

/// `key` is as QEMU's monitor takes it: the names of keys that are held together, such as `shift-a`.
fn send_key(state: &mut State, call: &Call) -> ApiResult {
    call.refuse_root_options(&["skiplock"])?;
    let at = call.guest();
    ensure!(state.guest(&at)?.is_running(), "{at} not running");
    let (mut keyboard, mut typed) = (Keyboard::default(), String::new());
    let has_shift = call.given("key").split('-').any(|name| name.starts_with("shift"));
    for name in call.given("key").split('-') {
        let keysym = keysym_of(name).ok_or_else(|| ApiError::failed(format!("invalid parameter: {name}")))?;
        // The monitor presses keys, so Shift alone decides a letter's case.
        let capital = u8::try_from(keysym).ok().filter(|_| has_shift).map(|key| key.to_ascii_uppercase());
        typed.extend(keyboard.event(capital.map_or(keysym, u32::from), true));
    }
    let guest = state.guest_mut(&at)?;
    if guest.status == Power::Running {
        guest.type_text(&typed);
    }
    Ok(Value::Null)
}

/// It succeeds for a stopped VM too. Only the connection then fails.
fn open_proxy(state: &mut State, call: &Call) -> ApiResult {
    let at = call.guest();
    let real_password = state.guest(&at)?.vnc.as_ref().map(|vnc| vnc.password.clone());
    let port = state.consoles.next_port();
    let signer = Signer(&call.fingerprint);
    let mut ticket = signer.vnc_ticket(&call.who, at.vmid, port);
    let generated = real_password.unwrap_or_else(|| signer.vnc_password(port));
    let password = (state.version == Version::V9 || call.flag("generate-password")).then_some(generated);
    // Clients that know only the ticket use its first eight bytes as the password.
    if let (Version::V9, Some(password)) = (state.version, &password) {
        ticket = format!("{password}:{ticket}");
    }
    let proxy = Proxy {
        guest: at.clone(),
        who: call.who.clone(),
        password: password.clone().unwrap_or_else(|| ticket.clone()),
        ticket: ticket.clone(),
        // Without this parameter, version 9's proxy speaks TLS, which the WebSocket does not.
        is_plain: state.version == Version::V8 || call.flag("websocket"),
    };
    state.consoles.open.insert(port, proxy);
    let upid = state.spawn(call.worker("vncproxy", at.vmid), move |state, _| {
        ensure!(state.guest(&at)?.is_running(), "Failed to run vncproxy.");
        Ok(())
    });
    let cert = &state.certificates.authority.pem;
    Ok(
        row! { "user": call.who, "ticket": ticket, "password": password, "port": port.to_string(), "upid": upid, "cert": cert },
    )
}

fn check_ticket(state: &mut State, call: &Call) -> ApiResult {
    let proxy = call.number("port").and_then(|port| state.consoles.open.get(&port));
    let is_valid = proxy.is_some_and(|proxy| {
        proxy.ticket == call.given("vncticket") && proxy.who == call.who && proxy.guest.vmid == call.vmid()
    });
    if !is_valid {
        return Err(ApiError::new(401, "permission denied - invalid PVEVNC ticket"));
    }
    state.guest(&call.guest())?;
    Ok(row! { "port": call.given("port") })
}
