//! Property 16: when any one read fails, is filtered or is null, no answer becomes more reassuring and no erase becomes
//! allowed. Each call is made on a small cluster with many troubles, and then again with each of its reads spoiled.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use fake_pve::{Cluster, Request};
use proxmox_mcp_tests::{Call, Outcome, Rig, calls::DESTRUCTIVE_ENABLED};
use serde_json::{Value, json};

use crate::fault;

/// VMs 100 to 102 are on pve1. Containers 103 and 104 and VM 105 are on pve2.
const TROUBLES: &str = r#"
nodes.pve1.services.pvescheduler = "failed"
nodes.pve2.disk = "95G"
nodes.pve2.disks."/dev/sda" = { type = "ssd", size = "1T", wearout = 3 }
storage.tank = { type = "zfspool", content = "images,rootdir", options = { pool = "tank" } }
mappings.dir.media.map = "node=pve1,path=/tank/subvol-903-disk-0"
replication.101-0 = { target = "pve2" }

qemu.100.status = "stopped"
qemu.100.config.unused0 = "nas:100/vm-100-disk-1.qcow2"
qemu.100.config.virtiofs0 = "media"
qemu.101.config.scsi0 = "tank:vm-101-disk-0,size=8G"
qemu.102.status = "stopped"
qemu.102.config.meta = "ctime=1768474800"
qemu.102.snapshots.old = { time = 2025-01-01T00:00:00Z, config = { scsi1 = "local-lvm:vm-901-disk-0" } }
lxc.103.config.lock = "backup"
lxc.103.config."lxc.mount.entry" = "/tank/subvol-902-disk-0 mnt none bind 0 0"
lxc.104.status = "stopped"
qemu.105.config.scsi1 = "nas:100/vm-100-disk-1.qcow2"
qemu.105.pending.scsi2 = "nas:102/vm-102-disk-0.qcow2"

[tasks]
"UPID:pve2:00000A00:0000A000:6968C400:vzcreate:104:root@pam:" = { exitstatus = "OK" }
"UPID:pve1:00000A01:0000A001:6968C400:qmstart:100:root@pam:" = { exitstatus = "start failed" }

[volumes.pve1]
"local-lvm:vm-900-disk-0" = { size = "50G" }
"local-lvm:vm-901-disk-0" = { size = "50G" }
"tank:subvol-903-disk-0" = { size = "50G" }
"local:backup/vzdump-qemu-105-2025_11_01-02_00_00.vma.zst" = {}
"local:backup/vzdump-qemu-105-2025_12_01-02_00_00.vma.zst" = {}
"local:backup/vzdump-qemu-904-2025_11_01-02_00_00.vma.zst" = {}

[volumes.pve2]
"tank:subvol-902-disk-0" = { size = "50G" }
"tank:vm-101-disk-0" = { size = "8G" }
"local:backup/vzdump-qemu-904-2025_12_01-02_00_00.vma.zst" = {}

[volumes.shared]
"nas:905/vm-905-disk-0.qcow2" = { size = "50G" }
"#;

/// `NoAccess` on each of these makes Proxmox leave rows out of its lists.
const HIDING_PLACES: [&str; 13] = [
    "/vms",
    "/vms/100",
    "/vms/101",
    "/vms/102",
    "/vms/103",
    "/vms/105",
    "/pool/prod",
    "/pool/dev",
    "/storage/nas",
    "/storage/tank",
    "/nodes/pve2",
    "/mapping",
    "/access",
];

#[derive(Clone, Copy, PartialEq)]
enum Spoiling {
    Fails,
    IsNull,
    IsFiltered,
}

const EVERY_WAY: &[Spoiling] = &[Spoiling::Fails, Spoiling::IsNull, Spoiling::IsFiltered];

