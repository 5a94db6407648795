//! The backups of guests that are gone.

use std::collections::{BTreeMap, BTreeSet};

use tokio::task::coop::consume_budget;

use super::{Reclaimable, listing::Listed};
use crate::tools::common::{Fix, prelude::*, span};

pub(super) async fn find(pve: &Reader, mut backups: Vec<Listed>, now: i64) -> Result<Vec<Reclaimable>> {
    let guests = pve.model().guests().await?;
    // Someone has marked a protected one to be kept.
    backups.retain(|backup| !backup.is_protected);
    let mut by_guest: BTreeMap<Vmid, Vec<Listed>> = BTreeMap::new();
    for backup in backups {
        if let Some(vmid) = backup.volid.owner().filter(|vmid| guests.with_id(*vmid).is_none()) {
            by_guest.entry(vmid).or_default().push(backup);
        }
    }
    // A guest that is not in the list may only be hidden from the token.
    let unseen: BTreeSet<Vmid> = by_guest.keys().copied().collect();
    let hidden = pve.model().taken_among(&unseen).await;
    let Some(hidden) = pve.or_warn("Whether the guests of some backups still exist", hidden) else {
        return Ok(Vec::new());
    };
    by_guest.retain(|vmid, _| hidden.binary_search(vmid).is_err());
    let mut found = Vec::with_capacity(by_guest.values().map(Vec::len).sum());
    for (vmid, backups) in by_guest {
        consume_budget().await;
        // A VM and a container that had one id are two guests.
        for kind in [GuestKind::Qemu, GuestKind::Lxc] {
            let is_of_kind =
                |backup: &&Listed| backup.volid.backup_of().is_some_and(|(held, _)| held == kind);
            found.extend(of_one_guest(vmid, backups.iter().filter(is_of_kind).collect(), now));
        }
    }
    Ok(found)
}

fn of_one_guest(vmid: Vmid, backups: Vec<&Listed>, now: i64) -> Vec<Reclaimable> {
    let made = |backup: &Listed| backup.ctime;
    // A newer backup on shared storage may be of another cluster's guest, so it does not count.
    let last = backups.iter().filter(|backup| !backup.is_shared).map(|backup| made(backup)).max().flatten();
    let judge = |backup: &Listed| {
        let age = made(backup).map(|made| format!(" It is {} old.", span(now - made))).unwrap_or_default();
        let evidence = format!("This cluster has no guest {vmid}.{age}");
        if backup.is_shared {
            backup.unclaimed(&evidence)
        } else if made(backup).is_none() || made(backup) == last {
            let fix = Fix::default().blocked_by(Some(format!("It is the last backup of guest {vmid}.")));
            backup.item("orphaned_backup", &evidence, fix)
        } else {
            backup.to_delete("orphaned_backup", &format!("{evidence} There is a newer one."))
        }
    };
    backups.into_iter().map(judge).collect()
}
