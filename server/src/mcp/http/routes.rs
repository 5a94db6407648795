//! One HTTP request: whose it is, and whether its body may be read.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{
    HeaderMap, Request, StatusCode,
    body::{Body, Bytes, Incoming},
    header::{self, HeaderValue},
};
use ring::digest::{SHA256, digest};
use rmcp::ErrorData;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    connections::{Connection, Shares},
    sessions::Sessions,
};
use crate::{
    config::http::HttpClient,
    engine::Engines,
    mcp::limits::{self, BYTES_PER_VALUE, LARGEST_MESSAGE, MOST_BYTES_IN_FLIGHT},
    outline::Outline,
};

const TIME_FOR_BODY: Duration = Duration::from_secs(30);

pub(super) type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub(super) struct Routes {
    clients: Vec<Client>,
    pub shares: Shares,
    /// For the unanswered requests of all clients. No one of them can fill it.
    room: Arc<Semaphore>,
}

/// Clients share no sessions, so that a session's id is worth nothing under another key.
struct Client {
    key_sha256: [u8; 32],
    sessions: Sessions,
    room: Arc<Semaphore>,
}

/// The room that a request takes up, in its client's and in the server's.
struct Share([OwnedSemaphorePermit; 2]);

type Refusal = (StatusCode, ErrorData);

impl Routes {
    pub(super) fn new<'a>(
        clients: impl Iterator<Item = (&'a HttpClient, Engines)>,
        hosts: &[String],
    ) -> Self {
        let clients = clients.map(|(settings, engines)| Client {
            key_sha256: settings.key_sha256,
            sessions: Sessions::new(engines, hosts),
            room: Arc::new(Semaphore::new(MOST_BYTES_IN_FLIGHT)),
        });
        let clients: Vec<_> = clients.collect();
        Self {
            shares: Shares::new(clients.len()),
            clients,
            room: Arc::new(Semaphore::new(MOST_BYTES_IN_FLIGHT * 3 / 2)),
        }
    }

    pub(super) async fn answer(&self, request: Request<Incoming>, connection: &Connection) -> Response {
        let path = request.uri().path().trim_end_matches('/');
        if path == "/health" {
            return last_word(StatusCode::OK, &json!({ "status": "ok" }));
        }
        let Some((place, client)) = self.client_of(&request) else {
            let mut response =
                refusal(StatusCode::UNAUTHORIZED, "Send a client's key as `Authorization: Bearer KEY`.");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return response;
        };
        if !connection.count_for(place) {
            let why =
                "This client holds its whole share of the server's connections. Close some, and try again.";
            return refusal(StatusCode::TOO_MANY_REQUESTS, why);
        }
        if path != "/mcp" {
            return refusal(StatusCode::NOT_FOUND, "MCP is served at /mcp.");
        }
        let (mut head, body) = request.into_parts();
        let too_slow = || {
            (StatusCode::REQUEST_TIMEOUT, limits::invalid(&format!("was not whole after {TIME_FOR_BODY:?}")))
        };
        match tokio::time::timeout(TIME_FOR_BODY, self.read(client, body))
            .await
            .unwrap_or_else(|_| Err(too_slow()))
        {
            Ok((bytes, share)) => {
                // The handler's context takes it, and so frees it however the call ends.
                head.extensions.insert(Arc::new(share));
                head.headers.remove(header::AUTHORIZATION);
                spell_out_accept(&mut head.headers);
                let names = names_in(&head.headers);
                let response = client.sessions.answer(head, bytes).await;
                if response.status() == StatusCode::FORBIDDEN { unknown_name(&names) } else { response }
            }
            Err((status, error)) => last_word(status, &json!({ "jsonrpc": "2.0", "error": error })),
        }
    }

    /// Only hashes are compared, so the time that it takes tells nothing of a key.
    fn client_of(&self, request: &Request<Incoming>) -> Option<(usize, &Client)> {
        let (scheme, key) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let hash = digest(&SHA256, key.trim().as_bytes());
        self.clients
            .iter()
            .enumerate()
            .find(|(_, client)| scheme.eq_ignore_ascii_case("bearer") && client.key_sha256 == hash.as_ref())
    }

