//! No call outlasts its client: what has not ended in time goes on as a job.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fake_pve::Cluster;
use proxmox_mcp::{Approval, Response};
use proxmox_mcp_tests::{
    Call, Rig,
    calls::{DESTRUCTIVE_ENABLED, examples},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    audit::Log,
    client::{Client, GENERATIONS, Generation, PATIENCE, params, server},
    fault, for_each, start, status,
};

const SOON: (&str, &str) = ("PROXMOX_MAX_WAIT", "0.3");

/// The tasks of the next writes run until the emulator is told to settle.
fn hold_tasks(rig: &Rig, times: u32) {
    rig.pve
        .inject(fault(json!({ "on": "POST /**", "do": "task-slow", "requests": 1_000_000, "times": times })));
}

pub(crate) fn wait_for(job: &Value) -> Call {
    Call::new("proxmox_wait_task", json!({ "job": job }))
}

fn cancel(job: &Value) -> Call {
    Call::new("proxmox_cancel_task", json!({ "job": job, "confirm": true }))
}

/// A call's reply. It leaves the emulator's tasks running and its journal alone.
async fn reply(rig: &Rig, call: &Call) -> Value {
    match rig.respond(call, Approval::CannotAsk).await {
        Response::Reply(reply) => {
            assert_eq!(reply.is_error, reply.body["code"].is_string(), "{}", reply.body);
            reply.body
        }
        Response::Question(question) => panic!("it asked: {}", question.text),
    }
}

/// Follows the job that `latest` names until `is_enough`, or until it has finished.
async fn follow(rig: &Rig, mut latest: Value, is_enough: impl Fn(&Value) -> bool) -> Result<Value> {
    let following = async {
        while latest["finished"] == false && !is_enough(&latest) {
            latest = reply(rig, &wait_for(&latest["job"])).await;
            // A wait that has no time left returns at once, and the job shares this thread.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, following).await.context("the job never got there")?;
    Ok(latest)
}

async fn result(rig: &Rig, call: &Call) -> Result<Value> {
    follow(rig, reply(rig, call).await, |_| false).await
}

fn writes(rig: &Rig) -> usize {
    rig.pve.take_journal().requests.iter().filter(|request| request.method != "GET").count()
}

#[tokio::test]
async fn a_slow_clone_answers_in_time_and_is_made_once_with_its_undo() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[SOON, log.var(), DESTRUCTIVE_ENABLED]).await?;
    hold_tasks(&rig, 1);
    let clone = Call::example("proxmox_clone_resource").with(&json!({ "wait": true, "wait_timeout": 3600 }));
    let first = reply(&rig, &clone.confirmed()).await;
    assert!(first["finished"] == false && first["tool"] == "proxmox_clone_resource", "{first}");
    let running = follow(&rig, first.clone(), |reply| reply["upid"].is_string()).await?;
    assert_eq!(running["steps"], json!({ "total": 1, "completed": 0, "failed": 0 }), "{running}");
    assert!(running["running_steps"][0].as_str().is_some_and(|words| words.contains("lone")), "{running}");

    rig.pve.settle();
    let done = follow(&rig, running.clone(), |_| false).await?;
    assert!(done["finished"] == true && done["job"] == first["job"] && done["task"]["ok"] == true, "{done}");
    assert_eq!(
        (&done["upid"], &done["undo"][0]["tool"]),
        (&running["upid"], &json!("proxmox_destroy_resource"))
    );
    assert_eq!(reply(&rig, &wait_for(&first["job"])).await, done, "a result can be fetched again");
    assert_eq!(writes(&rig), 1);
    assert_eq!(log.take()?.last().context("no record")?["undo"], done["undo"]);
    Ok(())
}

