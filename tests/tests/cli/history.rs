//! `proxmoxctl history`, over a log that the server wrote.

use std::io::Write;

use proxmox_mcp_tests::{Call, Rig};
use serde_json::json;

use crate::{Vars, run};

#[tokio::test]
async fn it_shows_when_what_outcome_and_undo() -> anyhow::Result<()> {
    let folder = tempfile::TempDir::new()?;
    let path = folder.path().join("audit.jsonl").display().to_string();
    std::fs::write(&path, format!("{}not a record\n", include_str!("../proof/audit-format-1.jsonl")))?;
    let rig = Rig::homelab(&[("PROXMOX_AUDIT_LOG", &path)]).await?;
    rig.call(&Call::new("proxmox_stop_resource", json!({ "vmid": 100 })).confirmed()).await?;
    rig.call(
        &Call::new("proxmox_bulk_action", json!({ "action": "start", "vmids": [106, 202] })).confirmed(),
    )
    .await?;
    rig.call(&Call::example("proxmox_resize_disk").confirmed()).await?;

    let vars = Vars::from([("PROXMOX_AUDIT_LOG".to_owned(), path.clone())]);
    let all = run(&vars, "history")
        .await
        .exits(0)
        .says("WHEN WHAT OUTCOME UNDO")
        .says("warning: line 4 is not a record");
    let all =
        all.says("2026-12-25 19:54:59 UTC Start VM 102 on pve1 ok -").says("WRITE_CONFIRMATION_REQUIRED");
    all.says(r#"Shut down VM 100 (web) on pve1 ok proxmox_start_resource {"vmid":100"#)
        .says("none: A disk cannot shrink.");

    let count = async |vars: &Vars, flags: &str| {
        run(vars, &format!("history --json {flags}")).await.exits(0).json()["calls"].as_array().map(Vec::len)
    };
    assert_eq!(count(&vars, "").await, Some(5));
    assert_eq!(count(&vars, "--vmid 202").await, Some(1));
    assert_eq!(count(&vars, "--since '2000-01-01 14:00'").await, Some(5));
    assert_eq!(count(&vars, "--since 1h --vmid 106").await, Some(1));
    assert_eq!(count(&vars, "--since 9000-01-01").await, Some(0));
    let name = rig.pve.state()["lxc"]["202"]["config"]["hostname"].take();
    assert_eq!(count(&rig.pve.env(), &format!("--audit-log {path} --vmid {name}")).await, Some(1));
    run(&vars, "history --since yesterday").await.exits(2).says("2h or 7d");
    run(&Vars::new(), "history").await.exits(2).says("PROXMOX_AUDIT_LOG");
    Ok(())
}

fn record(call: &str, event: &str, summary: &str) -> String {
    let outcome = (event == "outcome").then(|| json!({ "ok": true }));
    let record = json!({
        "format": 1, "time": "2026-01-15T03:00:00.000Z", "call": call, "event": event, "tool": "proxmox_exec",
        "arguments": { "vmid": 100 }, "steps": [{ "summary": summary }], "outcome": outcome,
    });
    format!("{record}\n")
}

fn gzipped(text: &str) -> std::io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes())?;
    encoder.finish()
}

#[tokio::test]
async fn rotated_files_are_read_oldest_first_and_a_call_may_span_two() -> anyhow::Result<()> {
    let folder = tempfile::TempDir::new()?;
    let write =
        |suffix: &str, bytes: &[u8]| std::fs::write(folder.path().join(format!("audit{suffix}")), bytes);
    write("-20251201.gz", &gzipped(&record("a", "outcome", "dated"))?)?;
    write(".10.gz", &gzipped(&record("b", "outcome", "tenth"))?)?;
    write(".3.gz", b"damaged")?;
    write(".4.zst", b"")?;
    write(".2", record("c", "intent", "killed").as_bytes())?;
    write(".1", record("d", "intent", "spanning").as_bytes())?;
    write("", record("d", "outcome", "spanning").as_bytes())?;
    write("-2", record("e", "outcome", "another server's").as_bytes())?;

    let line = format!("history --json --audit-log {}/audit", folder.path().display());
    let ran = run(&Vars::new(), &line)
        .await
        .exits(0)
        .says("audit.3.gz is left out")
        .says("audit.4.zst is left out");
    let calls = ran.json()["calls"].take();
    let calls = calls.as_array().into_iter().flatten().map(|call| json!([call["what"], call["outcome"]]));
    assert_eq!(
        json!(calls.collect::<Vec<_>>()),
        json!([["dated", "ok"], ["tenth", "ok"], ["killed", "unknown"], ["spanning", "ok"]])
    );
    Ok(())
}

#[tokio::test]
async fn one_long_command_does_not_pad_every_other_row() -> anyhow::Result<()> {
    let folder = tempfile::TempDir::new()?;
    let path = folder.path().join("audit.jsonl");
    let command = "x".repeat(100_000);
    let mut log = record("long", "outcome", &command);
    log.extend((0..5000).map(|call| record(&call.to_string(), "outcome", "Start VM 100 on pve1")));
    std::fs::write(&path, &log)?;
    let ran = run(&Vars::new(), &format!("history --audit-log {}", path.display())).await.exits(0);
    assert!(ran.out.len() < log.len(), "{} bytes", ran.out.len());
    assert_eq!(ran.out.lines().count(), 1 + 5001);
    assert!(ran.out.contains(&format!("UTC  {command}  ok  -\n")));
    Ok(())
}
