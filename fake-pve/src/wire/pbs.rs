//! Reads and answers a request the way Proxmox Backup Server's HTTP server does.

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderName, header};
use axum::response::Response;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::exchange::{self, Arrival};
use super::reply::{JSON, Reply};
use crate::api::pbs::{self, Answer, Matched, Sent, catalogue, is_user_or_token};
use crate::emulator::Shared;
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::pbs::{demand, refusal};

const MAX_BODY: usize = 512 << 10;
/// An oversized body is still read up to here, so that its sender gets to see the refusal.
const MAX_DRAINED: usize = 16 << 20;

/// `None` asks to close the connection without a reply.
pub(super) async fn exchange(shared: &Shared, request: Request) -> Option<Response> {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, MAX_DRAINED).await.ok()?;
    let method = head.method.as_str();
    let whole_path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let api_path =
        whole_path.strip_prefix("/api2/json").filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let matched = api_path.and_then(|path| pbs::find(method, path));
    let wants_apidoc = method == "GET" && whole_path == catalogue::APIDOC;
    let sent = read_params(&head, &body, matched.as_ref().is_some_and(|matched| matched.route.ignores_body));
    let schema = shared.options.pbs_schema.as_ref();
    let schema_refusal = match (schema, api_path, &sent) {
        (Some(schema), Some(path), Ok(sent)) => schema.refusal(method, path, sent),
        _ => None,
    };
    let route = matched.as_ref().map(|matched| matched.route).map(|route| route.path.as_str());
    let arrival = Arrival {
        pbs: true,
        method,
        path: api_path.unwrap_or(&whole_path),
        route: route.or(wants_apidoc.then_some(catalogue::APIDOC)),
        params: &sent.as_ref().map(as_object).unwrap_or_default(),
        schema_refusal: schema_refusal.clone(),
        accepts_gzip: text(&head, header::ACCEPT_ENCODING).contains("gzip"),
    };
    let outcome = exchange::handle(shared, &arrival, |state| {
        if wants_apidoc {
            return Err(Reply::script(
                &schema.map_or_else(|| catalogue::script().to_owned(), |schema| schema.script()),
            ));
        }
        let needs_login = matched.as_ref().is_none_or(|matched| matched.route.needs_login());
        let who = if needs_login { authenticate(state, &head)? } else { "" };
        let not_found = || ApiError::new(404, format!("Path '{whole_path}' not found."));
        let answer = matched.as_ref().ok_or_else(not_found).and_then(|matched| {
            matched.permit(state, who)?;
            let sent = sent?;
            schema_refusal.map_or(Ok(()), |text| Err(refusal(text)))?;
            dispatch(state, shared, matched, who, &sent)
        });
        match answer {
            Ok(Answer::Json(envelope)) => Ok(envelope),
            Ok(Answer::File(content_type, body)) => Err(reply(200, Some(content_type), body)),
            // The text is labelled as JSON all the same.
            Err(error) => Err(reply(error.status, Some(JSON), error.message.into())),
        }
    });
    let mut response = outcome.deliver().await?;
    response.headers_mut().remove(header::SERVER);
    Some(response)
}

fn dispatch(
    state: &mut State,
    shared: &Shared,
    matched: &Matched,
    who: &str,
    sent: &Sent,
) -> ApiResult<Answer> {
    let certificate = shared.pbs.as_ref().map(|pbs| pbs.certificate.clone()).unwrap_or_default();
    if matched.route.method == "GET" {
        return matched.answer(state, who, sent, &certificate);
    }
    state.transact(|state| matched.answer(state, who, sent, &certificate))
}

fn reply(status: u16, content_type: Option<&'static str>, body: Vec<u8>) -> Reply {
    Reply { status, content_type, body, ..Reply::json(&Value::Null) }
}

/// Gives the token's id.
fn authenticate<'a>(state: &State, head: &'a Parts) -> Result<&'a str, Reply> {
    let failed = |reason: &str| reply(401, None, format!("authentication failed - {reason}").into());
    let token = text(head, header::AUTHORIZATION)
        .strip_prefix("PBSAPIToken")
        .and_then(|rest| rest.strip_prefix(['=', ' ']));
    let token = token.ok_or_else(|| failed("no authentication credentials provided."))?;
    let (id, secret) = token.split_once(':').unwrap_or((token, ""));
    if !id.contains('!') || !is_user_or_token(id) {
        return Err(failed("invalid token name"));
    }
    state.pbs.log_in(id, &percent_decode_str(secret).decode_utf8_lossy(), state.now).map_err(failed)?;
    Ok(id)
}

fn read_params(head: &Parts, body: &[u8], ignores_body: bool) -> ApiResult<Sent> {
    let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned();
    let query = query.filter(|(key, _)| key != "_dc");
    if ignores_body {
        return Ok(Sent::Form(query.collect()));
    }
    demand!(body.len() < MAX_BODY, "Request body too large");
    match text(head, header::CONTENT_TYPE).split(';').next().unwrap_or_default() {
        "" | "application/x-www-form-urlencoded" => {
            Ok(Sent::Form(form_urlencoded::parse(body).into_owned().chain(query).collect()))
        }
        "application/json" if body.is_empty() => Ok(Sent::Json(serde_json::Map::new())),
        "application/json" => {
            serde_json::from_slice(body).map(Sent::Json).map_err(|cause| refusal(cause.to_string()))
        }
        other => Err(refusal(format!("unsupported content type Ok({other:?})"))),
    }
}

/// The parameters that PBS reads, as the journal takes them. A repeated key makes an array.
fn as_object(sent: &Sent) -> serde_json::Map<String, Value> {
    match sent {
        Sent::Json(body) => body.clone(),
        Sent::Form(pairs) => super::request::gather(pairs.iter().cloned()),
    }
}

fn text(head: &Parts, name: HeaderName) -> &str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
