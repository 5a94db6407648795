//! The checks into which the rules are grouped, and which of them a call runs.

use serde::Serialize;

use crate::ids::{NodeName, Vmid};

/// In the order of their findings at one severity: causes before their effects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Check {
    Quorum,
    Nodes,
    Ceph,
    Storage,
    Pools,
    Disks,
    RootDisk,
    Memory,
    Services,
    Network,
    Clock,
    Versions,
    Firewall,
    Access,
    Start,
    Ha,
    Guests,
    Onboot,
    Config,
    Load,
    Filesystems,
    Agents,
    Replication,
    Tasks,
    Locks,
    BackupServer,
    Backups,
    Certificates,
    Snapshots,
    Journal,
}

/// What a call is about.
pub(crate) enum Scope {
    Cluster,
    Node(NodeName),
    Guest(Vmid),
}

impl Scope {
    /// One guest's report leaves out those troubles of its node that do not bear on it. A backup server belongs to no
    /// node or guest.
    pub(crate) fn has(&self, check: Check) -> bool {
        use Check::{BackupServer, Certificates, Clock, Disks, Network, Versions};
        match check {
            BackupServer => matches!(self, Self::Cluster),
            Disks | Certificates | Network | Clock | Versions => !self.is_one_guest(),
            _ => true,
        }
    }

    pub(crate) fn is_one_guest(&self) -> bool {
        matches!(self, Self::Guest(_))
    }
}
