//! Bulk actions over thousands of guests, and their preview and audit.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fake_pve::Cluster;
use proxmox_mcp::{Approval, Caller};
use proxmox_mcp_tests::{Call, Rig, object};
use serde_json::{Value, json};

use super::{NO_TIMEOUT, SIZES, ask, items, vmids};
use crate::{audit::Log, fault};

/// The last digits of the guests tagged `dev`.
const RUNNING_DEV: [u64; 3] = [2, 4, 7];
const STOPPED_DEV: u64 = 8;

fn bulk(args: Value) -> Call {
    Call::new("proxmox_bulk_action", json!({ "max_guests": 10_000, "wait_timeout": 3600, "confirm": true }))
        .with(&args)
}

async fn generated(guests: u64) -> Result<Rig> {
    Rig::start(Cluster::load(&format!("generated:{guests}"))?, &[NO_TIMEOUT]).await
}

#[tokio::test]
async fn one_call_shuts_down_every_guest_with_a_tag_and_names_each_that_stays_up() -> Result<()> {
    for guests in SIZES {
        let mut cluster = Cluster::load(&format!("generated:{guests}"))?;
        let deaf = vmids(guests, &[7]);
        for vmid in &deaf {
            cluster.qemu.get_mut(&u32::try_from(*vmid)?).context("no such VM")?.ignores_shutdown = true;
        }
        let rig = Rig::start(cluster, &[NO_TIMEOUT]).await?;
        let outcome = ask(&rig, &bulk(json!({ "action": "shutdown", "tag": "dev" }))).await?;
        let counts =
            json!({ "done": guests / 5, "failed": guests / 10, "running": 0, "skipped": guests / 10 });
        assert_eq!(outcome.body["counts"], counts, "{outcome}");
        assert_eq!(outcome.body["failed"][0]["vmids"], json!(deaf));
        assert_eq!(outcome.writes().len(), vmids(guests, &RUNNING_DEV).len());

        let after = rig.pve.cluster();
        let running = after.qemu.iter().chain(after.lxc.iter()).filter(|(_, guest)| guest.is_running());
        let mut running: Vec<_> = running.map(|(vmid, _)| u64::from(*vmid)).collect();
        running.sort_unstable();
        assert_eq!(running, vmids(guests, &[0, 1, 3, 5, 6, 7]));
    }
    Ok(())
}

#[tokio::test]
async fn too_large_a_match_is_refused_with_its_count() -> Result<()> {
    let call =
        Call::new("proxmox_bulk_action", json!({ "action": "shutdown", "tag": "dev", "confirm": true }));
    let outcome = generated(10_000).await?.call(&call).await?;
    outcome.expect_error("TOOL_INPUT_INVALID")?;
    assert!(outcome.says("4000 guests match") && outcome.writes().is_empty(), "{outcome}");
    Ok(())
}

#[tokio::test]
async fn a_backup_takes_one_task_a_node() -> Result<()> {
    for guests in SIZES {
        let rig = generated(guests).await?;
        let outcome =
            ask(&rig, &bulk(json!({ "action": "backup", "tag": "infra", "storage": "pbs" }))).await?;
        assert_eq!(outcome.body["counts"]["done"], guests / 10, "{outcome}");
        assert_eq!(outcome.writes().len(), rig.pve.cluster().nodes.len());
    }
    Ok(())
}

#[tokio::test]
async fn a_drain_leaves_on_the_node_only_the_guests_that_it_names() -> Result<()> {
    for guests in SIZES {
        let rig = generated(guests).await?;
        let outcome = ask(&rig, &bulk(json!({ "action": "migrate", "node": "pve2" }))).await?;
        let groups = items(&outcome.body["failed"]).iter().chain(items(&outcome.body["skipped"]));
        let mut named: Vec<_> =
            groups.flat_map(|group| items(&group["vmids"])).filter_map(Value::as_u64).collect();
        let after = rig.pve.cluster();
        let stayed = after.qemu.iter().chain(after.lxc.iter()).filter(|(_, guest)| guest.node == "pve2");
        let mut stayed: Vec<_> = stayed.map(|(vmid, _)| u64::from(*vmid)).collect();
        named.sort_unstable();
        stayed.sort_unstable();
        assert_eq!(named, stayed, "{outcome}");
        // Those with snapshots on LVM-thin, and the templates.
        assert!(
            stayed.iter().all(|vmid| [7, STOPPED_DEV].contains(&(vmid % 10)) || vmid % 100 == 99),
            "{outcome}"
        );
        assert!((1..=4).contains(&outcome.writes().len()), "{outcome}");
    }
    Ok(())
}

#[tokio::test]
async fn a_preview_of_thousands_of_guests_fits_and_says_what_it_leaves_out() -> Result<()> {
    let call = bulk(json!({ "action": "shutdown", "tag": "dev" })).preview();
    let outcome = ask(&generated(10_000).await?, &call).await?;
    let group = &outcome.body["steps"][0];
    assert_eq!(group["summary"], "Shut down 3000 guests, up to 8 at a time");
    let omitted = group["omitted"].as_u64().unwrap_or(0);
    assert_eq!(items(&group["branches"]).len() as u64 + omitted, 3000, "{outcome}");
    assert_eq!(group["guests"][0], 102);
    assert_eq!(outcome.body["left_out"][0]["count"], 1000, "{outcome}");
    Ok(())
}