    async fn read(&self, client: &Client, mut body: Incoming) -> Result<(Bytes, Share), Refusal> {
        let take = |bytes: usize| {
            let [own, shared] =
                [&client.room, &self.room].map(|room| room.clone().try_acquire_many_owned(bytes as u32).ok());
            own.zip(shared)
                .map(|permits| Share(permits.into()))
                .ok_or_else(|| (StatusCode::TOO_MANY_REQUESTS, limits::no_room()))
        };
        let too_large = |error| (StatusCode::PAYLOAD_TOO_LARGE, error);
        if body.size_hint().lower() > LARGEST_MESSAGE as u64 {
            return Err(too_large(limits::invalid(&format!(
                "is over the limit of {} MiB",
                LARGEST_MESSAGE >> 20
            ))));
        }
        let (mut bytes, mut outline, mut share) = (Vec::new(), Outline::default(), take(0)?);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, limits::invalid("was cut short")))?;
            let (chunk, values_before) = (frame.into_data().unwrap_or_default(), outline.values);
            outline.feed(&chunk);
            limits::check_limits(&outline).map_err(too_large)?;
            share.add(take(chunk.len() + (outline.values - values_before) * BYTES_PER_VALUE)?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.into(), share))
    }
}

impl Share {
    fn add(&mut self, more: Self) {
        self.0.iter_mut().zip(more.0).for_each(|(held, more)| held.merge(more));
    }
}

/// The MCP library looks for its two media types by name. In HTTP a wildcard covers them too, and so does a request
/// without the header (RFC 9110, section 12.5.1).
fn spell_out_accept(headers: &mut HeaderMap) {
    let lines: Vec<_> =
        headers.get_all(header::ACCEPT).iter().filter_map(|line| line.to_str().ok()).collect();
    let given = if lines.is_empty() { "*/*".to_owned() } else { lines.join(",").to_ascii_lowercase() };
    let parameters_of = |range: &str| {
        let mut entries = given.split(',').map(|entry| entry.split_once(';').unwrap_or((entry, "q=1")));
        entries.find(|(name, _)| name.trim() == range).map(|(_, parameters)| parameters)
    };
    for (name, family) in [("application/json", "application/*"), ("text/event-stream", "text/*")] {
        if parameters_of(name).is_none()
            && let Some(parameters) = parameters_of(family).or(parameters_of("*/*"))
            && let Ok(value) = HeaderValue::from_str(&format!("{name};{parameters}"))
        {
            headers.append(header::ACCEPT, value);
        }
    }
}

/// The names under which a request says that it came.
fn names_in(headers: &hyper::HeaderMap) -> [Option<HeaderValue>; 2] {
    [header::HOST, header::ORIGIN].map(|name| headers.get(name).cloned())
}

/// The library answers 403 only for these two headers, and does not know the setting that mends it.
fn unknown_name(names: &[Option<HeaderValue>; 2]) -> Response {
    let given = ["Host", "Origin"].into_iter().zip(names).filter_map(|(header, value)| {
        Some(format!(
            "{header} {}",
            crate::error::quoted(&String::from_utf8_lossy(value.as_ref()?.as_bytes()))
        ))
    });
    let why = format!(
        "This request has {}. The server answers only under its own address and the names in `http_hosts`. Its \
         operator can add a name to that key, at the top of the config file, and restart it.",
        given.collect::<Vec<_>>().join(" and ")
    );
    refusal(StatusCode::FORBIDDEN, &why)
}

fn refusal(status: StatusCode, why: &str) -> Response {
    last_word(status, &json!({ "error": why }))
}

/// A reply after which the connection closes, so that only a client with a key can keep one open.
pub(super) fn last_word(status: StatusCode, body: &Value) -> Response {
    let mut response = Response::new(Full::from(body.to_string()).boxed());
    *response.status_mut() = status;
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CONNECTION, "close")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
