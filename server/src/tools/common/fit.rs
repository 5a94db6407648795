//! Can this guest run on that node, and does it fit there? These are plain functions of what has been read.
//!
//! What is not known rules nothing out. A caller that must not reassure has to say what it could not read.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Demands, GuestRow, NeededVolume, in_units, prelude::*};
use crate::engine::Node;

/// What the nodes of a cluster have to offer.
pub(crate) struct Site {
    /// Every node that is not offline, by name.
    pub hosts: BTreeMap<String, Host>,
    /// The targets of each guest's enabled replication jobs.
    replicas: BTreeMap<Vmid, Vec<String>>,
}

pub(crate) struct Host {
    /// These two take a read of the node, which the caller makes.
    pub bridges: Option<BTreeSet<String>>,
    pub cpu_model: Option<String>,
    /// In bytes.
    pub free_memory: Option<f64>,
    /// The inventory's rows: the node's own, and that of each of its storages.
    row: Value,
    storages: BTreeMap<String, Value>,
}

/// The node that each guest has been given so far.
pub(crate) type Moved = BTreeMap<Vmid, String>;

/// Why a guest has no node to go to.
pub(crate) enum Stranded {
    /// It can start on none. The text gives each node's obstacle.
    CannotStart(String),
    /// The nodes on which it could start have too little memory left.
    NoRoom(String),
}

impl Site {
    pub(crate) fn new(nodes: &[Node], storage_states: &[Value], replication_jobs: &[Value]) -> Self {
        let mut hosts = BTreeMap::new();
        for node in nodes.iter().filter(|node| node.online) {
            let own = storage_states.iter().filter(|state| state["node"] == *node.name);
            let memory = node.row.number("maxmem").zip(node.row.number("mem"));
            let host = Host {
                bridges: None,
                cpu_model: None,
                free_memory: memory.map(|(all, used)| all - used),
                row: node.row.clone(),
                storages: own.map(|state| (state.text("storage").to_owned(), state.clone())).collect(),
            };
            hosts.insert(node.name.to_string(), host);
        }
        let mut replicas: BTreeMap<Vmid, Vec<String>> = BTreeMap::new();
        for job in replication_jobs.iter().filter(|job| !job.flag("disable")) {
            let Some(vmid) = job.integer("guest").and_then(|vmid| vmid.try_into().ok()) else { continue };
            replicas.entry(vmid).or_default().push(job.text("target").to_owned());
        }
        Self { hosts, replicas }
    }

    /// The inventory's row of the storage that has this volume on `node`.
    pub(crate) fn storage(&self, node: &str, volid: &Volid) -> Option<&Value> {
        self.hosts.get(node)?.storages.get(&*volid.storage())
    }

    /// Whether only the guest's own node has the volume.
    pub(crate) fn is_local(&self, guest: &Guest, volume: &NeededVolume) -> bool {
        !volume.is_marked_shared
            && self.storage(&guest.node, &volume.volid).is_some_and(|storage| !storage.flag("shared"))
    }

    /// Why the guest could not start on `target`, even if its disks were copied there.
    pub(crate) fn obstacle(&self, guest: &Guest, demands: &Demands, target: &str) -> Option<String> {
        if let Some(tie) = &demands.tie {
            return Some(tie.to_string());
        }
        let there = self.hosts.get(target)?;
        let is_reporting = there.row["status"] == "online";
        for volume in &demands.volumes {
            // A storage that the token cannot see is missing on both nodes.
            let is_visible = self.storage(&guest.node, &volume.volid).is_some();
            let is_absent = self
                .storage(target, &volume.volid)
                .is_none_or(|storage| is_reporting && storage["status"] != "available");
            if is_visible && is_absent {
                return Some(format!("storage {} is not available", volume.volid.storage()));
            }
        }
        self.missing_hardware(guest, demands, target)
    }

