//! When guests were made. Proxmox files backups by id, so one from before that is of an earlier guest.
//! On a shared storage it can also be of another host's guest.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use super::archive::Backup;
use crate::{
    engine::Node,
    pve::Rights,
    tools::common::{ConfigSummary, GuestRow, prelude::*},
};

/// More than a node's task index holds before it is rotated away.
const MOST_TASKS_A_NODE: usize = 5000;
/// The seconds by which a backup's task may have begun before the backup itself, as when it had to wait for a lock.
const LONGEST_WAIT_OF_A_BACKUP: i64 = 4 * 3600;

#[derive(Default)]
pub(super) struct Creations {
    times: HashMap<Vmid, i64>,
    /// The guests whose backup may be of another guest, each with why.
    unknown: HashMap<Vmid, String>,
}

/// A guest that has a backup.
pub(super) struct BackedUp<'a> {
    pub row: &'a GuestRow,
    pub backup_time: i64,
    /// Whether the guest has been running since before the backup was made. If so, the backup cannot be of an earlier
    /// guest with this id.
    pub has_run_since: bool,
    /// The backup, if no job here selects the guest and its notes do not name it.
    pub strange: Option<&'a Backup>,
}

impl Creations {
    /// Takes one request a node, and one for each VM that has not been running since its backup, up to
    /// `most_configs`.
    pub(super) async fn read(
        pve: &Reader,
        rights: &Rights,
        nodes: &[Node],
        guests: Vec<BackedUp<'_>>,
        most_configs: usize,
        deadline: Instant,
    ) -> Self {
        let Some(since) = guests.iter().map(|guest| guest.backup_time).min() else { return Self::default() };
        let mut vms: Vec<_> =
            guests.iter().filter(|vm| vm.row.guest.kind == GuestKind::Qemu && !vm.has_run_since).collect();
        vms.sort_by_key(|vm| vm.backup_time);
        let online: Vec<_> = nodes.iter().filter(|node| node.online).collect();
        let is_online = |row: &GuestRow| nodes.iter().any(|node| node.online && node.name == row.guest.node);
        let mut readable: Vec<_> = vms.iter().map(|vm| vm.row).filter(|row| is_online(row)).collect();
        let beyond_limit: HashSet<Vmid> = readable.iter().skip(most_configs).map(|row| row.vmid()).collect();
        readable.truncate(most_configs);
        let model = pve.model();
        let (histories, configs) = tokio::join!(
            model.each(online).until(deadline).read(|node| events_on(
                pve,
                &node.name,
                since - LONGEST_WAIT_OF_A_BACKUP
            )),
            model.each(readable).until(deadline).one_at_a_time().read(|row| made_at(pve, row)),
        );
        let mut events: Vec<Event> = Vec::new();
        let mut answers: HashMap<&NodeName, Result<()>> = HashMap::new();
        for (node, history) in histories {
            answers.insert(&node.name, history.map(|found| events.extend(found)));
        }
        let backups: Vec<Event> = events.extract_if(.., |event| event.kind == EventKind::Backup).collect();
        let mut creations = Self { times: times_by_tasks(events), ..Self::default() };
        let configs: HashMap<_, _> = configs.into_iter().map(|(row, time)| (row.vmid(), time)).collect();
        for BackedUp { row, has_run_since, strange, .. } in &guests {
            let vmid = row.vmid();
            let is_made_here = |backup: &Backup| {
                let beginnings = backup.time - LONGEST_WAIT_OF_A_BACKUP..=backup.time;
                backups.iter().any(|task| task.vmid == vmid && beginnings.contains(&task.time))
            };
            if let Some(Backup { volid, notes, .. }) = strange.filter(|backup| !is_made_here(backup)) {
                let why = format!(
                    "{volid} may be of another host's guest with the id {vmid}: no job or task here is known to have \
                     made it, and its notes say {notes:?}."
                );
                creations.unknown.insert(vmid, why);
            }
            let config = configs.get(&row.vmid());
            if let Some(Ok(Some(time))) = config {
                creations.times.entry(vmid).and_modify(|known| *known = (*time).max(*known)).or_insert(*time);
            }
            if *has_run_since {
                continue;
            }
            let is_vm = row.guest.kind == GuestKind::Qemu;
            let why = match (answers.get(&row.guest.node), config) {
                (Some(Err(error)), _) | (_, Some(Err(error))) => error.message.clone(),
                _ if !is_online(row) => format!("Node {} is offline.", row.node()),
                (None, _) => format!("Node {} has not answered in time.", row.node()),
                (_, Some(Ok(_))) => continue,
                _ if beyond_limit.contains(&vmid) => {
                    format!("The VM's config lies beyond `max_guests` ({most_configs}).")
                }
                _ if is_vm => "The VM's config was not read in time.".to_owned(),
                _ if rights.holds(&format!("/nodes/{}", row.node()), "Sys.Audit") => continue,
                // Without the privilege, a node's history has only the token's own tasks.
                _ => rights.lack("/nodes", "Sys.Audit"),
            };
            creations
                .unknown
                .insert(vmid, format!("A backup may be of an earlier guest with the same id. {why}"));
        }
        creations
    }

    pub(super) fn why_unknown(&self, vmid: Vmid) -> Option<&String> {
        self.unknown.get(&vmid)
    }

    /// The guest did not exist before this time, if one is known.
    pub(super) fn of(&self, vmid: Vmid) -> Option<i64> {
        self.times.get(&vmid).copied()
    }
}

async fn made_at(pve: &Reader, vm: &GuestRow) -> Result<Option<i64>> {
    Ok(ConfigSummary::of(pve, &vm.guest).await?.created)
}

/// A task that made, destroyed, restored or backed up one guest; nothing for any other.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Listed(Option<Event>);

struct Event {
    vmid: Vmid,
    time: i64,
    kind: EventKind,
}

#[derive(PartialEq)]
enum EventKind {
    MadeOrDestroyed,
    Restore,
    Backup,
}

impl From<Value> for Listed {
    fn from(task: Value) -> Self {
        let kind = match task.text("type") {
            "qmcreate" | "vzcreate" | "qmdestroy" | "vzdestroy" => EventKind::MadeOrDestroyed,
            "qmrestore" | "vzrestore" => EventKind::Restore,
            "vzdump" => EventKind::Backup,
            _ => return Self(None),
        };
        let found = task.text("id").parse().ok().zip(task.integer("starttime"));
        Self(found.map(|(vmid, time)| Event { vmid, time, kind }))
    }
}

/// A container has no `meta`, and a clone has its source's. A clone's task bears the id of its source too, so for a
/// clone it is the destruction of the earlier guest that tells.
fn times_by_tasks(mut events: Vec<Event>) -> HashMap<Vmid, i64> {
    events.sort_by_key(|event| event.time);
    let mut times = HashMap::new();
    for Event { vmid, time, kind } in events {
        // A restore brings an earlier guest back.
        if kind == EventKind::Restore {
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
