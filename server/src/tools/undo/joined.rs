//! The undo of a run: those of its calls, the last first.
//!
//! Each call's guards then meet the state that the call left, since the later calls have been taken back. Two things
//! cannot be taken back, and are handled here. A new guest's history keeps every task, so its undo is made anew after each
//! call on that guest. And what a later call has erased, or changed for good, has no undo any more.

use std::collections::BTreeSet;

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};

use super::{Undoable, abridged, new_guest, state_before, unreadable};
use crate::{
    engine::{GUARD_ARGUMENT, Guard, JoinedUndo, ToolCall, UndoCalls, Unused},
    pve::attached_volumes,
    tools::{api::ApiWrite, bulk::BulkAction, common::prelude::*, provision::DestroyResource},
};

pub(in crate::tools) fn join_undos() -> Box<dyn JoinedUndo> {
    Box::new(Parts::default())
}

#[derive(Default)]
struct Parts {
    parts: Vec<Part>,
    omits: Vec<String>,
    /// A call has no undo at all.
    lacks_one: bool,
    /// The plan that is being applied cannot be taken back.
    is_final: bool,
}

/// The undo of one call.
struct Part {
    number: usize,
    guests: BTreeSet<Vmid>,
    calls: Vec<ToolCall>,
    /// The guest that the call made, and that `calls` destroy.
    new_guest: Option<Vmid>,
    /// While a later call works on the new guest: the volumes that it had before that call.
    known_volumes: Option<BTreeSet<Volid>>,
    /// While a later call is made that cannot be taken back: the guards that held before it.
    held: Vec<Guard>,
}

impl JoinedUndo for Parts {
    fn prepare_for<'a>(
        &'a mut self,
        pve: &'a Reader,
        guests: &'a BTreeSet<Vmid>,
        is_final: bool,
    ) -> BoxFuture<'a, ()> {
        async move {
            self.is_final = is_final;
            for part in &mut self.parts {
                match part.new_guest {
                    Some(vmid) if guests.contains(&vmid) => {
                        match part.volumes_if_untouched(pve, vmid).await {
                            Ok(volumes) => part.known_volumes = Some(volumes),
                            Err(reason) => self.omits.push(part.give_up(&reason)),
                        }
                    }
                    None if is_final && part.may_be_changed_with(guests) => {
                        part.held = part.guards_that_hold(pve, guests).await;
                    }
                    _ => {}
                }
            }
        }
        .boxed()
    }

    fn add<'a>(
        &'a mut self,
        pve: &'a Reader,
        number: usize,
        guests: BTreeSet<Vmid>,
        undo: Undoable<UndoCalls>,
    ) -> BoxFuture<'a, ()> {
        async move {
            self.lacks_one |= undo.is_err();
            let UndoCalls { calls, omits } =
                undo.unwrap_or_else(|reason| UndoCalls { calls: Vec::new(), omits: vec![reason] });
            self.omits.extend(omits.iter().map(|omit| format!("Call {number}: {omit}")));
            if self.is_final {
                self.forget_destroyed_guests(pve, &guests).await;
                self.forget_what_is_overtaken(pve, number).await;
            }
            for part in &mut self.parts {
                if let (Some(vmid), Some(known)) = (part.new_guest, part.known_volumes.take())
                    && let Err(reason) = part.renew(pve, vmid, known, &calls).await
                {
                    self.omits.push(part.give_up(&reason));
                }
            }
            let destroyed = calls.iter().find(|call| call.tool == DestroyResource::NAME);
            let new_guest = destroyed.and_then(|call| call.arguments.vmid());
            self.parts.push(Part { number, guests, calls, new_guest, known_volumes: None, held: Vec::new() });
        }
        .boxed()
    }

    fn finish(self: Box<Self>) -> Undoable<UndoCalls> {
        let Self { parts, omits, lacks_one, .. } = *self;
        let (mut doomed, mut lists) = (Vec::new(), Vec::new());
        for mut part in parts {
            // The guest is destroyed as the run left it, and its guard expects it so.
            for vmid in &doomed {
                part.leave_out(*vmid);
            }
            doomed.extend(part.new_guest);
            lists.push(part.calls);
        }
        let calls: Vec<_> = lists.into_iter().rev().flatten().collect();
        let omits = abridged(omits);
        if calls.is_empty() && lacks_one { Err(omits.join(" ")) } else { Ok(UndoCalls { calls, omits }) }
    }
}

