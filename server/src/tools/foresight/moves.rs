//! Migrations that Proxmox begins although the target lacks something. It refuses by itself a guest that is tied to its
//! node, or whose storage the target does not have.

use std::collections::{BTreeMap, BTreeSet};

use super::{Destinations, Needs};
use crate::{
    engine::{Hazard, Risk},
    tools::common::{counted, in_units, nodes_being_emptied, prelude::*},
};

pub(super) struct Move {
    /// Where it is now, which for the way back of an undo is not yet `from`.
    pub guest: Guest,
    pub from: NodeName,
    pub to: NodeName,
    pub storage_map: String,
}

pub(super) async fn hazards(pve: &Reader, moves: &[Move]) -> Result<Vec<Hazard>> {
    if moves.is_empty() {
        return Ok(Vec::new());
    }
    let involved: BTreeSet<_> = moves.iter().flat_map(|one| [one.from.clone(), one.to.clone()]).collect();
    let (destinations, rows) = tokio::try_join!(Destinations::read(pve, &involved), pve.model().guests())?;
    let guests: Vec<&Guest> = moves.iter().map(|one| &one.guest).collect();
    let all_needs = pve.model().each(guests).read(|guest| Needs::of(pve, guest)).await;
    let emptied = nodes_being_emptied(pve).await?;
    let reasons = moves.iter().filter_map(|one| emptied.get(&one.to));
    let mut found: Vec<_> = reasons
        .map(|reason| Risk::TargetDrained.because(format!("{reason} It should take no guest.")))
        .collect();
    let mut copied: BTreeMap<(&NodeName, String), (f64, Vec<Guest>)> = BTreeMap::new();
    for (Move { guest, from, to, storage_map }, (_, needs)) in moves.iter().zip(all_needs) {
        let Some(needs) = pve.or_warn(&format!("The config of {guest}"), needs) else { continue };
        let guest = Guest { node: from.clone(), ..guest.clone() };
        let is_running = rows.with_id(guest.vmid).is_some_and(|row| row.status != "stopped");
        let obstacle = destinations
            .site
            .missing_hardware(&guest, &needs.demands, to)
            .or_else(|| destinations.obstacle_while_running(&guest, &needs, to).filter(|_| is_running));
        if let Some(obstacle) = obstacle {
            found.push(Risk::GuestCannotStart.because(format!("{guest} could not run on {to}: {obstacle}.")));
        }
        for (storage, bytes) in destinations.bytes_to_copy(&guest, &needs, to, storage_map) {
            let (total, owners) = copied.entry((to, storage)).or_default();
            *total += bytes;
            owners.push(guest.clone());
        }
    }
    for ((node, storage), (bytes, owners)) in copied {
        let Some(free) = destinations.free_space(node, &storage).filter(|free| *free < bytes) else {
            continue;
        };
        let owners = if let [only] = &owners[..] { only.to_string() } else { counted(owners.len(), "guest") };
        found.push(Risk::StorageFull.because(format!(
            "Storage {storage} on {node} has {} free, and the disks of {owners} can take {}. Once it is full, writes \
             fail in every guest on it.",
            in_units(free),
            in_units(bytes)
        )));
    }
    Ok(found)
}
