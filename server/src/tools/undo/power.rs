//! Undoing a change of a guest's power.

use std::collections::BTreeSet;

use super::{Reversal, Undoable, calls::call, ha, outages, state_before, unreadable};
use crate::{
    engine::ToolCall,
    pve::{ha::is_managed, operations::Power},
    tools::{
        bulk::BulkAction,
        common::prelude::*,
        power::{ResumeResource, StartResource, StopResource, SuspendResource},
    },
};

pub(super) async fn restore(pve: &Reader, guest: &Guest, change: Power, is_bulk: bool) -> Undoable<Reversal> {
    let status = status_before(pve, guest, change, is_bulk).await?;
    let was = match status["qmpstatus"].as_str().unwrap_or(status.text("status")) {
        _ if status["lock"] == "suspended" => "hibernated",
        state => state,
    };
    if status["ha"].flag("managed") {
        ha::check_node(pve, guest.vmid).await?;
        if guest.kind == GuestKind::Lxc && matches!(change, Power::Suspend | Power::Resume) {
            return Err(format!(
                "HA knows nothing of suspended containers, and starts or stops {guest} by itself."
            ));
        }
    }
    let arguments = json!({ "vmid": guest.vmid, "wait": true });
    let undo = match (change, was) {
        (Power::Start | Power::Resume, "running")
        | (Power::Stop | Power::Suspend, "stopped")
        | (Power::Suspend, "paused") => None,
        (Power::Start | Power::Resume, "hibernated") => {
            Some(call::<SuspendResource>(merged(arguments, json!({ "todisk": true })), None))
        }
        (Power::Start | Power::Resume, "stopped") => Some(call::<StopResource>(arguments, None)),
        (Power::Resume, "paused") if !status.text("lock").is_empty() => {
            return Err(format!("{guest} is locked, so it cannot be paused again."));
        }
        (Power::Resume, "paused") => Some(call::<SuspendResource>(arguments, None)),
        (Power::Stop, "running") => Some(start_again(pve, guest).await?),
        (Power::Suspend | Power::Hibernate, "running") => {
            // A container and a hibernated VM resume by starting.
            if guest.kind == GuestKind::Lxc || change == Power::Hibernate {
                outages::check_start(pve, guest).await?;
            }
            Some(call::<ResumeResource>(arguments, None))
        }
        _ => return Err(format!("No call puts {guest} back in the state `{was}`.")),
    };
    Reversal::known(Vec::from_iter(undo))
}

/// A bulk action has left out the guests that were in the state already, so it needs no read for each.
async fn status_before(pve: &Reader, guest: &Guest, change: Power, is_bulk: bool) -> Undoable<Value> {
    if !is_bulk {
        return state_before(pve, guest.at(&["status", "current"])).await;
    }
    if change != Power::Start {
        return Ok(json!({ "status": "running" }));
    }
    let guests = pve.model().guests().await.map_err(unreadable)?;
    let lock = guests.with_id(guest.vmid).map(|row| &row.lock);
    Ok(json!({ "status": "stopped", "lock": lock }))
}

pub(super) async fn start_again(pve: &Reader, guest: &Guest) -> Undoable<ToolCall> {
    outages::check_start(pve, guest).await?;
    Ok(call::<StartResource>(json!({ "vmid": guest.vmid, "wait": true }), None))
}

/// Joins several starts or stops into one bulk action, which keeps the guests' start order.
pub(super) async fn in_bulk(pve: &Reader, mut calls: Vec<ToolCall>) -> Undoable<Vec<ToolCall>> {
    for (tool, action) in [(StartResource::NAME, "start"), (StopResource::NAME, "shutdown")] {
        if calls.iter().filter(|call| call.tool == tool).count() < 2 {
            continue;
        }
        let joined = calls.extract_if(.., |call| call.tool == tool);
        let vmids: BTreeSet<_> = joined.filter_map(|call| call.arguments.vmid()).collect();
        let mut arguments = json!({ "action": action, "vmids": vmids, "max_guests": vmids.len() });
        if tool == StopResource::NAME {
            let guests = pve.model().guests().await.map_err(unreadable)?;
            let mut rows = vmids.iter().filter_map(|vmid| guests.with_id(*vmid));
            let has_ha_vm = rows.any(|row| row.guest.kind == GuestKind::Qemu && is_managed(&row.hastate));
            arguments["ha_vms"] = json!(has_ha_vm.then_some(true));
        }
        calls.push(call::<BulkAction>(arguments, None));
    }
    Ok(calls)
}
