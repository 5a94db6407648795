//! Health, backup coverage and failed tasks on clusters of any size.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    sync::LazyLock,
};

use anyhow::{Context, Result, bail};
use fake_pve::Cluster;
use proxmox_mcp::{Approval, Caller};
use proxmox_mcp_tests::{Call, Rig, object};
use serde_json::{Value, json};

use super::{NO_TIMEOUT, SIZES, ask, items, vmids};
use crate::{arrival, fault};

const STUCK: u64 = 1;
const NEVER_SAVED: u64 = 3;
const SAVED_LONG_AGO: u64 = 4;

fn health() -> Call {
    Call::new("proxmox_health", json!({ "backup_max_age_days": 2, "timeout_seconds": 600 }))
}

fn coverage() -> Call {
    Call::new("proxmox_backup_coverage", json!({ "max_age_days": 2 }))
}

/// Three guests in ten have a fault, and so has every node. The last backup job failed for one in ten, in a long log.
fn neglect(guests: u64) -> Result<Cluster> {
    let mut cluster = Cluster::load(&format!("generated:{guests}"))?;
    let mut overlay = String::new();
    let mut log = Vec::new();
    for vmid in vmids(guests, &[STUCK]) {
        writeln!(overlay, "qemu.{vmid}.config.lock = 'snapshot'")?;
        log.push(format!("ERROR: Backup of VM {vmid} failed - VM is locked (snapshot)"));
        log.extend((0..20).map(|step| format!("INFO: {}% of the next guest", step * 5)));
    }
    for vmid in vmids(guests, &[NEVER_SAVED, SAVED_LONG_AGO]) {
        let volid = format!("nas:backup/vzdump-lxc-{vmid}-2026_01_15-02_00_00.tar.zst");
        writeln!(overlay, "volumes.shared.'{volid}' = '<remove>'")?;
    }
    for vmid in vmids(guests, &[NEVER_SAVED]) {
        writeln!(overlay, "volumes.shared.'pbs:backup/ct/{vmid}/2026-01-11T02:00:00Z' = '<remove>'")?;
    }
    for node in cluster.nodes.keys() {
        writeln!(overlay, "nodes.{node} = {{ disk = '95G', services.pvescheduler = 'failed' }}")?;
    }
    let task = "UPID:pve1:00003000:00030000:6968C400:vzdump::root@pam:";
    writeln!(overlay, "tasks.'{task}' = {{ exitstatus = 'job errors', log = {log:?} }}")?;
    cluster.merge(overlay.parse()?)?;
    Ok(cluster)
}

pub(super) async fn neglected(guests: u64) -> Result<Rig> {
    static CLUSTERS: LazyLock<BTreeMap<u64, Cluster>> =
        LazyLock::new(|| SIZES.map(|guests| (guests, neglect(guests).expect("the overlay is valid"))).into());
    Rig::start(CLUSTERS[&guests].clone(), &[NO_TIMEOUT]).await
}

fn finding<'a>(report: &'a Value, check: &str) -> Result<&'a Value> {
    items(&report["findings"]).iter().find(|finding| finding["check"] == check).context(check.to_owned())
}

#[tokio::test]
async fn health_reads_every_guest_of_a_cluster_and_finds_a_fault_in_the_last() -> Result<()> {
    let rig = Rig::start(Cluster::load("generated:300")?, &[NO_TIMEOUT]).await?;
    let sound = ask(&rig, &health()).await?;
    assert_eq!(sound.body["status"], "healthy", "{sound}");

    let troubles = "lxc.398.snapshots.clean.time = 2025-01-01T00:00:00Z\n\
                    qemu.397.config.net0 = 'virtio=BC:24:11:FF:00:01,bridge=vmbr9'\n\
                    qemu.395.filesystems.'/var' = { total = '10G', used = '10G' }";
    rig.pve.merge(troubles.parse()?)?;
    let report = ask(&rig, &health()).await?.body;
    let found: Value = items(&report["findings"]).iter().map(|finding| finding["id"].clone()).collect();
    assert_eq!(found, json!(["guest_cannot_start", "filesystem_full", "snapshot_old"]), "{report}");
    Ok(())
}

#[tokio::test]
async fn health_counts_every_fault_in_a_short_answer() -> Result<()> {
    for guests in SIZES {
        let rig = neglected(guests).await?;
        let nodes = rig.pve.cluster().nodes.len();
        // None of these faults takes a guest's config to find, and 10,000 configs would take long to read.
        let call = health().with(&json!({ "max_guests": 30 }));
        let report = ask(&rig, &call).await?.body;
        let found =
            items(&report["findings"]).iter().map(|finding| json!([finding["check"], finding["count"]]));
        let expected = json!([
            ["root_disk", nodes],
            ["services", nodes],
            ["tasks", 1],
            ["locks", guests / 10],
            ["backups", guests / 5]
        ]);
        assert_eq!(found.collect::<Value>(), expected, "{report}");
        let backups = finding(&report, "backups")?;
        let omitted = backups["omitted"].as_u64().unwrap_or(0);
        assert_eq!(items(&backups["items"]).len() as u64 + omitted, guests / 5);
        assert_eq!(backups["items"][0]["subject"], "container 103 (proxy-103) on pve1");

        let whole = Caller { complete: true, ..Caller::default() };
        let report = rig.outcome(rig.engine.call("proxmox_health", object(&call.args), whole).await)?.body;
        assert_eq!(items(&finding(&report, "locks")?["items"]).len() as u64, guests / 10);
    }
    Ok(())
}

