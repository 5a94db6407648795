//! The cluster as a whole: quorum, membership and Ceph.

use super::prelude::*;
use crate::tools::{common::counted, health::fixes};

const CEPH_STEP: &str = "Run `ceph health detail` on a node.";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "quorum_lost",
        check: Check::Quorum,
        severity: Severity::Critical,
        problem: "The cluster has lost quorum, so nothing can be started or changed",
        when: "Proxmox says that the cluster is not quorate",
        next_step: "Bring nodes or their corosync link back until more than half vote; `pvecm status` on a node shows the votes.",
        needs: &[Need::Members],
        run: quorum_lost,
    },
    Rule {
        id: "node_offline",
        check: Check::Nodes,
        severity: Severity::Critical,
        problem: "Node is offline",
        when: "It is no longer a member of the cluster",
        next_step: "Check its power and network. proxmox_list_vms and proxmox_list_containers with `node` show what it held.",
        needs: &[],
        run: |facts, found| absent_nodes(facts, found, true),
    },
    Rule {
        id: "node_silent",
        check: Check::Nodes,
        severity: Severity::Warning,
        problem: "Node has stopped reporting its state",
        when: "It is a member, but sends no figures",
        next_step: "Look on it for a hung storage mount, then restart its service pvestatd.",
        needs: &[],
        run: |facts, found| absent_nodes(facts, found, false),
    },
    Rule {
        id: "sdn_failed",
        check: Check::Nodes,
        severity: Severity::Warning,
        problem: "SDN zone or fabric is not working on a node",
        when: "Its status there is neither `ok` nor `available`",
        next_step: "If it is `pending`, apply the SDN configuration. Otherwise `ifreload -a` on the node shows the error.",
        needs: &[],
        run: failed_networks,
    },
    Rule {
        id: "ceph_error",
        check: Check::Ceph,
        severity: Severity::Critical,
        problem: "Ceph reports an error",
        when: "A check of Ceph that is not muted is at `HEALTH_ERR`",
        next_step: CEPH_STEP,
        needs: &[Need::Ceph],
        run: |facts, found| ceph_checks(facts, found, true),
    },
    Rule {
        id: "ceph_warning",
        check: Check::Ceph,
        severity: Severity::Warning,
        problem: "Ceph reports a warning",
        when: "Such a check is at any other level but `HEALTH_OK`",
        next_step: CEPH_STEP,
        needs: &[Need::Ceph],
        run: |facts, found| ceph_checks(facts, found, false),
    },
    Rule {
        id: "osd_down",
        check: Check::Ceph,
        severity: Severity::Warning,
        problem: "Ceph OSD is down",
        when: "Its daemon does not run, whether it is in or out",
        next_step: "On its node, `journalctl -u ceph-osd@ID` says why. Check its disk before you start it again.",
        needs: &[Need::Ceph],
        run: |facts, found| osds_down(found, &facts.of_cluster.ceph.osds["root"]),
    },
];

fn quorum_lost(facts: &Facts, found: &mut Found) {
    let rows = &facts.of_cluster.members;
    // A node on its own has no such row.
    if let Some(cluster) = rows.iter().find(|row| row["type"] == "cluster" && !row.flag("quorate")) {
        let nodes = || rows.iter().filter(|row| row["type"] == "node");
        let online = nodes().filter(|node| node.flag("online")).count();
        let evidence = format!("not quorate, with {online} of {} nodes online", nodes().count());
        found.add(format!("cluster {}", cluster.text("name")), evidence);
    }
}

fn absent_nodes(facts: &Facts, found: &mut Found, offline: bool) {
    for node in facts.nodes.iter().filter(|node| node["status"] != "online") {
        let name = node.text("node");
        if facts.is_offline(name) != offline {
            continue;
        }
        let guests = facts.inventory.guests.iter().filter(|row| row.node() == name).count();
        let evidence = format!("status {}, with {} on it", node.text("status"), counted(guests, "guest"));
        let fix = (!offline).then(|| fixes::service(name, "pvestatd", "restart"));
        found.add_with_fix(format!("node {name}"), evidence, fix);
    }
}

fn failed_networks(facts: &Facts, found: &mut Found) {
    for network in facts.networks.iter().filter(|row| facts.is_reporting(row.text("node"))) {
        if !["ok", "available"].contains(&network.text("status")) {
            found.add(network.text("id"), format!("status {}", network.text("status")));
        }
    }
}

fn ceph_checks(facts: &Facts, found: &mut Found, errors: bool) {
    let status = &facts.of_cluster.ceph.status;
    let health = &status["health"];
    if status.is_null() || health["status"] == "HEALTH_OK" {
        return;
    }
    let mut causes: Vec<_> = health["checks"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, check)| !check.flag("muted"))
        .collect();
    causes.sort_by_key(|(name, _)| *name);
    if causes.is_empty() && (health["status"] == "HEALTH_ERR") == errors {
        found.add("Ceph", health.text("status"));
    }
    for (name, check) in causes.into_iter().filter(|(_, check)| (check["severity"] == "HEALTH_ERR") == errors)
    {
        found.add(format!("Ceph {name}"), check["summary"].text("message"));
    }
}

/// Walks the CRUSH tree, whose leaves are the OSDs.
fn osds_down(found: &mut Found, parent: &Value) {
    for child in parent["children"].as_array().into_iter().flatten() {
        if child["type"] == "osd" && child["status"] != "up" {
            let place = if child.flag("in") { "in" } else { "out" };
            let subject = format!("{} on {}", child.text("name"), child.text("host"));
            found.add(subject, format!("{} and {place}", child.text("status")));
        }
        osds_down(found, child);
    }
}
