//! Single guests: their state, settings, locks and snapshots.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::prelude::*;
use crate::tools::{
    common::{GuestRow, span},
    health::fixes,
    snapshots::OLD_SNAPSHOT_AGE,
};

const ADDRESS_STEP: &str =
    "Give one of them another, with proxmox_update_vm_config or proxmox_update_container_config.";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "vm_io_error",
        check: Check::Guests,
        severity: Severity::Critical,
        problem: "VM is frozen because a read or write of its disk failed",
        when: "Its state is `io-error`",
        next_step: "Its storage is probably full or out of reach. Mend that, then proxmox_resume_resource lets it go on.",
        needs: &[Need::Guests],
        run: |facts, found| states(facts, found, Trouble::DiskError),
    },
    Rule {
        id: "vm_crashed",
        check: Check::Guests,
        severity: Severity::Critical,
        problem: "VM has crashed",
        when: "Its state is `internal-error`, `guest-panicked` or `watchdog`",
        next_step: "proxmox_health with its `vmid` shows the journal. It runs again after proxmox_force_stop_resource and proxmox_start_resource.",
        needs: &[Need::Guests],
        run: |facts, found| states(facts, found, Trouble::Crash),
    },
    Rule {
        id: "guest_state_odd",
        check: Check::Guests,
        severity: Severity::Warning,
        problem: "Guest is neither running, paused nor stopped",
        when: "It is in any other state but asleep, and no lock accounts for that",
        next_step: "A new guest is `unknown` for some seconds. Otherwise proxmox_health with its `vmid` shows what was cut short.",
        needs: &[Need::Guests],
        run: |facts, found| states(facts, found, Trouble::Other),
    },
    Rule {
        id: "duplicate_address",
        check: Check::Config,
        severity: Severity::Warning,
        problem: "Running guests share a MAC or IP address",
        when: "Two of them have one MAC or static address on one bridge and VLAN",
        next_step: ADDRESS_STEP,
        needs: &[Need::Configs],
        run: |facts, found| duplicates(facts, found, true),
    },
    Rule {
        id: "duplicate_address_stopped",
        check: Check::Config,
        severity: Severity::Notice,
        problem: "Stopped guest has the MAC or IP address of another guest",
        when: "The same, while at most one of them runs",
        next_step: ADDRESS_STEP,
        needs: &[Need::Configs],
        run: |facts, found| duplicates(facts, found, false),
    },
    Rule {
        id: "cache_unsafe",
        check: Check::Config,
        severity: Severity::Warning,
        problem: "Disk ignores its guest's requests to flush",
        when: "It has `cache=unsafe`",
        next_step: "A crash of the node can corrupt it. Unless its data can be thrown away, take the setting out.",
        needs: &[Need::Configs],
        run: unsafe_caches,
    },
    Rule {
        id: "lock_stuck",
        check: Check::Locks,
        severity: Severity::Warning,
        problem: "Guest is locked, and no task holds the lock",
        when: "It is not hibernated, and no running task accounts for the lock",
        next_step: "proxmox_recent_tasks with its `vmid` shows what was cut short. Then, on its node: `qm unlock VMID` or `pct unlock VMID`.",
        needs: &[Need::Locks],
        run: stuck_locks,
    },
    Rule {
        id: "snapshot_old",
        check: Check::Snapshots,
        severity: Severity::Warning,
        problem: "Snapshot is over 30 days old, and takes more room as its guest changes",
        when: "It was taken more than 30 days ago",
        next_step: "Delete those no longer needed with proxmox_delete_snapshot.",
        needs: &[Need::Snapshots],
        run: old_snapshots,
    },
];

#[derive(PartialEq)]
enum Trouble {
    DiskError,
    Crash,
    Other,
}

fn states(facts: &Facts, found: &mut Found, wanted: Trouble) {
    for row in facts.guests.iter() {
        let (trouble, fix) = match &*row.status {
            // `suspended` is a system that went to sleep by itself.
            "running" | "stopped" | "paused" | "suspended" => continue,
            "io-error" => (Trouble::DiskError, Some(fixes::resume(row))),
            "internal-error" | "guest-panicked" | "watchdog" => {
                (Trouble::Crash, Some(fixes::power_cycle(row)))
            }
            // A VM passes through these states while it is created, backed up, snapshotted or migrated. The rule of
            // locks finds an operation that is stuck.
            "unknown" | "prelaunch" | "shutdown" | "save-vm" | "restore-vm" | "inmigrate"
            | "finish-migrate" | "postmigrate"
                if !row.lock.is_empty() =>
            {
                continue;
            }
            _ => (Trouble::Other, None),
        };
        if trouble == wanted && facts.is_reporting(row.node()) {
            found.add_with_fix(row.label(), format!("status {}", row.status), fix);
        }
    }
}

/// Separate networks may well use the same addresses.
fn duplicates(facts: &Facts, found: &mut Found, running: bool) {
    let mut users: BTreeMap<(String, &str, Option<u16>), Vec<&GuestRow>> = BTreeMap::new();
    for (row, config) in facts.configs() {
        for nic in &config.demands.nics {
            let mac = nic.mac.iter().map(|mac| mac.to_uppercase());
            for address in mac.chain(nic.static_addresses.iter().map(ToString::to_string)) {
                users
                    .entry((address, &*nic.bridge, nic.vlan))
                    .or_insert_with(|| Vec::with_capacity(1))
                    .push(row);
            }
        }
    }
    for ((address, bridge, _), mut guests) in users {
        guests.dedup_by_key(|row| row.vmid());
        let is_clashing = guests.iter().filter(|row| row.status != "stopped").count() > 1;
        if guests.len() > 1 && is_clashing == running {
            found.add(
                format!("{address} on {bridge}"),
                guests.iter().take(10).map(|row| row.label()).join(", "),
            );
        }
    }
}

fn unsafe_caches(facts: &Facts, found: &mut Found) {
    for (row, config) in facts.configs() {
        for disk in config.demands.volumes.iter().filter(|volume| volume.has_unsafe_cache && volume.is_disk())
        {
            let fix = fixes::reset_disk_option(row, &disk.key, "cache");
            found.add_with_fix(format!("{} of {}", disk.key, row.label()), "cache=unsafe", fix);
        }
    }
}

fn stuck_locks(facts: &Facts, found: &mut Found) {
    for row in facts.stuck.iter().filter_map(|vmid| facts.guest(*vmid)) {
        found.add_with_fix(row.label(), format!("lock: {}", row.lock), fixes::unlock(facts, row));
    }
}

fn old_snapshots(facts: &Facts, found: &mut Found) {
    for (vmid, snapshots) in &facts.of_guests.snapshots {
        let aged = snapshots
            .iter()
            .filter_map(|snapshot| Some((snapshot.name.as_str(), facts.now - snapshot.time?)));
        let old: Vec<_> = aged.filter(|(_, age)| *age > OLD_SNAPSHOT_AGE).collect();
        if let (Some(row), [(oldest, age), others @ ..]) = (facts.guest(*vmid), &old[..]) {
            let more = if others.is_empty() { String::new() } else { format!(", and {} more", others.len()) };
            let names: Vec<_> = old.iter().map(|(name, _)| *name).collect();
            let evidence = format!("{oldest}, {} old{more}", span(*age));
            found.add_with_fix(row.label(), evidence, fixes::delete_snapshots(row, &names));
        }
    }
}
