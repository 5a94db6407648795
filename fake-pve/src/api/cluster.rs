//! The cluster-wide inventory: `/version`, `/nodes`, `/cluster/resources` and `/cluster/nextid`.

use serde_json::Value;

use super::guest::status::Figures;
use super::param::{choice, vmid};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::guest::{Guest, Kind, Vmid};
use crate::state::node::Node;
use crate::state::values::{Props, Version, sha1_hex};

pub(super) const ROUTES: &[Route] = &[
    Route::get("/version", version),
    Route::get("/nodes", nodes),
    Route::get("/cluster/resources", resources).params(&[choice("type", "vm storage node sdn")]),
    Route::get("/cluster/nextid", next_id).params(&[vmid("vmid")]),
];

pub(super) fn version(state: &mut State, _: &Call) -> ApiResult {
    let version = state.version;
    Ok(
        row! { "version": version.full(), "release": version.release(), "repoid": sha1_hex(version.full()).get(..16) },
    )
}

fn nodes(state: &mut State, call: &Call) -> ApiResult {
    // Proxmox's order is not stable; a client must not count on the first row being any particular node.
    let rows = state.nodes.iter().rev().map(|(name, node)| {
        joined(node_row(state, &call.who, name, node), row! { "ssl_fingerprint": call.fingerprint })
    });
    Ok(rows.collect())
}

fn resources(state: &mut State, call: &Call) -> ApiResult {
    let (state, who) = (&*state, call.who.as_str());
    let wanted = |kind| call.text("type").is_none_or(|only| only == kind);
    let mut rows = Vec::new();
    if !call.contains_key("type") {
        let pools =
            state.pools.keys().filter(|pool| state.allows(who, &format!("/pool/{pool}"), "Pool.Audit"));
        rows.extend(pools.map(|pool| pool_row(state, pool)));
    }
    if wanted("vm") {
        let visible =
            state.all_guests().filter(|(_, vmid, _)| state.allows(who, &format!("/vms/{vmid}"), "VM.Audit"));
        let mut guests: Vec<_> = visible.collect();
        guests.sort_by_key(|(_, vmid, _)| *vmid);
        rows.extend(guests.into_iter().map(|(kind, vmid, guest)| {
            let pool =
                guest.pool.as_ref().filter(|pool| state.allows(who, &format!("/pool/{pool}"), "Pool.Audit"));
            let ha = state.ha_state(&kind.service_id(vmid));
            let live =
                row! { "pool": pool, "tags": guest.config.text("tags"), "lock": guest.lock(), "hastate": ha };
            joined(guest_row(state, kind, vmid, guest), live)
        }));
    }
    if wanted("node") {
        rows.extend(state.nodes.iter().rev().map(|(name, node)| {
            let ha = state.node_ha_state(name);
            joined(
                node_row(state, who, name, node),
                row! { "cgroup-mode": 2, "host-arch": node.arch, "hastate": ha },
            )
        }));
    }
    if wanted("storage") {
        let visible =
            state.storage.keys().filter(|id| state.allows(who, &format!("/storage/{id}"), "Datastore.Audit"));
        rows.extend(
            visible.flat_map(|id| state.nodes.keys().filter_map(move |node| storage_row(state, node, id))),
        );
    }
    // From 9 on these rows are of the type `network`, which the filter does not offer.
    let network = if state.version == Version::V8 { "sdn" } else { "network" };
    if wanted(network) && state.allows(who, "/sdn/zones/localnetwork", "SDN.Audit") {
        rows.extend(state.nodes.keys().map(|node| local_network_row(state.version, node)));
    }
    Ok(rows.into())
}

/// With the sums of its running guests' figures, if any runs.
fn pool_row(state: &State, pool: &str) -> Value {
    let identity = row! { "id": format!("/pool/{pool}"), "type": "pool", "pool": pool };
    let members = state.all_guests().filter(|(.., guest)| guest.pool.as_deref() == Some(pool));
    let rows = members.map(|(kind, vmid, guest)| guest_row(state, kind, vmid, guest));
    let running: Vec<_> = rows.filter(|row| row["uptime"].as_u64() > Some(0)).collect();
    let Some(uptime) = running.iter().filter_map(|row| row["uptime"].as_u64()).max() else { return identity };
    let sum = |key: &str| running.iter().filter_map(|row| row[key].as_u64()).fold(0, u64::saturating_add);
    let busy: f64 =
        running.iter().filter_map(|row| Some(row["cpu"].as_f64()? * row["maxcpu"].as_f64()?)).sum();
    let figures = row! {
        "uptime": uptime, "mem": sum("mem"), "maxmem": sum("maxmem"), "maxcpu": sum("maxcpu"),
        "cpu": busy / sum("maxcpu") as f64,
    };
    joined(identity, figures)
}

