//! Config values that need care on their way to Proxmox.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::pve::{GuestKind, PropertyString, attached_volumes};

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
const PLAIN_TEXT: [&str; 7] = ["description", "cipassword", "ciuser", "sshkeys", "args", "env", "entrypoint"];

pub fn as_proxmox_takes(key: &str, value: String) -> String {
    match value.trim().to_ascii_lowercase().as_str() {
        _ if key == "sshkeys" => encode_ssh_keys(&value),
        "1" | "true" | "yes" | "on" if SWITCHES.contains(&key) => "1".to_owned(),
        "0" | "false" | "no" | "off" if SWITCHES.contains(&key) => "0".to_owned(),
        _ => value,
    }
}

/// A VM's `sshkeys` are percent-encoded inside the request's own encoding. They may come to us either way.
pub fn encode_ssh_keys(keys: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let keys = keys.trim();
    // A raw key always has a space after its type.
    let raw = if keys.contains(' ') { keys.into() } else { percent_decode_str(keys).decode_utf8_lossy() };
    utf8_percent_encode(&raw.replace("\r\n", "\n"), ESCAPED).to_string()
}

fn is_indexed(key: &str, stem: &str) -> bool {
    key.strip_prefix(stem).is_some_and(|index| index.parse::<u32>().is_ok())
}

/// A VM's MAC sits under its model's name or `macaddr`, and a container's under `hwaddr`.
fn mac_of(nic: &PropertyString) -> Option<&str> {
    nic.items().map(|(_, value)| value).find(|value| is_mac(value))
}

fn is_mac(value: &str) -> bool {
    value.len() == 17
        && value.split(':').all(|pair| pair.len() == 2 && pair.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Proxmox gives a NIC that is set without a MAC a new one, and the guest then loses its DHCP lease.
pub fn keep_mac(kind: GuestKind, key: &str, new: &mut String, old: &str) {
    let (mut nic, old) = (PropertyString::parse(new), PropertyString::parse(old));
    if let Some(mac) = mac_of(&old).filter(|_| is_indexed(key, "net") && mac_of(&nic).is_none()) {
        nic.push(kind.pick("macaddr", "hwaddr"), mac);
        *new = nic.to_string();
    }
}

/// The options of the old value that the new one no longer has, such as a VLAN tag.
pub fn dropped_options(key: &str, old: &str, new: &str) -> Vec<String> {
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

pub fn lacks_cloud_init_drive(set: &[(String, String)], config: &Value) -> bool {
    let needs_it = |key: &str| key.starts_with("ci") || key == "sshkeys" || is_indexed(key, "ipconfig");
    set.iter().any(|(key, _)| needs_it(key))
        && !set.iter().any(|(_, value)| value.contains("cloudinit"))
        && !attached_volumes(config).iter().any(|volume| volume.volid.contains("cloudinit"))
}
