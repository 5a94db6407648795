//! The recorder: a live cluster as a cluster file for the emulator, by GETs alone.

mod backup_server;
mod datacenter;
mod excerpt;
mod guests;
mod nodes;
mod sections;
mod source;
mod storage;

use serde_json::{Value, json};

use crate::{
    engine::{Node, api},
    error::{Error, Kind, Result},
    pve::{Guest, Row},
};
pub(crate) use excerpt::Excerpt;
pub(crate) use guests::Depth;
use nodes::TaskLogs;
pub(crate) use source::Source;
use source::{CLUSTER, Part, each};

const GUESTS_BETWEEN_NOTES: usize = 250;

/// Proxmox leaves these out of its lists, with no error, unless the token has one of the sets of privileges.
const FILTERED: [(&str, &[&[&str]]); 7] = [
    ("some or all guests", &[&["VM.Audit"]]),
    ("some or all storages", &[&["Datastore.Audit"]]),
    ("some or all pools", &[&["Pool.Audit"]]),
    ("some or all SDN zones", &[&["SDN.Audit"]]),
    ("the users, ACL, options, tasks and node sizes", &[&["Sys.Audit"]]),
    ("some or all backups", &[&["VM.Backup", "Datastore.AllocateSpace"], &["Datastore.Allocate"]]),
    ("the disks that no config names", &[&["VM.Config.Disk"], &["Datastore.Allocate"]]),
];

/// Gives the file's text to `add`, a few tables at a time, since all of them together are far larger than their text.
/// In a large cluster `note_progress` is told how many guests have been read, and of how many.
pub(crate) async fn record(
    source: &Source<'_>,
    mut add: impl FnMut(String),
    note_progress: fn(usize, usize),
) -> Result<()> {
    let guest_rows = guest_rows(source).await?;
    let nodes = source.reader.nodes().await?;
    let (mut tables, listings) = without_guests(source, &guest_rows, &nodes, TaskLogs::All).await?;
    let namespaces = backup_server::add_server(source, &mut tables).await;
    add(as_toml(tables)?);

    let guests: Vec<_> = guest_rows.iter().filter_map(|row| Some((Guest::from_row(row)?, row))).collect();
    for (index, batch) in guests.chunks(GUESTS_BETWEEN_NOTES).enumerate() {
        if guests.len() > GUESTS_BETWEEN_NOTES {
            note_progress(index * GUESTS_BETWEEN_NOTES, guests.len());
        }
        let tables = each(batch.iter().map(|(guest, row)| {
            let is_node_online = nodes.iter().any(|node| node.online && node.name == guest.node);
            guests::table(source, guest, row, is_node_online, Depth::Whole)
        }));
        for table in tables.await {
            add(as_toml(table)?);
        }
    }
    drop(guests);
    drop(guest_rows);
    for listing in &listings {
        for table in storage::volumes(source, listing).await {
            add(as_toml(table)?);
        }
    }
    for namespace in &namespaces {
        for table in backup_server::snapshots(source, namespace).await {
            add(as_toml(table)?);
        }
    }
    Ok(())
}

async fn guest_rows(source: &Source<'_>) -> Result<Vec<Value>> {
    source.reader.rows(api!["cluster", "resources"].with("type", "vm"), &["vmid", "id"]).await
}

/// All tables but those of guests and volumes, and the listings that hold the volumes.
async fn without_guests(
    source: &Source<'_>,
    guest_rows: &[Value],
    nodes: &[Node],
    logs: TaskLogs,
) -> Result<(Value, Vec<storage::Listing>)> {
    let real_major = source.reader.model().version().await?.major;
    let major = if source.reader.is_before_pve_9().await? { 8 } else { 9 };
    if real_major != Some(major) {
        source.note(Part("the version", CLUSTER), &format!("the emulator stands in with {major}"));
    }
    note_what_is_filtered(source).await?;

    let members = source.rows(Part("the quorum", CLUSTER), api!["cluster", "status"]).await;
    let cluster = members.iter().find(|row| row["type"] == "cluster");
    let has_majority = nodes.iter().filter(|node| node.online).count() * 2 > nodes.len();
    let entry = members.iter().find(|row| row.flag("local")).map(|row| row.text("name"));
    let mut file = json!({
        "format": 1,
        "name": cluster.map(|row| row.text("name")).or((nodes.len() > 1).then_some("recorded")),
        "version": major.to_string(),
        "now": source.now,
        // The value is left out when the emulator can derive it from the nodes, so that it changes when they do.
        "quorate": cluster.map(|row| row.flag("quorate")).filter(|quorate| *quorate != has_majority),
        "settings": { "entry_node": entry.or(nodes.iter().find(|node| node.online).map(|node| &*node.name)) },
    });
    let mut reads = Vec::new();
    for node in nodes {
        let member = members.iter().find(|row| row["type"] == "node" && *row.text("name") == *node.name);
        reads.push(nodes::node(source, node, member));
    }
    let shares = source.reader.rows(api!["cluster", "resources"].with("type", "storage"), &["id"]).await?;
    let (storages, listings) = storage::storages(source, nodes, &shares).await;
    file["storage"] = storages;
    let of_datacenter = async {
        file["pools"] = datacenter::pools(source, guest_rows).await;
        file["ha"] = datacenter::ha(source, major == 8, guest_rows).await;
        file["replication"] = datacenter::replication(source, nodes).await;
        datacenter::add_access(source, &mut file).await;
        datacenter::add_services(source, &mut file).await;
    };
    let of_nodes = async { (each(reads).await, nodes::tasks(source, nodes, logs).await) };
    let ((), (tables, tasks)) = tokio::join!(of_datacenter, of_nodes);
    for (node, table) in nodes.iter().zip(tables) {
        file["nodes"][&*node.name] = table;
    }
    file["tasks"] = tasks;
    Ok((file, listings))
}

fn as_toml(mut tables: Value) -> Result<String> {
    drop_nulls(&mut tables);
    let text = toml::to_string(&tables);
    text.map(|text| text + "\n")
        .map_err(|cause| Error::new(Kind::BadReply, format!("No TOML for this: {cause}")))
}

/// TOML has no null.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(entries) => entries.retain(|_, entry| {
            drop_nulls(entry);
            !entry.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

async fn note_what_is_filtered(source: &Source<'_>) -> Result<()> {
    let model = source.reader.model();
    let (on_root, on_guests, on_storages, on_pools, on_sdn) = tokio::try_join!(
        model.privileges("/"),
        model.privileges("/vms"),
        model.privileges("/storage"),
        model.privileges("/pool"),
        model.privileges("/sdn"),
    )?;
    let holds = |privilege: &&str| {
        let held = match privilege.split('.').next() {
            Some("VM") => &on_guests,
            Some("Datastore") => &on_storages,
            Some("Pool") => &on_pools,
            Some("SDN") => &on_sdn,
            _ => &on_root,
        };
        held.get(*privilege) == Some(&true)
    };
    for (what, choices) in FILTERED {
        if !choices.iter().any(|privileges| privileges.iter().all(holds)) {
            source.note(Part(what, CLUSTER), &format!("the token needs {} on /", choices[0].join(" and ")));
        }
    }
    Ok(())
}
