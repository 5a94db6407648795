//! One request from arrival to reply: the clock, the journal, authentication and faults.

use std::io::Write as _;
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use serde_json::{Value, json};

use super::login::authenticate;
use super::reply::{JSON, Reply};
use super::request::Incoming;
use crate::api::{self, Asked, Matched, apidoc};
use crate::emulator::Shared;
use crate::error::{ApiError, ApiResult};
use crate::fault::{Action, Fault, Stage};
use crate::journal;
use crate::state::State;
use crate::state::tickets::Signer;
use crate::state::values::Time;

const FAILED_LOGIN_DELAY: Duration = Duration::from_secs(3);

/// `None` asks to close the connection without a reply.
pub(super) async fn exchange(shared: &Shared, request: Request) -> Option<Response> {
    let incoming = Incoming::read(request).await?;
    let Outcome { reply, fault, now, delay } = handle(shared, &incoming);
    pause(delay).await;
    let reply = match fault {
        Some(fault) => spoil(reply, &fault).await?,
        None => reply?,
    };
    Some(reply.into_response(now, incoming.accepts_gzip))
}

struct Outcome {
    /// `None` if a fault kept the request from Proxmox.
    reply: Option<Reply>,
    fault: Option<Fault>,
    now: Time,
    delay: Duration,
}

fn handle(shared: &Shared, incoming: &Incoming) -> Outcome {
    let Incoming { method, path, params, .. } = incoming;
    let mut state = shared.state();
    state.tick();
    let [overlay, task_fault, fault] =
        [Stage::State, Stage::Task, Stage::Wire].map(|stage| shared.faults().fire(stage, method, path));
    let faulted = overlay.is_some() || task_fault.is_some() || fault.is_some();
    let (overlay_before, overlay_after) = match overlay {
        Some(Fault { handled: true, state, .. }) => (None, state),
        other => (other.and_then(|fault| fault.state), None),
    };
    let merged = state.merge_live(overlay_before.unwrap_or_default());
    let bad_overlay = |mistake| Reply::plain(500, &format!("fake-pve: bad overlay in a fault: {mistake}"));
    let matched = api::find(method, path).filter(|_| incoming.in_api);
    let wants_apidoc = method == "GET" && path == apidoc::PATH && !incoming.in_api;
    let route = matched.as_ref().map(|matched| matched.route.path).or(wants_apidoc.then_some(apidoc::PATH));
    let schema = shared.options.api_schema.as_ref().filter(|_| incoming.in_api);
    let refusal = schema.and_then(|schema| schema.check(method, path, params).err());

    let handled = fault.as_ref().is_none_or(Fault::lets_through);
    // `Err` is any reply that no handler gave.
    let answer = handled.then(|| {
        merged.map_err(bad_overlay)?;
        if wants_apidoc {
            let script = match &shared.options.api_schema {
                Some(schema) => schema.script(),
                None => apidoc::script(state.version),
            };
            return Err(Reply::script(script));
        }
        let who = authenticate(&state, &Signer(&shared.fingerprint), incoming).map_err(Reply::error)?;
        incoming.objection.clone().map_or(Ok(()), Err)?;
        state.steer_next_task(task_fault.as_ref().and_then(Fault::course));
        let asked = Asked {
            who,
            params,
            schema_refusal: refusal.as_ref(),
            fingerprint: &shared.fingerprint,
            upload: incoming.upload.as_ref(),
        };
        let envelope = dispatch(&mut state, incoming, matched, asked);
        state.steer_next_task(None);
        if let Some(overlay) = overlay_after {
            state.merge_live(overlay).map_err(bad_overlay)?;
        }
        envelope.map_err(Reply::error)
    });
    let status = match &answer {
        Some(answer) => answer.as_ref().map_or_else(|refusal| refusal.status, |_| 200),
        None => fault.as_ref().and_then(chosen_reply).map_or(0, |reply| reply.status),
    };
    state.journal.requests.push(journal::Request {
        method: method.clone(),
        path: path.clone(),
        route,
        params: incoming.pairs(),
        status,
        handled,
        faulted,
        schema_refusal: refusal.map(|refusal| refusal.to_string()),
    });
    let login_delay =
        if status == 401 && state.settings.auth_delay { FAILED_LOGIN_DELAY } else { Duration::ZERO };
    let now = state.now;
    // A long list is written out while others use the state.
    drop(state);
    if shared.options.log_requests {
        log(incoming, status);
    }
    let reply = answer.map(|answer| answer.map_or_else(|refusal| refusal, |envelope| Reply::json(&envelope)));
    Outcome { reply, fault, now, delay: shared.options.latency + login_delay }
}

/// One line of JSON on standard error. Whoever closed that wants no log.
fn log(incoming: &Incoming, status: u16) {
    let mut params = incoming.params.clone();
    params
        .iter_mut()
        .filter(|(name, _)| name.ends_with("password"))
        .for_each(|(_, value)| *value = "***".into());
    let line =
        json!({ "method": incoming.method, "path": incoming.path, "params": params, "status": status });
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

fn dispatch(
    state: &mut State,
    incoming: &Incoming,
    matched: Option<Matched>,
    asked: Asked<'_>,
) -> ApiResult<Value> {
    let Some(matched) = matched.filter(|matched| matched.route.exists_in(state.version)) else {
        return Err(ApiError::new(
            501,
            format!("Method '{} {}' not implemented", incoming.method, incoming.path),
        ));
    };
    if incoming.method != "GET" {
        return state.transact(|state| matched.answer(state, asked));
    }
    let envelope = matched.answer(state, asked);
    state.commit();
    envelope
}

async fn spoil(reply: Option<Reply>, fault: &Fault) -> Option<Reply> {
    match fault.action {
        Action::Drop | Action::DropReply => None,
        Action::Hang => std::future::pending().await,
        Action::Delay => {
            pause(Duration::from_millis(fault.ms.unwrap_or(1000).into())).await;
            reply
        }
        Action::CutBody => reply.map(|reply| Reply { cut: true, ..reply }),
        Action::BadJson => reply.map(|Reply { mut body, .. }| {
            body.truncate(body.len() / 2);
            Reply { body, ..Reply::json(&Value::Null) }
        }),
        _ => chosen_reply(fault).or(reply),
    }
}

/// The reply that a `status` or `reply` fault spells out.
fn chosen_reply(fault: &Fault) -> Option<Reply> {
    let status = match fault.action {
        Action::Reply => 200,
        Action::Status => fault.status.unwrap_or(500),
        _ => return None,
    };
    let (usual_reason, usual_body) = match status {
        401 => (Some("Authentication failed!"), String::new()),
        595 => (Some("No route to host"), String::new()),
        596 => (Some("Connection timed out"), String::new()),
        502..=504 => (None, format!("<html><body><h1>{status}</h1><hr>nginx</body></html>")),
        _ => (None, json!({ "data": fault.data }).to_string()),
    };
    let body = fault.body.clone().unwrap_or(usual_body);
    let content_type = (!body.is_empty()).then(|| if body.starts_with('<') { "text/html" } else { JSON });
    let reason = fault.reason.clone().or(usual_reason.map(String::from));
    Some(Reply { status, reason, content_type, body: body.into(), cut: false })
}

/// Even a sleep of no time would wait for the timer's next millisecond.
async fn pause(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}
