//! A signal or a closed stdin ends the server without waiting for tasks, and every call is in the audit log.

use anyhow::{Context, Result};
use proxmox_mcp_tests::Rig;
use serde_json::json;
use tokio::{process::Command, time::timeout};

use super::{NO_TIMEOUT, get_resource};
use crate::{
    arrival,
    audit::Log,
    client::{Client, Generation, PATIENCE, params, server},
    fault, start,
};

/// `None` closes stdin.
async fn ends_with_its_log_whole(signal: Option<&str>) -> Result<()> {
    let (rig, log) = (Rig::homelab(&[]).await?, Log::new()?);
    rig.pve.inject(fault(json!({ "on": "POST /nodes/pve1/qemu/102/status/start", "do": "task-hang" })));
    let mut command = server(&rig.pve.env());
    let mut client = Client::connect(command.envs([NO_TIMEOUT, log.var()]), Generation::Handshake).await?;
    client
        .begin("tools/call", params(&start(102).with(&json!({ "wait": true, "wait_timeout": 3600 }))))
        .await?;
    arrival(&rig.pve, |request| request.path.contains("/tasks/")).await?;
    for (path, call) in [("/qemu/100/", start(100)), ("/lxc/200/", get_resource(200))] {
        rig.pve.inject(fault(json!({ "on": format!("GET /nodes/*{path}**"), "do": "hang", "times": 0 })));
        client.begin("tools/call", params(&call)).await?;
        arrival(&rig.pve, |request| request.path.contains(path)).await?;
    }

    let status = match signal {
        Some(signal) => {
            let pid = client.server.id().context("the server has ended")?;
            Command::new("/bin/sh").args(["-c", &format!("kill -{signal} {pid}")]).status().await?;
            timeout(PATIENCE, client.server.wait()).await??
        }
        None => client.leave().await?.status,
    };
    assert!(status.success(), "{status}");

    let records = log.take()?;
    let events_of = |vmid: u32| {
        let own = records.iter().filter(|record| record["arguments"]["vmid"] == vmid);
        own.map(|record| record["event"].as_str().unwrap_or_default()).collect::<Vec<_>>()
    };
    assert_eq!(events_of(102), ["intent", "outcome"], "{records:#?}");
    assert_eq!(events_of(100), ["outcome"], "{records:#?}");
    assert!(json!(records).to_string().contains(":qmstart:102:"), "the task's id is lost: {records:#?}");
    Ok(())
}

#[tokio::test]
async fn sigterm() -> Result<()> {
    ends_with_its_log_whole(Some("TERM")).await
}

#[tokio::test]
async fn sigint() -> Result<()> {
    ends_with_its_log_whole(Some("INT")).await
}

#[tokio::test]
async fn closed_stdin() -> Result<()> {
    ends_with_its_log_whole(None).await
}
