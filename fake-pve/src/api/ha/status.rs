//! `/cluster/ha/status`: what the managers report, and disarming them.

use serde_json::{Map, Value};

use super::resources::options;
use crate::api::param::choice;
use crate::api::{Call, Route, joined, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::jobs::{Disarmed, HaResource};
use crate::state::node::Node;
use crate::state::values::Version::V9;

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/cluster/ha/status/current", current).needs("/", "Sys.Audit"),
    Route::get("/cluster/ha/status/manager_status", manager_status).needs("/", "Sys.Audit"),
    Route::post("/cluster/ha/status/arm-ha", arm).only(V9).needs("/", "Sys.Console"),
    Route::post("/cluster/ha/status/disarm-ha", disarm).only(V9).needs("/", "Sys.Console").params(&[choice(
        "resource-mode",
        "freeze ignore",
    )
    .required()]),
];

const CLOCK: &str = "%a %b %e %H:%M:%S %Y";

/// A cluster that has not used HA has no master and no local managers to report.
fn current(state: &mut State, _: &Call) -> ApiResult {
    let (here, quorate, now) = (state.entry_node(), state.is_quorate(), state.now);
    let quorum = if quorate { "OK".to_owned() } else { format!("No quorum on node '{here}'!") };
    let mut rows = vec![
        row! { "id": "quorum", "type": "quorum", "node": here, "status": quorum, "quorate": u8::from(quorate) },
    ];
    let (active, mode) = (state.has_ha_manager(), state.ha_disarmed().map(Disarmed::name));
    if active {
        let disarmed = mode.map(|mode| format!(" - disarmed, resource mode: {mode}")).unwrap_or_default();
        let status = format!("{here} (active, {}){disarmed}", now.format(CLOCK));
        rows.push(
            row! { "id": "master", "type": "master", "node": here, "status": status, "timestamp": now },
        );
    }
    if state.version == V9 {
        let (armed, status) = match mode {
            Some(mode) => ("disarmed", format!("disarmed, resource mode: {mode} (CRM watchdog released)")),
            None if active => ("armed", "armed (CRM watchdog active)".into()),
            None => ("standby", "standby (CRM watchdog standby)".into()),
        };
        rows.push(row! {
            "id": "fencing", "type": "fencing", "node": here, "status": status, "armed-state": armed,
            "resource_mode": mode,
        });
    }
    rows.extend(state.nodes.iter().filter(|_| active).map(|(name, node)| lrm_row(state, name, node)));
    rows.extend(state.ha.resources.iter().map(|(sid, resource)| service_row(state, sid, resource)));
    Ok(rows.into())
}

fn lrm_mode(state: &State, node: &str) -> &'static str {
    match (state.ha_disarmed(), state.ha.maintenance.contains(node)) {
        (Some(_), _) => "disarm",
        (None, true) => "maintenance",
        (None, false) => "active",
    }
}

fn hosts_resources(state: &State, node: &str) -> bool {
    state.ha.resources.keys().any(|sid| state.ha_guest(sid).is_some_and(|at| at.node == node))
}

fn lrm_row(state: &State, name: &str, node: &Node) -> Value {
    let busy = node.is_online() && hosts_resources(state, name);
    let watchdog = if busy { "active" } else { "standby" };
    let (condition, watchdog) = match lrm_mode(state, name) {
        "disarm" => ("disarm mode", "released"),
        "maintenance" => ("maintenance mode", watchdog),
        _ if !node.is_online() => ("old timestamp - dead?", watchdog),
        _ => (if busy { "active" } else { "idle" }, watchdog),
    };
    let watchdog = if state.version == V9 { format!(" watchdog {watchdog},") } else { String::new() };
    let seen = node.offline_since.unwrap_or(state.now);
    let status = format!("{name} ({condition},{watchdog} {})", seen.format(CLOCK));
    row! { "id": format!("lrm:{name}"), "type": "lrm", "node": name, "status": status, "timestamp": seen }
}

fn service_row(state: &State, sid: &str, resource: &HaResource) -> Value {
    let at = state.ha_guest(sid);
    let running = at.as_ref().and_then(|at| state.guest(at).ok()).is_some_and(|guest| guest.is_running());
    let crm_state = state.ha_state(sid).filter(|crm_state| *crm_state != "ignored");
    let shown = match crm_state {
        _ if state.ha_disarmed() == Some(Disarmed::Ignore) => "ignore",
        None => "ignored",
        Some(_) if at.is_none() => "not found",
        Some("started") if !running => "starting",
        Some("stopped") if resource.state == "disabled" => "disabled",
        Some(other) => other,
    };
    let node = at.as_ref().map(|at| at.node.as_str());
    let by_default = (state.version == V9).then_some(1);
    let row = row! {
        "id": format!("service:{sid}"), "type": "service", "sid": sid, "node": node, "state": shown,
        "status": format!("{sid} ({}, {shown})", node.unwrap_or("---")),
        "request_state": resource.state, "crm_state": crm_state,
        "max_restart": 1, "max_relocate": 1, "failback": by_default, "auto-rebalance": by_default,
    };
    joined(row, options(state, resource))
}

fn manager_status(state: &mut State, _: &Call) -> ApiResult {
    let quorum = row! { "node": state.entry_node(), "quorate": u8::from(state.is_quorate()).to_string() };
    if !state.has_ha_manager() {
        return Ok(row! { "quorum": quorum, "manager_status": { "node_status": {} } });
    }
    let (mut nodes, mut lrms, mut services) = (Map::new(), Map::new(), Map::new());
    for (name, node) in &state.nodes {
        nodes.insert(name.clone(), state.node_ha_state(name).into());
        let lrm_state = if hosts_resources(state, name) { "active" } else { "wait_for_agent_lock" };
        let seen = node.offline_since.unwrap_or(state.now);
        lrms.insert(
            name.clone(),
            row! { "mode": lrm_mode(state, name), "state": lrm_state, "timestamp": seen, "results": {} },
        );
    }
    for (sid, resource) in state.ha.resources.iter().filter(|(_, resource)| resource.state != "ignored") {
        let service = row! {
            "state": state.ha_state(sid), "node": state.ha_guest(sid).map(|at| at.node),
            "target": resource.target, "maintenance_node": resource.maintenance_node,
        };
        services.insert(sid.clone(), service);
    }
    let manager = row! {
        "master_node": state.entry_node(), "timestamp": state.now, "node_status": nodes, "service_status": services,
        "disarm": state.ha_disarmed().map(|mode| row! { "mode": mode.name(), "state": "disarmed" }),
    };
    Ok(row! { "quorum": quorum, "manager_status": manager, "lrm_status": lrms })
}

/// A second request changes nothing, not even the mode.
fn disarm(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let mode = if call.given("resource-mode") == "freeze" { Disarmed::Freeze } else { Disarmed::Ignore };
    state.ha.disarmed.get_or_insert(mode);
    Ok(Value::Null)
}

fn arm(state: &mut State, _: &Call) -> ApiResult {
    state.check_quorum()?;
    state.reviewing_ha(|state| state.ha.disarmed = None);
    Ok(Value::Null)
}
