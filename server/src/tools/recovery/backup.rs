//! Choosing the backup: the newest one that `proxmox_backup_coverage` would count.

use std::time::Duration;

use tokio::time::Instant;

use crate::tools::{
    backups::coverage::{Among, Bounds, Cover, Coverage},
    common::{GuestRow, prelude::*},
};

/// A storage that is down can take minutes to fail.
const LONGEST_SEARCH: Duration = Duration::from_secs(120);

pub(super) struct Backups {
    coverage: Coverage,
    now: i64,
}

#[derive(Clone)]
pub(super) struct Backup {
    pub volid: Volid,
    pub time: i64,
    age: i64,
    /// The only node that has it, unless its storage is shared.
    pub node: Option<NodeName>,
    /// Why a newer backup was not taken.
    passed_over: Option<String>,
}

impl Backups {
    pub(super) async fn read(pve: &Reader, guests: &[GuestRow], among: Among) -> Result<Self> {
        let (rights, now) = tokio::try_join!(pve.rights(), pve.now())?;
        let deadline = Instant::now() + LONGEST_SEARCH;
        let bounds = Bounds { now, max_age_days: f64::INFINITY, most_configs: usize::MAX, deadline };
        Ok(Self { coverage: Box::pin(Coverage::read_among(pve, &rights, guests, bounds, among)).await, now })
    }

    /// `None` if the guest has no backup at all. Fails if it has only flawed ones, or if that cannot be told.
    pub(super) fn newest_sound(&self, pve: &Reader, guest: &GuestRow) -> Result<Option<Backup>> {
        let verdict = self.coverage.of(guest);
        let (passed_over, unseen) = (verdict.reason(self.now), self.coverage.blind_spots(&[guest]).join(" "));
        match (verdict.newest, passed_over) {
            _ if verdict.cover == Cover::Unknown => {
                Err(Error::blocked(format!("No backup is known to be a sound one of this guest. {unseen}")))
            }
            (None, Some(flaw)) => Err(Error::blocked(format!("It has no sound backup: {flaw}."))),
            (None, None) => Ok(None),
            (Some(backup), passed_over) => {
                if !unseen.is_empty() {
                    pve.warn(format!("A newer backup may have gone unseen. {unseen}"));
                }
                let (volid, time, node) = (backup.volid.parse()?, backup.time, backup.node.clone());
                Ok(Some(Backup { volid, time, age: self.now - time, node, passed_over }))
            }
        }
    }

    /// For a search that was for one backup alone. The caller has named it, so a doubt about it is only a warning.
    pub(super) fn named(&self, pve: &Reader, guest: &GuestRow) -> Result<Backup> {
        let verdict = self.coverage.of(guest);
        let doubts = self.coverage.blind_spots(&[guest]).join(" ");
        let Some(backup) = verdict.newest.or(verdict.rejected.map(|(backup, _)| backup)) else {
            let message = format!(
                "`backup`: {} has no such backup. proxmox_list_backups lists them. {doubts}",
                guest.guest
            );
            return Err(Error::input(message.trim_end()));
        };
        if let Some(flaw) = verdict.reason(self.now) {
            pve.warn(format!("The backup that was named does not count as sound: {flaw}."));
        }
        let (volid, time, node) = (backup.volid.parse()?, backup.time, backup.node.clone());
        Ok(Backup { volid, time, age: self.now - time, node, passed_over: None })
    }
}

impl Backup {
    /// For a reply.
    pub(super) fn keys(&self) -> Value {
        let hours = (self.age as f64 / 360.0).round() / 10.0;
        let mut keys = json!({ "backup": self.volid, "backup_age_hours": hours });
        if let Some(reason) = &self.passed_over {
            keys["passed_over"] = json!(reason);
        }
        keys
    }
}
