//! Snapshots on backup servers that are damaged, that nobody has read, or whose second copy lags.

use super::{
    pbs_jobs::{self, A_MONTH, DAY},
    prelude::*,
};
use crate::{
    pbs::{Job, JobKind, Snapshot, node_name},
    tools::{
        common::{counted, span},
        health::{pbs_fixes, read::ServerFacts},
    },
};

/// The time that a datastore with `verify-new` gets to verify a new snapshot.
const TIME_TO_VERIFY: i64 = 2 * DAY;
/// A snapshot bears the time at which its backup began, and a sync passes over it until that has ended.
const LONGEST_BACKUP: i64 = DAY;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "pbs_verification_failed",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Snapshots failed their verification",
        when: "A snapshot's own record says so. Its verify job may well be `OK`, since later runs skip it",
        next_step: "They cannot be restored in full. Check the server's disks, and make a new backup, which replaces the bad chunks that it also has. Then verify them again, or forget them.",
        needs: &[Need::BackupServers],
        run: failed,
    },
    Rule {
        id: "pbs_never_verified",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Snapshots have never been verified",
        when: "A finished snapshot is 2 days old and no scheduled verify job will read it, or such a job is 35 days late with it. A copy that has only its original's verification counts too",
        next_step: "Give the datastore a verify job with a schedule. For copies it needs `outdated-after`, or it skips them for ever.",
        needs: &[Need::BackupServers],
        run: never_verified,
    },
    Rule {
        id: "pbs_copy_stale",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Second copy is out of date",
        when: "A sync job's copy of a group has no sound snapshot within `backup_max_age_days`, and lacks a newer one that it should have by now. With another server, the job has not run within that time, or found nothing so recent to pull",
        next_step: "Read the log of the job's last run, and check its schedule and its filters.",
        needs: &[Need::BackupServers],
        run: stale_copies,
    },
];

/// The snapshots of each group, from the oldest to the newest.
fn groups(snapshots: &[Snapshot]) -> impl Iterator<Item = &[Snapshot]> {
    snapshots.chunk_by(|a, b| a.group == b.group)
}

fn is_sound(snapshot: &&Snapshot) -> bool {
    snapshot.is_finished() && !snapshot.has_failed()
}

/// The name of the snapshot's guest in brackets, if it is one of this cluster.
fn guest_name(
    facts: &Facts,
    server: &ServerFacts,
    place: (&str, &str),
    snapshot: &Snapshot,
) -> Option<String> {
    let (kind, vmid) = snapshot.guest()?;
    facts.backup_servers.places.iter().find(|known| known.is(&server.server, place.0, place.1))?;
    Some(format!(" ({})", facts.guest(vmid).filter(|row| row.guest.kind == kind)?.name.as_ref()?))
}

fn failed(facts: &Facts, found: &mut Found) {
    for server in &facts.backup_servers.answering {
        for (datastore, namespace, snapshots) in server.namespaces() {
            for group in groups(snapshots) {
                let failed: Vec<&Snapshot> = group.iter().rev().filter(|one| one.has_failed()).collect();
                let Some(newest) = failed.first() else { continue };
                let name = guest_name(facts, server, (datastore, namespace), newest).unwrap_or_default();
                let rest = match group.iter().rfind(is_sound) {
                    Some(sound) => format!("the newest sound one is {} old", span(server.now() - sound.time)),
                    None => "it has no sound one".to_owned(),
                };
                found.add_with_fix(
                    format!("{}{name} in {}", newest.group, server.label_in(datastore, namespace)),
                    format!(
                        "{} of {} failed, most recently {}; {rest}",
                        failed.len(),
                        group.len(),
                        newest.name()
                    ),
                    pbs_fixes::verify_each(server, datastore, namespace, &failed),
                );
            }
        }
    }
}

fn never_verified(facts: &Facts, found: &mut Found) {
    // Without its verify jobs, nothing tells how long a snapshot may wait.
    let servers =
        facts.backup_servers.answering.iter().filter(|server| server.known_jobs.contains(&JobKind::Verify));
    for server in servers {
        let node = node_name(&server.jobs);
        for (datastore, namespace, snapshots) in server.namespaces() {
            let verifies_here = |job: &&Job| job.is_scheduled() && job.reaches(datastore, namespace);
            let jobs: Vec<&Job> = server.jobs_of(JobKind::Verify).filter(verifies_here).collect();
            let is_overdue = |snapshot: &&Snapshot| {
                due_for_verification(snapshot, node.as_deref(), datastore, &jobs)
                    .is_some_and(|due| due < server.now())
            };
            let overdue: Vec<&Snapshot> = snapshots.iter().filter(is_sound).filter(is_overdue).collect();
            let Some(oldest) = overdue.iter().min_by_key(|snapshot| snapshot.time) else { continue };
            let mut evidence =
                format!("{}, the oldest {}", counted(overdue.len(), "snapshot"), oldest.name());
            let copies = overdue.iter().filter(|snapshot| snapshot.verification.is_some()).count();
            if copies > 0 {
                evidence +=
                    &format!("; for {copies} of them only the original was verified, and not this copy");
            }
            if jobs.is_empty() {
                evidence += "; no scheduled verify job covers them";
            }
            let fix = pbs_fixes::verify_all(server, datastore, namespace, &overdue);
            found.add_with_fix(server.label_in(datastore, namespace), evidence, fix);
        }
    }
}

