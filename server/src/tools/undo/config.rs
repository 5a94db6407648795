//! Undoing an edit of a guest's config.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;

use super::{
    Reversal, STILL_RUNNING, Undoable,
    calls::edit_config,
    outages, state_at, state_before, unreadable,
    values::{changed_by_another, check_no_mask, contradicts, differs, needs_secret},
};
use crate::{
    engine::{Progress, UndoCalls, Watched},
    pve::{
        AttachedVolume, PropertyString, attached_volumes,
        operations::{ConfigEdit, Write, allocates},
        split_list,
        volumes::is_volume_key,
    },
    tools::{
        common::{ContentFilter, key_stem, prelude::*},
        config::{erase_unused_disk, needs_root},
    },
};

/// What an edit asked for, and what it met.
struct Sent {
    guest: Guest,
    /// Every key that it names.
    keys: BTreeSet<String>,
    set: BTreeMap<String, String>,
    unset: BTreeSet<String>,
    /// The keys at which it asks for a new volume, each with the storage.
    allocations: BTreeMap<String, StorageId>,
    /// The config, with its pending changes merged in.
    before: Value,
}

pub(super) async fn restore(pve: &Reader, write: &Write, edit: &ConfigEdit) -> Undoable<Reversal> {
    let drives = attached_volumes(&edit.set.iter().cloned().collect());
    let (new, existing): (Vec<_>, Vec<_>) = drives.iter().partition(|drive| allocates(&drive.volid));
    let sent = Sent {
        guest: edit.guest.clone(),
        keys: edit.keys().cloned().collect(),
        set: edit.set.iter().cloned().collect(),
        unset: edit.unset.iter().cloned().collect(),
        allocations: new.iter().map(|drive| (drive.key.clone(), drive.volid.storage())).collect(),
        before: state_before(pve, edit.guest.at(&["config"])).await?,
    };
    sent.check_old_values(write)?;
    sent.check_drives(pve, &drives).await?;

    let known: BTreeSet<_> = attached_volumes(&sent.before).into_iter().map(|volume| volume.volid).collect();
    let adopted = existing.into_iter().map(|drive| &drive.volid).filter(|volid| {
        volid.file_content().is_none() && volid.owner() == Some(edit.guest.vmid) && !known.contains(*volid)
    });
    let omits = adopted
        .map(|volid| format!("{volid} stays in the config as an unused disk, since it existed before."));
    let reversal =
        Reversal::new(move |pve, outcome| async move { sent.undo(pve, outcome.progress).await }.boxed());
    // Proxmox writes a VM's config key by key, so it may apply some keys of an edit although it rejects another.
    Ok(reversal.omitting(omits).also_after(edit.guest.kind.pick(Progress::RequestFailed, Progress::Partial)))
}

impl Sent {
    /// Fails if this server could not send the old value of a key.
    fn check_old_values(&self, write: &Write) -> Undoable<()> {
        let mut old = Vec::new();
        for (key, value) in self.keys.iter().filter_map(|key| Some((key, self.before.get(key)?))) {
            if write.request.method.is_secret_param(key) {
                return Err(needs_secret(key));
            }
            check_no_mask(key, value)?;
            old.push((key.clone(), self.before.text(key).to_owned()));
        }
        let edited = merged(self.before.clone(), json!(self.set));
        needs_root(self.guest.kind, &old, &edited).map_or(Ok(()), Err)
    }

    /// Fails on the edits of drives that Proxmox would not let a second edit take back.
    async fn check_drives(&self, pve: &Reader, new: &[AttachedVolume]) -> Undoable<()> {
        let guest = &self.guest;
        let mut old = attached_volumes(&self.before);
        old.retain(|drive| self.keys.contains(&drive.key));
        let is_in = |drive: &AttachedVolume, drives: &[AttachedVolume]| {
            drives.iter().any(|other| other.key == drive.key && other.volid == drive.volid)
        };
        if let Some(drive) = old.iter().find(|drive| drive.volid.is_cloud_init() && !is_in(drive, new)) {
            let (key, storage) = (&drive.key, drive.volid.storage());
            return Err(format!(
                "Proxmox erases a cloud-init drive. Setting `{key}` to {storage}:cloudinit makes a new one."
            ));
        }
        let attaches_cloud_init = |drive: &&AttachedVolume| {
            drive.volid.is_cloud_init() && !allocates(&drive.volid) && !is_in(drive, &old)
        };
        if let Some(drive) = new.iter().find(attaches_cloud_init) {
            return Err(format!(
                "Detaching {} again would erase it, as it is a cloud-init drive.",
                drive.volid
            ));
        }
        let is_protected =
            self.before.flag("protection") || self.set.get("protection").is_some_and(|on| on != "0");
        if let Some(key) = self.set.keys().find(|key| is_volume_key(key) && self.before.get(*key).is_none()) {
            if is_protected {
                return Err(format!("Proxmox does not remove {key} again while the guest has `protection`."));
            }
            if guest.kind == GuestKind::Lxc
                && state_before(pve, guest.at(&["status", "current"])).await?["status"] != "stopped"
            {
                return Err(format!(
                    "Proxmox mounts {key} in the running container, and unmounts it only at a stop."
                ));
            }
        }
        for drive in &old {
            let consequence = format!("{} cannot be set back", drive.key);
            outages::check_storage(pve, &drive.volid.storage(), Some(&guest.node), &consequence).await?;
        }
        if guest.kind == GuestKind::Qemu {
            let config = pve.model().config(guest).await.map_err(unreadable)?;
            if let Some(key) = config.forced_deletions.iter().find(|key| self.keys.contains(*key)) {
                return Err(format!(
                    "It withdraws the forced deletion of {key}, which no tool queues again."
                ));
            }
        }
        outages::check_new_disks(pve, guest, Some(self.allocations.values().cloned().collect())).await
    }

