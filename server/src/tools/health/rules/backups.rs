//! The backups that guests have, and what those hold.

use super::prelude::*;
use crate::tools::{
    backups::coverage::{Cover, Flaw, Job, Verdict},
    common::{ConfigSummary, GuestRow, NeededVolume, counted, joined, key_stem, span},
    health::fixes,
};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "backup_missing",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "Guest has no recent backup",
        when: "It has no [sound backup](health.md#backup-coverage) within `backup_max_age_days`",
        next_step: "proxmox_backup_coverage shows whether a job covers it; proxmox_bulk_action with `backup` makes one now.",
        needs: &[Need::Backups, Need::BackupJobs, Need::Configs],
        run: missing,
    },
    Rule {
        id: "backup_damaged",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "Guest's newest backup failed its verification",
        when: "An older one is recent enough",
        next_step: "An older one is still recent enough. Check the backup server's disks; proxmox_run_backup makes a new one.",
        needs: &[Need::Backups, Need::BackupJobs],
        run: damaged,
    },
    Rule {
        id: "backup_key_missing",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "Guest's newest backup is encrypted with a key that its storage lacks",
        when: "The storage has no encryption key, or one with another fingerprint",
        next_step: "It cannot be restored from here. Give the storage that key again, or make a new backup with proxmox_run_backup.",
        needs: &[Need::Backups],
        run: without_key,
    },
    Rule {
        id: "backups_only_local",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "Guest's backups are all on its own node",
        when: "In a cluster, no sound backup of it is on a shared storage or on another node",
        next_step: "They would be lost with the node. Back it up to a shared storage or a backup server too.",
        needs: &[Need::Backups],
        run: only_local,
    },
    Rule {
        id: "backup_holds_no_disk",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "VM's backups hold none of its disks",
        when: "Each of its disks has `backup=0`",
        next_step: "Take `backup=0` off the disks whose data matters.",
        needs: &[Need::Configs],
        run: |facts, found| left_out(facts, found, true),
    },
    Rule {
        id: "backup_skips_disk",
        check: Check::Backups,
        severity: Severity::Notice,
        problem: "Disk is left out of the guest's backups",
        when: "One of several disks has `backup=0`, or a mount point lacks `backup=1`",
        next_step: "If its data matters, give it `backup=1`.",
        needs: &[Need::Configs],
        run: |facts, found| left_out(facts, found, false),
    },
];

fn verdicts(facts: &Facts) -> impl Iterator<Item = (&GuestRow, Verdict<'_>)> {
    let guests = facts.guests.iter().filter(|row| !row.is_template);
    guests.filter_map(|row| Some((row, facts.coverage.as_ref()?.of(row))))
}

fn missing(facts: &Facts, found: &mut Found) {
    let mut unknown = Vec::new();
    for (row, verdict) in verdicts(facts) {
        match verdict.cover {
            Cover::Missing | Cover::TooOld => add_with_new_backup(facts, found, row, &verdict),
            Cover::Unknown => unknown.push(row),
            Cover::Recent => {}
        }
    }
    if let Some(coverage) = facts.coverage.as_ref().filter(|_| !unknown.is_empty()) {
        let vmids = joined(unknown.iter().take(10).map(|row| row.vmid()), ", ");
        let more = if unknown.len() > 10 { ", ..." } else { "" };
        let subject =
            format!("{} with no recent backup in sight ({vmids}{more})", counted(unknown.len(), "guest"));
        found.cannot_tell(subject, coverage.blind_spots(&unknown).join(" "));
    }
}

fn damaged(facts: &Facts, found: &mut Found) {
    for (row, verdict) in verdicts(facts) {
        if let (Cover::Recent, Some((_, Flaw::FailedVerification))) = (verdict.cover, verdict.rejected) {
            add_with_new_backup(facts, found, row, &verdict);
        }
    }
}

fn without_key(facts: &Facts, found: &mut Found) {
    for (row, verdict) in verdicts(facts) {
        if let Some((_, Flaw::KeyMissing)) = verdict.rejected {
            found.add(row.label(), evidence(facts, &verdict));
        }
    }
}

fn evidence(facts: &Facts, verdict: &Verdict) -> String {
    let age = verdict.newest.map(|backup| span(facts.now - backup.time));
    match (verdict.reason(facts.now), age) {
        (None, None) => "none on any storage".to_owned(),
        (None, Some(age)) => format!("the newest is {age} old"),
        (Some(reason), None) => format!("{reason}; it has no sound one"),
        (Some(reason), Some(age)) => format!("{reason}; the newest sound one is {age} old"),
    }
}

/// The new backup goes where the guest's job writes, else where its last one lies, else where all jobs write.
fn add_with_new_backup(facts: &Facts, found: &mut Found, row: &GuestRow, verdict: &Verdict) {
    let jobs: Vec<&Job> =
        facts.of_cluster.backup_jobs.iter().flatten().filter(|job| job.is_enabled()).collect();
    let last = verdict.newest.or(verdict.rejected.map(|(backup, _)| backup));
    let of_its_job = jobs.iter().find(|job| job.covers(row) == Some(true)).map(|job| job.storage());
    let common =
        jobs.first().map(|job| job.storage()).filter(|first| jobs.iter().all(|job| job.storage() == *first));
    let storage = of_its_job.or(last.and_then(|backup| backup.volid.split(':').next())).or(common);
    let fix = storage.map(|storage| fixes::back_up(facts, row, storage));
    found.add_with_fix(row.label(), evidence(facts, verdict), fix);
}

/// A node on its own has nothing to share a storage with, and its folder for backups may well be another machine's.
fn only_local(facts: &Facts, found: &mut Found) {
    let Some(coverage) = facts.coverage.as_ref().filter(|_| !facts.is_standalone()) else { return };
    for (row, verdict) in verdicts(facts).filter(|(row, _)| !coverage.archive.has_backup_elsewhere(row)) {
        match verdict.newest {
            None => {}
            Some(_) if coverage.archive.may_hide_backups_of(row) => {
                let reason = coverage.archive.blind_spots(&[row]).join(" ");
                found.cannot_tell("guests with backups in sight only on their own node", reason);
            }
            Some(newest) => found.add(row.label(), format!("the newest is {}", newest.volid)),
        }
    }
}

/// Firmware settings, a TPM's state and saved memory are no data of the guest's.
fn data_disks(config: &ConfigSummary) -> impl Iterator<Item = &NeededVolume> {
    let disks = config.demands.volumes.iter().filter(|volume| volume.is_disk());
    disks.filter(|disk| !matches!(key_stem(&disk.key), "efidisk" | "tpmstate" | "vmstate"))
}

fn left_out(facts: &Facts, found: &mut Found, all: bool) {
    for (row, config) in facts.configs() {
        let has_none = data_disks(config).all(|disk| !disk.is_backed_up) && row.guest.kind == GuestKind::Qemu;
        let is_only_disk = has_none && data_disks(config).count() == 1;
        for disk in data_disks(config).filter(|disk| !disk.is_backed_up && has_none == all) {
            let fix = is_only_disk.then(|| fixes::reset_disk_option(row, &disk.key, "backup"));
            found.add_with_fix(format!("{} of {}", disk.key, row.label()), disk.volid.to_string(), fix);
        }
    }
}
