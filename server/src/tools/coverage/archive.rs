//! Each guest's newest backup, and the places where a newer one could lie unseen.

use std::{collections::HashMap, slice};

use futures::future::join_all;
use tokio::time::Instant;

use crate::{
    engine::Node,
    pve::Rights,
    tools::common::{ContentFilter, prelude::*},
};

pub const DAY: f64 = 86_400.0;
const TOO_SLOW: &str = "no answer in time";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cover {
    Missing,
    TooOld,
    Unknown,
    Recent,
}

pub struct Backup {
    pub volid: String,
    pub time: i64,
}

pub struct Archive<'a> {
    rights: &'a Rights,
    /// By kind too: a backup of a container says nothing of the VM that now has its id.
    newest: HashMap<(Vmid, Option<&'static str>), Backup>,
    /// Why backups of any guest may have gone unseen.
    blind_spots: Vec<String>,
    /// Some storage shows a guest's backups only to a token that may back it up.
    is_filtered_by_guest: bool,
}

/// What is kept of a storage's row, of which there can be hundreds of thousands.
#[derive(Deserialize)]
struct Listed {
    volid: String,
    #[serde(default)]
    vmid: Value,
    #[serde(default)]
    ctime: Value,
    subtype: Option<String>,
}

impl<'a> Archive<'a> {
    pub async fn read(pve: &Reader, rights: &'a Rights, deadline: Instant) -> Self {
        let mut archive =
            Self { rights, newest: HashMap::new(), blind_spots: Vec::new(), is_filtered_by_guest: false };
        let lists = async { tokio::try_join!(pve.rows(api!["storage"], &["storage"]), pve.nodes()) };
        match pve.within(deadline, lists).await.unwrap_or_else(|| Err(Error::blocked(TOO_SLOW))) {
            Ok((mut storages, nodes)) => {
                storages.retain(|row| row.lists("content", "backup") && !row.flag("disable"));
                archive.keep_visible(&mut storages);
                archive.fill(pve, &storages, &nodes, deadline).await;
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
    async fn fill(&mut self, pve: &Reader, storages: &[Value], nodes: &[Node], deadline: Instant) {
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
        let filter = ContentFilter { content: Some("backup"), vmid: None };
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
                    Ok(rows) => rows.into_iter().for_each(|row| self.add(row)),
                    Err(error) => self.blind_spots.push(sentence(place, &error.message)),
                }
            }
        }
    }

    fn add(&mut self, row: Listed) {
        let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
        let vmid = number(&row.vmid).and_then(|vmid| Vmid::try_from(vmid).ok());
        let Some((vmid, time)) = vmid.zip(number(&row.ctime)) else { return };
        let key = (vmid, row.subtype.as_deref().and_then(kind));
        if self.newest.get(&key).is_none_or(|known| known.time < time) {
            self.newest.insert(key, Backup { volid: row.volid, time });
        }
    }

    /// `guest` is a row of `/cluster/resources`.
    pub fn newest(&self, guest: &Value) -> Option<&Backup> {
        let vmid = guest.vmid()?;
        let kinds = [kind(guest.text("type")), None];
        kinds.into_iter().filter_map(|kind| self.newest.get(&(vmid, kind))).max_by_key(|backup| backup.time)
    }

    pub fn cover(&self, guest: &Value, now: i64, max_age_days: f64) -> Cover {
        match self.newest(guest) {
            Some(backup) if now.saturating_sub(backup.time) as f64 <= max_age_days * DAY => Cover::Recent,
            _ if !self.blind_spots.is_empty() || self.hides(guest) => Cover::Unknown,
            Some(_) => Cover::TooOld,
            None => Cover::Missing,
        }
    }

    /// Why these guests may have backups that were not seen.
    pub fn blind_spots(&self, guests: &[&Value]) -> Vec<String> {
        let hidden = guests.iter().any(|guest| self.hides(guest));
        let lack = hidden.then(|| {
            format!(
                "A guest's backups are hidden without VM.Backup on it. {}",
                self.rights.lack("/vms", "VM.Backup")
            )
        });
        self.blind_spots.iter().cloned().chain(lack).collect()
    }

    fn hides(&self, guest: &Value) -> bool {
        self.is_filtered_by_guest
            && guest.vmid().is_none_or(|vmid| !self.rights.holds(&format!("/vms/{vmid}"), "VM.Backup"))
    }
}

fn kind(name: &str) -> Option<&'static str> {
    ["qemu", "lxc"].into_iter().find(|kind| *kind == name)
}

fn sentence(place: &str, trouble: &str) -> String {
    format!("{place} could not be read: {}.", trouble.trim_end_matches('.'))
}
