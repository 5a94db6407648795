//! Who uses a volume. Proxmox keeps no record of it but the guests' configs, and asks nobody before it erases one.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use serde_json::json;
use tokio::task::coop::consume_budget;

use super::index::{Index, Nodes};
use crate::{
    engine::reader::model::{Guests, Hideout, Model, hidden_by_acl},
    error::{Error, Result},
    ids::{NodeName, Vmid, Volid},
    pve::{
        Guest, PropertyString, Row, api,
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
    /// An erase takes proof that nobody uses the volume. For anything else it is enough that no sign suggests a user.
    pub is_erased: bool,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// By the storage's own account. That guest need not use the volume, or exist.
    pub owner: Option<Vmid>,
    /// The owner's first.
    pub uses: Vec<Use>,
    /// Why `uses` may be incomplete.
    pub gaps: Vec<SearchGap>,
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
    /// The token cannot see everything that might use the volume.
    Hidden(String),
    /// The volume's own guest exists, and the token cannot see it.
    HiddenOwner(String),
    /// The configs of these guests, all of one node, could not be read.
    Unread(Arc<[Vmid]>, String),
    Failed(String),
}

impl fmt::Display for SearchGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Hidden(reason)
        | Self::HiddenOwner(reason)
        | Self::Unread(_, reason)
        | Self::Failed(reason)) = self;
        f.write_str(reason)
    }
}

