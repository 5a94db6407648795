//! The network interfaces of the nodes.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::prelude::*;
use crate::pve::split_list;

pub(super) const USUAL_MTU: i64 = 1500;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "network_change_staged",
        check: Check::Network,
        severity: Severity::Warning,
        problem: "Node has a network change that is not applied yet",
        when: "Its network config differs from the one in force",
        next_step: "Its next reboot applies the change untested. Apply or revert it under System, Network, where Proxmox shows the difference.",
        needs: &[Need::Interfaces],
        run: staged,
    },
    Rule {
        id: "bond_degraded",
        check: Check::Network,
        severity: Severity::Warning,
        problem: "Bond has at most one member that is up",
        when: "It has several members, and all but one are down or missing. The API does not show a lost link",
        next_step: "On the node, `cat /proc/net/bonding/BOND` shows each member.",
        needs: &[Need::Interfaces],
        run: bonds,
    },
    Rule {
        id: "bridge_mtu_differs",
        check: Check::Network,
        severity: Severity::Warning,
        problem: "Bridge's MTU differs between nodes",
        when: "Bridges of one name do not all have the same MTU",
        next_step: "Give it one MTU everywhere. Large packets of a guest are lost after it moves.",
        needs: &[Need::Interfaces, Need::Peers],
        run: mtus,
    },
];

fn staged(facts: &Facts, found: &mut Found) {
    for (node, interfaces) in &facts.of_nodes.interfaces {
        if interfaces.has_staged_change && facts.has_node(node) {
            found.add(format!("node {node}"), "/etc/network/interfaces.new differs from what is in force");
        }
    }
}

fn bonds(facts: &Facts, found: &mut Found) {
    for (node, interfaces) in facts.of_nodes.interfaces.iter().filter(|(node, _)| facts.has_node(node)) {
        let is_up =
            |name: &&str| interfaces.rows.iter().any(|row| row["iface"] == *name && row.flag("active"));
        for bond in interfaces.rows.iter().filter(|row| row["type"] == "bond" && row.flag("active")) {
            let (up, down): (Vec<&str>, Vec<&str>) = split_list(bond.text("slaves")).partition(is_up);
            if up.len() < 2 && !down.is_empty() {
                found
                    .add(format!("{} on {node}", bond.text("iface")), format!("not up: {}", down.join(", ")));
            }
        }
    }
}

fn mtus(facts: &Facts, found: &mut Found) {
    let mut bridges: BTreeMap<&str, Vec<(&str, i64)>> = BTreeMap::new();
    for (node, interfaces) in &facts.of_nodes.interfaces {
        for row in interfaces.rows.iter().filter(|row| matches!(row.text("type"), "bridge" | "OVSBridge")) {
            let mtu = row.integer("mtu").unwrap_or(USUAL_MTU);
            bridges.entry(row.text("iface")).or_default().push((node.as_str(), mtu));
        }
    }
    for (bridge, nodes) in bridges {
        if !nodes.iter().map(|(_, mtu)| mtu).all_equal() && nodes.iter().any(|(node, _)| facts.has_node(node))
        {
            found.add(
                format!("bridge {bridge}"),
                nodes.iter().map(|(node, mtu)| format!("{mtu} on {node}")).join(", "),
            );
        }
    }
}
