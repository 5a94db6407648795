//! Keeping a survey to one guest or one node.

use std::sync::Arc;

use super::{check::Scope, survey::Survey};
use crate::{
    engine::model::Guests,
    tools::common::{prelude::*, require_node},
};

impl Survey<'_> {
    /// Drops what lies outside the scope. A guest's node stays, as its troubles are the guest's too.
    pub(super) async fn narrow(&mut self) -> Result<()> {
        let node = match &self.scope {
            Scope::Cluster => return Ok(()),
            Scope::Node(node) => {
                require_node(&self.pve.nodes().await?, "node", node)?;
                let on_node = self.guests.iter().filter(|row| row.guest.node == *node).cloned().collect();
                self.guests = Arc::new(Guests::new(on_node));
                node.clone()
            }
            Scope::Guest(vmid) => {
                self.guests = Arc::new(Guests::new(Vec::from_iter(self.guests.with_id(*vmid).cloned())));
                match self.guests.first() {
                    Some(row) => row.guest.node.clone(),
                    None => return Err(self.pve.not_found(*vmid).await),
                }
            }
        };
        for rows in [&mut self.nodes, &mut self.storages, &mut self.networks] {
            rows.retain(|row| row["node"] == *node);
        }
        Ok(())
    }

    /// Whether something of this guest, or of an unknown one, belongs in the report.
    pub(super) fn concerns(&self, vmid: Option<Vmid>) -> bool {
        matches!(self.scope, Scope::Cluster) || vmid.is_some_and(|vmid| self.guest(vmid).is_some())
    }
}