    async fn undo(self, pve: &Reader, progress: Progress) -> Undoable<UndoCalls> {
        let after = state_at(pve, self.guest.at(&["config"])).await?;
        if !after.is_object() {
            return Err(format!("The config of {} cannot be read back.", self.guest));
        }
        let changed = self.keys.iter().map(String::as_str).filter(|key| differs(key, &self.before, &after));
        let (mut keys, overwritten): (Vec<_>, Vec<_>) =
            changed.partition(|key| self.left_as_sent(key, &after));
        let is_importing = self.allocations.keys().any(|key| !differs(key, &self.before, &after));
        if progress == Progress::Submitted && (keys.is_empty() || is_importing) {
            return Err(STILL_RUNNING.to_owned());
        }
        let mut undo =
            UndoCalls { calls: Vec::new(), omits: overwritten.into_iter().map(changed_by_another).collect() };
        if keys.is_empty() {
            return Ok(undo);
        }
        keys.extend(self.changed_along(&after));
        let (set, unset): (Vec<&str>, Vec<_>) = keys.iter().partition(|key| self.before.get(**key).is_some());
        let set: Option<Value> =
            (!set.is_empty()).then(|| set.into_iter().map(|key| (key, self.before[key].clone())).collect());
        let guard = Watched::at(self.guest.at(&["config"])).keys(&keys).expecting(&after);
        let changes = json!({ "set": set, "unset": (!unset.is_empty()).then_some(unset) });
        undo.calls.push(edit_config(&self.guest, changes, guard));

        // That call leaves each new disk as an unused one, which loses nothing. Further calls erase them.
        for disk in attached_volumes(&after).into_iter().filter(|disk| keys.contains(&disk.key.as_str())) {
            if !self.allocations.contains_key(&disk.key)
                || allocates(&disk.volid)
                || disk.volid.is_cloud_init()
            {
                continue;
            }
            let filter = ContentFilter { content: None, vmid: Some(self.guest.vmid) };
            let listed =
                filter.read::<Value>(pve, &self.guest.node, &disk.volid.storage()).await.unwrap_or_default();
            match listed.iter().find(|row| row["volid"] == *disk.volid) {
                Some(row) => undo.calls.push(erase_unused_disk(&self.guest, &disk.volid, row)),
                None => undo
                    .omits
                    .push(format!("{} stays as an unused disk: its storage does not list it.", disk.volid)),
            }
        }
        Ok(undo)
    }

    /// Whether the key's new value is this edit's work.
    fn left_as_sent(&self, key: &str, after: &Value) -> bool {
        let volume_in =
            |config: &Value| attached_volumes(&json!({ key: config[key] })).pop().map(|disk| disk.volid);
        match (self.set.get(key), self.allocations.get(key)) {
            (_, Some(storage)) => {
                volume_in(after).is_some_and(|volid| self.has_allocated(&volid, storage, after))
            }
            // Proxmox makes up an id when it is sent a 1.
            (Some(sent), None) => key == "vmgenid" || !contradicts(sent, &after[key]),
            (None, None) => !self.unset.contains(key) || after[key].is_null(),
        }
    }

    /// A disk that someone put in the place of the new one would have left that as an unused disk.
    fn has_allocated(&self, volid: &Volid, storage: &StorageId, after: &Value) -> bool {
        let old: BTreeSet<_> =
            attached_volumes(&self.before).into_iter().map(|volume| volume.volid).collect();
        let was_displaced = attached_volumes(after)
            .iter()
            .any(|volume| volume.key.starts_with("unused") && !old.contains(&volume.volid));
        volid.storage() == *storage
            && volid.owner().is_none_or(|owner| owner == self.guest.vmid)
            && !old.contains(volid)
            && !was_displaced
    }

    /// The keys that Proxmox itself has changed because of this edit.
    fn changed_along(&self, after: &Value) -> Vec<&'static str> {
        // It adds devices to the boot order and removes them from it, and leaves the others in their order.
        let other_devices = |config: &Value| -> Vec<String> {
            let boot = PropertyString::parse(config.text("boot"));
            let order = split_list(boot.get("order").unwrap_or_default());
            order.filter(|device| !self.keys.contains(*device)).map(str::to_owned).collect()
        };
        let edits_device = self
            .keys
            .iter()
            .any(|key| is_volume_key(key) || ["net", "hostpci", "usb"].contains(&key_stem(key)));
        let candidates = [
            ("boot", edits_device && other_devices(&self.before) == other_devices(after)),
            // It pins the machine's version for Windows.
            ("machine", self.keys.contains("ostype")),
        ];
        let along = candidates.into_iter().filter(|(_, follows)| *follows).map(|(key, _)| key);
        along.filter(|key| !self.keys.contains(*key) && differs(key, &self.before, after)).collect()
    }
}
