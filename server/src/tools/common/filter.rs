//! Choosing guests from the inventory.

use std::collections::BTreeSet;

use super::{GuestRow, prelude::*};
use crate::{engine::Node, ids::Tag, pve::split_list};

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct GuestFilter {
    pub node: Option<NodeName>,
    pub status: Option<GuestStatus>,
    pub tag: Option<Tag>,
    /// Only in this pool or one below it.
    pub pool: Option<PoolId>,
    /// Part of the name.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GuestStatus {
    Running,
    Stopped,
    Paused,
    Unknown,
}

impl GuestFilter {
    /// The matching rows of `/cluster/resources`, by VMID. Warns where the list may be short or stale. A row is parsed
    /// in full only when it is taken, since a reply shows one page of them.
    pub(crate) async fn rows(
        &self,
        pve: &Reader,
        kind: GuestKind,
    ) -> Result<impl ExactSizeIterator<Item = Value> + use<>> {
        let nodes = self.nodes(pve).await?;
        // Last, so that concurrent listings do not each hold a whole inventory while they wait.
        let mut rows = pve.model().guests_in_full().await?;
        let visible = rows.len();
        let offline = warn_of_offline(pve, &nodes);
        for (row, _) in rows.iter_mut().filter(|(row, _)| offline.contains(row.node())) {
            row.status = "unknown".into();
        }
        rows.retain(|(row, _)| self.matches(row));
        self.warn_if_hidden(pve, visible, rows.len()).await;
        rows.retain(|(row, _)| row.guest.kind == kind);
        Ok(rows.into_iter().map(|(row, text)| {
            let mut whole = text.value();
            if row.status == "unknown" {
                mark_unknown(&mut whole);
            }
            whole
        }))
    }

    /// As [`rows`](Self::rows), in the small form.
    pub(crate) async fn guests(&self, pve: &Reader) -> Result<Vec<GuestRow>> {
        let nodes = self.nodes(pve).await?;
        let mut guests = pve.model().guests().await?.to_vec();
        let visible = guests.len();
        let offline = warn_of_offline(pve, &nodes);
        for row in guests.iter_mut().filter(|row| offline.contains(row.node())) {
            row.status = "unknown".into();
        }
        guests.retain(|row| self.matches(row));
        self.warn_if_hidden(pve, visible, guests.len()).await;
        Ok(guests)
    }

    async fn nodes(&self, pve: &Reader) -> Result<Vec<Node>> {
        let nodes = pve.nodes().await?;
        self.node.iter().try_for_each(|node| require_node(&nodes, "node", node))?;
        Ok(nodes)
    }

    async fn warn_if_hidden(&self, pve: &Reader, visible: usize, matching: usize) {
        if visible == 0
            && let Some(remedy) = pve.missing_privilege("/vms", "VM.Audit").await
        {
            pve.warn(format!("Guests may be hidden. {remedy}"));
        }
        if let Some(pool) = self.pool.as_ref().filter(|_| matching == 0)
            && let Some(remedy) = pve.missing_privilege(&format!("/pool/{pool}"), "Pool.Audit").await
        {
            pve.warn(format!("Pool membership is hidden. {remedy}"));
        }
    }

    fn matches(&self, row: &GuestRow) -> bool {
        let name = row.name.as_deref().unwrap_or_default();
        self.node.as_ref().is_none_or(|node| row.guest.node == *node)
            && self.status.is_none_or(|status| row.status == word(status))
            && self
                .tag
                .as_ref()
                .is_none_or(|tag| split_list(&row.tags).any(|has| has.eq_ignore_ascii_case(tag)))
            && self.pool.as_ref().is_none_or(|pool| pool.contains(&row.pool))
            && self.name.as_ref().is_none_or(|part| name.to_lowercase().contains(&part.trim().to_lowercase()))
    }
}

/// Fails unless the node that `argument` names is one of `nodes`.
pub(crate) fn require_node(nodes: &[Node], argument: &str, name: &NodeName) -> Result<()> {
    if nodes.iter().any(|node| node.name == *name) {
        return Ok(());
    }
    let known: Vec<_> = nodes.iter().map(|node| &*node.name).collect();
    Err(Error::input(format!("`{argument}`: there is no node {name}, only {}.", known.join(", "))))
}

fn warn_of_offline<'a>(pve: &Reader, nodes: &'a [Node]) -> BTreeSet<&'a str> {
    let offline: BTreeSet<&str> = nodes.iter().filter(|node| !node.online).map(|node| &*node.name).collect();
    for node in &offline {
        pve.warn(format!("Node {node} is offline, so the status of its guests is unknown."));
    }
    offline
}

pub(crate) fn doubt_offline_guests(pve: &Reader, rows: &mut [Value], nodes: &[Node]) {
    let offline = warn_of_offline(pve, nodes);
    for row in rows.iter_mut().filter(|row| offline.contains(row.text("node"))) {
        mark_unknown(row);
    }
}

/// Proxmox goes on showing a dead node's guests as they last were, for five minutes.
fn mark_unknown(row: &mut Value) {
    if row["status"] != "unknown" {
        row["last_status"] = std::mem::replace(&mut row["status"], "unknown".into());
    }
}
