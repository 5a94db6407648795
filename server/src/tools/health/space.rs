//! The checks of what is full or dead, all from the inventory.

use super::{
    report::{Check, Finding},
    survey::{NOT_REPORTING, Survey},
};
use crate::tools::common::{in_units, prelude::*};

/// The percentages from which use is a warning and critical, each with its finding.
struct Gauge {
    used: &'static str,
    total: &'static str,
    levels: [(f64, Finding); 2],
}

const MEMORY_STEP: &str =
    "Move guests off it with proxmox_migrate_resource, or shut some down. A ZFS cache counts as used.";
const MEMORY: Gauge = Gauge {
    used: "mem",
    total: "maxmem",
    levels: [
        (90.0, Check::Memory.warning("Node is short of memory", MEMORY_STEP)),
        (97.0, Check::Memory.critical("Node is out of memory", MEMORY_STEP)),
    ],
};
const ROOT_STEP: &str =
    "Remove old backups, ISO images, logs or kernels; proxmox_list_storage_content shows what `local` holds.";
const ROOT_DISK: Gauge = Gauge {
    used: "disk",
    total: "maxdisk",
    levels: [
        (85.0, Check::RootDisk.warning("Node's root disk is nearly full", ROOT_STEP)),
        (95.0, Check::RootDisk.critical("Node's root disk is full", ROOT_STEP)),
    ],
};
const STORAGE_STEP: &str = "proxmox_list_storage_content shows what takes the room, and proxmox_list_storage with `reclaimable` what could be freed; proxmox_move_disk moves a disk off it.";
const STORAGE: Gauge = Gauge {
    used: "disk",
    total: "maxdisk",
    levels: [
        (85.0, Check::Storage.warning("Storage is nearly full", STORAGE_STEP)),
        (95.0, Check::Storage.critical("Storage is full", STORAGE_STEP)),
    ],
};
const DEAD_STORAGE: Finding = Check::Storage.critical(
    "Storage is not available",
    "Check its server, network or disks. If it is no longer used, disable it.",
);

impl Gauge {
    fn read(&self, survey: &Survey, subject: String, row: &Value) {
        let used = row.number(self.used).unwrap_or(0.0);
        let total = row.number(self.total).unwrap_or(0.0);
        let percent = if total > 0.0 { 100.0 * used / total } else { 0.0 };
        if let Some((_, finding)) = self.levels.iter().rfind(|(from, _)| percent >= *from) {
            let evidence = format!(
                "{}% used, {} of {} free",
                percent.floor(),
                in_units((total - used).max(0.0)),
                in_units(total)
            );
            survey.found(*finding, subject, evidence);
        }
    }
}

pub(super) fn of_nodes(survey: &Survey) {
    for (check, gauge) in [(Check::Memory, MEMORY), (Check::RootDisk, ROOT_DISK)] {
        for node in survey.nodes.iter().filter(|node| survey.can_audit(check, node)) {
            let subject = format!("node {}", node.text("node"));
            match node.number(gauge.used) {
                Some(_) => gauge.read(survey, subject, node),
                None => survey.missed(check, subject, NOT_REPORTING),
            }
        }
    }
}

pub(super) fn of_storage(survey: &Survey) {
    survey.note_silent_nodes(Check::Storage);
    for rows in survey.storages.chunk_by(|a, b| a["storage"] == b["storage"]) {
        let id = rows[0].text("storage");
        let is_shared = rows[0].flag("shared");
        let (up, down): (Vec<_>, Vec<_>) = rows
            .iter()
            .filter(|row| survey.is_reporting(row.text("node")))
            .partition(|row| row["status"] == "available");
        if !down.is_empty() {
            let nodes: Vec<_> = down.iter().map(|row| row.text("node")).collect();
            let evidence = format!("{}, inactive on {}", rows[0].text("plugintype"), nodes.join(", "));
            survey.found(DEAD_STORAGE, format!("storage {id}"), evidence);
        }
        for row in up.into_iter().take(if is_shared { 1 } else { usize::MAX }) {
            let place = if is_shared { String::new() } else { format!(" on {}", row.text("node")) };
            STORAGE.read(survey, format!("storage {id}{place}"), row);
        }
    }
}
