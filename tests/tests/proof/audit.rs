//! `PROXMOX_AUDIT_LOG`: every gated call leaves a trace, and the intent is on disk before the first write.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::{
    Call, Rig,
    calls::{DESTRUCTIVE_ENABLED, examples, gated_examples},
    properties::{PASSWORD, holds_no_secret, only_read, record_showed_what_was_sent},
    strings_in,
    tiers::Tier,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    arrival,
    client::{Client, Generation, PATIENCE, params, server},
    fault, for_each, start,
};

pub(crate) struct Log {
    folder: TempDir,
    pub path: String,
}

impl Log {
    pub(crate) fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        Ok(Self { path: folder.path().join("audit.jsonl").display().to_string(), folder })
    }

    pub(crate) fn var(&self) -> (&str, &str) {
        ("PROXMOX_AUDIT_LOG", &self.path)
    }

    /// The records since the last call. It empties the file, as a rotation would.
    pub(crate) fn take(&self) -> Result<Vec<Value>> {
        let text = fs::read_to_string(&self.path)?;
        fs::write(&self.path, "")?;
        text.lines()
            .map(|line| serde_json::from_str(line).with_context(|| format!("a torn line: {line:.200}")))
            .collect()
    }
}

/// Leaves out the records of a run's calls, and gives their steps and tasks to the run's own records.
pub(crate) fn as_of_one_call(records: Vec<Value>) -> Vec<Value> {
    let (parts, mut own): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| record.get("run_call").is_some());
    for key in ["steps", "tasks"] {
        let ended = parts.iter().filter(|record| record["event"] == "outcome");
        let all: Value = ended.filter_map(|record| record[key].as_array()).flatten().cloned().collect();
        for record in own.iter_mut().filter(|record| record.get("run").is_some()) {
            record[key] = all.clone();
        }
    }
    own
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
        let records = as_of_one_call(log.take()?);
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
        record_showed_what_was_sent(call, intent, &outcome)?;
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
        ensure!(outcome.body["error"].to_string().contains("the write was not sent"), "{outcome}");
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
        client.leave().await.map(drop)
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

#[tokio::test]
async fn a_record_keeps_of_free_form_values_only_what_is_known_to_be_safe() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    let download = |url: String| Call::example("proxmox_download_url").with(&json!({ "url": url }));
    let edit = |set: Value| Call::new("proxmox_update_container_config", json!({ "vmid": 200, "set": set }));
    let calls = [
        download(format!("https://{PASSWORD}@mirror.example/a.iso")),
        download(format!("https://mirror.example/a.iso?X-Token={PASSWORD}")),
        download(format!("ftp://me:{PASSWORD}@mirror.example/a.iso")),
        Call::example("proxmox_create_storage")
            .with(&json!({ "options": { "options": format!("vers=3,pw={PASSWORD}") } })),
        edit(json!({ "env": format!("DB={PASSWORD}") })),
        edit(json!({ "pasword": PASSWORD })),
        edit(json!(format!("env=DB={PASSWORD}"))),
        edit(json!({ "cores": [PASSWORD] })),
        Call::new("proxmox_write_file", json!({ "vmid": 200, "path": "/tmp/a", "contents": PASSWORD })),
        Call::new("proxmox_write_file", json!({ "vmid": 200, "path": PASSWORD, "content": "" })),
        start(102).with(&json!({ "destructive": PASSWORD })),
    ];
    for_each(calls, async |call| {
        rig.pve.inject(fault(
            json!({ "on": "POST /**", "do": "status", "reason": format!("bad: {}", call.args["url"]) }),
        ));
        for confirm in [false, true] {
            rig.call(&call.clone().with(&json!({ "confirm": confirm }))).await?;
        }
        rig.pve.clear_faults();
        let records = json!(log.take()?).to_string();
        ensure!(records.contains(call.tool), "nothing was recorded");
        holds_no_secret(&records, &rig.secret()).context(records)
    })
    .await
}

#[tokio::test]
async fn a_command_is_recorded_whatever_it_looks_like() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    for command in ["{ echo a; } # password".to_owned(), format!("echo {}", "x".repeat(119 << 10))] {
        rig.call(&Call::new("proxmox_exec", json!({ "vmid": 200, "command": command })).confirmed()).await?;
        let intent = &log.take()?[0];
        assert!(intent["arguments"]["command"] == command && intent["steps"][0]["arguments"][0] == command);
    }
    Ok(())
}

#[tokio::test]
async fn the_record_of_a_huge_call_is_small() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    let mut args =
        json!({ "vmid": 100, "description": "x".repeat(7 << 20), "y".repeat(1 << 20): "z".repeat(7 << 20) });
    (0..5000).for_each(|number| args[format!("unknown{number}")] = 1.into());
    rig.call(&Call::new("proxmox_update_vm_config", args))
        .await?
        .expect_refusal("WRITE_CONFIRMATION_REQUIRED")?;
    assert!(fs::metadata(&log.path)?.len() < 2000);
    assert_eq!(log.take()?[0]["arguments"]["description"], "[7340032 bytes]");
    Ok(())
}

