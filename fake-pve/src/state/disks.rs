//! Allocating guests' disks, under the names that each kind of storage gives them.

use super::Cluster;
use super::guest::{Guest, GuestRef, Kind, disks};
use super::storage::Storage;
use super::values::Size;
use super::volumes::{Volid, Volume};
use crate::error::{ApiResult, ensure};

impl Cluster {
    /// The storage, if the guest's node can keep its disks there.
    pub fn disk_storage(&self, at: &GuestRef, id: &str) -> ApiResult<&Storage> {
        let storage = self.active_storage(&at.node, id)?;
        let what = at.kind.pick("vm images", "container directories");
        ensure!(storage.holds(at.kind.content()), "storage '{id}' does not support {what}");
        Ok(storage)
    }

    /// Makes a blank disk with the lowest free number, and gives its volume id.
    pub fn allocate_disk(
        &mut self,
        at: &GuestRef,
        storage: &str,
        size: Size,
        format: Option<&str>,
    ) -> ApiResult<String> {
        let volid = self.free_disk_id(at, storage, format)?;
        self.create_volume(at, volid, size)
    }

    /// Makes a volume such as `vm-100-cloudinit`.
    pub fn allocate_named(
        &mut self,
        at: &GuestRef,
        storage: &str,
        suffix: &str,
        size: Size,
    ) -> ApiResult<String> {
        let volid = self.disk_id(at, storage, suffix, None)?;
        self.create_volume(at, volid, size)
    }

    pub fn free_disk_id(&self, at: &GuestRef, storage: &str, format: Option<&str>) -> ApiResult<String> {
        let (place, vmid) = (self.place(&at.node, storage), at.vmid);
        let stems = ["vm", "base", "subvol", "basevol"].map(|prefix| format!("{storage}:{prefix}-{vmid}-"));
        let prefixes = stems.into_iter().chain([format!("{storage}:{vmid}/")]);
        let own = prefixes
            .flat_map(|prefix| self.volumes.starting_with(place, prefix))
            .map(|(volid, _)| volid.clone())
            .chain(self.volumes_of_other_storages(&at.node, storage).into_iter().map(|(volid, _)| volid))
            .filter(|volid| Volid(volid).owner() == Some(vmid));
        // A linked clone's disks are filed under their base, and so are found only through its config.
        let linked = self.find_guest(vmid).into_iter().flat_map(|(_, guest)| guest.volumes().into_keys());
        let linked =
            linked.filter(|volid| Volid(volid).storage() == storage && Volid(volid).base().is_some());
        let number = |volid: String| volid.rsplit_once("-disk-")?.1.split('.').next()?.parse().ok();
        let taken: Vec<u32> = own.chain(linked).filter_map(number).collect();
        let free = (0..u32::MAX).find(|number| !taken.contains(number)).unwrap_or_default();
        self.disk_id(at, storage, &format!("disk-{free}"), format)
    }

    /// What `qm disk rescan` does, and so every restore of a VM. Each disk on the node's storages that bears the
    /// VM's id, and that its config does not name, becomes one of its unused disks.
    pub(crate) fn rescan_disks(&mut self, at: &GuestRef) -> ApiResult<()> {
        let named = disks(&self.guest(at)?.config);
        let named: Vec<_> = named.filter_map(|(_, disk)| self.stored_id(&at.node, &disk.volume)).collect();
        let searched = self
            .storage
            .iter()
            .filter(|(_, storage)| storage.is_active_on(&at.node) && storage.holds("images"));
        let found: Vec<_> = searched
            .flat_map(|(id, _)| self.volumes.on(self.place(&at.node, id), id))
            .map(|(volid, _)| volid.clone())
            .filter(|volid| Volid(volid).folder().is_none() && Volid(volid).owner() == Some(at.vmid))
            .filter(|volid| !volid.contains("-state-") && !named.contains(volid))
            .collect();
        let guest = self.guest_mut(at)?;
        for volid in found {
            guest.list_as_unused(&volid);
        }
        Ok(())
    }

    /// Where a VM's memory goes when it is saved.
    pub fn memory_storage(&self, guest: &Guest) -> String {
        let of_first_disk =
            || disks(&guest.config).find(|(_, disk)| disk.is_image())?.1.storage().map(String::from);
        guest.config.get("vmstatestorage").cloned().or_else(of_first_disk).unwrap_or_else(|| "local".into())
    }

    /// Makes the volume for a VM's memory.
    pub fn save_memory(&mut self, at: &GuestRef, storage: &str, name: &str) -> ApiResult<String> {
        let size = self.guest(at)?.max_memory();
        self.allocate_named(at, storage, &format!("state-{name}"), size)
    }

    pub(super) fn disk_id(
        &self,
        at: &GuestRef,
        id: &str,
        suffix: &str,
        format: Option<&str>,
    ) -> ApiResult<String> {
        let (storage, vmid, format) = (self.disk_storage(at, id)?, at.vmid, format.unwrap_or("raw"));
        if storage.is_file_based() {
            return Ok(format!("{id}:{vmid}/vm-{vmid}-{suffix}.{format}"));
        }
        ensure!(format == "raw", "unsupported format '{format}'");
        let prefix = if at.kind == Kind::Lxc && storage.plugin == "zfspool" { "subvol" } else { "vm" };
        Ok(format!("{id}:{prefix}-{vmid}-{suffix}"))
    }

    fn create_volume(&mut self, at: &GuestRef, volid: String, size: Size) -> ApiResult<String> {
        let place = self.place(&at.node, &volid);
        ensure!(self.volumes.get(place, &volid).is_none(), "volume '{volid}' already exists");
        self.volumes.insert(place, &volid, Volume { size, ctime: Some(self.now), ..Volume::default() });
        Ok(volid)
    }
}
