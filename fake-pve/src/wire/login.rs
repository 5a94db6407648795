//! Who a request comes from: an API token, or the user of a ticket.

use axum::http::{HeaderMap, header};
use percent_encoding::percent_decode_str;

use super::request::Incoming;
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::tickets::Signer;

/// What a login screen needs.
const WITHOUT_LOGIN: [(&str, &str); 3] =
    [("GET", "/access/domains"), ("GET", "/access/ticket"), ("POST", "/access/ticket")];

pub(super) enum Credential {
    /// `<id>=<secret>`
    Token(String),
    Ticket {
        ticket: String,
        csrf_token: String,
    },
}

impl Credential {
    /// A cookie wins over the `Authorization` header, which may hold a ticket too.
    pub(super) fn read(headers: &HeaderMap) -> Option<Self> {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let decoded = |value: &str| percent_decode_str(value).decode_utf8_lossy().into_owned();
        let authorization = |scheme: &str| {
            text(header::AUTHORIZATION.as_str()).strip_prefix(scheme)?.strip_prefix(['=', ' '])
        };
        let mut cookies = text(header::COOKIE.as_str()).split(';');
        let cookie = cookies.find_map(|cookie| cookie.trim().strip_prefix("PVEAuthCookie="));
        match cookie.or_else(|| authorization("PVEAuthCookie")) {
            Some(ticket) => {
                Some(Self::Ticket { ticket: decoded(ticket), csrf_token: text("CSRFPreventionToken").into() })
            }
            None => authorization("PVEAPIToken").map(|token| Self::Token(decoded(token))),
        }
    }
}

/// Gives the id of the token or user, which is empty where no login is needed.
pub(super) fn authenticate<'a>(state: &State, signer: &Signer, incoming: &'a Incoming) -> ApiResult<&'a str> {
    if WITHOUT_LOGIN.contains(&(incoming.method.as_str(), incoming.path.as_str())) {
        return Ok("");
    }
    let failed = || ApiError::new(401, "Authentication failed!");
    match &incoming.credential {
        None => Err(ApiError::new(401, "No ticket")),
        Some(Credential::Token(token)) => {
            let accepted = token.rsplit_once('=').filter(|(id, secret)| state.accepts_token(id, secret));
            let accepted =
                accepted.filter(|(id, _)| !state.login.is_the_only_one || *id == state.login.token);
            accepted.map(|(id, _)| id).ok_or_else(failed)
        }
        Some(Credential::Ticket { .. }) if state.login.is_the_only_one => Err(failed()),
        Some(Credential::Ticket { ticket, csrf_token }) => {
            let user = signer.user_of(ticket).filter(|user| state.is_active_user(user)).ok_or_else(failed)?;
            // A browser's upload form cannot send a header.
            let is_exempt = incoming.method == "GET" || incoming.upload.is_some();
            if is_exempt || signer.accepts_csrf_token(user, csrf_token) {
                Ok(user)
            } else {
                Err(ApiError::new(401, "Permission denied - invalid csrf token"))
            }
        }
    }
}
