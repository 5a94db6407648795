//! Which locks no task holds.

use crate::{
    pve::locks,
    tools::{
        common::{GuestRow, prelude::*},
        health::{need::Need, survey::Survey},
    },
};

pub(super) async fn read(survey: &Survey<'_>) -> Vec<Vmid> {
    // A hibernated VM holds its lock by design.
    let mut suspects: Vec<&GuestRow> =
        survey.guests.iter().filter(|row| !matches!(&*row.lock, "" | "suspended")).collect();
    if suspects.is_empty() {
        return Vec::new();
    }
    let model = survey.pve.model();
    let active = survey.on_nodes(Need::Locks, |node| model.read_list(locks::active_tasks(&node), &[])).await;
    suspects.retain(|row| {
        let is_held = active.values().flatten().any(|task| locks::may_hold(task, &row.guest, &row.lock));
        active.contains_key(row.node()) && !is_held
    });
    if suspects.is_empty() {
        return Vec::new();
    }
    // A task that ended between the two reads has taken its lock with it.
    let Some(now) = survey.read(Need::Locks, "locked guests", model.fresh().guests()).await else {
        return Vec::new();
    };
    suspects.retain(|row| now.with_id(row.vmid()).is_some_and(|later| later.lock == row.lock));
    suspects.into_iter().map(GuestRow::vmid).collect()
}
