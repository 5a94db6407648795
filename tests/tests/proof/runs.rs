//! `proxmox_run` and `proxmox-mcp run`, beyond what a scenario can show. Property 17 is in `sequences/runs.rs`.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result};
use fake_pve::Cluster;
use proxmox_mcp::{Approval, Response};
use proxmox_mcp_tests::{
    Call, Rig,
    calls::DESTRUCTIVE_ENABLED,
    properties::{PASSWORD, holds_no_secret, only_read},
    undo,
};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use crate::{
    arrival,
    audit::Log,
    client::{PATIENCE, server},
    fault,
    long_calls::wait_for,
    start,
};

fn on(tool: &'static str, vmid: impl Into<Value>, more: Value) -> Call {
    Call::new(tool, json!({ "vmid": vmid.into() })).with(&more)
}

fn new_vm() -> Call {
    Call::example("proxmox_clone_resource").with(&json!({ "new_vmid": 300, "storage": "nas" }))
}

#[tokio::test]
async fn the_undo_of_many_calls_on_one_guest_restores_the_state() -> Result<()> {
    let rule = json!({ "scope": "guest", "type": "in", "action": "ACCEPT", "macro": "SSH" });
    let work_on = |vmid: u32| {
        vec![
            on(
                "proxmox_update_vm_config",
                vmid,
                json!({ "memory": 2048, "set": { "scsi1": "nas:4,format=qcow2" } }),
            ),
            on("proxmox_update_vm_config", vmid, json!({ "memory": 1024 })),
            on("proxmox_add_firewall_rule", vmid, rule.clone()),
            on("proxmox_snapshot_resource", vmid, json!({ "snapname": "ready" })),
            on("proxmox_start_resource", vmid, json!({})),
        ]
    };
    let moved_and_managed = [
        on("proxmox_migrate_resource", 300, json!({ "target": "pve2", "online": true })),
        Call::new(
            "proxmox_set_acl",
            json!({ "path": "/vms/300", "roles": "PVEAuditor", "userid": "ops@pve" }),
        ),
        Call::new("proxmox_add_ha_resource", json!({ "sid": "vm:300" })),
    ];
    let mut on_new_vm = [vec![new_vm()], work_on(300), moved_and_managed.into()].concat();
    // Its disks are raw files, which take no snapshot.
    on_new_vm.retain(|call| call.tool != "proxmox_snapshot_resource");
    for calls in [work_on(102), on_new_vm] {
        let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
        let before = rig.pve.state();
        let outcome = rig.call(&Call::run(&calls).confirmed()).await?;
        outcome.expect_success()?;
        assert!(outcome.body.get("undo_omits").is_none(), "{outcome}");
        assert!(undo::undo_restores(&rig, &before, &outcome).await.with_context(|| outcome.to_string())?);
    }
    Ok(())
}

#[tokio::test]
async fn a_new_guest_that_someone_else_changes_during_the_run_is_not_destroyed() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    rig.pve
        .inject(fault(json!({ "on": "POST /nodes/pve3/qemu/106/status/start", "do": "delay", "ms": 1000 })));
    let run = Call::run(&[new_vm(), start(106), start(300)]).confirmed();
    let other_writer = async {
        arrival(&rig.pve, |request| request.path.ends_with("/106/status/start")).await?;
        anyhow::Ok(rig.pve.merge("qemu.300.config.description = 'mine now'".parse()?)?)
    };
    let (outcome, ()) = tokio::try_join!(rig.call(&run), other_writer)?;
    let tools: Vec<_> =
        outcome.body["undo"].as_array().context("no undo")?.iter().map(|call| &call["tool"]).collect();
    assert_eq!(tools, ["proxmox_stop_resource"; 2], "{outcome}");
    assert!(outcome.says("changed outside this run"), "{outcome}");
    Ok(())
}

