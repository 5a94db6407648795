//! The cluster and its rules. Nothing here knows HTTP.

pub mod access;
mod architecture;
pub mod backup;
pub mod console;
mod disks;
mod effects;
pub(crate) mod figures;
pub mod guest;
pub(crate) mod ha;
mod images;
pub mod inside;
pub mod jobs;
pub(crate) mod mappings;
pub mod migration;
pub(crate) mod network;
pub mod node;
pub(crate) mod node_programs;
pub mod pbs;
pub mod pending;
mod power;
pub(crate) mod prune;
mod retention;
pub mod roles;
pub mod services;
mod sharing;
pub mod storage;
mod tags;
pub mod tasks;
pub(crate) mod tickets;
mod tracked;
pub mod values;
pub mod volumes;
pub mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::journal::Journal;
use access::{Acl, Group, Login, Pool, User};
use guest::{Guest, Vmid};
use jobs::{Ha, ReplicationJob};
use node::Node;
use pbs::BackupServer;
use services::{Ceph, Firewall, Mappings, Notifications, Sdn};
use storage::Storage;
use tasks::Task;
use tracked::Tracked;
use values::{Entries, Props, Time, Version};
use volumes::Volumes;
use worker::{Course, Queue};

/// Everything that a cluster file holds, and everything that a request can change.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub format: u32,
    /// A standalone node has none.
    pub name: Option<String>,
    pub version: Version,
    /// The logical clock.
    pub now: Time,
    /// Overrides the count of online nodes.
    pub quorate: Option<bool>,
    /// Whether the external voter is connected, if the cluster has one.
    pub qdevice: Option<bool>,
    pub settings: Settings,
    pub login: Login,
    pub nodes: BTreeMap<String, Node>,
    pub qemu: Tracked<Vmid, Guest>,
    pub lxc: Tracked<Vmid, Guest>,
    pub storage: BTreeMap<String, Storage>,
    pub volumes: Volumes,
    pub pools: BTreeMap<String, Pool>,
    pub users: BTreeMap<String, User>,
    pub groups: BTreeMap<String, Group>,
    /// Custom roles and their privileges.
    pub roles: BTreeMap<String, Vec<String>>,
    pub acl: Acl,
    /// `pam` and `pve` exist without being listed.
    pub realms: Entries,
    pub realm_sync_jobs: Entries,
    /// By UPID.
    pub tasks: BTreeMap<String, Task>,
    pub ha: Ha,
    /// By job id, `<vmid>-<n>`.
    pub replication: BTreeMap<String, ReplicationJob>,
    pub backup_jobs: BTreeMap<String, Props>,
    /// The datacenter's, such as `keyboard`.
    pub options: Props,
    pub firewall: Firewall,
    pub sdn: Sdn,
    pub metric_servers: BTreeMap<String, Props>,
    /// Absent where Ceph is not installed.
    pub ceph: Option<Ceph>,
    /// Those that are set, such as `noout`.
    pub ceph_flags: BTreeSet<String>,
    pub mappings: Mappings,
    pub notifications: Notifications,
    pub acme_plugins: Entries,
    #[serde(skip_serializing_if = "BackupServer::is_absent")]
    pub pbs: BackupServer,
}

/// How the emulator paces itself.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The node that clients dial; the first by name unless given.
    pub entry_node: Option<String>,
    /// Seconds that each request adds to the clock.
    pub tick: u32,
    /// Seconds by which the cached fields of `/cluster/resources` lag.
    pub report_lag: u32,
    /// Requests that pass before the HA manager acts on a filed request.
    pub ha_delay: u32,
    /// Requests for which a rebooting node is offline.
    pub reboot_delay: u32,
    /// Whether a failed login takes the real 3 seconds.
    pub auth_delay: bool,
    /// How tasks go, by task type; `*` stands for every other type.
    pub tasks: BTreeMap<String, Course>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            entry_node: None,
            tick: 1,
            report_lag: 0,
            ha_delay: 2,
            reboot_delay: 0,
            auth_delay: false,
            tasks: BTreeMap::new(),
        }
    }
}

/// A cluster in motion: its data, the work under way, and the journal.
pub struct State {
    pub cluster: Cluster,
    pub journal: Journal,
    pub(crate) agent_commands: inside::AgentCommands,
    pub(crate) consoles: console::Consoles,
    queue: Queue,
    pub(crate) certificates: node::ServedCertificates,
    /// For each lately changed guest: until when its node's report is stale, and what that report shows.
    stale_reports: BTreeMap<Vmid, (Time, Option<Guest>)>,
    /// When each guest that a request made came to be.
    pub(crate) created: BTreeMap<Vmid, Time>,
}

impl State {
    /// `task_time` is the wall time that every task takes at least.
    pub fn new(cluster: Cluster, task_time: Duration) -> Self {
        let mut state = Self {
            cluster,
            journal: Journal::default(),
            agent_commands: inside::AgentCommands::default(),
            consoles: console::Consoles::default(),
            queue: Queue::new(task_time),
            certificates: node::ServedCertificates::default(),
            stale_reports: BTreeMap::new(),
            created: BTreeMap::new(),
        };
        state.forget_changes();
        state.review_ha_in_maintenance();
        state
    }

    /// As [`Cluster::merge`]. The HA manager then moves what the change has left on the wrong node.
    pub(crate) fn merge_live(&mut self, overlay: toml::Table) -> Result<(), crate::Error> {
        self.reviewing_ha(|state| state.cluster.merge(overlay))
    }

    /// Moves the clock on by one request, and ends the tasks that are due.
    pub fn tick(&mut self) {
        self.cluster.now = self.now.plus(self.settings.tick.into());
        self.run_due_work();
    }

    /// The guest as its node last reported it; `None` before the first report.
    pub fn reported<'a>(&'a self, vmid: Vmid, guest: &'a Guest) -> Option<&'a Guest> {
        match self.stale_reports.get(&vmid) {
            Some((until, report)) if self.now < *until => report.as_ref(),
            _ => Some(guest),
        }
    }
}

impl Deref for State {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}
