//! What is changed in a backup's config so that its copy can touch nothing real, and the proof that it was.
//!
//! A restore can replace settings but not remove any. So the copy comes into being with its links down and with
//! nothing that would start it, and loses its ties to the host before its first start.

use std::collections::BTreeSet;

use crate::{
    pve::{PropertyString, attached_volumes, is_on, volumes::is_volume_key},
    tools::{
        common::{DiskSize, joined, key_stem, prelude::*},
        provision::disconnected,
    },
};

const GIB: f64 = (1u64 << 30) as f64;

#[derive(Default)]
pub(super) struct Isolation {
    /// The settings that the restore replaces.
    replaced: Vec<(String, String)>,
    /// A container's volumes that the backup holds: the key, the GiB, and the other options.
    mounts: Vec<(String, f64, String)>,
    /// The keys to remove through the API.
    pub unset: Vec<String>,
    /// The keys that Proxmox lets no token remove, so that it takes the node's shell.
    pub unset_as_root: Vec<String>,
    /// All keys that the copy lacks or has in another form, beside its NICs and its marks.
    pub stripped: BTreeSet<String>,
    /// The keys of the disks that the restore makes.
    pub disk_keys: BTreeSet<String>,
    pub disk_bytes: f64,
}

impl Isolation {
    pub(super) fn of(kind: GuestKind, saved: &Value) -> Result<Self> {
        let mut isolation = Self::default();
        for (key, value) in settings(saved) {
            match key_stem(key) {
                "net" => isolation.replaced.push((key.to_owned(), disconnected(value))),
                "tags" => isolation.replaced.push((key.to_owned(), String::new())),
                "unused" | "vmstate" => {}
                _ if is_volume_key(key) => isolation.add_drive(kind, key, value)?,
                _ if reaches_host(key, value) => isolation.add_tie(key, value)?,
                _ => {}
            }
        }
        if isolation.disk_keys.is_empty() {
            return Err(Error::blocked("The config in its backup names no disk that was backed up."));
        }
        Ok(isolation)
    }

    fn add_tie(&mut self, key: &str, value: &str) -> Result<()> {
        let mut replace = |harmless: &str| self.replaced.push((key.to_owned(), harmless.to_owned()));
        match key_stem(key) {
            "serial" => replace("socket"),
            "rng" => replace("source=/dev/urandom"),
            "usb" => {
                // Proxmox lets no token restore a VM that has a device of the host.
                replace("spice");
                self.unset.push(key.to_owned());
            }
            "hostpci" if PropertyString::parse(value).get("mapping").is_none() => {
                return Err(Error::blocked(format!(
                    "Proxmox lets only root@pam restore a VM with a PCI device of the host ({key}). With a resource \
                     mapping in its place, later backups can be tested."
                )));
            }
            "hostpci" | "virtiofs" => self.unset.push(key.to_owned()),
            // Proxmox itself leaves these out when a token restores.
            _ if key.starts_with("lxc") => {}
            _ => self.unset_as_root.push(key.to_owned()),
        }
        self.stripped.insert(key.to_owned());
        Ok(())
    }

    fn add_drive(&mut self, kind: GuestKind, key: &str, value: &str) -> Result<()> {
        let drive = PropertyString::parse(value);
        let source = drive.default_value(&["file", "volume"]).unwrap_or_default();
        let is_cloud_init = source.parse::<Volid>().is_ok_and(|volid| volid.is_cloud_init());
        if drive.get("media") == Some("cdrom") && !is_cloud_init {
            if reaches_host(key, value) {
                self.unset.push(key.to_owned());
                self.stripped.insert(key.to_owned());
            }
            return Ok(());
        }
        // A disk of the host that a VM was given is backed up like any other, and comes back as a volume.
        let is_bind_mount = kind == GuestKind::Lxc && reaches_host(key, value);
        if is_bind_mount || !(is_cloud_init || drive.get("backup").map_or(key_stem(key) != "mp", is_on)) {
            self.stripped.insert(key.to_owned());
            return Ok(());
        }
        let bytes = drive.get("size").and_then(DiskSize::bytes_in_config);
        let bytes = bytes.or(is_cloud_init.then_some(0.0)).ok_or_else(|| {
            Error::blocked(format!(
                "Its backup does not give the size of {key}, so the room for it is not known."
            ))
        })?;
        if kind == GuestKind::Lxc {
            let kept = drive.items().filter_map(|(name, value)| match name? {
                "volume" | "size" | "shared" => None,
                name => Some(format!(",{name}={value}")),
            });
            self.mounts.push((key.to_owned(), bytes / GIB, kept.collect()));
        }
        self.disk_keys.insert(key.to_owned());
        self.disk_bytes += bytes;
        Ok(())
    }

