//! What scenarios cannot show of the toolset `recovery`: a cancel, a killed server, large files and memory.

use anyhow::{Context, Result, ensure};
use fake_pve::{Cluster, Request, Version};
use proxmox_mcp::Caller;
use proxmox_mcp_tests::{Call, Rig, calls::DESTRUCTIVE_ENABLED, homelab, object, usage::memory_mib};
use serde_json::{Value, json};

use crate::{
    arrival,
    client::{Client, Generation, params, server},
    fault,
};

const TOOLSETS: (&str, &str) = ("PROXMOX_TOOLSETS", "recovery,guest,cluster,provision,power");
const AGENT: (&str, &str) = ("PROXMOX_EXEC_BACKEND", "guest-agent");
const SNAPSHOTS: [(u32, &str); 2] =
    [(100, "pbs:backup/vm/100/2026-01-14T03:00:00Z"), (200, "pbs:backup/ct/200/2026-01-14T03:00:00Z")];
const RESTORED: &str = "/srv/data.restored-20260114T030000Z";

fn test_restore(args: Value) -> Call {
    Call::new("proxmox_test_restore", args).confirmed()
}

fn restore_data(vmid: u32) -> Call {
    Call::new("proxmox_restore_file", json!({ "vmid": vmid, "path": "/srv/data" })).confirmed()
}

/// The homelab, with this file in the snapshots of VM 100 and container 200.
fn with_data(file: &Value) -> Result<Cluster> {
    let mut cluster = homelab(Version::V9)?;
    for (_, volid) in SNAPSHOTS {
        let os = serde_json::from_value(json!({ "files": { "/srv/data": file } }))?;
        cluster.volumes.update("shared", volid, |backup| backup.os = os);
    }
    Ok(cluster)
}

/// The files below `/srv` in a guest.
fn served_files(rig: &Rig, vmid: u32) -> Result<serde_json::Map<String, Value>> {
    let cluster = rig.pve.cluster();
    let (_, guest) = cluster.find_guest(vmid).context("the guest is gone")?;
    let mut files = object(&serde_json::to_value(&guest.os)?["files"]);
    files.retain(|path, _| path.starts_with("/srv/"));
    Ok(files)
}

fn guests_and_volumes(rig: &Rig) -> Value {
    let cluster = rig.pve.cluster();
    let vmids: Vec<_> = cluster.all_guests().map(|(_, vmid, _)| vmid).collect();
    json!({ "vmids": vmids, "volumes": cluster.volumes })
}

#[tokio::test]
async fn a_cancel_at_any_stage_destroys_the_copy_and_begins_no_other() -> Result<()> {
    let slow_restore = json!({ "on": "POST /nodes/pve1/qemu", "do": "task-slow", "requests": 6 });
    let silent_agent = json!({ "on": "GET /nodes/*/qemu/*/agent/info", "do": "status", "times": 0 });
    for (stage, awaited, hindrance) in [
        ("restore", "/nodes/pve1/qemu", Some(slow_restore)),
        ("boot", "/nodes/pve1/qemu/109/status/start", Some(silent_agent)),
        ("check", "/nodes/pve1/qemu/109/agent/exec", None),
    ] {
        let (rig, caller) = (Rig::homelab(&[TOOLSETS, DESTRUCTIVE_ENABLED]).await?, Caller::default());
        let before = guests_and_volumes(&rig);
        if let Some(hindrance) = hindrance {
            rig.pve.inject(fault(hindrance));
        }
        let call = test_restore(json!({ "vmids": [100, 200], "check": "sleep 100" }));
        let cancelling = async {
            let arrived =
                arrival(&rig.pve, |request| request.method == "POST" && request.path == awaited).await;
            caller.cancel.cancel();
            arrived
        };
        let (response, arrived) =
            tokio::join!(rig.engine.call(call.tool, object(&call.args), caller.clone()), cancelling);
        arrived?;
        let outcome = rig.outcome(response)?;
        let reply = &outcome.body;
        ensure!(reply["ok"] == false && reply["not_begun"] == json!([200]), "{stage}: {outcome}");
        ensure!(reply["failed"][0]["reason"] == "The call was cancelled.", "{stage}: {outcome}");
        ensure!(guests_and_volumes(&rig) == before, "{stage}: something is left\n{outcome}");
    }
    Ok(())
}

