//! `proxmox_list_storage` with `reclaimable`: its size, and that its fixes work.

use anyhow::{Context, Result};
use fake_pve::Cluster;
use proxmox_mcp_tests::{Call, Rig, calls::DESTRUCTIVE_ENABLED};
use serde_json::{Value, json};

/// Thirty guests, and something of every kind to free. Backups have the longest rows.
fn untidy() -> Result<Cluster> {
    let mut cluster = Cluster::load("generated:30")?;
    let backup = |day| {
        format!("'local:backup/vzdump-qemu-55555-2025_12_{day}-02_00_00.vma.zst' = {{ size = '5G' }}\n")
    };
    let overlay = format!(
        "qemu.100.config.unused0 = 'nas:100/vm-100-disk-5.qcow2'\nqemu.100.snapshots.old.time = 2025-01-01T00:00:00Z\n\
         [volumes.pve1]\n'local-lvm:vm-555-disk-0' = {{ size = '4G' }}\n{}",
        (10..20).map(backup).collect::<String>()
    );
    cluster.merge(overlay.parse()?)?;
    Ok(cluster)
}

fn reclaimable(limit: usize) -> Call {
    Call::new("proxmox_list_storage", json!({ "reclaimable": true, "limit": limit }))
}

#[tokio::test]
async fn ten_rows_take_under_5000_characters_with_fixes_and_without() -> Result<()> {
    for vars in [&[DESTRUCTIVE_ENABLED][..], &[]] {
        let outcome = Rig::start(untidy()?, vars).await?.call(&reclaimable(10)).await?;
        assert_eq!(outcome.body["count"], 10, "{outcome}");
        assert!(outcome.body.to_string().len() < 5000, "{outcome}");
    }
    Ok(())
}

#[tokio::test]
async fn making_the_fixes_frees_all_that_was_listed_but_the_last_backup() -> Result<()> {
    let rig = Rig::start(untidy()?, &[DESTRUCTIVE_ENABLED]).await?;
    let listed = rig.call(&reclaimable(100)).await?;
    assert_eq!(listed.body["totals"].as_object().map(|kinds| kinds.len()), Some(6), "{listed}");
    let is_last_backup =
        |row: &&Value| row["volid"].as_str().is_some_and(|volid| volid.contains("2025_12_19"));
    let (kept, to_free): (Vec<_>, Vec<_>) =
        listed.body["reclaimable"].as_array().context("no list")?.iter().partition(is_last_backup);
    for row in to_free {
        let [fix] = row["fix"].as_array().context("no fix")?.as_slice() else {
            panic!("not one call: {row}")
        };
        let tool = Call::example(fix["tool"].as_str().context("no tool")?).tool;
        let outcome = rig.call(&Call::new(tool, fix["arguments"].clone()).confirmed()).await?;
        outcome.expect_success()?;
        assert_eq!(outcome.journal.lost().count(), 1, "{outcome}");
    }
    let left = rig.call(&reclaimable(100)).await?;
    assert_eq!((&left.body["count"], &left.body["reclaimable"][0]["volid"]), (&json!(1), &kept[0]["volid"]));
    assert!(left.body["reclaimable"][0]["fix"].is_null(), "{left}");
    Ok(())
}
