//! Joins the backup server to PVE's storages, by server, datastore and namespace.

use std::net::SocketAddr;

use super::names::{Namespace, Snapshot};
use super::{Access, Fields};
use crate::error::{ApiError, ApiResult};
use crate::state::Cluster;
use crate::state::storage::Storage;
use crate::state::volumes::{SHARED, Volid, Volume};

impl Cluster {
    /// The namespace of the backup server that a storage leads to.
    pub(crate) fn namespace_of(&self, storage: &Storage) -> Option<Namespace> {
        let is_ours =
            storage.is_backup_server() && storage.options.text("server") == Some(self.pbs.server.as_str());
        let store = storage.options.text("datastore").filter(|_| is_ours && storage.shared)?;
        Some(Namespace::new(store, storage.options.text("namespace").unwrap_or_default()))
    }

    /// Refuses what the datastore behind a storage refuses.
    pub(crate) fn check_datastore_of(&self, id: &str, access: Access) -> ApiResult<()> {
        let Some((name, _)) = self.pbs.datastores.iter().find(|(_, store)| store.storages.contains_key(id))
        else {
            return Ok(());
        };
        self.pbs.open(name, access).map(drop).map_err(|error| ApiError::failed(format!("{id}: {error}")))
    }

    /// The ids of the storages whose volumes are snapshots of this namespace.
    pub(super) fn storages_of<'a>(&'a self, ns: &Namespace) -> Vec<&'a String> {
        let storages = self.pbs.datastores.get(&ns.store).into_iter().flat_map(|store| &store.storages);
        storages.filter(|(_, name)| **name == ns.name).map(|(id, _)| id).collect()
    }

    /// The volume id that a snapshot has or would get. PVE shows only the backups of guests.
    pub(crate) fn volid_of(&self, snapshot: &Snapshot) -> Option<String> {
        let storages = self.storages_of(&snapshot.group.ns);
        let volids: Vec<_> = storages.iter().map(|id| format!("{id}:backup/{snapshot}")).collect();
        let existing = volids.iter().find(|volid| self.volumes.get(SHARED, volid).is_some());
        existing.or(volids.first()).filter(|volid| Volid(volid).backup().is_some()).cloned()
    }

    /// The fingerprint of the key that a snapshot is encrypted with: its own, or else its PVE storage's.
    pub(crate) fn key_of<'a>(&'a self, snapshot: &Snapshot, volume: &'a Volume) -> Option<&'a str> {
        let of_storage =
            || self.storage.get(Volid(&self.volid_of(snapshot)?).storage())?.options.text("encryption-key");
        volume.encrypted.as_deref().or_else(of_storage)
    }

    /// Notes which storages show which namespaces, and makes the snapshots that they show their volumes.
    pub(crate) fn join_pbs_storages(&mut self) {
        let leads = |(id, storage): (&String, &Storage)| Some((id.clone(), self.namespace_of(storage)?));
        let joined: Vec<_> = self.storage.iter().filter_map(leads).collect();
        for (name, store) in &mut self.pbs.datastores {
            // The backups outlive a storage that is deleted.
            store.storages.retain(|id, _| {
                !self.storage.contains_key(id) && self.volumes.on(SHARED, id).next().is_some()
            });
            let own = joined.iter().filter(|(_, ns)| ns.store == *name);
            store.storages.extend(own.map(|(id, ns)| (id.clone(), ns.name.clone())));
        }
        let shown = self.pbs.datastores.iter().filter(|(_, store)| !store.storages.is_empty());
        let snapshots = shown.flat_map(|(name, store)| {
            store.snapshots.keys().filter_map(move |path| Snapshot::parse(name, path))
        });
        let moves: Vec<_> =
            snapshots.filter_map(|snapshot| Some((self.volid_of(&snapshot)?, snapshot))).collect();
        for (volid, snapshot) in moves {
            let store = self.pbs.datastores.get_mut(snapshot.store());
            if let Some(volume) = store.and_then(|store| store.snapshots.remove(&snapshot.path())) {
                self.volumes.untracked().entry(SHARED.to_owned()).or_default().insert(volid, volume);
            }
        }
    }

    /// Makes all that names the backup server name its listener, as a real storage names the real server.
    pub(crate) fn move_pbs_to(&mut self, address: SocketAddr, fingerprint: &str) {
        let host = address.ip().to_string();
        let old = std::mem::replace(&mut self.pbs.server, host.clone());
        for storage in self.storage.values_mut() {
            if storage.is_backup_server() && storage.options.text("server") == Some(old.as_str()) {
                storage.options.set("server", &host);
                storage.options.set("port", address.port());
                storage.options.set("fingerprint", fingerprint.to_lowercase());
            }
        }
        for remote in self.pbs.config.get_mut("remote").into_iter().flat_map(|remotes| remotes.values_mut()) {
            if remote.given("host") == old {
                remote.set("host", host.as_str());
            }
        }
    }
}
