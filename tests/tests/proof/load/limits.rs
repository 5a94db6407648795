//! Each stated limit lets real input pass, and refuses more with a reply, in a server capped at 256 MiB.

use std::{collections::BTreeMap, io::Write, process::Stdio};

use anyhow::{Result, ensure};
use flate2::{Compression, write::GzEncoder};
use proxmox_mcp_tests::{Call, Rig};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    process::Command,
};

use super::{NO_TIMEOUT, arrivals, get_resource};
use crate::{
    client::{Client, Generation, body, params},
    fault, status,
};

const MIB: usize = 1 << 20;

fn capped_command() -> Command {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", r#"ulimit -d 262144 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_server-under-test")])
        .env_clear()
        .envs([NO_TIMEOUT, proxmox_mcp_tests::NO_JOBS])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    command
}

pub(super) async fn capped_server(vars: &BTreeMap<String, String>) -> Result<Client> {
    Client::connect(capped_command().envs(vars), Generation::Handshake).await
}

/// The id comes last, where a reader that stops at the limit would miss it.
fn request_with(argument: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","method":"tools/call","params":{{"name":"proxmox_status","arguments":{{"x":{argument}}}}},"id":"mine"}}"#
    )
}

fn expect_text(text: &Value, wanted: &str) -> Result<()> {
    ensure!(
        text.as_str().is_some_and(|text| text.contains(wanted)),
        "{:.300} lacks {wanted}",
        text.to_string()
    );
    Ok(())
}

#[tokio::test]
async fn a_request_that_cannot_be_read_gets_a_reply_that_says_why() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let mut client = capped_server(&rig.pve.env()).await?;
    for (argument, why) in [
        (format!(r#""{}""#, "x".repeat(17 * MIB)), "the limit is 16 MiB"),
        ("[".repeat(100_000) + &"]".repeat(100_000), "levels deep; the limit is 64"),
        (format!("[{}0]", "0,".repeat(4_000_000)), "values; the limit is 100000"),
        (r#""half a pair: \ud83d""#.to_owned(), "is not valid JSON"),
    ] {
        client.send_line(&request_with(&argument)).await?;
        let reply = client.receive().await?;
        assert_eq!(reply["id"], "mine", "{why}");
        expect_text(&reply["error"]["message"], why)?;
        assert!(rig.pve.take_journal().is_empty());
    }
    client.send_line("").await?;
    client.send_line("not JSON").await?;
    assert_eq!(client.receive().await?["error"]["code"], -32700);
    assert!(client.call(&status()).await?.get("code").is_none());
    Ok(())
}

#[tokio::test]
async fn an_argument_past_its_limit_is_refused_with_the_limit() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let mut client = capped_server(&rig.pve.env()).await?;
    let edit =
        |args: Value| Call::new("proxmox_update_vm_config", json!({ "vmid": 100 })).with(&args).confirmed();
    let many_keys: Value = (0..20_000).map(|number| (format!("k{number}"), 1)).collect();
    let escaped = "&".repeat(100_000);
    for (call, limit) in [
        (edit(json!({ "description": "x".repeat(9 * MIB) })), "up to 128 KiB"),
        (edit(json!({ "if_unchanged": "x".repeat(8 * MIB) })), "`if_unchanged` must be a string of up to"),
        (edit(json!({ "unset": vec!["tags"; 1_001] })), "up to 1000 items"),
        (edit(json!({ "unset": format!("[{}0]", "0,".repeat(3_000_000)) })), "up to 1000 items"),
        (edit(json!({ "set": { "net0": "a,".repeat(4 * MIB) } })), "up to 1000 keys and 128 KiB"),
        (edit(json!({ "set": many_keys })), "up to 1000 keys"),
        // Each is within its own limit, but together they are more than a request can hold.
        (edit(json!({ "description": escaped, "set": { "args": escaped } })), "Proxmox takes 524288 at most"),
    ] {
        let reply = client.call(&call).await?;
        assert_eq!(reply["code"], "TOOL_INPUT_INVALID", "{limit}");
        expect_text(&reply["error"], limit)?;
        assert!(rig.pve.take_journal().requests.iter().all(|request| request.method == "GET"));
    }
    let longest_that_proxmox_takes = edit(json!({ "description": "x".repeat(8192) }));
    assert_eq!(client.call(&longest_that_proxmox_takes).await?.get("code"), None);
    Ok(())
}

#[tokio::test]
async fn the_call_after_2048_in_flight_is_refused() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "GET /**", "do": "hang", "times": 0 })));
    let mut client = capped_server(&rig.pve.env()).await?;
    for _ in 0..=2048 {
        client.begin("tools/call", params(&get_resource(100))).await?;
    }
    let refusal = body(&client.receive().await?["result"])?;
    assert_eq!(refusal["code"], "SERVER_BUSY");
    expect_text(&refusal["error"], "2048 calls")?;
    // Its reply is the next, so no other call was refused.
    client.tools().await.map(drop)
}

