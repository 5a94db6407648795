//! The checks of the cluster as a whole: quorum, membership and Ceph.

use std::collections::BTreeMap;

use super::{
    check::Scope,
    fixes,
    report::{Check, Finding},
    survey::{CLUSTER, Survey},
};
use crate::tools::common::{counted, prelude::*};

const NO_QUORUM: Finding = Check::Quorum.critical(
    "The cluster has lost quorum, so nothing can be started or changed",
    "Bring nodes or their corosync link back until more than half vote; `pvecm status` on a node shows the votes.",
);
const OFFLINE: Finding = Check::Nodes.critical(
    "Node is offline",
    "Check its power and network. proxmox_list_vms and proxmox_list_containers with `node` show what it held.",
);
const SILENT: Finding = Check::Nodes.warning(
    "Node has stopped reporting its state",
    "Look on it for a hung storage mount, then restart its service pvestatd.",
);
const NETWORK: Finding = Check::Nodes.warning(
    "SDN zone or fabric is not working on a node",
    "If it is `pending`, apply the SDN configuration. Otherwise `ifreload -a` on the node shows the error.",
);
const CEPH_STEP: &str = "Run `ceph health detail` on a node.";
const CEPH_ERROR: Finding = Check::Ceph.critical("Ceph reports an error", CEPH_STEP);
const CEPH_WARNING: Finding = Check::Ceph.warning("Ceph reports a warning", CEPH_STEP);

pub(super) fn nodes(survey: &Survey) {
    let mut guests_on: BTreeMap<&str, usize> = BTreeMap::new();
    for guest in survey.guests.iter() {
        *guests_on.entry(guest.node()).or_default() += 1;
    }
    for node in survey.nodes.iter().filter(|node| node["status"] != "online") {
        let name = node.text("node");
        let guests = counted(guests_on.get(name).copied().unwrap_or(0), "guest");
        let evidence = match survey.scope {
            Scope::Guest(_) => format!("status {}", node.text("status")),
            _ => format!("status {}, with {guests} on it", node.text("status")),
        };
        let is_offline = survey.is_offline(name);
        let fix = (!is_offline).then(|| fixes::service(name, "pvestatd", "restart"));
        survey.found_with_fix(
            if is_offline { OFFLINE } else { SILENT },
            format!("node {name}"),
            evidence,
            fix,
        );
    }
    for network in survey.networks.iter().filter(|row| survey.is_reporting(row.text("node"))) {
        if !["ok", "available"].contains(&network.text("status")) {
            survey.found(NETWORK, network.text("id"), format!("status {}", network.text("status")));
        }
    }
}

pub(super) async fn quorum(survey: &Survey<'_>) {
    let rows = survey.cluster_list(Check::Quorum, api!["cluster", "status"]).await;
    // A node on its own has no such row.
    if let Some(cluster) = rows.iter().find(|row| row["type"] == "cluster" && !row.flag("quorate")) {
        let nodes = || rows.iter().filter(|row| row["type"] == "node");
        let evidence = format!(
            "not quorate, with {} of {} nodes online",
            nodes().filter(|node| node.flag("online")).count(),
            nodes().count()
        );
        survey.found(NO_QUORUM, format!("cluster {}", cluster.text("name")), evidence);
    }
}

pub(super) async fn ceph(survey: &Survey<'_>) {
    if !survey.rights.holds("/", "Datastore.Audit") && !survey.may_audit_cluster(Check::Ceph) {
        return;
    }
    let is_used = survey.storages.iter().any(|row| ["rbd", "cephfs"].contains(&row.text("plugintype")));
    let is_absent = |error: &Error| error.is(crate::error::Cause::CephAbsent);
    let read = async {
        match survey.pve.model().read_object(api!["cluster", "ceph", "status"]).await {
            Err(error) if is_absent(&error) && is_used => Err(Error::blocked(
                "A storage uses Ceph, but the node that answered does not run it. Ask the Ceph cluster itself.",
            )),
            Err(error) if is_absent(&error) => Ok(None),
            status => status.map(Some),
        }
    };
    let Some(status) = survey.read(Check::Ceph, CLUSTER, read).await.flatten() else { return };
    let health = &status["health"];
    if health["status"] == "HEALTH_OK" {
        return;
    }
    let finding = |severity: &Value| if severity == "HEALTH_ERR" { CEPH_ERROR } else { CEPH_WARNING };
    let causes: BTreeMap<_, _> = health["checks"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, check)| !check.flag("muted"))
        .collect();
    if causes.is_empty() {
        survey.found(finding(&health["status"]), "Ceph", health.text("status"));
    }
    for (name, check) in causes {
        survey.found(finding(&check["severity"]), format!("Ceph {name}"), check["summary"].text("message"));
    }
}
