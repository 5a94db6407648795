//! The jobs of backup servers, garbage collection among them.

use super::prelude::*;
use crate::{
    pbs::{Availability, Datastore, Job, JobKind},
    tools::{
        common::span,
        health::{pbs_fixes, read::ServerFacts},
    },
};

pub(super) const DAY: i64 = 86_400;
/// The scheduler looks for due jobs each minute, so a job that is this late has been passed over.
const LATE: i64 = 3600;
/// A little more than the time between two runs of a monthly schedule.
pub(super) const A_MONTH: i64 = 35 * DAY;
/// Nearly all of the month for which the server reports a datastore's use.
const LONG_WATCHED: i64 = 28 * DAY;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "pbs_job_failed",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Backup server's job failed",
        when: "The last run of a verify, sync or prune job, or of a garbage collection, did not end `OK`. Warnings count, since a garbage collection only warns of corrupt chunks",
        next_step: "Read its log with proxmox_get_task_log, mend the cause, and run it again.",
        needs: &[Need::BackupServers],
        run: |facts, found| each_job(facts, found, failure),
    },
    Rule {
        id: "pbs_job_never_runs",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Backup server's job does not run",
        when: "Its next run was due more than an hour ago, its schedule has no further run, or it has no schedule and has never run",
        next_step: "Give it a schedule. If it has one, check that its datastore is online and that the service proxmox-backup-proxy runs.",
        needs: &[Need::BackupServers],
        run: |facts, found| each_job(facts, found, missed_runs),
    },
    Rule {
        id: "pbs_job_off",
        check: Check::BackupServer,
        severity: Severity::Notice,
        problem: "Backup server's job runs only by hand",
        when: "It is disabled, or it has run before and has no schedule",
        next_step: "If that is not meant, enable it and give it a schedule.",
        needs: &[Need::BackupServers],
        run: switched_off,
    },
    Rule {
        id: "pbs_gc_missing",
        check: Check::BackupServer,
        severity: Severity::Warning,
        problem: "Datastore gets no garbage collection, so pruning frees no space",
        when: "It has no schedule for one, and none has ended in 35 days. Or it has a schedule and four weeks of history, and none has ever ended",
        next_step: "Give the datastore a `gc-schedule`. If it has one, look for failed tasks of the type garbage_collection.",
        needs: &[Need::BackupServers],
        run: without_garbage_collection,
    },
];

pub(super) fn subject(server: &ServerFacts, job: &Job) -> String {
    match job.kind {
        JobKind::GarbageCollection => {
            format!("garbage collection of {}", server.label_in(job.datastore(), ""))
        }
        kind => format!("{} job {} on {}", kind.word(), job.id(), server.label()),
    }
}

/// The server starts no job on a removable datastore whose disk is away.
pub(super) fn is_expected_to_run(server: &ServerFacts, job: &Job) -> bool {
    let is_away =
        |name: &str| server.datastore(name).is_some_and(|found| found.state == Availability::Unmounted);
    let has_local_source = job.kind == JobKind::Sync && job.row["remote"].is_null();
    !(job.is_disabled()
        || is_away(job.datastore())
        || (has_local_source && is_away(job.row.text("remote-store"))))
}

/// `trouble` gives the evidence, if the job has that trouble at the given time.
fn each_job(facts: &Facts, found: &mut Found, trouble: fn(&Job, i64) -> Option<String>) {
    for server in &facts.backup_servers.answering {
        for job in server.jobs.iter().filter(|job| is_expected_to_run(server, job)) {
            if let Some(evidence) = trouble(job, server.now()) {
                found.add_with_fix(subject(server, job), evidence, pbs_fixes::run_job(server, job));
            }
        }
    }
}

fn failure(job: &Job, now: i64) -> Option<String> {
    let state = job.last_state().filter(|state| *state != "OK")?;
    let when = job.last_end().map(|end| format!(" {} ago", span(now - end))).unwrap_or_default();
    // The `upid` of a garbage collection that failed is that of an earlier run, so it is not named.
    let task = job.row["last-run-upid"].as_str().map(|upid| format!(" ({upid})")).unwrap_or_default();
    Some(format!("it ended{when} with: {state:.250}{task}"))
}

fn missed_runs(job: &Job, now: i64) -> Option<String> {
    match (job.schedule(), job.next_run()) {
        _ if job.is_running() => None,
        (Some(schedule), Some(due)) => (now - due > LATE)
            .then(|| format!("by its schedule ({schedule}) it was due {} ago", span(now - due))),
        (Some(schedule), None) => Some(format!("its schedule ({schedule}) has no further run")),
        (None, _) => (!job.has_run() && needs_schedule(job))
            .then(|| "it has no schedule, and has never run".to_owned()),
    }
}

/// A garbage collection without a schedule has a rule of its own, and a sync job can start when its disk is mounted.
fn needs_schedule(job: &Job) -> bool {
    job.kind != JobKind::GarbageCollection && !job.row.flag("run-on-mount")
}

fn switched_off(facts: &Facts, found: &mut Found) {
    for server in &facts.backup_servers.answering {
        for job in &server.jobs {
            if job.is_disabled() {
                found.add(subject(server, job), "it is disabled");
            } else if job.schedule().is_none() && job.has_run() && needs_schedule(job) {
                found.add(subject(server, job), "it has no schedule");
            }
        }
    }
}

fn without_garbage_collection(facts: &Facts, found: &mut Found) {
    for server in &facts.backup_servers.answering {
        for datastore in server.datastores.rows.iter().filter(|datastore| datastore.is_readable()) {
            let subject = server.label_in(&datastore.name, "");
            match server.jobs_of(JobKind::GarbageCollection).find(|job| job.datastore() == datastore.name) {
                Some(job) => {
                    if let Some(evidence) = neglect(job, datastore, server.now()) {
                        found.add_with_fix(subject, evidence, pbs_fixes::run_job(server, job));
                    }
                }
                None if server.known_jobs.contains(&JobKind::GarbageCollection) => {
                    found.cannot_tell(subject, "The server did not list its garbage collection.");
                }
                None => {}
            }
        }
    }
}

/// Until one run has got to its end, the server reports no failure and no missed run of a garbage collection.
fn neglect(job: &Job, datastore: &Datastore, now: i64) -> Option<String> {
    let last =
        job.last_end().filter(|_| job.last_state() == Some("OK")).or(job.last_task().map(|task| task.time));
    match (job.schedule(), last) {
        _ if job.is_running() => None,
        (None, None) => Some("it has no schedule for one, and has never had one".to_owned()),
        (None, Some(last)) => (now - last > A_MONTH)
            .then(|| format!("it has no schedule for one, and the last was {} ago", span(now - last))),
        (Some(schedule), None) => {
            let is_old = datastore.watched_since.is_some_and(|since| now - since > LONG_WATCHED);
            is_old.then(|| format!("none has ever ended, although its schedule is {schedule}"))
        }
        (Some(_), Some(_)) => None,
    }
}
