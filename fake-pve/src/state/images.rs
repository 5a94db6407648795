//! Copies of guests' disks: full ones, linked ones, and the bases of templates.

use super::Cluster;
use super::guest::{Disk, GuestRef, Kind, disks};
use super::values::Size;
use super::volumes::{Volid, Volume};
use crate::error::ApiResult;

impl Cluster {
    /// A volume that `node` can read now.
    pub fn readable_volume(&self, node: &str, volid: &str) -> ApiResult<&Volume> {
        self.existing_volume(node, volid)
    }

    /// Makes a disk for `at` with the size and options of `model`, in its format if the storage has that.
    pub fn allocate_like(
        &mut self,
        at: &GuestRef,
        model: &Disk,
        storage: &str,
        format: Option<&str>,
    ) -> ApiResult<Disk> {
        let mut options = model.options.clone();
        options.remove("format");
        if model.is_cloud_init() {
            let volume = self.allocate_named(at, storage, "cloudinit", Size::mib(4))?;
            return Ok(Disk { volume, options });
        }
        let takes_formats = at.kind == Kind::Qemu && self.disk_storage(at, storage)?.is_file_based();
        let format = format.or(Some(Volid(&model.volume).format())).filter(|_| takes_formats);
        let volume = self.allocate_disk(at, storage, model.size().unwrap_or(Size::gib(8)), format)?;
        Ok(Disk { volume, options })
    }

    /// Makes a disk for `at` that builds on a template's.
    pub fn link_disk(&mut self, at: &GuestRef, base: &Disk) -> ApiResult<Disk> {
        let storage = Volid(&base.volume).storage();
        let mut disk = self.allocate_like(at, base, storage, Some("qcow2"))?;
        // A thin snapshot outlives its origin, so LVM does not name the base.
        if self.storage_config(storage)?.plugin != "lvmthin" {
            let (place, linked) =
                (self.place(&at.node, storage), format!("{}/{}", base.volume, Volid(&disk.volume).name()));
            self.volumes.relocate((place, &disk.volume), (place, &linked));
            disk.volume = linked;
        }
        Ok(disk)
    }

    pub fn has_linked_clones(&self, node: &str, volid: &str) -> bool {
        self.volumes.starting_with(self.place(node, volid), format!("{volid}/")).next().is_some()
    }

    /// Turns the guest's attached disks into bases, and marks it as a template.
    pub fn make_template(&mut self, at: &GuestRef) -> ApiResult<()> {
        self.make_bases(at, None)
    }

    /// `make_template`, for `only` the disk under that key if one is given.
    pub(crate) fn make_bases(&mut self, at: &GuestRef, only: Option<&str>) -> ApiResult<()> {
        let attached = disks(&self.guest(at)?.config).filter(|(key, disk)| {
            !key.starts_with("unused")
                && only.is_none_or(|only| only == *key)
                && !Volid(&disk.volume).is_base()
        });
        // Proxmox does not ask whose they are.
        let images = attached.map(|(_, disk)| disk).filter(|disk| disk.is_image() && !disk.is_cloud_init());
        for volid in images.map(|disk| disk.volume).collect::<Vec<_>>() {
            self.readable_volume(&at.node, &volid)?;
            let name = Volid(&volid).file_name();
            let base_name = name.replacen("vm-", "base-", 1).replacen("subvol-", "basevol-", 1);
            let base = format!("{}{base_name}", volid.trim_end_matches(name));
            let place = self.place(&at.node, &volid);
            self.volumes.relocate((place, &volid), (place, &base));
            self.guest_mut(at)?.rename_volume(&volid, &base);
        }
        self.guest_mut(at)?.config.set("template", 1);
        Ok(())
    }
}
