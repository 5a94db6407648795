//! The parts of the model that come from a backup server.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Model, key_of, odd_reply, unix_time};
use crate::{
    engine::cluster::http::Answer,
    error::{Error, Result},
    pbs::{BackupServer, DATASTORE_AUDIT, Datastore, Job, JobKind, Rights, Snapshot, acl_path},
    pve::{Guest, Row, api},
};

/// One call's view of one backup server.
#[derive(Clone, Copy)]
pub(crate) struct BackupServerModel<'a> {
    model: Model<'a>,
    server: &'a BackupServer,
}

pub(crate) struct Datastores {
    /// In the order of their names. [`Rights::hides_datastores`] tells whether there may be more.
    pub rows: Vec<Datastore>,
    /// Unix time by the server's clock.
    pub now: i64,
}

/// The fingerprint of the certificate that the server itself has, which a proxy in front of it may not show.
struct Fingerprint(String);

impl<'a> Model<'a> {
    pub(crate) fn pbs(self, server: &'a BackupServer) -> BackupServerModel<'a> {
        BackupServerModel { model: self, server }
    }
}

impl BackupServerModel<'_> {
    fn key(self, part: &str) -> String {
        format!("backup server {} {part}", self.server.name)
    }

    pub(crate) async fn rights(self) -> Result<Arc<Rights>> {
        let read = async {
            let (held, acl) = tokio::try_join!(
                self.model.answer::<BTreeMap<String, Value>>(self.server.at(api!["access", "permissions"])),
                self.model.read_list(self.server.at(api!["access", "acl"]), &[])
            )?;
            Ok(Rights::new(self.server.clone(), held.data, &acl))
        };
        self.model.part(self.key(""), read).await
    }

    pub(crate) async fn datastores(self) -> Result<Arc<Datastores>> {
        let read = async {
            let (listed, Answer { data: usage, date, .. }) = tokio::try_join!(
                self.model.read_list(self.server.at(api!["admin", "datastore"]), &["store"]),
                self.model.answer::<Vec<Value>>(self.server.at(api!["status", "datastore-usage"]))
            )?;
            let now = unix_time(date);
            let datastore = |row: &Value| {
                let usage = usage.iter().find(|usage| usage["store"] == row["store"]);
                Datastore::new(row, usage.unwrap_or(&Value::Null), now)
            };
            Ok(Datastores { rows: listed.iter().map(datastore).collect(), now })
        };
        self.model.part(self.key(""), read).await
    }

    /// The list of garbage collections leaves out the datastores that cannot be read.
    pub(crate) async fn jobs(self, kind: JobKind) -> Result<Arc<Vec<Job>>> {
        // Without this parameter the server leaves out the jobs that push.
        let direction = (kind == JobKind::Sync).then_some("all");
        let list = self.server.at(api!["admin", kind.word()]).with("sync-direction", direction);
        let read = async {
            let rows = self.model.read_list(list, &["id", "store"]).await?;
            Ok(rows.into_iter().map(|row| Job { kind, row }).collect::<Vec<_>>())
        };
        self.model.part(self.key(kind.word()), read).await
    }

    /// In order. The root namespace has the empty name.
    pub(crate) async fn namespaces(self, datastore: &str) -> Result<Arc<Vec<String>>> {
        let list = self.server.at(api!["admin", "datastore", datastore, "namespace"]);
        let read = async {
            let rows = self.model.read_list(list, &[]).await?;
            let mut names: Vec<String> = rows.iter().map(|row| row.text("ns").to_owned()).collect();
            names.sort();
            Ok(names)
        };
        self.model.part(self.key(datastore), read).await
    }

    /// All snapshots of one namespace, or `only` those of one guest, by group and then from the oldest to the newest.
    pub(crate) async fn snapshots(
        self,
        datastore: &str,
        namespace: &str,
        only: Option<&Guest>,
    ) -> Result<Arc<Vec<Snapshot>>> {
        let list = self.server.at(api!["admin", "datastore", datastore, "snapshots"]);
        let list = list
            .with("ns", Some(namespace).filter(|name| !name.is_empty()))
            .with("backup-type", only.map(|guest| guest.kind.pick("vm", "ct")))
            .with("backup-id", only.map(|guest| guest.vmid));
        let read = async {
            // A token with Datastore.Backup alone would get the snapshots that it owns, and no word of the others.
            if let Some(lack) = self.rights().await?.lack(&acl_path(datastore, namespace), DATASTORE_AUDIT) {
                return Err(Error::blocked(lack));
            }
            let listed = self.model.answer::<Option<Vec<Snapshot>>>(list.clone()).await?.data;
            let mut snapshots = listed.ok_or_else(|| odd_reply(&list))?;
            snapshots.sort_unstable_by(|a, b| (&a.group, a.time).cmp(&(&b.group, b.time)));
            snapshots.shrink_to_fit();
            Ok(snapshots)
        };
        self.model.part(self.key(&key_of(&list)), read).await
    }

    pub(super) async fn has_fingerprint(self, fingerprint: &str) -> Result<bool> {
        if self.server.pins.iter().any(|pin| pin.eq_ignore_ascii_case(fingerprint)) {
            return Ok(true);
        }
        let status = self.server.at(api!["nodes", "localhost", "status"]);
        let read = async {
            let reply = self.model.read_object(status.clone()).await?;
            let own = reply["info"]["fingerprint"].as_str().ok_or_else(|| odd_reply(&status))?;
            Ok(Fingerprint(own.to_owned()))
        };
        Ok(self.model.part(self.key(""), read).await?.0.eq_ignore_ascii_case(fingerprint))
    }

    /// Whether this user or token sees the snapshots of other owners in a namespace.
    pub(super) async fn shows_everything_to(
        self,
        login: &str,
        datastore: &str,
        namespace: &str,
    ) -> Result<bool> {
        let path = acl_path(datastore, namespace);
        let question =
            self.server.at(api!["access", "permissions"]).with("auth-id", login).with("path", &path);
        Ok(self.model.read_object(question).await?[&path].get(DATASTORE_AUDIT).is_some())
    }
}