#[tokio::test]
async fn health_names_the_copy_of_a_killed_server_but_not_one_under_test() -> Result<()> {
    let vars = [TOOLSETS, DESTRUCTIVE_ENABLED];
    let rig = Rig::homelab(&vars).await?;
    let before = guests_and_volumes(&rig);
    let mut client = Client::connect(server(&rig.pve.env()).envs(vars), Generation::Handshake).await?;
    client
        .begin("tools/call", params(&test_restore(json!({ "vmids": [100], "check": "sleep 100" }))))
        .await?;
    arrival(&rig.pve, |request: &Request| request.path.ends_with("/agent/exec")).await?;
    let health = Call::new("proxmox_health", json!({ "vmid": 109 }));
    let meanwhile = client.call(&health).await?;
    ensure!(
        meanwhile["status"].is_string() && !meanwhile.to_string().contains("restore_test_copy"),
        "{meanwhile}"
    );

    client.server.kill().await?;
    let soon = rig.call(&health).await?;
    ensure!(soon.says("restore_test_copy_recent") && !soon.says("proxmox_destroy_resource"), "{soon}");

    let later = json!({ "on": "GET /**", "do": "state", "state": { "now": "2026-01-15T13:00:00Z" } });
    rig.pve.inject(fault(later));
    rig.call(&crate::status()).await?;
    let report = rig.call(&health).await?;
    let mut findings = report.body["findings"].as_array().into_iter().flatten();
    let finding =
        findings.find(|finding| finding["id"] == "restore_test_copy_left").context(report.to_string())?;
    let fix =
        Call::new("proxmox_destroy_resource", finding["items"][0]["fix"][0]["arguments"].clone()).confirmed();
    rig.call(&fix).await?.expect_success()?;
    ensure!(guests_and_volumes(&rig) == before, "the fix left something");
    Ok(())
}

#[tokio::test]
async fn binary_content_of_several_pieces_arrives_the_same_by_each_way() -> Result<()> {
    // Two pieces of the agent's, to the byte.
    let bytes: Vec<u8> = (0..=250).cycle().take(128 << 10).collect();
    for (vmid, vars) in [(200, vec![TOOLSETS]), (100, vec![TOOLSETS]), (100, vec![TOOLSETS, AGENT])] {
        let rig = Rig::start(with_data(&json!({ "content": bytes }))?, &vars).await?;
        let outcome = rig.call(&restore_data(vmid)).await?;
        ensure!(outcome.body["restored_to"] == RESTORED, "{outcome}");
        let files = served_files(&rig, vmid)?;
        ensure!(files.len() == 1 && files[RESTORED]["content"] == json!(bytes), "guest {vmid} with {vars:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_cancel_in_the_middle_of_a_file_leaves_nothing_in_the_guest() -> Result<()> {
    let rig = Rig::start(with_data(&json!({ "zeros": 512 << 20 }))?, &[TOOLSETS, AGENT]).await?;
    let (call, caller) = (restore_data(100), Caller::default());
    let cancelling = async {
        let arrived = arrival(&rig.pve, |request| request.param("input-data").is_some()).await;
        caller.cancel.cancel();
        arrived
    };
    let (response, arrived) =
        tokio::join!(rig.engine.call(call.tool, object(&call.args), caller.clone()), cancelling);
    arrived?;
    rig.outcome(response)?.expect_error("CANCELLED")?;
    ensure!(served_files(&rig, 100)?.is_empty());
    Ok(())
}

/// It is the growth that is bounded, as a debug build starts far larger than a release. The benchmark sends 1 GiB.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_of_80_mib_takes_under_40_mib_of_memory() -> Result<()> {
    const SIZE: usize = 80 << 20;
    let rig = Rig::start(with_data(&json!({ "zeros": SIZE }))?, &[]).await?;
    let mut client = Client::connect(server(&rig.pve.env()).envs([TOOLSETS]), Generation::Handshake).await?;
    let pid = client.server.id().context("the server has ended")?;
    client.call(&Call::new("proxmox_exec", json!({ "vmid": 200, "command": "true" })).confirmed()).await?;
    let before = memory_mib(pid, "VmHWM")?;
    let reply = client.call(&restore_data(200)).await?;
    let growth = memory_mib(pid, "VmHWM")? - before;
    println!("the server grew by {growth:.0} MiB");
    ensure!(reply["bytes"] == SIZE && growth < 40.0, "it grew by {growth:.0} MiB: {reply}");
    Ok(())
}
