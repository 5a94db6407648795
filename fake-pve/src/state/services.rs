//! The parts of a cluster that the emulator keeps without acting on them: firewall, SDN and Ceph.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::values::Props;

/// Of the cluster, a node or a guest.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Firewall {
    pub options: Props,
    pub rules: Vec<Props>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sdn {
    pub zones: BTreeMap<String, Props>,
    pub vnets: BTreeMap<String, Props>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Ceph {
    /// `HEALTH_OK`, `HEALTH_WARN` or `HEALTH_ERR`.
    pub health: String,
    /// The message of each check that fails, by its name.
    #[serde(default)]
    pub checks: BTreeMap<String, String>,
}
