//! Putting pending config changes in force, and what that does to the disks that they displace.

use std::collections::BTreeMap;

use super::Cluster;
use super::guest::{Disk, Guest, GuestRef, Kind, disks, is_disk_key};
use super::values::{Props, key_stem, sha1_hex, split_list};
use super::volumes::Volid;
use crate::error::{ApiResult, ensure};

impl Cluster {
    /// For a guest that is not running.
    pub fn apply_pending(&mut self, at: &GuestRef) -> ApiResult<()> {
        self.guest(at)?.pending_keys(at.kind).iter().try_for_each(|key| self.apply_change(at, key))
    }

    /// Applies what a running guest can take, and gives the cause of each change that failed, by key.
    pub fn hot_plug(&mut self, at: &GuestRef) -> ApiResult<BTreeMap<String, String>> {
        self.hot_plug_where(at, |_| true)
    }

    /// As `hot_plug`, for some keys. An edit tries only its own, so a change that failed earlier stays pending.
    pub(crate) fn hot_plug_where(
        &mut self,
        at: &GuestRef,
        is_chosen: impl Fn(&str) -> bool,
    ) -> ApiResult<BTreeMap<String, String>> {
        let mut failures = BTreeMap::new();
        for key in self.guest(at)?.pending_keys(at.kind).into_iter().filter(|key| is_chosen(key)) {
            let guest = self.guest(at)?;
            if !at.kind.pick(vm_takes(guest, &key), container_takes(guest, &key)) {
                continue;
            }
            let device = guest.pending.get_key_value(&key).into_iter().collect();
            let outcome = self.check_hardware(at, &device).and_then(|()| self.apply_change(at, &key));
            if let Err(cause) = outcome {
                let context = at.kind.pick("hotplug problem - ".into(), format!("unable to hotplug {key}: "));
                failures.insert(key, format!("{context}{cause}"));
            }
        }
        Ok(failures)
    }

    /// Forgets a pending change. A disk that was made for a VM's change stays, as an unused one.
    pub fn revert_change(&mut self, at: &GuestRef, key: &str) -> ApiResult<()> {
        let guest = self.guest_mut(at)?;
        guest.pending_delete.remove(key);
        guest.pending_erase.remove(key);
        let dropped = guest.pending.remove(key).filter(|_| is_disk_key(key) && at.kind == Kind::Qemu);
        dropped.map_or(Ok(()), |value| self.release_disk(at, &Disk::parse(&value)))
    }

    /// Removes a disk's key and destroys its volume, if that is the guest's own.
    pub fn erase_disk(&mut self, at: &GuestRef, key: &str) -> ApiResult<()> {
        let mut without = self.guest(at)?.clone();
        let disk = Disk::parse(&without.config.remove(key).unwrap_or_default());
        if disk.belongs_to(at.vmid) {
            let volid = &disk.volume;
            ensure!(
                disk.is_cloud_init() || !without.volumes().contains_key(volid),
                "unable to delete '{volid}' - volume is still in use (snapshot?)"
            );
            self.erase_volume(&at.node, volid)?;
        }
        *self.guest_mut(at)? = without;
        Ok(())
    }

    /// Lists a disk that left its key as unused, unless another key holds it. A cloud-init drive just goes.
    pub fn release_disk(&mut self, at: &GuestRef, disk: &Disk) -> ApiResult<()> {
        let guest = self.guest_mut(at)?;
        let held =
            disks(&guest.config).chain(disks(&guest.pending)).any(|(_, own)| own.volume == disk.volume);
        if disk.is_cloud_init() && !held {
            // Proxmox asks for no owner here, and only warns if it fails.
            let _ = self.erase_volume(&at.node, &disk.volume);
            return Ok(());
        }
        if held || !disk.belongs_to(at.vmid) {
            return Ok(());
        }
        guest.list_as_unused(&disk.volume);
        Ok(())
    }

    fn erase_volume(&mut self, node: &str, volid: &str) -> ApiResult<()> {
        self.active_storage(node, Volid(volid).storage())?;
        self.free_volume(node, volid);
        Ok(())
    }

