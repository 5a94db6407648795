//! What can be read of the cluster as a whole: its members and its log.

use std::cmp::Reverse;

use serde_json::Map;

use super::param::int;
use super::{Call, Route, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::tasks::Upid;

pub(super) const ROUTES: &[Route] = &[
    Route::get("/cluster/status", status).needs("/", "Sys.Audit"),
    Route::get("/cluster/config/nodes", members).needs("/", "Sys.Audit"),
    Route::get("/cluster/config/qdevice", qdevice).needs("/", "Sys.Audit"),
    Route::get("/cluster/log", log).params(&[int("max").min(1)]),
];

/// A standalone node has no row for a cluster, and the id 0.
fn status(state: &mut State, _: &Call) -> ApiResult {
    let count = state.nodes.len();
    let cluster = state.name.iter().map(|name| {
        let quorate = u8::from(state.is_quorate());
        row! { "id": "cluster", "type": "cluster", "name": name, "nodes": count, "quorate": quorate, "version": count }
    });
    let nodes = state.nodes.iter().enumerate().rev().map(|(index, (name, node))| {
        row! {
            "id": format!("node/{name}"), "type": "node", "name": name, "ip": node.ip,
            "nodeid": if state.name.is_some() { index + 1 } else { 0 }, "level": state.has_report_of(name).then_some(""),
            "online": u8::from(node.is_online()), "local": u8::from(name == state.entry_node()),
        }
    });
    Ok(cluster.chain(nodes).collect())
}

/// A cluster without an external voter reports an empty object.
fn qdevice(state: &mut State, _: &Call) -> ApiResult {
    let Some(is_connected) = state.qdevice else { return Ok(Map::new().into()) };
    Ok(row! {
        "Algorithm": "Fifty-Fifty split", "Model": "Net", "QNetd host": "192.0.2.5:5403",
        "State": if is_connected { "Connected" } else { "Connect failed" }, "Tie-breaker": "Node with lowest node ID",
    })
}

/// The node list of `corosync.conf`, in which every value is text. A standalone node has no such file.
fn members(state: &mut State, _: &Call) -> ApiResult {
    let nodes = state.nodes.iter().enumerate().rev().filter(|_| state.name.is_some());
    let rows = nodes.map(|(index, (name, node))| {
        row! {
            "node": name, "name": name, "nodeid": (index + 1).to_string(), "quorum_votes": node.votes().to_string(),
            "ring0_addr": node.ip.as_ref().unwrap_or(name),
        }
    });
    Ok(rows.collect())
}

/// Each task leaves a line when it starts and one when it ends. Newest first.
fn log(state: &mut State, call: &Call) -> ApiResult {
    let sees_all = state.allows(&call.who, "/", "Sys.Syslog");
    let mut lines = Vec::new();
    for (upid, task) in state.tasks.iter().filter_map(|(id, task)| Some((Upid::parse(id)?, task))) {
        lines.push((upid.starttime, upid, 6, format!("starting task {}", upid.text)));
        if let Some((time, exit)) = task.endtime.zip(task.exitstatus.as_ref()) {
            let priority = if task.outcome() == "error" { 3 } else { 6 };
            lines.push((time, upid, priority, format!("end task {} {exit}", upid.text)));
        }
    }
    lines.sort_by_key(|(time, ..)| *time);
    let mut numbered: Vec<_> =
        (1_u32..).zip(lines).filter(|(_, line)| sees_all || line.1.user == call.who).collect();
    numbered.sort_by_key(|(uid, _)| Reverse(*uid));
    let rows = numbered.into_iter().take(call.number("max").unwrap_or(50)).map(|(uid, (time, upid, priority, text))| {
        row! {
            "id": format!("{uid}:{}", upid.node), "uid": uid.to_string(), "time": time, "node": upid.node, "pid": upid.pid,
            "user": upid.user, "tag": "pvedaemon", "pri": priority, "msg": text,
        }
    });
    Ok(rows.collect())
}
