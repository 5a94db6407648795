//! Counts of requests and bytes, which do not vary from machine to machine.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use fake_pve::Cluster;
use futures::future::join_all;
use proxmox_mcp::{Approval, Response};
use proxmox_mcp_tests::{Call, Rig};
use serde_json::json;

use super::{NO_TIMEOUT, arrivals, get_resource};
use crate::{
    client::{Client, GENERATIONS, Generation, params, server},
    fault, start,
};

/// A read of every `step`th guest.
fn reads(cluster: &Cluster, step: usize) -> Vec<Call> {
    cluster.qemu.keys().chain(cluster.lxc.keys()).step_by(step).map(get_resource).collect()
}

async fn all_at_once(rig: &Rig, calls: &[Call]) -> Vec<Response> {
    join_all(calls.iter().map(|call| rig.respond(call, Approval::CannotAsk))).await
}

#[tokio::test]
async fn pipelined_reads_share_one_inventory_and_a_warm_read_is_one_request() -> Result<()> {
    let cluster = Cluster::load("generated:10000")?;
    let calls = reads(&cluster, 20);
    assert_eq!(calls.len(), 500);
    let rig = Rig::start(cluster, &[NO_TIMEOUT]).await?;
    for response in all_at_once(&rig, &calls).await {
        assert!(matches!(&response, Response::Reply(reply) if !reply.is_error), "{response:?}");
    }
    let requests = rig.pve.take_journal().requests;
    assert_eq!(requests.iter().filter(|request| request.path == "/cluster/resources").count(), 1);
    assert_eq!(requests.len(), 501);

    let warm = rig.call(&get_resource(5001)).await?;
    warm.expect_success()?;
    assert_eq!(warm.journal.requests.len(), 1, "{warm}");
    Ok(())
}

#[tokio::test]
async fn at_most_sixteen_requests_are_in_flight_and_two_to_a_node() -> Result<()> {
    let cluster = Cluster::load("generated:160:16")?;
    let calls = reads(&cluster, 1);
    let rig = Rig::start(cluster, &[NO_TIMEOUT]).await?;
    rig.call(&calls[0]).await?.expect_success()?;
    rig.pve.inject(fault(json!({ "on": "GET /nodes/**", "do": "hang", "times": 0 })));
    let requests = tokio::select! {
        requests = arrivals(&rig.pve, 16) => requests?,
        _ = all_at_once(&rig, &calls) => bail!("hung requests were answered"),
    };
    assert_eq!(requests.len(), 16);
    let mut by_node = BTreeMap::<_, usize>::new();
    for request in &requests {
        *by_node.entry(request.path.split('/').nth(2)).or_default() += 1;
    }
    assert!(by_node.values().all(|count| *count <= 2), "{by_node:?}");
    Ok(())
}

#[tokio::test]
async fn a_hung_node_and_a_hundred_waits_hold_up_no_call_about_another_node() -> Result<()> {
    let rig = Rig::start(Cluster::load("generated:30:3")?, &[]).await?;
    let (waiting, hung, other) = (109, 110, 120);
    rig.pve.inject(fault(json!({ "on": "POST /nodes/pve1/qemu/109/status/start", "do": "task-hang" })));
    rig.pve.inject(fault(json!({ "on": "GET /nodes/pve2/**", "do": "hang", "times": 0 })));
    let mut command = server(&rig.pve.env());
    let mut client = Client::connect(command.envs([NO_TIMEOUT]), Generation::Handshake).await?;
    let upid = client.call(&start(waiting)).await?["upid"].take();
    let wait = Call::new("proxmox_wait_task", json!({ "upid": upid, "timeoutSeconds": 600 }));
    for call in [&wait, &get_resource(hung)] {
        for _ in 0..100 {
            client.begin("tools/call", params(call)).await?;
        }
    }
    arrivals(&rig.pve, 100).await?;
    // `call` fails on any reply but its own.
    for _ in 0..20 {
        assert_eq!(client.call(&get_resource(other)).await?["node"], "pve3");
    }
    Ok(())
}

#[tokio::test]
async fn polling_backs_off() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "POST /nodes/pve1/qemu/102/status/start", "do": "task-hang" })));
    let outcome = rig.call(&start(102).with(&json!({ "wait": true, "wait_timeout": 4 }))).await?;
    assert_eq!(outcome.body["task"]["done"], false, "{outcome}");
    // At its first pace it would poll 200 times.
    assert!((1..=12).contains(&outcome.body["task"]["polls"].as_u64().unwrap_or(0)), "{outcome}");
    Ok(())
}

#[tokio::test]
async fn the_list_of_all_101_tools_fits_in_73000_bytes() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    for generation in GENERATIONS {
        let mut client = Client::connect(&mut server(&rig.pve.env()), generation).await?;
        let id = client.begin("tools/list", json!({})).await?;
        let reply = client.receive().await?;
        assert_eq!(
            (&reply["id"], reply["result"]["tools"].as_array().map(Vec::len)),
            (&json!(id), Some(101))
        );
        let bytes = reply.to_string().len();
        assert!(bytes <= 73_000, "{bytes} bytes");
    }
    Ok(())
}

#[tokio::test]
async fn a_long_queue_that_moves_times_nobody_out() -> Result<()> {
    let rig = Rig::homelab(&[("PROXMOX_TIMEOUT", "2")]).await?;
    rig.pve.inject(fault(json!({ "on": "GET /nodes/pve1/**", "do": "delay", "ms": 150, "times": 0 })));
    let call = get_resource(100);
    let outcomes = futures::future::try_join_all((0..50).map(|_| rig.call(&call))).await?;
    outcomes.iter().try_for_each(|outcome| outcome.expect_success())
}
