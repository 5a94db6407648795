//! What Proxmox allows only in a node's shell.

mod maintenance;
mod unlock;

use std::time::Duration;

use super::common::{counted, prelude::*, require_node};
use crate::engine::NodeJob;
pub(super) use maintenance::NodeMaintenance;
pub(super) use unlock::UnlockGuest;

/// Upgrades all packages of a node, keeping its config files. It runs detached: calling again reports on the same run.
/// Refuses a new major release. It does not reboot.
#[derive(Deserialize, JsonSchema)]
pub(super) struct UpgradeNode {
    node: NodeName,
    /// Seconds to wait for its end, default 120.
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: Option<u64>,
}

impl Change for UpgradeNode {
    const NAME: &str = "proxmox_upgrade_node";
    const TOOLSET: Toolset = Toolset::Host;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"node": "pve1"}"#;
    const LOGGED_RESULT: &[&str] = &["started", "done", "packages"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let node = self.node;
        let wait = Duration::from_secs(self.wait_timeout.unwrap_or(120));
        let (obstacle, guests) = tokio::try_join!(obstacle_on(pve, &node), pve.model().guests())?;
        let running = guests.iter().filter(|row| row.guest.node == node && row.status != "stopped").count();
        if running > 0 {
            pve.warn(format!("Node {node} has {}.", counted(running, "running guest")));
        }
        let words = format!(
            "Upgrade all packages of node {node}, unless that removes proxmox-ve or is a new major release"
        );
        let step = pve.step_on_node(&node, NodeJob::Upgrade { wait }, words).await;
        let reply = move |outputs: Vec<crate::engine::Output>| {
            Ok(outputs.into_iter().fold(json!({ "node": node }), |reply, output| merged(reply, output.data)))
        };
        Ok(Plan::replying([step], reply).blocked_by(obstacle))
    }
}

/// Why no command should run on the node. Without quorum /etc/pve is read-only, on which Proxmox's programs and
/// packages fail halfway.
async fn obstacle_on(pve: &Reader, node: &NodeName) -> Result<Option<Error>> {
    let (nodes, members) = tokio::try_join!(pve.nodes(), pve.rows(api!["cluster", "status"], &[]))?;
    require_node(&nodes, "node", node)?;
    let problem = if !super::nodes::is_quorate(&members) {
        "The cluster has no quorum. proxmox_health says what is wrong.".to_owned()
    } else if !super::nodes::is_member(&members, node) {
        format!("Node {node} is offline.")
    } else {
        return Ok(None);
    };
    Ok(Some(Error::blocked(problem)))
}
