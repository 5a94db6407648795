//! HA resources and replication jobs, as far as they bear on guests.

use std::collections::{BTreeMap, BTreeSet};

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
    /// The nodes in maintenance mode. The manager moves its running guests off them, and back afterwards.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub maintenance: BTreeSet<String>,
    /// Has an effect on 9.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disarmed: Option<Disarmed>,
}

/// What becomes of resources while HA is disarmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Disarmed {
    /// Requests still go to the manager, which acts on none.
    Freeze,
    /// Guests are started, stopped and moved as if HA did not manage them.
    Ignore,
}

impl Disarmed {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Freeze => "freeze",
            Self::Ignore => "ignore",
        }
    }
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
    /// The node that the manager is moving it to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The node that it left for maintenance, and will return to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance_node: Option<String>,
}

impl Default for HaResource {
    fn default() -> Self {
        Self {
            state: "started".into(),
            status: None,
            options: Props::default(),
            target: None,
            maintenance_node: None,
        }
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
        let resource = self.ha.resources.get(&kind.service_id(vmid));
        resource
            .filter(|resource| resource.state != "ignored" && self.ha_disarmed() != Some(Disarmed::Ignore))
    }

    pub fn replication_of(&self, vmid: Vmid) -> impl Iterator<Item = (&String, &ReplicationJob)> {
        let prefix = format!("{vmid}-");
        self.replication.range(prefix.clone()..).take_while(move |(id, _)| id.starts_with(&prefix))
    }
}
