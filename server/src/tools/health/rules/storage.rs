//! Storages that are full or dead, or soon will be.

use std::ops::Range;

use itertools::Itertools;

use super::{FULL, NEARLY_FULL, prelude::*, usage_within};
use crate::tools::{
    common::{counted, in_units},
    health::subjects::storage_label,
};

const STEP: &str = "proxmox_list_storage_content shows what takes the room, and proxmox_list_storage with `reclaimable` what could be freed; proxmox_move_disk moves a disk off it.";
const DAYS_OF_NOTICE: f64 = 30.0;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "storage_unavailable",
        check: Check::Storage,
        severity: Severity::Critical,
        problem: "Storage is not available",
        when: "It is enabled on a node, but not active there",
        next_step: "Check its server, network or disks. If it is no longer used, disable it.",
        needs: &[Need::Storages],
        run: unavailable,
    },
    Rule {
        id: "storage_nearly_full",
        check: Check::Storage,
        severity: Severity::Warning,
        problem: "Storage is nearly full",
        when: "85% is used",
        next_step: STEP,
        needs: &[Need::Storages],
        run: |facts, found| usage(facts, found, NEARLY_FULL),
    },
    Rule {
        id: "storage_full",
        check: Check::Storage,
        severity: Severity::Critical,
        problem: "Storage is full",
        when: "95% is used",
        next_step: STEP,
        needs: &[Need::Storages],
        run: |facts, found| usage(facts, found, FULL),
    },
    Rule {
        id: "storage_filling",
        check: Check::Storage,
        severity: Severity::Warning,
        problem: "Storage will be full within 30 days",
        when: "It keeps growing as it has over the last week",
        next_step: STEP,
        needs: &[Need::Growth],
        run: filling,
    },
    Rule {
        id: "thin_pool_overcommitted",
        check: Check::Storage,
        severity: Severity::Notice,
        problem: "Disks on a thin storage could outgrow it",
        when: "The sizes of the disks on an LVM thin or ZFS storage add up to more than its own",
        next_step: "Watch its use: once it is full, writes fail in every guest on it.",
        needs: &[Need::Volumes],
        run: overcommitted,
    },
    Rule {
        id: "storage_not_shared",
        check: Check::Storage,
        severity: Severity::Warning,
        problem: "Storage is marked as shared, but the nodes do not share it",
        when: "Only one of several nodes reaches it, it is a folder or volume group whose size differs between nodes, or it is `/var/lib/vz`",
        next_step: "A migration leaves its volumes behind. Connect the other nodes to it, or take the mark `shared` away.",
        needs: &[Need::Storages, Need::Definitions],
        run: not_shared,
    },
    Rule {
        id: "disk_orphaned",
        check: Check::Storage,
        severity: Severity::Notice,
        problem: "Large disk belongs to no guest",
        when: "It has 10 GiB or more, its guest is gone, and no other guest uses it",
        next_step: "Erase it if nothing outside this cluster uses it. proxmox_list_storage with `reclaimable` lists all that could be freed.",
        needs: &[Need::Orphans],
        run: orphans,
    },
];

fn unavailable(facts: &Facts, found: &mut Found) {
    for rows in facts.storages.chunk_by(|a, b| a["storage"] == b["storage"]) {
        let down =
            rows.iter().filter(|row| row["status"] != "available" && facts.is_reporting(row.text("node")));
        let nodes = down.map(|row| row.text("node")).join(", ");
        if !nodes.is_empty() {
            let evidence = format!("{}, inactive on {nodes}", rows[0].text("plugintype"));
            found.add(format!("storage {}", rows[0].text("storage")), evidence);
        }
    }
}

fn usage(facts: &Facts, found: &mut Found, range: Range<f64>) {
    for row in facts.active_storages() {
        if let Some(evidence) = usage_within(&range, row.number("disk"), row.number("maxdisk")) {
            found.add(storage_label(row), evidence);
        }
    }
}

fn filling(facts: &Facts, found: &mut Found) {
    for row in facts.active_storages() {
        let label = storage_label(row);
        let Some(daily) = facts.of_storage.growth.get(&label).filter(|daily| **daily >= 1.0) else {
            continue;
        };
        let Some((used, total)) = row.number("disk").zip(row.number("maxdisk")) else { continue };
        let days = (total - used) / daily;
        // One that is full has a finding of its own.
        if days < DAYS_OF_NOTICE && 100.0 * used / total < FULL.start {
            let left = counted(days.round() as usize, "day");
            found.add(label, format!("it grows by {} a day, and has room for {left}", in_units(*daily)));
        }
    }
}

fn overcommitted(facts: &Facts, found: &mut Found) {
    for row in facts.active_storages() {
        let label = storage_label(row);
        let Some((content, total)) = facts.of_storage.contents.get(&label).zip(row.number("maxdisk")) else {
            continue;
        };
        if matches!(row.text("plugintype"), "lvmthin" | "zfspool") && content.allocated > total {
            found.add(label, format!("disks of {} on {}", in_units(content.allocated), in_units(total)));
        }
    }
}

fn not_shared(facts: &Facts, found: &mut Found) {
    for storage in facts.active_storages().into_iter().filter(|row| row.flag("shared")) {
        let id = storage.text("storage");
        let states = facts.inventory.storage_states.iter();
        let everywhere: Vec<_> =
            states.filter(|row| row["storage"] == id && facts.is_reporting(row.text("node"))).collect();
        let active: Vec<_> = everywhere.iter().filter(|row| row["status"] == "available").collect();
        let sizes = || active.iter().filter_map(|row| row.number("maxdisk"));
        let (smallest, largest) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
        let definition = facts.of_storage.definitions.as_ref().and_then(|all| all.definition(id));
        let evidence = match active[..] {
            _ if everywhere.len() < 2 => continue,
            [only] => format!("only {} reaches it", only.text("node")),
            _ if definition.is_some_and(|row| row["path"] == "/var/lib/vz") => {
                "each node has its own /var/lib/vz".to_owned()
            }
            // The nodes report at different moments, and the size of a share on ZFS moves a little.
            _ if matches!(storage.text("plugintype"), "dir" | "btrfs" | "lvm")
                && smallest < 0.95 * largest =>
            {
                format!("it has {} on one node and {} on another", in_units(smallest), in_units(largest))
            }
            _ => continue,
        };
        found.add(format!("storage {id}"), evidence);
    }
}

fn orphans(facts: &Facts, found: &mut Found) {
    for orphan in &facts.of_storage.orphans {
        found.add_with_fix(&orphan.subject, &orphan.evidence, orphan.fix.clone());
    }
}
