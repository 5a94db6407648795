//! Undoing a guest's creation. Proxmox destroys a guest with every disk of its id that its config names, so this is
//! offered only when the call has allocated them all.

use std::{collections::BTreeSet, sync::Arc};

use futures::FutureExt;

use super::{
    Reversal, STILL_RUNNING, Undoable,
    access::Grants,
    calls::{call, edit_config, take},
    outages, state_at, state_before, unreadable,
};
use crate::{
    engine::{Guard, Outcome, ToolCall, UndoCalls, Unused, Watched},
    pve::{
        attached_volumes,
        operations::{Goal, Meaning, NewGuest, Origin, Write, allocates},
        volumes_in_use,
    },
    tools::{
        common::{adopted_by_restore, prelude::*},
        provision::{DestroyResource, saved_config},
    },
};

struct Creation {
    guest: Guest,
    /// The keys of the disks that the call allocates.
    disk_keys: BTreeSet<String>,
    starts: bool,
    /// Holds while the ACL entries of the guest's id are those from before.
    acl: Option<Guard>,
}

pub(super) async fn destroy(
    pve: &Reader,
    write: &Write,
    new: &NewGuest,
    later: &[Arc<Write>],
) -> Undoable<Reversal> {
    let guest = &new.guest;
    let (mut disk_keys, mut storages) = disks_of_origin(pve, new).await?;
    for drive in attached_volumes(&new.settings.iter().cloned().collect()) {
        if allocates(&drive.volid) {
            storages.iter_mut().for_each(|storages| storages.push(drive.volid.storage()));
            disk_keys.insert(drive.key);
        } else if pve.model().is_own_disk(guest, &drive.volid).await {
            return Err(would_erase(guest, &drive.volid));
        }
    }
    outages::check_new_disks(pve, guest, storages).await?;
    // Proxmox drops the ACL entries of a guest that it destroys, with or without `purge`.
    let grants = Grants::read(pve, write).await?;
    let starts = later.iter().any(|write| matches!(write.operation.goal(), Some((_, Goal::Running))));
    let creation =
        Creation { guest: guest.clone(), disk_keys, starts: starts || new.starts, acl: grants.guard };
    let reversal = Reversal::new(move |pve, outcome| creation.undo(pve, outcome).boxed());
    Ok(reversal.then(grants.calls))
}

/// The keys of the disks that a new guest gets from its origin, and their storages. A backup's are not known.
async fn disks_of_origin(
    pve: &Reader,
    new: &NewGuest,
) -> Undoable<(BTreeSet<String>, Option<Vec<StorageId>>)> {
    let (config, mut storages) = match &new.origin {
        Origin::Blank => (Value::Null, Some(Vec::new())),
        Origin::Copy { source, snapshot } => {
            let read =
                source.at(&["config"]).with("snapshot", snapshot).with_flag("current", snapshot.is_none());
            let config = state_before(pve, read).await?;
            let disks =
                volumes_in_use(&config).into_iter().filter(|disk| disk.volid.file_content().is_none());
            (config, Some(disks.map(|disk| disk.volid.storage()).collect()))
        }
        Origin::Backup { archive } => {
            // If the storages cannot be listed, an adopted disk still shows in the config afterwards.
            if let Some(leftover) = adopted_by_restore(pve, &new.guest).await.unwrap_or_default().first() {
                return Err(would_erase(&new.guest, leftover));
            }
            (saved_config(pve, &new.guest.node, archive).await.map_err(unreadable)?, None)
        }
    };
    if let Some(storage) = &new.storage {
        storages = Some(vec![storage.clone()]);
    }
    let keys = volumes_in_use(&config).into_iter().map(|disk| disk.key);
    Ok((keys.chain((new.guest.kind == GuestKind::Lxc).then(|| "rootfs".to_owned())).collect(), storages))
}

fn would_erase(guest: &Guest, volid: &Volid) -> String {
    format!("Destroying {guest} would also erase {volid}, which this call does not make.")
}

impl Creation {
    async fn undo(self, pve: &Reader, outcome: Outcome) -> Undoable<UndoCalls> {
        let guest = &self.guest;
        let config = state_at(pve, guest.at(&["config"])).await?;
        let task = outcome.last_task.filter(|_| config.is_object() && config.get("lock").is_none());
        let task = task.ok_or(STILL_RUNNING)?;
        for volume in attached_volumes(&config) {
            if !self.disk_keys.contains(&volume.key) && pve.model().is_own_disk(guest, &volume.volid).await {
                return Err(would_erase(guest, &volume.volid));
            }
        }
        let unused = Unused::guard(guest, &task, self.starts);
        calls_to_destroy(pve, guest, config, unused, self.acl, self.starts).await.map(UndoCalls::from)
    }
}

/// The calls hold while the guest has this `config` and its present firewall rules, and while the two guards hold.
pub(super) async fn calls_to_destroy(
    pve: &Reader,
    guest: &Guest,
    mut config: Value,
    unused: Guard,
    acl: Option<Guard>,
    is_running: bool,
) -> Undoable<Vec<ToolCall>> {
    let (config_path, rules_path) = (guest.at(&["config"]), guest.at(&["firewall", "rules"]));
    let rules = Watched::at(rules_path.clone()).expecting(&state_at(pve, rules_path).await?);
    let untouched = unused.and(rules).and(acl);
    // The digest covers snapshots and pending changes too.
    let guard = Watched::at(config_path.clone()).keys(["digest"]).expecting(&config).and(untouched.clone());
    // `purge` would also take the id out of jobs that named it before, or that someone has made since.
    let destroy = json!({ "vmid": guest.vmid, "purge": false, "force": is_running, "wait": true });
    if !config.flag("protection") {
        return Ok(vec![call::<DestroyResource>(destroy, guard)]);
    }
    let unprotect = edit_config(guest, json!({ "unset": ["protection"] }), guard);
    take(&mut config, &["protection"]);
    let guard = Watched::at(config_path).expecting(&config).and(untouched);
    Ok(vec![unprotect, call::<DestroyResource>(destroy, guard)])
}
