//! Why a guest cannot move, or cannot move to a certain node.

use std::collections::BTreeSet;

use super::{Member, targets::ClusterFacts};
use crate::{
    pve::{AttachedVolume, PropertyString, attached_volumes, ha, is_on},
    tools::{
        common::{key_stem, prelude::*},
        foresight::Needs,
        ha::rules::maintenance_advice,
    },
};

/// Where a guest can go, and who goes with it.
pub(super) struct Mobility {
    /// The targets that can take it, or why none can.
    pub open_nodes: Result<Vec<NodeName>, String>,
    /// The guests that HA keeps on one node with it.
    pub dependants: Vec<Vmid>,
}

/// What all guests of one call are examined against.
pub(super) struct MigrationChecker<'a> {
    pub pve: &'a Reader,
    pub facts: &'a ClusterFacts,
    pub targets: &'a [NodeName],
    pub copies_disks: bool,
}

impl MigrationChecker<'_> {
    pub(super) async fn examine(&self, member: &Member) -> Mobility {
        let has_preconditions = member.guest.kind == GuestKind::Qemu
            || (member.is_under_ha() && self.facts.reads_container_preconditions);
        let preconditions = if has_preconditions {
            self.pve.get(member.guest.at(&["migrate"])).await
        } else {
            Ok(Value::Null)
        };
        match preconditions {
            Ok(preconditions) => Mobility {
                open_nodes: self.open_nodes(member, &preconditions).await,
                dependants: ha::dependants(&preconditions),
            },
            Err(error) => Mobility { open_nodes: Err(error.message), dependants: Vec::new() },
        }
    }

    async fn open_nodes(&self, member: &Member, preconditions: &Value) -> Result<Vec<NodeName>, String> {
        let guest = &member.guest;
        let facts = self.facts;
        let config =
            self.pve.get(guest.at(&["config"]).with("current", true)).await.map_err(|error| error.message)?;
        let needs = Needs::remember(self.pve, guest, &config).await.map_err(|error| error.message)?;
        // If the token cannot see the storage, the decision is left to Proxmox.
        let mut volumes = attached_volumes(&config);
        volumes.retain(|volume| facts.storage(&guest.node, &volume.volid).is_some());
        let tie = tied_to_host(member, &config, &needs, preconditions).or_else(|| {
            volumes.iter().filter(|volume| !is_marked_shared(&volume.options)).find_map(|volume| {
                let storage =
                    facts.storage(&guest.node, &volume.volid).filter(|storage| !storage.flag("shared"))?;
                unmovable(member, volume, self.copies_disks).or_else(|| {
                    held_by_snapshots(member, &config, storage, volume, facts.replicas_of(member).is_some())
                })
            })
        });
        if let Some(reason) = tie {
            return Err(reason);
        }
        let refused = &preconditions[guest.kind.pick("not_allowed_nodes", "not-allowed-nodes")];
        let mut open = Vec::new();
        let mut lacks = BTreeSet::new();
        let mut advice = String::new();
        for target in self.targets {
            // The manager moves only what is meant to run.
            let objection =
                facts.preferences.objection(guest.vmid, target).filter(|_| member.row.hastate == "started");
            if objection.is_some() {
                advice = format!(" {}", maintenance_advice(&guest.node));
            }
            let lack = facts
                .lack(member, &needs, &volumes, target)
                .or(objection)
                .or_else(|| refusal(&refused[&**target]));
            let lack =
                if lack.is_some() { lack } else { facts.missing_snippet(self.pve, &needs, target).await };
            match lack {
                Some(lack) => drop(lacks.insert(lack)),
                None => open.push(target.clone()),
            }
        }
        // If no target has room for its disks, the engine's check of the plan says so.
        let has_room = |target: &NodeName| facts.destinations.has_room(guest, &needs, target);
        if open.iter().any(has_room) {
            open.retain(has_room);
        }
        if !open.is_empty() {
            return Ok(open);
        }
        let place = if let [only] = self.targets { only } else { "the other nodes" };
        Err(format!("on {place}, {}.{advice}", Vec::from_iter(lacks).join(", or ")))
    }
}

/// Proxmox's preconditions name only some of the things that tie a VM to its node, and none for a container.
fn tied_to_host(member: &Member, config: &Value, needs: &Needs, preconditions: &Value) -> Option<String> {
    let keys = || config.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    let mut devices = BTreeSet::from_iter(texts(&preconditions["local_resources"]));
    if member.is_running {
        let is_portable = |key: &&str| preconditions["mapped-resource-info"][*key].flag("live-migration");
        devices.extend(texts(&preconditions["mapped-resources"]).into_iter().filter(|key| !is_portable(key)));
    }
    devices.extend(keys().filter(|key| key_stem(key) == "dev"));
    if !devices.is_empty() {
        return Some(format!("it uses devices of its node ({}).", Vec::from_iter(devices).join(", ")));
    }
    needs.demands.tie.as_ref().map(|tie| format!("{tie}."))
}

/// The operator's word that every node has it.
fn is_marked_shared(options: &PropertyString) -> bool {
    options.get("shared").is_some_and(is_on)
}

/// For a volume on a storage that is not shared.
fn unmovable(member: &Member, volume: &AttachedVolume, copies_disks: bool) -> Option<String> {
    let key = &volume.key;
    let id = volume.volid.storage();
    if is_cdrom(volume) {
        let is_rebuilt = volume.volid.is_cloud_init();
        return (!is_rebuilt)
            .then(|| format!("{key} holds an ISO image from the local storage {id}; eject it."));
    }
    // A linked clone's volume has its base's name in front of its own.
    let parents = volume.volid.rsplit_once('/').map_or("", |(parents, _)| parents);
    if parents.split([':', '/']).skip(1).any(|name| name.starts_with("base")) {
        return Some(format!("it is a linked clone on the local storage {id}."));
    }
    (member.moves_live() && !copies_disks)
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
        true if member.moves_live() && !is_replicated => " while it runs",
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
