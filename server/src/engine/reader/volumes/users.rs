//! Who uses a volume. Proxmox keeps no record of it but the guests' configs, and asks nobody before it erases one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::reads::{Depth, GuestList};
use crate::{
    engine::reader::Reader,
    error::{Error, Result},
    ids::{NodeName, Vmid, Volid},
    pve::{
        Guest, Row,
        volumes::{Location, Reference, Storages},
    },
};

/// One copy of a volume.
#[derive(Clone, Debug)]
pub(crate) struct Volume {
    pub volid: Volid,
    /// Where it is seen from. `None` stands for every node.
    pub node: Option<NodeName>,
    /// The guest through whose config the request gets at it, if it does.
    pub through: Option<Vmid>,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// By the storage's own account. That guest need not use the volume, or exist.
    pub owner: Option<Vmid>,
    /// The owner's first.
    pub uses: Vec<Use>,
    /// Why `uses` may be incomplete.
    pub doubts: Vec<SearchGap>,
}

pub(crate) struct Use {
    pub guest: Guest,
    pub how: UseKind,
}

pub(crate) enum UseKind {
    Refers(Reference),
    /// The volume is the copy that this replication job keeps.
    Replica(String),
    /// The owner is locked: an operation may have made the volume, and not yet written it into the config.
    Locked(Error),
}

#[derive(Clone)]
pub(crate) enum SearchGap {
    /// Holds what the token lacks, and how to grant it.
    HiddenGuests(String),
    /// The configs of these guests, all of one node, could not be read.
    Unread(Vec<Vmid>, String),
    Failed(String),
}

impl fmt::Display for SearchGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::HiddenGuests(reason) | Self::Unread(_, reason) | Self::Failed(reason)) = self;
        f.write_str(reason)
    }
}

impl Reader {
    /// Who uses each of the volumes: by id or by host path, in a config, a pending change or a snapshot. It reads
    /// every guest on the nodes that reach one of them, once in a call.
    pub(crate) async fn users_of(&self, volumes: &[Volume]) -> Vec<Usage> {
        if volumes.is_empty() {
            return Vec::new();
        }
        self.search(volumes).await.unwrap_or_else(|error| {
            let failed = |volume: &Volume| Usage {
                owner: volume.volid.owner(),
                uses: Vec::new(),
                doubts: vec![SearchGap::Failed(error.message.clone())],
            };
            volumes.iter().map(failed).collect()
        })
    }

    async fn search(&self, volumes: &[Volume]) -> Result<Vec<Usage>> {
        let (inventory, storages) = tokio::try_join!(self.guest_list(), self.storages())?;
        let nodes: BTreeSet<_> = inventory.guests.values().map(|(guest, _)| &guest.node).collect();
        let reaches: Vec<_> =
            volumes.iter().map(|volume| nodes_reaching(volume, &nodes, &storages)).collect();
        let all_reached = reaches.iter().flatten().copied().collect();
        let found = self.read_guests(volumes, all_reached, &inventory).await;
        let index = Index::new(&found);
        let mut usages = Vec::new();
        for (volume, reach) in volumes.iter().zip(&reaches) {
            let mut usage = index.usage(&volume.volid, reach, &storages);
            usage.doubts.extend(inventory.hidden.clone().map(SearchGap::HiddenGuests));
            if let Err(error) = self.add_owner(&mut usage, volume, reach, &inventory).await {
                usage.doubts.push(SearchGap::Failed(error.message));
            }
            let owner = usage.owner;
            usage.uses.sort_by_key(|one| Some(one.guest.vmid) != owner);
            usages.push(usage);
        }
        Ok(usages)
    }