    fn apply_change(&mut self, at: &GuestRef, key: &str) -> ApiResult<()> {
        if self.guest(at)?.pending_erase.contains(key) {
            self.erase_disk(at, key)?;
        }
        // A container's new disk is made only now.
        if let Some(mut disk) = self.guest(at)?.pending.text(key).map(Disk::parse)
            && let Some(size) = disk.new_size().filter(|_| key_stem(key) == "mp")
        {
            disk.volume = self.allocate_disk(at, Volid(&disk.volume).storage(), size, None)?;
            disk.options.set("size", size);
            self.guest_mut(at)?.pending.set(key, disk);
        }
        let guest = self.guest_mut(at)?;
        guest.pending_delete.remove(key);
        guest.pending_erase.remove(key);
        let old = guest.config.remove(key);
        let new = guest.pending.remove(key);
        let attached = new.as_ref().filter(|_| is_disk_key(key)).map(|value| Disk::parse(value).volume);
        let unlist = |guest: &mut Guest| {
            guest
                .config
                .retain(|key, volume| key_stem(key) != "unused" || Some(&*volume) != attached.as_ref());
        };
        if let Some(value) = new {
            guest.config.set(key, value);
        }
        // A VM frees the `unusedN` of the disk that it attaches in time for the displaced one; a container does not.
        if at.kind == Kind::Qemu {
            unlist(guest);
        }
        // A container's old root disk is listed nowhere afterwards.
        let displaced = old.filter(|_| is_disk_key(key) && key != "rootfs");
        displaced.map_or(Ok(()), |old| self.release_disk(at, &Disk::parse(&old)))?;
        unlist(self.guest_mut(at)?);
        Ok(())
    }
}

impl Guest {
    /// In the order in which Proxmox applies them: deletions by name, then new values. It takes a VM's new values in
    /// the order of a Perl hash, which differs from run to run. Here that order follows from the config, so that runs
    /// repeat and yet nobody can count on which displaced disk gets which `unusedN`.
    fn pending_keys(&self, kind: Kind) -> Vec<String> {
        let mut changed: Vec<_> =
            self.pending.keys().filter(|key| !self.pending_delete.contains(*key)).collect();
        if kind == Kind::Qemu && changed.len() > 1 {
            let digest = self.digest();
            changed.sort_by_cached_key(|key| sha1_hex(&format!("{digest} {key}")));
        }
        self.pending_delete.iter().chain(changed).cloned().collect()
    }

    /// Under the lowest free `unusedN`.
    pub(super) fn list_as_unused(&mut self, volid: &str) {
        let mut slots = (0..=self.config.len()).map(|index| format!("unused{index}"));
        let free = slots.find(|key| !self.config.contains_key(key)).unwrap_or_default();
        self.config.set(&free, volid);
    }
}

/// Whether the pending change of `key` applies while the VM runs.
fn vm_takes(guest: &Guest, key: &str) -> bool {
    let (old, new) = (guest.config.text(key), guest.pending.text(key));
    let allows = |hotplug: Option<&str>, feature: &str| {
        let features = hotplug.filter(|features| *features != "1").unwrap_or("network,disk,usb");
        split_list(features).any(|allowed| allowed == feature)
    };
    let plugs = |feature| allows(guest.config.text("hotplug"), feature);
    let swaps_medium =
        [old, new].iter().all(|drive| drive.is_some_and(|drive| drive.contains("media=cdrom")));
    match key_stem(key) {
        "name" | "description" | "tags" | "onboot" | "protection" | "startup" | "shares" | "cpulimit"
        | "cpuunits" | "vmstatestorage" | "migrate_speed" | "migrate_downtime" | "unused" => true,
        stem if is_cloud_init_key(stem) => true,
        "hotplug" => ["cpu", "memory"].iter().all(|feature| allows(old, feature) == allows(new, feature)),
        "balloon" => (old == Some("0")) == (new == Some("0")),
        "memory" => plugs("memory"),
        "vcpus" => plugs("cpu"),
        "tablet" | "usb" => plugs("usb"),
        "net" => plugs("network") || old.zip(new).is_some_and(|(old, new)| card(old) == card(new)),
        "ide" | "sata" => swaps_medium,
        "scsi" | "virtio" => {
            let same_volume =
                old.zip(new).filter(|(old, new)| Disk::parse(old).volume == Disk::parse(new).volume);
            match same_volume {
                Some((old, new)) => fixed_options(old) == fixed_options(new),
                None => swaps_medium || plugs("disk"),
            }
        }
        _ => false,
    }
}

fn container_takes(guest: &Guest, key: &str) -> bool {
    match key_stem(key) {
        "hostname" | "description" | "tags" | "onboot" | "protection" | "startup" | "lock" | "hookscript"
        | "cores" | "cpulimit" | "cpuunits" | "memory" | "swap" | "net" | "unused" => true,
        "mp" => !guest.config.contains_key(key),
        _ => false,
    }
}

/// A VM's NIC is written with its model and MAC first.
fn card(nic: &str) -> Option<&str> {
    nic.split(',').next()
}

/// The options of a drive that QEMU reads only when it starts.
fn fixed_options(drive: &str) -> Props {
    let mut options = Disk::parse(drive).options;
    options.retain(|key, _| {
        matches!(key.as_str(), "aio" | "cache" | "discard" | "iothread" | "queues" | "ro" | "ssd")
    });
    options
}

pub fn is_cloud_init_key(stem: &str) -> bool {
    stem.starts_with("ci") || matches!(stem, "ipconfig" | "nameserver" | "searchdomain" | "sshkeys")
}
