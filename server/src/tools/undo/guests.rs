//! Undoing a snapshot and a move.

use std::collections::BTreeSet;

use futures::FutureExt;

use super::{Reversal, STILL_RUNNING, Undoable, calls::call, state_before, values::rows};
use crate::{
    engine::{Endpoint, Guard, Progress, Watched},
    tools::{
        bulk::BulkAction,
        common::prelude::*,
        provision::migrate::{MigrateResource, ha_objection},
        snapshots::DeleteSnapshot,
    },
};

pub(super) async fn delete_snapshot(
    pve: &Reader,
    guest: &Guest,
    name: &str,
    is_bulk: bool,
) -> Undoable<Reversal> {
    let (list, vmid, name) = (guest.at(&["snapshot"]), guest.vmid, name.to_owned());
    // A bulk action awaits each task, and so knows when one has failed on a name that is taken.
    if !is_bulk && rows(&state_before(pve, list.clone()).await?).any(|row| row["name"] == name) {
        return Err("A snapshot has that name already, so none is made.".to_owned());
    }
    Ok(Reversal::reading(list.clone(), move |listed| {
        if !rows(&listed).any(|row| row["name"] == name) {
            return Err(STILL_RUNNING.to_owned());
        }
        let guard = Watched::at(list).rows("name", [&name]).keys(["snaptime"]).expecting(&listed);
        Ok(vec![call::<DeleteSnapshot>(json!({ "vmid": vmid, "snapname": name, "wait": true }), guard)])
    }))
}

/// Holds while all these guests are on `node`.
fn while_on(node: &str, vmids: &[Vmid]) -> Guard {
    let there = vmids.iter().map(|vmid| json!({ "vmid": vmid, "node": node })).collect();
    Watched::at(inventory()).rows("vmid", vmids).keys(["vmid", "node"]).expecting(&there)
}

pub(super) fn inventory() -> Endpoint {
    api!["cluster", "resources"].with("type", "vm")
}

pub(super) async fn move_back(
    pve: &Reader,
    guest: &Guest,
    from: &str,
    with_local_disks: bool,
) -> Undoable<Reversal> {
    let status = state_before(pve, guest.at(&["status", "current"])).await?;
    let unknown = |error| format!("It is not known where HA will leave {guest}: {error}");
    if let Ok(target) = from.parse()
        && ha_objection(pve, guest, &status, &target).await.map_err(unknown)?.is_some()
    {
        return Err(format!("HA does not leave {guest} on {target}."));
    }
    let arguments = json!({
        "vmid": guest.vmid, "target": guest.node, "online": (status["status"] == "running").then_some(true),
        "with_local_disks": with_local_disks.then_some(true), "wait": true,
    });
    let back = call::<MigrateResource>(arguments, while_on(from, &[guest.vmid]));
    // Under HA the task only passes the request on, and succeeds even if the guest never moves.
    let is_under_ha = status["ha"].flag("managed");
    Ok(Reversal::new(move |_, outcome| {
        let is_open = is_under_ha && outcome.progress == Progress::Submitted;
        std::future::ready(if is_open { Err(STILL_RUNNING.to_owned()) } else { Ok(vec![back].into()) })
            .boxed()
    }))
}

/// One task moves many guests and can fail for some, so only those that have arrived are moved back.
pub(super) fn move_many_back(vmids: &[Vmid], from: &str, to: &str) -> Reversal {
    let (sent, from, to) = (BTreeSet::from_iter(vmids.to_vec()), from.to_owned(), to.to_owned());
    let reversal = Reversal::reading(inventory(), move |guests| {
        let there = rows(&guests).filter(|row| row["node"] == from).filter_map(Row::vmid).collect();
        let arrived: Vec<_> = sent.intersection(&there).copied().collect();
        let arguments =
            json!({ "action": "migrate", "vmids": arrived, "target": to, "max_guests": arrived.len() });
        Ok(Vec::from_iter(
            (!arrived.is_empty()).then(|| call::<BulkAction>(arguments, while_on(&from, &arrived))),
        ))
    });
    reversal.also_after(Progress::TaskFailed)
}
