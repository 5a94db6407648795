//! What it costs to find out who uses a volume.

use std::collections::BTreeSet;

use anyhow::Result;
use fake_pve::Cluster;
use proxmox_mcp_tests::{Call, Outcome, Rig};
use serde_json::json;

use super::NO_TIMEOUT;

/// The reads of guests' configs and snapshots, of which none may come twice.
fn reads_of_guests(outcome: &Outcome) -> BTreeSet<String> {
    let is_of_a_guest = |path: &str| ["/pending", "/snapshot"].iter().any(|end| path.ends_with(end));
    let reads: Vec<_> =
        outcome.journal.requests.iter().filter(|request| is_of_a_guest(&request.path)).collect();
    let distinct: BTreeSet<_> = reads.iter().map(|request| request.path.clone()).collect();
    assert_eq!(distinct.len(), reads.len(), "a guest was read twice");
    distinct
}

#[tokio::test]
async fn a_search_reads_each_guest_once_and_only_on_nodes_that_reach_the_storage() -> Result<()> {
    let mut cluster = Cluster::load("generated:240:4")?;
    let orphans =
        "volumes.shared.'nas:99999/vm-99999-disk-0.raw' = {}\nvolumes.pve2.'local-lvm:vm-99999-disk-0' = {}";
    cluster.merge(orphans.parse()?)?;
    let with_snapshots = cluster.all_guests().filter(|(.., guest)| !guest.snapshots.is_empty()).count();
    let rig = Rig::start(cluster, &[NO_TIMEOUT]).await?;
    let erase = |storage, volume| {
        Call::new("proxmox_delete_volume", json!({ "node": "pve2", "storage": storage, "volume": volume }))
            .preview()
    };

    let shared = rig.call(&erase("nas", "99999/vm-99999-disk-0.raw")).await?;
    assert_eq!(reads_of_guests(&shared).len(), 240 + with_snapshots);
    assert!(
        shared.journal.requests.len() <= 240 + 2 * with_snapshots + 8,
        "{}",
        shared.journal.requests.len()
    );

    let local = rig.call(&erase("local-lvm", "vm-99999-disk-0")).await?;
    let drain = json!({ "action": "migrate", "node": "pve2", "max_guests": 100 });
    let drain = rig.call(&Call::new("proxmox_bulk_action", drain).preview()).await?;
    for outcome in [local, drain] {
        outcome.expect_success()?;
        let reads = reads_of_guests(&outcome);
        assert!(reads.len() >= 60 && reads.iter().all(|path| path.starts_with("/nodes/pve2/")), "{reads:?}");
    }
    Ok(())
}
