//! The tables that come from each guest's config, and its snapshots.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::prelude::*;
use crate::{
    engine::model::Model,
    pve::{PropertyString, is_on, volumes::is_volume_key},
    tools::common::{DiskSize, key_stem},
};

pub(super) const CONFIG_TOOLS: &[&str] = &["proxmox_get_vm_config", "proxmox_get_container_config"];

/// A guest's config as sorted pairs of text, which take a fraction of the memory of JSON. A container's raw `lxc.*`
/// keys can occur more than once.
pub(super) struct Settings(Box<[(Box<str>, Box<str>)]>);

impl Settings {
    /// Several tables may need it, and it is read once.
    pub(super) fn of<'a>(model: Model<'a>, guest: &Guest) -> BoxFuture<'a, Result<Arc<Self>>> {
        let endpoint = guest.at(&["config"]);
        model.part(guest.vmid.to_string(), async move { model.read_object(endpoint).await.map(Self::new) })
    }

    fn new(config: Value) -> Self {
        let as_text = |value: &Value| -> Box<str> {
            value.as_str().map_or_else(|| value.to_string().into(), |text| text.trim_end().into())
        };
        let mut pairs: Vec<(Box<str>, Box<str>)> = Vec::new();
        for (key, value) in config.as_object().into_iter().flatten().filter(|(key, _)| *key != "digest") {
            match value.as_array() {
                Some(raw) => pairs.extend(raw.iter().map(|pair| (as_text(&pair[0]), as_text(&pair[1])))),
                None => pairs.push((key.as_str().into(), as_text(value))),
            }
        }
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        Self(pairs.into())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub(super) fn get(&self, wanted: &str) -> Option<&str> {
        self.iter().find(|(key, _)| *key == wanted).map(|(_, value)| value)
    }
}

/// The config of each guest that the statement can be about.
pub(super) async fn configs<'i>(
    source: &Source<'_>,
    inventory: &'i Inventory,
) -> Vec<(&'i GuestRow, Arc<Settings>)> {
    let guests = source.guests(inventory).await;
    let model = source.model();
    source.each_guest(guests, move |row| Settings::of(model, &row.guest)).await
}

/// A table with at most one row for each config key.
async fn from_each_key(
    source: &Source<'_>,
    row_of: fn(&Guest, &str, &str) -> Option<Cells>,
) -> Result<Vec<Cells>> {
    let inventory = source.inventory().await?;
    let mut rows = Vec::new();
    for (row, config) in configs(source, &inventory).await {
        rows.extend(config.iter().filter_map(|(key, value)| row_of(&row.guest, key, value)));
    }
    Ok(rows)
}

pub(super) static GUEST_CONFIG: Table = Table {
    name: "guest_config",
    about: "A row for each key that is set, pending changes included. Values are as Proxmox writes them: memory is MiB.",
    columns: &[VMID, GUEST, text("key"), column("value", Form::Setting)],
    tools: CONFIG_TOOLS,
    read: |source| from_each_key(source, |guest, key, value| Some(cells![guest.vmid, key, value])).boxed(),
};

pub(super) static DISKS: Table = Table {
    name: "disks",
    about: "Drives and mount points. media is disk, cdrom, unused or state. A host path has no storage.",
    columns: &[
        VMID,
        GUEST,
        text("key"),
        text("volid"),
        text("storage"),
        integer("size"),
        flag("backup"),
        text("media"),
        text("mount"),
    ],
    tools: CONFIG_TOOLS,
    read: |source| from_each_key(source, disk).boxed(),
};

fn disk(guest: &Guest, key: &str, value: &str) -> Option<Cells> {
    if !is_volume_key(key) {
        return None;
    }
    let options = PropertyString::parse(value);
    let volume = options.default_value(&["file", "volume"]).filter(|volume| *volume != "none")?;
    let storage = volume.split_once(':').filter(|_| !volume.starts_with('/')).map(|(storage, _)| storage);
    let media = match key_stem(key) {
        "unused" => "unused",
        "vmstate" => "state",
        _ => options.get("media").unwrap_or("disk"),
    };
    // A backup holds a VM's disks unless they say no, and a container's mount points only if they say yes. It never
    // holds a bind mount.
    let is_backed_up = match key_stem(key) {
        _ if media != "disk" => false,
        "rootfs" => storage.is_some(),
        "mp" => storage.is_some() && options.get("backup").is_some_and(is_on),
        _ => options.get("backup").is_none_or(is_on),
    };
    let size = options.get("size").and_then(DiskSize::bytes_in_config).map(f64::round);
    let mount = if key == "rootfs" { Some("/") } else { options.get("mp") };
    Some(cells![guest.vmid, key, volume, storage, size, is_backed_up, media, mount])
}

pub(super) static SNAPSHOTS: Table = Table {
    name: "snapshots",
    about: "name is the snapshot's. vmstate says whether it holds a VM's memory.",
    columns: &[
        VMID,
        GUEST,
        text("name"),
        time("time").keyed("snaptime"),
        text("parent"),
        flag("vmstate"),
        text("description"),
    ],
    tools: &["proxmox_list_snapshots"],
    read: |source| snapshots(source).boxed(),
};

async fn snapshots(source: &Source<'_>) -> Result<Vec<Cells>> {
    let inventory = source.inventory().await?;
    let guests = source.guests(&inventory).await;
    let model = source.model();
    let lists = source.each_guest(guests, move |row| snapshots_of(model, &row.guest)).await;
    Ok(lists.into_iter().flat_map(|(_, rows)| rows).collect())
}

async fn snapshots_of(model: Model<'_>, guest: &Guest) -> Result<Vec<Cells>> {
    let listed = model.read_list(guest.at(&["snapshot"]), &["snaptime", "name"]).await?;
    let real = listed.into_iter().filter(|row| row["name"] != "current");
    Ok(real.map(|row| SNAPSHOTS.cells_in(&merged(row, json!({ "vmid": guest.vmid })))).collect())
}