#[tokio::test]
async fn its_records_share_an_id_and_keep_no_secret_and_no_content() -> Result<()> {
    const CONTENT: &str = "the-contents-of-a-file";
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var(), ("PROXMOX_APPROVAL", "write")]).await?;
    let params = json!({ "type": "influxdb", "server": "127.0.0.1", "port": 9, "token": PASSWORD });
    let run = Call::run(&[
        start(202),
        on("proxmox_write_file", "$1.vmid", json!({ "path": "/tmp/note", "content": CONTENT })),
        on("proxmox_update_vm_config", 102, json!({ "set": { "cipassword": PASSWORD } })),
        Call::new("proxmox_create_pool", json!({ "poolid": "fresh" })),
        Call::new(
            "proxmox_api_write",
            json!({ "method": "POST", "path": "/cluster/metrics/server/fresh", "params": params }),
        ),
    ])
    .confirmed();
    let Response::Question(question) = rig.respond(&run, Approval::CanAsk).await else {
        anyhow::bail!("no question")
    };
    holds_no_secret(&question.text, &rig.secret()).context(question.text.clone())?;
    assert!(question.text.contains(CONTENT), "{}", question.text);
    rig.pve.inject(fault(
        json!({ "on": "POST /cluster/metrics/**", "do": "status", "status": 500, "reason": PASSWORD }),
    ));
    let outcome =
        rig.outcome(rig.respond(&run, Approval::Answered { ticket: question.ticket, accepted: true }).await)?;
    assert_eq!(outcome.body["failed_call"], 5, "{outcome}");

    let sql = "SELECT what, vmid, outcome FROM events WHERE source = 'audit' AND vmid = 202";
    let events = rig.call(&Call::new("proxmox_query", json!({ "sql": sql }))).await?;
    for words in [", call 1: Start", ", call 2: In", "as a whole: 5 of its 5 calls", "RUN_STOPPED"] {
        assert!(events.says(words), "{words}\n{events}");
    }
    let records = log.take()?;
    let text = json!([records, outcome.body]).to_string();
    holds_no_secret(&text, &rig.secret()).context(text.clone())?;
    assert!(!text.contains(CONTENT), "{text}");
    let [asked, made @ .., end] = &records[..] else { anyhow::bail!("too few records") };
    assert!(
        asked["event"] == "question" && end["run"] == end["call"] && end["undo"] == outcome.body["undo"],
        "{end}"
    );
    assert!(
        made.iter().all(|record| record["run"] == end["call"] && record["decision"] == "approved"),
        "{text}"
    );
    let numbers: Value = made.iter().map(|record| record["run_call"].clone()).collect();
    assert_eq!(numbers, json!([null, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]));
    Ok(())
}

/// Fetches each part of an undo that was too long for its `reply`, and makes it as a run. Gives the number of calls.
async fn make_long_undo(rig: &Rig, reply: &Value) -> Result<u64> {
    let (mut job, mut count) = (reply["undo_job"].clone(), 0);
    while !job.is_null() {
        let part = rig.call(&wait_for(&job)).await?;
        let made =
            rig.call(&Call::new("proxmox_run", json!({ "calls": part.body["undo"] })).confirmed()).await?;
        made.expect_success()?;
        count += made.body["completed"].as_u64().context("no count")?;
        job = part.body["undo_job"].clone();
    }
    Ok(count)
}

#[tokio::test]
async fn an_undo_whose_one_call_is_longer_than_a_reply_is_neither_lost_nor_cut() -> Result<()> {
    let rig = Rig::homelab(&[("PROXMOX_MAX_RESULT_CHARS", "4000")]).await?;
    let notes = "n".repeat(6000);
    let edit = on("proxmox_update_vm_config", 102, json!({ "set": { "description": "short" } }));
    let failing = on("proxmox_exec", 200, json!({ "command": "false" }));
    for call in [edit.clone(), Call::run(std::slice::from_ref(&edit)), Call::run(&[edit, failing])] {
        rig.pve.merge(format!("qemu.102.config.description = '{notes}'").parse()?)?;
        let outcome = rig.call(&call.confirmed()).await?;
        assert!(outcome.body.to_string().len() <= 4000, "{outcome}");
        assert_eq!(make_long_undo(&rig, &outcome.body).await?, 1, "{outcome}");
        assert_eq!(
            rig.pve.state()["qemu"]["102"]["config"]["description"].as_str().map(str::trim),
            Some(&*notes)
        );
    }
    Ok(())
}

