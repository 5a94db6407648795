//! The outages that let a change through and would refuse its undo.

use std::collections::BTreeMap;

use tokio::sync::{Mutex, OnceCell};

use super::{Undoable, state_before, unreadable};
use crate::{
    pve::{Rights, attached_volumes, bridges_in, volumes_in_use},
    tools::{common::prelude::*, ha::rules::why_unusable, nodes::is_quorate},
};

/// Read when first needed, and once for all guests of a call.
#[derive(Default)]
pub(super) struct Outages {
    quorum: OnceCell<Undoable<()>>,
    /// A row for each storage on each node.
    storages: OnceCell<Vec<Value>>,
    bridges: Mutex<BTreeMap<NodeName, Vec<Value>>>,
    rights: OnceCell<Rights>,
}

impl Outages {
    /// A guest runs on without much that its start needs. What is hidden from the token counts as being there.
    pub(super) async fn check_start(&self, pve: &Reader, guest: &Guest) -> Undoable<()> {
        self.quorum.get_or_init(|| check_quorum(pve)).await.clone()?;
        let config = state_before(pve, guest.at(&["config"])).await?;
        let consequence = format!("{guest} cannot be started again");
        for volume in volumes_in_use(&config) {
            self.check_storage(pve, &volume.volid.storage(), Some(&guest.node), &consequence).await?;
        }
        for (_, bridge) in bridges_in(&config) {
            if self.lacks_bridge(pve, &guest.node, &bridge).await.map_err(unreadable)? {
                return Err(format!("{consequence} while its node has no bridge {bridge}."));
            }
        }
        Ok(())
    }

    /// Fails with `consequence` if the storage is down or missing on that node, or without one is down on any.
    pub(super) async fn check_storage(
        &self,
        pve: &Reader,
        storage: &str,
        node: Option<&NodeName>,
        consequence: &str,
    ) -> Undoable<()> {
        let read = || pve.rows(api!["cluster", "resources"].with("type", "storage"), &[]);
        let all = self.storages.get_or_try_init(read).await.map_err(unreadable)?;
        let is_it = |row: &&Value| row["storage"] == storage && node.is_none_or(|node| row["node"] == **node);
        let is_down = match all.iter().find(is_it) {
            None if node.is_some() => {
                let rights = self.rights(pve).await.map_err(unreadable)?;
                rights.holds(&format!("/storage/{storage}"), "Datastore.Audit")
            }
            _ => all.iter().filter(is_it).any(|row| row["status"] != "available"),
        };
        if is_down { Err(format!("{consequence} while storage {storage} is not available.")) } else { Ok(()) }
    }

    async fn lacks_bridge(&self, pve: &Reader, node: &NodeName, bridge: &str) -> Result<bool> {
        let mut known = self.bridges.lock().await;
        if !known.contains_key(node) {
            let list = api!["nodes", node, "network"].with("type", "any_bridge");
            known.insert(node.clone(), pve.rows(list, &[]).await?);
        }
        let is_listed = known[node].iter().any(|row| row["iface"] == bridge);
        Ok(!is_listed && self.rights(pve).await?.sees_bridges())
    }

    async fn rights(&self, pve: &Reader) -> Result<&Rights> {
        self.rights.get_or_try_init(|| pve.rights()).await
    }
}

async fn check_quorum(pve: &Reader) -> Undoable<()> {
    match pve.rows(api!["cluster", "status"], &[]).await {
        Ok(members) if is_quorate(&members) => Ok(()),
        Ok(_) => Err("No guest can be started again while the cluster has no quorum.".to_owned()),
        Err(_) if pve.nodes().await.is_ok_and(|nodes| nodes.len() == 1) => Ok(()),
        Err(error) => Err(format!(
            "proxmox_start_resource starts a guest again if the cluster has quorum, which is not known: {error}"
        )),
    }
}

/// Replicas are erased by the node that runs the job, and only once it is known that no other guest uses them.
pub(super) async fn check_replication(pve: &Reader, job: &str, target: &str) -> Undoable<()> {
    let refusal = |why: String| {
        Err(format!(
            "The job cannot be removed with its replicas while {why}. proxmox_delete_replication keeps them."
        ))
    };
    let inventory = pve.guest_list().await.map_err(unreadable)?;
    let vmid = job.split('-').next().and_then(|vmid| vmid.parse().ok());
    let Some((guest, _)) = vmid.and_then(|vmid| inventory.guests.get(&vmid)) else { return Ok(()) };
    if let Some(node) = inventory.offline.iter().find(|node| ***node == *target || **node == guest.node) {
        return refusal(format!("{node} is offline"));
    }
    let volumes = attached_volumes(&state_before(pve, guest.at(&["config"])).await?);
    match volumes.iter().find(|volume| volume.volid.owner().is_some_and(|owner| owner != guest.vmid)) {
        Some(borrowed) => refusal(format!("{guest} uses {borrowed} of another guest")),
        None => Ok(()),
    }
}

/// Undoing the request would erase the disks that it makes, which takes the config of every guest that reaches their
/// storages. `None` stands for storages that are not known yet.
pub(super) async fn check_new_disks(pve: &Reader, on: Option<Vec<StorageId>>) -> Undoable<()> {
    if on.as_ref().is_some_and(Vec::is_empty)
        || pve.nodes().await.map_err(unreadable)?.iter().all(|node| node.online)
    {
        return Ok(());
    }
    let (inventory, storages) = tokio::try_join!(pve.guest_list(), pve.storages()).map_err(unreadable)?;
    let may_hold_them =
        |row: &&Value| on.as_ref().is_none_or(|ids| ids.iter().any(|id| row["storage"] == **id));
    for storage in storages.0.iter().filter(|row| row.flag("shared")).filter(may_hold_them) {
        let reaches = |node: &NodeName| storage["nodes"].is_null() || storage.lists("nodes", node);
        let mut nodes = inventory.guests.values().map(|(guest, _)| &guest.node);
        if let Some(node) = nodes.find(|node| inventory.offline.contains(node) && reaches(node)) {
            let id = storage.text("storage");
            return Err(format!(
                "A new disk on the shared storage {id} cannot be erased again while {node} is offline."
            ));
        }
    }
    Ok(())
}

/// HA moves its guests away from a node that it cannot use.
pub(super) async fn check_node_for_ha(pve: &Reader, vmid: Vmid) -> Undoable<()> {
    let nodes = pve.nodes().await.map_err(unreadable)?;
    if nodes.iter().all(|node| why_unusable(node).is_none()) {
        return Ok(());
    }
    let inventory = pve.guest_list().await.map_err(unreadable)?;
    let Some((guest, _)) = inventory.guests.get(&vmid) else { return Ok(()) };
    match nodes.iter().find(|node| node.name == guest.node).and_then(why_unusable) {
        Some(reason) => Err(format!("{reason} So HA moves {guest} to a node of its choice.")),
        None => Ok(()),
    }
}
