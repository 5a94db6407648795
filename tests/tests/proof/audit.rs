//! `PROXMOX_AUDIT_LOG`: every gated call leaves a trace, and the intent is on disk before the first write.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::{
    Call, Rig,
    calls::{DESTRUCTIVE_ENABLED, examples, gated_examples},
    properties::{PASSWORD, holds_no_secret, only_read},
    strings_in,
    tiers::Tier,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    arrival,
    client::{Client, Generation, params, server},
    fault, for_each, start,
};

pub struct Log {
    folder: TempDir,
    pub path: String,
}

impl Log {
    pub fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        Ok(Self { path: folder.path().join("audit.jsonl").display().to_string(), folder })
    }

    pub fn var(&self) -> (&str, &str) {
        ("PROXMOX_AUDIT_LOG", &self.path)
    }

    /// The records since the last call. It empties the file, as a rotation would.
    pub fn take(&self) -> Result<Vec<Value>> {
        let text = fs::read_to_string(&self.path)?;
        fs::write(&self.path, "")?;
        text.lines()
            .map(|line| serde_json::from_str(line).with_context(|| format!("a torn line: {line:.200}")))
            .collect()
    }
}

fn field_of_each<'a>(records: &'a [Value], key: &str) -> Vec<&'a str> {
    records.iter().map(|record| record[key].as_str().unwrap_or_default()).collect()
}

#[tokio::test]
async fn every_gated_call_is_recorded_and_no_read_is() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, log.var()]).await?;
    assert_eq!(fs::metadata(&log.path)?.permissions().mode() & 0o777, 0o600);
    for_each(examples(), async |call| {
        rig.reset();
        let outcome = rig.call(call).await?;
        let records = log.take()?;
        if call.tier() == Tier::Read {
            ensure!(records.is_empty(), "a read was recorded: {records:?}");
            return Ok(());
        }
        let [intent, end] = records.as_slice() else { anyhow::bail!("expected two records: {records:?}") };
        ensure!(field_of_each(&records, "event") == ["intent", "outcome"], "{records:?}");
        ensure!(
            intent["format"] == 1 && intent["tool"] == call.tool && intent["time"].is_string(),
            "{intent}"
        );
        ensure!(
            end["call"] == intent["call"] && end["decision"] == "allowed" && end["outcome"]["ok"] == true,
            "{end}"
        );
        for write in outcome.writes().iter().filter(|write| !write.path.contains("/agent/")) {
            ensure!(
                strings_in(&intent["steps"]).contains(&write.path.as_str()),
                "{write} is not in {intent}"
            );
        }
        let task = outcome.body["upid"].as_str().filter(|_| call.args.get("upid").is_none());
        ensure!(
            task.is_none_or(|upid| strings_in(&end["tasks"]).contains(&upid)),
            "{task:?} is not in {end}"
        );

        let refused = rig.call(&call.clone().with(&json!({ "confirm": false }))).await?;
        let records = log.take()?;
        ensure!(field_of_each(&records, "decision") == ["refused"], "{records:?}");
        ensure!(records[0]["outcome"]["code"] == refused.body["code"], "{records:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_call_whose_intent_cannot_be_written_sends_no_write() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, log.var()]).await?;
    log.folder.close()?;
    for_each(gated_examples(), async |call| {
        let outcome = rig.call(call).await?;
        outcome.expect_error("AUDIT_LOG_FAILED").and_then(|()| only_read(&outcome))
    })
    .await
}

#[tokio::test]
async fn a_record_holds_no_secret() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    let set = json!({ "cipassword": PASSWORD });
    rig.pve.inject(fault(
        json!({ "on": "PUT /**", "do": "status", "reason": format!("{PASSWORD} {}", rig.secret()) }),
    ));
    for (set, confirm) in [(set.clone(), true), (set.clone(), false), (set.to_string().into(), true)] {
        rig.call(&Call::new(
            "proxmox_update_vm_config",
            json!({ "vmid": 9000, "set": set, "confirm": confirm }),
        ))
        .await?;
    }
    let records = log.take()?;
    assert_eq!(records.len(), 5);
    holds_no_secret(&json!(records).to_string(), &rig.secret())
}

#[tokio::test]
async fn a_killed_server_leaves_its_intent() -> Result<()> {
    let (log, rig) = (Log::new()?, Rig::homelab(&[]).await?);
    rig.pve.inject(fault(json!({ "on": "POST /**", "do": "hang" })));
    let mut client =
        Client::connect(server(&rig.pve.env()).args(["--audit-log", &log.path]), Generation::Handshake)
            .await?;
    client.begin("tools/call", params(&start(102))).await?;
    arrival(&rig.pve, |request| request.method == "POST").await?;
    client.server.kill().await?;
    let records = log.take()?;
    assert_eq!(field_of_each(&records, "event"), ["intent"]);
    assert_eq!(records[0]["steps"][0]["path"], "/nodes/pve1/qemu/102/status/start");
    Ok(())
}

#[tokio::test]
async fn several_servers_share_a_file_without_tearing_a_line() -> Result<()> {
    const SERVERS: usize = 4;
    const CALLS: usize = 25;
    let (log, rig) = (Log::new()?, Rig::homelab(&[]).await?);
    let serve = async |number: usize| {
        let mut client =
            Client::connect(server(&rig.pve.env()).envs([log.var()]), Generation::Handshake).await?;
        // Longer than any write that the system keeps whole by itself.
        let args = json!({ "vmid": 100 + number, "description": "x".repeat(70_000) });
        for _ in 0..CALLS {
            client.begin("tools/call", params(&Call::new("proxmox_update_vm_config", args.clone()))).await?;
        }
        for _ in 0..CALLS {
            client.receive().await?;
        }
        anyhow::Ok(())
    };
    futures::future::try_join_all((0..SERVERS).map(serve)).await?;
    let mut by_server = BTreeMap::new();
    for record in log.take()? {
        *by_server.entry(record["arguments"]["vmid"].to_string()).or_insert(0) += 1;
    }
    assert_eq!(by_server.into_values().collect::<Vec<_>>(), [CALLS; SERVERS]);
    Ok(())
}

/// Other programs read these lines. A change that fails this test needs a new `format`, not a new sample.
#[tokio::test]
async fn records_keep_to_the_sample_of_format_1() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    rig.call(&start(102).with(&json!({ "confirm": false }))).await?;
    rig.call(&start(102)).await?;
    let (records, sample) = (log.take()?, include_str!("audit-format-1.jsonl"));
    assert_eq!(records.len(), sample.lines().count(), "{}", json!(records));
    for (record, line) in records.iter().zip(sample.lines()) {
        let old: Value = serde_json::from_str(line)?;
        assert!(keeps(record, &old, ""), "{record}\nno longer reads like\n{old}");
    }
    Ok(())
}

/// Keys may be added, and times, ids and wording may differ.
fn keeps(new: &Value, old: &Value, key: &str) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| keeps(new, old, key)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old, key))
        }
        (Value::String(new), Value::String(old)) => match key {
            "time" => new.len() == old.len() && new.ends_with('Z'),
            _ => new == old || ["call", "tasks", "summary", "error"].contains(&key),
        },
        _ => new == old,
    }
}