#[tokio::test]
async fn half_a_line_becomes_a_record_and_a_whole_one_only_gets_its_newline() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    let half = r#"{"format":1,"event":"intent","too"#;
    for (left, events) in [
        (half.to_owned(), &["fragment", "intent", "outcome"][..]),
        (format!("{{\"event\":\"old\"}}\n{half}"), &["old", "fragment", "intent", "outcome"]),
        (r#"{"event":"old"}"#.to_owned(), &["old", "intent", "outcome"]),
    ] {
        fs::write(&log.path, left)?;
        rig.call(&start(102)).await?;
        let records = log.take()?;
        assert_eq!(field_of_each(&records, "event"), events);
        assert!(records.iter().all(|record| record["event"] != "fragment" || record["text"] == half));
    }
    Ok(())
}

#[tokio::test]
async fn a_full_disk_leaves_no_half_line() -> Result<()> {
    let (log, rig) = (Log::new()?, Rig::homelab(&[]).await?);
    // A limit on the file's size cuts a write short, as a full disk does.
    let mut command = tokio::process::Command::new("/bin/sh");
    command.args([
        "-c",
        r#"trap '' XFSZ; ulimit -f 8 && exec "$0""#,
        env!("CARGO_BIN_EXE_server-under-test"),
    ]);
    command.env_clear().envs(rig.pve.env()).envs([log.var()]).kill_on_drop(true);
    let piped = std::process::Stdio::piped;
    let mut client =
        Client::connect(command.stdin(piped()).stdout(piped()).stderr(piped()), Generation::Handshake)
            .await?;
    let large =
        Call::new("proxmox_update_vm_config", json!({ "vmid": 100, "description": "x".repeat(8000) }));
    assert_eq!(client.call(&large.confirmed()).await?["code"], "AUDIT_LOG_FAILED");
    assert_eq!(client.call(&start(102)).await?.get("code"), None);
    assert_eq!(field_of_each(&log.take()?, "event"), ["intent", "outcome"]);
    Ok(())
}

#[tokio::test]
async fn a_log_that_another_process_has_locked_fails_a_write_and_holds_up_no_refusal() -> Result<()> {
    let log = Log::new()?;
    let mut rig = Rig::homelab(&[log.var(), ("PROXMOX_TIMEOUT", "3600")]).await?;
    let holder = fs::File::open(&log.path)?;
    holder.lock()?;
    let unconfirmed = start(102).with(&json!({ "confirm": false }));
    tokio::time::timeout(PATIENCE, rig.call(&unconfirmed))
        .await??
        .expect_refusal("WRITE_CONFIRMATION_REQUIRED")?;
    holder.unlock()?;
    rig.engine.shut_down().await;
    assert_eq!(field_of_each(&log.take()?, "decision"), ["refused"]);

    holder.lock()?;
    rig.restart_server(&[log.var(), ("PROXMOX_TIMEOUT", "2")])?;
    let create = Call::new("proxmox_create_pool", json!({ "poolid": "new", "confirm": true }));
    let outcome = tokio::time::timeout(PATIENCE, rig.call(&create)).await??;
    outcome.expect_error("AUDIT_LOG_FAILED").and_then(|()| only_read(&outcome))
}

#[tokio::test]
async fn typed_arguments_are_kept_whole_up_to_128_kib() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    // Its quotes count.
    let longest = "x".repeat((128 << 10) - 2);
    for (tool, args) in [
        ("proxmox_read_file", json!({ "vmid": 200, "path": "/tmp/what?a=b" })),
        ("proxmox_send_keys", json!({ "vmid": 100, "text": "ls" })),
        ("proxmox_exec", json!({ "vmid": 200, "command": longest })),
    ] {
        rig.call(&Call::new(tool, args.clone())).await?;
        assert!(log.take()?[0]["arguments"] == args, "{tool}");
    }
    Ok(())
}

#[tokio::test]
async fn a_log_stays_open_to_its_group_and_is_closed_to_everyone_else() -> Result<()> {
    for (before, after) in [(0o640, 0o640), (0o660, 0o660), (0o644, 0o640)] {
        let log = Log::new()?;
        fs::write(&log.path, "")?;
        fs::set_permissions(&log.path, fs::Permissions::from_mode(before))?;
        let rig = Rig::homelab(&[log.var()]).await?;
        rig.call(&Call::example("proxmox_create_pool").confirmed()).await?;
        assert!(fs::metadata(&log.path)?.len() > 0);
        assert_eq!(fs::metadata(&log.path)?.permissions().mode() & 0o777, after);
    }
    Ok(())
}

#[tokio::test]
async fn an_overridden_blocker_is_recorded() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    let arguments = json!({ "sid": "vm:100", "despite": ["ha_cannot_fail_over"], "confirm": true });
    rig.call(&Call::new("proxmox_add_ha_resource", arguments)).await?.expect_success()?;
    let intent = &log.take()?[0];
    assert_eq!(intent["arguments"]["despite"], json!(["ha_cannot_fail_over"]));
    let summary = intent["steps"][0]["summary"].as_str().unwrap_or_default();
    assert!(summary.ends_with("despite ha_cannot_fail_over"), "{summary}");
    Ok(())
}