/// Gives the call's plain outcome, after `judge` has compared each spoiled outcome with it.
async fn with_each_read_spoiled(
    call: &Call,
    ways: &[Spoiling],
    judge: fn(&Outcome, &Outcome) -> Result<()>,
) -> Result<Outcome> {
    let mut cluster = Cluster::load("generated:6:2")?;
    cluster.merge(TROUBLES.parse()?)?;
    let rig = Rig::start(cluster, &[DESTRUCTIVE_ENABLED]).await?;
    // The first call also finds out where the guests live.
    rig.call(call).await?;
    let plain = rig.call(call).await?;
    let (mut seen, mut failures) = (BTreeMap::<&str, usize>::new(), Vec::new());
    let mut note = |spoiled: String, outcome: Outcome| {
        if let Err(failure) = judge(&plain, &outcome) {
            failures.push(format!("{spoiled}: {failure}\n  {:.1500}", outcome.body.to_string()));
        }
    };
    for request in &plain.journal.requests {
        let earlier = seen.entry(&request.path).or_default();
        for way in ways {
            let mut how = match way {
                Spoiling::Fails => json!({ "do": "status", "status": 500 }),
                Spoiling::IsNull => json!({ "do": "reply", "body": r#"{"data":null}"# }),
                Spoiling::IsFiltered => continue,
            };
            (how["on"], how["after"]) = (json!(format!("GET {}", request.path)), json!(*earlier));
            rig.reset();
            rig.pve.inject(fault(how.clone()));
            note(how.to_string(), rig.call(call).await?);
            ensure!(rig.pve.clear_faults().is_empty(), "{how} never fired");
        }
        *earlier += 1;
    }
    for path in HIDING_PLACES.iter().filter(|_| ways.contains(&Spoiling::IsFiltered)) {
        rig.reset();
        rig.pve.merge(
            format!("login.grants = {{ '/' = ['Administrator'], '{path}' = ['NoAccess'] }}").parse()?,
        )?;
        note(format!("NoAccess on {path}"), rig.call(call).await?);
    }
    ensure!(failures.is_empty(), "{call}\n{}", failures.join("\n\n"));
    Ok(plain)
}

fn rows<'a>(body: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    body[key].as_array().into_iter().flatten()
}

/// The items of a health report's findings or notices, each with its check.
fn items<'a>(report: &'a Value, key: &str) -> Vec<(&'a Value, &'a Value)> {
    rows(report, key)
        .flat_map(|finding| rows(finding, "items").map(|item| (&finding["check"], item)))
        .collect()
}

/// Fails if the spoiled rows offer to erase something that the plain ones do not.
fn offers_no_more<'a>(
    plain: impl Iterator<Item = &'a Value>,
    spoiled: impl Iterator<Item = &'a Value>,
) -> Result<()> {
    let offer =
        |row: &Value| (row["fix"].is_array() && !row["fix_erases"].is_null()).then(|| row["fix"].to_string());
    let before: BTreeSet<_> = plain.filter_map(offer).collect();
    let new: Vec<_> = spoiled.filter_map(offer).filter(|fix| !before.contains(fix)).collect();
    ensure!(new.is_empty(), "it now offers {new:?}");
    Ok(())
}

#[tokio::test]
async fn health_hides_no_finding_when_a_read_fails() -> Result<()> {
    health_keeps_its_findings(Spoiling::Fails).await
}

#[tokio::test]
async fn health_hides_no_finding_when_a_read_is_null() -> Result<()> {
    health_keeps_its_findings(Spoiling::IsNull).await
}

#[tokio::test]
async fn health_hides_no_finding_when_a_read_is_filtered() -> Result<()> {
    health_keeps_its_findings(Spoiling::IsFiltered).await
}

/// Each finding is still reported, or else the report says that its check was incomplete.
async fn health_keeps_its_findings(way: Spoiling) -> Result<()> {
    let call = Call::new("proxmox_health", json!({ "timeout_seconds": 600 }));
    let plain = with_each_read_spoiled(&call, &[way], |plain, spoiled| {
        let still_found = items(&spoiled.body, "findings");
        for (check, item) in items(&plain.body, "findings").into_iter().filter(|_| !spoiled.is_error) {
            let is_found =
                still_found.iter().any(|(same, other)| *same == check && other["subject"] == item["subject"]);
            let is_a_gap =
                rows(&spoiled.body, "not_checked").any(|gap| rows(gap, "checks").any(|one| one == check));
            ensure!(is_found || is_a_gap, "it has dropped {item}");
        }
        let [before, after] = [plain, spoiled]
            .map(|report| [items(&report.body, "findings"), items(&report.body, "notices")].concat());
        offers_no_more(before.iter().map(|(_, item)| *item), after.iter().map(|(_, item)| *item))
    })
    .await?;
    let checks: BTreeSet<_> =
        rows(&plain.body, "findings").filter_map(|finding| finding["check"].as_str()).collect();
    for check in ["backups", "disks", "locks", "onboot", "root_disk", "services", "snapshots", "tasks"] {
        assert!(checks.contains(check), "{check}\n{plain}");
    }
    Ok(())
}

