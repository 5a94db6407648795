//! Settings that Proxmox takes only from root@pam with a password, and so from no token.

use crate::{
    pve::PropertyString,
    tools::common::{key_stem, prelude::*},
};

/// Why Proxmox will refuse these settings, if it will. `config` is the guest's present one.
pub(crate) fn needs_root(kind: GuestKind, settings: &[(String, String)], config: &Value) -> Option<String> {
    let (key, what) = settings.iter().find_map(|(key, value)| {
        let what = match kind {
            GuestKind::Qemu => in_vm(key, value),
            GuestKind::Lxc => in_container(key, value, config),
        };
        Some((key, what?))
    })?;
    Some(format!(
        "{key} is {what}, which Proxmox takes only from root@pam with a password, and from no API token. Set it \
         with `{} set` on the node.",
        kind.pick("qm", "pct")
    ))
}

pub(crate) fn is_host_path(disk: &str) -> bool {
    let options = PropertyString::parse(disk);
    let volume = options.default_value(&["file", "volume"]);
    volume.into_iter().chain(options.get("import-from")).any(|source| source.starts_with('/'))
}

fn in_vm(key: &str, value: &str) -> Option<&'static str> {
    let options = PropertyString::parse(value);
    let is_mapped = options.get("mapping").is_some();
    match key_stem(key) {
        "args" | "hookscript" | "affinity" => Some("a setting of the host"),
        "ide" | "sata" | "scsi" | "virtio" if is_host_path(value) => Some("a path on the host"),
        "usb" if options.default_value(&["host"]).is_some_and(|host| host.eq_ignore_ascii_case("spice")) => {
            None
        }
        "usb" | "hostpci" if !is_mapped => Some("a device of the host without a mapping"),
        "serial" | "parallel" if value != "socket" => Some("a port of the host"),
        _ => None,
    }
}

fn in_container(key: &str, value: &str, config: &Value) -> Option<&'static str> {
    let beyond_nesting = |features: &str| {
        let features = PropertyString::parse(features);
        let others = features.items().filter(|(name, _)| *name != Some("nesting"));
        let mut others: Vec<_> =
            others.map(|(name, value)| (name.map(String::from), value.to_owned())).collect();
        others.sort();
        others
    };
    match key_stem(key) {
        "mp" | "rootfs" if is_host_path(value) => Some("a bind mount"),
        "dev" => Some("a device of the host"),
        "hookscript" => Some("a setting of the host"),
        "features" if !config.flag("unprivileged") => Some("a feature of a privileged container"),
        "features" if beyond_nesting(value) != beyond_nesting(config.text("features")) => {
            Some("a feature other than nesting")
        }
        _ => None,
    }
}
