//! Which tasks can hold a guest's lock. Proxmox does not record who took one.

use serde_json::Value;

use super::{Endpoint, Guest, Row, api};

/// The types of task that only show a console, however long they run.
pub(crate) const CONSOLES: [&str; 5] = ["vncproxy", "vncshell", "termproxy", "spiceproxy", "spiceshell"];

pub(crate) fn active_tasks(node: &str) -> Endpoint {
    api!["nodes", node, "tasks"].with("source", "active").with("limit", 10_000_usize)
}

/// `task` is a row of [`active_tasks`], of any node.
pub(crate) fn may_hold(task: &Value, guest: &Guest, lock: &str) -> bool {
    let kind = task.text("type");
    // Moving a disk to another guest has an id such as `100-scsi0>101-scsi1`.
    let names_guest =
        task.text("id").split(['-', '>']).any(|part| part.parse().is_ok_and(|vmid| guest.vmid == vmid));
    let is_unnamed_holder = match lock {
        // A backup of several guests bears no id.
        "backup" | "snapshot" | "snapshot-delete" => kind == "vzdump" && task["node"] == *guest.node,
        // A clone's task bears the id of its source.
        "clone" | "create" | "copy" => kind.ends_with("clone"),
        _ => false,
    };
    !CONSOLES.contains(&kind) && (names_guest || is_unnamed_holder)
}