/// The time by which the snapshot should have been read in this datastore. `None` if it has been.
fn due_for_verification(
    snapshot: &Snapshot,
    node: Option<&str>,
    datastore: &str,
    jobs: &[&Job],
) -> Option<i64> {
    let first_chance = if snapshot.verification.is_none() {
        (!jobs.is_empty()).then_some(snapshot.time)
    } else {
        let verified = snapshot.verified_elsewhere(node, datastore)?.time;
        // A job skips what seems verified, until that verification is `outdated-after` days old.
        let reads_it_from = |job: &&Job| match job.row["ignore-verified"] == false {
            true => Some(snapshot.time),
            false => Some(verified.saturating_add(job.row.integer("outdated-after")?.saturating_mul(DAY))),
        };
        jobs.iter().filter_map(reads_it_from).min()
    };
    Some(first_chance.map_or(snapshot.time + TIME_TO_VERIFY, |time| time.saturating_add(A_MONTH)))
}

fn stale_copies(facts: &Facts, found: &mut Found) {
    let max_age = facts.backup_servers.max_age;
    for server in &facts.backup_servers.answering {
        // A job that has never run is new, or has a finding of its own.
        let is_in_use = |job: &&Job| job.has_run() && pbs_jobs::is_expected_to_run(server, job);
        for job in server.jobs_of(JobKind::Sync).filter(is_in_use) {
            let evidence = match job.row["remote"].is_null() {
                true => lag_of_local_copy(server, job, max_age),
                false => lag_of_remote_copy(server, job, max_age),
            };
            if let Some(evidence) = evidence {
                found.add_with_fix(pbs_jobs::subject(server, job), evidence, pbs_fixes::run_job(server, job));
            }
        }
    }
}

/// The seconds since the job last ran, if that is longer than a copy may lag. A day is added for a weekly job.
fn idle_time(job: &Job, now: i64, max_age: i64) -> Option<i64> {
    Some(now - job.last_end()?).filter(|idle| *idle > max_age + DAY)
}

/// Both ends are on this server, so each group can be compared with its copy.
fn lag_of_local_copy(server: &ServerFacts, job: &Job, max_age: i64) -> Option<String> {
    let now = server.now();
    let has_filter = ["group-filter", "verified-only", "encrypted-only"]
        .iter()
        .any(|key| job.row.flag(key) || job.row[*key].as_array().is_some_and(|filters| !filters.is_empty()));
    // While the job runs well, only what it has had the chance to copy can be missing.
    let is_keeping_up =
        job.last_state().is_none_or(|state| state == "OK") && idle_time(job, now, max_age).is_none();
    let last_chance =
        job.last_task().filter(|_| is_keeping_up).map_or(now, |task| task.time) - LONGEST_BACKUP;
    let mut stale = Vec::new();
    for (_, namespace, originals) in
        server.namespaces().filter(|(store, ..)| job.row["remote-store"] == *store)
    {
        let Some(rest) = job.path_below(job.row.text("remote-ns"), namespace) else { continue };
        let target = format!("{}/{rest}", job.namespace()).trim_matches('/').to_owned();
        let copies: &[Snapshot] = match server.snapshots.get(&(job.datastore().to_owned(), target)) {
            Some(Some(copies)) => copies,
            None if server.listed_in_full.iter().any(|name| name == job.datastore()) => &[],
            _ => continue,
        };
        for group in groups(originals) {
            let name = &group[0].group;
            let from_group = &copies[copies.partition_point(|copy| copy.group < *name)..];
            let copied = from_group.iter().take_while(|copy| copy.group == *name).filter(is_sound).last();
            let copied = copied.map(|copy| copy.time);
            // A group that a filter leaves out has no copy, and needs none.
            let is_excused = copied.map_or(has_filter, |time| now - time <= max_age);
            let is_missed = |original: &Snapshot| {
                let is_eligible = original.verification.is_some() || !job.row.flag("verified-only");
                is_eligible && original.time < last_chance && copied.is_none_or(|time| time < original.time)
            };
            if !is_excused && group.iter().filter(is_sound).any(is_missed) {
                stale.push((copied, name));
            }
        }
    }
    let (copied, group) = stale.iter().min()?;
    let worst = copied.map_or("has no sound copy".to_owned(), |time| {
        format!("has a copy that is {} old", span(now - time))
    });
    Some(format!("datastore {} lags in {}; {group} {worst}", job.datastore(), counted(stale.len(), "group")))
}

/// Only this end can be seen. A job that pulls from a source which gets no more backups ends `OK` all the same.
fn lag_of_remote_copy(server: &ServerFacts, job: &Job, max_age: i64) -> Option<String> {
    if let Some(idle) = idle_time(job, server.now(), max_age) {
        return Some(format!("it last ran {} ago", span(idle)));
    }
    if job.is_push() || !server.listed_in_full.iter().any(|name| name == job.datastore()) {
        return None;
    }
    let mut newest: Option<i64> = None;
    for (_, snapshots) in
        server.snapshots.iter().filter(|((store, namespace), _)| job.reaches(store, namespace))
    {
        newest = newest.max(snapshots.as_ref()?.iter().filter(is_sound).map(|snapshot| snapshot.time).max());
    }
    let last_run = job.last_end()?;
    match newest {
        Some(time) if last_run - time <= max_age + LONGEST_BACKUP => None,
        Some(time) => {
            Some(format!("the newest snapshot that it has pulled is {} old", span(server.now() - time)))
        }
        None => Some("it has pulled no sound snapshot".to_owned()),
    }
}
