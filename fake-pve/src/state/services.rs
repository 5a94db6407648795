//! The parts of a cluster that the emulator keeps without acting on them: firewall, SDN, Ceph, hardware
//! mappings and notifications.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::values::{Entries, Props, Size};

/// Of the cluster, a node, a guest or a VNet.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Firewall {
    pub options: Props,
    pub rules: Vec<Props>,
    /// By name: `cidr` and `comment`. The cluster and guests have them.
    pub aliases: Entries,
    /// The cluster and guests have them.
    pub ipsets: BTreeMap<String, IpSet>,
    /// Only the cluster has them.
    pub groups: BTreeMap<String, SecurityGroup>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct IpSet {
    pub comment: Option<String>,
    /// By address, network or alias: `comment` and `nomatch`.
    pub entries: Entries,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecurityGroup {
    pub comment: Option<String>,
    pub rules: Vec<Props>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sdn {
    pub zones: Entries,
    pub vnets: Entries,
    /// By `<zone>-<network>-<prefix length>`.
    pub subnets: Entries,
    pub controllers: Entries,
    pub ipams: Entries,
    pub dns: Entries,
    /// What is in force of `zones`, `vnets`, `subnets` and `controllers`, for each that has changes pending.
    pub running: BTreeMap<String, Entries>,
    /// The token that every change must bring while the config is locked.
    pub lock: Option<String>,
    /// By VNet.
    pub firewalls: BTreeMap<String, Firewall>,
}

impl Sdn {
    pub(crate) fn running_zones(&self) -> &Entries {
        self.running.get("zones").unwrap_or(&self.zones)
    }

    pub(crate) fn running_vnets(&self) -> &Entries {
        self.running.get("vnets").unwrap_or(&self.vnets)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Ceph {
    /// `HEALTH_OK`, `HEALTH_WARN` or `HEALTH_ERR`.
    pub health: String,
    /// The message of each check that fails, by its name.
    #[serde(default)]
    pub checks: BTreeMap<String, String>,
    /// The nodes whose monitor has stopped although they are online.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub monitors_down: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Osd {
    /// Its daemon does not run. That is also so while its node is offline.
    pub down: bool,
    /// Ceph places no data on it.
    pub out: bool,
    pub total: Size,
    pub used: Size,
}

impl Default for Osd {
    fn default() -> Self {
        Self { down: false, out: false, total: Size::gib(1024), used: Size::gib(256) }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mappings {
    pub dir: Entries,
    pub pci: Entries,
    pub usb: Entries,
}

/// The target `mail-to-root` and the matcher `default-matcher` exist without being listed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Notifications {
    pub gotify: Entries,
    pub sendmail: Entries,
    pub smtp: Entries,
    pub webhook: Entries,
    pub matchers: Entries,
}
