//! The cluster as a whole.

use super::common::prelude::*;

/// The Proxmox version, and each node's state and load. For problems, prefer proxmox_health.
#[derive(Deserialize, JsonSchema)]
pub struct Status {}

impl Query for Status {
    const NAME: &str = "proxmox_status";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (version, nodes) = tokio::try_join!(pve.get(api!["version"]), pve.nodes())?;
        for node in nodes.iter().filter(|node| !node.online) {
            pve.warn(format!("Node {} is offline.", node.name));
        }
        let nodes: Vec<_> = nodes.into_iter().map(|node| node.row).collect();
        Ok(json!({ "version": version["version"], "release": version["release"], "nodes": nodes }))
    }
}
