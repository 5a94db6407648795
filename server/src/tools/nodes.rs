//! A node as a machine.

use super::common::{counted, hidden_below, prelude::*, require_node, warn_of_hidden};
use crate::engine::{Endpoint, Target};

async fn of_node(pve: &Reader, node: &NodeName, key: &str, endpoint: Endpoint, order: &str) -> Result<Value> {
    Ok(merged(json!({ "node": node }), listing(key, pve.rows(endpoint, &[order]).await?)))
}

/// Lists a node's system services and their state.
#[derive(Deserialize, JsonSchema)]
pub struct ListNodeServices {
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
pub struct ListDisks {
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
pub struct ListUpdates {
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

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PowerCommand {
    Reboot,
    Shutdown,
}

/// Reboots or shuts down a whole node, stopping its guests. No tool can switch it back on.
#[derive(Deserialize, JsonSchema)]
pub struct NodePower {
    node: NodeName,
    command: PowerCommand,
}

impl Change for NodePower {
    const NAME: &str = "proxmox_node_power";
    const TOOLSET: Toolset = Toolset::Nodes;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"node": "pve3", "command": "reboot"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let node = self.node;
        let (nodes, guests, hidden) =
            tokio::try_join!(pve.nodes(), pve.guest_rows(), hidden_below(pve, "/vms", &["VM.Audit"]))?;
        require_node(&nodes, "node", &node)?;
        let active = guests.iter().filter(|row| row["node"] == *node && row["status"] != "stopped");
        let active: Vec<_> = active.filter_map(Row::vmid).collect();
        let verb = match self.command {
            PowerCommand::Reboot => "Reboot",
            PowerCommand::Shutdown => "Shut down",
        };
        let mut words = format!("{verb} node {node}, which stops {}", counted(active.len(), "running guest"));
        if hidden.is_some() {
            words.push_str(" and any that this token cannot see");
        }
        warn_of_hidden(pve, "Its guests", hidden);
        let members = pve.rows(api!["cluster", "status"], &[]).await.unwrap_or_default();
        if members.iter().any(|row| row["name"] == *node && row.flag("local")) {
            pve.warn(format!(
                "This server reaches Proxmox through {node}, so no tool works while it is down."
            ));
        }
        let mut touched = vec![Target::GuestsOn(node.clone())];

        let online = nodes.iter().filter(|known| known.online).count();
        let is_online = nodes.iter().any(|known| known.online && known.name == node);
        if is_online && online > 1 && (online - 1) * 2 <= nodes.len() {
            let loss = "leaves the cluster without quorum unless a QDevice votes; nodes that run HA guests then reset";
            pve.warn(format!("This {loss}."));
            words = format!("{words} and {loss}");
            let fenced = guests.iter().filter(|row| crate::pve::ha::is_managed(row.text("hastate")));
            touched.extend(fenced.filter_map(|row| row.text("node").parse().ok()).map(Target::GuestsOn));
        }
        let endpoint = api!["nodes", node, "status"].with("command", word(self.command));
        let reply =
            json!({ "node": node, "command": self.command, "issued": true, "running_guests": active });
        Ok(Plan::new([Step::post(endpoint, words).touching(touched)], reply)
            .likely_failure((!is_online).then(|| format!("Node {node} is offline."))))
    }
}
