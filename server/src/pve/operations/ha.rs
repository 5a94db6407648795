//! Requests to the HA manager, which starts, stops and moves guests on their strength.

use super::{Change, Goal, Inverse, Meaning, Thing};
use crate::{
    error::Result,
    ids::{NodeName, Vmid},
    pve::{
        ha::vmid_of,
        methods::Request,
        volumes::{Effect, Guests, When},
    },
};

/// A `vmid` is `None` when the request's `sid` names no guest, which Proxmox refuses.
pub(crate) enum HaOperation {
    Resource {
        change: Change,
        vmid: Option<Vmid>,
        /// The state that the resource is asked to have, if the request changes it.
        state: Option<String>,
        changes_failback: bool,
    },
    Move {
        vmid: Option<Vmid>,
        target: Option<NodeName>,
    },
    Rule {
        change: Change,
        members: Vec<Vmid>,
    },
}

impl HaOperation {
    pub(super) fn resource(request: &Request) -> Self {
        let change = Change::of(request);
        let gets_default = change == Change::Create || request.unsets("state");
        Self::Resource {
            change,
            vmid: vmid_of(request.text("sid")),
            state: request.param("state").or(gets_default.then_some("started")).map(str::to_owned),
            changes_failback: change == Change::Edit
                && (request.param("failback").is_some() || request.unsets("failback")),
        }
    }

    pub(super) fn moving(request: &Request) -> Self {
        Self::Move { vmid: vmid_of(request.text("sid")), target: request.text("node").parse().ok() }
    }

    pub(super) fn rule(request: &Request) -> Self {
        let members = request.items("resources").filter_map(vmid_of).collect();
        Self::Rule { change: Change::of(request), members }
    }
}

impl Meaning for HaOperation {
    fn effects(&self) -> Result<Vec<Effect>> {
        let applying = |vmid, when| vec![Effect::applying_pending(Guests::with_ids([vmid]), when)];
        Ok(match (self, self.goal()) {
            (Self::Resource { .. }, Some((vmid, Goal::Running))) => applying(vmid, When::IfStopped),
            (Self::Resource { .. }, Some((vmid, Goal::Stopped | Goal::Disabled))) => {
                applying(vmid, When::IfRunning)
            }
            (Self::Move { vmid, .. }, _) => Effect::of_migrating(Guests::with_ids(*vmid)),
            (Self::Resource { .. } | Self::Rule { .. }, _) => Vec::new(),
        })
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        match self {
            Self::Resource { vmid, state, .. } => match state.as_deref()? {
                "started" | "enabled" => vmid.zip(Some(Goal::Running)),
                "stopped" => vmid.zip(Some(Goal::Stopped)),
                "disabled" => vmid.zip(Some(Goal::Disabled)),
                _ => None,
            },
            Self::Move { vmid, target } => vmid.zip(target.clone().map(Goal::OnNode)),
            Self::Rule { .. } => None,
        }
    }

    fn movers(&self) -> Option<Guests> {
        match self {
            Self::Resource { vmid, changes_failback, .. } => {
                changes_failback.then(|| Guests::with_ids(*vmid))
            }
            Self::Move { vmid, .. } => Some(Guests::with_ids(*vmid)),
            Self::Rule { members, .. } => (!members.is_empty()).then(|| Guests::with_ids(members.clone())),
        }
    }

    fn inverse(&self) -> Inverse<'_> {
        match self {
            Self::Resource { change: Change::Create, vmid: Some(vmid), state: Some(state), .. } => {
                Inverse::LeaveHa { vmid: *vmid, state }
            }
            Self::Resource { change, .. } => Inverse::Settings(Thing::HaResource, *change),
            Self::Move { .. } => Inverse::Unknown,
            Self::Rule { change, .. } => Inverse::Settings(Thing::Settings, *change),
        }
    }
}
