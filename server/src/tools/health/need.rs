//! The parts of a cluster that a rule can ask to have read. A part that cannot be read in full makes the check of
//! every rule that needs it incomplete.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// The inventory is always read. These four say that a rule relies on it to be whole: every node reports, and
    /// the token sees every guest, every storage and each node's figures.
    Reports,
    Guests,
    Storages,
    Figures,
    /// What is read of each node is read of those outside the scope too, for a comparison.
    Peers,

    // Of the cluster.
    Members,
    Votes,
    Ceph,
    CephVersions,
    HaStatus,
    HaRules,
    ReplicationJobs,
    BackupJobs,
    Backups,
    BackupServers,
    Definitions,
    Users,
    Roles,
    Firewall,

    // Of each node.
    Status,
    Samples,
    Clocks,
    Services,
    Certificates,
    Replication,
    Disks,
    Smart,
    Pools,
    Interfaces,
    Bridges,
    Kernels,
    Updates,
    Repositories,
    Subscription,
    Tasks,
    Locks,
    GuestLoad,
    Journal,

    // Of each storage.
    Volumes,
    Orphans,
    Growth,

    // Of each guest.
    Configs,
    Snapshots,
    SnapshotConfigs,
    Agents,
    TestCopies,
}

impl Need {
    /// The parts that this one is read by way of.
    fn rests_on(self) -> &'static [Self] {
        match self {
            Self::Guests | Self::Storages => &[Self::Reports],
            Self::Configs | Self::Backups | Self::Locks | Self::GuestLoad | Self::Replication => {
                &[Self::Guests]
            }
            Self::Definitions | Self::Volumes | Self::Growth | Self::Pools => &[Self::Storages],
            Self::Snapshots | Self::Agents => &[Self::Configs],
            Self::SnapshotConfigs => &[Self::Snapshots],
            Self::Orphans => &[Self::Volumes],
            Self::CephVersions => &[Self::Ceph],
            Self::TestCopies => &[Self::Guests],
            Self::Smart => &[Self::Disks],
            _ => &[],
        }
    }

    /// These needs, and all that they rest on.
    pub(crate) fn with_foundations(needs: &[Self]) -> BTreeSet<Self> {
        let mut all = BTreeSet::new();
        for need in needs {
            all.insert(*need);
            all.extend(Self::with_foundations(need.rests_on()));
        }
        all
    }

    /// Whether some rule compares this part between nodes.
    pub(crate) fn is_compared(self) -> bool {
        matches!(self, Self::Status | Self::Clocks | Self::Interfaces | Self::Bridges)
    }
}