    /// The settings for the restore. Once a container's request names its root disk, it gets only the mount points that
    /// the request names too.
    pub(super) fn settings(&self, storage: &StorageId) -> Vec<(String, String)> {
        let switched_off = ["onboot", "protection"].map(|key| (key.to_owned(), "0".to_owned()));
        let mounts = self
            .mounts
            .iter()
            .map(|(key, size, options)| (key.clone(), format!("{storage}:{size}{options}")));
        switched_off.into_iter().chain(self.replaced.clone()).chain(mounts).collect()
    }

    /// Fails unless the copy, as Proxmox shows it, can touch nothing real. This goes by the copy's config alone.
    pub(super) async fn verify(&self, pve: &Reader, copy: &Guest, config: &Value) -> Result<()> {
        let mut faults = self.strange_disks(pve, copy, config).await;
        for volume in attached_volumes(config) {
            if volume.volid.file_content() != Some("iso")
                && !pve.model().is_own_disk(copy, &volume.volid).await
            {
                faults.push(volume.key);
            }
        }
        for (key, value) in settings(config) {
            let is_harmful = match key_stem(key) {
                "net" => !PropertyString::parse(value).get("link_down").is_some_and(is_on),
                "onboot" | "protection" | "template" => config.flag(key),
                "tags" => !value.trim().is_empty(),
                _ => reaches_host(key, value),
            };
            faults.extend(is_harmful.then(|| key.to_owned()));
        }
        if pve.model().read_object(copy.at(&["status", "current"])).await?["ha"].flag("managed") {
            faults.push("an HA resource".to_owned());
        }
        if faults.is_empty() {
            return Ok(());
        }
        Err(Error::blocked(format!(
            "The copy was not started, since it is not isolated. It has {}.",
            joined(faults, ", ")
        )))
    }

    /// The disks that would be erased with the copy although its restore did not make them. Proxmox gives a restored VM
    /// every disk that has its id.
    pub(super) async fn strange_disks(&self, pve: &Reader, copy: &Guest, config: &Value) -> Vec<String> {
        let mut strange = Vec::new();
        for volume in attached_volumes(config) {
            if !self.disk_keys.contains(&volume.key) && pve.model().is_own_disk(copy, &volume.volid).await {
                strange.push(volume.to_string());
            }
        }
        strange
    }
}

/// A value that is no text, such as a number or a container's list of raw settings, is given as empty.
fn settings(config: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries = config.as_object().into_iter().flatten();
    entries.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
}

/// Whether the setting gives a guest a device, a file or memory of the host, or has the host run something.
fn reaches_host(key: &str, value: &str) -> bool {
    match key_stem(key) {
        "hostpci" | "usb" | "virtiofs" | "dev" | "parallel" | "ivshmem" | "hookscript" | "args" => true,
        "serial" => value != "socket",
        "rng" => value.contains("/dev/hwrng"),
        _ if is_volume_key(key) => {
            let drive = PropertyString::parse(value);
            drive
                .default_value(&["file", "volume"])
                .is_some_and(|source| source.starts_with('/') || source == "cdrom")
        }
        _ => key.starts_with("lxc"),
    }
}
