//! The checks of the cluster as a whole: quorum, membership, HA and Ceph.

use std::collections::BTreeMap;

use super::{
    report::{Check, Finding},
    survey::Survey,
};
use crate::{
    engine::Endpoint,
    tools::common::{counted, prelude::*},
};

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
const HA_RESOURCE: Finding = Check::Ha.critical(
    "HA resource is not being kept running",
    "proxmox_recent_tasks with its `vmid` shows why. After an error, mend the cause, then set the resource to disabled and back to started.",
);
const HA_MANAGER: Finding = Check::Ha.critical(
    "HA manager is not working",
    "See proxmox_ha_status, and the services pve-ha-crm and pve-ha-lrm on that node.",
);
const CEPH_STEP: &str = "Run `ceph health detail` on a node.";
const CEPH_ERROR: Finding = Check::Ceph.critical("Ceph reports an error", CEPH_STEP);
const CEPH_WARNING: Finding = Check::Ceph.warning("Ceph reports a warning", CEPH_STEP);

const CLUSTER: &str = "the cluster";

pub fn nodes(survey: &Survey) {
    let mut guests_on: BTreeMap<&str, usize> = BTreeMap::new();
    survey.guests.iter().for_each(|guest| *guests_on.entry(guest.text("node")).or_default() += 1);
    for node in survey.nodes.iter().filter(|node| node["status"] != "online") {
        let name = node.text("node");
        let guests = counted(guests_on.get(name).copied().unwrap_or(0), "guest");
        let evidence = format!("status {}, with {guests} on it", node.text("status"));
        survey.found(
            if survey.is_offline(node) { OFFLINE } else { SILENT },
            format!("node {name}"),
            evidence,
        );
    }
}

pub async fn quorum(survey: &Survey<'_>) {
    let rows = audit(survey, Check::Quorum, api!["cluster", "status"]).await;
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

pub async fn ha(survey: &Survey<'_>) {
    let rows = audit(survey, Check::Ha, api!["cluster", "ha", "status", "current"]).await;
    // The managers' rows stay behind, and go stale, when the last resource is removed.
    let is_in_use = rows.iter().any(|row| row["type"] == "service");
    for row in &rows {
        let (node, status) = (row.text("node"), row.text("status"));
        let has_stalled =
            ["dead?", "lost_agent_lock", "unable to read"].iter().any(|sign| status.contains(sign));
        match row.text("type") {
            "service" if ["error", "fence", "recovery"].contains(&row.text("state")) => {
                survey.found(
                    HA_RESOURCE,
                    format!("{} on {node}", row.text("sid")),
                    format!("state {}", row.text("state")),
                );
            }
            // An offline node has its own finding, and its resources theirs.
            "lrm" if survey.is_offline(row) => {}
            role @ ("master" | "lrm") if is_in_use && has_stalled => {
                survey.found(HA_MANAGER, format!("{role} on {node}"), status)
            }
            _ => {}
        }
    }
}

pub async fn ceph(survey: &Survey<'_>) {
    if !survey.rights.holds("/", "Datastore.Audit") && !may_audit(survey, Check::Ceph) {
        return;
    }
    let is_used = survey.storages.iter().any(|row| ["rbd", "cephfs"].contains(&row.text("plugintype")));
    let is_absent = |error: &Error| error.is(crate::error::Cause::CephAbsent);
    let read = async {
        match survey.pve.get(api!["cluster", "ceph", "status"]).await {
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

fn may_audit(survey: &Survey, check: Check) -> bool {
    let is_held = survey.rights.holds("/", "Sys.Audit");
    if !is_held {
        survey.missed(check, CLUSTER, survey.rights.lack("/", "Sys.Audit"));
    }
    is_held
}

async fn audit(survey: &Survey<'_>, check: Check, list: Endpoint) -> Vec<Value> {
    if !may_audit(survey, check) {
        return Vec::new();
    }
    survey.read(check, CLUSTER, survey.pve.rows(list, &["id"])).await.unwrap_or_default()
}
