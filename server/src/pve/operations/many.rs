//! One request for many guests.

use super::{Goal, Inverse, Meaning, node_in};
use crate::{
    error::Result,
    ids::{NodeName, Vmid},
    pve::{
        Guest,
        methods::Request,
        volumes::{Effect, Guests, When},
    },
};

pub(crate) struct ManyGuests {
    pub action: ManyAction,
    /// `None` for a request to the whole cluster.
    pub node: Option<NodeName>,
    /// `None` if the request lists no guests, and so may mean all.
    pub vmids: Option<Vec<Vmid>>,
    /// The guests stop because their node reboots or shuts down.
    pub takes_node_down: bool,
}

pub(crate) enum ManyAction {
    Start,
    /// Also when their node shuts down or reboots.
    Stop,
    Migrate {
        target: String,
    },
    BackUp {
        stops: bool,
    },
}

impl ManyGuests {
    /// `list` is the parameter that lists the guests.
    pub(super) fn read(request: &Request, action: ManyAction, list: &str) -> Self {
        let vmids: Vec<_> = request.items(list).filter_map(|id| id.parse().ok()).collect();
        let takes_node_down = matches!(action, ManyAction::Stop) && request.param("command").is_some();
        Self { action, node: node_in(request), vmids: (!vmids.is_empty()).then_some(vmids), takes_node_down }
    }

    /// Those of the `candidates` that the request is about.
    pub(crate) fn among<'a>(&self, candidates: impl Iterator<Item = &'a Guest>) -> Vec<Guest> {
        let named = self.guests();
        candidates.filter(|guest| named.include(guest)).cloned().collect()
    }

    fn guests(&self) -> Guests {
        Guests::Matching { node: self.node.clone(), vmids: self.vmids.clone() }
    }
}

impl Meaning for ManyGuests {
    fn effects(&self) -> Result<Vec<Effect>> {
        let when = match self.action {
            ManyAction::Migrate { .. } => return Ok(Effect::of_migrating(self.guests())),
            // A stopped VM is started for its backup, in any mode.
            ManyAction::Start | ManyAction::BackUp { stops: false } => When::IfStopped,
            ManyAction::Stop => When::IfRunning,
            ManyAction::BackUp { stops: true } => When::Always,
        };
        Ok(vec![Effect::applying_pending(self.guests(), when)])
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        None
    }

    fn movers(&self) -> Option<Guests> {
        matches!(self.action, ManyAction::Migrate { .. }).then(|| self.guests())
    }

    fn inverse(&self) -> Inverse<'_> {
        match (&self.action, &self.node, &self.vmids) {
            (ManyAction::Migrate { target }, Some(node), Some(vmids)) => {
                Inverse::MoveManyBack { vmids, from: target, to: node }
            }
            (ManyAction::BackUp { .. }, ..) => {
                Inverse::Impossible("A backup changes nothing else. proxmox_delete_volume erases it.")
            }
            (ManyAction::Start | ManyAction::Stop | ManyAction::Migrate { .. }, ..) => Inverse::Unknown,
        }
    }
}
