//! Handing a disk to another guest, or to another key of a container. The volume is renamed, not copied.

use super::edit::boot_order;
use super::rights::Rights;
use crate::api::Call;
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{Disk, GuestRef, Kind, disks};
use crate::state::volumes::Volid;

struct Reassignment {
    source: GuestRef,
    target: GuestRef,
    key: String,
    target_key: String,
    digest: Option<String>,
    target_digest: Option<String>,
}

/// `key` is the disk's key in the guest of the request.
pub(super) fn reassign(state: &mut State, call: &Call, key: &str) -> ApiResult {
    let source = call.guest();
    let change = Reassignment {
        target: GuestRef { vmid: call.number("target-vmid").unwrap_or_default(), ..source.clone() },
        key: key.into(),
        target_key: call.text(source.kind.pick("target-disk", "target-volume")).unwrap_or(key).into(),
        digest: call.get("digest").cloned(),
        target_digest: call.get("target-digest").cloned(),
        source,
    };
    let Reassignment { source, target, target_key, .. } = &change;
    state.require(&call.who, &target.acl_path(), "VM.Config.Disk")?;
    if source.kind == Kind::Qemu && source.vmid == target.vmid {
        return Err(ApiError::parameter(
            "target-vmid",
            "must be different than source VMID to reassign disk",
        ));
    }
    let disk = change.check(state)?;
    Rights::new(state, call, source).fill_storage(Volid(&disk.volume).storage())?;
    let id = format!("{}-{key}>{}-{target_key}", source.vmid, target.vmid);
    let worker = call.worker(source.kind.pick("qmmove", "move_volume"), id);
    Ok(state.spawn(worker, move |state, _| change.apply(state)).into())
}

fn is_unused(key: &str) -> bool {
    key.starts_with("unused")
}

impl Reassignment {
    /// Runs at once, and again in the task. Gives the disk.
    fn check(&self, state: &State) -> ApiResult<Disk> {
        let Self { source, target, key, target_key, .. } = self;
        let (kind, guest_word) = (source.kind, source.kind.pick("VM", "container"));
        if kind == Kind::Lxc {
            ensure!(key != "rootfs" && target_key != "rootfs", "Cannot move to/from 'rootfs'");
            ensure!(
                !is_unused(key) || is_unused(target_key),
                "Moving an unused volume to a used one is not possible"
            );
        }
        let node_of = |at: &GuestRef, role: &str| {
            let found = state.locate(at.vmid).map(|found| found.node);
            found.ok_or_else(|| ApiError::failed(format!("could not find {role}{at}")))
        };
        let (here, there) = (node_of(source, "")?, node_of(target, kind.pick("target ", ""))?);
        ensure!(here == there, "Both {guest_word}s need to be on the same node ({here} != {there})");
        let (from, to) = (state.guest(source)?, state.guest(target)?);
        from.check_unlocked(kind)?;
        to.check_unlocked(kind)?;
        ensure!(
            !from.is_template() && !to.is_template(),
            "Can't move {}",
            kind.pick("disks from or to template VMs", "volumes from or to template CT")
        );
        for (at, guest, digest) in [(source, from, &self.digest), (target, to, &self.target_digest)] {
            ensure!(
                digest.as_ref().is_none_or(|digest| *digest == guest.digest()),
                "{} {}: detected modified configuration - file changed by other user? Try again.",
                kind.pick("VM", "Container"),
                at.vmid
            );
        }
        let disk = from.config.text(key).map(Disk::parse).ok_or_else(|| {
            let thing = kind.pick("Disk", "volume");
            ApiError::failed(format!("{thing} '{key}' for {guest_word} '{}' does not exist", source.vmid))
        })?;
        let thing = kind.pick("disk", "volume");
        ensure!(
            !to.config.contains_key(target_key),
            "Target {thing} key '{target_key}' is already in use for {guest_word} '{}'",
            target.vmid
        );
        ensure!(!disk.is_cdrom(), "CD drive contents can't be moved to another VM");
        let volid = Volid(&disk.volume);
        ensure!(disk.storage().is_some(), "Volume '{}' not managed by PVE", volid.0);
        let is_attached_twice = kind == Kind::Qemu
            && disks(&from.config).any(|(other, own)| other != key && own.volume == volid.0);
        ensure!(
            !from.has_snapshot_of(volid.0) && !is_attached_twice,
            "{} used by a snapshot to another {guest_word}",
            kind.pick("Can't move disk", "Cannot move volume")
        );
        let plugin = state.storage_config(volid.storage())?.plugin.as_str();
        ensure!(
            !volid.is_base() && !matches!(plugin, "iscsi" | "iscsidirect" | "zfs"),
            "Storage does not support moving of this disk to another {guest_word}"
        );
        ensure!(
            !from.is_running() || is_unused(key),
            "Cannot move {}",
            kind.pick(
                "disk to another VM while the source VM is running - detach first",
                "in-use volume while the source CT is running - detach or shutdown first"
            )
        );
        ensure!(
            plugin == "zfspool" || state.replication_of(target.vmid).next().is_none(),
            "Cannot move {thing} to a replicated {guest_word}. Storage does not support replication!"
        );
        Ok(disk)
    }

    fn apply(&self, state: &mut State) -> ApiResult<()> {
        let mut disk = self.check(state)?;
        state.check_quorum()?;
        disk.volume = self.rename(state, &disk.volume)?;

        let config = &mut state.guest_mut(&self.source)?.config;
        config.remove(&self.key);
        let mut order = boot_order(config.text("boot").unwrap_or_default());
        if order.contains(&self.key) {
            order.retain(|device| *device != self.key);
            config.set(
                "boot",
                if order.is_empty() { " ".into() } else { format!("order={}", order.join(";")) },
            );
        }

        let guest = state.guest_mut(&self.target)?;
        if is_unused(&self.target_key) {
            guest.config.set(&self.target_key, disk.volume);
            return Ok(());
        }
        // The target gets it by an ordinary edit, which also applies whatever else was pending.
        guest.pending.set(&self.target_key, disk);
        if !guest.is_running() {
            return state.apply_pending(&self.target);
        }
        let failures = state.hot_plug(&self.target)?;
        if failures.is_empty() { Ok(()) } else { Err(ApiError::parameters(failures)) }
    }

    /// Gives the volume the target's next free name. A linked clone's disk keeps its base.
    fn rename(&self, state: &mut State, old: &str) -> ApiResult<String> {
        let (volid, node) = (Volid(old), self.source.node.as_str());
        state.existing_volume(node, old)?;
        let format = Some(volid.format()).filter(|format| *format != "subvol");
        let free = state.free_disk_id(&self.target, volid.storage(), format)?;
        let new = volid.base().map_or_else(|| free.clone(), |base| format!("{base}/{}", Volid(&free).name()));
        let place = state.place(node, old);
        state.volumes.relocate((place, old), (place, &new));
        Ok(new)
    }
}
