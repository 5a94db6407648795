//! Storage definitions, and what each can do on a node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::guest::Vmid;
use super::pbs::Access;
use super::values::{Props, Size, split_list};
use super::volumes::{SHARED, Volid, Volume};
use crate::error::{ApiError, ApiResult, ensure};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// The plugin: `dir`, `lvmthin`, `zfspool`, `nfs`, `pbs`, ...
    #[serde(rename = "type")]
    pub plugin: String,
    /// Content types, separated by commas.
    pub content: String,
    pub shared: bool,
    pub disable: bool,
    /// The nodes that have it; all when empty.
    pub nodes: Vec<String>,
    /// Configured, but not reachable.
    pub offline: bool,
    pub total: Option<Size>,
    /// The sum of its volumes unless given. A given figure then moves with them.
    pub used: Option<Size>,
    /// By how much its history has grown each day.
    pub daily_growth: Option<Size>,
    /// Where a node differs from the above.
    pub on: BTreeMap<String, NodeShare>,
    /// The rest of its config, such as `path` or `prune-backups`.
    pub options: Props,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeShare {
    pub offline: bool,
    pub total: Option<Size>,
    pub used: Option<Size>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub total: u64,
    pub used: u64,
}

impl Usage {
    pub fn available(self) -> u64 {
        self.total.saturating_sub(self.used)
    }
}

impl Storage {
    pub fn holds(&self, content: &str) -> bool {
        split_list(&self.content).any(|held| held == content)
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.nodes.is_empty() || self.nodes.iter().any(|name| name == node)
    }

    pub fn is_enabled_on(&self, node: &str) -> bool {
        !self.disable && self.is_on(node)
    }

    pub fn is_active_on(&self, node: &str) -> bool {
        self.is_enabled_on(node) && !self.offline && !self.on.get(node).is_some_and(|share| share.offline)
    }

    /// Whether its volumes are files in folders, and not block devices or datasets.
    pub fn is_file_based(&self) -> bool {
        matches!(self.plugin.as_str(), "dir" | "nfs" | "cifs" | "cephfs" | "glusterfs" | "btrfs")
    }

    pub fn is_backup_server(&self) -> bool {
        self.plugin == "pbs"
    }

    /// Refuses a name that this type of storage cannot have given to a volume.
    pub fn check_name(&self, volid: Volid) -> ApiResult<()> {
        let volid = volid.inside_appliance().map_or(volid, |(appliance, _)| Volid(appliance));
        let (name, is_file) = (volid.name(), volid.folder().is_some());
        let (valid, what) = match self.plugin.as_str() {
            "pbs" => (volid.backup_time().is_some() && volid.format().starts_with("pbs-"), "PBS"),
            _ if self.is_file_based() && is_file => {
                (name.split('/').skip(1).eq([volid.file_name()]), "directory")
            }
            _ if self.is_file_based() => (volid.owner().is_some() && name.contains('/'), "directory"),
            "iscsi" => (name.splitn(4, '.').count() == 4 && !name.contains('/'), "iscsi"),
            "zfspool" => (!is_file && volid.owner().is_some(), "zfs"),
            "rbd" => (!is_file && volid.owner().is_some(), "rbd"),
            _ => (!is_file && volid.owner().is_some(), "lvm"),
        };
        ensure!(valid, "unable to parse {what} volume name '{name}'");
        Ok(())
    }

    /// Where a node finds the volume.
    pub fn path_of(&self, volid: Volid) -> String {
        let (file, option) = (volid.file_name(), |key| self.options.text(key).unwrap_or_default());
        match self.plugin.as_str() {
            "pbs" => {
                format!(
                    "pbs://{}@{}:{}/{}",
                    option("username"),
                    option("server"),
                    option("datastore"),
                    volid.name()
                )
            }
            "lvm" | "lvmthin" => format!("/dev/{}/{file}", option("vgname")),
            "zfspool" if volid.format() == "subvol" => match option("mountpoint") {
                "" => format!("/{}/{file}", option("pool")),
                mountpoint => format!("{mountpoint}/{file}"),
            },
            "zfspool" => format!("/dev/zvol/{}/{file}", option("pool")),
            "rbd" => match option("namespace") {
                "" => format!("rbd:{}/{file}", option("pool")),
                namespace => format!("rbd:{}/{namespace}/{file}", option("pool")),
            },
            "iscsi" => format!("/dev/disk/by-id/{}", file.splitn(4, '.').last().unwrap_or_default()),
            _ => match volid.folder() {
                Some(content) => format!("{}/{file}", self.folder(volid.storage(), content)),
                None => {
                    let owner = volid.owner().unwrap_or_default();
                    format!("{}/{owner}/{file}", self.folder(volid.storage(), "images"))
                }
            },
        }
    }

