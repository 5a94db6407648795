//! What the guard of a write may watch: the thing that the write changes, and what goes with that thing.

use super::{Condition, Watched};
use crate::pve::{
    Endpoint, Guest, api,
    operations::{HaOperation, Meaning, Operation, SettingsChange, Thing, Write},
};

pub(super) fn covers(write: &Write, condition: &Condition) -> bool {
    let watched = match condition {
        Condition::Same { watched, .. } => watched,
        Condition::Unused(unused) => {
            return write.guest().is_some_and(|guest| guest.vmid == unused.guest.vmid);
        }
    };
    let endpoint = &write.request.endpoint;
    if watched.read.backup_server() != endpoint.backup_server() {
        return false;
    }
    // A backup server names a snapshot by parameters, and not in the path.
    if matches!(write.operation, Operation::Settings(SettingsChange { thing: Thing::Mark, .. })) {
        let is_own = |param| endpoint.params().contains(param);
        return watched.read.segments() == endpoint.segments() && watched.read.params().iter().all(is_own);
    }
    if watched.read == api!["access", "acl"] {
        let own = write.acl_entries().map(|(key, value)| (key.to_owned(), [value].into()));
        return own.is_some() && watched.rows == own;
    }
    if watched.read == api!["cluster", "ha", "rules"]
        && matches!(write.operation, Operation::Ha(HaOperation::Resource { .. }))
    {
        return watched.keys.iter().eq(["rule"]);
    }
    is_own_path(write, &watched.read)
        || is_placement(write, watched)
        || write.guest().is_some_and(|guest| is_part_of(guest, &watched.read))
}

/// The path of the write, or the list of which it changes one item.
fn is_own_path(write: &Write, read: &Endpoint) -> bool {
    let own = without_node_of_guest(&write.request.endpoint);
    let list = own.split_last().map(|(_, list)| list).filter(|_| write.request.method.path.ends_with('}'));
    let watched = without_node_of_guest(read);
    read.params().is_empty() && (watched == own || Some(&watched[..]) == list)
}

/// The nodes or pools of guests, for a write that changes those.
fn is_placement(write: &Write, watched: &Watched) -> bool {
    let places_guests = write.operation.movers().is_some()
        || matches!(write.operation, Operation::Settings(SettingsChange { thing: Thing::Pool, .. }));
    places_guests
        && watched.read == api!["cluster", "resources"].with("type", "vm")
        && !watched.keys.is_empty()
        && watched.keys.iter().all(|key| ["vmid", "node", "pool"].contains(&key.as_str()))
}

/// The guest's config, snapshots or firewall rules, or a storage's list of its disks.
fn is_part_of(guest: &Guest, read: &Endpoint) -> bool {
    if let ["nodes", node, "storage", storage, "content"] = read.segments()[..] {
        return *read == api!["nodes", node, "storage", storage, "content"].with("vmid", guest.vmid);
    }
    let parts = [guest.at(&["config"]), guest.at(&["snapshot"]), guest.at(&["firewall", "rules"])];
    read.params().is_empty()
        && parts.iter().any(|part| without_node_of_guest(part) == without_node_of_guest(read))
}

/// A guest may have moved since its guard was made. That is a change, and not a guard of something else.
fn without_node_of_guest(path: &Endpoint) -> Vec<&str> {
    let mut segments = path.segments();
    if let ["nodes", _, "qemu" | "lxc", _, ..] = segments[..] {
        segments[1] = "";
    }
    segments
}
