//! The server under `--http`, and a client of it that shares no code with it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::Call;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use super::Site;
use crate::client::{body, params};

pub(super) struct Service {
    pub process: Child,
    pub url: String,
    http: reqwest::Client,
}

/// In these tests a client's key is its name.
pub(super) fn section(name: &str) -> String {
    format!(
        "[client.{name}]\nkey_sha256 = '{}'",
        hex::encode(ring::digest::digest(&ring::digest::SHA256, name.as_bytes()))
    )
}

impl Service {
    pub(super) async fn start(site: &Site) -> Result<Self> {
        Self::trusting(site, rustls::RootCertStore::empty()).await
    }

    #[expect(deprecated, reason = "the provider that the server uses")]
    pub(super) async fn trusting(site: &Site, roots: rustls::RootCertStore) -> Result<Self> {
        let mut process = site.server().args(["--http", "0"]).spawn()?;
        let mut line = String::new();
        BufReader::new(process.stderr.as_mut().context("no pipe")?).read_line(&mut line).await?;
        let url = line.trim().strip_prefix("proxmox-mcp: serving ").context(line.clone())?.to_owned();
        let tls =
            rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
        Ok(Self {
            process,
            url,
            http: reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build()?,
        })
    }

    pub(super) fn post(&self, key: &str, body: impl ToString) -> RequestBuilder {
        let request = self.http.post(&self.url).bearer_auth(key).body(body.to_string());
        request
            .header("Content-Type", "application/json")
            .header("Accept", "application/json, text/event-stream")
    }

    /// A request without any header but the key.
    pub(super) fn bare(&self, method: reqwest::Method, key: &str) -> RequestBuilder {
        self.http.request(method, &self.url).bearer_auth(key)
    }

    pub(super) fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(self.url.replace("/mcp", path))
    }

    /// A request of revision 2026-07-28, which needs no session.
    pub(super) fn stateless(&self, key: &str, method: &str, mut params: Value) -> RequestBuilder {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} },
            "io.modelcontextprotocol/clientInfo": { "name": "proof", "version": "1" },
        });
        let request =
            self.post(key, json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        let request = request.header("MCP-Protocol-Version", "2026-07-28").header("Mcp-Method", method);
        params["name"].as_str().into_iter().fold(request, |request, name| request.header("Mcp-Name", name))
    }

    pub(super) async fn request(&self, key: &str, method: &str, params: Value) -> Result<Value> {
        result(self.stateless(key, method, params).send().await?).await
    }

    pub(super) async fn call(&self, key: &str, call: &Call) -> Result<Value> {
        body(&self.request(key, "tools/call", params(call)).await?)
    }

    /// Makes the older handshake, and gives the session's id.
    pub(super) async fn open_session(&self, key: &str) -> Result<String> {
        self.open_session_under("2025-06-18", key).await
    }

    pub(super) async fn open_session_under(&self, revision: &str, key: &str) -> Result<String> {
        let opening = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": { "name": "proof", "version": "1" } });
        let response = self
            .post(key, json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": opening }))
            .send()
            .await?;
        let session = response.headers().get("mcp-session-id").context("no session")?.to_str()?.to_owned();
        result(response).await?;
        let ready = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
        self.post(key, ready).header("Mcp-Session-Id", &session).send().await?.error_for_status()?;
        Ok(session)
    }

    pub(super) async fn call_in(&self, session: &str, key: &str, call: &Call) -> Result<Response> {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params(call) });
        Ok(self.post(key, message).header("Mcp-Session-Id", session).send().await?)
    }
}

/// From a JSON body, or from the last event of a stream.
pub(super) async fn result(response: Response) -> Result<Value> {
    let text = response.text().await?;
    let json = text.lines().rev().find_map(|line| line.strip_prefix("data: ")).unwrap_or(&text);
    let mut message: Value = serde_json::from_str(json).context(text.clone())?;
    ensure!(message.get("result").is_some(), "{message}");
    Ok(message["result"].take())
}

/// The parameters of `call` with a yes to the question in `asked`.
pub(super) fn answering(call: &Call, asked: &Value) -> Value {
    let mut params = params(call);
    params["requestState"] = asked["requestState"].clone();
    params["inputResponses"] = json!({ "approval": { "action": "accept", "content": { "approve": true } } });
    params
}
