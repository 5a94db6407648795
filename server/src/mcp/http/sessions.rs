//! One client's MCP service. Before revision 2026-07-28 a client opens sessions, and many never close theirs.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{HeaderMap, Method, Request, StatusCode, body::Bytes};
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::{
    SessionId, SessionManager, StreamableHttpServerConfig, StreamableHttpService,
    session::local::LocalSessionManager,
};

use super::routes::Response;
use crate::{
    engine::Engines,
    mcp::{handler::Handler, limits::LARGEST_MESSAGE},
};

/// One more closes the one that was used longest ago.
const MOST_SESSIONS: usize = 128;
const IDLE_LIMIT: Duration = Duration::from_secs(12 * 3600);

pub(super) struct Sessions {
    service: StreamableHttpService<Handler, LocalSessionManager>,
    manager: Arc<LocalSessionManager>,
    /// The one used last comes last.
    by_use: Mutex<VecDeque<SessionId>>,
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

    pub(super) async fn answer(&self, request: Request<Full<Bytes>>) -> Response {
        let (named, is_closing) = (session_in(request.headers()), request.method() == Method::DELETE);
        let mut response = self.service.handle(request).await;
        // The official Python client takes rmcp's 202 for a failure, and warns of it.
        if is_closing && response.status() == StatusCode::ACCEPTED {
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        let used = session_in(response.headers()).or(named).filter(|_| response.status().is_success());
        if let Some(surplus) = used.and_then(|session| self.note_use(session, is_closing)) {
            let _ = self.manager.close_session(&surplus).await;
        }
        response
    }

    /// Gives a session that has to go.
    fn note_use(&self, session: SessionId, is_closing: bool) -> Option<SessionId> {
        let mut by_use = self.by_use.lock();
        by_use.retain(|other| *other != session);
        by_use.extend((!is_closing).then_some(session));
        if by_use.len() > MOST_SESSIONS { by_use.pop_front() } else { None }
    }
}

fn session_in(headers: &HeaderMap) -> Option<SessionId> {
    Some(headers.get("mcp-session-id")?.to_str().ok()?.into())
}
