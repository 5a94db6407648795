//! Guests that HA keeps on one node. A request for one moves them all, so they go together or not at all.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;

use super::{
    Member,
    obstacles::{MigrationChecker, Mobility},
};
use crate::{pve::ha, tools::common::prelude::*};

/// One guest, or several that HA keeps together.
pub(super) struct Bundle {
    pub members: Vec<Member>,
    /// The members of the bundle that the caller did not choose. HA moves them all the same.
    pub unchosen: Vec<Member>,
    /// The nodes that can take them all, or why none can.
    pub open_nodes: Result<Vec<NodeName>, String>,
}

impl Bundle {
    /// The configured memory of the guests that run, or of those that do not.
    pub(super) fn memory(&self, running: bool) -> i64 {
        let guests = self.members.iter().chain(&self.unchosen).filter(|guest| guest.is_running == running);
        guests.map(|guest| guest.row.load.maxmem as i64).sum()
    }
}

pub(super) async fn gather(members: Vec<Member>, checker: &MigrationChecker<'_>) -> Result<Vec<Bundle>> {
    let each = checker.pve.model().each(&members);
    let examined = each.read(|member| checker.examine(member).map(Ok)).await;
    let stuck = |error: Error| Mobility { open_nodes: Err(error.message), dependants: Vec::new() };
    let mobilities: Vec<_> =
        examined.into_iter().map(|(_, mobility)| mobility.unwrap_or_else(stuck)).collect();
    let mut chosen: BTreeMap<_, _> =
        members.into_iter().zip(mobilities).map(|guest| (guest.0.guest.vmid, guest)).collect();
    let dependants = chosen.values().flat_map(|(_, mobility)| &mobility.dependants);
    let others = dependants.filter(|vmid| !chosen.contains_key(vmid)).copied().collect();
    let mut unchosen = examine_unchosen(others, checker).await?;
    let mut bundles = Vec::new();
    while let Some((vmid, (first, mobility))) = chosen.pop_first() {
        let mut bundle =
            Bundle { members: vec![first], unchosen: Vec::new(), open_nodes: mobility.open_nodes };
        let ids =
            [vmid].iter().chain(&mobility.dependants).map(Vmid::to_string).collect::<Vec<_>>().join(", ");
        let held_by =
            |vmid: Vmid, reason: String| format!("HA keeps {ids} together, and {vmid} must stay: {reason}");
        if !mobility.dependants.is_empty() {
            bundle.open_nodes = bundle.open_nodes.map_err(|reason| held_by(vmid, reason));
        }
        for other in mobility.dependants {
            let open_to_other = match (chosen.remove(&other), unchosen.remove(&other)) {
                (Some((member, mobility)), _) => {
                    bundle.members.push(member);
                    mobility.open_nodes
                }
                (None, Some(found)) => found.map(|(guest, open)| {
                    bundle.unchosen.push(guest);
                    open
                }),
                (None, None) => Err("it is not visible to the token.".to_owned()),
            };
            bundle.open_nodes = bundle.open_nodes.and_then(|mut open| {
                let open_to_other = open_to_other.map_err(|reason| held_by(other, reason))?;
                open.retain(|node| open_to_other.contains(node));
                match open.is_empty() {
                    true => Err(format!("HA keeps {ids} together, and no node can take them all.")),
                    false => Ok(open),
                }
            });
        }
        bundles.push(bundle);
    }
    Ok(bundles)
}

/// Each guest with the nodes that are open to it, or why it must stay.
async fn examine_unchosen(
    vmids: BTreeSet<Vmid>,
    checker: &MigrationChecker<'_>,
) -> Result<BTreeMap<Vmid, Result<(Member, Vec<NodeName>), String>>> {
    let mut examined = BTreeMap::new();
    if vmids.is_empty() {
        return Ok(examined);
    }
    let (rows, protected_guests) =
        tokio::try_join!(checker.pve.model().guests(), checker.pve.protected_guests())?;
    for vmid in vmids {
        let Some(row) = rows.with_id(vmid) else { continue };
        let member = Member {
            guest: row.guest.clone(),
            is_running: row.status != "stopped",
            row: row.clone(),
            lock: String::new(),
        };
        let open_nodes = match ha::drops_requests(&member.row.hastate) {
            _ if protected_guests.check(&member.row.protection_keys()).is_err() => {
                Err("the operator protects it (PROXMOX_PROTECT).".to_owned())
            }
            Some(reason) => Err(format!("{reason}.")),
            None => checker.examine(&member).await.open_nodes,
        };
        examined.insert(vmid, open_nodes.map(|open| (member, open)));
    }
    Ok(examined)
}
