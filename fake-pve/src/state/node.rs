//! Nodes, and the quorum that they form.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::inside::Sshd;
use super::services::{Firewall, Osd};
use super::values::{Entries, Props, Size, Time};
use crate::error::{ApiError, ApiResult};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    pub status: NodeStatus,
    /// When an offline node sent its last report; the moment of loading unless given.
    pub offline_since: Option<Time>,
    pub ip: Option<String>,
    /// Its votes in the quorum; 1 unless given.
    pub votes: Option<u32>,
    pub booted: Option<Time>,
    /// `aarch64`; x86_64 unless given.
    pub arch: Option<String>,
    /// `Emulated CPU` unless given.
    pub cpu_model: Option<String>,
    pub maxcpu: u32,
    /// Load, from 0 to 1.
    pub cpu: f64,
    pub maxmem: Size,
    /// In use. It moves as guests start, stop and migrate.
    pub mem: Size,
    /// How much of `mem` is ZFS's cache. Only version 9 reports it.
    pub arc: Option<Size>,
    /// In use, of 8 GiB.
    pub swap: Option<Size>,
    pub maxdisk: Size,
    pub disk: Size,
    pub bridges: Vec<String>,
    /// The settings of network interfaces. A bridge that is only named in `bridges` gets usual ones.
    pub interfaces: Entries,
    /// All interfaces as they will be once the changes are applied; absent while there are none.
    pub pending_interfaces: Option<Entries>,
    /// The interfaces that are not up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interfaces_down: Vec<String>,
    /// The seconds by which its clock is ahead.
    pub clock_offset: Option<i32>,
    /// The versions of `pve-manager` and of Ceph that it reports; the cluster's unless given.
    pub release: Option<String>,
    pub ceph_version: Option<String>,
    /// `search`, and `dns1` to `dns3`.
    pub dns: Props,
    pub timezone: String,
    /// The text of `/etc/hosts`; a line for each node unless given.
    pub hosts: Option<String>,
    /// The node's own config, such as `description` or `wakeonlan`.
    pub config: Props,
    /// Its Ceph OSDs, by id.
    pub osds: BTreeMap<String, Osd>,
    pub firewall: Firewall,
    /// The services that are `dead` or `failed`, by name.
    pub services: BTreeMap<String, String>,
    /// By device path: `size`, `health`, `wearout`, `model` and the other keys of Proxmox's list.
    pub disks: BTreeMap<String, Props>,
    /// By device path: the `temperature`, and the counts of `reallocated`, `pending` and `uncorrectable` sectors.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub smart: BTreeMap<String, Props>,
    /// By address, such as `0000:01:00.0`: `class`, `vendor`, `device` and the other keys of Proxmox's list.
    /// A node without any has a few usual ones.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pci: BTreeMap<String, Props>,
    /// Whether each of Proxmox's package repositories is enabled, by handle, such as `no-subscription`.
    /// A node without any has `enterprise` enabled.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub repositories: BTreeMap<String, bool>,
    /// By name. A ZFS storage whose pool is not here has a sound one.
    pub zfs_pools: BTreeMap<String, ZfsPool>,
    /// The share of an LVM thin pool's metadata that is used, from 0 to 1, by `VG/LV`.
    pub thin_metadata: BTreeMap<String, f64>,
    /// The percentage of time that work stalled, by kind, such as `iosome`. Only version 9 reports it.
    pub pressure: BTreeMap<String, f64>,
    /// The latest lines of its system journal, oldest first.
    pub journal: Vec<String>,
    /// By package: `Version`, `OldVersion` and the other keys of Proxmox's list.
    pub updates: BTreeMap<String, Props>,
    #[serde(skip_serializing_if = "Apt::is_plain")]
    pub apt: Apt,
    /// The release of the kernel that runs; the version's own unless given.
    pub kernel: Option<String>,
    /// One that is installed, and runs after the next boot.
    pub next_kernel: Option<String>,
    /// systemd's transient units, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, Unit>,
    /// The text of files that its programs read, by path, such as a unit's log.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// When each expires, by file name, such as `pve-ssl.pem`.
    pub certificates: BTreeMap<String, Time>,
    pub subscription: Props,
    pub sshd: Sshd,
}

/// How an upgrade departs from simply installing a node's `updates`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Apt {
    /// The packages that it removes, each with its version.
    pub removes: BTreeMap<String, String>,
    /// What a refresh of the package lists fails with.
    pub update_error: Option<String>,
    /// What the upgrade itself fails with.
    pub upgrade_error: Option<String>,
}

impl Apt {
    fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Active,
    Failed,
}

