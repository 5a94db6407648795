//! The jobs that make backups.

use super::prelude::*;
use crate::{
    pve::retention::Retention,
    tools::{backups::coverage::Job, health::check::Scope},
};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "backup_no_job",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "Guest is in no backup job that runs",
        when: "No enabled job with a schedule selects it, and none excludes it by name",
        next_step: "proxmox_create_backup_job makes one.",
        needs: &[Need::BackupJobs, Need::Guests],
        run: |facts, found| uncovered(facts, found, false),
    },
    Rule {
        id: "backup_excluded",
        check: Check::Backups,
        severity: Severity::Notice,
        problem: "No enabled backup job covers the guest",
        when: "A job for all guests excludes it by name, and no other selects it",
        next_step: "proxmox_create_backup_job makes one.",
        needs: &[Need::BackupJobs, Need::Guests],
        run: |facts, found| uncovered(facts, found, true),
    },
    Rule {
        id: "backup_job_off",
        check: Check::Backups,
        severity: Severity::Notice,
        problem: "Backup job is switched off",
        when: "It is disabled. A guest that relies on it alone has a finding of its own",
        next_step: "If that is not meant, enable it. It then prunes by its retention again.",
        needs: &[Need::BackupJobs],
        run: switched_off,
    },
    Rule {
        id: "backup_job_unscheduled",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "Backup job has no schedule, so it never runs",
        when: "It is enabled, and has no schedule",
        next_step: "Give it one, or delete it with proxmox_delete_backup_job.",
        needs: &[Need::BackupJobs],
        run: unscheduled,
    },
    Rule {
        id: "backup_job_cannot_write",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "Backup job cannot write to its storage",
        when: "The storage is gone, is disabled or takes no backups",
        next_step: "Enable the storage and allow it the content `backup`, or give the job another.",
        needs: &[Need::BackupJobs, Need::Definitions],
        run: cannot_write,
    },
    Rule {
        id: "backup_job_keeps_all",
        check: Check::Backups,
        severity: Severity::Notice,
        problem: "Backup job keeps every backup, so its storage will fill up",
        when: "Neither the job nor its storage has a retention",
        next_step: "Give the job or its storage a retention (`prune-backups`), unless /etc/vzdump.conf or a backup server has one.",
        needs: &[Need::BackupJobs, Need::Definitions],
        run: keeps_all,
    },
];

/// The jobs that bear on the scope.
fn jobs(facts: &Facts) -> impl Iterator<Item = &Job> {
    facts.of_cluster.backup_jobs.iter().flatten().filter(|job| {
        matches!(facts.scope, Scope::Cluster) || facts.guests.iter().any(|row| job.covers(row) == Some(true))
    })
}

fn subject(job: &Job) -> String {
    format!("job {}", job.row.text("id"))
}

/// A job from `vzdump.cron` has a `starttime` in place of a schedule.
fn has_schedule(job: &Job) -> bool {
    !job.row.text("schedule").is_empty() || !job.row.text("starttime").is_empty()
}

fn uncovered(facts: &Facts, found: &mut Found, on_purpose: bool) {
    let Some(jobs) = &facts.of_cluster.backup_jobs else { return };
    let running: Vec<&Job> = jobs.iter().filter(|job| job.is_enabled() && has_schedule(job)).collect();
    for row in facts.guests.iter().filter(|row| !row.is_template && row.status != "unknown") {
        if running.iter().any(|job| job.covers(row) == Some(true)) {
            continue;
        }
        if running.iter().any(|job| job.covers(row).is_none()) {
            found.cannot_tell("the members of a backup job's pool", facts.rights.lack("/pool", "Pool.Audit"));
            continue;
        }
        match running.iter().find(|job| job.excludes(row)) {
            Some(job) if on_purpose => found.add(row.label(), format!("{} excludes it", subject(job))),
            None if !on_purpose => found.add(row.label(), "each job is off, or is for other guests"),
            _ => {}
        }
    }
}

fn switched_off(facts: &Facts, found: &mut Found) {
    for job in jobs(facts).filter(|job| !job.is_enabled()) {
        found.add(subject(job), "enabled is 0");
    }
}

fn unscheduled(facts: &Facts, found: &mut Found) {
    for job in jobs(facts).filter(|job| job.is_enabled() && !has_schedule(job)) {
        found.add(subject(job), "its schedule is empty");
    }
}

/// Each enabled job that writes to a storage, with that storage's definition or with what is wrong with it.
fn targets(facts: &Facts) -> impl Iterator<Item = (&Job, Result<&Value, &'static str>)> {
    jobs(facts).filter(|job| job.is_enabled() && job.row.get("dumpdir").is_none()).filter_map(|job| {
        let target = match facts.of_storage.definitions.as_ref()?.definition(job.storage()) {
            None if facts.rights.holds(&format!("/storage/{}", job.storage()), "Datastore.Audit") => {
                Err("does not exist")
            }
            None => return None,
            Some(storage) if storage.flag("disable") => Err("is disabled"),
            Some(storage) if !storage.lists("content", "backup") => Err("takes no backups"),
            Some(storage) => Ok(storage),
        };
        Some((job, target))
    })
}

fn cannot_write(facts: &Facts, found: &mut Found) {
    for (job, target) in targets(facts) {
        if let Err(trouble) = target {
            found.add(subject(job), format!("storage {} {trouble}", job.storage()));
        }
    }
}

fn keeps_all(facts: &Facts, found: &mut Found) {
    for (job, target) in targets(facts) {
        if target.is_ok_and(|storage| !matches!(Retention::of(&job.row, storage), Some(Retention::Prunes(_))))
        {
            found.add(subject(job), format!("it removes no older backup from storage {}", job.storage()));
        }
    }
}
