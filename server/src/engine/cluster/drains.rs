//! The nodes that this server's calls are emptying. Proxmox has no such state outside HA's maintenance mode.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::{
    error::{Error, Result},
    ids::{NodeName, Upid},
};

/// One node that is emptied, and the nodes that its guests go to.
pub(crate) struct Drain {
    node: NodeName,
    targets: BTreeSet<NodeName>,
    /// The migrations that go on in Proxmox after the call.
    open_tasks: Arc<Mutex<Vec<Upid>>>,
}

impl Drain {
    /// It counts only once it has been begun, and then until it is ended or dropped and its open tasks are over.
    pub(crate) fn new(node: NodeName, targets: BTreeSet<NodeName>) -> Arc<Self> {
        Arc::new(Self { node, targets, open_tasks: Arc::default() })
    }

    pub(crate) fn note_open_task(&self, upid: Upid) {
        self.open_tasks.lock().push(upid);
    }
}

struct Entry {
    node: NodeName,
    targets: BTreeSet<NodeName>,
    held_by_call: Weak<Drain>,
    open_tasks: Arc<Mutex<Vec<Upid>>>,
}

#[derive(Default)]
pub(in crate::engine) struct Drains(Mutex<Vec<Entry>>);

impl Drains {
    /// One lock covers the check and the entry, so of two drains that would swap guests only one begins.
    pub(crate) fn begin(&self, drain: &Arc<Drain>) -> Result<()> {
        let mut entries = self.0.lock();
        check_beside(&entries, drain)?;
        entries.push(Entry {
            node: drain.node.clone(),
            targets: drain.targets.clone(),
            held_by_call: Arc::downgrade(drain),
            open_tasks: drain.open_tasks.clone(),
        });
        Ok(())
    }

    pub(crate) fn check(&self, drain: &Drain) -> Result<()> {
        check_beside(&self.0.lock(), drain)
    }

    pub(crate) fn end(&self, drain: &Arc<Drain>) {
        self.0.lock().retain(|entry| !entry.held_by_call.ptr_eq(&Arc::downgrade(drain)));
    }

    pub(crate) fn open_tasks(&self) -> Vec<Upid> {
        self.0.lock().iter().flat_map(|entry| entry.open_tasks.lock().clone()).collect()
    }

    /// Forgets the drains that are over, now that these tasks have `ended`, and gives the nodes of the others.
    pub(crate) fn nodes_after(&self, ended: &[Upid]) -> BTreeSet<NodeName> {
        let mut entries = self.0.lock();
        entries.retain(|entry| {
            let is_held = entry.held_by_call.strong_count() > 0;
            let mut tasks = entry.open_tasks.lock();
            tasks.retain(|task| !ended.contains(task));
            is_held || !tasks.is_empty()
        });
        entries.iter().map(|entry| entry.node.clone()).collect()
    }
}

fn check_beside(others: &[Entry], drain: &Drain) -> Result<()> {
    for other in others {
        let problem = if other.node == drain.node || drain.targets.contains(&other.node) {
            format!("Another call is draining {}.", other.node)
        } else if other.targets.contains(&drain.node) {
            format!("Another call is draining {}, and moves its guests to {}.", other.node, drain.node)
        } else {
            continue;
        };
        return Err(Error::blocked(problem).adding("Call again when it has ended."));
    }
    Ok(())
}
