//! Choosing guests from the inventory.

use std::collections::BTreeSet;

use super::prelude::*;
use crate::{engine::Node, ids::Tag};

#[derive(Default, Deserialize, JsonSchema)]
pub struct GuestFilter {
    /// Only on this node.
    pub node: Option<NodeName>,
    /// Only in this state.
    pub status: Option<GuestStatus>,
    /// Only with this tag.
    pub tag: Option<Tag>,
    /// Only in this pool or one below it.
    pub pool: Option<PoolId>,
    /// Part of the name.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GuestStatus {
    Running,
    Stopped,
    Paused,
    Unknown,
}

impl GuestFilter {
    /// The matching rows of `/cluster/resources`, by VMID. Warns where the list may be short or stale.
    pub async fn rows(&self, pve: &Reader) -> Result<Vec<Value>> {
        let nodes = pve.nodes().await?;
        self.node.iter().try_for_each(|node| require_node(&nodes, "node", node))?;
        // Last, so that concurrent listings do not each hold a whole inventory while they wait.
        let mut rows = pve.guest_rows().await?;
        if rows.is_empty()
            && let Some(remedy) = pve.missing_privilege("/vms", "VM.Audit").await
        {
            pve.warn(format!("Guests may be hidden. {remedy}"));
        }
        doubt_offline_guests(pve, &mut rows, &nodes);
        rows.retain(|row| self.matches(row));
        if let Some(pool) = self.pool.as_ref().filter(|_| rows.is_empty())
            && let Some(remedy) = pve.missing_privilege(&format!("/pool/{pool}"), "Pool.Audit").await
        {
            pve.warn(format!("Pool membership is hidden. {remedy}"));
        }
        Ok(rows)
    }

    fn matches(&self, row: &Value) -> bool {
        self.node.as_ref().is_none_or(|node| row["node"] == **node)
            && self.status.is_none_or(|status| row["status"] == json!(status))
            && self.tag.as_ref().is_none_or(|tag| row.lists("tags", tag))
            && self.pool.as_ref().is_none_or(|pool| pool.contains(row.text("pool")))
            && self
                .name
                .as_ref()
                .is_none_or(|name| row.text("name").to_lowercase().contains(&name.trim().to_lowercase()))
    }
}

/// Fails unless the node that `argument` names is one of `nodes`.
pub fn require_node(nodes: &[Node], argument: &str, name: &NodeName) -> Result<()> {
    if nodes.iter().any(|node| node.name == *name) {
        return Ok(());
    }
    let known: Vec<_> = nodes.iter().map(|node| &*node.name).collect();
    Err(Error::input(format!("`{argument}`: there is no node {name}, only {}.", known.join(", "))))
}

pub fn doubt_offline_guests(pve: &Reader, rows: &mut [Value], nodes: &[Node]) {
    let offline: BTreeSet<&str> = nodes.iter().filter(|node| !node.online).map(|node| &*node.name).collect();
    for node in &offline {
        pve.warn(format!("Node {node} is offline, so the status of its guests is unknown."));
    }
    // Proxmox goes on showing a dead node's guests as they last were, for five minutes.
    for row in rows.iter_mut().filter(|row| offline.contains(row.text("node")) && row["status"] != "unknown")
    {
        row["last_status"] = std::mem::replace(&mut row["status"], "unknown".into());
    }
}
