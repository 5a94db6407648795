//! Removing a lock that its operation left behind.

use crate::{
    engine::NodeJob,
    pve::locks,
    tools::common::{lack, prelude::*},
};

/// Removes a guest's stale lock. Refuses while any task may hold it.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct UnlockGuest {
    vmid: Vmid,
}

impl Change for UnlockGuest {
    const NAME: &str = "proxmox_unlock_guest";
    const TOOLSET: Toolset = Toolset::Host;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 206}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        let lock = status.text("lock");
        if lock.is_empty() {
            return Ok(Plan::new([], guest.reply(json!({ "unlocked": false, "note": "It has no lock." }))));
        }
        if lock == "suspended" {
            return Err(Error::blocked(format!(
                "{guest} is hibernated, and its lock keeps its saved memory and its disks in step. \
                 proxmox_resume_resource wakes it."
            )));
        }
        let (obstacle, holder) =
            tokio::try_join!(super::obstacle_on(pve, &guest.node), possible_holder(pve, &guest, lock))?;
        // The lock is read again. A task that ended meanwhile has released it, and a new task may have taken another.
        let is_same = pve.guest(self.vmid).await?.1["lock"] == lock;
        let changed =
            (!is_same).then(|| Error::blocked(format!("The lock of {guest} has just changed. Look again.")));
        let mut words = format!("Remove the lock ({lock}) of {guest}");
        let mut reply = guest.reply(json!({ "unlocked": true, "lock": lock }));
        if let Some(leftovers) = leftovers(lock) {
            words = format!("{words}. {leftovers}");
            reply["left_behind"] = leftovers.into();
        }
        let step = pve.step_on_node(&guest.node, NodeJob::Unlock(guest.clone()), words).await;
        Ok(Plan::new([step], reply).blocked_by(obstacle).blocked_by(holder).blocked_by(changed))
    }
}

/// Why the lock may still be in use. Every node is asked, because the task of a migration or a clone runs on another
/// node than the guest that it locks.
async fn possible_holder(pve: &Reader, guest: &Guest, lock: &str) -> Result<Option<Error>> {
    let nodes = pve.nodes().await?;
    let blind = |why: String| {
        Some(Error::blocked(format!("A task may hold the lock of {guest}, and not all can be seen. {why}")))
    };
    for node in &nodes {
        let path = format!("/nodes/{}", node.name);
        if !node.online {
            return Ok(blind(format!("Node {} is offline.", node.name)));
        }
        // Asked path by path, since the list of all privileges leaves out a path with NoAccess.
        if !pve.privileges(&path).await?.contains_key("Sys.Audit") {
            return Ok(blind(lack(pve, &path, "Sys.Audit")));
        }
    }
    let each = pve.model().each(&nodes);
    for (node, tasks) in each.read(|node| pve.model().read_list(locks::active_tasks(&node.name), &[])).await {
        let tasks = match tasks {
            Ok(tasks) => tasks,
            Err(error) => return Ok(blind(error.message)),
        };
        if let Some(task) = tasks.iter().find(|task| locks::may_hold(task, guest, lock)) {
            let message = format!(
                "A {} task on {} may hold the lock ({lock}) of {guest}. Wait for it with proxmox_wait_task, or end it \
                 with proxmox_cancel_task.",
                task.text("type"),
                node.name
            );
            return Ok(Some(Error::blocked(message).with("task_upid", &task["upid"])));
        }
    }
    Ok(None)
}

/// What an operation that was cut short with this lock may have left.
fn leftovers(lock: &str) -> Option<&'static str> {
    Some(match lock {
        "snapshot" => {
            "A snapshot may be half made: proxmox_list_snapshots shows it with a `snapstate`. Delete it, and never roll back to it."
        }
        "snapshot-delete" => {
            "A snapshot may be half deleted: proxmox_list_snapshots shows it with a `snapstate`. Delete it again."
        }
        "rollback" => {
            "Some disks may be rolled back and others not. Repeat the rollback before the guest is started."
        }
        "clone" | "create" | "copy" => {
            "The guest may be an unfinished copy, with disks that are missing or partly written. If so, destroy it and make it again."
        }
        "migrate" => {
            "The other node may hold copies of its disks, and a QEMU process for it. Check that it runs on one node only before it is started."
        }
        "backup" => "A partial archive, and for a container a snapshot `vzdump`, may remain.",
        "disk" => {
            "A disk may be partly moved or resized, and a partial copy may remain on the target storage."
        }
        "suspending" => "A volume for its memory may remain, under the key `vmstate`.",
        "mounted" => "Its file systems may still be mounted on the node: `pct unmount` releases them.",
        "destroyed" => "Some of its disks may be gone already. Destroy it again.",
        _ => return None,
    })
}
