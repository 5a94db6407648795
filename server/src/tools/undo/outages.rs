//! The outages that let a change through and would refuse its undo.

use super::{Undoable, state_before, unreadable};
use crate::{
    pve::{bridges_in, volumes_in_use},
    tools::{common::prelude::*, nodes::is_quorate},
};

/// A guest runs on without much that its start needs. What is hidden from the token counts as being there.
pub(super) async fn check_start(pve: &Reader, guest: &Guest) -> Undoable<()> {
    let consequence = format!("{guest} cannot be started again");
    check_quorum(pve).await?;
    let config = state_before(pve, guest.at(&["config"])).await?;
    for volume in volumes_in_use(&config) {
        check_storage(pve, &volume.volid.storage(), Some(&guest.node), &consequence).await?;
    }
    for (_, bridge) in bridges_in(&config) {
        if lacks_bridge(pve, &guest.node, &bridge).await.map_err(unreadable)? {
            return Err(format!("{consequence} while its node has no bridge {bridge}."));
        }
    }
    Ok(())
}

/// Fails with `consequence` if the storage is down or missing on that node, or without a node if it is down on any.
pub(super) async fn check_storage(
    pve: &Reader,
    storage: &str,
    node: Option<&NodeName>,
    consequence: &str,
) -> Undoable<()> {
    let all = pve.model().storage_states().await.map_err(unreadable)?;
    let is_it = |row: &&Value| row["storage"] == storage && node.is_none_or(|node| row["node"] == **node);
    let is_down = match all.iter().find(is_it) {
        None if node.is_some() => {
            let rights = pve.model().rights().await.map_err(unreadable)?;
            rights.holds(&format!("/storage/{storage}"), "Datastore.Audit")
        }
        _ => all.iter().filter(is_it).any(|row| row["status"] != "available"),
    };
    if is_down { Err(format!("{consequence} while storage {storage} is not available.")) } else { Ok(()) }
}

async fn lacks_bridge(pve: &Reader, node: &NodeName, bridge: &str) -> Result<bool> {
    let bridges = pve.model().list(api!["nodes", node, "network"].with("type", "any_bridge")).await?;
    Ok(!bridges.iter().any(|row| row["iface"] == bridge) && pve.model().rights().await?.sees_bridges())
}

async fn check_quorum(pve: &Reader) -> Undoable<()> {
    match pve.model().list(api!["cluster", "status"]).await {
        Ok(members) if is_quorate(&members) => Ok(()),
        Ok(_) => Err("No guest can be started again while the cluster has no quorum.".to_owned()),
        Err(_) if pve.nodes().await.is_ok_and(|nodes| nodes.len() == 1) => Ok(()),
        Err(error) => Err(format!(
            "proxmox_start_resource starts a guest again if the cluster has quorum, which is not known: {error}"
        )),
    }
}

/// Fails if the engine would refuse to erase the disks that a guest is about to get, as when a node that reaches their
/// storage is offline. `None` stands for storages that are not known yet.
pub(super) async fn check_new_disks(pve: &Reader, guest: &Guest, on: Option<Vec<StorageId>>) -> Undoable<()> {
    if on.as_ref().is_some_and(Vec::is_empty) {
        return Ok(());
    }
    // The engine's search reads many guests, which is worth its cost here only when some are out of sight.
    let (nodes, hidden) =
        tokio::try_join!(pve.model().nodes(), pve.model().hidden_guests()).map_err(unreadable)?;
    if nodes.iter().all(|node| node.online) && hidden.are_ruled_out() {
        return Ok(());
    }
    let storages = pve.model().storages().await.map_err(unreadable)?;
    let may_hold_them = |row: &&Value| match &on {
        Some(ids) => ids.iter().any(|id| row["storage"] == **id),
        None => row.lists("content", guest.kind.pick("images", "rootdir")),
    };
    let stand_in = |row: &Value| format!("{}:vm-{}-new-disk", row.text("storage"), guest.vmid).parse().ok();
    let disks = storages.0.iter().filter(may_hold_them).filter_map(stand_in).collect();
    match pve.refusal_to_erase(disks, &guest.node, guest.vmid).await {
        Some(error) => Err(format!("A new disk could not be erased again. {error}")),
        None => Ok(()),
    }
}
