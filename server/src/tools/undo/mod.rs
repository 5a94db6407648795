//! The calls that put back what a plan changes. They follow from its operations, so no tool has to remember them.
//!
//! An operation's [`Inverse`] says what takes it back. The files here add the state before the plan, and name the
//! calls. The state after the plan is read only for what Proxmox chose, such as a new disk's id, and for the calls'
//! guards. It never adds a key or a volume that the request did not name, since that may be someone else's work.

mod access;
mod calls;
mod config;
mod firewall;
mod guests;
mod ha;
mod joined;
mod new_guest;
mod outages;
mod power;
mod replication;
mod reversal;
mod settings;
mod values;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use itertools::Itertools;

pub(super) use self::joined::join_undos;
use self::reversal::Reversal;
use super::{
    common::{a_few_at_once, prelude::*},
    foresight,
};
use crate::{
    engine::{Endpoint, Outcome, Progress, Undo, UndoCalls},
    pve::operations::{Inverse, Meaning, Operation, Power, Thing, Write},
};

/// The error is the reason why there is no undo.
type Undoable<T> = std::result::Result<T, String>;

const STILL_RUNNING: &str = "Its task had not ended, so a later change could not be told from the task's own. With `wait: true` it has an undo.";
const MOST_OMISSIONS_NAMED: usize = 10;

pub(super) fn prepare(pve: &Reader, sequences: Vec<Vec<Arc<Write>>>) -> BoxFuture<'_, Undoable<Undo>> {
    async move {
        // A bulk action has left out the guests for which there is nothing to do, and awaits each task.
        let is_bulk = sequences.len() > 1;
        let reversals =
            a_few_at_once(sequences.iter().map(|writes| of_sequence(pve, writes, is_bulk)).collect()).await;
        if let Some(Err(reason)) = reversals.first().filter(|_| reversals.iter().all(Undoable::is_err)) {
            return Err(reason.clone());
        }
        let omits = reversals.iter().flat_map(|reversal| match reversal {
            Ok(reversal) => reversal.omits.clone(),
            Err(reason) => vec![reason.clone()],
        });
        Ok(Undo {
            omits: abridged(omits.collect()),
            finish: Box::new(|pve, outcomes| finish(pve, reversals, outcomes).boxed()),
        })
    }
    .boxed()
}

/// The later steps of a sequence finish what its first began: they set up and start a new guest, or place a rule.
async fn of_sequence(pve: &Reader, writes: &[Arc<Write>], is_bulk: bool) -> Undoable<Reversal> {
    let (first, later) = writes.split_first().ok_or("It changes nothing.")?;
    let is_a_stop = matches!(first.operation.inverse(), Inverse::Power(_, Power::Stop));
    match later.last() {
        // A guest is shut down cleanly before HA is told to keep it stopped.
        Some(last) if is_a_stop && matches!(last.operation, Operation::Ha(_)) => {
            let whole = of_write(pve, last, &[], is_bulk).await?;
            Ok(whole.unless_partial(of_write(pve, first, &[], is_bulk).await))
        }
        Some(_) if is_a_stop => Err(Inverse::REBOOT.to_owned()),
        _ => {
            let reversal = of_write(pve, first, later, is_bulk).await?;
            Ok(reversal.despite(foresight::risks_of_undoing(pve, first).await))
        }
    }
}

async fn of_write(pve: &Reader, write: &Write, later: &[Arc<Write>], is_bulk: bool) -> Undoable<Reversal> {
    match write.operation.inverse() {
        Inverse::Impossible(reason) => Err(reason.to_owned()),
        Inverse::Unknown => Err(no_inverse(write)),
        Inverse::Destroy(new) => new_guest::destroy(pve, write, new, later).await,
        Inverse::Power(guest, change) => power::restore(pve, guest, change, is_bulk).await,
        Inverse::DeleteSnapshot(guest, name) => guests::delete_snapshot(pve, guest, name, is_bulk).await,
        Inverse::MoveBack { guest, from, with_local_disks } => {
            guests::move_back(pve, guest, from, with_local_disks).await
        }
        Inverse::MoveManyBack { vmids, from, to } => Ok(guests::move_many_back(vmids, from, to)),
        Inverse::Config(edit) => config::restore(pve, write, edit).await,
        Inverse::LeaveHa { vmid, state } => ha::leave(pve, write, vmid, state).await,
        Inverse::RemoveReplication { vmid, target } => replication::remove(pve, write, vmid, target).await,
        Inverse::Settings(Thing::Acl, _) => access::acl(pve, write).await,
        Inverse::Settings(Thing::Pool, change) => access::pool(pve, write, change).await,
        Inverse::Settings(Thing::FirewallRule, change) => firewall::rules(pve, write, change, later).await,
        Inverse::Settings(thing, change) => settings::restore(pve, write, thing, change).await,
    }
}

/// A sequence that has no undo does not take away that of the others.
async fn finish(
    pve: &Reader,
    reversals: Vec<Undoable<Reversal>>,
    outcomes: Vec<Outcome>,
) -> Undoable<UndoCalls> {
    let mut pending = Vec::new();
    for (reversal, outcome) in reversals.into_iter().zip(outcomes) {
        let least = reversal.as_ref().map_or(Progress::Partial, |reversal| reversal.least_progress);
        if outcome.progress >= least {
            pending.push(async move { reversal?.finish(pve, outcome).await });
        }
    }
    let (done, reasons): (Vec<UndoCalls>, Vec<String>) =
        a_few_at_once(pending).await.into_iter().partition_result();
    if let Some(reason) = reasons.first().filter(|_| done.is_empty()) {
        return Err(reason.clone());
    }
    let (calls, omits): (Vec<_>, Vec<_>) = done.into_iter().map(|undo| (undo.calls, undo.omits)).unzip();
    Ok(UndoCalls {
        calls: power::in_bulk(pve, calls.concat()).await?,
        omits: abridged([reasons, omits.concat()].concat()),
    })
}

fn abridged(omits: Vec<String>) -> Vec<String> {
    let mut omits: Vec<_> = omits.into_iter().unique().collect();
    if omits.len() > MOST_OMISSIONS_NAMED {
        let more = omits.split_off(MOST_OMISSIONS_NAMED).len();
        omits.push(format!("It omits {more} more."));
    }
    omits
}

/// A fresh read, which is null if there is no such thing.
async fn state_at(pve: &Reader, read: Endpoint) -> Undoable<Value> {
    pve.get_if_any(read).await.map_err(unreadable)
}

/// As the tool saw it while it planned, if it did.
async fn state_before(pve: &Reader, read: Endpoint) -> Undoable<Value> {
    pve.recall(read).await.map_err(unreadable)
}

fn unreadable(error: Error) -> String {
    format!("What it changes cannot be read: {error}")
}

fn no_inverse(write: &Write) -> String {
    let method = write.request.method;
    format!("This server knows no request that takes back {} {}.", method.verb, method.path)
}