impl Model<'_> {
    /// Who uses each of the volumes: by id or by host path, in a config, a pending change or a snapshot. It reads
    /// every guest on the nodes that reach one of them, once in a call.
    pub(crate) async fn users_of(self, volumes: &[Volume]) -> Vec<Usage> {
        if volumes.is_empty() {
            return Vec::new();
        }
        Box::pin(self.search(volumes)).await.unwrap_or_else(|error| {
            let failed = |volume: &Volume| Usage {
                owner: volume.volid.owner(),
                uses: Vec::new(),
                gaps: vec![SearchGap::Failed(error.message.clone())],
            };
            volumes.iter().map(failed).collect()
        })
    }

    async fn search(self, volumes: &[Volume]) -> Result<Vec<Usage>> {
        let is_any_erased = volumes.iter().any(|volume| volume.is_erased);
        let (guests, nodes, storages, hideouts, hideouts_for_erasing) = tokio::try_join!(
            self.guests(),
            self.nodes(),
            self.storages(),
            self.hideouts(false),
            self.hideouts(is_any_erased)
        )?;
        let all_nodes: Nodes =
            nodes.iter().map(|node| &node.name).chain(guests.iter().map(|row| &row.guest.node)).collect();
        let reaches = reaches_of(volumes, &all_nodes, &storages);
        let reached: Nodes = reaches.iter().flat_map(|reach| reach.iter().copied()).collect();
        let to_read: Vec<&Guest> =
            guests.iter().map(|row| &row.guest).filter(|guest| reached.contains(&guest.node)).collect();
        let found = self.each(to_read).read(|guest| self.references_with_folders(guest)).await;
        let index = Index::new(&found);
        let mut usages = Vec::new();
        for (volume, reach) in volumes.iter().zip(&reaches) {
            consume_budget().await;
            let mut usage = index.usage(volume, reach, &storages);
            let hideouts = if volume.is_erased { &hideouts_for_erasing } else { &hideouts };
            usage.gaps.extend(hidden_within(reach, hideouts));
            if let Err(error) = self.add_owner(&mut usage, volume, reach, &guests).await {
                usage.gaps.push(SearchGap::Failed(error.message));
            }
            let owner = usage.owner;
            usage.uses.sort_by_key(|one| Some(one.guest.vmid) != owner);
            usages.push(usage);
        }
        self.add_hidden_owners(&mut usages, &guests).await?;
        Ok(usages)
    }

    /// A guest's references, with the folder of each directory mapping where that can be found out.
    async fn references_with_folders(self, guest: &Guest) -> Result<Vec<Reference>> {
        let mut references = self.references(guest).await?;
        for reference in &mut references {
            let Location::Mapping(name) = &reference.to else { continue };
            if let Some(path) = self.folder_of_mapping(name, &guest.node).await {
                reference.to = Location::HostPath(path);
            }
        }
        Ok(references)
    }

    async fn folder_of_mapping(self, name: &str, node: &NodeName) -> Option<String> {
        let mappings = self.list(api!["cluster", "mapping", "dir"]).await.ok()?;
        let entries = mappings.iter().find(|mapping| mapping["id"] == name)?["map"].as_array()?;
        let entries: Vec<_> =
            entries.iter().filter_map(|entry| entry.as_str().map(PropertyString::parse)).collect();
        // A guest does not start on a node that its mapping leaves out, but it may be moved back to another.
        let entry = entries.iter().find(|entry| entry.get("node") == Some(&**node)).or(entries.first())?;
        entry.get("path").map(str::to_owned)
    }

    /// An owner can use a volume that its config does not name.
    async fn add_owner(
        self,
        usage: &mut Usage,
        volume: &Volume,
        reach: &Nodes<'_>,
        guests: &Guests,
    ) -> Result<()> {
        usage.owner = match &volume.node {
            Some(node) => self.owner_of(&volume.volid, node).await?,
            None => volume.volid.owner(),
        };
        let owner = usage.owner.filter(|owner| Some(*owner) != volume.through);
        let Some(row) = owner.and_then(|owner| guests.with_id(owner)) else { return Ok(()) };
        let guest = &row.guest;
        let mut how = guest.lock_in(&json!({ "lock": row.lock }), &[]).map(UseKind::Locked);
        if let Some(node) = volume.node.as_ref().filter(|_| how.is_none() && !reach.contains(&guest.node)) {
            let jobs = self.part("", self.read_replica_jobs()).await?;
            how = jobs
                .0
                .get(&(i64::from(guest.vmid.number()), node.to_string()))
                .cloned()
                .map(UseKind::Replica);
        }
        usage.uses.extend(how.map(|how| Use { guest: guest.clone(), how }));
        Ok(())
    }

    async fn read_replica_jobs(self) -> Result<ReplicaJobs> {
        let jobs = self.replication_jobs().await?;
        let entries = jobs.iter().filter_map(|job| {
            Some(((job.integer("guest")?, job.text("target").to_owned()), job.text("id").to_owned()))
        });
        Ok(ReplicaJobs(entries.collect()))
    }

    /// An owner that is not in the list of guests is gone only if Proxmox says that its id is free.
    async fn add_hidden_owners(self, usages: &mut [Usage], guests: &Guests) -> Result<()> {
        let unseen: BTreeSet<Vmid> = usages
            .iter()
            .filter_map(|usage| usage.owner)
            .filter(|owner| guests.with_id(*owner).is_none())
            .collect();
        let hidden = self.taken_among(&unseen).await?;
        for usage in usages {
            if let Some(owner) = usage.owner.filter(|owner| hidden.binary_search(owner).is_ok()) {
                usage.gaps.push(SearchGap::HiddenOwner(hidden_by_acl(&[owner])));
            }
        }
        Ok(())
    }
}

/// The id of each replication job, by its guest and its target.
struct ReplicaJobs(HashMap<(i64, String), String>);

fn hidden_within(reach: &Nodes<'_>, hideouts: &[Hideout]) -> Option<SearchGap> {
    let hideout =
        hideouts.iter().find(|hideout| hideout.node.as_ref().is_none_or(|node| reach.contains(node)))?;
    Some(SearchGap::Hidden(hideout.reason.clone()))
}

/// For each volume, the nodes whose guests can use it. That is worked out once for all volumes that lie alike.
fn reaches_of<'a>(volumes: &[Volume], nodes: &Nodes<'a>, storages: &Storages) -> Vec<Arc<Nodes<'a>>> {
    let mut known = HashMap::new();
    let reach_of = |volume: &Volume| {
        let storage = volume.volid.split(':').next().map(str::to_owned);
        let key = (storage, volume.volid.file_content(), volume.node.clone(), volume.through.is_none());
        Arc::clone(known.entry(key).or_insert_with(|| Arc::new(nodes_reaching(volume, nodes, storages))))
    };
    volumes.iter().map(reach_of).collect()
}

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
