//! Formats of storages, their options and their volumes.

use super::Rule::{self, AnyFormat, Function, Matches, OneOf, Passes};
use super::{Verdict, check_format, digits, is_valid, require};
use crate::schema::pattern::Pattern;
use crate::state::values::Version;

pub(super) const FORMATS: &[(&str, Rule)] = &[
    ("disk-size", Matches(r"\d+(\.\d+)?([KMGT](iB)?)?", "value does not look like a valid disk size: {}")),
    ("pve-storage-id", Function(storage_id)),
    ("storage-pair", Function(storage_pair)),
    (
        "pve-storage-content",
        OneOf("images rootdir vztmpl iso backup snippets import none", "invalid content type '{}'"),
    ),
    ("pve-storage-format", OneOf("raw qcow2 vmdk subvol", "invalid format '{}'")),
    // Proxmox's patterns for paths have no anchor at the end, so they judge only the first character.
    ("pve-storage-path", Matches(r"(?s)/[^;()].*", "value does not look like a valid absolute path")),
    (
        "pve-storage-path-in-property-string",
        Matches(
            r"(?s)/[^;,=()].*",
            "Value does not look like a valid absolute path. These symbols are currently not allowed in path: ;,=()",
        ),
    ),
    (
        "pve-storage-server",
        AnyFormat(&["ip", "dns-name"], "value does not look like a valid server name or IP address"),
    ),
    ("pve-storage-portal-dns", Function(portal)),
    ("pve-storage-options", Matches(r"\S+", "invalid options '{}'")),
    (
        "pve-storage-vgname",
        Matches(r"[A-Za-z0-9][\w.-]*[A-Za-z0-9]", "lvm name '{}' contains illegal characters"),
    ),
    ("pve-storage-zfs-blocksize", Function(zfs_block_size)),
    ("pve-dir-override", Passes(is_folder_override, "invalid override '{}'")),
    ("pve-volume-id", Matches(r"[A-Za-z][\w.-]*[A-Za-z0-9]:.+", NOT_VOLUME)),
    ("pve-volume-id-or-absolute-path", Passes(is_volume_or_path, NOT_VOLUME)),
    (
        "pve-volume-id-or-qm-path",
        Passes(|text| matches!(text, "none" | "cdrom") || is_volume_or_path(text), NOT_VOLUME),
    ),
];

const NOT_VOLUME: &str = "unable to parse volume ID '{}'";

fn is_volume_or_path(text: &str) -> bool {
    text.starts_with('/') || is_valid("pve-volume-id", text)
}

fn storage_id(id: &str, _: Version) -> Verdict {
    static ID: Pattern = Pattern::new(r"[A-Za-z][\w.-]*[A-Za-z0-9]");
    require(id.len() >= 2, || format!("storage ID '{id}' cannot be shorter than 2 characters"))?;
    require(ID.matches(id)?, || format!("storage ID '{id}' contains illegal characters"))
}

/// `source:target`, a target for all sources, or `1` for the same storage on the other side.
fn storage_pair(pair: &str, _: Version) -> Verdict {
    let mut ids = pair.splitn(2, ':').filter(|_| pair != "1");
    ids.try_for_each(|id| check_format("pve-storage-id", id))
        .map_err(|cause| format!("entry '{pair}' contains invalid ID - {cause}"))
}

/// A host with an optional port, which follows a bare IPv6 address after a dot.
fn portal(text: &str, _: Version) -> Verdict {
    static NAMED: Pattern = Pattern::new(r"([a-zA-Z0-9.-]+|\[[a-zA-Z0-9.:-]+\])(:\d+)?");
    let without_port = text.rsplit_once('.').filter(|(_, port)| digits(port).is_some());
    let is_ipv6 = is_valid("ipv6", text) || without_port.is_some_and(|(host, _)| is_valid("ipv6", host));
    require(is_ipv6 || NAMED.matches(text)?, || "value does not look like a valid portal address".into())
}

fn zfs_block_size(text: &str, _: Version) -> Verdict {
    static SIZE: Pattern = Pattern::new(r"[1-9]\d*[kKmM]?");
    if text.is_empty() {
        return Ok(());
    }
    require(SIZE.matches(text)?, || {
        format!(
            "invalid ZFS blocksize format '{text}'. Use a positive number (no leading zeros) with an optional 'k' \
             or 'm' suffix."
        )
    })?;
    let bytes = crate::state::values::Size::parse(&text.to_ascii_uppercase()).unwrap_or_default().0;
    require(bytes.is_power_of_two() && (512..=16 << 20).contains(&bytes), || {
        format!(
            "value '{text}' is not a valid ZFS blocksize. Must be a power of 2 between 512B and 16MiB (e.g., 4k, \
             8k, 16k, 64k, 1m)."
        )
    })
}

/// `<content type>=<folder>`, where the folder cannot lead out of the storage.
fn is_folder_override(text: &str) -> bool {
    text.split_once('=').is_some_and(|(content, folder)| {
        is_valid("pve-storage-content", content)
            && (1..1023).contains(&folder.len())
            && !folder.contains("..")
            && !folder.ends_with('.')
            && folder.split('/').all(|name| name.len() < 255)
    })
}