#[tokio::test]
async fn large_calls_in_flight_are_bounded_together() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "GET /**", "do": "hang", "times": 0 })));
    let mut client = capped_server(&rig.pve.env()).await?;
    let upload = json!({ "vmid": 200, "path": "/tmp/large", "content": "x".repeat(7 * MIB) });
    let upload = params(&Call::new("proxmox_write_file", upload).confirmed());
    for _ in 0..3 {
        client.begin("tools/call", upload.clone()).await?;
    }
    arrivals(&rig.pve, 1).await?;
    let id = client.begin("tools/call", upload).await?;
    let reply = client.receive().await?;
    assert_eq!(reply["id"], id);
    expect_text(&reply["error"]["message"], "24 MiB of calls in flight")
}

#[tokio::test]
async fn replies_that_unpack_past_the_limit_are_refused() -> Result<()> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(br#"{"data":""#)?;
    (0..64).try_for_each(|_| gzip.write_all(&[b'x'; MIB]))?;
    let packed = gzip.finish()?;
    let head =
        format!("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n", packed.len());
    let reply = [head.as_bytes(), &packed].concat();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let rig = Rig::homelab(&[]).await?;
    let mut vars = rig.pve.env();
    vars.insert("PROXMOX_URL".into(), format!("http://{}", listener.local_addr()?));
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let reply = reply.clone();
            tokio::spawn(async move {
                while stream.read(&mut [0; 8192]).await? > 0 {
                    stream.write_all(&reply).await?;
                }
                std::io::Result::Ok(())
            });
        }
    });
    let mut client = capped_server(&vars).await?;
    // As many as can be in flight. At the limit they would not fit under the cap together.
    for _ in 0..16 {
        client.begin("tools/call", params(&Call::new("proxmox_list_pools", json!({})))).await?;
    }
    for _ in 0..16 {
        expect_text(&body(&client.receive().await?["result"])?["error"], "over the limit of 48 MiB")?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_file_that_would_not_fit_is_refused() -> Result<()> {
    let lines =
        |count, line: &dyn Fn(usize) -> String| (0..count).map(|n| line(n) + "\n").collect::<String>();
    let guest = format!("[qemu.900]\nnode = 'pve'\nconfig.description = '{}'\n", "x".repeat(MIB));
    let backup = |n| format!("'local:backup/vzdump-qemu-900-{}_01_01-00_00_00.vma' = {{}}", 2000 + n);
    for (kind, text) in [
        ("snapshots", guest.clone() + &lines(300, &|n| format!("snapshots.s{n} = {{}}"))),
        ("backups", guest + "[volumes.pve]\n" + &lines(300, &backup)),
        ("dotted keys", lines(30_000, &|n| format!("x{n}{} = 1", ".a".repeat(50)))),
        ("nodes", lines(120_000, &|n| format!("[nodes.n{n}]\n[volumes.n{n}]"))),
    ] {
        let mut file = tempfile::NamedTempFile::new()?;
        write!(file, "format = 1\nextends = 'single'\n{text}")?;
        let ended = capped_command().arg("--demo").arg(file.path()).stderr(Stdio::piped()).output().await?;
        let said = String::from_utf8_lossy(&ended.stderr);
        ensure!(ended.status.code() == Some(2) && said.contains("more memory"), "{kind}: {said}");
    }
    Ok(())
}
