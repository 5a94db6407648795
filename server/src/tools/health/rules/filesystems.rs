//! The file systems inside guests, and the agents that tell of them.

use std::ops::Range;

use itertools::Itertools;

use super::{FULL, NEARLY_FULL, prelude::*, share};
use crate::tools::health::read::Agent;

const STEP: &str = "Free space in the guest, or grow its disk with proxmox_resize_disk.";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "filesystem_nearly_full",
        check: Check::Filesystems,
        severity: Severity::Warning,
        problem: "Guest's file system is nearly full",
        when: "85% is used of a container's root, or of a file system that a VM's agent lists",
        next_step: STEP,
        needs: &[Need::Agents, Need::GuestLoad],
        run: |facts, found| usage(facts, found, NEARLY_FULL),
    },
    Rule {
        id: "filesystem_full",
        check: Check::Filesystems,
        severity: Severity::Critical,
        problem: "Guest's file system is full",
        when: "95% of it is used",
        next_step: STEP,
        needs: &[Need::Agents, Need::GuestLoad],
        run: |facts, found| usage(facts, found, FULL),
    },
    Rule {
        id: "filesystem_not_measured",
        check: Check::Filesystems,
        severity: Severity::Notice,
        problem: "Guest has a file system whose use Proxmox cannot tell",
        when: "A running container has a mount point, or a VM's agent lists no file systems",
        next_step: "proxmox_exec with `df -h` shows it.",
        needs: &[Need::Agents],
        run: not_measured,
    },
    Rule {
        id: "agent_silent",
        check: Check::Agents,
        severity: Severity::Warning,
        problem: "VM's guest agent does not answer",
        when: "The VM has run for five minutes with `agent` on. Its file systems go unmeasured",
        next_step: "Start or install qemu-guest-agent in it, or turn `agent` off. Until then backups cannot freeze its file systems.",
        needs: &[Need::Agents],
        run: silent_agents,
    },
];

fn usage(facts: &Facts, found: &mut Found, range: Range<f64>) {
    for row in facts.guests.iter() {
        for mount in facts.of_guests.mounts(row.vmid()) {
            if range.contains(&(100.0 * mount.share())) {
                found.add(format!("{} of {}", mount.path, row.label()), share(mount.used, mount.total));
            }
        }
    }
}

fn not_measured(facts: &Facts, found: &mut Found) {
    for (row, config) in facts.configs().filter(|(row, _)| row.status == "running") {
        let keys = config.demands.volumes.iter().map(|volume| &volume.key);
        let mount_points = keys.filter(|key| key.starts_with("mp")).join(", ");
        if !mount_points.is_empty() {
            found.add(row.label(), format!("{mount_points}: only its root is measured"));
        }
        if let Some(Agent::Refuses(reason)) = facts.of_guests.agents.get(&row.vmid()) {
            found.add(row.label(), format!("its agent answered: {reason}"));
        }
    }
}

fn silent_agents(facts: &Facts, found: &mut Found) {
    for row in facts.guests.iter() {
        if let Some(Agent::Silent) = facts.of_guests.agents.get(&row.vmid()) {
            found.add(row.label(), "agent is on in its config, but does not run");
        }
    }
}
