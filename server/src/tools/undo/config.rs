//! Undoing an edit of a guest's config.

use std::collections::BTreeSet;

use super::{
    Outages, Subject, Undoable, Write, call, changed_keys, guests, keys, needs_secret, outages, state_before,
    unreadable,
};
use crate::{
    engine::{Guard, Progress, ToolCall, Watched},
    pve::{AttachedVolume, attached_volumes, secrets::is_secret_name, volumes::is_volume_key},
    tools::{
        common::prelude::*,
        config::{UpdateContainerConfig, UpdateVmConfig},
    },
};

/// Proxmox keeps these by itself, and takes them from no token.
const KEPT_BY_PROXMOX: [&str; 4] = ["lock", "lxc", "meta", "parent"];

pub(super) async fn edited(pve: &Reader, write: &Write, outages: &Outages) -> Undoable<Subject> {
    let guest = guests::guest_of(write, "vmid")?;
    let before = state_before(pve, guest.at(&["config"])).await?;
    if let Some(secret) = write.sent_secret().filter(|name| before.get(name).is_some()) {
        return Err(needs_secret(secret));
    }
    check_drives(pve, write, &guest, &before, outages).await?;
    Ok(Subject::reading(guest.at(&["config"]), move |after, progress| {
        if after.is_null() || (progress == Progress::Submitted && changed_keys(&before, &after).is_empty()) {
            return Err(guests::STILL_RUNNING.to_owned());
        }
        Ok(calls(&guest, &before, &after))
    }))
}

/// The edits of drives that Proxmox would not let a second edit take back.
async fn check_drives(
    pve: &Reader,
    write: &Write,
    guest: &Guest,
    before: &Value,
    outages: &Outages,
) -> Undoable<()> {
    let sent: Value = write.endpoint.params().iter().cloned().collect();
    let lists = |param, key: &str| write.request.items(param).any(|named| named == key);
    let is_edited = |key: &str| {
        sent.get(key).is_some() || ["delete", "idlist", "revert"].iter().any(|param| lists(param, key))
    };
    let [old, new] = [before, &sent].map(attached_volumes);
    let is_in = |drive: &AttachedVolume, drives: &[AttachedVolume]| {
        drives.iter().any(|other| other.key == drive.key && other.volid == drive.volid)
    };
    if let Some(drive) =
        old.iter().find(|drive| drive.volid.is_cloud_init() && is_edited(&drive.key) && !is_in(drive, &new))
    {
        let (key, storage) = (&drive.key, drive.volid.storage());
        return Err(format!(
            "Proxmox erases a cloud-init drive. Setting `{key}` to {storage}:cloudinit makes a new one."
        ));
    }
    if let Some(drive) = new.iter().find(|drive| drive.volid.contains("-cloudinit") && !is_in(drive, &old)) {
        return Err(format!("Detaching {} again would erase it, as it is a cloud-init drive.", drive.volid));
    }
    let added = keys(&sent).find(|key| is_volume_key(key) && before.get(key).is_none());
    if let Some(key) = added.filter(|_| before.flag("protection") || sent.flag("protection")) {
        return Err(format!("Proxmox does not remove {key} again while the guest has `protection`."));
    }
    for drive in old.iter().filter(|drive| is_edited(&drive.key)) {
        let consequence = format!("{} cannot be set back", drive.key);
        outages.check_storage(pve, &drive.volid.storage(), Some(&guest.node), &consequence).await?;
    }
    if guest.kind == GuestKind::Qemu {
        let config = pve.config_of(guest).await.map_err(unreadable)?;
        if let Some(key) = config.forced_deletions.iter().find(|key| is_edited(key)) {
            return Err(format!("It withdraws the forced deletion of {key}, which no tool queues again."));
        }
    }
    outages::check_new_disks(pve, Some(write.storages_of_new_disks())).await
}

fn calls(guest: &Guest, before: &Value, after: &Value) -> Vec<ToolCall> {
    let watched =
        |keys: &[&str], state: &Value| Watched::at(guest.at(&["config"])).keys(keys).expecting(state);
    // Attaching a volume takes it off the unused ones, and detaching it puts it there.
    let mut keys = changed_keys(before, after);
    keys.retain(|key| !key.starts_with("unused") && !KEPT_BY_PROXMOX.contains(key));
    if keys.is_empty() {
        return Vec::new();
    }
    let (unset, set): (Vec<&str>, Vec<_>) =
        keys.iter().partition(|key| before.get(**key).is_none() || is_secret_name(key));
    let set: Value = set.into_iter().map(|key| (key, before[key].clone())).collect();
    let arguments =
        json!({ "set": (set != json!({})).then_some(set), "unset": (!unset.is_empty()).then_some(unset) });
    let mut calls = vec![edit(guest, arguments, watched(&keys, after))];

    // A disk that the edit made is left as the first free `unusedN` by that call, so a second one erases it.
    let old: BTreeSet<_> = attached_volumes(before).into_iter().map(|volume| volume.volid).collect();
    let is_new = |volid: &Volid| {
        !old.contains(volid) && volid.owner() == Some(guest.vmid) && !volid.contains("cloudinit")
    };
    let made = attached_volumes(after).into_iter().map(|volume| volume.volid).filter(is_new);
    // A VM first frees the key of the disk that it takes back; a container does so afterwards.
    let is_freed = |key: &String| matches!(guest.kind, GuestKind::Qemu) && after.get(key) != before.get(key);
    let free_keys =
        (0..).map(|index| format!("unused{index}")).filter(|key| after.get(key).is_none() || is_freed(key));
    let unused: Value = free_keys.zip(made).map(|(key, volid)| (key, json!(volid))).collect();
    let unused_keys: Vec<_> = super::keys(&unused).collect();
    if !unused_keys.is_empty() {
        calls.push(edit(guest, json!({ "unset": unused_keys }), watched(&unused_keys, &unused)));
    }
    calls
}

pub(super) fn edit(guest: &Guest, changes: Value, guard: Guard) -> ToolCall {
    let arguments = merged(json!({ "vmid": guest.vmid }), changes);
    match guest.kind {
        GuestKind::Qemu => call::<UpdateVmConfig>(arguments, guard),
        GuestKind::Lxc => call::<UpdateContainerConfig>(arguments, guard),
    }
}
