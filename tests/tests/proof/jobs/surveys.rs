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
async fn a_healthy_cluster_has_no_findings_and_a_large_one_says_how_far_each_check_got() -> Result<()> {
    let small = ask(&Rig::start(Cluster::load("generated:30")?, &[NO_TIMEOUT]).await?, &health()).await?;
    assert_eq!(small.body["status"], "healthy", "{small}");

    for (guests, stopped) in [(1000, 190), (10_000, 1900)] {
        let rig = Rig::start(Cluster::load(&format!("generated:{guests}"))?, &[NO_TIMEOUT]).await?;
        let large = ask(&rig, &health()).await?;
        assert_eq!(large.body["status"], "healthy", "{large}");
        assert!(large.says(&format!("Read 100 of {stopped} guests")) && large.says("on a sample"), "{large}");
        assert!(!items(&large.body["checked"]).contains(&json!("snapshots")), "{large}");
    }
    Ok(())
}

#[tokio::test]
async fn a_sample_spans_all_ids_and_max_guests_reads_the_rest() -> Result<()> {
    let mut cluster = Cluster::load("generated:300")?;
    let old = |vmid: u64| format!("qemu.{vmid}.snapshots.old.time = 2025-01-01T00:00:00Z\n");
    cluster.merge(
        vmids(300, &[0]).into_iter().filter(|vmid| *vmid >= 300).map(old).collect::<String>().parse()?,
    )?;
    let rig = Rig::start(cluster, &[NO_TIMEOUT]).await?;
    let sampled = ask(&rig, &health()).await?.body;
    assert!((1..10).contains(&items(&finding(&sampled, "snapshots")?["items"]).len()), "{sampled}");
    let whole = ask(&rig, &health().with(&json!({ "max_guests": 300 }))).await?.body;
    assert_eq!((&finding(&whole, "snapshots")?["count"], &whole["sampled"]), (&json!(10), &json!([])));
    Ok(())
}

#[tokio::test]
async fn health_counts_every_fault_in_a_short_answer() -> Result<()> {
    for guests in SIZES {
        let rig = neglected(guests).await?;
        let nodes = rig.pve.cluster().nodes.len();
        let report = ask(&rig, &health()).await?.body;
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
        let report =
            rig.outcome(rig.engine.call("proxmox_health", object(&health().args), whole).await)?.body;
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
async fn recent_tasks_names_every_guest_that_a_backup_failed_for() -> Result<()> {
    for guests in SIZES {
        let failures = Call::new("proxmox_recent_tasks", json!({ "failed": true }));
        let outcome = ask(&neglected(guests).await?, &failures).await?;
        assert_eq!(outcome.body["tasks"][0]["failed_guests"], json!(vmids(guests, &[STUCK])), "{outcome}");
        assert!(outcome.says("Backup of VM 101 failed - VM is locked (snapshot)"), "{outcome}");
    }
    Ok(())
}

#[tokio::test]
async fn requests_grow_with_nodes_and_storages_and_not_with_guests() -> Result<()> {
    let mut counts = Vec::new();
    for (name, extra_storage) in [("1000:4", false), ("10000:4", false), ("1000:8", false), ("1000:4", true)]
    {
        let mut cluster = Cluster::load(&format!("generated:{name}"))?;
        if extra_storage {
            cluster.merge("storage.usb = { type = 'dir', content = 'backup', total = '1T' }".parse()?)?;
        }
        let rig = Rig::start(cluster, &[NO_TIMEOUT]).await?;
        let requests = async |call| anyhow::Ok(ask(&rig, &call).await?.journal.requests.len());
        counts.push((requests(health()).await?, requests(coverage()).await?));
    }
    let (health, coverage) = counts[0];
    // A node has seven lists for health alone, its task history, and one local storage each for backups and disks.
    let (more_nodes, more_storages) = ((health + 4 * 10, coverage + 4 * 2), (health + 4, coverage + 4));
    assert_eq!(counts[1..], [(health, coverage), more_nodes, more_storages]);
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
