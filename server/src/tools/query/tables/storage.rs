//! Storages, and the volumes and backups on them.

use std::{
    collections::{BTreeSet, HashMap},
    slice,
};

use futures::future::join_all;
use itertools::Itertools;

use super::prelude::*;
use crate::{
    engine::Node,
    pve::split_list,
    tools::common::{ContentFilter, Filtered, GuestVolumes, daily_growth},
};

/// What is kept of a row of a storage's listing, of which there can be hundreds of thousands.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub(super) struct Volume {
    pub volid: Box<str>,
    pub vmid: Option<Vmid>,
    /// The kind of guest that a backup is of.
    pub subtype: Box<str>,
    pub ctime: Option<i64>,
    content: Box<str>,
    format: Box<str>,
    size: Option<i64>,
    used: Option<i64>,
    notes: Box<str>,
    verification: Box<str>,
    is_protected: bool,
    is_encrypted: bool,
}

impl From<Value> for Volume {
    fn from(row: Value) -> Self {
        Self {
            volid: row.text("volid").into(),
            vmid: row.vmid(),
            subtype: row.text("subtype").into(),
            ctime: row.integer("ctime"),
            content: row.text("content").into(),
            format: row.text("format").into(),
            size: row.integer("size"),
            used: row.integer("used"),
            notes: row.text("notes").into(),
            verification: row["verification"].text("state").into(),
            is_protected: row.flag("protected"),
            is_encrypted: !row["encrypted"].is_null() && row["encrypted"] != 0,
        }
    }
}

/// What one copy of a storage holds.
pub(super) struct Listing {
    pub storage: StorageId,
    /// The node that was asked.
    pub node: NodeName,
    pub is_shared: bool,
    /// The token may see all that was asked for.
    is_whole: bool,
    pub volumes: Vec<Volume>,
}

