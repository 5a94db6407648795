//! Slow calls and hung clusters, where several clients or several clusters share a server.

use anyhow::{Context, Result};
use fake_pve::Cluster;
use futures::future::try_join_all;
use proxmox_mcp_tests::Call;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Site, eventually,
    http_client::{Service, result, section},
    on,
};
use crate::{
    arrival,
    client::{PATIENCE, body, params},
    fault,
    long_calls::wait_for,
    start, status,
};

/// Client `a` has `own`, and `b` nothing but its key. No request times out.
async fn serving(own: &str) -> Result<(Site, Service)> {
    let site = Site::start().await?;
    let [a, b] = ["a", "b"].map(section);
    site.configure(&format!(
        "timeout = 3600\naudit_log = 'audit.jsonl'\n[cluster.home]\nHOME\n{a}\n{own}\n{b}"
    ))?;
    let service = Service::start(&site).await?;
    Ok((site, service))
}

fn hung_call(site: &Site) -> Call {
    site.home.inject(fault(json!({ "on": "GET /nodes/pve1/disks/list", "do": "hang", "times": 0 })));
    Call::new("proxmox_list_disks", json!({ "node": "pve1" }))
}

fn has_outcome(site: &Site) -> bool {
    site.audit_log().is_ok_and(|log| log.iter().any(|record| record["event"] == "outcome"))
}

#[tokio::test]
async fn a_slow_call_opens_its_stream_before_its_result_and_a_disconnect_cancels_it() -> Result<()> {
    let (site, service) = serving("").await?;
    site.home
        .inject(fault(json!({ "on": "POST /**", "do": "task-slow", "requests": 1_000_000, "times": 0 })));
    let begin = async |vmid| {
        let call = start(vmid).with(&json!({ "wait": true, "wait_timeout": 3600 }));
        let mut response =
            timeout(PATIENCE, service.stateless("a", "tools/call", params(&call)).send()).await??;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        assert_eq!(response.headers()["x-accel-buffering"], "no");
        assert!(response.chunk().await?.is_some_and(|comment| comment.starts_with(b":")));
        arrival(&site.home, |request| request.path.contains(&format!(":qmstart:{vmid}:"))).await?;
        anyhow::Ok(response)
    };
    drop(begin(106).await?);
    eventually(async || Ok(has_outcome(&site))).await?;
    let response = begin(102).await?;
    site.home.settle();
    assert_eq!(body(&result(response).await?)?["task"]["ok"], true);
    Ok(())
}

#[tokio::test]
async fn a_job_belongs_to_its_client_and_outlives_its_session() -> Result<()> {
    let (site, service) = serving("max_wait = 0.3\nmax_calls_in_flight = 1").await?;
    let session = service.open_session("a").await?;
    let job = body(&result(service.call_in(&session, "a", &hung_call(&site)).await?).await?)?["job"].take();
    service.bare(Method::DELETE, "a").header("Mcp-Session-Id", &session).send().await?.error_for_status()?;
    let cancel = Call::new("proxmox_cancel_task", json!({ "job": job, "confirm": true }));
    for call in [&wait_for(&job), &cancel] {
        assert!(service.call("b", call).await?.to_string().contains("There is no job"));
    }
    assert_eq!(service.call("a", &status()).await?["code"], "SERVER_BUSY");
    assert_eq!(service.call("a", &wait_for(&job)).await?["finished"], false);
    service.call("a", &cancel).await?;
    eventually(async || Ok(service.call("a", &wait_for(&job)).await?["code"] == "CANCELLED")).await
}

#[tokio::test]
async fn deleting_a_session_cancels_its_bulk_action() -> Result<()> {
    let (site, service) = serving("").await?;
    let cluster = Cluster::load("generated:30")?;
    let vmids: Vec<_> = cluster.qemu.keys().chain(cluster.lxc.keys()).collect();
    let args = json!({ "action": "shutdown", "vmids": vmids, "max_guests": 100, "wait_timeout": 3600 });
    site.home.reset(cluster);
    site.home
        .inject(fault(json!({ "on": "POST /**", "do": "task-slow", "requests": 1_000_000, "times": 8 })));
    let session = service.open_session("a").await?;
    let _stream = service.call_in(&session, "a", &Call::new("proxmox_bulk_action", args).confirmed()).await?;
    let writes =
        || site.home.take_journal().requests.iter().filter(|request| request.method == "POST").count();
    let mut sent = 0;
    eventually(async || {
        sent += writes();
        Ok(sent == 8)
    })
    .await?;
    let deleted = service.bare(Method::DELETE, "a").header("Mcp-Session-Id", &session).send().await?;
    assert_eq!(deleted.status(), 204);
    // The eight tasks end, which would make room for the next guests.
    site.home.settle();
    eventually(async || Ok(has_outcome(&site))).await?;
    assert_eq!(writes(), 0);
    assert!(site.audit_log()?.last().context("no record")?["outcome"]["not_begun"][0].is_number());
    Ok(())
}

