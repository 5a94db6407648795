//! Whether a guest counts as backed up.

use itertools::Itertools;
use tokio::time::Instant;

use super::{
    archive::{Among, Archive, Backup, Flaw},
    creation::{BackedUp, Creations},
    jobs,
};
use crate::{
    pve::Rights,
    tools::common::{GuestRow, prelude::*, span},
};

pub(super) const DAY: f64 = 86_400.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cover {
    Missing,
    TooOld,
    Unknown,
    Recent,
}

pub(crate) struct Verdict<'a> {
    pub cover: Cover,
    /// The newest backup that counts.
    pub newest: Option<&'a Backup>,
    /// A newer one that does not.
    pub rejected: Option<(&'a Backup, Flaw)>,
}

impl Verdict<'_> {
    /// Why a backup that is there does not count.
    pub(crate) fn reason(&self, now: i64) -> Option<String> {
        let (backup, flaw) = self.rejected?;
        let flaw = match flaw {
            Flaw::FailedVerification => "failed its verification",
            Flaw::Unfinished => "is unfinished",
            Flaw::EarlierGuest => "is of an earlier guest with this id",
            Flaw::NoDisk => "is too small to hold a disk",
            Flaw::KeyMissing => "is encrypted with a key that its storage lacks",
        };
        Some(format!("{}, {} old, {flaw}", backup.volid, span(now - backup.time)))
    }
}

/// The bounds of one look at the backups.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub now: i64,
    pub max_age_days: f64,
    pub most_configs: usize,
    pub deadline: Instant,
}

pub(crate) struct Coverage {
    pub archive: Archive,
    creations: Creations,
    bounds: Bounds,
}

impl Coverage {
    pub(crate) async fn read(pve: &Reader, rights: &Rights, guests: &[GuestRow], bounds: Bounds) -> Self {
        Self::read_among(pve, rights, guests, bounds, Among::default()).await
    }

    pub(crate) async fn read_among(
        pve: &Reader,
        rights: &Rights,
        guests: &[GuestRow],
        bounds: Bounds,
        among: Among,
    ) -> Self {
        let read_jobs = async {
            let may_read = rights.holds("/", "Sys.Audit");
            if may_read { pve.within(bounds.deadline, jobs::enabled(pve, rights)).await?.ok() } else { None }
        };
        let (archive, jobs) =
            tokio::join!(Archive::read(pve, rights, guests, among, bounds.deadline), read_jobs);
        let mut backed_up = Vec::new();
        for row in guests.iter().filter(|row| !row.is_template) {
            if let Some(backup) = archive.newest(row, false) {
                let has_run_since = row.uptime > 0 && bounds.now.saturating_sub(row.uptime) < backup.time;
                let is_in_a_job = jobs.as_ref().is_some_and(|jobs| jobs::cover(jobs, row) == Some(true));
                let strange = (!is_in_a_job && has_other_notes(backup, row)).then_some(backup);
                backed_up.push(BackedUp { row, backup_time: backup.time, has_run_since, strange });
            }
        }
        let creations =
            Creations::read(pve, rights, &archive.nodes, backed_up, bounds.most_configs, bounds.deadline)
                .await;
        Self { archive, creations, bounds }
    }

    pub(crate) fn of(&self, row: &GuestRow) -> Verdict<'_> {
        let is_own = |backup: &&Backup| self.creations.of(row.vmid()).is_none_or(|made| made <= backup.time);
        let sound = self.archive.newest(row, false);
        let newest = sound.filter(is_own);
        let flawed = self.archive.newest(row, true).and_then(|backup| Some((backup, backup.flaw?)));
        let rejected = flawed
            .filter(|(flawed, _)| sound.is_none_or(|sound| sound.time < flawed.time))
            .or(sound.filter(|_| newest.is_none()).map(|backup| (backup, Flaw::EarlierGuest)));
        let Bounds { now, max_age_days, .. } = self.bounds;
        let cover = match newest {
            Some(backup) if now.saturating_sub(backup.time) as f64 <= max_age_days * DAY => {
                if self.creations.why_unknown(row.vmid()).is_some() { Cover::Unknown } else { Cover::Recent }
            }
            _ if self.archive.may_hide_backups_of(row) => Cover::Unknown,
            Some(_) => Cover::TooOld,
            None => Cover::Missing,
        };
        Verdict { cover, newest, rejected }
    }

    /// Why it is not known whether these guests have a recent backup.
    pub(crate) fn blind_spots(&self, guests: &[&GuestRow]) -> Vec<String> {
        let of_creation = guests.iter().filter_map(|row| self.creations.why_unknown(row.vmid())).unique();
        self.archive.blind_spots(guests).into_iter().chain(of_creation.cloned()).collect()
    }
}

/// Proxmox puts the guest's name into a backup's notes, unless it is told otherwise.
fn has_other_notes(backup: &Backup, row: &GuestRow) -> bool {
    let notes = backup.notes.to_lowercase();
    !notes.is_empty() && row.name.as_ref().is_some_and(|name| !notes.contains(&name.to_lowercase()))
}
