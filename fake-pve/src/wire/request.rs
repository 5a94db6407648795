//! Reads a request the way Proxmox's HTTP server does.

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, Method, header};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::login::Credential;
use super::reply::Reply;
use super::upload;
use crate::api::Upload;
use crate::schema::scalar;

const MAX_BODY: usize = 512 << 10;
/// An oversized body is still read up to here, so that its sender gets to see the refusal.
const MAX_DRAINED: usize = 16 << 20;

pub(super) struct Incoming {
    pub method: String,
    /// Decoded, and without `/api2/json` if `in_api`.
    pub path: String,
    pub in_api: bool,
    pub params: Map<String, Value>,
    pub upload: Option<Upload>,
    pub credential: Option<Credential>,
    pub accepts_gzip: bool,
    /// What the HTTP layer has against it; told only to a client that is logged in.
    pub objection: Option<Reply>,
}

impl Incoming {
    /// `None` if the client went away before its body was complete.
    pub(super) async fn read(request: Request) -> Option<Self> {
        let (head, body) = request.into_parts();
        let boundary = multer::parse_boundary(text(&head.headers, header::CONTENT_TYPE)).ok();
        let content = match boundary
            .filter(|_| head.method == Method::POST && head.uri.path().ends_with("/upload"))
        {
            Some(boundary) => upload::read(body, boundary).await.map(|(params, file)| (params, Some(file))),
            None => {
                let body = axum::body::to_bytes(body, MAX_DRAINED).await.ok()?;
                body_params(&head.method, &head.headers, &body).map(|params| (params, None))
            }
        };
        let objection = content.as_ref().err().cloned();
        let (mut params, upload) = content.unwrap_or_default();
        params.extend(form_params(head.uri.query().unwrap_or_default().as_bytes()));
        params.shift_remove("_dc");

        let whole_path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let api_path =
            whole_path.strip_prefix("/api2/json").filter(|rest| rest.is_empty() || rest.starts_with('/'));
        Some(Self {
            method: head.method.to_string(),
            path: api_path.unwrap_or(&whole_path).to_owned(),
            in_api: api_path.is_some(),
            params,
            upload,
            credential: Credential::read(&head.headers),
            accepts_gzip: text(&head.headers, header::ACCEPT_ENCODING).contains("gzip"),
            objection,
        })
    }
}

/// The parameters as the journal shows them.
pub(super) fn pairs(params: &Map<String, Value>) -> Vec<(String, String)> {
    let as_text = |value: &Value| scalar(value).map_or_else(|| value.to_string(), String::from);
    let pairs = params.iter().flat_map(|(key, value)| {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values.iter().map(move |value| (key.clone(), as_text(value)))
    });
    pairs.collect()
}

fn body_params(method: &Method, headers: &HeaderMap, body: &[u8]) -> Result<Map<String, Value>, Reply> {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        return Err(Reply::plain(501, "chunked transfer encoding not supported"));
    }
    if body.is_empty() {
        return Ok(Map::new());
    }
    if !matches!(*method, Method::POST | Method::PUT) {
        return Err(Reply::plain(501, &format!("Unexpected content for method '{method}'")));
    }
    if body.len() > MAX_BODY {
        return Err(Reply::plain(501, "for data too large"));
    }
    match text(headers, header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim() {
        "" | "application/x-www-form-urlencoded" => Ok(form_params(body)),
        "application/json" => serde_json::from_slice(body)
            .map_err(|cause| Reply::plain(500, &format!("malformed JSON string: {cause}"))),
        other => Err(Reply::plain(506, &format!("upload 'Content-Type '{other}' not implemented"))),
    }
}

/// Pairs end at `;` as well as `&`, and a value ends at a second `=`.
fn form_params(form: &[u8]) -> Map<String, Value> {
    gather(form.split(|byte| matches!(byte, b'&' | b';')).filter_map(|pair| {
        let kept: Vec<_> = pair.split(|byte| *byte == b'=').take(2).collect();
        let pair = kept.join(&b'=');
        form_urlencoded::parse(&pair).into_owned().next()
    }))
}

/// A repeated key makes an array.
pub(super) fn gather(pairs: impl Iterator<Item = (String, String)>) -> Map<String, Value> {
    let mut params = Map::new();
    for (key, value) in pairs {
        match params.entry(key).or_insert(Value::Null) {
            slot @ Value::Null => *slot = value.into(),
            Value::Array(values) => values.push(value.into()),
            first => *first = Value::Array(vec![first.take(), value.into()]),
        }
    }
    params
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
