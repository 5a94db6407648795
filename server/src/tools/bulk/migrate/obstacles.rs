//! Why a guest cannot move, or cannot move to a certain node.

use std::collections::{BTreeMap, BTreeSet};

use super::Member;
use crate::{
    pve::{AttachedVolume, PropertyString, attached_volumes},
    tools::common::prelude::*,
};

/// The inventory's storage rows, by node and storage.
pub struct Storages(BTreeMap<(String, String), Value>);

impl Storages {
    pub async fn read(pve: &Reader) -> Result<Self> {
        let rows = pve.rows(api!["cluster", "resources"].with("type", "storage"), &[]).await?;
        let keyed = |row: Value| ((row.text("node").to_owned(), row.text("storage").to_owned()), row);
        Ok(Self(rows.into_iter().map(keyed).collect()))
    }

    fn row(&self, node: &str, volume: &AttachedVolume) -> Option<&Value> {
        self.0.get(&(node.to_owned(), volume.volid.storage().to_string()))
    }
}

/// Those of `targets` that can take the guest, or why none can.
pub async fn open_nodes(
    pve: &Reader,
    member: &Member,
    targets: &[NodeName],
    storages: &Storages,
    copies_disks: bool,
) -> Result<Vec<NodeName>, String> {
    let guest = &member.guest;
    let config = pve.get(guest.at(&["config"]).with("current", true)).await.map_err(|error| error.message)?;
    // Only PVE 9 has preconditions for containers, and their config tells what matters.
    let preconditions = match guest.kind {
        GuestKind::Qemu => pve.get(guest.at(&["migrate"])).await.map_err(|error| error.message)?,
        GuestKind::Lxc => Value::Null,
    };
    // Of a storage that the token cannot see, Proxmox remains the only judge.
    let volumes = attached_volumes(&config).into_iter();
    let volumes: Vec<_> =
        volumes.filter_map(|volume| Some((storages.row(&guest.node, &volume)?, volume))).collect();
    let mut local = volumes.iter().filter(|(storage, volume)| {
        !storage.flag("shared") && !volume.options.get("shared").is_some_and(crate::pve::is_on)
    });
    let tie = tied_to_host(member, &config, &preconditions).or_else(|| {
        local.find_map(|(storage, volume)| unmovable(member, &config, storage, volume, copies_disks))
    });
    if let Some(reason) = tie {
        return Err(reason);
    }
    let (mut open, mut lacks) = (Vec::new(), BTreeSet::new());
    for target in targets {
        let is_absent = |volume: &&AttachedVolume| {
            storages.row(target, volume).is_none_or(|row| row["status"] != "available")
        };
        let absent = volumes.iter().map(|(_, volume)| volume).find(is_absent);
        let lack = absent.map(|volume| format!("storage {} is not available", volume.volid.storage()));
        match lack.or_else(|| refusal(&preconditions["not_allowed_nodes"][&**target])) {
            Some(lack) => drop(lacks.insert(lack)),
            None => open.push(target.clone()),
        }
    }
    if !open.is_empty() {
        return Ok(open);
    }
    let place = if let [only] = targets { only } else { "the other nodes" };
    Err(format!("on {place}, {}.", Vec::from_iter(lacks).join(", or ")))
}

fn tied_to_host(member: &Member, config: &Value, preconditions: &Value) -> Option<String> {
    let mut devices = texts(&preconditions["local_resources"]);
    if member.is_running {
        let moves_live = |key: &&str| preconditions["mapped-resource-info"][*key].flag("live-migration");
        devices.extend(texts(&preconditions["mapped-resources"]).into_iter().filter(|key| !moves_live(key)));
    }
    if !devices.is_empty() {
        return Some(format!("it uses devices of its node ({}).", devices.join(", ")));
    }
    let mut mounts = config.as_object()?.keys().filter(|key| key.starts_with("mp"));
    let bound = mounts.find(|key| {
        let mount = PropertyString::parse(config.text(key));
        mount.default_value(&["volume"]).is_some_and(|source| source.starts_with('/'))
            && !mount.get("shared").is_some_and(crate::pve::is_on)
    })?;
    Some(format!("{bound} mounts a path of its node."))
}

/// For a volume on a storage that is not shared.
fn unmovable(
    member: &Member,
    config: &Value,
    storage: &Value,
    volume: &AttachedVolume,
    copies_disks: bool,
) -> Option<String> {
    let (key, id) = (&volume.key, volume.volid.storage());
    if volume.options.get("media") == Some("cdrom") {
        let is_rebuilt = volume.volid.contains("cloudinit");
        return (!is_rebuilt)
            .then(|| format!("{key} holds an ISO image from the local storage {id}; eject it."));
    }
    let moves_live = member.is_running && member.guest.kind == GuestKind::Qemu;
    if moves_live && !copies_disks {
        return Some(format!("it runs from the local storage {id}, and `with_local_disks` is false."));
    }
    // A running VM's snapshots can follow only by replication, which needs ZFS.
    let carries_snapshots = storage["plugintype"] == "zfspool"
        || (!moves_live && (storage["plugintype"] == "btrfs" || volume.volid.ends_with(".qcow2")));
    (config.get("parent").is_some() && !key.starts_with("unused") && !carries_snapshots)
        .then(|| format!("it has snapshots on the local storage {id}, which Proxmox cannot move."))
}

/// From a node's entry in the preconditions, which Proxmox leaves empty for a node with no fault.
fn refusal(entry: &Value) -> Option<String> {
    let lacking = [texts(&entry["unavailable_storages"]), texts(&entry["unavailable-resources"])].concat();
    if !lacking.is_empty() {
        return Some(format!("{} is not available", lacking.join(", ")));
    }
    entry["blocking-ha-resources"].get(0).map(|_| "an HA rule forbids it".to_owned())
}

fn texts(array: &Value) -> Vec<&str> {
    array.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}
