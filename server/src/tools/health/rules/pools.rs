//! What lies under local storages: ZFS pools and LVM thin pools. A storage stays active on a broken one.

use std::ops::Range;

use super::{FULL, NEARLY_FULL, prelude::*, rows_of};
use crate::tools::common::{Fix, joined};

const ZFS_STEP: &str = "On the node, `zpool status -v POOL` names the disks and files, and says what to do.";
const THIN_STEP: &str = "On the node, `lvextend --poolmetadatasize +1G VG/POOL` grows it. When it is full, the pool takes no writes.";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "zfs_pool_unhealthy",
        check: Check::Pools,
        severity: Severity::Critical,
        problem: "ZFS pool is not healthy",
        when: "It is not `ONLINE`",
        next_step: ZFS_STEP,
        needs: &[Need::Pools, Need::Definitions],
        run: |facts, found| zfs(facts, found, ZfsTrouble::State),
    },
    Rule {
        id: "zfs_data_damaged",
        check: Check::Pools,
        severity: Severity::Critical,
        problem: "ZFS pool has damaged data",
        when: "It is `ONLINE`, and knows of data errors",
        next_step: ZFS_STEP,
        needs: &[Need::Pools, Need::Definitions],
        run: |facts, found| zfs(facts, found, ZfsTrouble::Data),
    },
    Rule {
        id: "zfs_device_errors",
        check: Check::Pools,
        severity: Severity::Warning,
        problem: "ZFS pool has a device with errors",
        when: "The pool is sound, but a device has read, write or checksum errors",
        next_step: ZFS_STEP,
        needs: &[Need::Pools, Need::Definitions],
        run: |facts, found| zfs(facts, found, ZfsTrouble::Device),
    },
    Rule {
        id: "thin_metadata_nearly_full",
        check: Check::Pools,
        severity: Severity::Warning,
        problem: "LVM thin pool's metadata is nearly full",
        when: "85% of it is used",
        next_step: THIN_STEP,
        needs: &[Need::Pools, Need::Definitions],
        run: |facts, found| thin_metadata(facts, found, NEARLY_FULL),
    },
    Rule {
        id: "thin_metadata_full",
        check: Check::Pools,
        severity: Severity::Critical,
        problem: "LVM thin pool's metadata is full",
        when: "95% of it is used",
        next_step: THIN_STEP,
        needs: &[Need::Pools, Need::Definitions],
        run: |facts, found| thin_metadata(facts, found, FULL),
    },
];

#[derive(PartialEq)]
enum ZfsTrouble {
    State,
    Data,
    Device,
}

/// For one guest, a pool matters only if one of its storages lies on it, as `lies_on_it` tells from a definition.
fn matters(facts: &Facts, lies_on_it: impl Fn(&Value) -> bool) -> bool {
    let Some(storages) = facts.of_storage.definitions.as_ref().filter(|_| facts.scope.is_one_guest()) else {
        return true;
    };
    facts.storages.iter().filter_map(|row| storages.definition(row.text("storage"))).any(lies_on_it)
}

fn zfs(facts: &Facts, found: &mut Found, wanted: ZfsTrouble) {
    for (node, pool) in rows_of(&facts.of_nodes.zfs_pools) {
        let name = pool.text("name");
        let health = pool.text("health");
        let mut devices = Vec::new();
        add_bad_devices(&pool["details"], &mut devices);
        let errors = pool["details"]["errors"].as_str().filter(|errors| *errors != "No known data errors");
        let trouble = match (health, errors) {
            ("ONLINE", None) if devices.is_empty() => continue,
            ("ONLINE", None) => ZfsTrouble::Device,
            ("ONLINE", Some(_)) => ZfsTrouble::Data,
            _ => ZfsTrouble::State,
        };
        // A pool is mounted under its own name, and the installer calls that of the root file system `rpool`.
        let lies_on_it = |storage: &Value| match storage.text("type") {
            "zfspool" => storage.text("pool").split('/').next() == Some(name),
            "dir" => name == "rpool" || storage.text("path").split('/').nth(1) == Some(name),
            _ => false,
        };
        if trouble == wanted && matters(facts, lies_on_it) {
            let evidence = [health].into_iter().chain(errors).chain(devices.iter().map(String::as_str));
            found.add(format!("pool {name} on {node}"), joined(evidence, "; "));
        }
    }
}

/// Walks the tree of `zpool status`, whose leaves are the disks.
fn add_bad_devices(parent: &Value, troubles: &mut Vec<String>) {
    for device in parent["children"].as_array().into_iter().flatten() {
        if device.get("children").is_some() {
            add_bad_devices(device, troubles);
            continue;
        }
        let errors: i64 = ["read", "write", "cksum"].iter().filter_map(|key| device.integer(key)).sum();
        // The last two are states of a spare.
        if errors > 0 || !["", "ONLINE", "AVAIL", "INUSE"].contains(&device.text("state")) {
            troubles.push(format!(
                "{} is {} with {errors} errors",
                device.text("name"),
                device.text("state")
            ));
        }
    }
}

fn thin_metadata(facts: &Facts, found: &mut Found, range: Range<f64>) {
    for (node, pool) in rows_of(&facts.of_nodes.thin_pools) {
        let Some((used, size)) = pool.number("metadata_used").zip(pool.number("metadata_size")) else {
            continue;
        };
        let percent = 100.0 * used / size.max(1.0);
        let lies_on_it =
            |storage: &Value| storage["vgname"] == pool["vg"] && storage["thinpool"] == pool["lv"];
        if range.contains(&percent) && matters(facts, lies_on_it) {
            let name = format!("{}/{}", pool.text("vg"), pool.text("lv"));
            let fix = Fix::default().or_run(node, &["lvextend", "--poolmetadatasize", "+1G", &name]);
            let evidence = format!("{}% of its metadata used", percent.floor());
            found.add_with_fix(format!("pool {name} on {node}"), evidence, fix);
        }
    }
}
