//! HA resources and replication jobs, as far as they bear on guests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::guest::{Kind, Vmid};
use super::values::{Props, Time, split_list};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ha {
    /// By service id, such as `vm:103`.
    pub resources: BTreeMap<String, HaResource>,
    /// Served on 9.
    pub rules: BTreeMap<String, Props>,
    /// Served on 8.
    pub groups: BTreeMap<String, Props>,
}

impl Ha {
    /// A rule that is left without resources goes too.
    pub fn remove_from_rules(&mut self, sid: &str) {
        self.rules.retain(|_, rule| {
            let others = split_list(rule.text("resources").unwrap_or_default()).filter(|other| *other != sid);
            let others = others.collect::<Vec<_>>().join(",");
            rule.set("resources", &others);
            !others.is_empty()
        });
    }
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
    /// When it last succeeded.
    pub last_sync: Option<Time>,
    /// Runs that failed since then, and why the latest did.
    pub fail_count: u32,
    pub error: Option<String>,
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
