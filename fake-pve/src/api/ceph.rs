//! What can be read of Ceph, and its flags. Each node runs a monitor and a manager.

use serde_json::{Map, Value};

use super::param::{Param, choice, flag, int, text};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::access::derived_uuid;
use crate::state::services::{Ceph, Osd};

const MAY_SEE: &str = "Sys.Audit|Datastore.Audit";
const FLAGS: &str =
    "nobackfill nodeep-scrub nodown noin noout norebalance norecover noscrub notieragent noup pause";
const FLAG: Param = choice("flag", FLAGS).required();
const VERSION: &str = "19.2.3";

pub(super) const ROUTES: &[Route] = &[
    Route::get("/cluster/ceph/status", status).needs("/", MAY_SEE),
    Route::get("/cluster/ceph/metadata", metadata)
        .needs("/", MAY_SEE)
        .params(&[choice("scope", "all versions")]),
    Route::get("/cluster/ceph/flags", list_flags).needs("/", "Sys.Audit"),
    Route::get("/cluster/ceph/flags/{flag}", read_flag).needs("/", "Sys.Audit").params(&[FLAG]),
    Route::put("/cluster/ceph/flags/{flag}", set_flag)
        .needs("/", "Sys.Modify")
        .params(&[FLAG, flag("value").required()]),
    Route::get("/nodes/{node}/ceph/status", status).needs("/", MAY_SEE),
    Route::get("/nodes/{node}/ceph/cmd-safety", safety).needs("/", "Sys.Audit").params(&[
        choice("action", "stop destroy").required(),
        text("id").required(),
        choice("service", "osd mon mds").required(),
    ]),
    Route::get("/nodes/{node}/ceph/osd", osd_tree).needs("/", MAY_SEE),
    Route::get("/nodes/{node}/ceph/osd/{osdid}/metadata", osd_details)
        .needs("/", "Sys.Audit")
        .params(&[int("osdid").required()]),
    Route::get("/nodes/{node}/ceph/mon", monitors).needs("/", MAY_SEE),
    Route::get("/nodes/{node}/ceph/mgr", managers).needs("/", MAY_SEE),
    Route::get("/nodes/{node}/ceph/pool", pools).needs("/", MAY_SEE),
    Route::get("/nodes/{node}/ceph/rules", crush_rules).needs("/", MAY_SEE),
];

struct PlacedOsd<'a> {
    id: u32,
    host: &'a str,
    osd: Osd,
}

/// Those of the cluster file. If it lists none, each node has one, and the check `OSD_DOWN` means the last.
fn osds(state: &State) -> ApiResult<Vec<PlacedOsd<'_>>> {
    let ceph = installed(state)?;
    let mut osds = Vec::new();
    for (host, node) in &state.nodes {
        osds.extend(
            node.osds.iter().filter_map(|(id, &osd)| Some(PlacedOsd { id: id.parse().ok()?, host, osd })),
        );
    }
    let unlisted = osds.is_empty();
    if unlisted {
        osds.extend((0..).zip(state.nodes.keys()).map(|(id, host)| PlacedOsd {
            id,
            host,
            osd: Osd::default(),
        }));
    }
    osds.iter_mut().for_each(|placed| placed.osd.down |= !state.is_online(placed.host));
    let unexplained =
        unlisted && ceph.checks.contains_key("OSD_DOWN") && osds.iter().all(|placed| !placed.osd.down);
    if let Some(last) = osds.last_mut().filter(|_| unexplained) {
        last.osd.down = true;
    }
    Ok(osds)
}

fn status(state: &mut State, _: &Call) -> ApiResult {
    let (ceph, osds) = (installed(state)?, osds(state)?);
    let count = |counts: fn(&Osd) -> bool| osds.iter().filter(|placed| counts(&placed.osd)).count();
    let (mut checks, down) = (ceph.checks.clone(), count(|osd| osd.down && !osd.out));
    if down > 0 {
        checks.entry("OSD_DOWN".into()).or_insert_with(|| format!("{down} osds down"));
    }
    if !state.ceph_flags.is_empty() {
        checks.entry("OSDMAP_FLAGS".into()).or_insert_with(|| format!("{} flag(s) set", set_flags(state)));
    }
    let health =
        if ceph.health == "HEALTH_OK" && checks != ceph.checks { "HEALTH_WARN" } else { &ceph.health };
    let checks = checks.into_iter().map(|(name, message)| {
        (name, row! { "severity": health, "summary": { "message": message, "count": 1 }, "muted": false })
    });
    let online: Vec<_> = state.nodes.keys().filter(|name| has_monitor(state, name)).collect();
    let (total, used) = space(&osds);
    Ok(row! {
        "fsid": derived_uuid("ceph"), "quorum_names": online,
        "health": { "status": health, "checks": checks.collect::<Map<_, _>>(), "mutes": [] },
        "osdmap": { "num_osds": osds.len(), "num_up_osds": count(|osd| !osd.down), "num_in_osds": count(|osd| !osd.out) },
        "pgmap": { "bytes_total": total, "bytes_used": used, "bytes_avail": total.saturating_sub(used) },
    })
}