    /// The folder of the file storage `id`, or where its share is mounted.
    pub(super) fn root(&self, id: &str) -> String {
        self.options.text("path").map_or(format!("/mnt/pve/{id}"), |path| path.trim_end_matches('/').into())
    }

    /// Where the file storage `id` keeps one type of content.
    pub(crate) fn folder(&self, id: &str, content: &str) -> String {
        let mut overrides = split_list(self.options.text("content-dirs").unwrap_or_default());
        let usual = match content {
            "backup" => "dump",
            "iso" => "template/iso",
            "vztmpl" => "template/cache",
            other => other,
        };
        let chosen = overrides.find_map(|entry| entry.strip_prefix(content)?.strip_prefix('='));
        format!("{}/{}", self.root(id), chosen.unwrap_or(usual).trim_matches('/'))
    }
}

impl Cluster {
    pub fn storage_config(&self, id: &str) -> ApiResult<&Storage> {
        self.storage.get(id).ok_or_else(|| ApiError::failed(format!("storage '{id}' does not exist")))
    }

    /// The storage, if `node` can use it now.
    pub fn active_storage(&self, node: &str, id: &str) -> ApiResult<&Storage> {
        let storage = self.storage_config(id)?;
        ensure!(!storage.disable, "storage '{id}' is disabled");
        ensure!(storage.is_on(node), "storage '{id}' is not available on node '{node}'");
        ensure!(storage.is_active_on(node), "storage '{id}' is not online");
        self.check_datastore_of(id, Access::Read)?;
        Ok(storage)
    }

    /// The volume, if `node` can reach it now.
    pub fn existing_volume(&self, node: &str, volid: &str) -> ApiResult<&Volume> {
        self.active_storage(node, Volid(volid).storage())?;
        let stored = self.stored_id(node, volid);
        let volume = stored.and_then(|stored| self.volumes.get(self.place(node, &stored), &stored));
        volume.ok_or_else(|| ApiError::failed(format!("volume '{volid}' does not exist")))
    }

    /// Whether `who` may read a volume. `vmid` is the guest that the request is about, whose own volumes pass.
    pub fn check_volume_access(&self, who: &str, volid: &str, vmid: Option<Vmid>) -> ApiResult<()> {
        ensure!(
            volid.contains(':') && !volid.starts_with('/'),
            "Only root can pass arbitrary filesystem paths."
        );
        let volid = Volid(volid);
        self.storage_config(volid.storage())?.check_name(volid)?;
        let path = format!("/storage/{}", volid.storage());
        if self.allows(who, &path, "Datastore.Allocate") {
            return Ok(());
        }
        let (on_storage, owner, on_guest) = match (volid.folder(), volid.owner()) {
            (Some("iso" | "vztmpl" | "import"), _) => {
                return self.require(who, &path, "Datastore.AllocateSpace|Datastore.Audit");
            }
            (_, Some(owner)) if Some(owner) == vmid => return Ok(()),
            (Some("backup"), Some(owner)) => ("Datastore.AllocateSpace", owner, "VM.Backup"),
            (None, Some(owner)) => ("Datastore.Audit", owner, "VM.Config.Disk"),
            _ => return Err(ApiError::failed(format!("missing privileges to access {}", volid.0))),
        };
        self.require(who, &path, on_storage)?;
        self.require(who, &format!("/vms/{owner}"), on_guest)
    }

    pub fn is_shared(&self, storage_or_volid: &str) -> bool {
        let id = storage_or_volid.split(':').next().unwrap_or_default();
        self.storage.get(id).is_some_and(|storage| storage.shared)
    }

    /// Under which key of `volumes` the storage's content lies, as seen from `node`.
    pub fn place<'a>(&self, node: &'a str, storage_or_volid: &str) -> &'a str {
        if self.is_shared(storage_or_volid) { SHARED } else { node }
    }

    pub fn usage(&self, node: &str, id: &str) -> Usage {
        let Some(storage) = self.storage.get(id) else { return Usage::default() };
        let share = storage.on.get(node);
        let total = share.and_then(|share| share.total).or(storage.total).unwrap_or(Size::gib(1024)).0;
        let of_volumes = || {
            let volumes = self.volumes.on(self.place(node, id), id);
            Size(volumes.fold(0, |sum, (_, volume)| volume.size.0.saturating_add(sum)))
        };
        let used = share.and_then(|share| share.used).or(storage.used).unwrap_or_else(of_volumes).0;
        Usage { total, used: used.min(total) }
    }
}