#[tokio::test]
async fn at_most_eight_tasks_run_at_once() -> Result<()> {
    let rig = generated(100).await?;
    rig.pve.inject(fault(json!({ "on": "POST /nodes/**", "do": "task-hang", "times": 0 })));
    let (call, mut sent) = (bulk(json!({ "action": "reboot", "tag": "prod" })), Vec::new());
    // By its fifth poll of each of eight tasks, it has had every chance to start a ninth.
    let polled = async {
        while sent.iter().filter(|request: &&fake_pve::Request| request.path.contains("/tasks/")).count() < 40
        {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            sent.extend(rig.pve.take_journal().requests);
        }
    };
    tokio::select! {
        () = polled => {}
        reply = rig.respond(&call, Approval::CannotAsk) => bail!("the tasks hang, yet: {reply:?}"),
    }
    assert_eq!(sent.iter().filter(|request| request.method == "POST").count(), 8);
    Ok(())
}

#[tokio::test]
async fn the_audit_log_has_every_request_of_a_bulk_action_and_every_failure() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var(), ("PROXMOX_PROTECT", "106")]).await?;
    rig.pve.inject(fault(json!({ "on": "POST /nodes/pve1/lxc/202/status/start", "do": "task-fail" })));
    let outcome = ask(&rig, &bulk(json!({ "action": "start", "tag": "dev" }))).await?;
    let records = log.take()?;
    let [intent, end] = records.as_slice() else { bail!("expected two records: {records:?}") };
    let paths: Value =
        items(&intent["steps"][0]["branches"]).iter().map(|steps| steps[0]["path"].clone()).collect();
    assert_eq!(paths, json!(["/nodes/pve1/qemu/102/status/start", "/nodes/pve1/lxc/202/status/start"]));
    assert_eq!((outcome.writes().len(), items(&end["tasks"]).len()), (2, 2));
    assert_eq!(end["outcome"]["ok"], false);
    assert_eq!(end["outcome"]["failed"][0]["vmids"], json!([202]));
    assert_eq!(end["outcome"]["counts"], json!({ "done": 1, "failed": 1, "running": 0, "skipped": 2 }));
    Ok(())
}

fn three_nodes(guests: &str) -> Result<Cluster> {
    let mut cluster = Cluster::load("generated:0:3")?;
    cluster.merge(guests.parse()?)?;
    Ok(cluster)
}

#[tokio::test]
async fn a_guest_starts_only_after_the_delay_of_the_one_before_it() -> Result<()> {
    let cluster = three_nodes(
        r#"qemu.101 = { node = "pve1", status = "stopped", config = { startup = "order=2" } }
           qemu.102 = { node = "pve2", status = "stopped", config = { startup = "order=1,up=3000" } }"#,
    )?;
    let rig = Rig::start(cluster, &[NO_TIMEOUT]).await?;
    let caller = Caller::default();
    let is_running = |vmid: u32| rig.pve.cluster().qemu.get(&vmid).is_some_and(|vm| vm.is_running());
    let cancel = caller.cancel.clone();
    let cancel_in_the_delay = async {
        while !is_running(102) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        cancel.cancel();
    };
    let call = bulk(json!({ "action": "start", "all": true }));
    let (response, ()) =
        tokio::join!(rig.engine.call(call.tool, object(&call.args), caller), cancel_in_the_delay);
    let outcome = rig.outcome(response)?;
    assert_eq!(
        (&outcome.body["done"], &outcome.body["not_begun"]),
        (&json!([102]), &json!([101])),
        "{outcome}"
    );
    assert!(!is_running(101));
    Ok(())
}

#[tokio::test]
async fn of_two_drains_at_once_none_reports_a_node_empty_that_is_not() -> Result<()> {
    let cluster = three_nodes(
        r#"qemu.101 = { node = "pve1", status = "running", config = { memory = 512 } }
           qemu.102 = { node = "pve2", status = "running", config = { memory = 512 } }
           settings.tasks.migrateall.requests = 40"#,
    )?;
    let rig = Rig::start(cluster, &[NO_TIMEOUT]).await?;
    let drain =
        |node: &str, target: &str| bulk(json!({ "action": "migrate", "node": node, "target": target }));
    let calls = [drain("pve1", "pve2"), drain("pve2", "pve1")];
    let (first, second) = tokio::try_join!(rig.call(&calls[0]), rig.call(&calls[1]))?;
    assert_ne!(first.body["ok"] == true, second.body["ok"] == true, "{first}\n{second}");
    let after = rig.pve.cluster();
    let nodes: Vec<_> = after.qemu.values().map(|vm| &vm.node).collect();
    assert_eq!(nodes[0], nodes[1]);
    Ok(())
}
