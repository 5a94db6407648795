//! The groups in which an operator can choose tools.

use super::Tool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toolset {
    /// The everyday tools, drawn from the other toolsets.
    Core,
    Cluster,
    Inventory,
    Tasks,
    Power,
    Provision,
    Config,
    Snapshots,
    Backups,
    Storage,
    Nodes,
    Firewall,
    Access,
    Pools,
    Ha,
    Replication,
    Sdn,
    Guest,
    Smoke,
}

impl Toolset {
    pub const ALL: [Self; 19] = {
        use Toolset::*;
        [
            Core,
            Cluster,
            Inventory,
            Tasks,
            Power,
            Provision,
            Config,
            Snapshots,
            Backups,
            Storage,
            Nodes,
            Firewall,
            Access,
            Pools,
            Ha,
            Replication,
            Sdn,
            Guest,
            Smoke,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Cluster => "cluster",
            Self::Inventory => "inventory",
            Self::Tasks => "tasks",
            Self::Power => "power",
            Self::Provision => "provision",
            Self::Config => "config",
            Self::Snapshots => "snapshots",
            Self::Backups => "backups",
            Self::Storage => "storage",
            Self::Nodes => "nodes",
            Self::Firewall => "firewall",
            Self::Access => "access",
            Self::Pools => "pools",
            Self::Ha => "ha",
            Self::Replication => "replication",
            Self::Sdn => "sdn",
            Self::Guest => "guest",
            Self::Smoke => "smoke",
        }
    }

    pub fn holds(self, tool: &Tool) -> bool {
        self == tool.toolset || (self == Self::Core && tool.in_core)
    }
}
