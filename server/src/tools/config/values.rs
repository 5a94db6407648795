//! Config values that need care on their way to Proxmox.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::{
    error::{Error, Result},
    pve::{GuestKind, PropertyString, attached_volumes, volumes::is_cloud_init_drive},
    tools::common::key_stem,
};

/// Keys whose type is boolean, for which Proxmox takes only 1 and 0.
const SWITCHES: [&str; 16] = [
    "acpi",
    "allow-ksm",
    "autostart",
    "ciupgrade",
    "console",
    "debug",
    "freeze",
    "keephugepages",
    "kvm",
    "localtime",
    "numa",
    "onboot",
    "protection",
    "reboot",
    "tablet",
    "tdf",
];

/// Keys whose commas and equals signs are only text.
pub(super) const PLAIN_TEXT: [&str; 7] =
    ["description", "cipassword", "ciuser", "sshkeys", "args", "env", "entrypoint"];

pub(crate) fn as_proxmox_takes(key: &str, value: String) -> String {
    match value.trim().to_ascii_lowercase().as_str() {
        _ if key == "sshkeys" => encode_ssh_keys(&value),
        "1" | "true" | "yes" | "on" if SWITCHES.contains(&key) => "1".to_owned(),
        "0" | "false" | "no" | "off" if SWITCHES.contains(&key) => "0".to_owned(),
        _ => value,
    }
}

/// A VM's `sshkeys` are percent-encoded inside the request's own encoding. They may come to us either way.
fn encode_ssh_keys(keys: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let keys = keys.trim();
    // A raw key always has a space after its type.
    let raw = if keys.contains(' ') { keys.into() } else { percent_decode_str(keys).decode_utf8_lossy() };
    utf8_percent_encode(&raw.replace("\r\n", "\n"), ESCAPED).to_string()
}

/// A VM's MAC sits under its model's name or `macaddr`, and a container's under `hwaddr`.
fn mac_of(nic: &PropertyString) -> Option<&str> {
    nic.items().map(|(_, value)| value).find(|value| is_mac(value))
}

pub(crate) fn is_mac(value: &str) -> bool {
    value.len() == 17
        && value.split(':').all(|pair| pair.len() == 2 && pair.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Proxmox gives a NIC that is set without a MAC a new one, and the guest then loses its DHCP lease.
pub(super) fn keep_mac(kind: GuestKind, key: &str, new: &mut String, old: &str) {
    let (mut nic, old) = (PropertyString::parse(new), PropertyString::parse(old));
    if let Some(mac) = mac_of(&old).filter(|_| key_stem(key) == "net" && mac_of(&nic).is_none()) {
        nic.push(kind.pick("macaddr", "hwaddr"), mac);
        *new = nic.to_string();
    }
}

/// The options of the old value that the new one no longer has, such as a VLAN tag.
pub(super) fn dropped_options(key: &str, old: &str, new: &str) -> Vec<String> {
    if PLAIN_TEXT.contains(&key) {
        return Vec::new();
    }
    let (old, new) = (PropertyString::parse(old), PropertyString::parse(new));
    let options = old.items().filter_map(|(name, value)| Some((name?, value)));
    // Proxmox puts a disk's size and a container NIC's type back by itself.
    let is_lost = |(name, value): &(&str, &str)| {
        new.get(name).is_none() && !is_mac(value) && *name != "size" && *value != "veth"
    };
    options.filter(is_lost).map(|(name, value)| format!("{name}={value}")).collect()
}

/// For a VM. A container has `nameserver` and `searchdomain` without cloud-init.
pub(crate) fn is_cloud_init_key(key: &str) -> bool {
    key.starts_with("ci") || matches!(key_stem(key), "sshkeys" | "ipconfig" | "nameserver" | "searchdomain")
}

pub(super) fn lacks_cloud_init_drive(set: &[(String, String)], config: &Value) -> bool {
    set.iter().any(|(key, _)| is_cloud_init_key(key))
        && !set.iter().any(|(_, value)| is_cloud_init_drive(value))
        && !attached_volumes(config).iter().any(|volume| volume.volid.is_cloud_init())
}

/// Proxmox stores a container's `rootfs` as it is given: it makes no volume, changes no size and forgets the old disk.
pub(super) fn rootfs_refusal() -> Error {
    Error::input(
        "rootfs can change only in its options: with another volume or size the container would lose its disk. Grow it \
         with proxmox_resize_disk, or move it with proxmox_move_disk",
    )
}

/// Lets `new` differ from the `old` rootfs only in options other than the size, which it keeps.
pub(super) fn keep_rootfs(new: &mut String, old: &str) -> Result<()> {
    let (mut rootfs, old) = (PropertyString::parse(new), PropertyString::parse(old));
    if let Some(size) = old.get("size").filter(|_| rootfs.get("size").is_none()) {
        rootfs.push("size", size);
    }
    if rootfs.default_value(&["volume"]) != old.default_value(&["volume"])
        || rootfs.get("size") != old.get("size")
    {
        return Err(rootfs_refusal());
    }
    *new = rootfs.to_string();
    Ok(())
}