/// The CRUSH tree: a root, its hosts, and their OSDs.
fn osd_tree(state: &mut State, _: &Call) -> ApiResult {
    let osds = osds(state)?;
    let hosts = (2_i64..).zip(state.nodes.keys()).filter_map(|(number, host)| {
        let own: Vec<_> = osds.iter().filter(|placed| placed.host == host).map(osd_row).collect();
        (!own.is_empty())
            .then(|| row! { "id": -number, "name": host, "type": "host", "leaf": 0, "version": VERSION, "children": own })
    });
    let root = row! { "id": -1, "name": "default", "type": "root", "leaf": 0, "children": hosts.collect::<Vec<_>>() };
    let flags = Some(set_flags(state)).filter(|flags| !flags.is_empty());
    Ok(row! { "root": { "leaf": 0, "children": [root] }, "flags": flags })
}

fn osd_row(&PlacedOsd { id, host, osd }: &PlacedOsd) -> Value {
    row! {
        "id": id, "name": format!("osd.{id}"), "type": "osd", "host": host, "leaf": 1,
        "status": if osd.down { "down" } else { "up" }, "in": u8::from(!osd.out), "reweight": u8::from(!osd.out),
        "crush_weight": osd.total.0 as f64 / (1_u64 << 40) as f64, "device_class": "ssd", "osdtype": "bluestore",
        "total_space": osd.total, "bytes_used": osd.used,
        "percent_used": osd.used.0 as f64 * 100.0 / osd.total.0.max(1) as f64, "ceph_version_short": VERSION,
    }
}

fn osd_details(state: &mut State, call: &Call) -> ApiResult {
    let placed = osds(state)?.into_iter().find(|placed| Some(placed.id) == call.number("osdid"));
    let PlacedOsd { id, host, osd } =
        placed.ok_or_else(|| ApiError::failed(format!("osd.{} does not exist", call.given("osdid"))))?;
    Ok(row! {
        "osd": {
            "id": id, "hostname": host, "osd_data": format!("/var/lib/ceph/osd/ceph-{id}"),
            "osd_objectstore": "bluestore", "version": VERSION, "encrypted": 0,
        },
        "devices": [{ "device": "block", "type": "ssd", "size": osd.total, "support_discard": true }],
    })
}

fn has_monitor(state: &State, node: &str) -> bool {
    state.is_online(node)
        && state.ceph.as_ref().is_some_and(|ceph| ceph.monitors_down.iter().all(|down| down != node))
}

/// Monitors need a majority. A pool keeps three copies on three hosts, and needs two of them.
fn safety(state: &mut State, call: &Call) -> ApiResult {
    let state = &*state;
    let (osds, id) = (osds(state)?, call.given("id"));
    let objection = match call.given("service") {
        "mon" => {
            let left = state.nodes.keys().filter(|name| *name != id && has_monitor(state, name)).count();
            (left * 2 <= state.nodes.len()).then_some("not enough monitors would be available")
        }
        "osd" => {
            let host = osds.iter().find(|placed| placed.id.to_string() == id).map(|placed| placed.host);
            let is_short =
                osds.iter().any(|other| Some(other.host) != host && other.osd.down && !other.osd.out);
            (is_short || call.given("action") == "destroy").then_some("unsafe to stop osd(s) at this time")
        }
        _ => None,
    };
    Ok(row! { "safe": objection.is_none(), "status": objection })
}

fn monitors(state: &mut State, _: &Call) -> ApiResult {
    let state = &*state;
    let rows = daemons(state)?.zip(0..).map(|((_, daemon), rank): (_, u32)| {
        let online = has_monitor(state, daemon["name"].as_str().unwrap_or_default());
        joined(daemon, row! { "rank": rank, "quorum": u8::from(online), "state": if online { "running" } else { "stopped" } })
    });
    Ok(rows.collect())
}

