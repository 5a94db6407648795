//! The ways into nodes and guests: their sshd, and the commands that a guest agent has started.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::State;
use super::guest::{Guest, Kind, Vmid};
use super::volumes::Volume;
use crate::guest_os::{Disk, Facts, Machine, System};
use crate::journal::Effect;

/// The SSH server of a node or a VM. Any user may log in with the emulator's key.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sshd {
    pub running: bool,
    /// Another number is another host key.
    pub host_key: u32,
    pub max_sessions: usize,
    /// Whether a node has sudo, without a password. Proxmox installs none.
    pub sudo: bool,
}

impl Default for Sshd {
    fn default() -> Self {
        Self { running: true, host_key: 0, max_sessions: 10, sudo: false }
    }
}

impl Sshd {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Each command's final status, from when it has one until it is read.
#[derive(Default)]
pub struct AgentCommands {
    pub by_pid: BTreeMap<(Vmid, u32), Arc<OnceLock<Value>>>,
    pub started: u32,
}

impl State {
    /// Journals the access.
    pub(crate) fn enter(&mut self, vmid: Vmid) -> Option<Machine> {
        let (kind, guest) = self.find_guest(vmid)?;
        let machine = guest.os.enter(self.facts(kind, vmid, guest));
        self.journal.effects.push(Effect::guest_accessed(vmid));
        Some(machine)
    }

    /// The files that a guest would have if it were restored from this backup.
    pub(crate) fn files_in_backup(&self, kind: Kind, vmid: Vmid, backup: &Volume) -> Disk {
        let guest = Guest { config: backup.config.clone(), ..Guest::default() };
        backup.os.installed(self.facts(kind, vmid, &guest))
    }

    fn facts(&self, kind: Kind, vmid: Vmid, guest: &Guest) -> Facts {
        Facts {
            hostname: guest.name(kind, vmid),
            system: match guest.config.text("ostype").unwrap_or_default() {
                "alpine" => System::Busybox,
                windows if windows.starts_with('w') => System::NoShell,
                _ => System::Debian,
            },
            now: self.now.0,
            uptime: guest.uptime(self.now).unsigned_abs(),
            memory: guest.max_memory().0,
            disk_size: guest.boot_disk_size().0,
        }
    }
}
