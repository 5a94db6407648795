//! HA resources and replication jobs, as far as they bear on guests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::guest::{Kind, Vmid};
use super::values::Props;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ha {
    /// By service id, such as `vm:103`.
    pub resources: BTreeMap<String, HaResource>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct HaResource {
    /// The requested state: `started`, `stopped`, `disabled` or `ignored`.
    pub state: String,
    /// What the manager reports while that differs from the request, such as `error` or `migrate`.
    pub status: Option<String>,
    pub options: Props,
}

impl Default for HaResource {
    fn default() -> Self {
        Self { state: "started".into(), status: None, options: Props::default() }
    }
}

impl HaResource {
    pub fn reported_state(&self) -> &str {
        self.status.as_deref().unwrap_or(&self.state)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplicationJob {
    pub target: String,
    pub options: Props,
}

impl Cluster {
    /// The guest's HA resource, unless HA is told to ignore it.
    pub fn managed_by_ha(&self, kind: Kind, vmid: Vmid) -> Option<&HaResource> {
        self.ha.resources.get(&kind.service_id(vmid)).filter(|resource| resource.state != "ignored")
    }

    pub fn replication_of(&self, vmid: Vmid) -> impl Iterator<Item = (&String, &ReplicationJob)> {
        let prefix = format!("{vmid}-");
        self.replication.range(prefix.clone()..).take_while(move |(id, _)| id.starts_with(&prefix))
    }
}