impl Parts {
    async fn forget_destroyed_guests(&mut self, pve: &Reader, guests: &BTreeSet<Vmid>) {
        for vmid in guests {
            let is_mentioned = self.parts.iter().any(|part| part.guests.contains(vmid));
            // The inventory is read once for all guests, but it can hide some.
            if is_mentioned
                && !pve.model().guests().await.is_ok_and(|listed| listed.with_id(*vmid).is_some())
                && pve.is_vmid_free(*vmid).await.unwrap_or(false)
            {
                for part in &mut self.parts {
                    if part.new_guest.take_if(|new| new == vmid).is_some() || part.guests.iter().eq([vmid]) {
                        part.calls.clear();
                    }
                    part.leave_out(*vmid);
                }
            }
        }
    }

    /// Leaves out the calls whose guards call `number` has broken for good, since one that is refused would stop the
    /// whole undo. An earlier call goes too if its guard expects what such a call would have put back.
    async fn forget_what_is_overtaken(&mut self, pve: &Reader, number: usize) {
        let mut given_up: Vec<Guard> = Vec::new();
        for part in self.parts.iter_mut().rev() {
            if part.new_guest.is_some() {
                continue;
            }
            let (held, count) = (std::mem::take(&mut part.held), part.calls.len());
            let mut suspects: Vec<Guard> = part.calls.iter().filter_map(guard_of).collect();
            suspects
                .retain(|guard| held.contains(guard) || given_up.iter().any(|other| other.overlaps(guard)));
            let checks: Vec<_> = suspects.iter().map(|guard| guard.is_broken(pve)).collect();
            let verdicts = join_all(checks).await;
            let broken = those_with(verdicts, suspects);
            // The calls that follow a lost one build on it, unless they are for another guest.
            let mut lost: Vec<Option<Vmid>> = Vec::new();
            part.calls.retain(|call| {
                if guard_of(call).is_some_and(|guard| broken.contains(&guard)) {
                    lost.push(call.arguments.vmid());
                }
                !lost.iter().any(|vmid| vmid.is_none_or(|vmid| goes_with_guest(call, vmid)))
            });
            given_up.extend(broken);
            if part.calls.len() < count {
                let share = if part.calls.is_empty() { "its work" } else { "some of its work" };
                self.omits
                    .push(format!("Call {}: Call {number} has erased or replaced {share}.", part.number));
            }
        }
    }
}

impl Part {
    fn guard(&self) -> Option<Guard> {
        guard_of(self.calls.first()?)
    }

    /// Two calls that are about no guest may be about the same thing.
    fn may_be_changed_with(&self, guests: &BTreeSet<Vmid>) -> bool {
        !self.guests.is_disjoint(guests) || (self.guests.is_empty() && guests.is_empty())
    }

    /// Of the calls that are for no guest other than these.
    async fn guards_that_hold(&self, pve: &Reader, guests: &BTreeSet<Vmid>) -> Vec<Guard> {
        let guards: Vec<Guard> = self
            .calls
            .iter()
            .filter(|call| call.arguments.vmid().is_none_or(|vmid| guests.contains(&vmid)))
            .filter_map(guard_of)
            .collect();
        let checks: Vec<_> = guards.iter().map(|guard| guard.holds(pve)).collect();
        let verdicts = join_all(checks).await;
        those_with(verdicts, guards)
    }