/// The first that runs is the active one.
fn managers(state: &mut State, _: &Call) -> ApiResult {
    let mut roles = std::iter::once("active").chain(std::iter::repeat("standby"));
    let rows = daemons(state)?.map(|(online, daemon)| {
        joined(daemon, row! { "state": if online { roles.next() } else { Some("stopped") } })
    });
    Ok(rows.collect())
}

/// For each node: whether it is online, and what its monitor and its manager have in common.
fn daemons(state: &State) -> ApiResult<impl Iterator<Item = (bool, Value)>> {
    installed(state)?;
    Ok(state.nodes.iter().map(|(name, node)| {
        let daemon = row! {
            "name": name, "host": name, "addr": node.ip, "service": 1, "direxists": 1, "ceph_version_short": VERSION,
        };
        (node.is_online(), daemon)
    }))
}

fn metadata(state: &mut State, call: &Call) -> ApiResult {
    let osds: Vec<_> =
        osds(state)?.iter().map(|placed| row! { "id": placed.id, "hostname": placed.host, "ceph_version_short": version_on(state, placed.host) }).collect();
    let names = || state.nodes.keys();
    let nodes: Map<_, _> =
        names().map(|name| (name.clone(), row! { "version": { "str": version_on(state, name) } })).collect();
    if call.text("scope") == Some("versions") {
        return Ok(row! { "node": nodes });
    }
    let daemon = |name: &String| {
        (
            format!("{name}@{name}"),
            row! { "name": name, "hostname": name, "ceph_version_short": version_on(state, name) },
        )
    };
    let daemons: Map<_, _> = names().map(daemon).collect();
    Ok(row! { "node": nodes, "osd": osds, "mon": daemons, "mgr": daemons, "mds": {} })
}

fn version_on<'a>(state: &'a State, node: &str) -> &'a str {
    state.nodes.get(node).and_then(|node| node.ceph_version.as_deref()).unwrap_or(VERSION)
}

/// The manager's own pool, and that of each RBD storage.
fn pools(state: &mut State, call: &Call) -> ApiResult {
    installed(state)?;
    let storages = state.storage.iter().filter(|(_, storage)| storage.plugin == "rbd");
    let of_storages = storages.map(|(id, storage)| {
        (storage.options.text("pool").unwrap_or("rbd"), state.usage(call.node(), id).used)
    });
    let rows = (1_u32..).zip(std::iter::once((".mgr", 0)).chain(of_storages)).map(|(number, (name, used))| {
        row! {
            "pool": number, "pool_name": name, "type": "replicated", "size": 3, "min_size": 2, "bytes_used": used,
            "pg_num": if number == 1 { 1 } else { 128 }, "pg_autoscale_mode": "on",
            "crush_rule": 0, "crush_rule_name": "replicated_rule",
        }
    });
    Ok(rows.collect())
}

fn crush_rules(state: &mut State, _: &Call) -> ApiResult {
    installed(state).map(|_| vec![row! { "name": "replicated_rule" }].into())
}

fn list_flags(state: &mut State, _: &Call) -> ApiResult {
    installed(state)?;
    let rows = FLAGS.split(' ').map(|name| {
        row! { "name": name, "value": u8::from(state.ceph_flags.contains(name)), "description": format!("OSD flag {name}") }
    });
    Ok(rows.collect())
}

fn read_flag(state: &mut State, call: &Call) -> ApiResult {
    installed(state).map(|_| u8::from(state.ceph_flags.contains(call.given("flag"))).into())
}

fn set_flag(state: &mut State, call: &Call) -> ApiResult {
    installed(state)?;
    if call.flag("value") {
        state.ceph_flags.insert(call.given("flag").into());
    } else {
        state.ceph_flags.remove(call.given("flag"));
    }
    Ok(Value::Null)
}

fn set_flags(state: &State) -> String {
    state.ceph_flags.iter().map(String::as_str).collect::<Vec<_>>().join(",")
}

/// Total and used bytes of the OSDs that hold data.
fn space(osds: &[PlacedOsd]) -> (u64, u64) {
    let holding = osds.iter().map(|placed| placed.osd).filter(|osd| !osd.out);
    holding.fold((0, 0), |(total, used), osd| {
        (osd.total.0.saturating_add(total), osd.used.0.saturating_add(used))
    })
}

fn installed(state: &State) -> ApiResult<&Ceph> {
    state.ceph.as_ref().ok_or_else(|| ApiError::failed("binary not installed: /usr/bin/ceph-mon"))
}
