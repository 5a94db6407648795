//! What runs inside a guest: files, services and processes, all in memory. No real program is ever started.

mod disk;
mod partitions;
mod process;
mod programs;
mod shell;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub(crate) use disk::{Disk, File, Kind as FileKind, System};
use process::Processes;
use shell::Shell;
pub(crate) use shell::plain_words;
use stream::Stream;

/// A guest's `os` table in a cluster file. It holds only what differs from a stock system until the guest is first entered.
#[derive(Debug, Default)]
pub struct GuestOs {
    disk: Arc<Mutex<Disk>>,
    processes: Arc<Processes>,
}

/// What a guest knows of itself from its virtual hardware.
#[derive(Clone, Debug)]
pub(crate) struct Facts {
    pub hostname: String,
    /// The system that its `ostype` suggests, used unless the `os` table names one.
    pub system: System,
    pub now: i64,
    pub uptime: u64,
    pub memory: u64,
    pub disk_size: u64,
}

/// A guest that has been entered.
#[derive(Clone)]
pub(crate) struct Machine {
    facts: Arc<Facts>,
    disk: Arc<Mutex<Disk>>,
    processes: Arc<Processes>,
}

/// The outer ends of a started program. Dropping `stdin` ends its input.
pub(crate) struct Running {
    pub stdin: mpsc::Sender<Vec<u8>>,
    pub stdout: mpsc::Receiver<Vec<u8>>,
    pub stderr: mpsc::Receiver<Vec<u8>>,
    pub exit: JoinHandle<u8>,
}

impl GuestOs {
    pub(crate) fn enter(&self, mut facts: Facts) -> Machine {
        let mut disk = self.disk.lock();
        facts.system = disk.system.unwrap_or(facts.system);
        disk.install(&facts);
        Machine { facts: Arc::new(facts), disk: self.disk.clone(), processes: self.processes.clone() }
    }

    /// A copy of its files, with the stock system laid under them.
    pub(crate) fn installed(&self, facts: Facts) -> Disk {
        let machine = self.clone().enter(facts);
        std::mem::take(&mut *machine.disk())
    }

    /// Uses up one of a backup's `slow_listings`.
    pub(crate) fn is_slow_to_list(&self) -> bool {
        let mut disk = self.disk.lock();
        let was_slow = disk.slow_listings.is_some_and(|left| left > 0);
        disk.slow_listings = disk.slow_listings.map(|left| left.saturating_sub(1));
        was_slow
    }

    pub(crate) fn is_stock(&self) -> bool {
        *self.disk.lock() == Disk::default()
    }
}

impl Machine {
    pub(crate) fn has_program(&self, name: &str) -> bool {
        programs::find(name, self.facts.system).is_some()
    }

    /// Starts `argv` in the session of whoever asked, as lxc-attach and the guest agent do.
    pub(crate) fn start(&self, argv: Vec<String>, environment: &[(&str, &str)]) -> Running {
        let (stdin, input) = stream::pipe();
        let (output, stdout) = stream::pipe();
        let (errors, stderr) = stream::pipe();
        let streams = [Stream::reading(input), Stream::Write(output), Stream::Write(errors)];
        let exit = Shell::first(self.clone(), streams, environment).start(argv);
        Running { stdin, stdout, stderr, exit }
    }

    pub(crate) fn read_file(&self, path: &str) -> Result<Vec<u8>, &'static str> {
        if path == "/proc/self/mountinfo" {
            return Ok(self.disk().mount_table().into());
        }
        self.disk().read(path)
    }

    pub(crate) fn write_file(&self, path: &str, content: &[u8]) -> Result<(), &'static str> {
        let mut disk = self.disk();
        let path = disk.open(path, true, self.facts.now)?;
        disk.append(&path, content)
    }

    fn disk(&self) -> MutexGuard<'_, Disk> {
        self.disk.lock()
    }
}

impl From<Disk> for GuestOs {
    fn from(disk: Disk) -> Self {
        Self { disk: Arc::new(Mutex::new(disk)), processes: Arc::default() }
    }
}

/// A copy has its own disk, and no processes.
impl Clone for GuestOs {
    fn clone(&self) -> Self {
        self.disk.lock().clone().into()
    }
}

impl PartialEq for GuestOs {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.disk, &other.disk) || *self.disk.lock() == *other.disk.lock()
    }
}

impl Serialize for GuestOs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.disk.lock().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for GuestOs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Disk::deserialize(deserializer).map(Self::from)
    }
}
