//! When guests were made. Proxmox files backups by id, so one from before that is of an earlier guest.

use std::collections::HashMap;

use futures::future::join_all;
use tokio::time::Instant;

use crate::{
    engine::Node,
    pve::PropertyString,
    tools::common::{GuestRow, prelude::*, read_guests},
};

/// More than a node's task index holds before it is rotated away.
const MOST_TASKS_A_NODE: usize = 5000;

#[derive(Default)]
pub(super) struct Creations {
    times: HashMap<Vmid, i64>,
    /// The VMs for which only the task history could tell, as their configs were not read.
    pub unread_vms: usize,
}

/// A guest that has a backup.
pub(super) struct BackedUp<'a> {
    pub row: &'a GuestRow,
    pub backup_time: i64,
    /// It has run without a break since before the backup, which is therefore its own.
    pub has_run_since: bool,
}

impl Creations {
    /// Takes one request a node, and one each for `most_configs` VMs.
    pub(super) async fn read(
        pve: &Reader,
        nodes: &[Node],
        guests: Vec<BackedUp<'_>>,
        most_configs: usize,
        deadline: Instant,
    ) -> Self {
        let Some(since) = guests.iter().map(|guest| guest.backup_time).min() else { return Self::default() };
        let mut vms: Vec<_> = guests.into_iter().filter(|vm| vm.row.guest.kind == GuestKind::Qemu).collect();
        vms.sort_by_key(|vm| (vm.has_run_since, vm.backup_time));
        let is_online = |row: &GuestRow| nodes.iter().any(|node| node.online && node.name == row.guest.node);
        let readable = vms.iter().map(|vm| vm.row).filter(|row| is_online(row)).take(most_configs);
        let requests: Vec<_> = readable.map(|row| (row, row.guest.at(&["config"]))).collect();
        let (mut times, configs) = tokio::join!(
            from_tasks(pve, nodes, since, deadline),
            read_guests(pve, deadline, requests, meta_ctime)
        );
        let read: HashMap<_, _> =
            configs.into_iter().filter_map(|(row, time)| Some((row.vmid(), time.ok()?))).collect();
        for (vmid, time) in read.iter().filter_map(|(vmid, time)| Some((*vmid, (*time)?))) {
            times.entry(vmid).and_modify(|known| *known = time.max(*known)).or_insert(time);
        }
        let unread = vms.iter().filter(|vm| !vm.has_run_since && !read.contains_key(&vm.row.vmid()));
        Self { times, unread_vms: unread.count() }
    }

    /// The guest did not exist before this time, if one is known.
    pub(super) fn of(&self, vmid: Vmid) -> Option<i64> {
        self.times.get(&vmid).copied()
    }
}

fn meta_ctime(config: Value) -> Option<i64> {
    PropertyString::parse(config.text("meta")).get("ctime")?.parse().ok()
}

/// A task that made, destroyed or restored a guest; nothing for any other.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Listed(Option<Event>);

struct Event {
    vmid: Vmid,
    time: i64,
    is_restore: bool,
}

impl From<Value> for Listed {
    fn from(task: Value) -> Self {
        let is_restore = match task.text("type") {
            "qmcreate" | "vzcreate" | "qmdestroy" | "vzdestroy" => false,
            "qmrestore" | "vzrestore" => true,
            _ => return Self(None),
        };
        let found = task.text("id").parse().ok().zip(task.integer("starttime"));
        Self(found.map(|(vmid, time)| Event { vmid, time, is_restore }))
    }
}

/// A container has no `meta`, and a clone has its source's. A clone's task bears the id of its source too, so for a
/// clone it is the destruction of the earlier guest that tells.
async fn from_tasks(pve: &Reader, nodes: &[Node], since: i64, deadline: Instant) -> HashMap<Vmid, i64> {
    let online = nodes.iter().filter(|node| node.online);
    let reads: Vec<_> = online.map(|node| pve.within(deadline, events_on(pve, &node.name, since))).collect();
    // Without a node's history its guests are judged by their configs alone.
    let mut events: Vec<_> = join_all(reads).await.into_iter().flatten().flatten().flatten().collect();
    events.sort_by_key(|event| event.time);
    let mut times = HashMap::new();
    for Event { vmid, time, is_restore } in events {
        // A restore brings an earlier guest back.
        if is_restore {
            times.remove(&vmid);
        } else {
            times.insert(vmid, time);
        }
    }
    times
}

async fn events_on(pve: &Reader, node: &NodeName, since: i64) -> Result<Vec<Event>> {
    let history = api!["nodes", node, "tasks"]
        .with("statusfilter", "ok,warning")
        .with("since", since.max(0))
        .with("limit", MOST_TASKS_A_NODE);
    Ok(pve.answer::<Vec<Listed>>(history).await?.data.into_iter().filter_map(|task| task.0).collect())
}
