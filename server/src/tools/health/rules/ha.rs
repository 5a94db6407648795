//! HA's own state: its managers, its fencing, and each node and resource.

use super::prelude::*;
use crate::{pve::ha::vmid_of, tools::health::fixes};

const MANAGER_STEP: &str = "See proxmox_ha_status, and the services pve-ha-crm and pve-ha-lrm on that node.";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "ha_resource_failed",
        check: Check::Ha,
        severity: Severity::Critical,
        problem: "HA resource is not being kept running",
        when: "Its state is `error`, `fence` or `recovery`",
        next_step: "proxmox_recent_tasks with its `vmid` shows why. After an error, mend the cause, then set the resource to disabled and back to started.",
        needs: &[Need::HaStatus],
        run: |facts, found| resources(facts, found, Severity::Critical),
    },
    Rule {
        id: "ha_resource_unsettled",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "HA resource is not in the state that was asked of it",
        when: "It is in any other state but started, stopped, disabled or ignored",
        next_step: "That is normal while it starts, stops or moves. If it lasts, see proxmox_ha_status, and proxmox_recent_tasks with its `vmid`.",
        needs: &[Need::HaStatus],
        run: |facts, found| resources(facts, found, Severity::Warning),
    },
    Rule {
        id: "ha_resource_disabled",
        check: Check::Ha,
        severity: Severity::Notice,
        problem: "HA resource is disabled, so its guest is neither started nor recovered",
        when: "Its state is `disabled`, as is often left over from clearing an error",
        next_step: "If that is not meant, set its state to started.",
        needs: &[Need::HaStatus],
        run: |facts, found| resources(facts, found, Severity::Notice),
    },
    Rule {
        id: "ha_manager_stalled",
        check: Check::Ha,
        severity: Severity::Critical,
        problem: "HA manager is not working",
        when: "A manager is dead, has lost its lock or sees its clock drift",
        next_step: MANAGER_STEP,
        needs: &[Need::HaStatus],
        run: |facts, found| managers(facts, found, Severity::Critical),
    },
    Rule {
        id: "ha_manager_not_ready",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "HA manager is not ready to act",
        when: "A manager waits for its lock or is shutting down, or fencing is not armed",
        next_step: MANAGER_STEP,
        needs: &[Need::HaStatus],
        run: |facts, found| managers(facts, found, Severity::Warning),
    },
    Rule {
        id: "ha_disarmed",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "HA is disarmed, so it recovers no guest from a failed node",
        when: "It is disarmed, or being disarmed",
        next_step: "When the work that it was disarmed for is done, run `ha-manager crm-command arm-ha` on a node.",
        needs: &[Need::HaStatus],
        run: disarmed,
    },
    Rule {
        id: "node_in_maintenance",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "Node is in maintenance mode, so HA runs no guest on it",
        when: "It is in that mode, or entering it",
        next_step: "When the work on it is done, run `ha-manager crm-command node-maintenance disable NODE`.",
        needs: &[Need::HaStatus],
        run: maintenance,
    },
    Rule {
        id: "ha_node_distrusted",
        check: Check::Ha,
        severity: Severity::Critical,
        problem: "Node is online, but HA does not count on it",
        when: "HA has it in a state such as `fence` or `unknown`",
        next_step: MANAGER_STEP,
        needs: &[Need::HaStatus],
        run: distrusted,
    },
    Rule {
        id: "ha_too_few_votes",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "HA is in use with fewer than three votes",
        when: "HA manages a guest, and the nodes and a QDevice have fewer than three votes together",
        next_step: "When a node fails, the rest has no quorum and recovers nothing. Add a third node or a QDevice.",
        needs: &[Need::HaStatus, Need::Votes],
        run: too_few_votes,
    },
];

fn rows<'a>(facts: &'a Facts, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    facts.of_cluster.ha_status.iter().filter(move |row| row["type"] == kind)
}

/// The managers' rows and their states of the nodes stay behind, and go stale, when the last resource is removed.
fn is_in_use(facts: &Facts) -> bool {
    rows(facts, "service").any(|row| row["state"] != "ignored")
}

