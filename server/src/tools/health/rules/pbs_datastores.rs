//! Backup servers and their datastores that are down or full, or soon will be.

use std::ops::Range;

use super::{FULL, NEARLY_FULL, pbs_jobs::DAY, prelude::*, usage_within};
use crate::{
    pbs::{Availability, Datastore},
    tools::{
        common::{in_units, span},
        health::read::ServerFacts,
    },
};

const MAKE_ROOM: &str = "Prune snapshots, or add disks. Space comes free only when a garbage collection runs a day after the prune.";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "pbs_unreachable",
        check: Check::BackupServer,
        severity: Severity::Critical,
        problem: "Backup server does not answer",
        when: "The first request to it fails on the way, or gets no answer within `timeout_seconds`",
        next_step: "Check the machine, its network and its service proxmox-backup-proxy. `proxmoxctl doctor` tests the connection.",
        needs: &[Need::BackupServers],
        run: |facts, found| {
            for (server, failure) in &facts.backup_servers.down {
                found.add(server, failure);
            }
        },
    },
    Rule {
        id: "pbs_datastore_offline",
        check: Check::BackupServer,
        severity: Severity::Critical,
        problem: "Datastore is offline",
        when: "It cannot be opened, or its maintenance mode refuses reads",
        next_step: "Nothing can be backed up to it or restored from it. Check its disks, or end its maintenance mode.",
        needs: &[Need::BackupServers],
        run: |facts, found| {
            each_datastore(facts, found, |_, datastore| match &datastore.state {
                Availability::Offline(reason) => Some(reason.clone()),
                _ => None,
            });
        },
    },
    Rule {
        id: "pbs_datastore_read_only",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Datastore takes no backups",
        when: "Its maintenance mode is `read-only`",
        next_step: "Backups, syncs into it, pruning and garbage collection all fail until its maintenance mode ends.",
        needs: &[Need::BackupServers],
        run: |facts, found| {
            in_state(facts, found, Availability::ReadOnly, "its maintenance mode is read-only")
        },
    },
    Rule {
        id: "pbs_datastore_unmounted",
        check: Check::BackupServer,
        severity: Severity::Notice,
        problem: "Removable datastore is not mounted, so its snapshots and jobs were not checked",
        when: "Its disk is unplugged or unmounted",
        next_step: "Mount it from time to time, so that it gets new snapshots and is verified.",
        needs: &[Need::BackupServers],
        run: |facts, found| in_state(facts, found, Availability::Unmounted, "it is not mounted"),
    },
    Rule {
        id: "pbs_datastore_nearly_full",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Datastore is nearly full",
        when: "85% is used",
        next_step: MAKE_ROOM,
        needs: &[Need::BackupServers],
        run: |facts, found| each_datastore(facts, found, |_, datastore| usage(datastore, &NEARLY_FULL)),
    },
    Rule {
        id: "pbs_datastore_full",
        check: Check::BackupServer,
        severity: Severity::Critical,
        problem: "Datastore is full",
        when: "95% is used",
        next_step: MAKE_ROOM,
        needs: &[Need::BackupServers],
        run: |facts, found| each_datastore(facts, found, |_, datastore| usage(datastore, &FULL)),
    },
    Rule {
        id: "pbs_datastore_filling",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Datastore will be full within 30 days",
        when: "It keeps growing as it has over the last month",
        next_step: MAKE_ROOM,
        needs: &[Need::BackupServers],
        run: |facts, found| each_datastore(facts, found, filling),
    },
];

/// `trouble` gives the evidence, if the datastore has that trouble.
fn each_datastore(
    facts: &Facts,
    found: &mut Found,
    trouble: impl Fn(&ServerFacts, &Datastore) -> Option<String>,
) {
    for server in &facts.backup_servers.answering {
        for datastore in &server.datastores.rows {
            if let Some(evidence) = trouble(server, datastore) {
                found.add(server.label_in(&datastore.name, ""), evidence);
            }
        }
    }
}

fn in_state(facts: &Facts, found: &mut Found, state: Availability, evidence: &str) {
    each_datastore(facts, found, |_, datastore| (datastore.state == state).then(|| evidence.to_owned()));
}

/// The total includes blocks that the file system reserves, which no backup can use.
fn usage(datastore: &Datastore, range: &Range<f64>) -> Option<String> {
    usage_within(range, datastore.used, Some(datastore.used? + datastore.free?))
}

fn filling(server: &ServerFacts, datastore: &Datastore) -> Option<String> {
    let left = datastore.full_at? - server.now();
    let free = in_units(datastore.free?);
    // One that is full has a finding of its own.
    (left < 30 * DAY && usage(datastore, &FULL).is_none())
        .then(|| format!("its {free} of free space lasts {}", span(left)))
}
