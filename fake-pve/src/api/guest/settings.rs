//! From the config values of a request to those that Proxmox stores: MACs, tags and newly made disks.

use percent_encoding::percent_decode_str;

use super::drives;
use super::keys::{self, NIC_MODELS};
use crate::api::Call;
use crate::api::param::flatten;
use crate::api::storage::import;
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::access::derived_uuid;
use crate::state::guest::{Disk, GuestRef, Kind, disks};
use crate::state::values::{Props, Size, key_stem, sha1_hex};
use crate::state::volumes::Volid;

/// Whether guests of the route's kind have this config key.
pub(super) fn is_key(state: &State, call: &Call, key: &str) -> bool {
    keys::declaration(&flatten(call.kind().pick(keys::QEMU, keys::LXC), state.version), key).is_some()
}

/// The request's config keys, in the form in which they are stored. New disks are not made yet.
pub(super) fn requested(state: &State, call: &Call) -> ApiResult<Props> {
    let at = call.guest();
    let mut settings: Props = call.iter().filter(|(key, _)| is_key(state, call, key)).collect();
    if let Some(medium) = settings.remove("cdrom") {
        settings.set("ide2", format!("{medium},media=cdrom"));
    }
    for (key, value) in settings.iter_mut() {
        match key_stem(key) {
            "net" => *value = nic(state, &at, key, value, false),
            "vga" => check_clipboard(value)?,
            "rootfs" | "mp" => drives::check_replication(state, &at, &Disk::parse(value))?,
            "tags" => *value = state.unique_tags(value),
            // The most that version 2 of cgroups takes.
            "cpuunits" if value.parse::<u32>().is_ok_and(|units| units > 10_000) => *value = "10000".into(),
            "sshkeys" => check_ssh_keys(&percent_decode_str(value).decode_utf8_lossy())?,
            "vmgenid" if value == "1" => *value = fresh_uuid(state, &at, key),
            "ide" | "sata" | "scsi" | "virtio" | "efidisk" | "tpmstate" => {
                *value = drives::checked(state, &at, key, value)?
            }
            _ => {}
        }
    }
    import::check_working_storage(state, call, &settings)?;
    Ok(settings)
}

fn check_clipboard(vga: &str) -> ApiResult<()> {
    let vga = Props::parse(vga, "type");
    let display = vga.text("type").unwrap_or("std");
    ensure!(
        !vga.contains_key("clipboard") || !(display == "none" || display.starts_with("serial")),
        "vga type {display} is not compatible with VNC clipboard"
    );
    Ok(())
}

/// Makes the disks that `settings` ask for, and writes their ids and sizes into it. On failure it makes none.
pub(super) fn create_disks(state: &mut State, at: &GuestRef, settings: &mut Props) -> ApiResult<()> {
    let asked = disks(settings).filter(|(_, disk)| disk.storage().is_some());
    let mut sized = Vec::new();
    for (key, disk) in asked {
        sized.push((key.to_owned(), size_of(state, at, key, &disk)?, disk));
    }
    for (key, size, mut disk) in sized {
        let storage = Volid(&disk.volume).storage().to_owned();
        if Volid(&disk.volume).name() == "cloudinit" {
            disk = state.allocate_like(at, &disk, &storage, None)?;
        } else if disk.new_size().is_some() {
            disk.options.remove("import-from");
            let format = disk.options.remove("format");
            disk.volume = state.allocate_disk(at, &storage, size, format.as_deref())?;
        }
        if !disk.is_cloud_init() && key_stem(&key) != "unused" {
            disk.options.set("size", size);
        }
        settings.set(&key, disk);
    }
    Ok(())
}

