//! The nodes, storages and guests that a call is about.

use std::sync::Arc;

use tokio::time::Instant;

use super::check::Scope;
use crate::{
    engine::model::{Guests, Inventory},
    pve::{Rights, sort_rows},
    tools::common::{ConfigSummary, GuestRow, prelude::*, require_node},
};

pub(crate) struct Subjects {
    pub scope: Scope,
    /// These three are rows of `/cluster/resources`. Like the guests, they are only those within the scope. A guest's
    /// node is within it, as its troubles are the guest's too.
    pub nodes: Vec<Value>,
    pub storages: Vec<Value>,
    pub networks: Vec<Value>,
    pub guests: Arc<Guests>,
    /// The whole cluster, whatever the scope.
    pub inventory: Inventory,
    pub rights: Rights,
    pub now: i64,
    pub is_before_pve_9: bool,
}

impl Subjects {
    pub(crate) async fn read(pve: &Reader, scope: Scope) -> Result<Self> {
        let (inventory, rights, now, is_before_pve_9) =
            tokio::try_join!(pve.model().inventory(), pve.rights(), pve.now(), pve.is_before_pve_9())?;
        let (guests, only_node) = match &scope {
            Scope::Cluster => (inventory.guests.clone(), None),
            Scope::Node(node) => {
                require_node(&inventory.nodes, "node", node)?;
                let on_node =
                    inventory.guests.iter().filter(|row| row.guest.node == *node).cloned().collect();
                (Arc::new(Guests::new(on_node)), Some(node.clone()))
            }
            Scope::Guest(vmid) => match inventory.guests.with_id(*vmid) {
                Some(row) => (Arc::new(Guests::new(vec![row.clone()])), Some(row.guest.node.clone())),
                None => return Err(pve.not_found(*vmid).await),
            },
        };
        let mut nodes: Vec<_> = inventory.nodes.iter().map(|node| node.row.clone()).collect();
        let mut storages = inventory.storage_states.to_vec();
        let mut networks = inventory.networks.clone();
        sort_rows(&mut storages, &["storage", "node"]);
        for rows in [&mut nodes, &mut storages, &mut networks] {
            rows.retain(|row| only_node.as_ref().is_none_or(|node| row["node"] == **node));
        }
        Ok(Self { scope, nodes, storages, networks, guests, inventory, rights, now, is_before_pve_9 })
    }

    /// For one guest, drops the storages that it does not use. If its config cannot be read, they all stay.
    pub(crate) async fn keep_storages_of_guest(&mut self, pve: &Reader, deadline: Instant) {
        let Some(row) = self.only_guest().filter(|row| !self.is_offline(row.node())) else { return };
        let Some(Ok(config)) = pve.within(deadline, ConfigSummary::of(pve, &row.guest)).await else { return };
        let volumes = &config.demands.volumes;
        self.storages.retain(|row| volumes.iter().any(|volume| row["storage"] == *volume.volid.storage()));
    }

    /// The guest, if the call is about one.
    pub(crate) fn only_guest(&self) -> Option<&GuestRow> {
        self.guests.first().filter(|_| self.scope.is_one_guest())
    }

    pub(crate) fn guest(&self, vmid: Vmid) -> Option<&GuestRow> {
        self.guests.with_id(vmid)
    }

    /// Whether something of this guest, or of an unknown one, belongs in the report.
    pub(crate) fn concerns(&self, vmid: Option<Vmid>) -> bool {
        matches!(self.scope, Scope::Cluster) || vmid.is_some_and(|vmid| self.guest(vmid).is_some())
    }

    /// Whether the node is within the scope.
    pub(crate) fn has_node(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| node["node"] == name)
    }

    pub(crate) fn is_standalone(&self) -> bool {
        self.inventory.nodes.len() == 1
    }

    fn has_status(&self, name: &str, status: &str) -> bool {
        self.inventory.nodes.iter().any(|node| *node.name == *name && node.row["status"] == status)
    }

    pub(crate) fn is_offline(&self, node: &str) -> bool {
        self.has_status(node, "offline")
    }

    /// Whether the inventory's figures of the node, its guests and its storages are fresh.
    pub(crate) fn is_reporting(&self, node: &str) -> bool {
        self.has_status(node, "online")
    }

    /// The row of each active storage: each node's own copy of a local one, and a shared one once.
    pub(crate) fn active_storages(&self) -> Vec<&Value> {
        let is_active = |row: &&Value| row["status"] == "available" && self.is_reporting(row.text("node"));
        let mut rows: Vec<_> = self.storages.iter().filter(is_active).collect();
        rows.dedup_by_key(|row| storage_label(row));
        rows
    }

    pub(crate) fn takes_backups(&self, node: &str, storage: &str) -> bool {
        let is_it = |row: &&Value| row["node"] == node && row["storage"] == storage;
        let row = self.inventory.storage_states.iter().find(is_it);
        self.is_reporting(node)
            && row.is_some_and(|row| row["status"] == "available" && row.lists("content", "backup"))
    }
}

/// Names one copy of a storage, from its row in the inventory: "storage nas" or "storage local on pve1".
pub(crate) fn storage_label(row: &Value) -> String {
    match row.flag("shared") {
        true => format!("storage {}", row.text("storage")),
        false => format!("storage {} on {}", row.text("storage"), row.text("node")),
    }
}