    /// An owner that does not seem to name its disk is read to the end, since most often its snapshot still does.
    async fn read_guests<'a>(
        &self,
        volumes: &[Volume],
        nodes: Nodes<'_>,
        inventory: &'a GuestList,
    ) -> Vec<(&'a Guest, Result<Vec<Reference>>)> {
        let guests: Vec<_> = inventory
            .guests
            .values()
            .map(|(guest, _)| guest)
            .filter(|guest| nodes.contains(&guest.node))
            .collect();
        let depth = Depth::among(guests.len());
        let wanted = guests.iter().map(|guest| (*guest, depth)).collect();
        let mut found = self.references_of_all(wanted).await;
        for volume in volumes {
            let owner = found.binary_search_by_key(&volume.volid.owner(), |(guest, _)| Some(guest.vmid));
            let Some((guest, references)) = owner.ok().and_then(|at| found.get_mut(at)) else { continue };
            if references.iter().flatten().all(|reference| reference.volid() != Some(&volume.volid)) {
                *references = self.references_of(guest, Depth::Everything).await;
            }
        }
        found
    }

    /// An owner can use a volume that its config does not name.
    async fn add_owner(
        &self,
        usage: &mut Usage,
        volume: &Volume,
        reach: &Nodes<'_>,
        inventory: &GuestList,
    ) -> Result<()> {
        usage.owner = match &volume.node {
            Some(node) => self.owner_of(&volume.volid, node).await?,
            None => volume.volid.owner(),
        };
        let owner = usage.owner.filter(|owner| Some(*owner) != volume.through);
        let Some((guest, row)) = owner.and_then(|owner| inventory.guests.get(&owner)) else { return Ok(()) };
        let mut how = guest.lock_in(row, &[]).map(UseKind::Locked);
        if let Some(node) = volume.node.as_ref().filter(|_| how.is_none() && !reach.contains(&guest.node)) {
            let (jobs, vmid) = (self.replication_jobs().await?, i64::from(guest.vmid.number()));
            let job = jobs.iter().find(|job| job.integer("guest") == Some(vmid) && job["target"] == **node);
            how = job.map(|job| UseKind::Replica(job.text("id").to_owned()));
        }
        usage.uses.extend(how.map(|how| Use { guest: guest.clone(), how }));
        Ok(())
    }
}

type Nodes<'a> = BTreeSet<&'a NodeName>;

/// A guest whose config names the volume is evidence that its storage is marked rightly: Proxmox moves and migrates
/// that guest's disks by the mark.
fn nodes_reaching<'a>(volume: &Volume, nodes: &Nodes<'a>, storages: &Storages) -> Nodes<'a> {
    let is_everywhere =
        volume.node.is_none() || storages.is_one_copy(&volume.volid, volume.through.is_none());
    let reaches = |node: &&NodeName| {
        volume.node.as_ref() == Some(*node) || (is_everywhere && storages.is_defined_on(&volume.volid, node))
    };
    nodes.iter().copied().filter(reaches).collect()
}

/// The references of many guests, arranged so that thousands of volumes can be looked up.
#[derive(Default)]
struct Index<'a> {
    by_file_name: BTreeMap<&'a str, Vec<(&'a Guest, &'a Reference)>>,
    by_host_path: Vec<(&'a Guest, &'a Reference)>,
    unread: BTreeMap<&'a NodeName, (Vec<Vmid>, String)>,
}

impl<'a> Index<'a> {
    fn new(found: &'a [(&'a Guest, Result<Vec<Reference>>)]) -> Self {
        let mut index = Self::default();
        for (guest, references) in found {
            for reference in references.iter().flatten() {
                match reference.volid() {
                    Some(volid) => {
                        index.by_file_name.entry(volid.file_name()).or_default().push((*guest, reference))
                    }
                    None => index.by_host_path.push((*guest, reference)),
                }
            }
            if let Err(error) = references {
                let first = || (Vec::new(), format!("The config of {guest} could not be read: {error}"));
                index.unread.entry(&guest.node).or_insert_with(first).0.push(guest.vmid);
            }
        }
        index
    }

    fn usage(&self, volid: &Volid, reach: &Nodes<'_>, storages: &Storages) -> Usage {
        let candidates =
            self.by_file_name.get(volid.file_name()).into_iter().flatten().chain(&self.by_host_path);
        let uses = candidates
            .filter(|(guest, _)| reach.contains(&guest.node))
            .filter(|(_, reference)| match &reference.to {
                Location::Volume(other) => storages.is_same_volume(volid, other),
                Location::HostPath(path) => storages.is_path_into(path, volid),
            })
            .map(|(guest, reference)| Use {
                guest: (*guest).clone(),
                how: UseKind::Refers((*reference).clone()),
            });
        let unread = self.unread.iter().filter(|(node, _)| reach.contains(**node));
        let doubts = unread.map(|(_, (vmids, reason))| SearchGap::Unread(vmids.clone(), reason.clone()));
        Usage { owner: None, uses: uses.collect(), doubts: doubts.collect() }
    }
}
