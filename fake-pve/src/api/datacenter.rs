//! What can be read of the cluster as a whole: membership, log, options, Ceph, SDN and metric servers.

use std::cmp::Reverse;

use serde_json::{Map, Value};

use super::param::{choice, int};
use super::section::{digest, typed};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::access::derived_uuid;
use crate::state::tasks::Upid;
use crate::state::values::{Props, split_list};

pub const ROUTES: &[Route] = &[
    Route::get("/cluster/status", status).needs("/", "Sys.Audit"),
    Route::get("/cluster/config/qdevice", qdevice).needs("/", "Sys.Audit"),
    Route::get("/cluster/log", log).params(&[int("max").min(1)]),
    Route::get("/cluster/options", options),
    Route::get("/cluster/ceph/status", ceph_status).needs("/", "Sys.Audit|Datastore.Audit"),
    Route::get("/cluster/metrics/server", metric_servers).needs("/", "Sys.Audit"),
    Route::get("/cluster/sdn/zones", zones).params(&[choice("type", "evpn faucet qinq simple vlan vxlan")]),
    Route::get("/cluster/sdn/vnets", vnets),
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

/// Emulated clusters have no external voter, which Proxmox reports as an empty object.
fn qdevice(_: &mut State, _: &Call) -> ApiResult {
    Ok(Map::new().into())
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

fn options(state: &mut State, call: &Call) -> ApiResult {
    let audits = state.allows(&call.who, "/", "Sys.Audit");
    let mut options = state.options.clone();
    options.retain(|key, _| audits || matches!(key.as_str(), "console" | "tag-style"));
    let tags: Vec<_> = split_list(options.text("registered-tags").unwrap_or_default()).collect();
    Ok(joined(typed(&options, &[]), row! { "allowed-tags": tags }))
}

fn ceph_status(state: &mut State, _: &Call) -> ApiResult {
    let ceph =
        state.ceph.as_ref().ok_or_else(|| ApiError::failed("binary not installed: /usr/bin/ceph-mon"))?;
    let checks = ceph.checks.iter().map(|(name, message)| {
        let summary = row! { "message": message, "count": 1 };
        (name.clone(), row! { "severity": ceph.health, "summary": summary, "muted": false })
    });
    let online: Vec<_> = state.nodes.keys().filter(|name| state.is_online(name)).collect();
    Ok(row! {
        "fsid": derived_uuid("ceph"), "quorum_names": online,
        "health": { "status": ceph.health, "checks": checks.collect::<Map<_, _>>(), "mutes": [] },
    })
}

fn metric_servers(state: &mut State, _: &Call) -> ApiResult {
    let rows = state.metric_servers.iter().map(|(id, server)| {
        row! {
            "id": id, "type": server.text("type"), "server": server.text("server"),
            "port": server.number::<u16>("port"), "disable": u8::from(server.flag("disable")),
        }
    });
    Ok(rows.collect())
}

fn zones(state: &mut State, call: &Call) -> ApiResult {
    let zones = state.sdn.zones.iter().filter(|(id, zone)| {
        sees_network(state, call, id) && call.text("type").is_none_or(|only| zone.text("type") == Some(only))
    });
    Ok(zones.map(|(id, zone)| network_row(state, zone, row! { "zone": id })).collect())
}

fn vnets(state: &mut State, call: &Call) -> ApiResult {
    let vnets = state.sdn.vnets.iter().filter(|(id, vnet)| {
        sees_network(state, call, &format!("{}/{id}", vnet.text("zone").unwrap_or_default()))
    });
    Ok(vnets.map(|(id, vnet)| network_row(state, vnet, row! { "vnet": id, "type": "vnet" })).collect())
}

fn sees_network(state: &State, call: &Call, name: &str) -> bool {
    state.require(&call.who, &format!("/sdn/zones/{name}"), "SDN.Audit|SDN.Allocate").is_ok()
}

fn network_row(state: &State, section: &Props, identity: Value) -> Value {
    joined(joined(identity, typed(section, &[])), row! { "digest": digest(&state.sdn) })
}
