//! What would follow from a change, or from the loss of nodes.
//!
//! The engine asks [`hazards`] about every plan. The answer follows from the plan's operations, so it is the same
//! whichever tool made them. What cannot be read becomes a warning, and blocks nothing unless a file here says so.

mod ceph;
mod destinations;
mod failover;
mod moves;
mod node_power;
mod quorum;
mod starts;
mod what_if;

use std::collections::BTreeSet;

use futures::{FutureExt, future::BoxFuture};

use super::common::prelude::*;
use crate::{
    engine::{Act, Hazard, Risk},
    pve::{
        ha::vmid_of,
        operations::{
            Change as ResourceChange, GuestAction, GuestOperation, HaOperation, ManyAction, ManyGuests,
            Operation, Power, Write,
        },
    },
};
pub(super) use destinations::{Destinations, Needs, bridges_of};
use moves::Move;
pub(super) use quorum::loss_of_quorum;
pub(super) use what_if::without_nodes;

pub(super) fn hazards(pve: &Reader, acts: Vec<Act>) -> BoxFuture<'_, Vec<Hazard>> {
    async move {
        let mut found = Vec::new();
        let mut writes: Vec<&Write> = Vec::new();
        for act in &acts {
            let hazards = match act {
                Act::Write(write) => {
                    writes.push(write);
                    of_write(pve, write).await
                }
                Act::Maintenance { node, enable } => failover::of_maintenance(pve, node, *enable).await,
                Act::Upgrade => failover::of_upgrade(pve).await,
            };
            found.extend(or_none(pve, hazards));
        }
        found.extend(or_none(pve, of_restarts(pve, &writes).await));
        found.extend(or_none(pve, of_moves(pve, &writes, false).await));
        found
    }
    .boxed()
}

/// The risks for which the calls that take back this write would be blocked, as far as the state before it tells.
pub(super) async fn risks_of_undoing(pve: &Reader, write: &Write) -> BTreeSet<Risk> {
    let hazards = match &write.operation {
        Operation::Config(edit) => starts::of_old_nics(pve, edit).await,
        Operation::Ha(HaOperation::Resource { change: ResourceChange::Delete, .. }) => {
            match vmid_of(write.request.text("sid")) {
                Some(vmid) => failover::of_joining(pve, vmid).await,
                None => Ok(Vec::new()),
            }
        }
        _ => of_moves(pve, &[write], true).await,
    };
    hazards.unwrap_or_default().iter().map(|hazard| hazard.risk).collect()
}

fn or_none(pve: &Reader, hazards: Result<Vec<Hazard>>) -> Vec<Hazard> {
    pve.or_warn("Some of what tells whether this call is safe", hazards).unwrap_or_default()
}

/// The hazards that one write has by itself.
async fn of_write(pve: &Reader, write: &Write) -> Result<Vec<Hazard>> {
    match &write.operation {
        Operation::Create(new) => starts::of_new_nics(pve, &new.guest, &new.settings).await,
        Operation::Config(edit) => starts::of_new_nics(pve, &edit.guest, &edit.set).await,
        Operation::Many(ManyGuests { takes_node_down: true, node: Some(node), .. }) => {
            node_power::hazards(pve, node).await
        }
        Operation::Ha(HaOperation::Resource {
            change: ResourceChange::Create,
            vmid: Some(vmid),
            state,
            ..
        }) if state.as_deref() != Some("ignored") => failover::of_joining(pve, *vmid).await,
        _ => Ok(Vec::new()),
    }
}

/// A start that fails does no harm by itself. It does when the same plan has stopped the guest first.
async fn of_restarts(pve: &Reader, writes: &[&Write]) -> Result<Vec<Hazard>> {
    let mut stopped = BTreeSet::new();
    let mut restarted = Vec::new();
    for write in writes {
        match &write.operation {
            Operation::Guest(GuestOperation { guest, action: GuestAction::Power(power) }) => match power {
                Power::Stop => drop(stopped.insert(guest.vmid)),
                Power::Start if stopped.contains(&guest.vmid) => restarted.push(guest.clone()),
                Power::Reboot => restarted.push(guest.clone()),
                _ => {}
            },
            Operation::Many(many @ ManyGuests { action: ManyAction::BackUp { stops: true }, .. }) => {
                let guests = pve.model().guests().await?;
                let running = guests.iter().filter(|row| row.status != "stopped");
                restarted.extend(many.among(running.map(|row| &row.guest)));
            }
            _ => {}
        }
    }
    starts::of_restarts(pve, &restarted).await
}

/// The moves of a plan are judged together, as they may fill one storage between them.
async fn of_moves(pve: &Reader, writes: &[&Write], is_way_back: bool) -> Result<Vec<Hazard>> {
    let mut moves = Vec::new();
    for write in writes {
        let request = &write.request;
        let storage_map =
            request.param("targetstorage").or(request.param("target-storage")).unwrap_or_default();
        let (guests, target): (Vec<Guest>, &str) = match &write.operation {
            Operation::Guest(GuestOperation { guest, action: GuestAction::Migrate { target, .. } }) => {
                (vec![guest.clone()], target.as_str())
            }
            Operation::Many(many @ ManyGuests { action: ManyAction::Migrate { target }, .. }) => {
                let rows = pve.model().guests().await?;
                (many.among(rows.iter().map(|row| &row.guest)), target.as_str())
            }
            Operation::Ha(HaOperation::Move { vmid: Some(vmid), target: Some(target) }) => {
                let rows = pve.model().guests().await?;
                (Vec::from_iter(rows.with_id(*vmid).map(|row| row.guest.clone())), &**target)
            }
            _ => continue,
        };
        let Ok(target) = target.parse::<NodeName>() else { continue };
        for guest in guests.into_iter().filter(|guest| guest.node != target) {
            let ends = (guest.node.clone(), target.clone());
            let (from, to) = if is_way_back { (ends.1, ends.0) } else { ends };
            moves.push(Move { guest, from, to, storage_map: storage_map.to_owned() });
        }
    }
    moves::hazards(pve, &moves).await
}
