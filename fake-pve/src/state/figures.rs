//! Keeps the figures that a cluster file states in step with what happens afterwards: a node's memory in use follows
//! the guests that run on it, and a storage's used space follows its volumes.

use super::guest::{Guest, Vmid};
use super::values::Size;
use super::volumes::SHARED;
use super::{Cluster, State};

/// Seconds between two reports of `pvestatd`. The first report of a guest creates its RRD file.
pub(crate) const REPORT_INTERVAL: i64 = 10;

/// A directory storage with this path lies on the node's root disk.
const ON_ROOT_DISK: &str = "/var/lib/vz";

impl Size {
    fn grow(&mut self, bytes: i128) {
        self.0 = (i128::from(self.0) + bytes).clamp(0, u64::MAX.into()) as u64;
    }
}

impl Guest {
    /// `mem`, or else a share of its memory that follows from its id, so that runs repeat.
    pub(crate) fn memory_in_use(&self, vmid: Vmid) -> u64 {
        let usual = || self.max_memory().0 / 100 * (25 + spread(vmid));
        if self.is_running() { self.mem.map_or_else(usual, |mem| mem.0) } else { 0 }
    }
}

/// From 0 to 40. It makes the figures of guests differ.
pub(crate) fn spread(vmid: Vmid) -> u64 {
    u64::from(vmid) * 37 % 41
}

impl State {
    /// `original` is the guest as it was before a change.
    pub(super) fn follow_guest(&mut self, vmid: Vmid, original: Option<&Guest>) {
        let current = self.find_guest(vmid).map(|(_, guest)| guest);
        let exists = |guest: Option<&Guest>| guest.is_some_and(|guest| !guest.is_placeholder());
        let is_new = exists(current) && !exists(original);
        let load = |guest: &Guest| (guest.node.clone(), i128::from(guest.memory_in_use(vmid)));
        let (before, after) = (original.map(load), current.map(load));
        if before != after {
            // Adding first keeps a small figure from being cut off at zero.
            for (node, bytes) in after.into_iter().chain(before.map(|(node, bytes)| (node, -bytes))) {
                self.nodes.entry(node).and_modify(|node| node.mem.grow(bytes));
            }
        }
        if is_new {
            self.created.insert(vmid, self.cluster.now);
        }
    }
}

impl Cluster {
    /// A storage that states no `used` needs nothing here, as its volumes are summed on each request.
    pub(super) fn follow_volumes(&mut self) {
        for ((place, id), bytes) in self.volumes.take_growth() {
            let Some(storage) = self.storage.get_mut(&id) else { continue };
            if place == SHARED {
                let figures = storage.on.values_mut().map(|share| &mut share.used).chain([&mut storage.used]);
                figures.flatten().for_each(|used| used.grow(bytes));
                continue;
            }
            if let Some(mut used) = storage.on.get(&place).and_then(|share| share.used).or(storage.used) {
                used.grow(bytes);
                storage.on.entry(place.clone()).or_default().used = Some(used);
            }
            if storage.options.text("path") == Some(ON_ROOT_DISK) {
                self.nodes.entry(place).and_modify(|node| node.disk.grow(bytes));
            }
        }
    }
}