#[tokio::test]
async fn it_takes_200_calls_and_gives_their_whole_undo() -> Result<()> {
    let mut rig = Rig::start(Cluster::load("generated:30")?, &[]).await?;
    let pools = |count: usize| {
        let call = |number| Call::new("proxmox_create_pool", json!({ "poolid": format!("p{number}") }));
        Call::run(&(0..count).map(call).collect::<Vec<_>>()).confirmed()
    };
    let too_many = rig.call(&pools(201)).await?;
    too_many.expect_refusal("TOOL_INPUT_INVALID")?;
    assert!(too_many.says("up to 200 items"), "{too_many}");
    let cramped = rig.call(&pools(200)).await?;
    assert!(cramped.body["completed"] == 200 && cramped.body["undo"].is_null(), "{cramped}");
    assert_eq!(make_long_undo(&rig, &cramped.body).await?, 200);
    assert!(!rig.pve.cluster().pools.contains_key("p0"));
    rig.reset();
    rig.restart_server(&[("PROXMOX_MAX_RESULT_CHARS", "35000")])?;
    let outcome = rig.call(&pools(200)).await?;
    assert!(outcome.body["completed"] == 200 && outcome.body.to_string().len() <= 35_000, "{outcome}");
    let undo = Call::new("proxmox_run", json!({ "calls": outcome.body["undo"] })).confirmed();
    assert_eq!(rig.call(&undo).await?.body["completed"], 200, "{outcome}");
    assert!(!rig.pve.cluster().pools.contains_key("p0"));
    Ok(())
}

#[tokio::test]
async fn a_long_run_is_a_job_that_a_cancel_stops_with_its_undo() -> Result<()> {
    let rig = Rig::homelab(&[("PROXMOX_MAX_WAIT", "0.3")]).await?;
    rig.pve.inject(fault(json!({ "on": "POST /nodes/pve3/qemu/106/status/start", "do": "task-hang" })));
    let reply = async |call: &Call| {
        rig.outcome(rig.respond(call, Approval::CannotAsk).await).map(|outcome| outcome.body)
    };
    let mut latest = reply(&Call::run(&[start(102), start(106), start(202)]).confirmed()).await?;
    let job = latest["job"].clone();
    let following = async {
        while latest["upids"][1].is_null() {
            tokio::time::sleep(Duration::from_millis(5)).await;
            latest = reply(&wait_for(&job)).await?;
        }
        assert_eq!(latest["steps"], json!({ "total": 3, "completed": 1, "failed": 0 }), "{latest}");
        assert!(
            latest["progress"].as_str().is_some_and(|line| line.starts_with("Call 2 of 3: ")),
            "{latest}"
        );
        reply(&Call::new("proxmox_cancel_task", json!({ "job": job, "confirm": true }))).await?;
        while latest["finished"] == false {
            tokio::time::sleep(Duration::from_millis(5)).await;
            latest = reply(&wait_for(&job)).await?;
        }
        anyhow::Ok(())
    };
    timeout(PATIENCE, following).await??;
    assert!(latest["code"] == "RUN_STOPPED" && latest["not_begun"] == 1, "{latest}");
    assert_eq!(latest["undo"][1]["arguments"]["vmid"], 102, "{latest}");
    assert!(!rig.pve.cluster().lxc[&202].is_running());
    Ok(())
}

/// The exit code, stdout and stderr of `proxmox-mcp run -`.
async fn from_a_shell(rig: &Rig, flags: &[&str], input: &[u8]) -> Result<(i32, String, String)> {
    let mut child =
        server(&rig.pve.env()).envs([DESTRUCTIVE_ENABLED]).args(["run", "-"]).args(flags).spawn()?;
    child.stdin.take().context("no stdin")?.write_all(input).await?;
    let output = timeout(PATIENCE, child.wait_with_output()).await??;
    Ok((
        output.status.code().context("killed")?,
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    ))
}

