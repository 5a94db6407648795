//! The undo of a run: those of its calls, the last first.
//!
//! Each call's guards then meet the state that the call left, since the later calls have been taken back. Two things
//! cannot be taken back, and are handled here. A new guest's history keeps every task, so its undo is made anew after each
//! call on that guest. And what a later call has erased needs no undo any more.

use std::collections::BTreeSet;

use futures::{FutureExt, future::BoxFuture};

use super::{Undoable, abridged, new_guest, state_before, unreadable};
use crate::{
    engine::{GUARD_ARGUMENT, Guard, JoinedUndo, ToolCall, UndoCalls, Unused},
    pve::attached_volumes,
    tools::{api::ApiWrite, common::prelude::*, provision::DestroyResource},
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
    /// The plan that is being applied erases something.
    is_erasing: bool,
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
    /// While a later call erases something of these guests: whether the first guard held before that call.
    guard_held: bool,
}

impl JoinedUndo for Parts {
    fn prepare_for<'a>(
        &'a mut self,
        pve: &'a Reader,
        guests: &'a BTreeSet<Vmid>,
        erases: bool,
    ) -> BoxFuture<'a, ()> {
        async move {
            self.is_erasing = erases;
            for part in &mut self.parts {
                match part.new_guest {
                    _ if part.guests.is_disjoint(guests) => {}
                    Some(vmid) if guests.contains(&vmid) => {
                        match part.volumes_if_untouched(pve, vmid).await {
                            Ok(volumes) => part.known_volumes = Some(volumes),
                            Err(reason) => self.omits.push(part.give_up(&reason)),
                        }
                    }
                    Some(_) => {}
                    None => part.guard_held = erases && part.guard_holds(pve).await,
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
            if self.is_erasing {
                self.forget_what_is_erased(pve, number, &guests).await;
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
            self.parts.push(Part {
                number,
                guests,
                calls,
                new_guest,
                known_volumes: None,
                guard_held: false,
            });
        }
        .boxed()
    }

    fn finish(self: Box<Self>) -> Undoable<UndoCalls> {
        let Self { parts, omits, lacks_one, .. } = *self;
        let (mut doomed, mut lists) = (Vec::new(), Vec::new());
        for mut part in parts {
            // The guest is destroyed as the run left it, and its guard expects it so.
            part.calls.retain(|call| !doomed.iter().any(|vmid| goes_with_guest(call, *vmid)));
            doomed.extend(part.new_guest);
            lists.push(part.calls);
        }
        let calls: Vec<_> = lists.into_iter().rev().flatten().collect();
        let omits = abridged(omits);
        if calls.is_empty() && lacks_one { Err(omits.join(" ")) } else { Ok(UndoCalls { calls, omits }) }
    }
}

impl Parts {
    /// After call `number` has erased something of these `guests`.
    async fn forget_what_is_erased(&mut self, pve: &Reader, number: usize, guests: &BTreeSet<Vmid>) {
        for vmid in guests {
            let is_mentioned = self.parts.iter().any(|part| part.guests.contains(vmid));
            if is_mentioned && pve.is_vmid_free(*vmid).await.unwrap_or(false) {
                for part in &mut self.parts {
                    let is_only_of_it = part.new_guest == Some(*vmid) || part.guests.iter().eq([vmid]);
                    part.calls.retain(|call| !is_only_of_it && !goes_with_guest(call, *vmid));
                    part.new_guest.take_if(|new| new == vmid);
                }
            }
        }
        for part in &mut self.parts {
            if std::mem::take(&mut part.guard_held) && !part.calls.is_empty() && !part.guard_holds(pve).await
            {
                self.omits.push(part.give_up(&format!("Call {number} has erased or replaced its work.")));
            }
        }
    }
}

impl Part {
    fn guard(&self) -> Option<Guard> {
        self.calls.first()?.arguments[GUARD_ARGUMENT].as_str()?.parse().ok()
    }

    async fn guard_holds(&self, pve: &Reader) -> bool {
        match self.guard() {
            Some(guard) => guard.holds(pve).await,
            None => false,
        }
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

/// Whether the call changes only what Proxmox destroys with the guest. Its place in HA or in a job is not among that.
fn goes_with_guest(call: &ToolCall, vmid: Vmid) -> bool {
    let is_below = |kind: &str| call.arguments.text("path").contains(&format!("/{kind}/{vmid}/"));
    call.arguments.vmid() == Some(vmid)
        || (call.tool == ApiWrite::NAME && (is_below("qemu") || is_below("lxc")))
}
