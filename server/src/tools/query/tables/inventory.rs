//! Guests and nodes as the inventory lists them, and the nodes' package updates.

use std::collections::{HashMap, HashSet};

use super::prelude::*;

pub(in crate::tools::query) static GUESTS: Table = Table {
    name: "guests",
    about: "VMs (type qemu) and containers (lxc), templates too. cpu is the used share of maxcpu; rates are bytes a second.",
    columns: &[
        VMID,
        column("name", Form::Name),
        text("type"),
        NODE,
        text("status"),
        text("pool"),
        text("tags"),
        flag("template"),
        text("lock"),
        text("hastate"),
        integer("uptime"),
        real("cpu"),
        integer("maxcpu"),
        integer("mem"),
        integer("maxmem"),
        integer("maxdisk"),
        integer("disk_rate"),
        integer("network_rate"),
    ],
    tools: &["proxmox_list_vms", "proxmox_list_containers"],
    read: |source| guests(source).boxed(),
};

async fn guests(source: &Source<'_>) -> Result<Vec<Cells>> {
    let inventory = source.inventory().await?;
    source.note_hidden_guests(&inventory).await;
    if source.wants("pool") {
        // A token that has the privilege from the root shows that on its guests, pools and nodes alike. It is not
        // asked about again, so that this table takes three requests.
        let held = source.model().privileges("/vms").await;
        let is_granted_at_root = held.is_ok_and(|held| held.contains_key("Pool.Audit"))
            && inventory.guests.iter().any(|row| !row.pool.is_empty())
            && inventory.nodes.iter().any(|node| node.row.get("mem").is_some());
        if !is_granted_at_root {
            source.note_hidden("the column pool", "/pool", &["Pool.Audit"]).await;
        }
    }
    let offline = offline_nodes(&inventory);
    for row in inventory.guests.iter() {
        if offline.contains(row.node()) {
            source.lacks_guest(
                row.vmid(),
                &format!("Node {} is offline, so its status and load are unknown.", row.node()),
            );
        } else if row.name.is_none() {
            source.lacks_guest(row.vmid(), "Its node has not reported its name, status and load.");
        }
    }
    let kinds = source.open_kinds(GUESTS.tools);
    Ok(guest_rows(&inventory, |row| kinds.contains(&row.guest.kind)))
}

fn offline_nodes(inventory: &Inventory) -> HashSet<&str> {
    inventory.nodes.iter().filter(|node| !node.online).map(|node| &*node.name).collect()
}

pub(in crate::tools::query) fn guest_rows(
    inventory: &Inventory,
    is_shown: impl Fn(&GuestRow) -> bool,
) -> Vec<Cells> {
    let offline = offline_nodes(inventory);
    let cells_of = |row: &GuestRow| {
        // Proxmox goes on showing a dead node's guests as they last were, for five minutes.
        let is_offline = offline.contains(row.node());
        let is_reported = row.name.is_some();
        let size = |figure: f64| is_reported.then_some(figure);
        let current = |figure: f64| size(figure).filter(|_| !is_offline);
        cells![
            row.vmid(),
            row.name.as_deref(),
            row.guest.kind.api_name(),
            row.node(),
            if is_offline { "unknown" } else { row.status.as_str() },
            row.pool.as_str(),
            row.tags.as_str(),
            is_reported.then_some(row.is_template),
            row.lock.as_str(),
            row.hastate.as_str(),
            current(row.uptime as f64),
            current(row.load.cpu),
            size(row.load.maxcpu),
            current(row.load.mem),
            size(row.load.maxmem),
            size(row.maxdisk),
            current(row.load.disk_rate.round()),
            current(row.load.network_rate.round()),
        ]
    };
    inventory.guests.iter().filter(|row| is_shown(row)).map(cells_of).collect()
}

pub(in crate::tools::query) static NODES: Table = Table {
    name: "nodes",
    about: "What is allocated is the sum over the guests that run. disk and maxdisk are of the root file system.",
    columns: &[
        NODE,
        text("status"),
        integer("uptime"),
        real("cpu"),
        integer("maxcpu"),
        integer("cpu_allocated"),
        integer("mem"),
        integer("maxmem"),
        integer("mem_free"),
        integer("mem_allocated"),
        integer("disk"),
        integer("maxdisk"),
    ],
    tools: &["proxmox_status"],
    read: |source| nodes(source).boxed(),
};

async fn nodes(source: &Source<'_>) -> Result<Vec<Cells>> {
    let inventory = source.inventory().await?;
    if source.wants("cpu_allocated") || source.wants("mem_allocated") {
        source.note_hidden_guests(&inventory).await;
    }
    for node in inventory.nodes.iter() {
        let reason = match node.row.text("status") {
            "offline" => "The node is offline.".to_owned(),
            "online" if node.row.number("mem").is_some() => continue,
            "online" => source.model().lack("/nodes", "Sys.Audit"),
            _ => "The node has stopped reporting.".to_owned(),
        };
        source.lacks(&format!("the figures of node {}", node.name), &reason);
    }
    Ok(node_rows(&inventory))
}

pub(in crate::tools::query) fn node_rows(inventory: &Inventory) -> Vec<Cells> {
    let mut allocated: HashMap<&str, (f64, f64)> = HashMap::new();
    for row in inventory.guests.iter().filter(|row| !matches!(row.status.as_str(), "stopped" | "unknown")) {
        let (cores, memory) = allocated.entry(row.node()).or_default();
        *cores += row.load.maxcpu;
        *memory += row.load.maxmem;
    }
    let mut rows = Vec::new();
    for node in inventory.nodes.iter() {
        let mut row = json!({ "node": node.name, "status": node.row["status"] });
        if node.row["status"] == "online" {
            let (cores, memory) = allocated.get(&*node.name).copied().unwrap_or_default();
            let free = node.row.number("maxmem").zip(node.row.number("mem")).map(|(all, used)| all - used);
            row = merged(
                node.row.clone(),
                json!({ "cpu_allocated": cores, "mem_allocated": memory, "mem_free": free }),
            );
        }
        rows.push(NODES.cells_in(&row));
    }
    rows
}

pub(super) static UPDATES: Table = Table {
    name: "updates",
    about: "Pending package updates, as of each node's last apt update.",
    columns: &[
        NODE,
        text("package").keyed("Package"),
        text("old_version").keyed("OldVersion"),
        text("version").keyed("Version"),
        text("origin").keyed("Origin"),
        text("section").keyed("Section"),
        text("title").keyed("Title"),
    ],
    tools: &["proxmox_list_updates"],
    read: |source| on_each_node(source, |node| api!["nodes", node, "apt", "update"], &["Package"]).boxed(),
};

/// The rows of a table that is each node's list, with a column for the node.
pub(super) async fn on_each_node(
    source: &Source<'_>,
    endpoint: fn(&NodeName) -> crate::engine::Endpoint,
    order: &'static [&'static str],
) -> Result<Vec<Cells>> {
    let inventory = source.inventory().await?;
    let mut rows = Vec::new();
    for (node, listed) in source.each_node(&inventory, endpoint, order).await {
        rows.extend(
            listed.into_iter().map(|row| source.table.cells_in(&merged(row, json!({ "node": node.name })))),
        );
    }
    Ok(rows)
}