impl Listing {
    /// The column `node`: what is on a shared storage belongs to none.
    fn own_node(&self) -> Option<&str> {
        (!self.is_shared).then_some(&*self.node)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Everything,
    Disks,
    /// Of all guests, or of one.
    Backups(Option<Vmid>),
}

/// Each copy of a storage is read apart, so that one that hangs costs only its own volumes.
pub(super) async fn listings(source: &Source<'_>, wanted: Wanted) -> Result<Vec<Listing>> {
    let (inventory, definitions) = tokio::try_join!(source.inventory(), source.model().storages())?;
    note_hidden_storages(source, &inventory).await;
    let mut reads = Vec::new();
    for definition in definitions.0.iter().filter(|definition| !definition.flag("disable")) {
        let has_disks = definition.lists("content", "images") || definition.lists("content", "rootdir");
        let mut kinds = Vec::new();
        if has_disks && !matches!(wanted, Wanted::Backups(_)) {
            kinds.push(GuestVolumes::Disks);
        }
        if definition.lists("content", "backup") && wanted != Wanted::Disks {
            kinds.push(GuestVolumes::Backups);
        }
        if kinds.is_empty() && wanted != Wanted::Everything {
            continue;
        }
        if !definition.flag("shared") {
            for node in inventory.nodes.iter().filter(|node| source.scope.has_node(&node.name)) {
                reads.push(listing_of(source, definition, slice::from_ref(node), wanted, kinds.clone()));
            }
        } else if source.scope.nodes.is_none() || wanted == Wanted::Disks {
            reads.push(listing_of(source, definition, &inventory.nodes, wanted, kinds));
        }
    }
    Ok(join_all(reads).await.into_iter().flatten().collect())
}

pub(super) async fn note_hidden_storages(source: &Source<'_>, inventory: &Inventory) {
    const HIDDEN: &str = "storages that the token cannot see";
    let Filtered { below, privileges, .. } = Filtered::STORAGES;
    source.note_hidden(HIDDEN, below, privileges).await;
    // An entry on one storage replaces what the token holds on all of them.
    let acl = source.attempt(HIDDEN, source.model().acl()).await.unwrap_or_default();
    let is_unlisted = |id: &str| inventory.storage_states.iter().all(|state| state["storage"] != id);
    let paths = acl.iter().map(|entry| entry.text("path"));
    let paths: BTreeSet<&str> =
        paths.filter(|path| path.strip_prefix("/storage/").is_some_and(is_unlisted)).collect();
    for path in paths {
        source.note_hidden(HIDDEN, path, privileges).await;
    }
}

async fn listing_of(
    source: &Source<'_>,
    definition: &Value,
    hosts: &[Node],
    wanted: Wanted,
    kinds: Vec<GuestVolumes>,
) -> Option<Listing> {
    let filter = match wanted {
        Wanted::Backups(vmid) => ContentFilter { content: Some("backup"), vmid },
        _ => ContentFilter::default(),
    };
    let what = match hosts {
        [host] if !definition.flag("shared") => {
            format!("storage {} on {}", definition.text("storage"), host.name)
        }
        _ => format!("storage {}", definition.text("storage")),
    };
    let read = async {
        // A storage that is limited to other nodes has no copy here.
        let Some(holding) = filter.read_all(source.pve, slice::from_ref(definition), hosts).await.pop()
        else {
            return Ok(None);
        };
        let (storage, is_shared, mut volumes) = (holding.storage, holding.shared, holding.volumes?);
        let mut is_whole = true;
        for kind in kinds {
            if let Some(hidden) = kind.hidden(source.pve, &storage, filter.vmid).await? {
                let what = format!("what guests have on storage {storage}");
                if let Some(all) = from_backup_server(source, definition, &what).await {
                    volumes = all;
                    continue;
                }
                source.lacks(&what, &hidden.remedy);
                is_whole = false;
            }
        }
        Ok(holding.node.map(|node| Listing { storage, node, is_shared, is_whole, volumes }))
    };
    source.attempt(&what, read).await?
}

/// The backups that Proxmox VE hides from the token. Other tables would need it to read them too, and cannot use them.
async fn from_backup_server(source: &Source<'_>, definition: &Value, what: &str) -> Option<Vec<Volume>> {
    if source.table.name != BACKUPS.name {
        return None;
    }
    source.attempt(what, source.model().backups_from_server(definition, None)).await?
}

async fn from_each_volume(
    source: &Source<'_>,
    wanted: Wanted,
    row_of: fn(&Listing, &Volume) -> Cells,
) -> Result<Vec<Cells>> {
    let mut rows = Vec::new();
    for mut listing in listings(source, wanted).await? {
        listing.volumes.sort_unstable_by(|a, b| a.volid.cmp(&b.volid));
        rows.extend(listing.volumes.iter().map(|volume| row_of(&listing, volume)));
    }
    Ok(rows)
}

pub(super) static VOLUMES: Table = Table {
    name: "volumes",
    about: "All that storages hold. A volume on a shared storage has one row, and no node. vmid is the owner by name.",
    columns: &[
        text("volid"),
        text("storage"),
        NODE,
        VMID,
        GUEST,
        text("content"),
        text("format"),
        integer("size"),
        integer("used"),
        time("ctime"),
    ],
    tools: &["proxmox_list_storage_content"],
    read: |source| from_each_volume(source, Wanted::Everything, volume_row).boxed(),
};

fn volume_row(listing: &Listing, volume: &Volume) -> Cells {
    cells![
        &*volume.volid,
        &*listing.storage,
        listing.own_node(),
        volume.vmid,
        &*volume.content,
        &*volume.format,
        volume.size,
        volume.used,
        Cell::time(volume.ctime),
    ]
}

pub(super) static BACKUPS: Table = Table {
    name: "backups",
    about: "Also those of guests that are gone. A backup on a shared storage has no node. verification is ok or failed.",
    columns: &[
        VMID,
        GUEST,
        text("volid"),
        text("storage"),
        NODE,
        time("ctime"),
        integer("size"),
        text("format"),
        text("subtype"),
        flag("protected"),
        flag("encrypted"),
        text("verification"),
        text("notes"),
    ],
    tools: &["proxmox_list_backups"],
    read: |source| from_each_volume(source, Wanted::Backups(None), backup_row).boxed(),
};

fn backup_row(listing: &Listing, backup: &Volume) -> Cells {
    cells![
        backup.vmid,
        &*backup.volid,
        &*listing.storage,
        listing.own_node(),
        Cell::time(backup.ctime),
        backup.size,
        &*backup.format,
        &*backup.subtype,
        backup.is_protected,
        backup.is_encrypted,
        &*backup.verification,
        &*backup.notes,
    ]
}

pub(super) static STORAGES: Table = Table {
    name: "storages",
    about: "A row for each node, also of a shared one. allocated sums its guest disks. days_to_full follows the last month's trend, and is NULL if use is not growing.",
    columns: &[
        text("storage"),
        NODE,
        text("type"),
        text("content"),
        flag("shared"),
        flag("active"),
        integer("total"),
        integer("used"),
        integer("free"),
        integer("allocated"),
        real("days_to_full"),
    ],
    tools: &["proxmox_list_storage"],
    read: |source| storages(source).boxed(),
};

/// A storage, and the node that has this copy of it unless it is shared.
type Place = (String, Option<String>);

fn place_of(state: &Value) -> Place {
    (state.text("storage").to_owned(), (!state.flag("shared")).then(|| state.text("node").to_owned()))
}

async fn storages(source: &Source<'_>) -> Result<Vec<Cells>> {
    let inventory = source.inventory().await?;
    note_hidden_storages(source, &inventory).await;
    let is_active = |state: &Value| {
        state["status"] == "available"
            && inventory.nodes.iter().any(|node| node.online && state["node"] == *node.name)
    };
    let states: Vec<&Value> =
        inventory.storage_states.iter().filter(|state| source.scope.has_node(state.text("node"))).collect();
    let active: HashMap<Place, &Value> = states
        .iter()
        .copied()
        .filter(|state| is_active(state))
        .map(|state| (place_of(state), state))
        .collect();
    let (allocated, growth) = tokio::join!(allocated(source), growth(source, &active));
    let mut rows = Vec::new();
    for state in states {
        let place = place_of(state);
        if !is_active(state) {
            let what = format!("the figures of storage {} on {}", place.0, state.text("node"));
            source.lacks(&what, "The storage is not active there, or the node is offline.");
        }
        let figure = |key| state.number(key).filter(|_| is_active(state));
        let free = figure("maxdisk").zip(figure("disk")).map(|(total, used)| (total - used).max(0.0));
        let days = free.zip(growth.get(&place)).map(|(free, daily)| (free / daily * 10.0).round() / 10.0);
        rows.push(cells![
            state.text("storage"),
            state.text("node"),
            state.text("plugintype"),
            // Proxmox gives them in another order each time.
            split_list(state.text("content")).sorted().join(",").as_str(),
            state.flag("shared"),
            is_active(state),
            figure("maxdisk"),
            figure("disk"),
            free,
            allocated.get(&place).copied(),
            days,
        ]);
    }
    Ok(rows)
}

async fn allocated(source: &Source<'_>) -> HashMap<Place, f64> {
    const WHAT: &str = "the column allocated";
    if !source.wants("allocated") || !source.offers("proxmox_list_storage_content", WHAT) {
        return HashMap::new();
    }
    let listings =
        listings(source, Wanted::Disks).await.inspect_err(|error| source.lacks(WHAT, &error.message));
    let sum = |listing: Listing| {
        let disks = listing.volumes.iter().filter(|volume| matches!(&*volume.content, "images" | "rootdir"));
        let place = (listing.storage.to_string(), listing.own_node().map(str::to_owned));
        (place, disks.filter_map(|disk| disk.size).fold(0.0, |sum, size| sum + size as f64))
    };
    listings.into_iter().flatten().filter(|listing| listing.is_whole).map(sum).collect()
}

/// The bytes by which each storage grows in a day, of those that grow.
async fn growth(source: &Source<'_>, active: &HashMap<Place, &Value>) -> HashMap<Place, f64> {
    let mut reads = Vec::new();
    if source.wants("days_to_full") {
        for (place, state) in active {
            reads.push(growth_of(source, place, state));
        }
    }
    join_all(reads).await.into_iter().flatten().collect()
}

async fn growth_of(source: &Source<'_>, place: &Place, state: &Value) -> Option<(Place, f64)> {
    let what = format!("days_to_full of storage {}", place.0);
    let read = async {
        let (node, storage): (NodeName, StorageId) = (state.text("node").parse()?, place.0.parse()?);
        let history = api!["nodes", node, "storage", storage, "rrddata"].with("timeframe", "month");
        let samples = source.model().read_list(history, &["time"]).await?;
        daily_growth(&samples).ok_or_else(|| Error::blocked("Proxmox has less than a day of history for it."))
    };
    source.attempt(&what, read).await.filter(|bytes| *bytes >= 1.0).map(|bytes| (place.clone(), bytes))
}
