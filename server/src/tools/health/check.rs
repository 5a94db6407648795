//! The checks, and which of them a call runs.

use serde::Serialize;

use crate::ids::{NodeName, Vmid};

/// In the order of their findings at one severity: causes before their effects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub(super) enum Check {
    Quorum,
    Nodes,
    Ceph,
    Storage,
    Pools,
    Disks,
    RootDisk,
    Memory,
    Services,
    Start,
    Ha,
    Guests,
    Onboot,
    Load,
    Filesystems,
    Replication,
    Tasks,
    Locks,
    Backups,
    Certificates,
    Snapshots,
    Journal,
}

/// What a call is about.
pub(super) enum Scope {
    Cluster,
    Node(NodeName),
    Guest(Vmid),
}

impl Scope {
    pub(super) fn has(&self, check: Check) -> bool {
        match check {
            Check::Start | Check::Filesystems => matches!(self, Self::Guest(_)),
            Check::Load | Check::Journal => !matches!(self, Self::Cluster),
            Check::Disks | Check::Certificates => !matches!(self, Self::Guest(_)),
            _ => true,
        }
    }

    pub(super) fn checks(&self) -> Vec<Check> {
        <Check as strum::VariantArray>::VARIANTS.iter().copied().filter(|check| self.has(*check)).collect()
    }
}
