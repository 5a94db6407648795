//! What Proxmox allows only in a node's shell.

mod maintenance;
mod unlock;

use super::common::{prelude::*, require_node};
pub(super) use maintenance::{NodeMaintenance, maintenance_step, what_ha_has_left_to_do};
pub(super) use unlock::UnlockGuest;

/// Why no command should run on the node. Without quorum /etc/pve is read-only, on which Proxmox's programs and
/// packages fail halfway.
pub(super) async fn obstacle_on(pve: &Reader, node: &NodeName) -> Result<Option<Error>> {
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
