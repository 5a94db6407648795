//! The Proxmox Backup Server beside the cluster: its data and its rules.

pub(crate) mod access;
mod gc;
pub(crate) mod jobs;
pub(crate) mod names;
pub(crate) mod prune;
pub(crate) mod snapshots;
mod storages;
pub(crate) mod sync;
pub(crate) mod tasks;
pub(crate) mod verify;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::access::{Acl, Login};
use super::tasks::Task;
use super::values::{Props, Size, Time};
use super::volumes::Volume;
use crate::error::{ApiError, ApiResult};

/// Settings under PBS's own keys, with the JSON types that its API gives them.
pub type Table = serde_json::Map<String, Value>;

/// The keys of `config`. Each is also a path under `/config`.
pub(crate) const CONFIG_FILES: [&str; 11] = [
    "access/openid",
    "metrics/influxdb-http",
    "metrics/influxdb-udp",
    "notifications/endpoints/gotify",
    "notifications/endpoints/smtp",
    "notifications/endpoints/webhook",
    "prune",
    "remote",
    "s3",
    "sync",
    "verify",
];

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct BackupServer {
    /// The `server` by which PVE's storages name it. It is empty if the cluster has no backup server.
    pub server: String,
    /// Its host name, which its task ids hold.
    pub node: String,
    pub node_config: Table,
    pub login: Login,
    pub users: BTreeMap<String, User>,
    pub acl: Acl,
    pub datastores: BTreeMap<String, Datastore>,
    /// By config file, then by id. A job's entry also holds how its last run went.
    pub config: BTreeMap<String, BTreeMap<String, Table>>,
    /// By UPID.
    pub tasks: BTreeMap<String, Task>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct User {
    /// By name. A token's `secret` follows from its id unless it is given.
    #[serde(default)]
    pub tokens: BTreeMap<String, Table>,
    #[serde(flatten)]
    pub settings: Table,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Datastore {
    pub config: Table,
    /// That of its PVE storage unless given.
    pub total: Option<Size>,
    /// The sum of its snapshots and its garbage unless given.
    pub used: Option<Size>,
    /// By how much its history has grown each day.
    pub daily_growth: Option<Size>,
    /// In place of `daily_growth`: the shares in use, half an hour apart and ending now.
    pub history: Option<Vec<f64>>,
    /// Its chunks cannot be opened, as when its disk is not mounted.
    pub broken: bool,
    /// All but the root namespace.
    pub namespaces: BTreeSet<String>,
    /// By path, such as `ns/lab/vm/100`. A group that has snapshots exists without being listed.
    pub groups: BTreeMap<String, GroupSettings>,
    /// The folders of types, such as `ns/lab/vm`, that removed groups have left behind.
    pub type_folders: BTreeSet<String>,
    /// By path. Those that a PVE storage shows are kept as that storage's volumes instead.
    pub snapshots: BTreeMap<String, Volume>,
    /// The figures of the last garbage collection, and how its last run went.
    pub gc: Table,
    /// What removed snapshots have left for the garbage collection.
    pub garbage: Vec<Garbage>,
    /// The PVE storages whose volumes are its snapshots, each with its namespace. The emulator fills this in.
    pub storages: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupSettings {
    /// The user of its PVE storage, or `root@pam`, unless given.
    pub owner: Option<String>,
    pub notes: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Garbage {
    pub size: Size,
    pub last_used: Time,
}

/// What a request wants of a datastore, which decides whether its maintenance mode allows that.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) const ENOENT: &str = "ENOENT: No such file or directory";
pub(crate) const NO_FILE: &str = "No such file or directory (os error 2)";

/// 400, which PBS uses for nearly everything.
pub(crate) fn refusal(message: impl Into<String>) -> ApiError {
    ApiError::new(400, message)
}

/// Returns a 400 with the formatted message unless the condition holds.
macro_rules! demand {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::state::pbs::refusal(format!($($message)+)));
        }
    };
}
pub(crate) use demand;

impl BackupServer {
    pub fn is_absent(&self) -> bool {
        self.server.is_empty()
    }

    pub(crate) fn datastore(&self, name: &str) -> ApiResult<&Datastore> {
        self.datastores.get(name).ok_or_else(|| refusal(format!("no such datastore '{name}'")))
    }

    pub(crate) fn datastore_mut(&mut self, name: &str) -> ApiResult<&mut Datastore> {
        self.datastores.get_mut(name).ok_or_else(|| refusal(format!("no such datastore '{name}'")))
    }

    /// The datastore, if its maintenance mode and its disk allow this access.
    pub(crate) fn open(&self, name: &str, access: Access) -> ApiResult<&Datastore> {
        let store = self.datastore(name)?;
        let mode = Props::parse(store.config.given("maintenance-mode"), "type");
        let message = mode.text("message").unwrap_or_default().trim_matches('"');
        let message = percent_encoding::percent_decode_str(message).decode_utf8_lossy();
        let obstacle = match mode.text("type") {
            Some("delete") => Some("datastore is being deleted".to_owned()),
            Some("unmount") => Some("datastore is being unmounted".to_owned()),
            Some("offline") => Some(format!("offline maintenance mode: {message}")),
            Some("s3-refresh") => Some(format!("S3 refresh maintenance mode: {message}")),
            Some("read-only") if access == Access::Write => {
                Some(format!("read-only maintenance mode: {message}"))
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return Err(refusal(format!("datastore '{name}' is unavailable: {obstacle}")));
        }
        demand!(!store.broken, "unable to open chunk store at \"{}/.chunks\" - {NO_FILE}", self.folder(name));
        Ok(store)
    }

    /// Where a datastore lies on the server's disk.
    pub(crate) fn folder(&self, name: &str) -> String {
        let path = self.datastores.get(name).and_then(|store| store.config.text("path"));
        path.map_or_else(|| format!("/mnt/datastore/{name}"), String::from)
    }

    /// The entries of one config file, by id.
    pub(crate) fn entries(&self, file: &str) -> impl Iterator<Item = (&String, &Table)> + use<'_> {
        self.config.get(file).into_iter().flatten()
    }

    pub(crate) fn entry(&self, file: &str, id: &str) -> Option<&Table> {
        self.config.get(file)?.get(id)
    }
}

/// Typed reads of a [`Table`].
pub(crate) trait Fields {
    fn text(&self, key: &str) -> Option<&str>;
    /// The text, which is empty if there is none.
    fn given(&self, key: &str) -> &str;
    fn texts(&self, key: &str) -> Vec<&str>;
    fn number(&self, key: &str) -> Option<i64>;
    fn time(&self, key: &str) -> Option<Time>;
    fn flag_or(&self, key: &str, default: bool) -> bool;
    fn flag(&self, key: &str) -> bool;
    fn set(&mut self, key: &str, value: impl Into<Value>);
}

impl Fields for Table {
    fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    fn given(&self, key: &str) -> &str {
        self.text(key).unwrap_or_default()
    }

    fn texts(&self, key: &str) -> Vec<&str> {
        self.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str).collect()
    }

    fn number(&self, key: &str) -> Option<i64> {
        self.get(key)?.as_i64()
    }

    fn time(&self, key: &str) -> Option<Time> {
        self.number(key).map(Time)
    }

    fn flag_or(&self, key: &str, default: bool) -> bool {
        self.get(key).and_then(Value::as_bool).unwrap_or(default)
    }

    fn flag(&self, key: &str) -> bool {
        self.flag_or(key, false)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.insert(key.to_owned(), value.into());
    }
}
