//! The reads behind "who uses this volume". Each is made once in a call, however many steps need it.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{
    engine::reader::Reader,
    error::{Error, Kind, Result},
    ids::{NodeName, StorageId, Vmid, Volid},
    pve::{
        Endpoint, Guest, GuestKind, Row, api, grant_advice,
        volumes::{Reference, Storages, references_in},
    },
};

/// As many as may be in flight to one node.
const READS_A_NODE: usize = 2;

#[derive(Default)]
pub(in crate::engine) struct VolumeReads {
    inventory: Memo<(), GuestList>,
    listings: Memo<(NodeName, StorageId), Vec<Value>>,
    configs: Memo<Vmid, Config>,
    snapshots: Memo<Vmid, Snapshots>,
    raw_settings: Memo<Vmid, Vec<Reference>>,
    /// Each request to a dead node takes up to half a minute to fail, so the first failure stands for the rest.
    dead_nodes: Mutex<BTreeMap<NodeName, Error>>,
}

pub(crate) struct GuestList {
    /// Each guest, with `vmid`, `lock`, `tags` and `pool` of its row in `/cluster/resources`.
    pub guests: BTreeMap<Vmid, (Guest, Value)>,
    /// If the token may not see every guest: what it lacks, and how to grant that.
    pub hidden: Option<String>,
    pub offline: Vec<NodeName>,
}

/// A guest's config with its pending changes.
pub(crate) struct Config {
    pub references: Vec<Reference>,
    /// The keys whose volumes are erased when the pending changes are applied.
    pub forced_deletions: Vec<String>,
    /// It was taken from a snapshot or rolled back to one. Nearly every guest that has snapshots was.
    pub has_parent: bool,
    /// Proxmox's own `protection` flag.
    pub has_protection: bool,
}

#[derive(Default)]
pub(crate) struct Snapshots {
    /// As Proxmox lists them, without its entry for the present.
    pub rows: Vec<Value>,
    references: Vec<Reference>,
}

/// How much to read of a guest. Each step beyond its config costs further requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Config,
    /// Its snapshots too, if its config shows that it has some.
    KnownSnapshots,
    /// Also its list of snapshots whatever the config shows, and a container's raw `lxc.*` settings.
    Everything,
}

impl Depth {
    /// For reading this many guests. [`Self::Everything`] more than doubles the requests, so it is for a few.
    pub(crate) fn among(guests: usize) -> Self {
        if guests <= 50 { Self::Everything } else { Self::KnownSnapshots }
    }
}

impl Reader {
    pub(crate) async fn guest_list(&self) -> Result<Arc<GuestList>> {
        let read = async {
            let (rows, nodes, held) =
                tokio::try_join!(self.guest_rows(), self.nodes(), self.privileges("/vms"))?;
            let offline: Vec<_> = nodes
                .into_iter()
                .filter(|node| node.row["status"] == "offline")
                .map(|node| node.name)
                .collect();
            for node in &offline {
                self.volume_reads.mark_dead(node.clone(), Error::blocked("its node is offline"));
            }
            let hidden = (held.get("VM.Audit") != Some(&true)).then(|| {
                let token = self.token_id();
                format!(
                    "The token {token} lacks VM.Audit on /vms. {}",
                    grant_advice(token, "/vms", "VM.Audit")
                )
            });
            let guests = rows.into_iter().filter_map(|row| {
                let kept: Value =
                    ["vmid", "lock", "tags", "pool"].into_iter().map(|key| (key, row[key].clone())).collect();
                Some((row.vmid()?, (Guest::from_row(&row)?, kept)))
            });
            Ok(GuestList { guests: guests.collect(), hidden, offline })
        };
        self.volume_reads.inventory.get((), read).await
    }

    pub(crate) async fn storages(&self) -> Result<Arc<Storages>> {
        self.model().storages().await
    }

    pub(in crate::engine) async fn replication_jobs(&self) -> Result<Arc<Vec<Value>>> {
        self.model().replication_jobs().await
    }

    /// The guest that Proxmox takes for the volume's owner, and with which it would destroy the volume.
    pub(crate) async fn owner_of(&self, volid: &Volid, node: &NodeName) -> Result<Option<Vmid>> {
        if volid.file_content().is_some() || self.storages().await?.name_gives_owner(volid) {
            return Ok(volid.owner());
        }
        let storage = volid.storage();
        let read = self.rows(api!["nodes", node, "storage", storage, "content"], &[]);
        let listing = self.volume_reads.listings.get((node.clone(), storage), read).await;
        match listing.map(|rows| rows.iter().find(|row| row["volid"] == **volid).map(Row::vmid)) {
            Ok(Some(listed)) => Ok(listed),
            _ if volid.owner().is_some() => Ok(volid.owner()),
            Ok(None) => Err(Error::blocked(format!("{volid} is not in the listing of its storage."))),
            Err(error) => Err(error),
        }
    }

    /// Whether the volume goes when the guest does, or might.
    pub(crate) async fn is_own_disk(&self, guest: &Guest, volid: &Volid) -> bool {
        volid.file_content().is_none()
            && self.owner_of(volid, &guest.node).await.map_or(true, |owner| owner == Some(guest.vmid))
    }

