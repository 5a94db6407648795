//! A test restore: a copy that cannot disturb the guest that it was made from.

use crate::{
    engine::Endpoint,
    pve::PropertyString,
    tools::{
        common::{joined, key_stem, prelude::*},
        config::is_mac,
    },
};

/// Adds to a restore the settings that replace those in the archive, so that the copy never exists with its links up.
pub(super) async fn isolate(
    pve: &Reader,
    guest: &Guest,
    archive: &Volid,
    restore: Endpoint,
) -> Result<Endpoint> {
    let config = saved_config(pve, &guest.node, archive).await?;
    let entries = config.as_object().into_iter().flatten();
    let saved: Vec<_> =
        entries.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default())).collect();
    if saved.is_empty() {
        return Err(Error::blocked(format!(
            "Proxmox shows no config in {archive}, so it cannot be isolated."
        )));
    }
    let keys = saved.iter().map(|(key, _)| *key);
    let shared: Vec<_> =
        keys.filter(|key| matches!(key_stem(key), "hostpci" | "usb" | "virtiofs" | "dev")).collect();
    if !shared.is_empty() {
        pve.warn(format!(
            "The copy still uses {} of the host. Unset that before a start.",
            joined(shared, ", ")
        ));
    }
    // For a VM this renews the SMBIOS id too. For a container it would bring the saved NICs back.
    let restore = restore.with_flag("unique", guest.kind == GuestKind::Qemu);
    Ok(saved.into_iter().fold(restore, |restore, (key, value)| match key_stem(key) {
        "net" => restore.with(key, disconnected(value)),
        "onboot" => restore.with(key, false),
        "tags" => restore.with(key, ""),
        _ => restore,
    }))
}

/// The settings in a backup: the lines of its config file before the first section, without the notes.
pub(crate) async fn saved_config(pve: &Reader, node: &NodeName, archive: &str) -> Result<Value> {
    let file = pve.get(api!["nodes", node, "vzdump", "extractconfig"].with("volume", archive)).await?;
    let lines = file.as_str().unwrap_or_default().lines();
    let settings = lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'));
    Ok(settings.filter_map(|line| line.split_once(':')).map(|(key, value)| (key, value.trim())).collect())
}

/// The NIC with its link down and without a MAC, so that Proxmox gives it a new one.
pub(crate) fn disconnected(nic: &str) -> String {
    let nic = PropertyString::parse(nic);
    let kept = nic.items().filter_map(|(name, value)| match name {
        Some("link_down" | "macaddr" | "hwaddr") => None,
        // A VM's MAC is written under its model's name.
        Some(model) if is_mac(value) => Some(format!("model={model}")),
        Some(name) => Some(format!("{name}={value}")),
        None => Some(value.to_owned()),
    });
    joined(kept.chain(["link_down=1".to_owned()]), ",")
}
