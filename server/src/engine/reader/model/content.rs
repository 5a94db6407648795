//! What storages hold, across the cluster: each node's own copy of a local storage, and a shared one once.
//!
//! A listing can have hundreds of thousands of rows, so it is not remembered, and each caller chooses the type `T`
//! that keeps only what it needs of a row.

use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Model, Node, odd_reply};
use crate::{
    engine::reader::Reader,
    error::{Error, Result},
    ids::{NodeName, StorageId, Vmid},
    pve::{Row, api},
};

/// A dead storage is slow to fail on every node, so only this many are asked for a shared one.
const MOST_ATTEMPTS: usize = 3;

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
        pve.model().content(self, node, storage).await
    }

    /// Reads the storages that these rows of `/storage` define, all at once.
    pub(crate) async fn read_all<T: DeserializeOwned>(
        self,
        pve: &Reader,
        definitions: &[Value],
        nodes: &[Node],
    ) -> Vec<Holding<T>> {
        pve.model().holdings(self, definitions, nodes).await
    }
}

impl Model<'_> {
    async fn content<T: DeserializeOwned>(
        self,
        filter: ContentFilter<'_>,
        node: &NodeName,
        storage: &StorageId,
    ) -> Result<Vec<T>> {
        let endpoint = api!["nodes", node, "storage", storage, "content"];
        let filtered = endpoint.clone().with("content", filter.content).with("vmid", filter.vmid);
        self.answer::<Option<_>>(filtered).await?.data.ok_or_else(|| odd_reply(&endpoint))
    }

    pub(super) async fn holdings<T: DeserializeOwned>(
        self,
        filter: ContentFilter<'_>,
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
                for node in hosts {
                    reads.push(self.holding(filter, storage.clone(), false, vec![node]));
                }
            } else if !hosts.is_empty() {
                hosts.retain(|node| node.online);
                // Large listings are slow, so they go to different nodes.
                let first = index.checked_rem(hosts.len()).unwrap_or_default();
                hosts.rotate_left(first);
                // A node that has stopped reporting often hangs on a storage.
                hosts.sort_by_key(|node| node.row["status"] != "online");
                reads.push(self.holding(filter, storage, true, hosts));
            }
        }
        join_all(reads).await
    }

    async fn holding<T: DeserializeOwned>(
        self,
        filter: ContentFilter<'_>,
        storage: StorageId,
        shared: bool,
        mut hosts: Vec<&Node>,
    ) -> Holding<T> {
        let offline = if shared { "every node that has it is offline" } else { "the node is offline" };
        let node = hosts.first().map(|node| node.name.clone());
        let mut holding = Holding { storage, node, shared, volumes: Err(Error::blocked(offline)) };
        hosts.retain(|node| node.online);
        for host in hosts.into_iter().take(MOST_ATTEMPTS) {
            holding.node = Some(host.name.clone());
            holding.volumes = self.content(filter, &host.name, &holding.storage).await;
            if holding.volumes.is_ok() {
                break;
            }
        }
        holding
    }
}
