//! Each guest's newest backup, and the places where a newer one could lie unseen.

use std::{
    collections::{HashMap, HashSet},
    slice,
};

use futures::future::join_all;
use tokio::time::Instant;

use crate::{
    engine::Node,
    pve::Rights,
    tools::common::{ContentFilter, GuestRow, prelude::*},
};

const TOO_SLOW: &str = "no answer in time";
/// In bytes. A VM's backup that holds only its config is smaller than this.
const SMALLEST_WITH_A_DISK: i64 = 16 << 10;
/// The first eight bytes of a key's fingerprint, by which a backup server tells keys apart.
const SHORT_FINGERPRINT: usize = 23;

/// Why a backup does not count.
#[derive(Clone, Copy)]
pub(crate) enum Flaw {
    FailedVerification,
    Unfinished,
    EarlierGuest,
    NoDisk,
    KeyMissing,
}

pub(crate) struct Backup {
    pub volid: String,
    pub time: i64,
    /// One that its storage's listing shows.
    pub flaw: Option<Flaw>,
    /// Empty unless it is on a shared storage, where other hosts may file backups under the same ids.
    pub notes: Box<str>,
    /// The only node that has it, unless its storage is shared.
    pub node: Option<NodeName>,
}

/// The backups that a search takes into account. By default, all.
#[derive(Clone, Default)]
pub(crate) struct Among {
    pub before: Option<i64>,
    pub volid: Option<Volid>,
    /// Only those on a backup server.
    pub only_snapshots: bool,
}

impl Among {
    fn includes(&self, backup: &Backup) -> bool {
        let is_snapshot = [":backup/vm/", ":backup/ct/"].iter().any(|folder| backup.volid.contains(folder));
        self.before.is_none_or(|before| backup.time < before)
            && self.volid.as_ref().is_none_or(|volid| **volid == *backup.volid)
            && (is_snapshot || !self.only_snapshots)
    }
}

