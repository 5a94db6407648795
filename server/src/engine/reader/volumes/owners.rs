//! Whose volume Proxmox takes a volume to be.

use std::collections::HashMap;

use crate::{
    engine::reader::model::Model,
    error::{Error, Result},
    ids::{NodeName, StorageId, Vmid, Volid},
    pve::{Guest, Row, api},
};

/// The owner that a storage's listing gives each of its volumes.
struct ListedOwners(HashMap<String, Option<Vmid>>);

impl Model<'_> {
    /// The guest with which Proxmox would destroy the volume.
    pub(super) async fn owner_of(self, volid: &Volid, node: &NodeName) -> Result<Option<Vmid>> {
        if volid.file_content().is_some() || self.storages().await?.name_gives_owner(volid) {
            return Ok(volid.owner());
        }
        let storage = volid.storage();
        let listing = self.part(format!("{node}/{storage}"), self.read_owners(node, &storage)).await;
        match listing.map(|owners| owners.0.get(&**volid).copied()) {
            Ok(Some(listed)) => Ok(listed),
            _ if volid.owner().is_some() => Ok(volid.owner()),
            Ok(None) => Err(Error::blocked(format!("{volid} is not in the listing of its storage."))),
            Err(error) => Err(error),
        }
    }

    /// Whether the volume goes when the guest does, or might.
    pub(crate) async fn is_own_disk(self, guest: &Guest, volid: &Volid) -> bool {
        volid.file_content().is_none()
            && self.owner_of(volid, &guest.node).await.map_or(true, |owner| owner == Some(guest.vmid))
    }

    async fn read_owners(self, node: &NodeName, storage: &StorageId) -> Result<ListedOwners> {
        let rows = self.read_list(api!["nodes", node, "storage", storage, "content"], &[]).await?;
        Ok(ListedOwners(rows.iter().map(|row| (row.text("volid").to_owned(), row.vmid())).collect()))
    }
}