#[tokio::test]
async fn from_a_shell_it_writes_only_with_its_flags_and_its_exit_code_says_how_it_ended() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let file = |calls: &[Call]| Call::run(calls).args["calls"].to_string();
    let (harmless, erasing) = (file(&[start(102)]), file(&[on("proxmox_destroy_resource", 106, json!({}))]));
    let cases: [(&[&str], &str, i32, &str); 11] = [
        (&[], &harmless, 4, "Call 1: Start VM 102 (dev-box) on pve1"),
        (&["--destructive"], &erasing, 4, "pass --confirm --destructive"),
        (&["--protect", "102"], &harmless, 3, "Blocked at call 1: This would touch guest 102"),
        (&["--confirm"], &erasing, 3, "needs --destructive too"),
        (&["--confirm", "--read-only"], &harmless, 3, "read-only"),
        (&["--confirm", "--toolsets", "default"], &harmless, 3, "toolset `jobs`"),
        (&["--confirm", "--approval", "write"], &harmless, 3, "is no terminal"),
        (&["--confirm"], r#"{"calls": [], "destructive": true}"#, 2, "pass --destructive"),
        (&["--confirm"], r#"[{"tool": "start_resource"}]"#, 2, "`vmid` is required"),
        (&["--confirm"], "[\n{\"tool\": }]", 2, "line 2"),
        (&["--confirm"], "", 2, "it is empty"),
    ];
    for (flags, input, expected, words) in cases {
        let (code, out, err) = from_a_shell(&rig, flags, input.as_bytes()).await?;
        assert!(
            code == expected && format!("{out}{err}").contains(words),
            "{flags:?} {input}: {code}\n{out}{err}"
        );
        only_read(&proxmox_mcp_tests::Outcome {
            is_error: false,
            body: Value::Null,
            journal: rig.pve.take_journal(),
        })?;
    }

    let is_running = || rig.pve.cluster().qemu[&102].is_running();
    let saved_by_windows: Vec<u8> =
        format!("\u{feff}{harmless}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (code, reply, _) = from_a_shell(&rig, &["--confirm", "--json"], &saved_by_windows).await?;
    assert!(code == 0 && is_running(), "{reply}");
    let (code, out, _) = from_a_shell(&rig, &["--confirm"], reply.as_bytes()).await?;
    assert!(code == 0 && !is_running() && out.starts_with("1. ok proxmox_stop_resource vmid=102"), "{out}");

    let (code, out, err) =
        from_a_shell(&rig, &["--confirm"], file(&[start(102), start(102)]).as_bytes()).await?;
    assert!(
        code == 1 && out.contains("2. FAILED") && out.contains("Undo:") && err.contains("stopped at call 2"),
        "{out}{err}"
    );
    Ok(())
}

#[tokio::test]
async fn ctrl_c_begins_no_further_call_and_prints_the_undo() -> Result<()> {
    let (rig, folder) = (Rig::homelab(&[]).await?, tempfile::TempDir::new()?);
    rig.pve.inject(fault(json!({ "on": "POST /nodes/pve3/qemu/106/status/start", "do": "task-hang" })));
    let path = folder.path().join("calls.json");
    std::fs::write(&path, Call::run(&[start(102), start(106), start(202)]).args.to_string())?;
    let child = server(&rig.pve.env())
        .arg("run")
        .arg(&path)
        .args(["--confirm", "--json"])
        .stdin(Stdio::null())
        .spawn()?;
    arrival(&rig.pve, |request| request.path.ends_with("/106/status/start")).await?;
    let pid = child.id().context("it has ended")?.to_string();
    Command::new("/bin/sh").args(["-c", "kill -INT $0", &pid]).status().await?;
    let output = timeout(PATIENCE, child.wait_with_output()).await??;
    let reply: Value = serde_json::from_slice(&output.stdout)?;
    assert_eq!((output.status.code(), &reply["completed"]), (Some(130), &json!(1)), "{reply}");
    assert_eq!(reply["undo"][1]["arguments"]["vmid"], 102, "{reply}");
    assert!(!rig.pve.cluster().lxc[&202].is_running());
    Ok(())
}
