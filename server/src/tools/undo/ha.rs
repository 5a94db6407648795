//! Undoing a guest's joining or leaving HA.

use super::{Reversal, Undoable, calls::call, power, settings, unreadable};
use crate::{
    engine::Watched,
    pve::{
        ha::{service_id, vmid_of},
        operations::{Thing, Write},
    },
    tools::{
        common::{GuestRow, prelude::*},
        ha::rules::{rules_of, why_unusable},
        power::StopResource,
    },
};

/// HA starts or stops a guest that it takes on, and leaves it so when it lets go.
pub(super) async fn leave(pve: &Reader, write: &Write, vmid: Vmid, state: &str) -> Undoable<Reversal> {
    check_node(pve, vmid).await?;
    let ((guest, status), has_no_rules) =
        tokio::try_join!(pve.guest(vmid), pve.is_before_pve_9()).map_err(unreadable)?;
    let power = match (state, status.text("status")) {
        ("started" | "enabled", "stopped") => {
            Some(call::<StopResource>(json!({ "vmid": vmid, "wait": true }), None))
        }
        ("stopped" | "disabled", "running") => Some(power::start_again(pve, &guest).await?),
        _ => None,
    };
    // Proxmox would also take the guest out of any rule that has come to name it.
    let rules =
        Watched::at(api!["cluster", "ha", "rules"]).rows("resources", [service_id(&guest)]).keys(["rule"]);
    let in_no_rule = (!has_no_rules).then(|| rules.expecting(&json!([])));
    Ok(settings::delete(write, Thing::HaResource, in_no_rule)?.then(Vec::from_iter(power)))
}

/// Fails unless a guest that leaves HA would be as it was when it is added again.
pub(super) async fn check_return(pve: &Reader, sid: &str) -> Undoable<()> {
    let vmid = vmid_of(sid).ok_or("The guest is unknown.")?;
    check_node(pve, vmid).await?;
    let ((guest, status), rules, nodes) =
        tokio::try_join!(pve.guest(vmid), rules_of(pve, vmid), pve.nodes()).map_err(unreadable)?;
    if let Some(rule) = rules.first() {
        return Err(format!("Proxmox also takes it out of the HA rule {}.", rule.text("rule")));
    }
    if let Some(node) = nodes.iter().find(|node| node.row["hastate"] == "maintenance") {
        return Err(format!(
            "HA forgets whether {guest} is to return to {} after its maintenance.",
            node.name
        ));
    }
    match (status["ha"].text("state"), status.text("status")) {
        ("" | "ignored", _) | ("started", "running") | ("stopped" | "disabled", "stopped") => Ok(()),
        (state, power) => {
            Err(format!("{guest} is {power} in the HA state `{state}`, and HA would begin afresh."))
        }
    }
}

/// HA moves its guests away from a node that it cannot use.
pub(super) async fn check_node(pve: &Reader, vmid: Vmid) -> Undoable<()> {
    let nodes = pve.nodes().await.map_err(unreadable)?;
    if nodes.iter().all(|node| why_unusable(node).is_none()) {
        return Ok(());
    }
    let guests = pve.model().guests().await.map_err(unreadable)?;
    let Some(GuestRow { guest, .. }) = guests.with_id(vmid) else { return Ok(()) };
    match nodes.iter().find(|node| node.name == guest.node).and_then(why_unusable) {
        Some(reason) => Err(format!("{reason} So HA moves {guest} to a node of its choice.")),
        None => Ok(()),
    }
}
