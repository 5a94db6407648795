//! The virtual hardware that Proxmox's web interface chooses for an operating system and an architecture. The API's
//! own defaults are older, and many systems do not boot on them.

use super::Settings;
use crate::{
    pve::{PropertyString, volumes::is_cloud_init_drive},
    tools::{
        common::{architecture_of, key_stem, prelude::*},
        config::is_cloud_init_key,
    },
};

/// The drives that a new VM was asked to have.
pub(super) struct Drives<'a> {
    pub storage: &'a StorageId,
    /// `None` if the caller gave none.
    pub disk_size: Option<String>,
    pub image: Option<&'a Volid>,
    /// An appliance brings its own disks, which are among the settings already.
    pub has_appliance: bool,
    pub iso: Option<&'a Volid>,
    pub drivers_iso: Option<&'a Volid>,
}

/// What the node and the storage offer.
pub(super) struct Host {
    pub arch: String,
    /// On a file storage, only qcow2 takes snapshots.
    pub takes_qcow2: bool,
    /// From PVE 9.1 on, a TPM's state can be qcow2 too.
    pub takes_qcow2_tpm: bool,
}

impl Host {
    pub(super) async fn read(
        pve: &Reader,
        node: &NodeName,
        storage: &StorageId,
        wants_tpm: bool,
    ) -> Result<Self> {
        let storages = api!["nodes", node, "storage"].with("format", true);
        let (nodes, storages) = tokio::try_join!(pve.nodes(), pve.rows(storages, &[]))?;
        let row = storages.into_iter().find(|row| row["storage"] == **storage).unwrap_or_default();
        // PVE 9 adds `formats`, and means to drop `format`.
        let takes_qcow2 = match row["formats"]["supported"].as_array() {
            Some(formats) => formats.contains(&json!("qcow2")),
            None => row["format"][0].flag("qcow2"),
        };
        let mut takes_qcow2_tpm = false;
        if takes_qcow2 && wants_tpm {
            let version = pve.get(api!["nodes", node, "version"]).await?;
            let numbers: Vec<u32> =
                version.text("version").split('.').map_while(|part| part.parse().ok()).collect();
            takes_qcow2_tpm = numbers[..] >= [9, 1][..];
        }
        Ok(Self { arch: architecture_of(&nodes, node).to_owned(), takes_qcow2, takes_qcow2_tpm })
    }
}

pub(super) const DEFAULT_DISK_GIB: u32 = 32;
const SCSI_SPARES: [&str; 6] = ["scsi1", "scsi2", "scsi3", "scsi4", "scsi5", "scsi6"];

fn is_cdrom(value: &str) -> bool {
    PropertyString::parse(value).get("media") == Some("cdrom") && !is_cloud_init_drive(value)
}

fn is_drive(key: &str) -> bool {
    matches!(key_stem(key), "ide" | "sata" | "scsi" | "virtio")
}

pub(super) fn is_windows(settings: &Settings) -> bool {
    settings.value("ostype").is_some_and(|ostype| ostype.starts_with('w'))
}

/// Gives each setting that is missing its default. Returns the key of the boot disk.
pub(super) fn complete(settings: &mut Settings, drives: &Drives<'_>, host: &Host) -> Result<&'static str> {
    settings.default_to("ostype", "l26");
    let ostype = settings.value("ostype").unwrap_or_default().to_owned();
    let arch = settings.value("arch").unwrap_or(&host.arch).to_owned();
    let (is_arm, is_emulated, is_win11) = (arch == "aarch64", arch != host.arch, ostype == "win11");
    let is_early_windows = matches!(ostype.as_str(), "w2k" | "wxp");

    let mut cdroms = insert_cdroms(settings, drives, is_arm)?;
    // Windows has no VirtIO drivers of its own. A second disc is taken to hold them.
    let has_virtio =
        ostype == "l26" || drives.drivers_iso.is_some() || (is_windows(settings) && cdroms.len() > 1);
    let nic = match has_virtio {
        true => "virtio",
        false if is_early_windows => "rtl8139",
        false => "e1000",
    };
    settings.default_to("net0", format!("model={nic},bridge=vmbr0"));
    settings.default_to("memory", if is_win11 { 4096 } else { 2048 });
    settings.default_to("cores", 2);
    settings.default_to("cpu", if is_arm { (!is_emulated).then_some("host") } else { Some("x86-64-v2-AES") });
    settings.default_to("kvm", is_emulated.then_some(false));
    settings.default_to("scsihw", (!is_early_windows).then_some("virtio-scsi-single"));
    settings.default_to("machine", (is_win11 && !is_arm).then_some("q35"));
    settings.default_to("bios", (is_win11 || is_arm).then_some("ovmf"));
    add_firmware_disks(settings, drives.storage, host, is_win11);

    let disk = add_boot_disk(settings, drives, host, has_virtio || is_arm)?;
    if drives.image.is_some() {
        settings.default_to("ipconfig0", "ip=dhcp");
        settings.default_to("boot", format!("order={disk}"));
        // Many Linux cloud kernels hang without a serial port.
        if !is_windows(settings) {
            settings.default_to("serial0", "socket");
            settings.default_to("vga", "serial0");
        }
    }
    add_cloud_init_drive(settings, drives.storage, disk, is_arm)?;
    // Left to itself, Proxmox would boot from the first CD drive only, which may hold the drivers.
    cdroms.insert(0, disk.to_owned());
    settings.default_to("boot", format!("order={};net0", cdroms.join(";")));
    Ok(disk)
}

/// Returns the keys of all CD drives, the installer's first.
fn insert_cdroms(settings: &mut Settings, drives: &Drives<'_>, is_arm: bool) -> Result<Vec<String>> {
    let given = settings.iter().filter(|(key, value)| is_drive(key) && is_cdrom(value));
    let mut given: Vec<_> = given.map(|(key, _)| key.clone()).collect();
    given.sort_by_key(|key| key != "ide2");
    let (installer, drivers): (&[_], &[_]) =
        if is_arm { (&["scsi2"], &["scsi3"]) } else { (&["ide2"], &["ide0", "sata0"]) };
    let mut insert = |iso: Option<&Volid>, slots: &[&'static str], what: &str| {
        let slot = iso.map(|iso| settings.put_in_free_slot(slots, format!("{iso},media=cdrom"), what));
        slot.transpose().map(|slot| slot.map(String::from))
    };
    let first = insert(drives.iso, installer, "`iso`")?;
    let last = insert(drives.drivers_iso, drivers, "`drivers_iso`")?;
    Ok(first.into_iter().chain(given).chain(last).collect())
}

fn format_option(is_qcow2: bool) -> &'static str {
    if is_qcow2 { ",format=qcow2" } else { "" }
}