/// A guest as pools list it, and as `/cluster/resources` does before adding the live fields.
pub(super) fn guest_row(state: &State, kind: Kind, vmid: Vmid, guest: &Guest) -> Value {
    let identity = row! {
        "id": format!("{}/{vmid}", kind.name()), "vmid": vmid, "type": kind.name(), "node": guest.node,
        "status": "unknown",
    };
    let report = state.reported(vmid, guest).filter(|report| !report.is_placeholder());
    let Some(report) = report.filter(|_| state.has_report_of(&guest.node)) else { return identity };
    let cached = row! {
        "status": report.status, "name": report.name(kind, vmid), "template": u8::from(report.is_template()),
        "maxcpu": report.cpus(),
    };
    joined(joined(identity, cached), Figures::of(state, kind, vmid, report).row())
}

fn node_row(state: &State, who: &str, name: &str, node: &Node) -> Value {
    let mut row = row! { "id": format!("node/{name}"), "type": "node", "node": name, "status": node.status };
    if state.has_report_of(name) {
        row["level"] = "".into();
    }
    if !state.has_report_of(name) || !state.allows(who, &format!("/nodes/{name}"), "Sys.Audit") {
        return row;
    }
    let row = joined(row, row! { "maxcpu": node.maxcpu, "maxmem": node.maxmem, "maxdisk": node.maxdisk });
    if !node.is_online() {
        return row;
    }
    joined(
        row,
        row! { "cpu": node.cpu, "mem": node.mem.0.min(node.maxmem.0), "disk": node.disk.0.min(node.maxdisk.0), "uptime": node.uptime(state.now) },
    )
}

/// `None` where the node does not have the storage.
pub(super) fn storage_row(state: &State, node: &str, id: &str) -> Option<Value> {
    let storage = state.storage.get(id).filter(|storage| storage.is_enabled_on(node))?;
    let usage = (storage.is_active_on(node) && state.has_report_of(node)).then(|| state.usage(node, id));
    Some(row! {
        "id": format!("storage/{node}/{id}"), "type": "storage", "storage": id, "node": node,
        "status": if usage.is_some() { "available" } else { "unknown" },
        "plugintype": storage.plugin, "content": storage.content, "shared": u8::from(storage.shared),
        "disk": usage.map(|usage| usage.used), "maxdisk": usage.map(|usage| usage.total),
    })
}

fn local_network_row(version: Version, node: &str) -> Value {
    let row = match version {
        Version::V8 => {
            row! { "id": format!("sdn/{node}/localnetwork"), "type": "sdn", "sdn": "localnetwork" }
        }
        Version::V9 => row! {
            "id": format!("network/{node}/zone/localnetwork"), "type": "network", "network": "localnetwork",
            "network-type": "zone",
        },
    };
    joined(row, row! { "node": node, "status": "ok" })
}

fn next_id(state: &mut State, call: &Call) -> ApiResult {
    let is_free = |vmid: &Vmid| state.find_guest(*vmid).is_none();
    let vmid = match call.number("vmid") {
        Some(vmid) if is_free(&vmid) => vmid,
        Some(vmid) => return Err(ApiError::parameter("vmid", format!("VM {vmid} already exists"))),
        None => {
            let range = Props::parse(state.options.text("next-id").unwrap_or_default(), "");
            let (lower, upper) =
                (range.number("lower").unwrap_or(100), range.number("upper").unwrap_or(1_000_000));
            let none_free =
                || ApiError::failed(format!("unable to get any free VMID in range [{lower}, {upper}]"));
            (lower..upper).find(is_free).ok_or_else(none_free)?
        }
    };
    Ok(vmid.to_string().into())
}
