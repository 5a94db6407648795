//! An MCP client of the real binary. It writes JSON-RPC by hand, so it shares no code with the server.

use std::{
    collections::BTreeMap,
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::Call;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

/// Only a bound on a test that would otherwise hang.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Generation {
    /// Opens with `initialize`.
    Handshake,
    /// Revision 2026-07-28: every request says who sends it.
    Stateless,
}

pub(crate) const GENERATIONS: [Generation; 2] = [Generation::Handshake, Generation::Stateless];

pub(crate) struct Client {
    pub server: Child,
    stdin: ChildStdin,
    stdout: Lines<BufReader<ChildStdout>>,
    /// What every request carries in `_meta`.
    meta: Value,
    last_id: u64,
    /// The answer to `initialize` or `server/discover`.
    pub greeting: Value,
}

/// The server's binary with exactly these variables. Unless they say otherwise, no call becomes a job.
pub(crate) fn server(vars: &BTreeMap<String, String>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_server-under-test"));
    command
        .env_clear()
        .envs([proxmox_mcp_tests::NO_JOBS])
        .envs(vars)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command
}

impl Client {
    pub(crate) async fn connect(command: &mut Command, generation: Generation) -> Result<Self> {
        Self::connect_with(command, generation, json!({})).await
    }

    pub(crate) async fn connect_with(
        command: &mut Command,
        generation: Generation,
        capabilities: Value,
    ) -> Result<Self> {
        let mut server = command.spawn()?;
        let (stdin, stdout) = server.stdin.take().zip(server.stdout.take()).context("no pipes")?;
        let stdout = BufReader::new(stdout).lines();
        let mut client = Self { server, stdin, stdout, meta: json!({}), last_id: 0, greeting: Value::Null };
        let info = json!({ "name": "proof", "version": "1" });
        if generation == Generation::Handshake {
            let opening =
                json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": info });
            client.greeting = client.request("initialize", opening).await?;
            client.notify("notifications/initialized", json!({})).await?;
        } else {
            client.meta = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": capabilities,
                "io.modelcontextprotocol/clientInfo": info,
            });
            client.greeting = client.request("server/discover", json!({})).await?;
        }
        Ok(client)
    }

    pub(crate) async fn tools(&mut self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.request("tools/list", json!({})).await?["tools"].take())?)
    }

    /// The JSON in the result's text block.
    pub(crate) async fn call(&mut self, call: &Call) -> Result<Value> {
        body(&self.request("tools/call", params(call)).await?)
    }

    pub(crate) async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let id = self.begin(method, params).await?;
        self.result(id).await
    }

    /// Sends a request and returns its id.
    pub(crate) async fn begin(&mut self, method: &str, mut params: Value) -> Result<u64> {
        for (key, value) in self.meta.as_object().into_iter().flatten() {
            params["_meta"][key] = value.clone();
        }
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params })).await?;
        Ok(self.last_id)
    }

    /// The result of request `id`, which must be the next message other than a notification.
    pub(crate) async fn result(&mut self, id: u64) -> Result<Value> {
        loop {
            let mut message = self.receive().await?;
            if message.get("id").is_some() {
                ensure!(
                    message["id"] == id && message.get("result").is_some(),
                    "not the result of {id}: {message}"
                );
                return Ok(message["result"].take());
            }
        }
    }

    pub(crate) async fn notify(&mut self, method: &str, params: Value) -> Result<()> {
        self.send(json!({ "method": method, "params": params })).await
    }

    pub(crate) async fn send(&mut self, mut message: Value) -> Result<()> {
        message["jsonrpc"] = "2.0".into();
        self.send_line(&message.to_string()).await
    }

    pub(crate) async fn send_line(&mut self, line: &str) -> Result<()> {
        Ok(self.stdin.write_all(format!("{line}\n").as_bytes()).await?)
    }

    pub(crate) async fn receive(&mut self) -> Result<Value> {
        let line = timeout(PATIENCE, self.stdout.next_line()).await.context("the server is silent")??;
        protocol_message(&line.context("the server closed its stdout")?)
    }

    /// Closes the server's stdin and waits for its exit. All that it still printed must be protocol.
    pub(crate) async fn leave(self) -> Result<Output> {
        let Self { server, stdin, mut stdout, .. } = self;
        drop(stdin);
        let drained = async {
            while let Some(line) = stdout.next_line().await? {
                protocol_message(&line)?;
            }
            anyhow::Ok(())
        };
        let (output, drained) =
            timeout(PATIENCE, async { tokio::join!(server.wait_with_output(), drained) }).await?;
        drained?;
        Ok(output?)
    }
}

fn protocol_message(line: &str) -> Result<Value> {
    let message = serde_json::from_str::<Value>(line).ok().filter(|message| message["jsonrpc"] == "2.0");
    message.with_context(|| format!("not JSON-RPC on stdout: {line}"))
}

pub(crate) fn params(call: &Call) -> Value {
    json!({ "name": call.tool, "arguments": call.args })
}

/// A tool's result is one text block that holds a JSON object, and it is marked as an error just when it is one.
pub(crate) fn body(result: &Value) -> Result<Value> {
    let content = &result["content"];
    ensure!(content[0]["type"] == "text", "no text block: {result}");
    ensure!(result.get("structuredContent").is_none(), "some clients would hide the text of {result}");
    let body: Value = serde_json::from_str(content[0]["text"].as_str().unwrap_or_default())?;
    let blocks = 1 + usize::from(body["image"]["screen_width"].is_number());
    ensure!(
        content.as_array().map(Vec::len) == Some(blocks),
        "not one text block, and a screenshot's image: {result}"
    );
    ensure!((result["isError"] == true) == body.get("code").is_some(), "`isError` is wrong in {result}");
    Ok(body)
}