    /// What each guest refers to, by VMID. All nodes are read at once.
    pub(crate) async fn references_of_all<'a>(
        &self,
        guests: Vec<(&'a Guest, Depth)>,
    ) -> Vec<(&'a Guest, Result<Vec<Reference>>)> {
        let mut queues: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        for (guest, depth) in guests {
            let count = counts.entry(&guest.node).or_default();
            *count += 1;
            queues.entry((&guest.node, *count % READS_A_NODE)).or_default().push((guest, depth));
        }
        let mut readers = Vec::new();
        for queue in queues.into_values() {
            readers.push(async move {
                let mut found = Vec::new();
                for (guest, depth) in queue {
                    found.push((guest, self.references_of(guest, depth).await));
                }
                found
            });
        }
        let mut all: Vec<_> = join_all(readers).await.into_iter().flatten().collect();
        all.sort_by_key(|(guest, _)| guest.vmid);
        all
    }

    pub(crate) async fn references_of(&self, guest: &Guest, depth: Depth) -> Result<Vec<Reference>> {
        let mut references = self.config_of(guest).await?.references.clone();
        references.extend_from_slice(&self.snapshots_of(guest, depth).await?.references);
        if depth == Depth::Everything && guest.kind == GuestKind::Lxc {
            // The list of pending changes leaves them out.
            let read = async {
                let config = self.read_from(guest, guest.at(&["config"]), Value::is_object).await?;
                Ok(references_in([("lxc", &config["lxc"])], None))
            };
            references.extend_from_slice(&self.volume_reads.raw_settings.get(guest.vmid, read).await?);
        }
        Ok(references)
    }

    pub(crate) async fn config_of(&self, guest: &Guest) -> Result<Arc<Config>> {
        let read = async {
            let listed =
                self.read_from(guest, guest.at(&["pending"]), |rows| rows[0]["key"].is_string()).await?;
            let rows = || listed.as_array().into_iter().flatten();
            let column = |name: &'static str| rows().map(move |row| (row.text("key"), &row[name]));
            let forced = rows().filter(|row| row.integer("delete") == Some(2));
            Ok(Config {
                references: references_in(column("value").chain(column("pending")), None),
                forced_deletions: forced.map(|row| row.text("key").to_owned()).collect(),
                has_parent: rows().any(|row| row["key"] == "parent"),
                has_protection: rows().any(|row| row["key"] == "protection" && row.flag("value")),
            })
        };
        self.volume_reads.configs.get(guest.vmid, read).await
    }

    /// None, if `depth` does not go that far for this guest.
    pub(crate) async fn snapshots_of(&self, guest: &Guest, depth: Depth) -> Result<Arc<Snapshots>> {
        let has_parent = self.config_of(guest).await?.has_parent;
        if depth == Depth::Config || (depth == Depth::KnownSnapshots && !has_parent) {
            return Ok(Arc::default());
        }
        self.volume_reads.snapshots.get(guest.vmid, self.read_snapshots(guest)).await
    }

    async fn read_snapshots(&self, guest: &Guest) -> Result<Snapshots> {
        let listed =
            self.read_from(guest, guest.at(&["snapshot"]), |rows| rows[0]["name"].is_string()).await?;
        let mut rows = listed.as_array().cloned().unwrap_or_default();
        rows.retain(|row| row["name"] != "current");
        let mut references = Vec::new();
        for row in &rows {
            let name = row.text("name");
            let config =
                self.read_from(guest, guest.at(&["config"]).with("snapshot", name), Value::is_object).await?;
            let entries = config.as_object().into_iter().flatten();
            references.extend(references_in(entries.map(|(key, value)| (key.as_str(), value)), Some(name)));
        }
        Ok(Snapshots { rows, references })
    }

    /// An erase rests on what a reply lacks, so one that is not `as_expected` must not pass for an empty one.
    async fn read_from(
        &self,
        guest: &Guest,
        endpoint: Endpoint,
        as_expected: fn(&Value) -> bool,
    ) -> Result<Value> {
        if let Some(error) = self.volume_reads.why_dead(&guest.node) {
            return Err(error);
        }
        let path = endpoint.to_string();
        match self.get(endpoint).await {
            Ok(reply) if as_expected(&reply) => Ok(reply),
            Ok(_) => Err(Error::new(Kind::BadReply, format!("{path} did not answer as Proxmox does."))),
            Err(error) => {
                if matches!(error.kind, Kind::Unreachable | Kind::Http(595 | 596)) {
                    self.volume_reads.mark_dead(guest.node.clone(), error.clone());
                }
                Err(error)
            }
        }
    }
}

impl VolumeReads {
    fn mark_dead(&self, node: NodeName, why: Error) {
        self.dead_nodes.lock().insert(node, why);
    }

    fn why_dead(&self, node: &NodeName) -> Option<Error> {
        self.dead_nodes.lock().get(node).cloned()
    }
}

/// The result of one read for each key, failed ones included.
struct Memo<K, V>(Mutex<BTreeMap<K, Slot<V>>>);

type Slot<V> = Arc<OnceCell<Result<Arc<V>>>>;

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V> Memo<K, V> {
    async fn get(&self, key: K, read: impl Future<Output = Result<V>>) -> Result<Arc<V>> {
        let slot = self.0.lock().entry(key).or_default().clone();
        slot.get_or_init(|| async { read.await.map(Arc::new) }).await.clone()
    }
}
