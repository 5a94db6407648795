//! VMs and containers, with their configs, snapshots and firewalls.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{
    sections::{firewall, if_set, keyed, moment, settings, text},
    source::{Part, Source},
};
use crate::pve::{Guest, GuestKind, PropertyString, Row, is_on, volumes::ConfigFile};

/// How much of a guest is read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// What the inventory tells, which takes no request.
    Outline,
    /// All of its config file, which for most guests takes one request.
    Config,
    /// Also its firewall and its address.
    Whole,
}

/// The guest's table in a cluster file. `row` is its row in `/cluster/resources`.
pub(super) async fn table(
    source: &Source<'_>,
    guest: &Guest,
    row: &Value,
    is_node_online: bool,
    depth: Depth,
) -> Value {
    let mut table = json!({});
    table[guest.kind.api_name()][guest.vmid.to_string()] =
        entry(source, guest, row, is_node_online, depth).await;
    table
}

async fn entry(source: &Source<'_>, guest: &Guest, row: &Value, is_node_online: bool, depth: Depth) -> Value {
    // The states of a live guest that the emulator has.
    let known = "running paused io-error internal-error guest-panicked watchdog prelaunch suspended shutdown postmigrate";
    let status = known.split(' ').find(|status| row["status"] == *status);
    let mut entry = json!({ "node": guest.node, "status": status, "pool": row["pool"] });
    if status.is_some() {
        entry["started"] = json!(row.integer("uptime").map(|uptime| source.now - uptime));
        entry["cpu"] = json!(row.number("cpu"));
        entry["mem"] = json!(row.integer("mem"));
    }
    entry["config"] = outline(guest.kind, row);
    let whose = &guest.vmid;
    let part = Part("the config", whose);
    if depth == Depth::Outline {
        return entry;
    }
    if !is_node_online {
        source.note(part, "the node is offline");
        return entry;
    }
    let changes = source.rows(Part("pending changes", whose), guest.at(&["pending"])).await;
    if depth == Depth::Config
        && let Some(config) = whole_file_in(&changes)
    {
        entry["config"] = config_file(&config);
        return entry;
    }
    let config = source.get(part, guest.at(&["config"]).with("current", true)).await;
    if config.is_null() {
        return entry;
    }
    entry["config"] = config_file(&config);
    let pending =
        keyed(changes.iter().filter(|row| !row["pending"].is_null()), "key", |row| row["pending"].clone());
    entry["pending"] = config_file(&pending);
    entry["pending_delete"] =
        changes.iter().filter(|row| row.flag("delete")).map(|row| row.text("key")).collect();
    entry["pending_erase"] =
        changes.iter().filter(|row| row.integer("delete") == Some(2)).map(|row| row.text("key")).collect();
    entry["snapshots"] = snapshots(source, guest).await;
    if depth == Depth::Whole {
        entry["firewall"] = firewall(source, whose, guest.at(&[])).await;
        if status == Some("running") {
            add_address(source, guest, &config, &mut entry).await;
        }
    }
    entry
}

/// The config in a guest's list of pending changes, if its digest shows that the guest's file holds nothing else.
fn whole_file_in(rows: &[Value]) -> Option<Value> {
    let current: Vec<_> = rows.iter().map(|row| (row.text("key"), &row["value"])).collect();
    ConfigFile::new(&current)
        .is_complete()
        .then(|| current.iter().map(|(key, value)| (*key, (*value).clone())).collect())
}

/// As much of a config as the inventory tells.
fn outline(kind: GuestKind, row: &Value) -> Value {
    json!({
        kind.pick("name", "hostname"): row["name"], "cores": row.integer("maxcpu"),
        "memory": row.integer("maxmem").map(|bytes| bytes >> 20),
        kind.pick("scsi0", "rootfs"): moment(row, "maxdisk").map(|bytes| format!("none,size={bytes}")),
        "template": if_set(row.flag("template")), "tags": row["tags"], "lock": row["lock"],
    })
}

/// A container's raw `lxc.*` keys come as pairs under `lxc`.
fn config_file(config: &Value) -> Value {
    let mut file = settings(config, "lxc snaptime");
    for pair in config["lxc"].as_array().into_iter().flatten() {
        file[text(&pair[0])] = text(&pair[1]).into();
    }
    file
}

async fn snapshots(source: &Source<'_>, guest: &Guest) -> Value {
    let part = Part("the snapshots", &guest.vmid);
    let mut rows = source.rows(part, guest.at(&["snapshot"])).await;
    rows.retain(|row| row["name"] != "current");
    for row in &mut rows {
        row["config"] = source.get(part, guest.at(&["config"]).with("snapshot", row.text("name"))).await;
    }
    keyed(&rows, "name", |row| {
        json!({
            "time": moment(row, "snaptime"), "description": row["description"], "parent": row["parent"],
            "vmstate": if_set(row.flag("vmstate")), "config": config_file(&row["config"]),
        })
    })
}

/// The cluster file holds one address a guest.
async fn add_address(source: &Source<'_>, guest: &Guest, config: &Value, entry: &mut Value) {
    let has_agent =
        PropertyString::parse(&text(&config["agent"])).default_value(&["enabled"]).is_some_and(is_on);
    let answer = match guest.kind {
        GuestKind::Lxc => source.try_get(guest.at(&["interfaces"])).await,
        GuestKind::Qemu if has_agent => source.try_get(guest.at(&["agent", "network-get-interfaces"])).await,
        GuestKind::Qemu => return,
    };
    if answer.as_ref().is_err_and(|error| error.is(crate::error::Cause::AgentNotRunning)) {
        entry["agent_down"] = true.into();
        return;
    }
    let answer = source.or_note(Part("the address", &guest.vmid), answer);
    let interfaces = answer.get("result").unwrap_or(&answer).as_array().into_iter().flatten();
    let mut addresses = interfaces.flat_map(|interface| {
        let listed = interface["ip-addresses"].as_array().into_iter().flatten();
        listed.map(|address| address.text("ip-address")).chain(interface.text("inet").split('/').next())
    });
    let is_routable = |ip: &Ipv4Addr| !ip.is_loopback() && !ip.is_link_local();
    entry["ip"] = json!(addresses.find_map(|address| address.parse().ok().filter(is_routable)));
}
