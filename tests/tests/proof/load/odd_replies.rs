//! Replies that no emulated cluster gives: absurd numbers, and a listing of 100,000 backups.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use proxmox_mcp::tools;
use proxmox_mcp_tests::{Call, Rig, calls::examples, tiers::Tier};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Command,
};

use super::{limits::capped_server, tells_of_a_panic};
use crate::for_each;

/// From a request's path and query, and the body of the emulator's reply, to the body that the server gets.
type Rewrite = Arc<dyn Fn(&str, Vec<u8>) -> Vec<u8> + Send + Sync>;

/// Passes reads on to the emulator, and rewrites the replies. Gives its URL.
#[expect(deprecated, reason = "the provider that the server uses")]
async fn rewriting_proxy(rig: &Rig, rewrite: Rewrite) -> Result<String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&rig.pve.env()["PROXMOX_CA_FILE"])?)?;
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let http = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let emulator = rig.pve.url();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(relay(socket, http.clone(), emulator.clone(), rewrite.clone()));
        }
    });
    Ok(url)
}

async fn relay(
    mut socket: TcpStream,
    http: reqwest::Client,
    emulator: String,
    rewrite: Rewrite,
) -> Result<()> {
    let (reader, mut writer) = socket.split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(first) = lines.next_line().await? {
        let path =
            first.strip_prefix("GET ").and_then(|rest| rest.split(' ').next()).context("not a read")?;
        let mut request = http.get(format!("{emulator}{path}"));
        while let Some(header) = lines.next_line().await?.filter(|line| !line.is_empty()) {
            if let Some(login) = header.strip_prefix("authorization: ") {
                request = request.header("authorization", login);
            }
        }
        let response = request.send().await?;
        let status = response.status();
        let body = rewrite(path, response.bytes().await?.to_vec());
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
        writer.write_all(&[head.into_bytes(), body].concat()).await?;
    }
    Ok(())
}

/// Ids and flags stay, or most calls would end at their first read.
fn replace_figures(value: &mut Value, figure: &Value) {
    match value {
        Value::Number(number) if !matches!(number.as_u64(), Some(0 | 1)) => *value = figure.clone(),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_figures(item, figure)),
        Value::Object(entries) => {
            for (_, entry) in entries.iter_mut().filter(|(key, _)| !matches!(key.as_str(), "vmid" | "guest"))
            {
                replace_figures(entry, figure);
            }
        }
        _ => {}
    }
}

#[tokio::test]
async fn no_number_from_proxmox_makes_a_tool_or_the_command_line_panic() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let deeper = [
        Call::new("proxmox_health", json!({ "vmid": 100 })),
        Call::new("proxmox_health", json!({ "node": "pve1" })),
        Call::new("proxmox_resource_usage", json!({})),
    ];
    for figure in [json!(1e308), json!(i64::MAX), json!(i64::MIN), json!("inf")] {
        let shown = figure.to_string();
        let rewrite = move |_: &str, body: Vec<u8>| match serde_json::from_slice(&body) {
            Ok(mut reply) => {
                replace_figures(&mut reply, &figure);
                reply.to_string().into_bytes()
            }
            Err(_) => body,
        };
        let url = rewriting_proxy(&rig, Arc::new(rewrite)).await?;
        rig.restart_server(&[("PROXMOX_URL", &url)])?;
        let reads = examples().map(|call| if call.tier() == Tier::Read { call } else { call.preview() });
        let mut answered = 0;
        for_each(reads.chain(deeper.clone()), async |call| {
            let outcome = rig.call(call).await?;
            answered += usize::from(!outcome.is_error);
            ensure!(!tells_of_a_panic(&outcome.body), "{outcome}");
            Ok(())
        })
        .await
        .context(shown.clone())?;
        ensure!(
            answered > tools::ALL.len() / 2,
            "with {shown}, only {answered} calls got as far as an answer"
        );

        // Between them, these print every kind of unit.
        for line in ["status", "backups list", "resource usage 100"] {
            let mut command = Command::new(env!("CARGO_BIN_EXE_cli-under-test"));
            command.env_clear().envs(rig.pve.env()).env("PROXMOX_URL", &url).args(line.split(' '));
            let output = command.output().await?;
            ensure!(
                output.status.success(),
                "{line} with {shown}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_listing_of_100000_backups_is_served_under_the_cap() -> Result<()> {
    const BACKUPS: usize = 100_000;
    let row = |number: usize| {
        let (vmid, ctime) = (100 + number % 1000, 1_700_000_000 + number);
        format!(
            r#"{{"volid":"pbs:backup/vm/{vmid}/{ctime}","vmid":{vmid},"ctime":{ctime},"size":34359738368,"content":"backup","format":"pbs-vm","subtype":"qemu","notes":"The nightly backup of guest {vmid}, kept a month","verification":{{"state":"ok","upid":"UPID:pbs:000003E8:00000C8A:0000002A:65A3F1C0:verificationjob:main-weekly:root@pam:"}}}}"#
        )
    };
    let listing = format!(r#"{{"data":[{}]}}"#, (0..BACKUPS).map(row).collect::<Vec<_>>().join(","));
    assert!(listing.len() > 30 << 20, "{} bytes", listing.len());
    let rewrite = move |path: &str, body| match path {
        _ if path.contains("/storage/pbs/content") => listing.clone().into_bytes(),
        _ if path.contains("/content") => br#"{"data":[]}"#.to_vec(),
        _ => body,
    };
    let rig = Rig::homelab(&[]).await?;
    let mut vars = rig.pve.env();
    vars.insert("PROXMOX_URL".into(), rewriting_proxy(&rig, Arc::new(rewrite)).await?);
    vars.insert("PROXMOX_TOOLSETS".into(), "all".into());
    // On a busy machine, a debug build may need longer than a call is usually given.
    vars.insert("PROXMOX_MAX_WAIT".into(), "600".into());
    let mut client = capped_server(&vars).await?;
    let calls = [
        Call::new("proxmox_list_backups", json!({})),
        Call::new("proxmox_list_storage_content", json!({ "node": "pve1", "storage": "pbs" })),
        Call::new("proxmox_api_read", json!({ "path": "/nodes/pve1/storage/pbs/content" })),
    ];
    for_each(calls, async |call| {
        let reply = client.call(call).await?;
        ensure!(reply["total"] == BACKUPS && reply["next_offset"].is_number(), "{:.300}", reply.to_string());
        if call.tool == "proxmox_list_backups" {
            ensure!(reply["backups"][0]["ctime"] == 1_700_000_000 + BACKUPS - 1, "the newest is not first");
        }
        Ok(())
    })
    .await?;
    // All but a few are of guests that this cluster lacks, as on a backup server that others share.
    let reply = client.call(&Call::new("proxmox_list_storage", json!({ "reclaimable": true }))).await?;
    ensure!(reply["total"].as_u64() > Some(90_000), "{:.300}", reply.to_string());
    Ok(())
}
