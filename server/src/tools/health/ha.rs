//! The check of HA: its managers, its fencing, and the state of each node and resource.

use super::{
    fixes,
    report::{Check, Finding},
    survey::Survey,
};
use crate::{pve::ha::vmid_of, tools::common::prelude::*};

const FAILED: Finding = Check::Ha.critical(
    "HA resource is not being kept running",
    "proxmox_recent_tasks with its `vmid` shows why. After an error, mend the cause, then set the resource to disabled and back to started.",
);
const UNSETTLED: Finding = Check::Ha.warning(
    "HA resource is not in the state that was asked of it",
    "That is normal while it starts, stops or moves. If it lasts, see proxmox_ha_status, and proxmox_recent_tasks with its `vmid`.",
);
const MANAGER_STEP: &str = "See proxmox_ha_status, and the services pve-ha-crm and pve-ha-lrm on that node.";
const STALLED: Finding = Check::Ha.critical("HA manager is not working", MANAGER_STEP);
const NOT_READY: Finding = Check::Ha.warning("HA manager is not ready to act", MANAGER_STEP);
const DISARMED: Finding = Check::Ha.warning(
    "HA is disarmed, so it recovers no guest from a failed node",
    "When the work that it was disarmed for is done, run `ha-manager crm-command arm-ha` on a node.",
);
const MAINTENANCE: Finding = Check::Ha.warning(
    "Node is in maintenance mode, so HA runs no guest on it",
    "When the work on it is done, run `ha-manager crm-command node-maintenance disable NODE`.",
);
const DISTRUSTED: Finding = Check::Ha.critical("Node is online, but HA does not count on it", MANAGER_STEP);

pub(super) async fn check(survey: &Survey<'_>) {
    let rows = survey.cluster_list(Check::Ha, api!["cluster", "ha", "status", "current"]).await;
    // The managers' rows and their states of the nodes stay behind, and go stale, when the last resource is removed.
    let is_in_use = rows.iter().any(|row| row["type"] == "service" && row["state"] != "ignored");
    let is_disarmed = rows.iter().any(|row| row.text("armed-state").starts_with("disarm"));
    for row in &rows {
        match row.text("type") {
            "service" if survey.concerns(vmid_of(row.text("sid"))) => resource(survey, row, is_disarmed),
            "fencing" => match row.text("armed-state") {
                "armed" => {}
                "standby" if !is_in_use => {}
                _ if is_disarmed => survey.found_with_fix(
                    DISARMED,
                    "the cluster",
                    row.text("status"),
                    fixes::arm_ha(row.text("node")),
                ),
                _ => survey.found(NOT_READY, "fencing", row.text("status")),
            },
            // An offline node is reported by the check of nodes, and each of its HA resources is reported separately.
            "lrm" if survey.is_offline(row.text("node")) => {}
            "lrm" if survey.nodes.iter().all(|node| node["node"] != row["node"]) => {}
            role @ ("master" | "lrm") if is_in_use => manager(survey, role, row),
            _ => {}
        }
    }
    for node in survey.nodes.iter().filter(|node| node["status"] == "online") {
        let name = node.text("node");
        let is_its_manager = |row: &&Value| row["type"] == "lrm" && row["node"] == name;
        let is_entering = rows.iter().filter(is_its_manager).any(|row| condition(row) == "maintenance mode");
        let state = if is_entering { "maintenance" } else { node.text("hastate") };
        match state {
            "" | "online" => {}
            "maintenance" => survey.found_with_fix(
                MAINTENANCE,
                format!("node {name}"),
                "HA state maintenance",
                fixes::end_maintenance(name),
            ),
            _ if is_in_use => survey.found(DISTRUSTED, format!("node {name}"), format!("HA state {state}")),
            _ => {}
        }
    }
}

fn resource(survey: &Survey, row: &Value, is_disarmed: bool) {
    let state = row.text("state");
    let finding = match state {
        "started" | "stopped" | "disabled" | "ignored" => return,
        // Disarming HA puts every resource into one of these two states, and is reported only once.
        "freeze" | "ignore" if is_disarmed => return,
        "error" | "fence" | "recovery" => FAILED,
        _ => UNSETTLED,
    };
    let subject = format!("{} on {}", row.text("sid"), row.text("node"));
    let fix = (state == "error").then(|| fixes::clear_ha_error(survey, row));
    survey.found_with_fix(finding, subject, format!("state {state}"), fix);
}

fn manager(survey: &Survey, role: &str, row: &Value) {
    let finding = match condition(row) {
        // The two modes have findings of their own.
        "active" | "idle" | "maintenance mode" | "disarm mode" => return,
        "wait_for_agent_lock" | "maintenance" | "restart mode" | "shutdown mode" => NOT_READY,
        _ => STALLED,
    };
    survey.found(finding, format!("{role} on {}", row.text("node")), row.text("status"));
}

/// Takes the word `idle` out of a status such as `pve1 (idle, Thu Jan 15 09:00:00 2026)`. Proxmox has no separate key
/// for it.
fn condition(manager: &Value) -> &str {
    manager.text("status").split(['(', ',', ')']).nth(1).unwrap_or_default()
}
