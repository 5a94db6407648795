//! What the nodes of a drain have and lack, and so why a guest cannot go to one of them.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;

use super::Member;
use crate::{
    engine::Node,
    pve::{AttachedVolume, PropertyString},
    tools::{common::prelude::*, ha::rules::NodePreferences},
};

/// What is read once for all guests. What the token cannot see rules nothing out: Proxmox then decides.
pub(super) struct ClusterFacts {
    /// The inventory's rows, by node and storage.
    storages: BTreeMap<(String, String), Value>,
    replica_nodes: BTreeMap<Vmid, Vec<String>>,
    hosts: BTreeMap<NodeName, Host>,
    pub preferences: NodePreferences,
    /// Only PVE 9 has them, and they tell only of HA.
    pub reads_container_preconditions: bool,
}

struct Host {
    /// Its row in the inventory.
    row: Value,
    bridges: Option<BTreeSet<String>>,
    cpu_model: Option<String>,
}

impl ClusterFacts {
    pub(super) async fn read(
        pve: &Reader,
        nodes: &[Node],
        members: &[Member],
        targets: &[NodeName],
    ) -> Result<Self> {
        let (rows, jobs) = tokio::try_join!(pve.model().storage_states(), pve.model().replication_jobs(),)?;
        let keyed = |row: Value| ((row.text("node").to_owned(), row.text("storage").to_owned()), row);
        let mut replica_nodes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for job in jobs.iter() {
            let Some(vmid) = job.integer("guest").and_then(|vmid| vmid.try_into().ok()) else { continue };
            replica_nodes.entry(vmid).or_default().push(job.text("target").to_owned());
        }
        let involved: BTreeSet<_> = members.iter().map(|member| &member.guest.node).chain(targets).collect();
        let involved: Vec<_> = nodes.iter().filter(|node| involved.contains(&node.name)).collect();
        let hosts = pve.model().each(involved).read(|node| Host::read(pve, node).map(Ok)).await;
        let hosts = hosts.into_iter().filter_map(|(_, host)| host.ok()).collect();
        let has_ha = members.iter().any(Member::is_under_ha);
        let preferences = match has_ha {
            true => pve.or_warn(
                "HA's rules, by which it may move a guest back,",
                NodePreferences::read(pve, nodes).await,
            ),
            false => None,
        };
        Ok(Self {
            storages: rows.iter().cloned().map(keyed).collect(),
            replica_nodes,
            hosts,
            preferences: preferences.unwrap_or_default(),
            reads_container_preconditions: has_ha && !pve.is_before_pve_9().await?,
        })
    }

    pub(super) fn storage(&self, node: &str, volid: &Volid) -> Option<&Value> {
        self.storages.get(&(node.to_owned(), volid.storage().to_string()))
    }

    /// For a guest that can move only to its replicas.
    pub(super) fn replicas_of(&self, member: &Member) -> Option<&Vec<String>> {
        self.replica_nodes.get(&member.guest.vmid).filter(|_| member.moves_live())
    }

    /// What `target` lacks of the storages, replicas, bridges and CPUs that the guest needs.
    pub(super) fn lack(
        &self,
        member: &Member,
        config: &Value,
        volumes: &[AttachedVolume],
        target: &NodeName,
    ) -> Option<String> {
        let is_absent =
            |volid: &&Volid| self.storage(target, volid).is_none_or(|row| row["status"] != "available");
        if let Some(volid) = volumes.iter().map(|volume| &volume.volid).find(is_absent) {
            return Some(format!("storage {} is not available", volid.storage()));
        }
        if let Some(nodes) =
            self.replicas_of(member).filter(|nodes| !nodes.iter().any(|node| *node == **target))
        {
            let nodes = nodes.join(" or ");
            return Some(format!(
                "it has no replica, and a replicated VM that runs can move only to {nodes}"
            ));
        }
        let (source, target) = (self.hosts.get(&member.guest.node)?, self.hosts.get(target)?);
        missing_bridge(config, source, target).or_else(|| unfit_cpu(member, config, source, target))
    }

    /// A hook script or cloud-init file that `target` lacks. A migration does not copy one, and a start needs it.
    pub(super) async fn missing_snippet(
        &self,
        pve: &Reader,
        config: &Value,
        target: &NodeName,
    ) -> Option<String> {
        let named =
            PropertyString::parse(&format!("{},{}", config.text("hookscript"), config.text("cicustom")));
        let volids: Vec<Volid> = named.items().filter_map(|(_, volid)| volid.parse().ok()).collect();
        for volid in volids {
            if self.storage(target, &volid).is_some_and(|storage| storage.flag("shared")) {
                continue;
            }
            let listing =
                api!["nodes", target, "storage", volid.storage(), "content"].with("content", "snippets");
            let files = pve.rows(listing, &[]).await.unwrap_or_default();
            if !files.iter().any(|file| file["volid"] == *volid) {
                return Some(format!("its snippet {volid} was not found"));
            }
        }
        None
    }
}

impl Host {
    async fn read(pve: &Reader, node: &Node) -> (NodeName, Self) {
        let (bridges, status) = tokio::join!(
            pve.rows(api!["nodes", node.name, "network"].with("type", "any_bridge"), &[]),
            pve.get(api!["nodes", node.name, "status"]),
        );
        let host = Self {
            row: node.row.clone(),
            bridges: bridges.ok().map(|rows| rows.iter().map(|row| row.text("iface").to_owned()).collect()),
            cpu_model: status.ok().and_then(|status| status["cpuinfo"]["model"].as_str().map(String::from)),
        };
        (node.name.clone(), host)
    }
}

/// Proxmox lists only the bridges that the token may use, so one counts as missing only if the source shows it.
fn missing_bridge(config: &Value, source: &Host, target: &Host) -> Option<String> {
    let (here, there) = (source.bridges.as_ref()?, target.bridges.as_ref()?);
    let nics = config.as_object()?.keys().filter(|key| key.starts_with("net"));
    let mut bridges =
        nics.filter_map(|key| PropertyString::parse(config.text(key)).get("bridge").map(String::from));
    let missing = bridges.find(|bridge| here.contains(bridge) && !there.contains(bridge))?;
    Some(format!("there is no bridge {missing}"))
}

fn unfit_cpu(member: &Member, config: &Value, source: &Host, target: &Host) -> Option<String> {
    // Proxmox names a node's architecture only when it is not x86_64.
    if source.row["host-arch"] != target.row["host-arch"] {
        return Some("the CPU is of another architecture".to_owned());
    }
    if member.guest.kind == GuestKind::Lxc {
        return None;
    }
    let needed = ["cores", "sockets"].map(|key| config.integer(key).unwrap_or(1));
    let needed = needed[0].saturating_mul(needed[1]);
    if target.row.integer("maxcpu").is_some_and(|present| present < needed) {
        return Some(format!("there are fewer than its {needed} CPUs"));
    }
    let cpu = PropertyString::parse(config.text("cpu"));
    let is_hosts_own = matches!(cpu.default_value(&["cputype"]), Some("host" | "max"));
    let differs = source.cpu_model.as_ref()? != target.cpu_model.as_ref()?;
    (member.is_running && is_hosts_own && differs)
        .then(|| "the CPU is another model, and this VM runs with its host's".to_owned())
}
