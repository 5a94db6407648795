//! What an edit pushes out of a config. Every value replaces the old one whole.

use serde_json::Map;

use super::pending::as_text;
use crate::{
    pve::{PropertyString, attached_volumes, split_list},
    tools::common::{joined, prelude::*},
};

/// The old value of each key that is set to another. A password's is not known.
pub(super) fn old_values(set: &[(String, String)], config: &Value) -> Map<String, Value> {
    let is_replaced = |(key, new): &&(String, String)| {
        key != "cipassword"
            && as_text(&config[key]).is_some_and(|old| !old.is_empty() && old != new.trim_end())
    };
    set.iter().filter(is_replaced).map(|(key, _)| (key.clone(), config[key].clone())).collect()
}

/// Warns where a caller may have meant to add, and replaces: disks and tags.
pub(super) fn warn_of_losses(pve: &Reader, set: &[(String, String)], config: &Value) {
    let new_value = |wanted: &str| set.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str());
    for disk in attached_volumes(config) {
        let Some(new) = new_value(&disk.key).map(PropertyString::parse) else { continue };
        let is_kept = new.default_value(&["file", "volume"]) == Some(&*disk.volid);
        if is_kept || disk.options.get("media") == Some("cdrom") || super::holds_last_reference(&disk.key) {
            continue;
        }
        let boot = PropertyString::parse(config.text("boot"));
        let boots = split_list(boot.get("order").unwrap_or_default()).any(|device| device == disk.key);
        pve.warn(format!(
            "This detaches {disk}{}. Its data stays; the guest's own volume is then listed as unused. To add a disk, \
             use a free key; to grow one, proxmox_resize_disk.",
            if boots { ", which the VM boots from" } else { "" }
        ));
    }
    if let Some(tags) = new_value("tags") {
        let is_lost = |old: &&str| !split_list(tags).any(|new| new.eq_ignore_ascii_case(old));
        let lost: Vec<_> = split_list(config.text("tags")).filter(is_lost).collect();
        if !lost.is_empty() {
            pve.warn(format!("`tags` replaces all tags, so this removes {}.", joined(lost, ", ")));
        }
    }
}