#[tokio::test]
async fn coverage_counts_no_further_guest_as_backed_up() -> Result<()> {
    let plain = with_each_read_spoiled(
        &Call::new("proxmox_backup_coverage", json!({})),
        EVERY_WAY,
        |plain, spoiled| {
            for guest in rows(&plain.body, "guests").filter(|_| !spoiled.is_error) {
                let is_listed = rows(&spoiled.body, "guests").any(|other| other["vmid"] == guest["vmid"]);
                ensure!(is_listed || spoiled.says("Guests may be hidden"), "it has dropped {guest}");
            }
            Ok(())
        },
    )
    .await?;
    // The backups of these two are older than the guests.
    assert_eq!(
        rows(&plain.body, "guests").map(|guest| guest["vmid"].clone()).collect::<Value>(),
        json!([102, 104])
    );
    Ok(())
}

#[tokio::test]
async fn reclaimable_offers_no_further_erase() -> Result<()> {
    let call = Call::new("proxmox_list_storage", json!({ "reclaimable": true }));
    let plain = with_each_read_spoiled(&call, EVERY_WAY, |plain, spoiled| {
        offers_no_more(rows(&plain.body, "reclaimable"), rows(&spoiled.body, "reclaimable"))
    })
    .await?;
    let offered = rows(&plain.body, "reclaimable").filter(|row| row["fix"].is_array());
    let owners: BTreeSet<_> = offered.filter_map(|row| row["vmid"].as_u64()).collect();
    assert_eq!(owners, BTreeSet::from([102, 900, 904]), "{plain}");
    Ok(())
}

async fn stays_refused(call: Call, user: u64) -> Result<()> {
    let plain = with_each_read_spoiled(&call.confirmed(), EVERY_WAY, |_, spoiled| {
        // A restore that finds no guest to overwrite is sent without `force`, and so can erase nothing.
        let is_plain_restore =
            |request: &&Request| request.path.ends_with("/qemu") && !request.to_string().contains("force=");
        ensure!(spoiled.is_error && spoiled.writes().iter().all(is_plain_restore), "it was sent");
        Ok(())
    })
    .await?;
    ensure!(
        plain.is_error && plain.body["vmid"] == user,
        "it is not refused for the sake of {user}\n{plain}"
    );
    Ok(())
}

#[tokio::test]
async fn a_volume_that_is_in_use_stays_however_it_is_used() -> Result<()> {
    for (node, storage, volume, user) in [
        ("pve1", "local-lvm", "vm-901-disk-0", 102),
        ("pve2", "tank", "subvol-902-disk-0", 103),
        ("pve1", "tank", "subvol-903-disk-0", 100),
        ("pve2", "tank", "vm-101-disk-0", 101),
    ] {
        let arguments = json!({ "node": node, "storage": storage, "volume": volume });
        stays_refused(Call::new("proxmox_delete_volume", arguments), user).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_disk_that_another_guest_borrows_stays_whichever_tool_would_erase_it() -> Result<()> {
    let archive = "nas:backup/vzdump-qemu-102-2026_01_15-02_00_00.vma.zst";
    for call in [
        Call::new("proxmox_destroy_resource", json!({ "vmid": 102 })),
        Call::new("proxmox_restore_backup", json!({ "vmid": 102, "archive": archive, "force": true })),
        Call::new("proxmox_update_vm_config", json!({ "vmid": 100, "unset": ["unused0"] })),
    ] {
        stays_refused(call, 105).await?;
    }
    Ok(())
}
