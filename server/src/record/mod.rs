//! The recorder: a live cluster as a cluster file for the emulator, by GETs alone.

mod backup_server;
mod datacenter;
mod guests;
mod nodes;
mod sections;
mod source;
mod storage;

use serde_json::{Value, json};

use crate::{
    engine::api,
    error::Result,
    pve::{Guest, Row},
};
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

/// Gives the file to `add`, a few tables at a time, since all of them together are far larger than their text. In a
/// large cluster `note_progress` is told how many guests have been read, and of how many.
pub(crate) async fn record(
    source: &Source<'_>,
    add: &mut (dyn FnMut(Value) -> Result<()> + Send),
    note_progress: fn(usize, usize),
) -> Result<()> {
    let mut add = |mut tables: Value| {
        drop_nulls(&mut tables);
        add(tables)
    };
    let resources =
        |kind: &str| source.reader.rows(api!["cluster", "resources"].with("type", kind), &["vmid", "id"]);
    let guest_rows = resources("vm").await?;
    let nodes = source.reader.nodes().await?;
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
    for node in &nodes {
        let member = members.iter().find(|row| row["type"] == "node" && *row.text("name") == *node.name);
        file["nodes"][&*node.name] = nodes::node(source, node, member).await;
    }
    let (storages, listings) = storage::storages(source, &nodes, &resources("storage").await?).await;
    file["storage"] = storages;
    file["pools"] = datacenter::pools(source, &guest_rows).await;
    file["ha"] = datacenter::ha(source, major == 8, &guest_rows).await;
    file["replication"] = datacenter::replication(source, &nodes).await;
    datacenter::add_access(source, &mut file).await;
    datacenter::add_services(source, &mut file).await;
    file["tasks"] = nodes::tasks(source, &nodes).await;
    let namespaces = backup_server::add_server(source, &mut file).await;
    add(file)?;

    let guests: Vec<_> = guest_rows.iter().filter_map(|row| Some((Guest::from_row(row)?, row))).collect();
    for (index, batch) in guests.chunks(GUESTS_BETWEEN_NOTES).enumerate() {
        if guests.len() > GUESTS_BETWEEN_NOTES {
            note_progress(index * GUESTS_BETWEEN_NOTES, guests.len());
        }
        let entries = each(batch.iter().map(|(guest, row)| {
            guests::guest(source, guest, row, nodes.iter().any(|node| node.online && node.name == guest.node))
        }));
        let entries = entries.await;
        for ((guest, _), entry) in batch.iter().zip(entries) {
            let mut table = json!({});
            table[guest.kind.api_name()][guest.vmid.to_string()] = entry;
            add(table)?;
        }
    }
    drop(guests);
    drop(guest_rows);
    for listing in &listings {
        storage::volumes(source, listing).await.try_for_each(&mut add)?;
    }
    for namespace in &namespaces {
        backup_server::snapshots(source, namespace).await.try_for_each(&mut add)?;
    }
    Ok(())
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
