//! What is read once for the whole cluster.

use std::sync::Arc;

use crate::{
    error::Cause,
    pve::ha,
    tools::{
        backups::coverage::{Job, all_jobs},
        common::prelude::*,
        ha::rules::NodePreferences,
        health::{
            need::Need,
            survey::{CLUSTER, Survey},
        },
    },
};

pub(crate) struct ClusterFacts {
    /// The rows of `/cluster/status`.
    pub members: Arc<Vec<Value>>,
    pub votes: Option<Votes>,
    pub ceph: Ceph,
    pub ha_status: Arc<Vec<Value>>,
    /// Read only if HA manages a guest within the scope.
    pub ha_rules: Option<NodePreferences>,
    pub replication_jobs: Option<Arc<Vec<Value>>>,
    pub backup_jobs: Option<Vec<Job>>,
    /// The datacenter's firewall options.
    pub firewall: Option<Value>,
}

pub(crate) struct Votes {
    /// Corosync's list of nodes, which is empty for a node on its own.
    pub nodes: Vec<Value>,
    pub has_qdevice: bool,
}

/// Each is null if there is no Ceph.
#[derive(Default)]
pub(crate) struct Ceph {
    pub status: Value,
    /// The CRUSH tree. It is read only when an OSD is down.
    pub osds: Value,
    pub metadata: Value,
}

pub(super) async fn read(survey: &Survey<'_>) -> ClusterFacts {
    let model = survey.pve.model();
    let (members, votes, ceph, ha_status, ha_rules, replication_jobs, backup_jobs, firewall) = tokio::join!(
        survey.of_cluster(Need::Members, model.list(api!["cluster", "status"])),
        survey.of_cluster(Need::Votes, votes(survey.pve)),
        ceph(survey),
        survey.of_cluster(Need::HaStatus, model.list(api!["cluster", "ha", "status", "current"])),
        ha_rules(survey),
        survey.read(Need::ReplicationJobs, CLUSTER, model.replication_jobs()),
        survey.of_cluster(Need::BackupJobs, all_jobs(survey.pve, &survey.rights)),
        survey.of_cluster(Need::Firewall, model.read_object(api!["cluster", "firewall", "options"])),
    );
    ClusterFacts {
        members: members.unwrap_or_default(),
        votes,
        ceph: ceph.unwrap_or_default(),
        ha_status: ha_status.unwrap_or_default(),
        ha_rules,
        replication_jobs,
        backup_jobs,
        firewall,
    }
}

async fn votes(pve: &Reader) -> Result<Votes> {
    let nodes = pve.model().read_list(api!["cluster", "config", "nodes"], &["node"]).await?;
    let has_qdevice = !nodes.is_empty()
        && pve.model().read_object(api!["cluster", "config", "qdevice"]).await?["State"] == "Connected";
    Ok(Votes { nodes, has_qdevice })
}

async fn ha_rules(survey: &Survey<'_>) -> Option<NodePreferences> {
    if !survey.guests.iter().any(|row| ha::is_managed(&row.hastate)) {
        return None;
    }
    let read = NodePreferences::read(survey.pve, &survey.inventory.nodes);
    survey.of_cluster(Need::HaRules, read).await
}

async fn ceph(survey: &Survey<'_>) -> Option<Ceph> {
    let is_used = survey.storages.iter().any(|row| ["rbd", "cephfs"].contains(&row.text("plugintype")));
    if survey.scope.is_one_guest() && !is_used {
        return None;
    }
    if !survey.rights.holds("/", "Datastore.Audit") && !survey.may_audit_cluster(Need::Ceph) {
        return None;
    }
    let model = survey.pve.model();
    let status = async {
        match model.read_object(api!["cluster", "ceph", "status"]).await {
            Err(error) if error.is(Cause::CephAbsent) && is_used => Err(Error::blocked(
                "A storage uses Ceph, but the node that answered does not run it. Ask the Ceph cluster itself.",
            )),
            Err(error) if error.is(Cause::CephAbsent) => Ok(None),
            status => status.map(Some),
        }
    };
    let status = survey.read(Need::Ceph, CLUSTER, status).await.flatten()?;
    let mut osds = None;
    if status["osdmap"].integer("num_up_osds") < status["osdmap"].integer("num_osds") {
        // The node that has answered runs Ceph, which others need not.
        let tree = model.read_object(api!["nodes", "localhost", "ceph", "osd"]);
        osds = survey.read(Need::Ceph, "Ceph's OSDs", tree).await;
    }
    let metadata = model.read_object(api!["cluster", "ceph", "metadata"]);
    let metadata = survey.read(Need::CephVersions, CLUSTER, metadata).await;
    Some(Ceph { status, osds: osds.unwrap_or_default(), metadata: metadata.unwrap_or_default() })
}

impl Votes {
    /// Of one entry of the node list.
    pub(crate) fn of(node: &Value) -> i64 {
        node.integer("quorum_votes").unwrap_or(1).clamp(0, u32::MAX.into())
    }

    /// With an even number of nodes, which is what Proxmox supports, a QDevice has one vote.
    pub(crate) fn total(&self) -> i64 {
        self.nodes.iter().map(Self::of).sum::<i64>().max(1) + i64::from(self.has_qdevice)
    }
}