/// The guest, its kind if the listing gives it, and whether the backup has a flaw. The kind matters because a backup
/// of a container says nothing of the VM that now has its id.
type Group = (Vmid, Option<&'static str>, bool);

pub(crate) struct Archive {
    rights: Rights,
    among: Among,
    pub nodes: Vec<Node>,
    newest: HashMap<Group, Backup>,
    /// The guests that have a sound backup on a shared storage or on another node than their own.
    saved_elsewhere: HashSet<Vmid>,
    /// Why backups of any guest may have gone unseen.
    blind_spots: Vec<String>,
    /// Why a backup server could not stand in for a storage that hides backups.
    server_failures: Vec<String>,
    /// Some storage shows a guest's backups only to a token that may back it up.
    is_filtered_by_guest: bool,
}

/// What is kept of a storage's row, of which there can be hundreds of thousands.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Listed(Option<ListedBackup>);

struct ListedBackup {
    vmid: Vmid,
    kind: Option<&'static str>,
    is_tiny: bool,
    /// The fingerprint of its key, or `1` if that is not known. Empty if it is not encrypted.
    key: Box<str>,
    backup: Backup,
}

impl From<Value> for Listed {
    fn from(row: Value) -> Self {
        let is_condemned = row.get("verification").is_some_and(|verification| verification["state"] != "ok");
        // A backup server gives no size until a snapshot is finished, and Proxmox puts 1 in its place.
        let is_unfinished = row.text("format").starts_with("pbs-") && row.integer("size") == Some(1);
        let flaw =
            is_condemned.then_some(Flaw::FailedVerification).or(is_unfinished.then_some(Flaw::Unfinished));
        Self(row.vmid().zip(row.integer("ctime")).map(|(vmid, time)| {
            let backup = Backup {
                volid: row.text("volid").to_owned(),
                time,
                flaw,
                notes: format!("{:.200}", row.text("notes")).into(),
                node: None,
            };
            let is_tiny = row.integer("size").is_some_and(|size| size < SMALLEST_WITH_A_DISK);
            ListedBackup {
                vmid,
                kind: kind(row.text("subtype")),
                is_tiny,
                key: key_in(&row, "encrypted").into(),
                backup,
            }
        }))
    }
}

/// An encryption key, as a backup's row or a storage's definition names it.
fn key_in(row: &Value, name: &str) -> String {
    match row.text(name) {
        fingerprint if fingerprint.contains(':') => {
            format!("{fingerprint:.SHORT_FINGERPRINT$}").to_ascii_lowercase()
        }
        other if !other.is_empty() || row.flag(name) => "1".to_owned(),
        _ => String::new(),
    }
}

/// Whether a storage with the key `own` cannot decrypt a backup that was made with `used`.
fn lacks_key(own: &str, used: &str) -> bool {
    !used.is_empty() && (own.is_empty() || (own != "1" && used != "1" && own != used))
}

impl Archive {
    pub(crate) async fn read(
        pve: &Reader,
        rights: &Rights,
        guests: &[GuestRow],
        among: Among,
        deadline: Instant,
    ) -> Self {
        let mut archive = Self {
            rights: rights.clone(),
            among,
            nodes: Vec::new(),
            saved_elsewhere: HashSet::new(),
            newest: HashMap::new(),
            blind_spots: Vec::new(),
            server_failures: Vec::new(),
            is_filtered_by_guest: false,
        };
        let lists = async { tokio::try_join!(pve.model().storages(), pve.nodes()) };
        match pve.within(deadline, lists).await.unwrap_or_else(|| Err(Error::blocked(TOO_SLOW))) {
            Ok((definitions, nodes)) => {
                let mut storages = definitions.0.clone();
                storages.retain(|row| row.lists("content", "backup") && !row.flag("disable"));
                archive.fill_from_servers(pve, &mut storages, guests, deadline).await;
                archive.keep_visible(&mut storages);
                archive.fill(pve, &storages, &nodes, guests, deadline).await;
                archive.nodes = nodes;
            }
            Err(error) => archive.blind_spots.push(sentence("The list of storages", &error.message)),
        }
        archive
    }

    /// Asks the backup servers for what Proxmox VE would hide from the token. Takes the storages that they answer for
    /// out of the list.
    async fn fill_from_servers(
        &mut self,
        pve: &Reader,
        storages: &mut Vec<Value>,
        guests: &[GuestRow],
        deadline: Instant,
    ) {
        let rights = &self.rights;
        let may_back_up_all =
            || guests.iter().all(|row| rights.holds(&format!("/vms/{}", row.vmid()), "VM.Backup"));
        let hides = |row: &Value| {
            let holds = |name| rights.holds(&format!("/storage/{}", row.text("storage")), name);
            !(holds("Datastore.Allocate") || (holds("Datastore.AllocateSpace") && may_back_up_all()))
        };
        let hiding: Vec<Value> =
            storages.iter().filter(|row| row["type"] == "pbs" && hides(row)).cloned().collect();
        // A server that hangs must leave time for the other storages.
        let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 3;
        let only = if let [only] = guests { Some(&only.guest) } else { None };
        let reads: Vec<_> = (hiding.iter())
            .map(|storage| pve.within(deadline, pve.model().backups_from_server::<Listed>(storage, only)))
            .collect();
        let replies = join_all(reads).await;
        let guests: HashMap<Vmid, &GuestRow> = guests.iter().map(|row| (row.vmid(), row)).collect();
        for (storage, reply) in hiding.iter().zip(replies) {
            match reply.unwrap_or_else(|| Err(Error::blocked(TOO_SLOW))) {
                Ok(None) => {}
                Ok(Some(rows)) => {
                    self.add_all(rows, &guests, storage, None);
                    storages.retain(|row| row["storage"] != storage["storage"]);
                }
                Err(error) => {
                    let place = format!("The backup server of storage {}", storage.text("storage"));
                    self.server_failures.push(sentence(&place, &error.message));
                }
            }
        }
    }

    fn keep_visible(&mut self, storages: &mut Vec<Value>) {
        let rights = &self.rights;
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
        guests: &[GuestRow],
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
        let vmid = if let [only] = guests { Some(only.vmid()) } else { None };
        let filter = ContentFilter { content: Some("backup"), vmid };
        let reads: Vec<_> = copies
            .iter()
            .map(|(_, storage, hosts)| {
                pve.within(deadline, filter.read_all::<Listed>(pve, slice::from_ref(storage), hosts))
            })
            .collect();
        let replies = join_all(reads).await;
        let guests: HashMap<Vmid, &GuestRow> = guests.iter().map(|row| (row.vmid(), row)).collect();
        for ((place, storage, hosts), holdings) in copies.iter().zip(replies) {
            let node = hosts.first().filter(|_| !storage.flag("shared")).map(|node| &node.name);
            let listings = holdings.map_or(vec![Err(Error::blocked(TOO_SLOW))], |read| {
                read.into_iter().map(|holding| holding.volumes).collect()
            });
            for listing in listings {
                match listing {
                    Ok(rows) => self.add_all(rows, &guests, storage, node),
                    Err(error) => self.blind_spots.push(sentence(place, &error.message)),
                }
            }
        }
    }

    fn add_all(
        &mut self,
        rows: Vec<Listed>,
        guests: &HashMap<Vmid, &GuestRow>,
        storage: &Value,
        node: Option<&NodeName>,
    ) {
        let own_key = key_in(storage, "encryption-key");
        for listed in rows.into_iter().filter_map(|row| row.0) {
            if let Some(guest) = guests.get(&listed.vmid) {
                self.add(listed, guest, &own_key, node);
            }
        }
    }

    /// `node` has the storage that the backup is on, unless that is shared.
    fn add(&mut self, listed: ListedBackup, guest: &GuestRow, storage_key: &str, node: Option<&NodeName>) {
        let ListedBackup { vmid, kind, is_tiny, key, mut backup } = listed;
        if !self.among.includes(&backup) {
            return;
        }
        backup.node = node.cloned();
        let lacks_disk = is_tiny && guest.guest.kind == GuestKind::Qemu && guest.maxdisk > 0.0;
        backup.flaw = (backup.flaw)
            .or(lacks_key(storage_key, &key).then_some(Flaw::KeyMissing))
            .or(lacks_disk.then_some(Flaw::NoDisk));
        if node.is_some() {
            backup.notes = Box::default();
        }
        let is_of_guest = kind.is_none_or(|kind| kind == guest.guest.kind.api_name());
        if is_of_guest && backup.flaw.is_none() && node != Some(&guest.guest.node) {
            self.saved_elsewhere.insert(vmid);
        }
        let group = (vmid, kind, backup.flaw.is_some());
        if self.newest.get(&group).is_none_or(|known| known.time < backup.time) {
            self.newest.insert(group, backup);
        }
    }

    /// The guest's newest backup, either among those that have a flaw or among those that have none.
    pub(crate) fn newest(&self, row: &GuestRow, has_flaw: bool) -> Option<&Backup> {
        let groups = [Some(row.guest.kind.api_name()), None].map(|kind| (row.vmid(), kind, has_flaw));
        groups.iter().filter_map(|group| self.newest.get(group)).max_by_key(|backup| backup.time)
    }

    pub(crate) fn has_backup_elsewhere(&self, row: &GuestRow) -> bool {
        self.saved_elsewhere.contains(&row.vmid())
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
        let failures = self.server_failures.iter().filter(|_| !guests.is_empty());
        failures.chain(&self.blind_spots).cloned().chain(lack).collect()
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
