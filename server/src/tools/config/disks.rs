//! Growing and moving a guest's disks.

use crate::{
    engine::Edit,
    ids::ConfigKey,
    pve::attached_volumes,
    tools::{
        common::{DiskSize, a_few_at_once, prelude::*, warn_if_short_of_space},
        snapshots::snapshot_names,
    },
};

/// Grows a disk; it cannot shrink. A VM's own file system must then be grown from inside.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ResizeDisk {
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
        let step = resize(&guest, &self.disk, &self.size, config["digest"].as_str()).editing(vec![edit]);
        let volume = attached_volumes(&config).into_iter().find(|volume| volume.key == *self.disk);
        let growth =
            self.size.growth_from(old.get("size").and_then(DiskSize::bytes_in_config).unwrap_or_default());
        let needed = volume.map(|volume| (volume.volid.storage(), growth));
        warn_if_short_of_space(pve, &guest.node, needed.into_iter().collect()).await;
        Ok(Plan::new([step], guest.reply(json!({ "disk": self.disk, "size": *self.size })))
            .blocked_by(guest.lock_in(&config, &[]))
            .blocked_by(no_such_disk(&guest, &config, &self.disk)))
    }
}

/// Copies a disk to another storage and switches the guest to the copy. A container must be stopped.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct MoveDisk {
    vmid: Vmid,
    /// Such as scsi0 or rootfs.
    disk: ConfigKey,
    target_storage: StorageId,
    /// Else the original stays, as an unused disk.
    #[serde(default)]
    delete_source: bool,
    /// Of a VM's copy.
    format: Option<ImageFormat>,
    /// KiB/s.
    bwlimit: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ImageFormat {
    Raw,
    Qcow2,
    Vmdk,
}

impl Change for MoveDisk {
    const NAME: &str = "proxmox_move_disk";
    const TOOLSET: Toolset = Toolset::Config;
    // Proxmox deletes the source only once the copy is whole, and never one that a snapshot uses.
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 106, "disk": "scsi0", "target_storage": "local-lvm"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let Self { vmid, disk, target_storage, delete_source, format, bwlimit } = self;
        let (guest, config) = pve.read_guest(vmid, &["config"]).await?;
        if format.is_some() {
            guest.require(
                GuestKind::Qemu,
                "The storage decides the format of its volumes; leave out `format`.",
            )?;
        }
        let (route, disk_param) = guest.kind.pick(("move_disk", "disk"), ("move_volume", "volume"));
        let endpoint = guest
            .at(&[route])
            .with(disk_param, &disk)
            .with("storage", &target_storage)
            .with_flag("delete", delete_source)
            .with("format", format.map(word))
            .with("bwlimit", bwlimit)
            .with("digest", config["digest"].as_str());
        let source = attached_volumes(&config).into_iter().find(|volume| volume.key == *disk);
        let size = source.as_ref().and_then(|source| DiskSize::bytes_in_config(source.options.get("size")?));
        warn_if_short_of_space(pve, &guest.node, [(target_storage.clone(), size.unwrap_or_default())].into())
            .await;
        let held_by_snapshot = match source.as_ref().filter(|_| delete_source) {
            Some(source) => snapshot_holding(pve, &guest, &source.volid).await?,
            None => None,
        };
        let step = Step::post(endpoint, format!("Move {disk} of {guest} to {target_storage}"))
            .touching(
                source.as_ref().and_then(|source| source.volid.owner()).map(crate::engine::Target::Guest),
            )
            .erasing(source.filter(|_| delete_source).map(|source| format!("{source}, once it is copied")));
        let reply =
            json!({ "disk": disk, "target_storage": target_storage, "deleted_source": delete_source });
        Ok(Plan::new([step], guest.reply(reply))
            .blocked_by(guest.lock_in(&config, &[]))
            .blocked_by(no_such_disk(&guest, &config, &disk))
            .likely_failure(held_by_snapshot))
    }
}

/// Why Proxmox will not delete the source of a move, if a snapshot holds it.
async fn snapshot_holding(pve: &Reader, guest: &Guest, volid: &Volid) -> Result<Option<String>> {
    let names = snapshot_names(pve, guest).await?;
    let reads = names.iter().map(|name| pve.get(guest.at(&["config"]).with("snapshot", name))).collect();
    for (name, config) in names.iter().zip(a_few_at_once(reads).await) {
        if attached_volumes(&config?).iter().any(|volume| volume.volid == *volid) {
            return Ok(Some(format!(
                "Snapshot {name} uses {volid}, so Proxmox will not delete the source. Leave out `delete_source`, or \
                 delete the snapshots first."
            )));
        }
    }
    Ok(None)
}

/// `digest` is that of the config in which the disk was seen.
pub(crate) fn resize(guest: &Guest, disk: &str, size: &DiskSize, digest: Option<&str>) -> Step {
    let endpoint = guest.at(&["resize"]).with("disk", disk).with("size", size).with("digest", digest);
    Step::put(endpoint, format!("Resize {disk} of {guest}: {size}"))
}

fn no_such_disk(guest: &Guest, config: &Value, disk: &ConfigKey) -> Option<Error> {
    let disks: Vec<_> = attached_volumes(config).into_iter().map(|volume| volume.key).collect();
    (!disks.contains(&disk.to_string()))
        .then(|| Error::blocked(format!("{guest} has no disk {disk}; it has {disks:?}.")))
}
