//! Why a guest cannot move, or cannot move to a certain node.

use std::collections::{BTreeMap, BTreeSet};

use super::Member;
use crate::{
    pve::{AttachedVolume, PropertyString, attached_volumes},
    tools::common::prelude::*,
};

/// Where volumes can lie, and where their replicas do.
pub struct Storages {
    /// The inventory's rows, by node and storage.
    rows: BTreeMap<(String, String), Value>,
    replica_nodes: BTreeMap<Vmid, Vec<String>>,
}

impl Storages {
    pub async fn read(pve: &Reader) -> Result<Self> {
        let (rows, jobs) = tokio::try_join!(
            pve.rows(api!["cluster", "resources"].with("type", "storage"), &[]),
            pve.rows(api!["cluster", "replication"], &["target"]),
        )?;
        let keyed = |row: Value| ((row.text("node").to_owned(), row.text("storage").to_owned()), row);
        let mut replica_nodes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for job in jobs {
            let Some(vmid) = job.integer("guest").and_then(|vmid| vmid.try_into().ok()) else { continue };
            replica_nodes.entry(vmid).or_default().push(job.text("target").to_owned());
        }
        Ok(Self { rows: rows.into_iter().map(keyed).collect(), replica_nodes })
    }

    fn row(&self, node: &str, volume: &AttachedVolume) -> Option<&Value> {
        self.rows.get(&(node.to_owned(), volume.volid.storage().to_string()))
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
    let replicas = storages.replica_nodes.get(&guest.vmid).filter(|_| moves_live(member));
    let tie = tied_to_host(member, &config, &preconditions).or_else(|| {
        local.find_map(|(storage, volume)| {
            unmovable(member, volume, copies_disks)
                .or_else(|| held_by_snapshots(member, &config, storage, volume, replicas.is_some()))
        })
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
        let elsewhere = replicas.filter(|nodes| !nodes.iter().any(|node| *node == **target)).map(|nodes| {
            format!(
                "it has no replica, and a replicated VM that runs can move only to {}",
                nodes.join(" or ")
            )
        });
        match lack.or(elsewhere).or_else(|| refusal(&preconditions["not_allowed_nodes"][&**target])) {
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
        let is_portable = |key: &&str| preconditions["mapped-resource-info"][*key].flag("live-migration");
        devices.extend(texts(&preconditions["mapped-resources"]).into_iter().filter(|key| !is_portable(key)));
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

fn moves_live(member: &Member) -> bool {
    member.is_running && member.guest.kind == GuestKind::Qemu
}

/// For a volume on a storage that is not shared.
fn unmovable(member: &Member, volume: &AttachedVolume, copies_disks: bool) -> Option<String> {
    let (key, id) = (&volume.key, volume.volid.storage());
    if is_cdrom(volume) {
        let is_rebuilt = volume.volid.contains("cloudinit");
        return (!is_rebuilt)
            .then(|| format!("{key} holds an ISO image from the local storage {id}; eject it."));
    }
    // A linked clone's volume has its base's name in front of its own.
    let parents = volume.volid.rsplit_once('/').map_or("", |(parents, _)| parents);
    if parents.split([':', '/']).skip(1).any(|name| name.starts_with("base")) {
        return Some(format!("it is a linked clone on the local storage {id}."));
    }
    (moves_live(member) && !copies_disks)
        .then(|| format!("it runs from the local storage {id}, and `with_local_disks` is false."))
}

/// For a volume on a storage that is not shared. A running VM's snapshots can follow only by replication.
fn held_by_snapshots(
    member: &Member,
    config: &Value,
    storage: &Value,
    volume: &AttachedVolume,
    is_replicated: bool,
) -> Option<String> {
    let has_snapshots =
        config.get("parent").is_some() && !volume.key.starts_with("unused") && !is_cdrom(volume);
    let is_portable =
        ["zfspool", "btrfs"].contains(&storage.text("plugintype")) || volume.volid.ends_with(".qcow2");
    let when = match is_portable {
        false => "",
        true if moves_live(member) && !is_replicated => " while it runs",
        true => return None,
    };
    let id = volume.volid.storage();
    has_snapshots
        .then(|| format!("it has snapshots on the local storage {id}, which Proxmox cannot move{when}."))
}

fn is_cdrom(volume: &AttachedVolume) -> bool {
    volume.options.get("media") == Some("cdrom")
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