fn is_disarming(fencing: &Value) -> bool {
    fencing.text("armed-state").starts_with("disarm")
}

fn resources(facts: &Facts, found: &mut Found, wanted: Severity) {
    let is_disarmed = rows(facts, "fencing").any(is_disarming);
    for row in rows(facts, "service").filter(|row| facts.concerns(vmid_of(row.text("sid")))) {
        let state = row.text("state");
        let severity = match state {
            "started" | "stopped" | "ignored" => continue,
            // Disarming HA puts every resource into one of these two states, and is reported only once.
            "freeze" | "ignore" if is_disarmed => continue,
            "disabled" => Severity::Notice,
            "error" | "fence" | "recovery" => Severity::Critical,
            _ => Severity::Warning,
        };
        if severity == wanted {
            let fix = (state == "error").then(|| fixes::clear_ha_error(facts, row));
            found.add_with_fix(
                format!("{} on {}", row.text("sid"), row.text("node")),
                format!("state {state}"),
                fix,
            );
        }
    }
}

fn managers(facts: &Facts, found: &mut Found, wanted: Severity) {
    if !is_in_use(facts) {
        return;
    }
    for row in rows(facts, "fencing").filter(|_| wanted == Severity::Warning) {
        if row["armed-state"] != "armed" && !is_disarming(row) {
            found.add("fencing", row.text("status"));
        }
    }
    // An offline node has a finding of its own, and so has each of its resources.
    let local = rows(facts, "lrm")
        .filter(|row| facts.has_node(row.text("node")) && !facts.is_offline(row.text("node")));
    for row in rows(facts, "master").chain(local) {
        let severity = match condition(row) {
            // The two modes have findings of their own.
            "active" | "idle" | "maintenance mode" | "disarm mode" => continue,
            "wait_for_agent_lock" | "maintenance" | "restart mode" | "shutdown mode" => Severity::Warning,
            _ => Severity::Critical,
        };
        if severity == wanted {
            found.add(format!("{} on {}", row.text("type"), row.text("node")), row.text("status"));
        }
    }
}

/// Takes the word `idle` out of a status such as `pve1 (idle, Thu Jan 15 09:00:00 2026)`. Proxmox has no separate key
/// for it.
fn condition(manager: &Value) -> &str {
    manager.text("status").split(['(', ',', ')']).nth(1).unwrap_or_default()
}

fn disarmed(facts: &Facts, found: &mut Found) {
    for row in rows(facts, "fencing").filter(|row| is_disarming(row)) {
        found.add_with_fix("the cluster", row.text("status"), fixes::arm_ha(row.text("node")));
    }
}

/// The name of each online node, with the state that HA has it in.
fn node_states(facts: &Facts) -> impl Iterator<Item = (&str, &str)> {
    facts.nodes.iter().filter(|node| node["status"] == "online").map(|node| {
        let name = node.text("node");
        let is_entering =
            rows(facts, "lrm").any(|row| row["node"] == name && condition(row) == "maintenance mode");
        (name, if is_entering { "maintenance" } else { node.text("hastate") })
    })
}

fn maintenance(facts: &Facts, found: &mut Found) {
    for (name, _) in node_states(facts).filter(|(_, state)| *state == "maintenance") {
        found.add_with_fix(format!("node {name}"), "HA state maintenance", fixes::end_maintenance(name));
    }
}

fn distrusted(facts: &Facts, found: &mut Found) {
    for (name, state) in node_states(facts) {
        if !matches!(state, "" | "online" | "maintenance") && is_in_use(facts) {
            found.add(format!("node {name}"), format!("HA state {state}"));
        }
    }
}

fn too_few_votes(facts: &Facts, found: &mut Found) {
    let Some(votes) = facts.of_cluster.votes.as_ref().filter(|_| is_in_use(facts)) else { return };
    if votes.total() < 3 {
        found.add(
            "the cluster",
            format!("{} in all", crate::tools::common::counted(votes.total() as usize, "vote")),
        );
    }
}
