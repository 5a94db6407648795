//! The check of backups, and of the jobs that make them.

use super::{
    check::Scope,
    fixes,
    report::{Check, Finding},
    survey::Survey,
};
use crate::{
    pve::retention::Retention,
    tools::{
        backups::coverage::{Bounds, Cover, Coverage, Flaw, Job, enabled_jobs},
        common::{GuestRow, counted, joined, prelude::*, span},
    },
};

const UNSAVED: Finding = Check::Backups.warning(
    "Guest has no recent backup",
    "proxmox_backup_coverage shows whether a job covers it; proxmox_bulk_action with `backup` makes one now.",
);
const DAMAGED: Finding = Check::Backups.warning(
    "Guest's newest backup failed its verification",
    "An older one is still recent enough. Check the backup server's disks; proxmox_run_backup makes a new one.",
);
const NO_TARGET: Finding = Check::Backups.warning(
    "Backup job cannot write to its storage",
    "Enable the storage and allow it the content `backup`, or give the job another.",
);
const KEEPS_ALL: Finding = Check::Backups.notice(
    "Backup job keeps every backup, so its storage will fill up",
    "Give the job or its storage a retention (`prune-backups`), unless /etc/vzdump.conf or a backup server has one.",
);

pub(super) struct Backups<'a> {
    pub coverage: Coverage<'a>,
    /// The enabled ones, if they could be read.
    pub jobs: Option<Vec<Job>>,
}

impl<'a> Backups<'a> {
    pub(super) async fn read(survey: &'a Survey<'_>, max_age_days: f64) -> Self {
        let now = survey.now;
        let deadline = survey.deadline;
        let bounds = Bounds { now, max_age_days, most_configs: survey.most_guests(), deadline };
        let jobs = async {
            if !survey.may_audit_cluster(Check::Backups) {
                return None;
            }
            survey.read(Check::Backups, "the backup jobs", enabled_jobs(survey.pve, &survey.rights)).await
        };
        let (coverage, jobs) =
            tokio::join!(Coverage::read(survey.pve, &survey.rights, &survey.guests, bounds), jobs);
        Self { coverage, jobs }
    }

    pub(super) fn check(&self, survey: &Survey) {
        self.check_guests(survey);
        for job in self.jobs.iter().flatten() {
            if matches!(survey.scope, Scope::Cluster)
                || survey.guests.iter().any(|row| job.covers(row) == Some(true))
            {
                self.check_job(survey, job);
            }
        }
        if let Some(caveat) = self.coverage.caveat() {
            survey.sampled(Check::Backups, caveat);
        }
    }

    fn check_guests(&self, survey: &Survey) {
        let mut unknown = Vec::new();
        for row in survey.guests.iter().filter(|row| !row.is_template) {
            let verdict = self.coverage.of(row);
            let finding = match (verdict.cover, verdict.rejected) {
                (Cover::Missing | Cover::TooOld, _) => UNSAVED,
                (Cover::Recent, Some((_, Flaw::FailedVerification))) => DAMAGED,
                (Cover::Recent, _) => continue,
                (Cover::Unknown, _) => {
                    unknown.push(row);
                    continue;
                }
            };
            let age = verdict.newest.map(|backup| span(survey.now - backup.time));
            let evidence = match (verdict.reason(survey.now), age) {
                (None, None) => "none on any storage".to_owned(),
                (None, Some(age)) => format!("the newest is {age} old"),
                (Some(reason), None) => format!("{reason}; it has no sound one"),
                (Some(reason), Some(age)) => format!("{reason}; the newest sound one is {age} old"),
            };
            let fix = self.usual_storage(row).map(|storage| fixes::back_up(survey, row, storage));
            survey.found_with_fix(finding, row.label(), evidence, fix);
        }
        if !unknown.is_empty() {
            let vmids = joined(unknown.iter().take(10).map(|row| row.vmid()), ", ");
            let more = if unknown.len() > 10 { ", ..." } else { "" };
            let subject =
                format!("{} with no recent backup in sight ({vmids}{more})", counted(unknown.len(), "guest"));
            survey.missed(Check::Backups, subject, self.coverage.blind_spots(&unknown).join(" "));
        }
    }

    /// Where the operator wants the guest's backups: where its job writes, else where its last one lies, else where
    /// all jobs write.
    fn usual_storage(&self, row: &GuestRow) -> Option<&str> {
        let jobs = self.jobs.as_deref().unwrap_or_default();
        let verdict = self.coverage.of(row);
        let last = verdict.newest.or(verdict.rejected.map(|(backup, _)| backup));
        let common =
            jobs.first().map(Job::storage).filter(|first| jobs.iter().all(|job| job.storage() == *first));
        let of_its_job = jobs.iter().find(|job| job.covers(row) == Some(true)).map(Job::storage);
        of_its_job.or(last.and_then(|backup| backup.volid.split(':').next())).or(common)
    }

    fn check_job(&self, survey: &Survey, job: &Job) {
        let subject = format!("job {}", job.row.text("id"));
        let id = job.storage();
        let Some(storages) = self.coverage.archive.storages.as_ref() else { return };
        if job.row.get("dumpdir").is_some() {
            return;
        }
        let Some(storage) = storages.iter().find(|storage| storage["storage"] == id) else {
            if survey.rights.holds_below("/storage", "Datastore.Audit") {
                survey.found(NO_TARGET, subject, format!("storage {id} does not exist"));
            }
            return;
        };
        if storage.flag("disable") {
            survey.found(NO_TARGET, subject, format!("storage {id} is disabled"));
        } else if !storage.lists("content", "backup") {
            survey.found(NO_TARGET, subject, format!("storage {id} takes no backups"));
        } else if !matches!(Retention::of(&job.row, storage), Some(Retention::Prunes(_))) {
            survey.found(KEEPS_ALL, subject, format!("it removes no older backup from storage {id}"));
        }
    }
}
