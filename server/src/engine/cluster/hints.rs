//! Where guests were last seen, and the ids that are held for new ones.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::{Mutex, MutexGuard};

use crate::{error::Result, ids::Vmid, pve::Guest};

#[derive(Default)]
pub(in crate::engine) struct Hints {
    /// Each use is proved by a fresh read.
    guests: Mutex<HashMap<Vmid, Guest>>,
    /// Held during a fetch of the inventory, so that concurrent look-ups share it.
    pub last_fetch: tokio::sync::Mutex<Option<Fetch>>,
    reserved: Mutex<HashSet<Vmid>>,
}

pub(in crate::engine) struct Fetch {
    pub began: Instant,
    pub ended: Instant,
    pub result: Result<()>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock()
}

impl Hints {
    pub(crate) fn remember(&self, guests: impl Iterator<Item = Guest>) {
        *locked(&self.guests) = guests.map(|guest| (guest.vmid, guest)).collect();
    }

    pub(crate) fn hint(&self, vmid: Vmid) -> Option<Guest> {
        locked(&self.guests).get(&vmid).cloned()
    }

    pub(crate) fn has_guest_on(&self, node: &str) -> bool {
        locked(&self.guests).values().any(|guest| *guest.node == *node)
    }

    /// False if another call holds the id.
    pub(crate) fn reserve(&self, vmid: Vmid) -> bool {
        locked(&self.reserved).insert(vmid)
    }

    pub(crate) fn is_reserved(&self, vmid: Vmid) -> bool {
        locked(&self.reserved).contains(&vmid)
    }

    pub(crate) fn release(&self, vmid: Vmid) {
        locked(&self.reserved).remove(&vmid);
    }
}

/// An id held until this is dropped. Give it to [`Plan::choosing`](crate::engine::Plan::choosing).
pub(crate) struct FreeVmid {
    pub vmid: Vmid,
    pub(in crate::engine) cluster: Arc<super::Cluster>,
}

impl Drop for FreeVmid {
    fn drop(&mut self) {
        self.cluster.hints.release(self.vmid);
    }
}
