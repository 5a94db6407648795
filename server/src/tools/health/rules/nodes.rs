//! A node's memory, root disk and clock.

use std::ops::Range;

use super::{FULL, NEARLY_FULL, prelude::*, share, statuses, usage_within};
use crate::tools::common::in_units;

const MEMORY_STEP: &str = "Move guests off it with proxmox_migrate_resource, or shut some down. On PVE 8 a ZFS cache counts as used.";
const ROOT_STEP: &str =
    "Remove old backups, ISO images, logs or kernels; proxmox_list_storage_content shows what `local` holds.";
const GIB: f64 = (1_u64 << 30) as f64;
/// In seconds. A reply can take a few of them to pass from one node to another.
const LARGEST_CLOCK_OFFSET: u64 = 10;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "memory_short",
        check: Check::Memory,
        severity: Severity::Warning,
        problem: "Node is short of memory",
        when: "90% is used. On PVE 9 the ZFS cache does not count",
        next_step: MEMORY_STEP,
        needs: &[Need::Figures, Need::Samples],
        run: |facts, found| memory(facts, found, 90.0..97.0),
    },
    Rule {
        id: "memory_exhausted",
        check: Check::Memory,
        severity: Severity::Critical,
        problem: "Node is out of memory",
        when: "97% is used, counted in the same way",
        next_step: MEMORY_STEP,
        needs: &[Need::Figures, Need::Samples],
        run: |facts, found| memory(facts, found, 97.0..f64::INFINITY),
    },
    Rule {
        id: "memory_overcommitted",
        check: Check::Memory,
        severity: Severity::Notice,
        problem: "Running guests have been given more memory than their node has",
        when: "The sum of their `maxmem` is above the node's",
        next_step: "If they all use it, the kernel ends one of them. Give some less, or move them with proxmox_migrate_resource.",
        needs: &[Need::Figures, Need::Guests],
        run: overcommitted,
    },
    Rule {
        id: "node_swapping",
        check: Check::Memory,
        severity: Severity::Warning,
        problem: "Node is swapping heavily",
        when: "Half of its swap is used, which is at least 1 GiB, while 80% of its memory is",
        next_step: MEMORY_STEP,
        needs: &[Need::Status],
        run: swapping,
    },
    Rule {
        id: "root_disk_nearly_full",
        check: Check::RootDisk,
        severity: Severity::Warning,
        problem: "Node's root disk is nearly full",
        when: "85% is used",
        next_step: ROOT_STEP,
        needs: &[Need::Figures],
        run: |facts, found| root_disk(facts, found, NEARLY_FULL),
    },
    Rule {
        id: "root_disk_full",
        check: Check::RootDisk,
        severity: Severity::Critical,
        problem: "Node's root disk is full",
        when: "95% is used",
        next_step: ROOT_STEP,
        needs: &[Need::Figures],
        run: |facts, found| root_disk(facts, found, FULL),
    },
    Rule {
        id: "clock_off",
        check: Check::Clock,
        severity: Severity::Warning,
        problem: "Node's clock is off",
        when: "It differs from that of most nodes by more than 10 seconds",
        next_step: "On the node, `chronyc tracking` shows whether it reaches a time server.",
        needs: &[Need::Clocks, Need::Peers],
        run: clocks,
    },
];

fn memory(facts: &Facts, found: &mut Found, range: Range<f64>) {
    for node in &facts.nodes {
        let name = node.text("node");
        let used = node.number("mem").map(|used| used - facts.zfs_cache(name));
        if let Some(evidence) = usage_within(&range, used, node.number("maxmem")) {
            found.add(format!("node {name}"), evidence);
        }
    }
}

fn overcommitted(facts: &Facts, found: &mut Found) {
    for node in facts.nodes.iter().filter(|node| node["status"] == "online") {
        let name = node.text("node");
        let running =
            facts.inventory.guests.iter().filter(|row| row.node() == name && row.status != "stopped");
        let given: f64 = running.map(|row| row.load.maxmem).sum();
        if let Some(present) = node.number("maxmem").filter(|present| given > *present) {
            found.add(format!("node {name}"), format!("{} given, of {}", in_units(given), in_units(present)));
        }
    }
}

/// Swap stays used long after a shortage has passed, so by itself it proves nothing.
fn swapping(facts: &Facts, found: &mut Found) {
    for (node, status) in statuses(facts) {
        let figures = |key: &str| ["used", "total"].map(|figure| status[key].number(figure).unwrap_or(0.0));
        let [swapped, swap] = figures("swap");
        let [used, memory] = figures("memory");
        if swapped >= GIB.max(swap / 2.0) && used >= 0.8 * memory {
            found.add(
                format!("node {node}"),
                format!("swap at {}, memory at {}", share(swapped, swap), share(used, memory)),
            );
        }
    }
}

fn root_disk(facts: &Facts, found: &mut Found, range: Range<f64>) {
    for node in &facts.nodes {
        if let Some(evidence) = usage_within(&range, node.number("disk"), node.number("maxdisk")) {
            found.add(format!("node {}", node.text("node")), evidence);
        }
    }
}

/// The median is the measure, since the wrong clock may be that of the node that was dialled.
fn clocks(facts: &Facts, found: &mut Found) {
    let offsets = &facts.of_nodes.clock_offsets;
    let mut sorted: Vec<i64> = offsets.values().copied().collect();
    sorted.sort_unstable();
    let Some(usual) = sorted.get(sorted.len() / 2).copied() else { return };
    for (node, offset) in offsets.iter().filter(|(node, _)| facts.has_node(node)) {
        let seconds = offset.abs_diff(usual);
        if seconds > LARGEST_CLOCK_OFFSET {
            let direction = if *offset > usual { "ahead of" } else { "behind" };
            found.add(format!("node {node}"), format!("{seconds} s {direction} the other nodes"));
        }
    }
}