#[tokio::test]
async fn coverage_counts_every_guest_without_a_backup_and_pages_through_them() -> Result<()> {
    for guests in SIZES {
        let rig = neglected(guests).await?;
        let (missing, too_old) = (vmids(guests, &[NEVER_SAVED]), vmids(guests, &[SAVED_LONG_AGO]));
        let ok = vmids(guests, &[0, 1, 2, 5, 6, 7, 8, 9]).len();
        let counts = json!({ "ok": ok, "missing": missing.len(), "too_old": too_old.len(), "unknown": 0 });
        let worst_first = [missing, too_old].concat();
        for offset in [0, worst_first.len() - 4] {
            let page = ask(&rig, &coverage().with(&json!({ "offset": offset }))).await?.body;
            assert_eq!((&page["counts"], &page["total"]), (&counts, &json!(worst_first.len())));
            let listed: Vec<_> =
                items(&page["guests"]).iter().filter_map(|row| row["vmid"].as_u64()).collect();
            assert!(listed.len() >= 4 && worst_first[offset..].starts_with(&listed), "{page}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn coverage_finds_a_reused_id_in_the_last_of_many_stopped_vms() -> Result<()> {
    let mut cluster = Cluster::load("generated:2000")?;
    cluster.merge("qemu.2089.config.meta = 'ctime=1768470000'".parse()?)?;
    let reply = ask(&Rig::start(cluster, &[NO_TIMEOUT]).await?, &coverage()).await?.body;
    assert_eq!((&reply["total"], &reply["guests"][0]["vmid"]), (&json!(1), &json!(2089)), "{reply}");
    assert_eq!(reply["guests"][0]["backup"], "missing", "{reply}");
    Ok(())
}

#[tokio::test]
async fn recent_tasks_names_every_guest_that_a_backup_failed_for() -> Result<()> {
    for guests in SIZES {
        let failures = Call::new("proxmox_recent_tasks", json!({ "failed": true }));
        let outcome = ask(&neglected(guests).await?, &failures).await?;
        assert_eq!(outcome.body["tasks"][0]["failed_guests"], json!(vmids(guests, &[STUCK])), "{outcome}");
        assert!(outcome.says("Backup of VM 101 failed - VM is locked (snapshot)"), "{outcome}");
    }
    Ok(())
}

/// The requests of a call on `generated:SIZE`.
async fn requests(size: &str, overlay: &str, call: &Call) -> Result<usize> {
    let mut cluster = Cluster::load(&format!("generated:{size}"))?;
    cluster.merge(overlay.parse()?)?;
    Ok(ask(&Rig::start(cluster, &[NO_TIMEOUT]).await?, call).await?.journal.requests.len())
}

#[tokio::test]
async fn the_requests_of_coverage_grow_with_nodes_storages_and_stopped_vms() -> Result<()> {
    let usual = requests("1000:4", "", &coverage()).await?;
    // Nine guests in a hundred are stopped VMs, whose configs have to show that the backups are their own.
    assert_eq!(requests("3000:4", "", &coverage()).await?, usual + 20 * 9);
    // A node has its task history and one local storage for backups.
    assert_eq!(requests("1000:8", "", &coverage()).await?, usual + 4 * 2);
    let extra_storage = "storage.usb = { type = 'dir', content = 'backup', total = '1T' }";
    assert_eq!(requests("1000:4", extra_storage, &coverage()).await?, usual + 4);
    Ok(())
}

/// With 16 requests in flight and 20 ms for each, 3,500 take under five seconds.
#[tokio::test]
async fn health_would_take_under_3500_requests_for_1000_guests_on_16_nodes() -> Result<()> {
    let usual = requests("100:4", "", &health()).await?;
    let for_100_guests = requests("200:4", "", &health()).await? - usual;
    let for_4_nodes = requests("100:8", "", &health()).await? - usual;
    // One for each guest, and another for each that has an agent, snapshots or raw settings.
    assert!((100..200).contains(&for_100_guests), "{for_100_guests}");
    assert!(usual + 9 * for_100_guests + 3 * for_4_nodes < 3500, "{usual}, {for_100_guests}, {for_4_nodes}");
    Ok(())
}

#[tokio::test]
async fn nodes_are_read_at_once() -> Result<()> {
    for call in [health(), coverage()] {
        let rig = Rig::start(Cluster::load("generated:160:16")?, &[NO_TIMEOUT]).await?;
        rig.pve.inject(fault(json!({ "on": "GET /nodes/**", "do": "hang", "times": 0 })));
        let asked = RefCell::new(BTreeSet::new());
        let fourth_node = arrival(&rig.pve, |request| {
            let node = request.path.strip_prefix("/nodes/").and_then(|rest| rest.split('/').next());
            asked.borrow_mut().extend(node.map(str::to_owned));
            asked.borrow().len() >= 4
        });
        tokio::select! {
            arrived = fourth_node => arrived?,
            _ = rig.respond(&call, Approval::CannotAsk) => bail!("{call} ended after asking only {asked:?}"),
        }
    }
    Ok(())
}
