//! A storage's definition, and the sizes of its volumes.

use futures::future::join_all;

use super::{ContentFilter, prelude::*};
use crate::pve::AttachedVolume;

/// A storage's row in `/storage`; null if the token sees none. Asking for that one alone takes `Datastore.Allocate`.
pub(crate) async fn definition_of(pve: &Reader, storage: &StorageId) -> Result<Value> {
    Ok(pve.model().storages().await?.definition(storage).cloned().unwrap_or_default())
}

/// The volumes in words, each with its size. A config holds none for an unused disk or a saved state, so the
/// storage is asked; if it does not say, the call goes on without.
pub(crate) async fn with_sizes(pve: &Reader, guest: &Guest, volumes: Vec<AttachedVolume>) -> Vec<String> {
    let describe = |volume: AttachedVolume| async move {
        if volume.options.get("size").is_some() {
            return volume.to_string();
        }
        let filter = ContentFilter { content: None, vmid: volume.volid.owner() };
        let rows = filter.read::<Value>(pve, &guest.node, &volume.volid.storage()).await.unwrap_or_default();
        let bytes = rows.iter().find(|row| row["volid"] == *volume.volid).and_then(|row| row.integer("size"));
        match bytes {
            Some(bytes) if bytes % (1 << 30) == 0 => {
                format!("volume {} ({}, {}G)", volume.volid, volume.key, bytes >> 30)
            }
            Some(bytes) => format!("volume {} ({}, {}M)", volume.volid, volume.key, (bytes >> 20).max(1)),
            None => volume.to_string(),
        }
    };
    join_all(volumes.into_iter().map(describe)).await
}
