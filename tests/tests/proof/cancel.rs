//! Property 11: after a cancel, a signal or the end of input no new guest is begun, and the audit log has every task.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail};
use fake_pve::{Cluster, Request};
use proxmox_mcp::{Caller, Response};
use proxmox_mcp_tests::{Call, Rig, object, strings_in};
use serde_json::{Value, json};
use tokio::{process::Command, time::timeout};

use crate::{
    audit::Log,
    client::{Client, Generation, PATIENCE, params, server},
    fault, start,
};

const AT_ONCE: usize = 8;

/// Thirty guests, whose every task runs until it is stopped.
async fn slow_cluster(vars: &[(&str, &str)]) -> Result<Rig> {
    let rig = Rig::start(Cluster::load("generated:30")?, vars).await?;
    rig.pve.inject(fault(json!({ "on": "POST /**", "do": "task-hang", "times": 0 })));
    Ok(rig)
}

fn shut_down_all(rig: &Rig, wait_timeout: u32) -> Call {
    let cluster = rig.pve.cluster();
    let vmids: Vec<_> = cluster.qemu.keys().chain(cluster.lxc.keys()).collect();
    let args =
        json!({ "action": "shutdown", "vmids": vmids, "max_guests": 100, "wait_timeout": wait_timeout });
    Call::new("proxmox_bulk_action", args).confirmed()
}

/// Collects the emulator's requests in `seen` until `is_enough`.
async fn watch(rig: &Rig, seen: &mut Vec<Request>, is_enough: impl Fn(&[Request]) -> bool) -> Result<()> {
    let watching = async {
        while !is_enough(seen) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            seen.extend(rig.pve.take_journal().requests);
        }
    };
    timeout(PATIENCE, watching).await.context("the requests never came")
}

fn polled_tasks(seen: &[Request]) -> BTreeSet<&str> {
    seen.iter().filter_map(|request| request.path.split('/').find(|part| part.starts_with("UPID:"))).collect()
}

#[tokio::test]
async fn whatever_ends_a_bulk_action_it_begins_no_new_guest() -> Result<()> {
    for ending in ["cancel", "stdin", "TERM", "INT", "HUP"] {
        let (rig, log) = (slow_cluster(&[]).await?, Log::new()?);
        let mut client =
            Client::connect(server(&rig.pve.env()).envs([log.var()]), Generation::Handshake).await?;
        let id = client.begin("tools/call", params(&shut_down_all(&rig, 3600))).await?;
        let mut seen = Vec::new();
        watch(&rig, &mut seen, |seen| polled_tasks(seen).len() == AT_ONCE).await?;
        match ending {
            "cancel" => {
                client.notify("notifications/cancelled", json!({ "requestId": id })).await?;
                watch(&rig, &mut seen, |_| {
                    std::fs::read_to_string(&log.path).is_ok_and(|text| text.lines().count() == 2)
                })
                .await?;
            }
            "stdin" => drop(client.leave().await?),
            signal => {
                let pid = client.server.id().context("the server has ended")?;
                Command::new("/bin/sh").args(["-c", &format!("kill -{signal} {pid}")]).status().await?;
                assert!(timeout(PATIENCE, client.server.wait()).await??.success(), "{ending}");
            }
        }
        seen.extend(rig.pve.take_journal().requests);
        assert_eq!(seen.iter().filter(|request| request.method == "POST").count(), AT_ONCE, "{ending}");
        let end = log.take()?.pop().context("no record")?;
        assert_eq!(BTreeSet::from_iter(strings_in(&end["tasks"])), polled_tasks(&seen), "{ending}");
        let planned = end["steps"][0]["branches"].as_array().context("no branches")?;
        let rest: Value = planned[AT_ONCE..].iter().map(|branch| branch[0]["guests"][0].clone()).collect();
        assert!(
            rest != json!([]) && end["outcome"]["not_begun"] == rest && end["outcome"]["ok"] == false,
            "{ending}: {end}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_task_that_outlasts_its_wait_keeps_its_place() -> Result<()> {
    let rig = slow_cluster(&[]).await?;
    // A VM's reboot sends no time limit, which would lengthen the wait.
    let vms: Vec<_> = rig.pve.cluster().qemu.keys().copied().collect();
    let reboots = shut_down_all(&rig, 1).with(&json!({ "action": "reboot", "vmids": vms }));
    let outcome = rig.call(&reboots).await?;
    assert_eq!(outcome.writes().len(), AT_ONCE, "{outcome}");
    assert!(
        outcome.body["counts"]["running"] == AT_ONCE && outcome.says("had not ended in time"),
        "{outcome}"
    );
    Ok(())
}

/// Makes `call` while something else keeps it waiting, and cancels it once its reads are in.
async fn cancelled_while_queued(
    rig: &Rig,
    call: &Call,
    is_planned: impl Fn(&[Request]) -> bool,
) -> Result<()> {
    let (caller, mut seen) = (Caller::default(), Vec::new());
    let cancel = async {
        watch(rig, &mut seen, is_planned).await?;
        tokio::time::sleep(Duration::from_millis(300)).await;
        caller.cancel.cancel();
        anyhow::Ok(())
    };
    let (response, cancelled) =
        tokio::join!(rig.engine.call(call.tool, object(&call.args), caller.clone()), cancel);
    cancelled?;
    let Response::Reply(reply) = response else { bail!("it asked a question") };
    assert_eq!(reply.body["code"], "CANCELLED", "{}", reply.body);
    seen.extend(rig.pve.take_journal().requests);
    assert!(seen.iter().all(|request| request.method == "GET"), "{seen:?}");
    Ok(())
}

#[tokio::test]
async fn a_call_that_waits_for_the_log_is_cancelled() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var(), ("PROXMOX_TIMEOUT", "3600")]).await?;
    let holder = std::fs::File::open(&log.path)?;
    holder.lock()?;
    cancelled_while_queued(&rig, &start(102), |seen| {
        seen.iter().any(|request| request.path.contains("/102/"))
    })
    .await?;
    holder.unlock()?;
    rig.engine.shut_down().await;
    let records = log.take()?;
    assert!(records.len() == 1 && records[0]["outcome"]["code"] == "CANCELLED", "{records:?}");
    assert_eq!(rig.pve.take_journal().effects, []);
    Ok(())
}

#[tokio::test]
async fn a_call_that_waits_for_its_turn_is_cancelled() -> Result<()> {
    let rig = Rig::homelab(&[("PROXMOX_TIMEOUT", "3600")]).await?;
    let add = Call::example("proxmox_add_firewall_rule").confirmed();
    rig.pve.inject(fault(json!({ "on": "POST /**", "do": "hang" })));
    let second = async {
        watch(&rig, &mut Vec::new(), |seen| seen.iter().any(|request| request.method == "POST")).await?;
        cancelled_while_queued(&rig, &add, |seen| !seen.is_empty()).await
    };
    tokio::select! {
        first = rig.call(&add) => bail!("the first call ended: {}", first?),
        second = second => second,
    }
}

#[tokio::test]
async fn a_command_that_waits_for_an_ssh_session_is_cancelled() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "SSH /*/session", "do": "hang" })));
    let exec = Call::example("proxmox_exec").confirmed();
    cancelled_while_queued(&rig, &exec, |seen| seen.iter().any(|request| request.path == "/cluster/status"))
        .await
}
