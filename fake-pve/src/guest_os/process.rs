//! A guest's process table, and signals. A session is also its only process group.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) const KILL: u8 = 9;
pub(super) const TERM: u8 = 15;
/// The session of whatever starts programs in the guest, such as its agent.
pub(super) const OUTER_SESSION: u32 = 1;
const MAX_PROCESSES: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Processes {
    table: Mutex<BTreeMap<u32, Process>>,
    started: AtomicU32,
}

#[derive(Debug)]
pub(super) struct Process {
    pub command: String,
    pub session: u32,
    pub on_term: OnTerm,
    /// The file on which it holds a lock.
    lock: Option<String>,
    kill: Option<oneshot::Sender<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OnTerm {
    Die,
    Ignore,
    Trap { pending: bool },
}

impl Processes {
    /// Enters a child of `parent`. The receiver gets the signal that kills it.
    pub(super) fn fork(&self, parent: u32) -> Option<(u32, oneshot::Receiver<u8>)> {
        let mut table = self.table.lock();
        if table.len() >= MAX_PROCESSES {
            return None;
        }
        let (kill, killed) = oneshot::channel();
        let mut child = Process {
            command: "sh".into(),
            session: OUTER_SESSION,
            on_term: OnTerm::Die,
            lock: None,
            kill: Some(kill),
        };
        if let Some(parent) = table.get(&parent) {
            // A parent that has been killed, but has not yet noticed, must not leave a survivor.
            parent.kill.as_ref()?;
            child.session = parent.session;
            if parent.on_term == OnTerm::Ignore {
                child.on_term = OnTerm::Ignore;
            }
        }
        let pid = self.started.fetch_add(1, Ordering::Relaxed).wrapping_add(1000);
        table.insert(pid, child);
        Some((pid, killed))
    }

    pub(super) fn remove(&self, pid: u32) {
        self.table.lock().remove(&pid);
    }

    pub(super) fn with<T>(&self, pid: u32, look: impl FnOnce(&mut Process) -> T) -> Option<T> {
        self.table.lock().get_mut(&pid).map(look)
    }

    /// Gives `pid` the lock on a file until it ends. False while another process has it.
    pub(super) fn try_lock(&self, pid: u32, file: &str) -> bool {
        let mut table = self.table.lock();
        let is_free =
            table.iter().all(|(other, process)| *other == pid || process.lock.as_deref() != Some(file));
        if let Some(process) = table.get_mut(&pid).filter(|_| is_free) {
            process.lock = Some(file.to_owned());
        }
        is_free
    }

    /// Signals the processes that `chosen` picks by pid and session, and says whether there were any.
    pub(super) fn signal(&self, signal: u8, chosen: impl Fn(u32, u32) -> bool) -> bool {
        let mut any = false;
        for (_, process) in
            self.table.lock().iter_mut().filter(|(pid, process)| chosen(**pid, process.session))
        {
            any = true;
            match (signal, &mut process.on_term) {
                (TERM, OnTerm::Ignore) => {}
                (TERM, OnTerm::Trap { pending }) => *pending = true,
                _ => drop(process.kill.take().map(|kill| kill.send(signal))),
            }
        }
        any
    }

    pub(super) fn list(&self) -> Vec<(u32, String)> {
        self.table.lock().iter().map(|(pid, process)| (*pid, process.command.clone())).collect()
    }
}
