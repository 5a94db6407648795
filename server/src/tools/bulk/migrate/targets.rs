//! What the nodes of a drain have and lack, and so why a guest cannot go to one of them.

use std::collections::{BTreeMap, BTreeSet};

use super::Member;
use crate::{
    engine::Node,
    pve::AttachedVolume,
    tools::{
        common::prelude::*,
        foresight::{Destinations, Needs},
        ha::rules::NodePreferences,
    },
};

/// What is read once for all guests. What the token cannot see rules nothing out: Proxmox then decides.
pub(super) struct ClusterFacts {
    pub destinations: Destinations,
    replica_nodes: BTreeMap<Vmid, Vec<String>>,
    pub preferences: NodePreferences,
    /// Only PVE 9 has them, and they tell only of HA.
    pub reads_container_preconditions: bool,
}

impl ClusterFacts {
    pub(super) async fn read(
        pve: &Reader,
        nodes: &[Node],
        members: &[Member],
        targets: &[NodeName],
    ) -> Result<Self> {
        let involved: BTreeSet<_> =
            members.iter().map(|member| &member.guest.node).chain(targets).cloned().collect();
        let (destinations, jobs) =
            tokio::try_join!(Destinations::read(pve, &involved), pve.model().replication_jobs())?;
        let mut replica_nodes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for job in jobs.iter() {
            let Some(vmid) = job.integer("guest").and_then(|vmid| vmid.try_into().ok()) else { continue };
            replica_nodes.entry(vmid).or_default().push(job.text("target").to_owned());
        }
        let has_ha = members.iter().any(Member::is_under_ha);
        let preferences = match has_ha {
            true => pve.or_warn(
                "HA's rules, by which it may move a guest back,",
                NodePreferences::read(pve, nodes).await,
            ),
            false => None,
        };
        Ok(Self {
            destinations,
            replica_nodes,
            preferences: preferences.unwrap_or_default(),
            reads_container_preconditions: has_ha && !pve.is_before_pve_9().await?,
        })
    }

    pub(super) fn storage(&self, node: &str, volid: &Volid) -> Option<&Value> {
        self.destinations.site.storage(node, volid)
    }

    /// For a guest that can move only to its replicas.
    pub(super) fn replicas_of(&self, member: &Member) -> Option<&Vec<String>> {
        self.replica_nodes.get(&member.guest.vmid).filter(|_| member.moves_live())
    }

    /// What `target` lacks of the storages, replicas, bridges and CPUs that the guest needs.
    pub(super) fn lack(
        &self,
        member: &Member,
        needs: &Needs,
        volumes: &[AttachedVolume],
        target: &NodeName,
    ) -> Option<String> {
        // A start does not need the unused disks, but a migration takes them along.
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
        let destinations = &self.destinations;
        let while_running = || {
            destinations.obstacle_while_running(&member.guest, needs, target).filter(|_| member.is_running)
        };
        destinations.site.obstacle(&member.guest, &needs.demands, target).or_else(while_running)
    }

    /// A hook script or cloud-init file that `target` lacks. A migration does not copy one, and a start needs it.
    pub(super) async fn missing_snippet(
        &self,
        pve: &Reader,
        needs: &Needs,
        target: &NodeName,
    ) -> Option<String> {
        for volume in &needs.demands.volumes {
            let volid = &volume.volid;
            if volume.content != "snippets"
                || self.storage(target, volid).is_some_and(|storage| storage.flag("shared"))
            {
                continue;
            }
            let listing =
                api!["nodes", target, "storage", volid.storage(), "content"].with("content", "snippets");
            let files = pve.rows(listing, &[]).await.unwrap_or_default();
            if !files.iter().any(|file| file["volid"] == **volid) {
                return Some(format!("its snippet {volid} was not found"));
            }
        }
        None
    }
}
