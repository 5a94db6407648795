//! One request from arrival to reply: the clock, the journal, authentication and faults.

use std::io::Write as _;
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use serde_json::{Map, Value, json};

use super::login::authenticate;
use super::reply::{JSON, Reply};
use super::request::{Incoming, pairs};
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
    let Incoming { method, path, params, .. } = &incoming;
    let matched = api::find(method, path).filter(|_| incoming.in_api);
    let wants_apidoc = method == "GET" && path == apidoc::PATH && !incoming.in_api;
    let route = matched.as_ref().map(|matched| matched.route.path).or(wants_apidoc.then_some(apidoc::PATH));
    let schema = shared.options.api_schema.as_ref().filter(|_| incoming.in_api);
    let refusal = schema.and_then(|schema| schema.check(method, path, params).err());
    let arrival = Arrival {
        pbs: false,
        method,
        path,
        route,
        params,
        schema_refusal: refusal.as_ref().map(ToString::to_string),
        accepts_gzip: incoming.accepts_gzip,
    };
    let outcome = handle(shared, &arrival, |state| {
        if wants_apidoc {
            let script = match &shared.options.api_schema {
                Some(schema) => schema.script(),
                None => apidoc::script(state.version),
            };
            return Err(Reply::script(script));
        }
        let who = authenticate(state, &Signer(&shared.fingerprint), &incoming).map_err(Reply::error)?;
        incoming.objection.clone().map_or(Ok(()), Err)?;
        let asked = Asked {
            who,
            params,
            schema_refusal: refusal.as_ref(),
            fingerprint: &shared.fingerprint,
            upload: incoming.upload.as_ref(),
        };
        dispatch(state, &incoming, matched, asked).map_err(Reply::error)
    });
    outcome.deliver().await
}

/// What the journal and the faults need to know of a request, to a node or to the backup server.
pub(super) struct Arrival<'a> {
    pub pbs: bool,
    pub method: &'a str,
    pub path: &'a str,
    pub route: Option<&'static str>,
    pub params: &'a Map<String, Value>,
    pub schema_refusal: Option<String>,
    pub accepts_gzip: bool,
}

pub(super) struct Outcome {
    /// `None` if a fault kept the request from Proxmox.
    reply: Option<Reply>,
    fault: Option<Fault>,
    now: Time,
    delay: Duration,
    accepts_gzip: bool,
}

impl Outcome {
    pub(super) async fn deliver(self) -> Option<Response> {
        pause(self.delay).await;
        let reply = match self.fault {
            Some(fault) => spoil(self.reply, &fault).await?,
            None => self.reply?,
        };
        Some(reply.into_response(self.now, self.accepts_gzip))
    }
}

/// `answer` gives the JSON of a success, and any other reply as its `Err`.
pub(super) fn handle(
    shared: &Shared,
    arrival: &Arrival<'_>,
    answer: impl FnOnce(&mut State) -> Result<Value, Reply>,
) -> Outcome {
    let Arrival { pbs, method, path, route, params, accepts_gzip, .. } = *arrival;
    let mut state = shared.state();
    state.tick();
    let named = if pbs { format!("PBS {method}") } else { method.to_owned() };
    let [overlay, task_fault, fault] =
        [Stage::State, Stage::Task, Stage::Wire].map(|stage| shared.faults().fire(stage, &named, path));
    let faulted = overlay.is_some() || task_fault.is_some() || fault.is_some();
    let (overlay_before, overlay_after) = match overlay {
        Some(Fault { handled: true, state, .. }) => (None, state),
        other => (other.and_then(|fault| fault.state), None),
    };
    let merged = state.merge_live(overlay_before.unwrap_or_default());
    let bad_overlay = |mistake| Reply::plain(500, &format!("fake-pve: bad overlay in a fault: {mistake}"));

    let handled = fault.as_ref().is_none_or(Fault::lets_through);
    let answer = handled.then(|| {
        merged.map_err(bad_overlay)?;
        state.steer_next_task(task_fault.as_ref().and_then(Fault::course));
        let envelope = answer(&mut state);
        state.steer_next_task(None);
        if let Some(overlay) = overlay_after {
            state.merge_live(overlay).map_err(bad_overlay)?;
        }
        envelope
    });
    let status = match &answer {
        Some(answer) => answer.as_ref().map_or_else(|refusal| refusal.status, |_| 200),
        None => fault.as_ref().and_then(chosen_reply).map_or(0, |reply| reply.status),
    };
    state.journal.requests.push(journal::Request {
        pbs,
        method: method.to_owned(),
        path: path.to_owned(),
        route,
        params: pairs(params),
        status,
        handled,
        faulted,
        schema_refusal: arrival.schema_refusal.clone(),
    });
    let login_delay =
        if status == 401 && state.settings.auth_delay { FAILED_LOGIN_DELAY } else { Duration::ZERO };
    let now = state.now;
    // A long list is written out while others use the state.
    drop(state);
    if shared.options.log_requests {
        log(arrival, status);
    }
    let reply = answer.map(|answer| answer.map_or_else(|refusal| refusal, |envelope| Reply::json(&envelope)));
    Outcome { reply, fault, now, delay: shared.options.latency + login_delay, accepts_gzip }
}

/// One line of JSON on standard error. Whoever closed that wants no log.
fn log(arrival: &Arrival<'_>, status: u16) {
    let mut params = arrival.params.clone();
    params
        .iter_mut()
        .filter(|(name, _)| name.ends_with("password"))
        .for_each(|(_, value)| *value = "***".into());
    let mut line =
        json!({ "method": arrival.method, "path": arrival.path, "params": params, "status": status });
    if arrival.pbs {
        line["pbs"] = true.into();
    }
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
    Some(Reply { status, reason, content_type, body: body.into(), streamed_zeros: None, cut: false })
}

/// Even a sleep of no time would wait for the timer's next millisecond.
async fn pause(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}
