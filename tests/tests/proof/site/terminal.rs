//! Approval by `proxmoxctl approve`.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use anyhow::{Context, Result};
use proxmox_mcp_tests::Call;
use serde_json::{Value, json};

use super::{
    Site, eventually,
    http_client::{Service, answering, section},
    printed, status_of,
};
use crate::{
    client::{PATIENCE, body, params},
    start,
};

const ASK: &str = "approval = 'write'\napproval_via = 'terminal'\naudit_log = 'audit.jsonl'";

async fn waiting(site: &Site) -> Result<usize> {
    let listed: Value = serde_json::from_slice(&site.cli("approve --json", "").await?.stdout)?;
    Ok(listed["waiting"].as_array().context("no list")?.len())
}

#[tokio::test]
async fn a_call_waits_for_the_operator_who_sees_its_steps() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("{ASK}\nHOME"))?;
    let mut client = site.connect().await?;
    for (answer, code, state) in [("\n", Some("APPROVAL_DECLINED"), "stopped"), ("Yes\r\n", None, "running")]
    {
        let operator = async {
            while waiting(&site).await? == 0 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            site.cli("approve", answer).await
        };
        let call = start(102);
        let (reply, asked) =
            tokio::time::timeout(PATIENCE, async { tokio::try_join!(client.call(&call), operator) })
                .await??;
        assert!(printed(&asked).contains("POST /nodes/pve1/qemu/102/status/start"), "{}", printed(&asked));
        assert!(reply["code"].as_str() == code && status_of(&site.home, "102") == state, "{reply}");
    }
    let decisions: Vec<_> = site.audit_log()?.iter().map(|record| record["decision"].clone()).collect();
    assert_eq!(decisions, ["asked", "refused", "asked", "approved", "approved"]);
    let folder = site.path(".local/state/proxmox-mcp/approvals");
    assert_eq!((folder.metadata()?.permissions().mode() & 0o777, folder.read_dir()?.count()), (0o700, 0));
    Ok(())
}

#[tokio::test]
async fn a_late_approval_serves_once_for_that_call_plan_and_client() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!(
        "{ASK}\napproval_wait = 0\n[cluster.home]\nHOME\n{}\n{}",
        section("a"),
        section("b")
    ))?;
    let service = Service::start(&site).await?;
    let pending = async |client, call: &Call| {
        let reply = service.call(client, call).await?;
        assert_eq!(reply["code"], "APPROVAL_PENDING", "{reply}");
        anyhow::Ok(reply["approval_code"].as_str().unwrap_or_default().to_owned())
    };
    let code = pending("a", &start(102)).await?;
    assert!(printed(&site.cli("approve", "").await?).contains("Left open"));
    assert_eq!(pending("a", &start(102)).await?, code);
    assert_eq!(site.audit_log()?.iter().filter(|record| record["event"] == "question").count(), 1);
    let forged = answering(&start(102), &json!({ "requestState": code }));
    assert_eq!(body(&service.request("a", "tools/call", forged).await?)?["code"], "APPROVAL_PENDING");

    assert!(site.cli(&format!("approve {code}"), "y\n").await?.status.success());
    assert!(!site.cli(&format!("approve {code}"), "y\n").await?.status.success());
    assert_ne!(pending("b", &start(102)).await?, code);
    assert_ne!(pending("a", &start(106)).await?, code);
    let unconfirmed = start(102).with(&json!({ "confirm": false }));
    assert_eq!(service.call("a", &unconfirmed).await?["code"], "WRITE_CONFIRMATION_REQUIRED");
    assert_eq!(status_of(&site.home, "102"), "stopped");
    assert!(service.call("a", &start(102)).await?["upid"].is_string());
    assert_eq!(status_of(&site.home, "102"), "running");
    site.home.merge("qemu.102.status = 'stopped'".parse()?)?;
    assert_ne!(pending("a", &start(102)).await?, code);

    // The same arguments in another order are the same call, but on another node it is another plan.
    let call = |args| Call::new("proxmox_stop_resource", args).confirmed();
    let code = pending("a", &call(json!({ "vmid": 104, "wait": true }))).await?;
    site.cli(&format!("approve {code}"), "y\n").await?;
    site.home.merge("qemu.104.node = 'pve3'".parse()?)?;
    assert_eq!(
        service.call("a", &call(json!({ "wait": true, "vmid": 104 }))).await?["code"],
        "APPROVAL_STALE"
    );
    assert_eq!(status_of(&site.home, "104"), "running");
    Ok(())
}

#[tokio::test]
async fn the_demo_asks_in_the_operators_folder_and_takes_its_questions_with_it() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("{ASK}\napproval_wait = 0"))?;
    let mut client =
        crate::client::Client::connect(site.server().arg("--demo"), crate::client::Generation::Handshake)
            .await?;
    assert_eq!(client.call(&start(102)).await?["code"], "APPROVAL_PENDING");
    assert_eq!(waiting(&site).await?, 1);
    client.leave().await?;
    assert_eq!(waiting(&site).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_no_is_logged_though_the_agent_never_calls_again() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("{ASK}\napproval_wait = 0\nHOME"))?;
    let mut client = site.connect().await?;
    assert_eq!(client.call(&start(102)).await?["code"], "APPROVAL_PENDING");
    assert!(printed(&site.cli("approve", "n\n").await?).contains("Declined"));
    let is_logged =
        |log: Vec<Value>| log.iter().any(|record| record["outcome"]["code"] == "APPROVAL_DECLINED");
    eventually(async || Ok(site.audit_log().is_ok_and(is_logged))).await?;
    assert_eq!(client.call(&start(102)).await?["code"], "APPROVAL_DECLINED");
    Ok(())
}

#[tokio::test]
async fn nobody_waits_for_an_answer_once_the_server_is_killed() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("{ASK}\napproval_wait = 0\nHOME"))?;
    let mut client = site.connect().await?;
    let code = client.call(&start(102)).await?["approval_code"].as_str().context("no code")?.to_owned();
    client.server.kill().await?;
    let answered = site.cli(&format!("approve {code}"), "y\n").await?;
    assert!(
        !answered.status.success() && printed(&answered).contains("Nobody is waiting"),
        "{}",
        printed(&answered)
    );
    assert_eq!(waiting(&site).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_cancel_takes_the_question_off_the_terminal() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("{ASK}\napproval_wait = 600\nHOME"))?;
    let mut client = site.connect().await?;
    let id = client.begin("tools/call", params(&start(102))).await?;
    eventually(async || Ok(waiting(&site).await? == 1)).await?;
    client.notify("notifications/cancelled", json!({ "requestId": id })).await?;
    eventually(async || Ok(waiting(&site).await? == 0)).await?;
    client.leave().await?;
    assert_eq!(site.audit_log()?.last().context("no record")?["outcome"]["code"], "CANCELLED");
    Ok(())
}
