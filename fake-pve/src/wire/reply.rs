//! Writes a reply the way Proxmox's HTTP server does.

use std::io::{self, Write as _};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt as _, stream};
use hyper::ext::ReasonPhrase;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::state::values::Time;

pub(super) const JSON: &str = "application/json;charset=UTF-8";
const COMPRESSED_ABOVE: usize = 1024;

#[derive(Clone)]
pub(super) struct Reply {
    pub status: u16,
    /// The usual one for the status unless given.
    pub reason: Option<String>,
    pub content_type: Option<&'static str>,
    pub body: Vec<u8>,
    /// For a file that is streamed without a length: the number of zero bytes that follow `body`.
    pub streamed_zeros: Option<u64>,
    /// The connection breaks halfway through the body.
    pub cut: bool,
}

impl Reply {
    /// The envelope as JSON, or the file in it if its `data` is from [`crate::api::as_download`].
    pub(super) fn json(envelope: &Value) -> Self {
        let file = &envelope["data"]["download"];
        let (content_type, body) = match (file["text"].as_str(), file["base64"].as_str()) {
            (Some(text), _) => ("text/plain", text.into()),
            (_, Some(bytes)) => {
                ("application/octet-stream", BASE64_STANDARD.decode(bytes).unwrap_or_default())
            }
            _ => (JSON, serde_json::to_vec(envelope).unwrap_or_default()),
        };
        let streamed_zeros = file["zeros"].as_u64();
        Self { status: 200, reason: None, content_type: Some(content_type), body, streamed_zeros, cut: false }
    }

    pub(super) fn script(text: &str) -> Self {
        Self { content_type: Some("application/javascript"), body: text.into(), ..Self::json(&Value::Null) }
    }

    /// An error of the HTTP layer.
    pub(super) fn plain(status: u16, text: &str) -> Self {
        Self {
            status,
            reason: Some(text.into()),
            content_type: None,
            body: text.into(),
            streamed_zeros: None,
            cut: false,
        }
    }

    pub(super) fn error(error: ApiError) -> Self {
        let ApiError { status, message, errors } = error;
        let reason = message.lines().next().unwrap_or_default();
        // A failed login or hop is told in the status line alone.
        if matches!(status, 401 | 595..=599) {
            return Self { body: Vec::new(), ..Self::plain(status, reason) };
        }
        let mut envelope = json!({ "data": null, "message": format!("{message}\n") });
        if !errors.is_empty() {
            envelope["errors"] = json!(errors);
        }
        Self { status, reason: Some(reason.into()), ..Self::json(&envelope) }
    }

    pub(super) fn into_response(self, now: Time, accepts_gzip: bool) -> Response {
        let is_compressed =
            accepts_gzip && self.body.len() > COMPRESSED_ABOVE && self.streamed_zeros.is_none();
        let compressed = is_compressed.then(|| gzip(&self.body).ok()).flatten();
        let mut response = Response::new(Body::empty());
        *response.status_mut() =
            StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let reason = self.reason.map(|reason| reason.replace(char::is_control, " "));
        if let Some(reason) = reason.and_then(|reason| ReasonPhrase::try_from(reason).ok()) {
            response.extensions_mut().insert(reason);
        }
        let headers = response.headers_mut();
        headers.insert(header::SERVER, HeaderValue::from_static("pve-api-daemon/3.0"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=0"));
        if let Ok(date) = now.format("%a, %d %b %Y %H:%M:%S GMT").parse() {
            headers.insert(header::DATE, date);
        }
        if let Some(content_type) = self.content_type {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        }
        if compressed.is_some() {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let body = compressed.unwrap_or(self.body);
        if let Some(zeros) = self.streamed_zeros.filter(|_| !self.cut) {
            *response.body_mut() = followed_by_zeros(body, zeros);
            return response;
        }
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        *response.body_mut() = if self.cut { first_half(body) } else { body.into() };
        response
    }
}

fn gzip(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body)?;
    encoder.finish()
}

fn followed_by_zeros(body: Vec<u8>, zeros: u64) -> Body {
    const PIECE: usize = 64 << 10;
    let pieces =
        (0..zeros).step_by(PIECE).map(move |sent| vec![0; (zeros - sent).min(PIECE as u64) as usize]);
    Body::from_stream(stream::iter(std::iter::once(body).chain(pieces).map(Ok::<_, io::Error>)))
}

fn first_half(mut body: Vec<u8>) -> Body {
    body.truncate(body.len() / 2);
    let breakage = stream::once(async {
        // The pause makes hyper flush the first half.
        tokio::time::sleep(Duration::from_millis(1)).await;
        Err(io::Error::from(io::ErrorKind::ConnectionAborted))
    });
    Body::from_stream(stream::iter([Ok(body)]).chain(breakage))
}
