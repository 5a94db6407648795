//! Whether a scheduled job backs a guest up. Proxmox's own list of uncovered guests counts disabled jobs as cover.

use std::collections::BTreeSet;

use crate::{
    pve::{Rights, split_list},
    tools::common::{GuestRow, prelude::*},
};

pub(crate) struct Job {
    /// Its row in `/cluster/backup`.
    pub row: Value,
    listed: BTreeSet<Vmid>,
    excluded: BTreeSet<Vmid>,
    sees_pool: bool,
}

pub(crate) async fn enabled(pve: &Reader, rights: &Rights) -> Result<Vec<Job>> {
    let mut jobs = all(pve, rights).await?;
    jobs.retain(Job::is_enabled);
    Ok(jobs)
}

pub(crate) async fn all(pve: &Reader, rights: &Rights) -> Result<Vec<Job>> {
    Ok(pve.model().backup_jobs().await?.iter().map(|row| Job::new(row.clone(), rights)).collect())
}

/// `None` when that rests on a pool whose members the token cannot see.
pub(super) fn cover(jobs: &[Job], guest: &GuestRow) -> Option<bool> {
    let answers = || jobs.iter().map(|job| job.covers(guest));
    match answers().any(|answer| answer == Some(true)) {
        true => Some(true),
        false => answers().all(|answer| answer.is_some()).then_some(false),
    }
}

impl Job {
    pub(crate) fn new(row: Value, rights: &Rights) -> Self {
        Self {
            listed: vmids(&row["vmid"]),
            excluded: vmids(&row["exclude"]),
            sees_pool: rights.holds(&format!("/pool/{}", row.text("pool")), "Pool.Audit")
                || rights.holds_below("/pool", "Pool.Audit"),
            row,
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.row["enabled"].is_null() || self.row.flag("enabled")
    }

    /// Whether it is for all guests, but names this one as an exception.
    pub(crate) fn excludes(&self, guest: &GuestRow) -> bool {
        self.excluded.contains(&guest.vmid())
    }

    /// Whether it selects the guest, enabled or not.
    pub(crate) fn covers(&self, guest: &GuestRow) -> Option<bool> {
        let vmid = guest.vmid();
        if self.row.get("node").is_some_and(|node| node != guest.node()) {
            return Some(false);
        }
        match self.row.get("pool") {
            // A job leaves out the pools nested in its own.
            Some(pool) => (self.sees_pool || !guest.pool.is_empty()).then(|| *pool == guest.pool),
            None => {
                Some(self.listed.contains(&vmid) || (self.row.flag("all") && !self.excluded.contains(&vmid)))
            }
        }
    }

    /// Without one, vzdump writes to `local`.
    pub(crate) fn storage(&self) -> &str {
        self.row["storage"].as_str().unwrap_or("local")
    }
}

/// A list of one id can arrive as a number.
fn vmids(list: &Value) -> BTreeSet<Vmid> {
    split_list(list.to_string().trim_matches('"')).filter_map(|vmid| vmid.parse().ok()).collect()
}
