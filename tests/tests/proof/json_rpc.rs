//! Input that is odd, or that only one revision of MCP allows.

use anyhow::Result;
use proxmox_mcp_tests::{Call, Rig};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use crate::{
    client::{Client, Generation, PATIENCE, params, server},
    status,
};

/// Opens a session under `revision`, sends each line, and gives the next line of output after each.
async fn replies(revision: &str, lines: &[&str]) -> Result<Vec<Value>> {
    let rig = Rig::homelab(&[]).await?;
    let mut server = server(&rig.pve.env()).spawn()?;
    let (mut stdin, stdout) = (server.stdin.take().expect("piped"), server.stdout.take().expect("piped"));
    let opening = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": { "name": "a", "version": "1" } });
    let opening = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": opening });
    let opening =
        format!("{opening}\n{}", json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
    let (mut stdout, mut replies) = (BufReader::new(stdout).lines(), Vec::new());
    for line in [opening.as_str()].iter().chain(lines) {
        stdin.write_all(format!("{line}\n").as_bytes()).await?;
        replies
            .push(serde_json::from_str(&timeout(PATIENCE, stdout.next_line()).await??.unwrap_or_default())?);
    }
    Ok(replies.split_off(1))
}

#[tokio::test]
async fn a_batch_gets_an_array_under_the_one_revision_that_has_batches() -> Result<()> {
    let call = json!({ "jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": params(&status()) });
    let notice = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    let batch = json!([call, notice, { "jsonrpc": "2.0", "id": 2, "method": "ping" }, 7]).to_string();
    let answers = replies("2025-03-26", &[&batch, "[]"]).await?;
    let mut ids: Vec<_> =
        answers[0].as_array().into_iter().flatten().map(|reply| reply["id"].to_string()).collect();
    ids.sort();
    assert_eq!(ids, [r#""a""#, "2", "null"], "{}", answers[0]);
    assert_eq!(answers[1]["error"]["code"], -32600);
    assert_eq!(replies("2025-06-18", &[&batch]).await?[0]["error"]["code"], -32600);
    Ok(())
}

#[tokio::test]
async fn broken_json_and_a_bad_cursor_get_their_errors() -> Result<()> {
    let cursor = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"cursor":"x"}}"#;
    for (revision, id) in [("2025-06-18", Some(&Value::Null)), ("2025-11-25", None)] {
        let answers = replies(revision, &[r#"{"jsonrpc":"2.0","id":"#, cursor]).await?;
        assert_eq!((&answers[0]["error"]["code"], answers[0].get("id")), (&json!(-32700), id));
        assert_eq!(answers[1]["error"]["code"], -32602);
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_never_reads_stderr_does_not_stop_the_server() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let mut client =
        Client::connect(server(&rig.pve.env()).env("PROXMOX_LOG", "info"), Generation::Handshake).await?;
    // More lines than the pipe and the queue hold together.
    for _ in 0..2500 {
        assert_eq!(client.call(&Call::new("no_such_tool", json!({}))).await?["code"], "UNKNOWN_TOOL");
    }
    let pid = client.server.id().expect("it runs");
    tokio::process::Command::new("/bin/sh").args(["-c", &format!("kill {pid}")]).status().await?;
    assert!(timeout(PATIENCE, client.server.wait()).await??.success());
    Ok(())
}

#[tokio::test]
async fn a_write_that_is_piped_in_is_carried_out() -> Result<()> {
    let (rig, log) = (Rig::homelab(&[]).await?, crate::audit::Log::new()?);
    let mut client = Client::connect(server(&rig.pve.env()).envs([log.var()]), Generation::Handshake).await?;
    // The connection is open, so that the second which such a call gets is ample.
    client.call(&status()).await?;
    let create = Call::new("proxmox_create_pool", json!({ "poolid": "piped", "confirm": true }));
    client.begin("tools/call", params(&create)).await?;
    client.leave().await?;
    assert!(rig.pve.state()["pools"].get("piped").is_some(), "{:?}", log.take()?);
    Ok(())
}

/// Proxmox passes a config's bytes on as they are.
#[tokio::test]
async fn a_byte_that_is_not_utf_8_spoils_only_its_own_name() -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        let body = b"{\"data\":[{\"vmid\":100,\"type\":\"qemu\",\"node\":\"a\",\"name\":\"caf\xe9\"}]}";
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut stream).lines();
            while lines.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
            let head =
                format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.as_bytes(), body].concat()).await;
        }
    });
    let rig = Rig::homelab(&[("PROXMOX_URL", &url)]).await?;
    let listed = rig.call(&Call::new("proxmox_list_vms", json!({}))).await?;
    assert_eq!(listed.body["vms"][0]["name"], "caf\u{fffd}", "{listed}");
    Ok(())
}
