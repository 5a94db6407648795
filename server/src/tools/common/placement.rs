//! The node for something new, when the caller names none.

use std::collections::BTreeMap;

use super::{ContentFilter, Filtered, hidden_below, joined, prelude::*};
use crate::{engine::Node, pve::RawRow};

/// `x86_64` or `aarch64`. Proxmox names only the second.
pub(crate) fn architecture_of<'a>(nodes: &'a [Node], name: &NodeName) -> &'a str {
    let node = nodes.iter().find(|node| node.name == *name);
    node.and_then(|node| node.row["host-arch"].as_str()).unwrap_or("x86_64")
}

/// The storages that a node can use now.
pub(crate) async fn node_storage(pve: &Reader, node: &NodeName) -> Result<Vec<Value>> {
    let mut rows = pve.rows(api!["nodes", node, "storage"], &["storage"]).await?;
    rows.retain(|row| row.flag("active"));
    Ok(rows)
}

/// The nodes that someone is emptying, each with a sentence that says so. No guest should be placed on them.
pub(crate) async fn nodes_being_emptied(pve: &Reader) -> Result<BTreeMap<NodeName, String>> {
    let drained = pve.drained_nodes().await;
    let mut emptied = BTreeMap::new();
    for Node { name, row, .. } in pve.model().nodes().await?.iter() {
        if row["hastate"] == "maintenance" {
            emptied.insert(name.clone(), format!("Node {name} is in maintenance mode."));
        } else if drained.contains(name) {
            emptied.insert(name.clone(), format!("Node {name} is being drained."));
        }
    }
    Ok(emptied)
}

/// The node for a new guest: `given`, or else as [`node_with`] among those that nobody is emptying.
pub(crate) async fn choose_node(
    pve: &Reader,
    given: Option<NodeName>,
    storages: &[&StorageId],
    volumes: &[&Volid],
) -> Result<NodeName> {
    match given {
        Some(node) => Ok(node),
        None => node_with(pve, storages, volumes, &nodes_being_emptied(pve).await?).await,
    }
}

/// The first online node that has all `storages` and, as far as the token can see, all `volumes`.
pub(crate) async fn node_with(
    pve: &Reader,
    storages: &[&StorageId],
    volumes: &[&Volid],
    ruled_out: &BTreeMap<NodeName, String>,
) -> Result<NodeName> {
    let needed: Vec<_> =
        storages.iter().copied().cloned().chain(volumes.iter().map(|volume| volume.storage())).collect();
    let mut has_only_the_storage = None;
    for node in pve.nodes().await?.into_iter().filter(|node| node.online).map(|node| node.name) {
        if ruled_out.contains_key(&node) {
            continue;
        }
        let Some(usable) = pve.or_warn(&format!("Node {node}"), node_storage(pve, &node).await) else {
            continue;
        };
        if !needed.iter().all(|id| usable.iter().any(|row| row["storage"] == **id)) {
            continue;
        }
        if holds_all(pve, &node, &usable, volumes).await {
            return Ok(node);
        }
        has_only_the_storage.get_or_insert(node);
    }
    if let Some(node) = has_only_the_storage {
        return Ok(node);
    }
    let hidden = hidden_below(pve, Filtered::STORAGES.below, Filtered::STORAGES.privileges).await?;
    let error = Error::blocked(format!(
        "No online node has the storage needed ({}), as far as the token can see. proxmox_list_storage shows what \
         each node has; or pass `node`.",
        joined(needed, ", ")
    ));
    Err(ruled_out.values().chain(hidden.iter()).fold(error, Error::adding))
}

async fn holds_all(pve: &Reader, node: &NodeName, usable: &[Value], volumes: &[&Volid]) -> bool {
    for volume in volumes {
        let storage = volume.storage();
        if usable.iter().any(|row| row["storage"] == *storage && row.flag("shared")) {
            continue;
        }
        let content = ContentFilter::default().read::<RawRow>(pve, node, &storage).await;
        if !content.is_ok_and(|rows| rows.iter().any(|row| row.value()["volid"] == ***volume)) {
            return false;
        }
    }
    true
}
