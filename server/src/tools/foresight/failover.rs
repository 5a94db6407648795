//! Where HA can take a guest when its node leaves, and whether HA is in a state to do so.

use std::collections::{BTreeMap, BTreeSet};

use super::{Destinations, Needs};
pub(super) use crate::tools::ha::affinity::is_kept_running;
use crate::{
    engine::{Hazard, Risk},
    tools::{
        common::{Demands, Equipment, GuestRow, Moved, Stranded, prelude::*},
        ha::rules::{NodePreferences, why_unusable},
    },
};

/// How guests leave their node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Departure {
    /// They migrate, and their local disks are copied.
    Planned,
    /// The node has failed, and HA starts them from what the other nodes have.
    Sudden,
}

/// The node that a guest goes to. The outer error says why that is not known.
pub(super) type Placement = Result<Result<String, Stranded>>;

/// Finds a node for each of the guests among those that are not `lost`.
pub(super) async fn place<'g>(
    pve: &Reader,
    guests: &[&'g GuestRow],
    lost: &[NodeName],
    departure: Departure,
) -> Result<Vec<(&'g GuestRow, Placement)>> {
    if guests.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = pve.model().nodes().await?;
    let everyone: BTreeSet<_> = nodes.iter().map(|node| node.name.clone()).collect();
    let (destinations, preferences) =
        tokio::try_join!(Destinations::read(pve, &everyone), NodePreferences::read(pve, &nodes))?;
    let mut placed: Vec<(&'g GuestRow, Placement)> = Vec::new();
    let mut readable = Vec::new();
    let mut all_needs = BTreeMap::new();
    for (row, needs) in pve.model().each(guests.to_vec()).read(|row| Needs::of(pve, &row.guest)).await {
        match needs {
            Ok(needs) => {
                readable.push(row);
                all_needs.insert(row.vmid(), needs);
            }
            Err(error) => placed.push((row, Err(error))),
        }
    }
    let (all_guests, storage_states) = tokio::try_join!(pve.model().guests(), pve.model().storage_states())?;
    let demands: Vec<&Demands> = all_needs.values().map(|needs| &needs.demands).collect();
    let equipment = Box::pin(Equipment::read(pve, &storage_states, demands)).await;
    let lack = |row: &GuestRow, target: &str| match all_needs.get(&row.vmid()) {
        Some(needs) => equipment.lack(&destinations.site, &row.guest, &needs.demands, target),
        None => Ok(None),
    };
    // HA recovers a guest wherever it can, but nobody should plan on a node that is being drained.
    let mut lost = lost.to_vec();
    if departure == Departure::Planned {
        lost.extend(pve.drained_nodes().await);
    }
    let usable = nodes.iter().filter(|node| why_unusable(node).is_none() && !lost.contains(&node.name));
    let targets: Vec<&str> = usable.map(|node| &*node.name).collect();
    let obstacle = |row: &GuestRow, target: &str, moved: &Moved| {
        let (guest, needs) = (&row.guest, all_needs.get(&row.vmid())?);
        let Some(priority) = preferences.priority_of_group(guest.vmid, target) else {
            return Some("its HA rule or group does not allow that node".to_owned());
        };
        // HA goes by priority alone, even if the guest cannot start on the node that it prefers.
        if targets.iter().any(|other| preferences.priority_of_group(guest.vmid, other) > Some(priority)) {
            return Some("its HA rule or group prefers another node".to_owned());
        }
        let of_node = match departure {
            Departure::Sudden => destinations.site.obstacle_to_recovery(guest, &needs.demands, target),
            Departure::Planned => destinations
                .site
                .obstacle(guest, &needs.demands, target)
                .or_else(|| destinations.obstacle_while_running(guest, needs, target))
                .or_else(|| {
                    let has_room = destinations.has_room(guest, needs, target);
                    (!has_room).then(|| "there is too little space for its local disks".to_owned())
                }),
        };
        of_node
            .or_else(|| lack(row, target).ok().flatten())
            .or_else(|| preferences.affinities.objection(guest.vmid, target, &all_guests, &targets, moved))
    };
    for (row, outcome) in destinations.site.place_all(&readable, &targets, obstacle) {
        let no_node = || Stranded::CannotStart("no other node is online and out of maintenance".to_owned());
        let placement = match outcome {
            _ if targets.is_empty() => Ok(Err(no_node())),
            Ok(target) => lack(row, &target).map(|_| Ok(target)),
            Err(stranded) => Ok(Err(stranded)),
        };
        placed.push((row, placement));
    }
    placed.sort_by_key(|(row, _)| row.vmid());
    Ok(placed)
}

/// For a guest that is put under HA.
pub(super) async fn of_joining(pve: &Reader, vmid: Vmid) -> Result<Vec<Hazard>> {
    let guests = pve.model().guests().await?;
    let Some(row) = guests.with_id(vmid).filter(|row| !row.is_template) else { return Ok(Vec::new()) };
    let placed = place(pve, &[row], std::slice::from_ref(&row.guest.node), Departure::Sudden).await?;
    Ok(hazards_in(pve, placed, "could not restart", " if that node failed"))
}

/// For the HA guests of a node that is emptied on purpose.
pub(super) async fn of_leaving(pve: &Reader, node: &NodeName) -> Result<Vec<Hazard>> {
    let guests = pve.model().guests().await?;
    let leaving: Vec<&GuestRow> =
        guests.iter().filter(|row| row.guest.node == *node && is_kept_running(row)).collect();
    let placed = place(pve, &leaving, std::slice::from_ref(node), Departure::Planned).await?;
    Ok(hazards_in(pve, placed, "cannot move", " to any other node"))
}

fn hazards_in(pve: &Reader, placed: Vec<(&GuestRow, Placement)>, cannot: &str, when: &str) -> Vec<Hazard> {
    let mut found = Vec::new();
    for (GuestRow { guest, .. }, placement) in placed {
        let (risk, why) = match pve.or_warn(&format!("What {guest} needs of another node"), placement) {
            Some(Err(Stranded::CannotStart(why))) => (Risk::HaCannotFailOver, why),
            Some(Err(Stranded::NoRoom(why))) => (Risk::HaNoMemory, why),
            Some(Ok(_)) | None => continue,
        };
        found.push(risk.because(format!("HA {cannot} {guest}{when} ({why}).")));
    }
    found
}

pub(super) async fn of_maintenance(pve: &Reader, node: &NodeName, enable: bool) -> Result<Vec<Hazard>> {
    let mut found = why_ha_is_idle(pve).await?;
    if enable {
        found.extend(super::or_none(pve, of_leaving(pve, node).await));
    }
    Ok(found)
}

/// An upgrade restarts the node's own HA manager, which waits for the master to freeze its guests. Without a master
/// that wait can outlast the watchdog. While HA is disarmed, no watchdog runs.
pub(super) async fn of_upgrade(pve: &Reader) -> Result<Vec<Hazard>> {
    let mut found = why_ha_is_idle(pve).await?;
    found.retain(|hazard| hazard.risk == Risk::HaManagerStalled);
    for hazard in &mut found {
        hazard.reason += " An upgrade of HA's packages can then hang, or make the node reset itself.";
    }
    Ok(found)
}

/// Why HA would move no guest now. It has at most one item.
pub(super) async fn why_ha_is_idle(pve: &Reader) -> Result<Vec<Hazard>> {
    let rows = pve.model().list(api!["cluster", "ha", "status", "current"]).await?;
    if rows.iter().any(|row| row.text("armed-state").starts_with("disarm")) {
        return Ok(vec![
            Risk::HaDisarmed.because("HA is disarmed, so it moves no guest until it is armed again."),
        ]);
    }
    // The master's row stays behind, and goes stale, when the last resource is removed.
    let is_in_use = rows.iter().any(|row| row["type"] == "service" && row["state"] != "ignored");
    let dead =
        rows.iter().find(|row| is_in_use && row["type"] == "master" && row.text("status").contains("dead?"));
    let hazard = |master: &Value| {
        let (node, status) = (master.text("node"), master.text("status"));
        Risk::HaManagerStalled.because(format!("The HA master on {node} is not working: {status}."))
    };
    Ok(Vec::from_iter(dead.map(hazard)))
}
