//! One call's view of a cluster. Each part is read when it is first needed, and then remembered.
//!
//! A part is a `Result`: it is either known, or unknown with a reason. A reply that is null, or that has another shape
//! than Proxmox gives it, is unknown too, and never passes for an empty list. Everything is forgotten when the call
//! writes, and before each look of a wait.

mod backup_places;
mod backup_server;
mod configs;
mod content;
mod fan_out;
mod former_ids;
mod hidden;
mod hideouts;
mod inventory;
mod memory;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Reader;
use crate::{
    engine::cluster::{Cluster, http::Answer},
    error::{Cause, Error, Kind, Result},
    ids::Vmid,
    pve::{Endpoint, Held, Rights, Row, api, grant_advice, sort_rows, volumes::Storages},
};
pub(crate) use backup_places::BackupPlace;
pub(crate) use backup_server::Datastores;
pub(crate) use content::{ContentFilter, Holding};
pub(crate) use fan_out::OnNode;
pub(super) use hidden::hidden_by_acl;
pub(super) use hideouts::Hideout;
pub(crate) use inventory::{GuestRow, Guests, Inventory, Load, Node};
pub(super) use memory::Memory;

#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    reader: &'a Reader,
    cluster: &'a Cluster,
    is_fresh: bool,
}

pub(crate) struct Version {
    pub major: Option<u32>,
    /// Unix time by Proxmox's clock.
    pub now: i64,
}

impl Reader {
    pub(crate) fn model(&self) -> Model<'_> {
        self.model_of(&self.context.cluster)
    }

    pub(in crate::engine) fn model_of<'a>(&'a self, cluster: &'a Cluster) -> Model<'a> {
        Model { reader: self, cluster, is_fresh: false }
    }
}

impl Model<'_> {
    /// A view that reads each part anew, and remembers nothing.
    pub(crate) fn fresh(self) -> Self {
        Self { is_fresh: true, ..self }
    }

    fn is_own_cluster(self) -> bool {
        self.cluster.name == self.reader.context.cluster.name
    }

    async fn answer<T: DeserializeOwned>(self, endpoint: Endpoint) -> Result<Answer<T>> {
        self.reader.answer_from(self.cluster, endpoint).await
    }

    /// Reads a list, sorted by `keys`, and does not remember it.
    pub(crate) async fn read_list(self, endpoint: Endpoint, keys: &[&str]) -> Result<Vec<Value>> {
        match self.answer(endpoint.clone()).await?.data {
            Value::Array(mut rows) if rows.iter().all(Value::is_object) => {
                sort_rows(&mut rows, keys);
                Ok(rows)
            }
            _ => Err(odd_reply(&endpoint)),
        }
    }

    /// Reads one thing, such as a config or a status, and does not remember it.
    pub(crate) async fn read_object(self, endpoint: Endpoint) -> Result<Value> {
        let reply: Value = self.answer(endpoint.clone()).await?.data;
        if reply.is_object() { Ok(reply) } else { Err(odd_reply(&endpoint)) }
    }

    /// Any list, sorted by `id`. The parts below that stay JSON are such lists.
    pub(crate) async fn list(self, endpoint: Endpoint) -> Result<Arc<Vec<Value>>> {
        self.part(key_of(&endpoint), self.read_list(endpoint, &["id"])).await
    }

    pub(crate) async fn backup_jobs(self) -> Result<Arc<Vec<Value>>> {
        self.list(api!["cluster", "backup"]).await
    }

    pub(crate) async fn replication_jobs(self) -> Result<Arc<Vec<Value>>> {
        self.list(api!["cluster", "replication"]).await
    }

    /// Without `Sys.Audit` on `/access`, it has only the paths whose permissions the token may change.
    pub(crate) async fn acl(self) -> Result<Arc<Vec<Value>>> {
        self.list(api!["access", "acl"]).await
    }

    /// The definitions of the storages that the token can see.
    pub(crate) async fn storages(self) -> Result<Arc<Storages>> {
        self.part("", async { self.read_list(api!["storage"], &["storage"]).await.map(Storages) }).await
    }

    /// Whether [`Self::storages`] has them all.
    pub(super) async fn sees_all_storages(self) -> Result<bool> {
        let held = self.privileges("/storage").await?;
        Ok(["Datastore.Audit", "Datastore.AllocateSpace"].iter().any(|name| held.get(*name) == Some(&true)))
    }

    pub(crate) async fn version(self) -> Result<Arc<Version>> {
        let read = async {
            let Answer { data, date, .. } = self.answer::<Value>(api!["version"]).await?;
            Ok(Version {
                major: data.text("version").split('.').next().and_then(|major| major.parse().ok()),
                now: unix_time(date),
            })
        };
        self.part("", read).await
    }

    /// What the token holds everywhere, for a call that asks about many paths.
    pub(crate) async fn rights(self) -> Result<Arc<Rights>> {
        self.part("", self.read_rights()).await
    }

    async fn read_rights(self) -> Result<Rights> {
        let (answer, acl) = tokio::try_join!(
            self.answer::<HashMap<String, Held>>(api!["access", "permissions"]),
            self.acl()
        )?;
        let mut by_path = answer.data;
        // Proxmox leaves out a path on which the token holds nothing, which would then seem to inherit.
        for entry in acl.iter() {
            by_path.entry(entry.text("path").to_owned()).or_default();
        }
        Ok(Rights::new(self.token_id(), by_path))
    }

    /// What the token holds on one ACL path, each privilege with whether it propagates.
    pub(crate) async fn privileges(self, path: &str) -> Result<Arc<BTreeMap<String, bool>>> {
        let read = async {
            let by_path = self.read_object(api!["access", "permissions"].with("path", path)).await?;
            let held = &by_path[path];
            let names = held.as_object().into_iter().flatten().map(|(name, _)| name);
            Ok(names.map(|name| (name.clone(), held.flag(name))).collect::<BTreeMap<_, _>>())
        };
        self.part(path, read).await
    }

    /// Says that the token lacks a privilege, and how to grant it.
    pub(crate) fn lack(self, path: &str, privilege: &str) -> String {
        let token = self.token_id();
        format!("The token {token} lacks {privilege} on {path}. {}", grant_advice(token, path, privilege))
    }

    /// Whether no guest has this id, not even one that the token cannot see. It is asked anew each time.
    pub(crate) async fn is_vmid_free(self, vmid: Vmid) -> Result<bool> {
        match self.answer::<Value>(api!["cluster", "nextid"].with("vmid", vmid)).await {
            Ok(answer) if answer.data.to_string().trim_matches('"') == vmid.to_string() => Ok(true),
            Ok(_) => Err(Error::new(
                Kind::BadReply,
                format!("/cluster/nextid did not say whether {vmid} is free."),
            )),
            Err(error) if error.is(Cause::IdTaken) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl<'a> Model<'a> {
    fn token_id(self) -> &'a str {
        &self.cluster.api.connection().token_id
    }
}

/// The time of a reply by its sender's clock, or else by ours.
fn unix_time(date: Option<SystemTime>) -> i64 {
    let since_epoch = date.unwrap_or_else(SystemTime::now).duration_since(UNIX_EPOCH);
    since_epoch.map_or(0, |since| since.as_secs() as i64)
}

fn key_of(endpoint: &Endpoint) -> String {
    let target = endpoint.backup_server().map_or("", |name| name);
    format!("{target}{endpoint}?{}", endpoint.encoded_params())
}

fn odd_reply(endpoint: &Endpoint) -> Error {
    Error::new(Kind::BadReply, format!("{endpoint} did not answer as Proxmox does."))
}
