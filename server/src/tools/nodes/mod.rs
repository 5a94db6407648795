//! A node as a machine.

mod power;

use super::common::prelude::*;
use crate::engine::Endpoint;
pub(super) use power::{NodePower, boot_time, is_back};

async fn of_node(pve: &Reader, node: &NodeName, key: &str, endpoint: Endpoint, order: &str) -> Result<Value> {
    Ok(merged(json!({ "node": node }), listing(key, pve.rows(endpoint, &[order]).await?)))
}

/// Lists a node's system services and their state.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListNodeServices {
    node: NodeName,
}

impl Query for ListNodeServices {
    const NAME: &str = "proxmox_list_node_services";
    const TOOLSET: Toolset = Toolset::Nodes;
    const EXAMPLE: &str = r#"{"node": "pve1"}"#;
    const LISTS: &[&str] = &["services"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        of_node(pve, &self.node, "services", api!["nodes", self.node, "services"], "service").await
    }
}

/// Lists a node's physical disks, with SMART health and wear.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListDisks {
    node: NodeName,
    #[serde(default)]
    include_partitions: bool,
}

impl Query for ListDisks {
    const NAME: &str = "proxmox_list_disks";
    const TOOLSET: Toolset = Toolset::Nodes;
    const EXAMPLE: &str = r#"{"node": "pve1"}"#;
    const LISTS: &[&str] = &["disks"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let endpoint = api!["nodes", self.node, "disks", "list"]
            .with_flag("include-partitions", self.include_partitions);
        of_node(pve, &self.node, "disks", endpoint, "devpath").await
    }
}

/// Lists a node's pending package updates, as of its last apt update.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListUpdates {
    node: NodeName,
}

impl Query for ListUpdates {
    const NAME: &str = "proxmox_list_updates";
    const TOOLSET: Toolset = Toolset::Nodes;
    const EXAMPLE: &str = r#"{"node": "pve1"}"#;
    const LISTS: &[&str] = &["updates"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        of_node(pve, &self.node, "updates", api!["nodes", self.node, "apt", "update"], "Package").await
    }
}

/// `members` are the rows of `/cluster/status`. A node on its own has no row for a cluster, and needs no quorum.
pub(super) fn is_quorate(members: &[Value]) -> bool {
    members.iter().all(|row| row["type"] != "cluster" || row.flag("quorate"))
}

pub(super) fn is_member(members: &[Value], node: &str) -> bool {
    members.iter().any(|row| row["type"] == "node" && row["name"] == node && row.flag("online"))
}