fn add_firmware_disks(settings: &mut Settings, storage: &StorageId, host: &Host, needs_tpm: bool) {
    // Without this disk, UEFI forgets its boot entries at every stop.
    if settings.value("bios") == Some("ovmf") {
        // The keys switch Secure Boot on, which Windows wants and many Linux images do not survive.
        let keys = if is_windows(settings) { ",pre-enrolled-keys=1" } else { "" };
        settings.default_to(
            "efidisk0",
            format!("{storage}:1,efitype=4m{keys}{}", format_option(host.takes_qcow2)),
        );
    }
    if needs_tpm {
        settings.default_to(
            "tpmstate0",
            format!("{storage}:1,version=v2.0{}", format_option(host.takes_qcow2_tpm)),
        );
    }
}

fn add_boot_disk(
    settings: &mut Settings,
    drives: &Drives<'_>,
    host: &Host,
    on_scsi: bool,
) -> Result<&'static str> {
    // A disk that `set` has in the first place of a bus is the boot disk, unless an argument describes another.
    let is_given = |slot: &&str| {
        settings.value(slot).is_some_and(|value| !is_cdrom(value) && !is_cloud_init_drive(value))
    };
    let usual = if on_scsi { "scsi0" } else { "ide0" };
    let given = [usual, "scsi0", "virtio0", "sata0", "ide0"].into_iter().find(is_given);
    if drives.has_appliance {
        return Ok(given.unwrap_or(usual));
    }
    if let Some(slot) = given.filter(|_| drives.image.is_none() && drives.disk_size.is_none()) {
        return Ok(slot);
    }
    let volume = match (drives.image, &drives.disk_size) {
        (Some(image), _) => format!("0,import-from={image}"),
        (None, Some(size)) => size.clone(),
        (None, None) => DEFAULT_DISK_GIB.to_string(),
    };
    let has_thread = on_scsi && settings.value("scsihw") == Some("virtio-scsi-single");
    let thread = if has_thread { ",iothread=1" } else { "" };
    let value = format!("{}:{volume}{thread}{}", drives.storage, format_option(host.takes_qcow2));
    let slots: &[_] = if on_scsi || given == Some(usual) { &[usual] } else { &[usual, "sata0"] };
    settings.put_in_free_slot(slots, value, "the disk of `image` or `disk_size`")
}

/// Cloud-init settings reach the guest only through this drive.
fn add_cloud_init_drive(
    settings: &mut Settings,
    storage: &StorageId,
    disk: &str,
    is_arm: bool,
) -> Result<()> {
    let has_drive = settings.iter().any(|(key, value)| is_drive(key) && is_cloud_init_drive(value));
    if has_drive || !settings.iter().any(|(key, _)| is_cloud_init_key(key)) {
        return Ok(());
    }
    // Under UEFI an IDE drive shows up too late.
    let ide = (!is_arm && settings.value("bios") != Some("ovmf")).then_some("ide2");
    let others: &[_] =
        if is_arm || key_stem(disk) == "scsi" { &SCSI_SPARES } else { &["sata1", "sata2", "sata3"] };
    let slots: Vec<_> = ide.into_iter().chain(others.iter().copied()).collect();
    settings.put_in_free_slot(&slots, format!("{storage}:cloudinit"), "the cloud-init drive").map(drop)
}