    /// The bridge or the CPUs that `target` lacks for the guest. Proxmox checks neither before a migration.
    pub(crate) fn missing_hardware(&self, guest: &Guest, demands: &Demands, target: &str) -> Option<String> {
        let here = self.hosts.get(&*guest.node)?;
        let there = self.hosts.get(target)?;
        // Proxmox lists only the bridges that the token may use.
        if let Some((own, theirs)) = here.bridges.as_ref().zip(there.bridges.as_ref())
            && let Some(nic) =
                demands.nics.iter().find(|nic| own.contains(&*nic.bridge) && !theirs.contains(&*nic.bridge))
        {
            return Some(format!("there is no bridge {}", nic.bridge));
        }
        // Proxmox names a node's architecture only when it is not x86_64.
        if here.row["host-arch"] != there.row["host-arch"] {
            return Some("the CPU is of another architecture".to_owned());
        }
        let has_too_few = there.row.integer("maxcpu").is_some_and(|present| present < demands.cpus);
        has_too_few.then(|| format!("there are fewer than its {} CPUs", demands.cpus))
    }

    /// Why the guest could not start on `target` once its own node has failed, when nothing can be copied any more.
    pub(crate) fn obstacle_to_recovery(
        &self,
        guest: &Guest,
        demands: &Demands,
        target: &str,
    ) -> Option<String> {
        let has_replica =
            self.replicas.get(&guest.vmid).is_some_and(|nodes| nodes.iter().any(|node| node == target));
        let left_behind = demands.volumes.iter().find(|volume| {
            volume.is_disk() && self.is_local(guest, volume) && !(has_replica && volume.is_replicated)
        });
        let lost = left_behind.map(|disk| {
            format!("{} is on the local storage {}, and has no replica", disk.key, disk.volid.storage())
        });
        lost.or_else(|| self.obstacle(guest, demands, target))
    }

    /// Whether the guest has its node's own CPU, and `target` has another model. It can then move there only while
    /// it is stopped.
    pub(crate) fn has_other_cpu(&self, guest: &Guest, demands: &Demands, target: &str) -> bool {
        let model = |node: &str| self.hosts.get(node).and_then(|host| host.cpu_model.as_ref());
        demands.has_host_cpu
            && model(&guest.node).zip(model(target)).is_some_and(|(own, theirs)| own != theirs)
    }

    /// Finds one of the `targets` for each guest, the largest guest first and the emptiest node first. `obstacle` says
    /// why a guest cannot go to a node.
    pub(crate) fn place_all<'g>(
        &self,
        guests: &[&'g GuestRow],
        targets: &[&str],
        obstacle: impl Fn(&GuestRow, &str, &Moved) -> Option<String>,
    ) -> Vec<(&'g GuestRow, Result<String, Stranded>)> {
        let free_on = |node: &str| self.hosts.get(node).and_then(|host| host.free_memory);
        let mut rooms: Vec<(&str, f64)> =
            targets.iter().map(|node| (*node, free_on(node).unwrap_or(f64::INFINITY))).collect();
        let mut guests = guests.to_vec();
        guests.sort_by(|a, b| memory_needed(b).total_cmp(&memory_needed(a)));
        let mut placed = Vec::new();
        let mut moved = Moved::new();
        for guest in guests {
            rooms.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            let mut refusals: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
            let emptiest_open = rooms.iter().position(|(node, _)| match obstacle(guest, node, &moved) {
                Some(reason) => {
                    refusals.entry(reason).or_default().insert(*node);
                    false
                }
                None => true,
            });
            let needed = memory_needed(guest);
            let outcome = match emptiest_open.map(|index| &mut rooms[index]) {
                Some((node, free)) if needed == 0.0 || *free >= needed => {
                    *free -= needed;
                    moved.insert(guest.vmid(), node.to_string());
                    Ok(node.to_string())
                }
                Some((node, free)) => Err(Stranded::NoRoom(format!(
                    "it needs {}, and at best {} would be left, on {node}",
                    in_units(needed),
                    in_units(free.max(0.0))
                ))),
                None => {
                    let mut reasons = refusals
                        .iter()
                        .map(|(reason, nodes)| format!("{}: {reason}", nodes.iter().join(", ")));
                    Err(Stranded::CannotStart(reasons.join("; ")))
                }
            };
            placed.push((guest, outcome));
        }
        placed.sort_by_key(|(guest, _)| guest.vmid());
        placed
    }
}

/// A VM may take all of its memory as it starts. A container's is only a limit, so its present use counts.
pub(crate) fn memory_needed(guest: &GuestRow) -> f64 {
    if guest.status == "stopped" { 0.0 } else { guest.guest.kind.pick(guest.load.maxmem, guest.load.mem) }
}
