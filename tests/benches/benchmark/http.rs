//! The server under `--http`.

use std::{cell::Cell, io::Write, time::Instant};

use anyhow::{Result, ensure};
use futures::future::join_all;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{
    bare,
    emulator::{Emulator, Setting},
    medians,
    programs::{Process, Programs},
    report, time,
};

const CLIENTS: usize = 50;

/// Its clients are numbered, and a client's key is its number.
struct Service {
    url: String,
    http: reqwest::Client,
    runtime: Runtime,
    _process: Process,
}

impl Service {
    fn start(programs: &Programs, emulator: &Emulator) -> Result<Self> {
        let mut config = tempfile::NamedTempFile::new()?;
        writeln!(config, "format = 1")?;
        for client in 0..CLIENTS {
            let hash = ring::digest::digest(&ring::digest::SHA256, client.to_string().as_bytes());
            writeln!(config, "client.c{client}.key_sha256 = '{}'", hex::encode(hash))?;
        }
        let (_process, url) = programs.http_server(emulator, config.path())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { url, http: bare::client(rustls::RootCertStore::empty())?, runtime, _process })
    }

    /// Reads a guest's status, and checks that the reply is about that guest.
    async fn read(&self, client: usize, vmid: usize) -> Result<()> {
        const TOOL: &str = "proxmox_get_resource";
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": { "name": "benchmark", "version": "1" },
        });
        let params = json!({ "name": TOOL, "arguments": { "vmid": vmid }, "_meta": meta });
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let request = self
            .http
            .post(&self.url)
            .bearer_auth(client)
            .header("Content-Type", "application/json")
            .header("Accept", "application/json, text/event-stream")
            .header("MCP-Protocol-Version", "2026-07-28")
            .header("Mcp-Method", "tools/call")
            .header("Mcp-Name", TOOL);
        let reply = request.body(message.to_string()).send().await?.text().await?;
        let is_right = reply.contains(r#""isError":false"#) && reply.contains(&format!(r#"vmid\":{vmid}"#));
        ensure!(is_right, "a call failed: {reply}");
        Ok(())
    }

    async fn median_read_ms(&self, client: usize) -> Result<f64> {
        let mut times = Vec::new();
        for _ in 0..101 {
            let began = Instant::now();
            self.read(client, 100).await?;
            times.push(began.elapsed());
        }
        times.sort();
        Ok(times[50].as_secs_f64() * 1e3)
    }
}

pub(crate) fn warm_read(programs: &Programs) -> Result<()> {
    let emulator = Setting::of("generated:30").start()?;
    let (service, mut server) = (Service::start(programs, &emulator)?, programs.server(&emulator)?);
    let [http, stdio] = medians(2001, || {
        Ok([
            time(|| service.runtime.block_on(service.read(0, 100)))?,
            time(|| server.call("proxmox_get_resource", &json!({ "vmid": 100 })))?,
        ])
    })?;
    let result = format!("{http:.2} ms; over stdio, {stdio:.2} ms");
    report("Warm `get_resource` over HTTP", result, "within 0.5 ms", http - stdio <= 0.5);
    Ok(())
}

pub(crate) fn many_clients(programs: &Programs) -> Result<()> {
    let emulator = Setting::of("generated:1000").start()?;
    let service = &Service::start(programs, &emulator)?;
    let replies = Cell::new(0);
    let client = async |client| {
        for read in 0..100 {
            let reply = service.read(client, 100 + client * 20 + read % 20).await;
            replies.set(replies.get() + usize::from(reply.is_ok()));
        }
    };
    let elapsed = time(|| Ok(service.runtime.block_on(join_all((0..CLIENTS).map(client)))))?;
    let (replies, expected) = (replies.get(), CLIENTS * 100);
    let result = format!("{replies} right replies in {:.1} s", elapsed / 1e3);
    report("50 clients at once, 100 reads each", result, &expected.to_string(), replies == expected);
    Ok(())
}

pub(crate) fn flood(programs: &Programs) -> Result<()> {
    let emulator = Setting { latency_ms: 20, ..Setting::of("generated:64:1") }.start()?;
    let service = &Service::start(programs, &emulator)?;
    let keep_reading = async |vmid| while service.read(1, vmid).await.is_ok() {};
    let (alone, flooded) = service.runtime.block_on(async {
        let alone = service.median_read_ms(0).await?;
        tokio::select! {
            flooded = service.median_read_ms(0) => Ok((alone, flooded?)),
            _ = futures::future::select_all((101..161).map(|vmid| Box::pin(keep_reading(vmid)))) => {
                anyhow::bail!("a read of the flood failed")
            }
        }
    })?;
    let measure = "A read beside another client's 60 at a time, one node, 20 ms a request";
    let result = format!("{flooded:.1} ms; alone, {alone:.1} ms: {:.2}×", flooded / alone);
    report(measure, result, "2×", flooded <= 2.0 * alone);
    Ok(())
}
