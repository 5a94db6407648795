//! The groups in which an operator can choose tools.

use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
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
    Api,
    ApiWrite,
    Console,
    Host,
    Jobs,
    Recovery,
}

impl Toolset {
    /// Every toolset, those that are off by default too.
    pub const EVERY: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Off unless the operator names it, so that an upgrade never widens what an agent can do.
    pub fn is_opt_in(self) -> bool {
        matches!(self, Self::Api | Self::ApiWrite | Self::Console | Self::Host | Self::Jobs | Self::Recovery)
    }

    pub(crate) fn defaults() -> Vec<Self> {
        Self::EVERY.iter().copied().filter(|toolset| !toolset.is_opt_in()).collect()
    }
}
