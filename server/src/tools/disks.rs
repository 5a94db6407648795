//! Growing and moving a guest's disks.

use super::common::{DiskSize, prelude::*};
use crate::{engine::Edit, ids::ConfigKey, pve::attached_volumes};

/// Grows a disk; it cannot shrink. A VM's own file system must then be grown from inside.
#[derive(Deserialize, JsonSchema)]
pub struct ResizeDisk {
    vmid: Vmid,
    /// Such as scsi0 or rootfs.
    disk: ConfigKey,
    size: DiskSize,
}

impl Change for ResizeDisk {
    const NAME: &str = "proxmox_resize_disk";
    const TOOLSET: Toolset = Toolset::Config;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100, "disk": "scsi0", "size": "+10G"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, config) = pve.read_guest(self.vmid, &["config"]).await?;
        let old = crate::pve::PropertyString::parse(config.text(&self.disk));
        let edit =
            Edit { key: format!("{} size", self.disk), old: json!(old.get("size")), new: json!(*self.size) };
        let step = resize(&guest, &self.disk, &self.size).editing(vec![edit]);
        Ok(Plan::new([step], guest.reply(json!({ "disk": self.disk, "size": *self.size })))
            .blocked_by(guest.lock_in(&config, &[]))
            .blocked_by(no_such_disk(&guest, &config, &self.disk)))
    }
}

/// Copies a disk to another storage and switches the guest to the copy. A container must be stopped.
#[derive(Deserialize, JsonSchema)]
pub struct MoveDisk {
    vmid: Vmid,
    /// Such as scsi0 or rootfs.
    disk: ConfigKey,
    target_storage: StorageId,
    /// Else the original stays, as an unused disk.
    #[serde(default)]
    delete_source: bool,
}

impl Change for MoveDisk {
    const NAME: &str = "proxmox_move_disk";
    const TOOLSET: Toolset = Toolset::Config;
    // Proxmox deletes the source only once the copy is whole, and never one that a snapshot uses.
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 106, "disk": "scsi0", "target_storage": "local-lvm"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let Self { vmid, disk, target_storage, delete_source } = self;
        let (guest, config) = pve.read_guest(vmid, &["config"]).await?;
        let (route, disk_param) = guest.kind.pick(("move_disk", "disk"), ("move_volume", "volume"));
        let endpoint = guest
            .at(&[route])
            .with(disk_param, &disk)
            .with("storage", &target_storage)
            .with_flag("delete", delete_source);
        let source = attached_volumes(&config).into_iter().find(|volume| volume.key == *disk);
        let step = Step::post(endpoint, format!("Move {disk} of {guest} to {target_storage}"))
            .touching(
                source.as_ref().and_then(|source| source.volid.owner()).map(crate::engine::Target::Guest),
            )
            .erasing(source.filter(|_| delete_source).map(|source| format!("{source}, once it is copied")));
        let reply =
            json!({ "disk": disk, "target_storage": target_storage, "deleted_source": delete_source });
        Ok(Plan::new([step], guest.reply(reply))
            .blocked_by(guest.lock_in(&config, &[]))
            .blocked_by(no_such_disk(&guest, &config, &disk)))
    }
}

pub fn resize(guest: &Guest, disk: &str, size: &DiskSize) -> Step {
    let endpoint = guest.at(&["resize"]).with("disk", disk).with("size", size);
    Step::put(endpoint, format!("Resize {disk} of {guest}: {size}")).requires_tool(ResizeDisk::NAME)
}

fn no_such_disk(guest: &Guest, config: &Value, disk: &ConfigKey) -> Option<Error> {
    let disks: Vec<_> = attached_volumes(config).into_iter().map(|volume| volume.key).collect();
    (!disks.contains(&disk.to_string()))
        .then(|| Error::blocked(format!("{guest} has no disk {disk}; it has {disks:?}.")))
}