#[tokio::test]
async fn every_tool_answers_in_time_when_proxmox_does_not() -> Result<()> {
    let vars = [("PROXMOX_MAX_WAIT", "0.1"), ("PROXMOX_TIMEOUT", "3600"), DESTRUCTIVE_ENABLED];
    let rig = Rig::homelab(&vars).await?;
    rig.pve.inject(fault(json!({ "on": "* /**", "do": "hang", "times": 0 })));
    let calls: Vec<_> = examples().collect();
    let replies = futures::future::join_all(calls.iter().map(|call| reply(&rig, call)));
    let mut replies = timeout(PATIENCE, replies).await?.into_iter();
    for_each(calls, async |call| {
        let reply = replies.next().context("no reply")?;
        // A wait for a task is no work, so it ends instead.
        let has_given_up = call.tool == "proxmox_wait_task" && reply["done"] == false;
        ensure!(has_given_up || (reply["finished"] == false && reply["job"].is_string()), "{reply}");
        Ok(())
    })
    .await
}

async fn bulk_shutdown_under_way(vars: &[(&str, &str)]) -> Result<(Rig, Value)> {
    let rig = Rig::start(Cluster::load("generated:30")?, vars).await?;
    hold_tasks(&rig, 8);
    let cluster = rig.pve.cluster();
    let vmids: Vec<_> = cluster.qemu.keys().chain(cluster.lxc.keys()).collect();
    let args = json!({ "action": "shutdown", "vmids": vmids, "max_guests": 100, "wait_timeout": 3600 });
    let first = reply(&rig, &Call::new("proxmox_bulk_action", args).confirmed()).await;
    let running = follow(&rig, first, |reply| reply["upids"][7].is_string()).await?;
    ensure!(running["finished"] == false && running["steps"]["total"].as_u64() > Some(8), "{running}");
    Ok((rig, running))
}

#[tokio::test]
async fn a_bulk_action_goes_on_to_its_last_guest() -> Result<()> {
    let (rig, running) = bulk_shutdown_under_way(&[SOON]).await?;
    let total = running["steps"]["total"].clone();
    rig.pve.settle();
    let done = follow(&rig, running, |_| false).await?;
    assert!(done["counts"]["done"] == total && done["undo"][0].is_object(), "{done}");
    assert_eq!(total, writes(&rig));
    Ok(())
}

#[tokio::test]
async fn a_cancelled_job_begins_no_further_guest() -> Result<()> {
    let (rig, running) = bulk_shutdown_under_way(&[SOON]).await?;
    let job = &running["job"];
    let unconfirmed = cancel(job).with(&json!({ "confirm": false }));
    assert_eq!(reply(&rig, &unconfirmed).await["code"], "WRITE_CONFIRMATION_REQUIRED");
    assert_eq!(result(&rig, &cancel(job).preview()).await?["tier"], 2);
    assert_eq!(reply(&rig, &wait_for(job)).await["finished"], false);

    assert_eq!(result(&rig, &cancel(job)).await?["stopped"], true);
    let done = follow(&rig, running.clone(), |_| false).await?;
    assert!(done["counts"]["running"] == 8 && done["counts"]["not_begun"].as_u64() > Some(0), "{done}");
    assert_eq!(result(&rig, &cancel(job)).await?["stopped"], false);
    assert_eq!(writes(&rig), 8);
    Ok(())
}

#[tokio::test]
async fn a_job_ends_with_the_server_and_the_audit_log_has_its_outcome() -> Result<()> {
    let log = Log::new()?;
    let (rig, running) = bulk_shutdown_under_way(&[SOON, log.var()]).await?;
    rig.engine.shut_down().await;
    let end = log.take()?.pop().context("no record")?;
    assert!(end["event"] == "outcome" && end["tasks"] == running["upids"], "{end}");
    assert_eq!(writes(&rig), 8);
    Ok(())
}