#[tokio::test]
async fn one_key_cannot_hold_every_connection() -> Result<()> {
    let (site, service) = serving("max_calls_in_flight = 2048").await?;
    let (hung, mut responses) = (hung_call(&site), Vec::new());
    for _ in 0..4 {
        let calls = (0..128).map(|_| service.stateless("a", "tools/call", params(&hung)).send());
        responses.extend(timeout(PATIENCE, try_join_all(calls)).await??);
    }
    let count = |status: u16| responses.iter().filter(|response| response.status() == status).count();
    assert_eq!([count(200), count(429)], [384, 128]);
    assert_eq!(timeout(PATIENCE, service.get("/health").send()).await??.status(), 200);
    assert!(timeout(PATIENCE, service.call("b", &status())).await??["nodes"].is_array());
    responses.clear();
    eventually(async || Ok(service.stateless("a", "tools/list", json!({})).send().await?.status() == 200))
        .await
}

#[tokio::test]
async fn a_wildcard_in_accept_covers_both_media_types() -> Result<()> {
    let (_site, service) = serving("").await?;
    let session = service.open_session("a").await?;
    for (accept, expected) in [
        ("*/*", 200),
        ("application/json, */*;q=0.1", 200),
        ("Application/*, text/*", 200),
        ("application/json", 406),
        ("*/*, text/event-stream;q=0", 406),
    ] {
        let ping = service.bare(Method::POST, "a").body(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
        let ping = ping.header("Content-Type", "application/json").header("Mcp-Session-Id", &session);
        let response = ping.header("Accept", accept).send().await?;
        assert_eq!(response.status(), expected, "{accept}");
        response.text().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_batch_is_served_under_the_one_revision_that_has_batches() -> Result<()> {
    let (_site, service) = serving("").await?;
    let call = json!({ "jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": params(&status()) });
    let notice = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    let batch = json!([call, notice, { "jsonrpc": "2.0", "id": 2, "method": "ping" }, 7]);
    let (old, new) = (service.open_session_under("2025-03-26", "a").await?, service.open_session("a").await?);
    let send =
        |session: &str, batch: &Value| service.post("a", batch).header("Mcp-Session-Id", session).send();
    let events = send(&old, &batch).await?.text().await?;
    let replies =
        events.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
    let mut replies: Vec<_> =
        replies.map(|reply| (reply["id"].to_string(), reply["result"].is_object())).collect();
    replies.sort();
    let expected = [(r#""a""#, true), ("2", true), ("null", false)];
    assert_eq!(replies, expected.map(|(id, is_result)| (id.to_owned(), is_result)), "{events}");
    for (session, batch, expected) in [
        (&*old, json!([notice]), 202),
        (&old, json!([]), 400),
        (&new, batch.clone(), 400),
        ("gone", batch.clone(), 404),
    ] {
        assert_eq!(send(session, &batch).await?.status(), expected, "{batch}");
    }
    let foreign = service
        .post("a", &batch)
        .header("Mcp-Session-Id", &old)
        .header("Origin", "https://elsewhere.example");
    assert_eq!(foreign.send().await?.status(), 403);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_hangs_costs_a_short_delay_and_a_warning() -> Result<()> {
    let site = Site::start().await?;
    site.configure("timeout = 3600\n[cluster.home]\nHOME\nmax_wait = 15\n[cluster.work]\nWORK")?;
    site.home.inject(fault(json!({ "on": "GET /**", "do": "hang", "times": 0 })));
    let mut client = site.connect().await?;
    for (tool, delay) in
        [("proxmox_status", "in 3 s"), ("proxmox_health", "in 2 s"), ("proxmox_list_vms", "in 2 s")]
    {
        let reply = client.call(&Call::new(tool, json!({}))).await?;
        let warning = reply["warnings"][0].as_str().unwrap_or_default();
        assert!(warning.contains("Cluster home") && warning.contains(delay), "{reply}");
        assert_eq!(reply["clusters"][0]["cluster"], "work");
    }
    site.home.clear_faults();
    eventually(async || Ok(client.call(&status()).await?["clusters"][1].is_object())).await
}

#[tokio::test]
async fn a_job_is_found_without_its_cluster() -> Result<()> {
    let site = Site::start().await?;
    site.configure("timeout = 3600\nmax_wait = 0.3\n[cluster.work]\nWORK\n[cluster.home]\nHOME")?;
    let mut client = site.connect().await?;
    let first = client.call(&on("home", hung_call(&site))).await?;
    let again = client.call(&wait_for(&first["job"])).await?;
    assert!(
        again["job"] == first["job"] && again["job"].is_string() && again["cluster"] == "home",
        "{again}"
    );
    Ok(())
}

#[tokio::test]
async fn a_gated_call_without_a_cluster_is_logged_once() -> Result<()> {
    let site = Site::start().await?;
    site.configure("audit_log = 'audit.jsonl'\n[cluster.home]\nHOME\n[cluster.work]\nWORK")?;
    let mut client = site.connect().await?;
    for call in [start(102), on("elsewhere", start(102)), on("elsewhere", status())] {
        assert_eq!(client.call(&call).await?["code"], "TOOL_INPUT_INVALID");
    }
    let log = site.audit_log()?;
    let is_refusal = |record: &Value| {
        record["decision"] == "refused"
            && record["arguments"]["vmid"] == 102
            && record.get("cluster").is_none()
    };
    assert!(log.len() == 2 && log.iter().all(is_refusal), "{log:?}");
    Ok(())
}
