//! Storages, their use on each node, and their volumes.

use serde_json::{Value, json};

use super::{
    sections::{if_set, keyed, list, moment, settings},
    source::{CLUSTER, Part, Source},
};
use crate::{
    engine::{Node, api},
    pve::Row,
};

/// A storage's volumes, as one node lists them.
pub(super) struct Listing {
    /// `shared`, or the node.
    place: String,
    node: String,
    storage: String,
}

/// The table `storage`, and the listings that hold all volumes. `shares` are the storage rows of `/cluster/resources`, one for each node.
pub(super) async fn storages(source: &Source<'_>, nodes: &[Node], shares: &[Value]) -> (Value, Vec<Listing>) {
    let definitions = source.rows(Part("the storages", CLUSTER), api!["storage"]).await;
    let is_online =
        |share: &&Value| nodes.iter().any(|node| node.online && *node.name == *share.text("node"));
    let is_available = |share: &Value| share["status"] == "available";
    let shares_of = |storage: &Value| -> Vec<&Value> {
        shares.iter().filter(|share| share["storage"] == storage["storage"]).collect()
    };
    let is_shared =
        |storage: &Value| storage.flag("shared") || shares_of(storage).iter().any(|row| row.flag("shared"));
    let storages = keyed(&definitions, "storage", |storage| {
        let known = shares_of(storage).into_iter().filter(|share| is_online(share) || is_available(share));
        let on = keyed(
            known,
            "node",
            |share| json!({ "offline": if_set(!is_available(share)), "total": share.integer("maxdisk"), "used": share.integer("disk") }),
        );
        json!({
            "type": storage["type"], "content": storage["content"], "shared": if_set(is_shared(storage)),
            "disable": if_set(storage.flag("disable")), "nodes": list(storage, "nodes"), "on": on,
            "options": settings(storage, "storage type content shared disable nodes"),
        })
    });

    let mut listings = Vec::new();
    for storage in &definitions {
        let id = storage.text("storage");
        let shared = is_shared(storage);
        let (up, down): (Vec<_>, Vec<_>) =
            shares_of(storage).into_iter().filter(is_online).partition(|share| is_available(share));
        if storage.flag("disable") || (!down.is_empty() && (up.is_empty() || !shared)) {
            source.note(Part("the volumes", &id), "the storage is disabled or not online");
        }
        let nodes = up.into_iter().map(|share| share.text("node")).take(if shared { 1 } else { usize::MAX });
        listings.extend(nodes.map(|node| Listing {
            place: if shared { "shared" } else { node }.into(),
            node: node.into(),
            storage: id.into(),
        }));
    }
    (storages, listings)
}

/// A table `volumes` for each volume.
pub(super) async fn volumes(
    source: &Source<'_>,
    Listing { place, node, storage }: &Listing,
) -> impl Iterator<Item = Value> {
    let mut rows =
        source.rows(Part("the volumes", storage), api!["nodes", node, "storage", storage, "content"]).await;
    crate::pve::sort_rows(&mut rows, &["volid"]);
    rows.into_iter().map(move |row| {
        let volume = json!({
            "size": row.integer("size").unwrap_or(0), "ctime": moment(&row, "ctime"), "notes": row["notes"],
            "protected": if_set(row.flag("protected")), "verification": row["verification"]["state"],
        });
        json!({ "volumes": { place: { row.text("volid"): volume } } })
    })
}
