//! One client's MCP service. Before revision 2026-07-28 a client opens sessions, and many never close theirs.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::join_all;
use http_body_util::Full;
use hyper::{HeaderMap, Method, Request, StatusCode, body::Bytes, http::request::Parts};
use parking_lot::Mutex;
use rmcp::{
    RoleServer,
    model::ClientJsonRpcMessage,
    service::RequestContext,
    transport::streamable_http_server::{
        SessionId, SessionManager, StreamableHttpServerConfig, StreamableHttpService,
        session::local::LocalSessionManager,
    },
};
use serde_json::{Value, json, value::RawValue};
use tokio_util::sync::CancellationToken;

use super::{
    routes::{Response, last_word},
    streams,
};
use crate::{
    engine::Engines,
    mcp::{
        handler::Handler,
        limits::{self, LARGEST_MESSAGE},
    },
};

/// One more closes the one that was used longest ago.
const MOST_SESSIONS: usize = 128;
const IDLE_LIMIT: Duration = Duration::from_secs(12 * 3600);
const LARGEST_BATCH: usize = 256;

pub(super) struct Sessions {
    service: StreamableHttpService<Handler, LocalSessionManager>,
    manager: Arc<LocalSessionManager>,
    /// The one used last comes last.
    by_use: Mutex<VecDeque<Session>>,
}

#[derive(Clone)]
struct Session {
    id: SessionId,
    /// Only revision 2025-03-26 has batches.
    takes_batches: bool,
    ended: CancellationToken,
}

/// Goes with each request of a session, and is cancelled when the session is closed.
#[derive(Clone)]
pub(in crate::mcp) struct SessionEnd(pub CancellationToken);

impl SessionEnd {
    pub(in crate::mcp) fn of(context: &RequestContext<RoleServer>) -> Option<Self> {
        context.extensions.get::<Parts>()?.extensions.get::<Self>().cloned()
    }
}

impl Sessions {
    /// A request's `Host` must be one of `hosts`, and so must its `Origin` if it has one.
    pub(super) fn new(engines: Engines, hosts: &[String]) -> Self {
        let origins =
            hosts.iter().flat_map(|host| ["http", "https"].map(|scheme| format!("{scheme}://{host}:*")));
        let config = StreamableHttpServerConfig::default()
            .with_allowed_hosts(hosts)
            .with_allowed_origins(origins)
            .with_json_response(true)
            .with_max_request_body_bytes(LARGEST_MESSAGE);
        let mut manager = LocalSessionManager::default();
        manager.session_config.keep_alive = Some(IDLE_LIMIT);
        let manager = Arc::new(manager);
        let service =
            StreamableHttpService::new(move || Ok(Handler(engines.clone())), manager.clone(), config);
        Self { service, manager, by_use: Mutex::default() }
    }

    pub(super) async fn answer(&self, mut head: Parts, body: Bytes) -> Response {
        let named = session_in(&head.headers);
        let session = self.by_use.lock().iter().find(|session| Some(&session.id) == named.as_ref()).cloned();
        if let Some(session) = &session {
            head.extensions.insert(SessionEnd(session.ended.clone()));
        }
        let is_closing = head.method == Method::DELETE;
        let is_batch = head.method == Method::POST && body.trim_ascii_start().starts_with(b"[");
        let mut response = if is_batch {
            self.answer_batch(head, &body, session.as_ref()).await
        } else if named.is_none()
            && head.headers.get("mcp-method").is_some_and(|method| method == "tools/call")
        {
            let (service, request) = (self.service.clone(), Request::from_parts(head, Full::new(body)));
            return streams::opened_early(async move { service.handle(request).await }).await;
        } else {
            self.service.handle(Request::from_parts(head, Full::new(body.clone()))).await
        };
        // The official Python client takes rmcp's 202 for a failure, and warns of it.
        if is_closing && response.status() == StatusCode::ACCEPTED {
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        let used = session.or_else(|| Some(Session::opened(session_in(response.headers())?, &body)));
        if let Some(used) = used.filter(|_| response.status().is_success())
            && let Some(closed) = self.note_use(used, is_closing)
        {
            closed.ended.cancel();
            let _ = self.manager.close_session(&closed.id).await;
        }
        response
    }

    /// Gives a session that has to go.
    fn note_use(&self, session: Session, is_closing: bool) -> Option<Session> {
        let mut by_use = self.by_use.lock();
        by_use.retain(|other| other.id != session.id);
        if is_closing || session.ended.is_cancelled() {
            return Some(session);
        }
        by_use.push_back(session);
        if by_use.len() > MOST_SESSIONS { by_use.pop_front() } else { None }
    }

    /// The library takes one message a request, so each is handed over by itself and their replies share one stream.
    async fn answer_batch(&self, head: Parts, body: &[u8], session: Option<&Session>) -> Response {
        let refusal = |why: &str| json!({ "jsonrpc": "2.0", "id": null, "error": limits::invalid(why) });
        let messages = match (session, serde_json::from_slice::<Vec<&RawValue>>(body)) {
            (None, _) if session_in(&head.headers).is_some() => {
                return last_word(StatusCode::NOT_FOUND, &refusal("names a session that has ended"));
            }
            (Some(Session { takes_batches: true, .. }), Ok(messages))
                if (1..=LARGEST_BATCH).contains(&messages.len()) =>
            {
                messages
            }
            _ => {
                let why =
                    format!("is not a batch of 1 to {LARGEST_BATCH} messages in a session of MCP 2025-03-26");
                return last_word(StatusCode::BAD_REQUEST, &refusal(&why));
            }
        };
        let (mut responses, mut refusals) = (Vec::new(), Vec::new());
        for message in messages {
            if serde_json::from_str::<ClientJsonRpcMessage>(message.get()).is_err() {
                let mut refusal = refusal("is not an MCP message");
                refusal["id"] =
                    serde_json::from_str::<Value>(message.get()).unwrap_or_default()["id"].clone();
                refusals.push(refusal.to_string());
                continue;
            }
            let request = Request::from_parts(head.clone(), Full::new(Bytes::from(message.get().to_owned())));
            let response = self.service.handle(request).await;
            // What is wrong with the headers is wrong for every message.
            if responses.is_empty() && !response.status().is_success() {
                return response;
            }
            responses.push(response);
        }
        if refusals.is_empty() && responses.iter().all(|response| response.status() == StatusCode::ACCEPTED) {
            return responses.swap_remove(0);
        }
        streams::event_stream(|events| async move {
            for refusal in refusals {
                streams::send_message(refusal.as_bytes(), &events).await;
            }
            let passing: Vec<_> =
                responses.into_iter().map(|response| streams::pass_on(response, &events)).collect();
            join_all(passing).await;
        })
    }
}

impl Session {
    /// The server agrees to any revision that it knows, so the `initialize` request tells which one holds.
    fn opened(id: SessionId, initialize: &[u8]) -> Self {
        let request = serde_json::from_slice::<Value>(initialize).unwrap_or_default();
        let takes_batches = request["params"]["protocolVersion"] == "2025-03-26";
        Self { id, takes_batches, ended: CancellationToken::new() }
    }
}

fn session_in(headers: &HeaderMap) -> Option<SessionId> {
    Some(headers.get("mcp-session-id")?.to_str().ok()?.into())
}
