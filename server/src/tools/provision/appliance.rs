//! A VM from an appliance in the OVA format, which describes its own hardware and may hold several disks.

use super::{Settings, hardware::Host};
use crate::{
    pve::key_stem,
    tools::common::{prelude::*, setting_text},
};

/// The keys of an appliance's description that are taken over. A downloaded file must not set any others.
const HARDWARE: [&str; 7] = ["ostype", "cores", "sockets", "memory", "bios", "scsihw", "boot"];
const WORKING_STORAGE: &str = "import-working-storage";

/// What Proxmox has read from the file.
pub(super) struct Appliance {
    file: Volid,
    metadata: Value,
}

/// A disk inside an appliance.
pub(super) struct Disk<'a> {
    pub key: &'a str,
    source: &'a str,
    pub bytes: f64,
}

impl Appliance {
    pub(super) fn is_one(image: &Volid) -> bool {
        image.ends_with(".ova") || image.ends_with(".ovf")
    }

    pub(super) async fn read(pve: &Reader, node: &NodeName, file: Volid) -> Result<Self> {
        let endpoint =
            api!["nodes", node, "storage", file.storage(), "import-metadata"].with("volume", file.name());
        let appliance = Self { metadata: pve.model().read_object(endpoint).await?, file };
        if appliance.disks().is_empty() {
            return Err(Error::blocked(format!("Proxmox finds no disk in {}.", appliance.file)));
        }
        for warning in appliance.metadata["warnings"].as_array().into_iter().flatten() {
            if warning["type"] != "ova-needs-extracting" {
                let subject = format!("{} {}", warning.text("type"), warning.text("key"));
                pve.warn(format!(
                    "Proxmox warns of the import of {}: {}.",
                    appliance.file,
                    subject.trim_end()
                ));
            }
        }
        Ok(appliance)
    }

    /// The boot disk comes first.
    pub(super) fn disks(&self) -> Vec<Disk<'_>> {
        let mut disks = Vec::new();
        for (key, disk) in self.metadata["disks"].as_object().into_iter().flatten() {
            let is_drive = matches!(key_stem(key), "ide" | "sata" | "scsi" | "virtio");
            if let Some(source) = disk["volid"].as_str().or(disk.as_str()).filter(|_| is_drive) {
                disks.push(Disk { key, source, bytes: disk.number("size").unwrap_or_default() });
            }
        }
        let order = self.metadata["create-args"].text("boot").trim_start_matches("order=");
        disks.sort_by_key(|disk| {
            (order.split(';').position(|key| key == disk.key).unwrap_or(usize::MAX), disk.key)
        });
        disks
    }

    /// What the caller has set stays.
    pub(super) fn add_hardware(&self, settings: &mut Settings) {
        for key in HARDWARE {
            let value = self.metadata["create-args"].get(key).filter(|value| !value.is_null());
            settings.default_to(key, value.and_then(|value| setting_text(key, value.clone()).ok()));
        }
        for (key, nic) in self.metadata["net"].as_object().into_iter().flatten() {
            let model = nic["model"].as_str().filter(|model| !model.contains(',')).unwrap_or("e1000");
            if key_stem(key) == "net" {
                settings.default_to(key, format!("model={model},bridge=vmbr0"));
            }
        }
    }

    pub(super) fn add_disks(&self, settings: &mut Settings, storage: &StorageId, host: &Host) -> Result<()> {
        let format = if host.takes_qcow2 { ",format=qcow2" } else { "" };
        for Disk { key, source, .. } in self.disks() {
            if settings.value(key).is_some() {
                return Err(Error::input(format!("`set`: {key} is the place of a disk of {}.", self.file)));
            }
            // A comma in the file's name would add options to the disk.
            if source.contains(',') {
                return Err(Error::blocked(format!("The name of {key} in {} has a comma.", self.file)));
            }
            settings.default_to(key, format!("{storage}:0,import-from={source}{format}"));
        }
        Ok(())
    }

    /// Proxmox unpacks an archive's disks on a file storage that takes disk images, by default the archive's own.
    pub(super) async fn add_working_storage(
        &self,
        pve: &Reader,
        node: &NodeName,
        settings: &mut Settings,
    ) -> Result<()> {
        if !self.file.ends_with(".ova") || settings.value(WORKING_STORAGE).is_some() {
            return Ok(());
        }
        let mut usable = pve.model().read_list(api!["nodes", node, "storage"], &["storage"]).await?;
        usable.retain(|row| {
            let holds_files = ["dir", "nfs", "cifs", "btrfs", "glusterfs"].contains(&row.text("type"));
            holds_files && row.flag("active") && row.lists("content", "images")
        });
        if usable.iter().any(|row| row["storage"] == *self.file.storage()) {
            return Ok(());
        }
        let emptiest = usable.iter().max_by_key(|row| row.integer("avail")).ok_or_else(|| {
            Error::blocked(format!(
                "Proxmox unpacks {} on a file storage with the content type `images`, and {node} has none. Add that \
                 type to storage {}.",
                self.file,
                self.file.storage()
            ))
        })?;
        settings.default_to(WORKING_STORAGE, emptiest.text("storage"));
        Ok(())
    }
}
