//! Each guest's newest backup, and the places where a newer one could lie unseen.

use std::{collections::HashMap, slice};

use futures::future::join_all;
use tokio::time::Instant;

use crate::{
    engine::Node,
    pve::Rights,
    tools::common::{ContentFilter, GuestRow, prelude::*},
};

const TOO_SLOW: &str = "no answer in time";

/// Why a backup does not count.
#[derive(Clone, Copy)]
pub(crate) enum Flaw {
    FailedVerification,
    Unfinished,
    EarlierGuest,
}

pub(crate) struct Backup {
    pub volid: String,
    pub time: i64,
    /// One that its storage's listing shows.
    pub flaw: Option<Flaw>,
}

/// The guest, its kind if the listing gives it, and whether the backup has a flaw. The kind matters because a backup
/// of a container says nothing of the VM that now has its id.
type Group = (Vmid, Option<&'static str>, bool);

pub(crate) struct Archive<'a> {
    rights: &'a Rights,
    pub nodes: Vec<Node>,
    /// The rows of `/storage`, if they could be read.
    pub storages: Option<Vec<Value>>,
    newest: HashMap<Group, Backup>,
    /// Why backups of any guest may have gone unseen.
    blind_spots: Vec<String>,
    /// Some storage shows a guest's backups only to a token that may back it up.
    is_filtered_by_guest: bool,
}

/// What is kept of a storage's row, of which there can be hundreds of thousands.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Listed(Option<(Group, Backup)>);

impl From<Value> for Listed {
    fn from(row: Value) -> Self {
        let is_condemned = row.get("verification").is_some_and(|verification| verification["state"] != "ok");
        // A backup server gives no size until a snapshot is finished, and Proxmox puts 1 in its place.
        let is_unfinished = row.text("format").starts_with("pbs-") && row.integer("size") == Some(1);
        let flaw =
            is_condemned.then_some(Flaw::FailedVerification).or(is_unfinished.then_some(Flaw::Unfinished));
        Self(row.vmid().zip(row.integer("ctime")).map(|(vmid, time)| {
            let backup = Backup { volid: row.text("volid").to_owned(), time, flaw };
            ((vmid, kind(row.text("subtype")), flaw.is_some()), backup)
        }))
    }
}

impl<'a> Archive<'a> {
    /// Of all guests, or of `only` one.
    pub(crate) async fn read(
        pve: &Reader,
        rights: &'a Rights,
        only: Option<Vmid>,
        deadline: Instant,
    ) -> Self {
        let mut archive = Self {
            rights,
            nodes: Vec::new(),
            storages: None,
            newest: HashMap::new(),
            blind_spots: Vec::new(),
            is_filtered_by_guest: false,
        };
        let lists = async { tokio::try_join!(pve.model().storages(), pve.nodes()) };
        match pve.within(deadline, lists).await.unwrap_or_else(|| Err(Error::blocked(TOO_SLOW))) {
            Ok((definitions, nodes)) => {
                let mut storages = definitions.0.clone();
                archive.storages = Some(storages.clone());
                storages.retain(|row| row.lists("content", "backup") && !row.flag("disable"));
                archive.keep_visible(&mut storages);
                archive.fill(pve, &storages, &nodes, only, deadline).await;
                archive.nodes = nodes;
            }
            Err(error) => archive.blind_spots.push(sentence("The list of storages", &error.message)),
        }
        archive
    }

    fn keep_visible(&mut self, storages: &mut Vec<Value>) {
        let rights = self.rights;
        if !["Datastore.Audit", "Datastore.AllocateSpace"]
            .iter()
            .any(|name| rights.holds_below("/storage", name))
        {
            self.blind_spots
                .push(format!("Storages may be hidden. {}", rights.lack("/storage", "Datastore.Audit")));
        }
        let holds = |row: &Value, name| rights.holds(&format!("/storage/{}", row.text("storage")), name);
        let hidden: Vec<_> = storages
            .extract_if(.., |row| !holds(row, "Datastore.Allocate") && !holds(row, "Datastore.AllocateSpace"))
            .collect();
        self.is_filtered_by_guest =
            hidden.iter().chain(&*storages).any(|row| !holds(row, "Datastore.Allocate"));
        if !hidden.is_empty() {
            let names: Vec<_> = hidden.iter().map(|row| row.text("storage")).collect();
            let lack = rights.lack("/storage", "Datastore.AllocateSpace");
            self.blind_spots.push(format!("The backups on {} are hidden. {lack}", names.join(", ")));
        }
    }

    /// Each copy of a storage is read apart, so that one that hangs costs only its own backups.
    async fn fill(
        &mut self,
        pve: &Reader,
        storages: &[Value],
        nodes: &[Node],
        vmid: Option<Vmid>,
        deadline: Instant,
    ) {
        let mut copies = Vec::new();
        for storage in storages {
            let name = format!("Storage {}", storage.text("storage"));
            match storage.flag("shared") {
                true => copies.push((name, storage, nodes)),
                false => copies.extend(
                    nodes
                        .iter()
                        .map(|node| (format!("{name} on {}", node.name), storage, slice::from_ref(node))),
                ),
            }
        }
        let filter = ContentFilter { content: Some("backup"), vmid };
        let reads: Vec<_> = copies
            .iter()
            .map(|(_, storage, hosts)| {
                pve.within(deadline, filter.read_all::<Listed>(pve, slice::from_ref(storage), hosts))
            })
            .collect();
        for ((place, ..), holdings) in copies.iter().zip(join_all(reads).await) {
            let listings = holdings.map_or(vec![Err(Error::blocked(TOO_SLOW))], |read| {
                read.into_iter().map(|holding| holding.volumes).collect()
            });
            for listing in listings {
                match listing {
                    Ok(rows) => {
                        for row in rows {
                            self.add(row);
                        }
                    }
                    Err(error) => self.blind_spots.push(sentence(place, &error.message)),
                }
            }
        }
    }

    fn add(&mut self, row: Listed) {
        let Some((group, backup)) = row.0 else { return };
        if self.newest.get(&group).is_none_or(|known| known.time < backup.time) {
            self.newest.insert(group, backup);
        }
    }

    /// The guest's newest backup, either among those that have a flaw or among those that have none.
    pub(crate) fn newest(&self, row: &GuestRow, has_flaw: bool) -> Option<&Backup> {
        let groups = [Some(row.guest.kind.api_name()), None].map(|kind| (row.vmid(), kind, has_flaw));
        groups.iter().filter_map(|group| self.newest.get(group)).max_by_key(|backup| backup.time)
    }

    pub(crate) fn may_hide_backups_of(&self, row: &GuestRow) -> bool {
        !self.blind_spots.is_empty() || self.hides(row)
    }

    /// Why these guests may have backups that were not seen.
    pub(crate) fn blind_spots(&self, guests: &[&GuestRow]) -> Vec<String> {
        let hidden = guests.iter().any(|guest| self.hides(guest));
        let lack = hidden.then(|| {
            format!(
                "A guest's backups are hidden without VM.Backup on it. {}",
                self.rights.lack("/vms", "VM.Backup")
            )
        });
        self.blind_spots.iter().cloned().chain(lack).collect()
    }

    fn hides(&self, row: &GuestRow) -> bool {
        self.is_filtered_by_guest && !self.rights.holds(&format!("/vms/{}", row.vmid()), "VM.Backup")
    }
}

fn kind(name: &str) -> Option<&'static str> {
    ["qemu", "lxc"].into_iter().find(|kind| *kind == name)
}

fn sentence(place: &str, trouble: &str) -> String {
    format!("{place} could not be read: {}.", trouble.trim_end_matches('.'))
}