    /// For a guest that is destroyed, or will be. A bulk action goes on for its other guests.
    fn leave_out(&mut self, vmid: Vmid) {
        self.calls.retain_mut(|call| {
            if call.tool == BulkAction::NAME
                && let Some(Value::Array(vmids)) = call.arguments.get_mut("vmids")
            {
                vmids.retain(|other| *other != vmid.number());
                return !vmids.is_empty();
            }
            !goes_with_guest(call, vmid)
        });
    }

    /// Gives the sentence for `undo_omits`.
    fn give_up(&mut self, reason: &str) -> String {
        self.calls.clear();
        self.new_guest = None;
        format!("Call {}: {reason}", self.number)
    }

    /// Fails if someone else has worked on the new guest since the run last did.
    async fn volumes_if_untouched(&self, pve: &Reader, vmid: Vmid) -> Undoable<BTreeSet<Volid>> {
        let (guest, config) = pve.read_guest(vmid, &["config"]).await.map_err(unreadable)?;
        let guard = self.guard().ok_or("Its undo has no guard.")?;
        if !guard.split_at_guest().0.holds(pve).await {
            return Err(format!("{guest} may have been used or changed outside this run, so it stays."));
        }
        Ok(attached_volumes(&config).into_iter().map(|volume| volume.volid).collect())
    }

    /// Makes the calls destroy the new guest as a later call has left it. `later` is the undo of that call.
    async fn renew(
        &mut self,
        pve: &Reader,
        vmid: Vmid,
        known: BTreeSet<Volid>,
        later: &[ToolCall],
    ) -> Undoable<()> {
        let (guest, status) = pve.guest(vmid).await.map_err(unreadable)?;
        let config = state_before(pve, guest.at(&["config"])).await?;
        if config.get("lock").is_some_and(|lock| lock != "suspended") {
            return Err(format!("A task still works on {guest}."));
        }
        // The later call's undo erases the disks that it has allocated, and no others.
        let is_allocated = |volid: &Volid| {
            let mut erased = later.iter().filter_map(|call| call.arguments["erase"].as_array()).flatten();
            volid.is_cloud_init() || erased.any(|erased| erased.as_str() == Some(&**volid))
        };
        for volid in attached_volumes(&config).into_iter().map(|volume| volume.volid) {
            if !known.contains(&volid)
                && !is_allocated(&volid)
                && pve.model().is_own_disk(&guest, &volid).await
            {
                return Err(format!(
                    "Destroying {guest} would also erase {volid}, which this run may not have made."
                ));
            }
        }
        let is_running = status["status"] != "stopped";
        let unused = Unused::from_now_on(pve, &guest, is_running).await.map_err(unreadable)?;
        let acl = self.guard().map(|guard| guard.split_at_guest().1);
        let mut calls = new_guest::calls_to_destroy(pve, &guest, config, unused, acl, is_running).await?;
        calls.extend(self.calls.drain(..).filter(|call| !goes_with_guest(call, vmid)));
        self.calls = calls;
        Ok(())
    }
}

/// The guards whose verdict is true.
fn those_with(verdicts: Vec<bool>, guards: Vec<Guard>) -> Vec<Guard> {
    verdicts.into_iter().zip(guards).filter_map(|(verdict, guard)| verdict.then_some(guard)).collect()
}

fn guard_of(call: &ToolCall) -> Option<Guard> {
    call.arguments[GUARD_ARGUMENT].as_str()?.parse().ok()
}

/// Whether the call changes only what Proxmox destroys with the guest. Its place in HA or in a job is not among that.
fn goes_with_guest(call: &ToolCall, vmid: Vmid) -> bool {
    let is_below = |kind: &str| call.arguments.text("path").contains(&format!("/{kind}/{vmid}/"));
    call.arguments.vmid() == Some(vmid)
        || (call.tool == ApiWrite::NAME && (is_below("qemu") || is_below("lxc")))
}
