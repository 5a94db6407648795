//! What storages hold, across the cluster: each node's own copy of a local storage, and a shared one once.

use futures::future::join_all;
use serde::de::DeserializeOwned;

use super::prelude::*;
use crate::{engine::Node, pve::AttachedVolume};

/// A dead storage is slow to fail on every node, so only this many are asked for a shared one.
const MOST_ATTEMPTS: usize = 3;

/// A storage's row in `/storage`; null if the token sees none. Asking for that one alone takes `Datastore.Allocate`.
pub(crate) async fn definition_of(pve: &Reader, storage: &StorageId) -> Result<Value> {
    Ok(pve
        .rows(api!["storage"], &[])
        .await?
        .into_iter()
        .find(|row| row["storage"] == **storage)
        .unwrap_or_default())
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

/// The content of one copy of a storage.
pub(crate) struct Holding<T> {
    pub storage: StorageId,
    /// Where it was read. `None` for a shared storage none of whose nodes is online.
    pub node: Option<NodeName>,
    pub shared: bool,
    pub volumes: Result<Vec<T>>,
}

impl<T> Holding<T> {
    pub(crate) fn place(&self) -> String {
        match &self.node {
            Some(node) if !self.shared => format!("Storage {} on {node}", self.storage),
            _ => format!("Storage {}", self.storage),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ContentFilter<'a> {
    pub content: Option<&'a str>,
    pub vmid: Option<Vmid>,
}

impl ContentFilter<'_> {
    pub(crate) async fn read<T: DeserializeOwned>(
        self,
        pve: &Reader,
        node: &NodeName,
        storage: &StorageId,
    ) -> Result<Vec<T>> {
        let endpoint = api!["nodes", node, "storage", storage, "content"];
        let endpoint = endpoint.with("content", self.content).with("vmid", self.vmid);
        Ok(pve.answer::<Option<_>>(endpoint).await?.data.unwrap_or_default())
    }

    /// Reads the storages that these rows of `/storage` define, all at once.
    pub(crate) async fn read_all<T: DeserializeOwned>(
        self,
        pve: &Reader,
        definitions: &[Value],
        nodes: &[Node],
    ) -> Vec<Holding<T>> {
        let mut reads = Vec::new();
        for (index, definition) in definitions.iter().enumerate() {
            let Ok(storage) = definition.text("storage").parse::<StorageId>() else { continue };
            let has_it =
                |node: &&Node| definition["nodes"].is_null() || definition.lists("nodes", &node.name);
            let mut hosts: Vec<_> = nodes.iter().filter(has_it).collect();
            if !definition.flag("shared") {
                reads.extend(
                    hosts.into_iter().map(|node| self.read_copy(pve, storage.clone(), false, vec![node])),
                );
            } else if !hosts.is_empty() {
                hosts.retain(|node| node.online);
                // Large listings are slow, so they go to different nodes.
                let first = index.checked_rem(hosts.len()).unwrap_or_default();
                hosts.rotate_left(first);
                reads.push(self.read_copy(pve, storage, true, hosts));
            }
        }
        join_all(reads).await
    }

    async fn read_copy<T: DeserializeOwned>(
        self,
        pve: &Reader,
        storage: StorageId,
        shared: bool,
        hosts: Vec<&Node>,
    ) -> Holding<T> {
        let offline = if shared { "every node that has it is offline" } else { "the node is offline" };
        let node = hosts.first().map(|node| node.name.clone());
        let mut holding = Holding { storage, node, shared, volumes: Err(Error::blocked(offline)) };
        for host in hosts.into_iter().filter(|node| node.online).take(MOST_ATTEMPTS) {
            holding.node = Some(host.name.clone());
            holding.volumes = self.read(pve, &host.name, &holding.storage).await;
            if holding.volumes.is_ok() {
                break;
            }
        }
        holding
    }
}
