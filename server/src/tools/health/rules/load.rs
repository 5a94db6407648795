//! Nodes and guests that are short of CPU, disk speed or memory at this moment.

use super::{prelude::*, share, statuses};
use crate::tools::{
    common::GuestRow,
    health::read::{RESOURCES, pressure_in},
};

const LIMIT_STEP: &str =
    "proxmox_resource_usage with its `vmid` shows whether that lasts. If so, give it more.";
const NEARLY_ALL: f64 = 0.9;
const MOST_IO_WAIT: f64 = 0.1;
/// The percentage of time that work stalls, from which people notice it.
const MOST_PRESSURE: f64 = 10.0;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "node_overloaded",
        check: Check::Load,
        severity: Severity::Warning,
        problem: "Node is overloaded",
        when: "Its CPU is at 90%, or it waits for disks 10% of the time",
        next_step: "proxmox_resource_usage with `node` and `sort` shows which guests take the most; proxmox_migrate_resource moves one.",
        needs: &[Need::Status],
        run: overloaded,
    },
    Rule {
        id: "work_stalled",
        check: Check::Load,
        severity: Severity::Warning,
        problem: "Work is stalled, waiting for CPU, disk or memory",
        when: "On PVE 9, the pressure of a node or guest is at 10%",
        next_step: "proxmox_resource_usage with `node` and `sort` shows which guests take the most of it.",
        needs: &[Need::Samples, Need::GuestLoad],
        run: stalled,
    },
    Rule {
        id: "guest_cpu_busy",
        check: Check::Load,
        severity: Severity::Notice,
        problem: "Guest uses nearly all of its CPUs",
        when: "They are at 90%",
        next_step: LIMIT_STEP,
        needs: &[Need::Guests],
        run: busy,
    },
    Rule {
        id: "container_memory_full",
        check: Check::Load,
        severity: Severity::Warning,
        problem: "Container uses nearly all of its memory",
        when: "More than 90% is used",
        next_step: LIMIT_STEP,
        needs: &[Need::Guests],
        run: |facts, found| memory(facts, found, GuestKind::Lxc),
    },
    Rule {
        id: "vm_memory_full",
        check: Check::Load,
        severity: Severity::Notice,
        problem: "VM has filled its memory, perhaps only with caches",
        when: "More than 90% is used. Without a balloon driver its file cache counts too",
        next_step: LIMIT_STEP,
        needs: &[Need::Guests],
        run: |facts, found| memory(facts, found, GuestKind::Qemu),
    },
];

fn running(facts: &Facts) -> impl Iterator<Item = &GuestRow> {
    facts.guests.iter().filter(|row| row.status == "running" && facts.is_reporting(row.node()))
}

fn overloaded(facts: &Facts, found: &mut Found) {
    for (node, status) in statuses(facts) {
        if let Some(cpu) = status.number("cpu").filter(|cpu| *cpu >= NEARLY_ALL) {
            let cores = status["cpuinfo"].integer("cpus").unwrap_or(0);
            found.add(format!("node {node}"), format!("CPU at {:.0}% of {cores} cores", 100.0 * cpu));
        }
        if let Some(wait) = status.number("wait").filter(|wait| *wait >= MOST_IO_WAIT) {
            found.add(format!("node {node}"), format!("it waits for disks {:.0}% of the time", 100.0 * wait));
        }
    }
}

fn stalled(facts: &Facts, found: &mut Found) {
    let of_nodes =
        facts.of_nodes.samples.iter().map(|(node, sample)| (format!("node {node}"), pressure_in(sample)));
    let of_guests =
        running(facts).filter_map(|row| Some((row.label(), facts.of_guests.load.get(&row.vmid())?.pressure)));
    for (subject, pressure) in of_nodes.chain(of_guests) {
        for (resource, percent) in RESOURCES.into_iter().zip(pressure) {
            if let Some(percent) = percent.filter(|percent| *percent >= MOST_PRESSURE) {
                found.add(&subject, format!("{resource} pressure: it waits {percent:.0}% of the time"));
            }
        }
    }
}

fn busy(facts: &Facts, found: &mut Found) {
    for row in running(facts).filter(|row| row.load.cpu >= NEARLY_ALL) {
        found.add(row.label(), format!("CPU at {:.0}% of {} cores", 100.0 * row.load.cpu, row.load.maxcpu));
    }
}

fn memory(facts: &Facts, found: &mut Found, kind: GuestKind) {
    for row in
        running(facts).filter(|row| row.guest.kind == kind && row.load.mem > NEARLY_ALL * row.load.maxmem)
    {
        found.add(row.label(), format!("memory at {}", share(row.load.mem, row.load.maxmem)));
    }
}