#[tokio::test]
async fn a_job_that_fails_gives_the_error_of_its_call() -> Result<()> {
    let rig = Rig::homelab(&[SOON]).await?;
    rig.pve
        .inject(fault(json!({ "on": "GET /nodes/pve1/qemu/102/status/current", "do": "delay", "ms": 700 })));
    rig.pve.inject(fault(json!({ "on": "POST /**", "do": "task-fail", "exit": "no memory" })));
    let failed = result(&rig, &start(102).with(&json!({ "wait": true }))).await?;
    assert!(
        failed["code"] == "TASK_FAILED" && failed["finished"] == true && failed["job"].is_string(),
        "{failed}"
    );
    for (arguments, says) in [
        (json!({ "job": "job-0" }), "There is no job"),
        (json!({}), "either `upid` or `job`"),
        (json!({ "job": failed["job"], "upid": failed["upid"] }), "either `upid` or `job`"),
    ] {
        let refusal = reply(&rig, &Call::new("proxmox_wait_task", arguments)).await;
        assert!(refusal["code"] == "TOOL_INPUT_INVALID" && refusal.to_string().contains(says), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn a_job_outlives_its_request_and_keeps_its_share_of_memory() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "GET /**", "do": "hang", "times": 0 })));
    let mut command = server(&rig.pve.env());
    let mut client =
        Client::connect(command.envs([SOON, ("PROXMOX_TIMEOUT", "3600")]), Generation::Handshake).await?;
    // The padding is the client's own bookkeeping, which counts for a request's size and costs the tool nothing.
    let large = status().with(&json!({ "_padding": "x".repeat(13 << 20) }));
    let job = client.call(&large).await?["job"].take();
    assert_eq!(client.call(&wait_for(&job)).await?["finished"], false);
    client.begin("tools/call", params(&large)).await?;
    assert!(client.receive().await?["error"].to_string().contains("24 MiB of calls in flight"));
    Ok(())
}

#[tokio::test]
async fn a_call_that_reports_nothing_still_sends_progress() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "GET /**", "do": "hang", "times": 0 })));
    let listen = async |generation| {
        let mut command = server(&rig.pve.env());
        let mut client = Client::connect(command.env("PROXMOX_TIMEOUT", "3600"), generation).await?;
        let mut request = params(&Call::new("proxmox_list_pools", json!({})));
        request["_meta"] = json!({ "progressToken": 7 });
        client.begin("tools/call", request).await?;
        for count in [1.0, 2.0] {
            let message = client.receive().await?;
            let progress = &message["params"];
            ensure!(
                progress["progressToken"] == 7 && progress["progress"].as_f64() == Some(count),
                "{message}"
            );
        }
        Ok(())
    };
    futures::future::try_join_all(GENERATIONS.map(listen)).await.map(drop)
}

#[tokio::test]
async fn a_cancel_takes_an_open_question_back_and_is_logged_as_such() -> Result<()> {
    let (rig, log) = (Rig::homelab(&[]).await?, Log::new()?);
    let mut command = server(&rig.pve.env());
    command.envs([("PROXMOX_APPROVAL", "write"), log.var()]);
    let mut client =
        Client::connect_with(&mut command, Generation::Handshake, json!({ "elicitation": {} })).await?;
    let id = client.begin("tools/call", params(&start(102))).await?;
    let question = client.receive().await?;
    client.notify("notifications/cancelled", json!({ "requestId": id })).await?;
    let notice = client.receive().await?;
    assert_eq!(
        (&notice["method"], &notice["params"]["requestId"]),
        (&json!("notifications/cancelled"), &question["id"])
    );

    let yes = json!({ "action": "accept", "content": { "approve": true } });
    client.send(json!({ "id": question["id"], "result": yes })).await?;
    client.call(&status()).await?;
    client.leave().await?;
    assert_eq!(log.take()?.last().context("no record")?["outcome"]["code"], "CANCELLED");
    assert_eq!(writes(&rig), 0);
    Ok(())
}

#[tokio::test]
async fn health_keeps_its_deadline_when_the_cluster_hangs() -> Result<()> {
    let rig = Rig::homelab(&[("PROXMOX_TIMEOUT", "3600")]).await?;
    rig.pve.inject(fault(json!({ "on": "GET /**", "do": "hang", "times": 0 })));
    let health = Call::new("proxmox_health", json!({ "timeout_seconds": 1 }));
    let failure = timeout(PATIENCE, reply(&rig, &health)).await?;
    assert!(
        failure["code"] == "PROXMOX_UNREACHABLE" && failure.to_string().contains("timeout_seconds"),
        "{failure}"
    );
    Ok(())
}