/// Also checks that the volume exists, or can be made.
fn size_of(state: &State, at: &GuestRef, key: &str, disk: &Disk) -> ApiResult<Size> {
    let volid = Volid(&disk.volume);
    if volid.name() == "cloudinit" {
        let made = state.free_disk_id(at, volid.storage(), None).map(|_| Size::mib(4));
        let config = state.guest(at)?.next_config();
        if let Some((other, _)) = disks(&config).find(|(_, disk)| disk.is_cloud_init()) {
            return Err(ApiError::failed(format!(
                "{key} - cloud-init drive is already attached at '{other}'"
            )));
        }
        return made;
    }
    let Some(size) = disk.new_size() else { return Ok(state.readable_volume(&at.node, volid.0)?.size) };
    state.free_disk_id(at, volid.storage(), disk.options.text("format"))?;
    match (disk.options.text("import-from"), key_stem(key)) {
        (Some(source), _) => import::size_of_source(state, &at.node, source),
        (None, "efidisk" | "tpmstate") => Ok(Size::mib(4)),
        (None, _) => Ok(size),
    }
}

pub(super) fn check_machine(value: &str) -> ApiResult<()> {
    let machine = Props::parse(value, "type");
    let is_q35 = machine.text("type").is_some_and(|name| name.contains("q35"));
    ensure!(
        is_q35 || machine.text("viommu") != Some("intel"),
        "to use Intel vIOMMU please set the machine type to q35"
    );
    Ok(())
}

pub(super) fn is_windows(config: &Props) -> bool {
    config.text("ostype").is_some_and(|ostype| ostype.starts_with('w'))
}

/// Gives a copy of a guest the MACs and UUIDs that tell it from its source.
pub(super) fn renew_identity(state: &State, at: &GuestRef, config: &mut Props) {
    for (key, value) in config.iter_mut() {
        match key_stem(key) {
            "net" => *value = nic(state, at, key, value, true),
            "vmgenid" => *value = fresh_uuid(state, at, key),
            "smbios" => *value = format!("uuid={}", fresh_uuid(state, at, key)),
            _ => {}
        }
    }
}

pub(super) fn fresh_uuid(state: &State, at: &GuestRef, key: &str) -> String {
    derived_uuid(&seed(state, at, key))
}

/// One key a line. Proxmox asks `ssh-keygen`; this checks only the type and the encoding.
pub(super) fn check_ssh_keys(keys: &str) -> ApiResult<()> {
    for line in keys.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let words: Vec<_> = line.split_whitespace().collect();
        let is_key = |pair: &[&str]| {
            let [algorithm, blob] = pair else { return false };
            let known = ["ssh-", "ecdsa-", "sk-"].iter().any(|family| algorithm.starts_with(family));
            known
                && blob.starts_with("AAAA")
                && blob.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
        };
        ensure!(words.windows(2).any(is_key), "SSH public key validation error");
    }
    Ok(())
}

/// Stands in for chance, so that runs repeat.
fn seed(state: &State, at: &GuestRef, key: &str) -> String {
    format!("{at} {key} {} {:?}", state.now.0, state.guest(at).map(|guest| guest.digest()))
}

fn nic(state: &State, at: &GuestRef, key: &str, value: &str, renew: bool) -> String {
    let mut nic = Props::parse(value, "model");
    let named = NIC_MODELS.split_whitespace().find_map(|model| nic.remove_entry(model));
    let (model, mac) = named.unzip();
    let mac =
        mac.or(nic.remove("macaddr")).or(nic.remove("hwaddr")).filter(|_| !renew).unwrap_or_else(|| {
            let digits = sha1_hex(&seed(state, at, key)).to_uppercase();
            let octets = [0..2, 2..4, 4..6].map(|octet| digits.get(octet).unwrap_or_default());
            format!("{}:{}", state.options.text("mac_prefix").unwrap_or("BC:24:11"), octets.join(":"))
        });
    let first = match at.kind {
        Kind::Qemu => format!("{}={mac}", model.or(nic.remove("model")).unwrap_or_default()),
        Kind::Lxc => {
            nic.set("hwaddr", mac);
            nic.set("type", "veth");
            format!("name={}", nic.remove("name").unwrap_or_default())
        }
    };
    nic.set("", first);
    nic.print("")
}