/// Those of the emulator's listener, which stand for every node's.
#[derive(Clone, Default)]
pub(crate) struct ServedCertificates {
    pub authority: Certificate,
    pub node: Certificate,
}

#[derive(Clone, Default)]
pub(crate) struct Certificate {
    pub pem: String,
    pub fingerprint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeStatus {
    Online,
    Offline,
    /// A member that answers, but whose `pvestatd` sends no reports.
    Unknown,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ZfsPool {
    /// `ONLINE`, `DEGRADED`, `FAULTED`, `OFFLINE`, `REMOVED`, `UNAVAIL` or `SUSPENDED`.
    pub health: String,
    /// The last line of `zpool status`.
    pub errors: String,
    /// By path: `state`, and the counts of errors `read`, `write` and `cksum`.
    pub devices: BTreeMap<String, Props>,
}

impl Default for ZfsPool {
    fn default() -> Self {
        Self { health: "ONLINE".into(), errors: "No known data errors".into(), devices: BTreeMap::new() }
    }
}

impl Default for Node {
    fn default() -> Self {
        Self {
            status: NodeStatus::Online,
            offline_since: None,
            ip: None,
            votes: None,
            booted: None,
            arch: None,
            cpu_model: None,
            arc: None,
            swap: None,
            interfaces_down: Vec::new(),
            clock_offset: None,
            release: None,
            ceph_version: None,
            smart: BTreeMap::new(),
            maxcpu: 16,
            cpu: 0.04,
            maxmem: Size::gib(64),
            mem: Size::gib(16),
            maxdisk: Size::gib(96),
            disk: Size::gib(12),
            bridges: vec!["vmbr0".into()],
            interfaces: Entries::new(),
            pending_interfaces: None,
            dns: Props::parse("search=example.com,dns1=192.0.2.1", ""),
            timezone: "UTC".into(),
            hosts: None,
            config: Props::default(),
            osds: BTreeMap::new(),
            firewall: Firewall::default(),
            services: BTreeMap::new(),
            disks: [("/dev/nvme0n1".into(), Props::parse("type=nvme,used=LVM,wearout=97", ""))].into(),
            pci: BTreeMap::new(),
            repositories: BTreeMap::new(),
            zfs_pools: BTreeMap::new(),
            thin_metadata: BTreeMap::new(),
            pressure: BTreeMap::new(),
            journal: Vec::new(),
            updates: BTreeMap::new(),
            apt: Apt::default(),
            kernel: None,
            next_kernel: None,
            units: BTreeMap::new(),
            files: BTreeMap::new(),
            certificates: BTreeMap::new(),
            subscription: Props::default(),
            sshd: Sshd::default(),
        }
    }
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.status != NodeStatus::Offline
    }

    pub fn votes(&self) -> u32 {
        self.votes.unwrap_or(1)
    }

    pub fn uptime(&self, now: Time) -> i64 {
        self.booted.map_or(0, |booted| now.since(booted).max(0))
    }
}

/// Seconds for which the cluster believes a node's last report.
const REPORT_LIFETIME: i64 = 300;

impl Cluster {
    pub fn node(&self, name: &str) -> ApiResult<&Node> {
        self.nodes.get(name).ok_or_else(|| unknown_node(name))
    }

    pub fn node_mut(&mut self, name: &str) -> ApiResult<&mut Node> {
        self.nodes.get_mut(name).ok_or_else(|| unknown_node(name))
    }

    /// The node that clients dial.
    pub fn entry_node(&self) -> &str {
        self.settings.entry_node.as_ref().or(self.nodes.keys().next()).map_or("", String::as_str)
    }

    pub fn is_online(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(Node::is_online)
    }

    /// Whether the cluster still shows what the node last said about its guests and storages.
    pub fn has_report_of(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| {
            node.status == NodeStatus::Online
                || node.offline_since.is_some_and(|since| self.now.since(since) < REPORT_LIFETIME)
        })
    }

    pub fn is_quorate(&self) -> bool {
        let votes = |node: &Node| u64::from(node.votes());
        let present: u64 = self.nodes.values().filter(|node| node.is_online()).map(votes).sum();
        let all: u64 = self.nodes.values().map(votes).sum();
        let present = present + u64::from(self.qdevice == Some(true) && present > 0);
        self.quorate.unwrap_or(present * 2 > all + u64::from(self.qdevice.is_some()))
    }

    pub fn check_quorum(&self) -> ApiResult<()> {
        if self.is_quorate() { Ok(()) } else { Err(ApiError::failed("cluster not ready - no quorum?")) }
    }
}

fn unknown_node(name: &str) -> ApiError {
    ApiError::failed(format!(
        "hostname lookup '{name}' failed - failed to get address info for: {name}: Name or service not known"
    ))
}
