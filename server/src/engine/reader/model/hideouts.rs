//! On which nodes hidden guests may be. Proxmox does not say where a guest lives that the token cannot see, but a
//! guest whose disks are all on one node's own storages can only be on that node.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::{
    ContentFilter, Model,
    hidden::{Sight, hidden_by_acl},
};
use crate::{
    error::Result,
    ids::{NodeName, Vmid},
    pve::Row,
};

/// A place where a guest may be that the token cannot see.
pub(crate) struct Hideout {
    /// `None` stands for any node.
    pub node: Option<NodeName>,
    pub reason: String,
}

/// Where the disks of guests lie: on a node's own storage, or with `None` on a shared one.
#[derive(Default)]
struct DiskPlaces {
    by_owner: BTreeMap<Vmid, BTreeSet<Option<NodeName>>>,
    /// The places whose disks could not all be listed, each with why.
    unlisted: BTreeMap<Option<NodeName>, String>,
}

/// The owner of a listed volume, if that is a disk.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct DiskOwner(Option<Vmid>);

impl From<Value> for DiskOwner {
    fn from(row: Value) -> Self {
        Self(row.vmid().filter(|_| matches!(row.text("content"), "images" | "rootdir")))
    }
}

impl Model<'_> {
    /// With `needs_proof`, a token that cannot read the ACL has to show by other means that nothing is hidden from it.
    pub(crate) async fn hideouts(self, needs_proof: bool) -> Result<Vec<Hideout>> {
        let hidden = self.hidden_guests().await?;
        let why_more = match &hidden.sight {
            Sight::Partial(reason) => return Ok(vec![Hideout { node: None, reason: reason.clone() }]),
            Sight::ClosedPool(reason) => Some(reason),
            Sight::Unchecked(reason) if needs_proof => Some(reason),
            Sight::Unchecked(_) | Sight::Whole => None,
        };
        if why_more.is_none() && hidden.vmids.is_empty() {
            return Ok(Vec::new());
        }
        let (places, guests) = tokio::try_join!(self.part("", self.read_disk_places()), self.guests())?;
        let mut vmids: BTreeSet<Vmid> = hidden.vmids.iter().copied().collect();
        if why_more.is_some() {
            let unseen: BTreeSet<Vmid> =
                places.by_owner.keys().copied().filter(|vmid| guests.with_id(*vmid).is_none()).collect();
            vmids.extend(self.taken_among(&unseen).await?);
        }
        let anywhere = BTreeSet::from([None]);
        let mut by_place: BTreeMap<Option<NodeName>, Vec<Vmid>> = BTreeMap::new();
        for vmid in vmids {
            for place in places.by_owner.get(&vmid).unwrap_or(&anywhere) {
                by_place.entry(place.clone()).or_default().push(vmid);
            }
        }
        let known = by_place.into_iter().map(|(node, vmids)| Hideout { node, reason: hidden_by_acl(&vmids) });
        let cause = why_more.cloned().unwrap_or_else(|| hidden_by_acl(&hidden.vmids));
        let unlisted = places
            .unlisted
            .iter()
            .map(|(node, why)| Hideout { node: node.clone(), reason: format!("{why} {cause}") });
        Ok(known.chain(unlisted).collect())
    }

    async fn read_disk_places(self) -> Result<DiskPlaces> {
        let (storages, nodes) = tokio::try_join!(self.storages(), self.nodes())?;
        let mut definitions = storages.0.clone();
        definitions.retain(|row| {
            !row.flag("disable") && (row.lists("content", "images") || row.lists("content", "rootdir"))
        });
        let mut places = DiskPlaces::default();
        // With less than Datastore.Allocate, a listing leaves out the disks of the very guests that are sought.
        let mut lists_all = self.sees_all_storages().await?;
        for row in &definitions {
            let path = format!("/storage/{}", row.text("storage"));
            lists_all = lists_all && self.privileges(&path).await?.contains_key("Datastore.Allocate");
        }
        if !lists_all {
            let why =
                "Without Datastore.Allocate on every storage, hidden guests cannot be found by their disks.";
            places.unlisted.insert(None, why.to_owned());
            return Ok(places);
        }
        for holding in self.holdings::<DiskOwner>(ContentFilter::default(), &definitions, &nodes).await {
            let place = holding.node.clone().filter(|_| !holding.shared);
            match &holding.volumes {
                Ok(disks) => {
                    for owner in disks.iter().filter_map(|disk| disk.0) {
                        places.by_owner.entry(owner).or_default().insert(place.clone());
                    }
                }
                Err(error) => {
                    let trouble = error.message.trim_end_matches('.');
                    let why = format!(
                        "{} may hold a hidden guest's disks, and could not be read: {trouble}.",
                        holding.place()
                    );
                    places.unlisted.insert(place, why);
                }
            }
        }
        Ok(places)
    }
}
