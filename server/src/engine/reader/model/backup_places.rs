//! Which of a backup server's snapshots are this cluster's backups.
//!
//! A snapshot names its guest by id alone, and other clusters use the same ids. So it is this cluster's only if one of
//! the cluster's storages shows it: by the storage's server, datastore, namespace and login.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Model;
use crate::{
    error::{Error, Kind, Result},
    pbs::{BackupServer, Snapshot},
    pve::{Guest, Row},
};

const DEFAULT_PORT: i64 = 8007;

/// Where a storage of type `pbs` keeps its backups.
pub(crate) struct BackupPlace {
    pub storage: String,
    pub server: BackupServer,
    pub datastore: String,
    pub namespace: String,
    /// The user or token with which Proxmox VE logs in.
    login: String,
}

impl BackupPlace {
    pub(crate) fn is(&self, server: &BackupServer, datastore: &str, namespace: &str) -> bool {
        self.server.name == server.name && self.datastore == datastore && self.namespace == namespace
    }

    /// A user owns what its tokens own.
    fn owns(&self, snapshot: &Snapshot) -> bool {
        *snapshot.owner == *self.login || snapshot.owner.split('!').next() == Some(self.login.as_str())
    }
}

impl Model<'_> {
    /// Of a row of `/storage`. `None` unless the storage lies on one of the client's backup servers.
    pub(crate) async fn backup_place(self, storage: &Value) -> Result<Option<BackupPlace>> {
        if storage["type"] != "pbs" {
            return Ok(None);
        }
        Ok(self.server_of(storage).await?.map(|server| BackupPlace {
            storage: storage.text("storage").to_owned(),
            server,
            datastore: storage.text("datastore").to_owned(),
            namespace: storage.text("namespace").trim_matches('/').to_owned(),
            login: storage["username"].as_str().unwrap_or("root@pam").to_owned(),
        }))
    }

    /// The nodes often reach a server by another name or network than we do. Its fingerprint then tells.
    async fn server_of(self, storage: &Value) -> Result<Option<BackupServer>> {
        let host = bare_host(storage.text("server"));
        let port = storage.integer("port").unwrap_or(DEFAULT_PORT);
        let is_address = |url: &url::Url| {
            url.host_str().is_some_and(|own| bare_host(own) == host)
                && url.port_or_known_default().map(i64::from) == Some(port)
        };
        let servers = self.reader.backup_servers();
        let fingerprint = storage["fingerprint"].as_str();
        // On a node, `localhost` is another machine than it may be here.
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let by_address = servers.iter().find(|server| server.urls.iter().any(is_address));
        let Some(fingerprint) = fingerprint.filter(|_| by_address.is_none() || is_loopback) else {
            return Ok(by_address.cloned());
        };
        let mut failure = None;
        for server in by_address.into_iter().chain(&servers) {
            match self.pbs(server).has_fingerprint(fingerprint).await {
                Ok(true) => return Ok(Some(server.clone())),
                Ok(false) => {}
                // A token for datastores alone may not read the fingerprint, so only the address can tell.
                Err(error) if error.kind == Kind::Http(403) && by_address.is_some() => {
                    return Ok(by_address.cloned());
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    /// Those of the place's `snapshots` that its storage shows. A login with Datastore.Backup alone sees only its own,
    /// and Proxmox VE cannot restore the others.
    pub(crate) async fn shown_by<'s>(
        self,
        place: &BackupPlace,
        snapshots: &'s [Snapshot],
    ) -> Result<Vec<&'s Snapshot>> {
        let of_guests = || snapshots.iter().filter(|snapshot| snapshot.guest().is_some());
        let owns_all = of_guests().all(|snapshot| place.owns(snapshot));
        let pbs = self.pbs(&place.server);
        let sees_all =
            owns_all || pbs.shows_everything_to(&place.login, &place.datastore, &place.namespace).await?;
        Ok(of_guests().filter(|snapshot| sees_all || place.owns(snapshot)).collect())
    }

    /// What Proxmox VE would list on this storage, read from its backup server instead: all backups, or `only` those
    /// of one guest. `None` if the client has no backup server, or if the storage is of another type.
    pub(crate) async fn backups_from_server<T: DeserializeOwned>(
        self,
        storage: &Value,
        only: Option<&Guest>,
    ) -> Result<Option<Vec<T>>> {
        if storage["type"] != "pbs" || self.reader.backup_servers().is_empty() {
            return Ok(None);
        }
        let Some(place) = self.backup_place(storage).await? else {
            return Err(Error::blocked(format!(
                "Its server {} is none of the configured backup servers, by address or by fingerprint.",
                storage.text("server")
            )));
        };
        let snapshots = self.pbs(&place.server).snapshots(&place.datastore, &place.namespace, only).await?;
        let mut rows = Vec::new();
        for snapshot in self.shown_by(&place, &snapshots).await? {
            // There can be a hundred thousand, and other calls share this thread.
            tokio::task::coop::consume_budget().await;
            let row = snapshot.as_volume(&place.storage).map(serde_json::from_value::<T>).transpose();
            rows.extend(row.map_err(|cause| Error::new(Kind::Internal, cause.to_string()))?);
        }
        Ok(Some(rows))
    }
}

/// A host without the brackets of an IPv6 address or the dot that may end a name, and in one spelling.
fn bare_host(host: &str) -> String {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.');
    host.parse().map_or_else(|_| host.to_ascii_lowercase(), |ip: std::net::IpAddr| ip.to_string())
}
