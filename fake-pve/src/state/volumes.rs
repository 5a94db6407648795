//! Disks, backups and files on storages. Every way to remove one is here, and says whether data is lost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::guest::{Kind, Vmid};
use super::values::{Props, Size, Time};
use crate::guest_os::GuestOs;
use crate::journal::Effect;

/// The place of volumes on shared storage. Every other place is a node's name.
pub const SHARED: &str = "shared";

/// Volumes by place, then by volume id.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Volumes {
    places: BTreeMap<String, BTreeMap<String, Volume>>,
    #[serde(skip)]
    effects: Vec<Effect>,
    /// Bytes gained or lost since they were last taken, by place and storage.
    #[serde(skip)]
    growth: BTreeMap<(String, String), i128>,
    #[serde(skip)]
    removals: Vec<Removal>,
}

/// A volume that left its place.
#[derive(Clone, Debug)]
pub(super) struct Removal {
    pub place: String,
    pub volid: String,
    /// Its data went with it.
    pub is_erased: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Volume {
    pub size: Size,
    /// A backup's name gives its time unless this does.
    pub ctime: Option<Time>,
    pub notes: Option<String>,
    pub protected: bool,
    /// How a backup server's last verification of it ended: `ok` or `failed`.
    pub verification: Option<String>,
    /// A snapshot on a backup server that is still being written, or whose backup was cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// The fingerprint of the key of a backup on a backup server, if it is not its storage's present one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<String>,
    /// A replica that shares no snapshot with its source, so that no job can update it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stale_replica: bool,
    /// The checksum that a download of this file would match.
    pub checksum: Option<String>,
    /// The config inside a backup, which is the guest's present one unless given; or the VM that an `.ova` describes.
    pub config: Props,
    /// The files inside a backup. A backup that takes the guest's present config takes its files too, unless given.
    #[serde(skip_serializing_if = "GuestOs::is_stock")]
    pub os: GuestOs,
    /// A backup whose config and list of files can be read, and whose data cannot.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub corrupt: bool,
    /// The id of the backup server's task that last verified it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified_by: Option<String>,
    /// A snapshot that the backup server fails to remove from its disk.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undeletable: bool,
    /// The files of a snapshot on a backup server, with their sizes, if they are not the usual ones.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub archives: BTreeMap<String, Size>,
}

impl Volume {
    /// Whether a backup's data cannot be read, whether or not a verification has found that out.
    pub fn is_damaged(&self) -> bool {
        self.corrupt || self.verification.as_deref() == Some("failed")
    }

    pub fn created(&self, volid: Volid) -> Option<Time> {
        self.ctime.or_else(|| volid.backup_time())
    }
}

impl Volumes {
    pub fn get(&self, place: &str, volid: &str) -> Option<&Volume> {
        self.places.get(place)?.get(volid)
    }

    /// Those of each place.
    pub(crate) fn by_place(&self) -> impl Iterator<Item = &BTreeMap<String, Volume>> {
        self.places.values()
    }

    /// The volumes of one storage.
    pub fn on(&self, place: &str, storage: &str) -> impl Iterator<Item = (&String, &Volume)> + use<'_> {
        self.starting_with(place, format!("{storage}:"))
    }

    pub fn starting_with(
        &self,
        place: &str,
        prefix: String,
    ) -> impl Iterator<Item = (&String, &Volume)> + use<'_> {
        let from = self.places.get(place).map(|volumes| volumes.range(prefix.clone()..));
        from.into_iter().flatten().take_while(move |(volid, _)| volid.starts_with(&prefix))
    }

    /// Writes a volume, over any of the same name.
    pub fn insert(&mut self, place: &str, volid: &str, volume: Volume) {
        self.erase(place, volid);
        self.put(place, volid, volume);
    }

    /// Changes a volume's size or attributes.
    pub fn update(&mut self, place: &str, volid: &str, change: impl FnOnce(&mut Volume)) {
        let Some(original) = self.get(place, volid) else { return };
        let mut volume = original.clone();
        change(&mut volume);
        if volume != *original {
            self.put(place, volid, volume);
        }
    }

    /// Destroys a volume. That is a loss, except for a cloud-init drive, which is rebuilt from the config.
    pub fn erase(&mut self, place: &str, volid: &str) {
        if self.remove(place, volid, true).is_some() && !Volid(volid).is_cloud_init() {
            self.effects.push(Effect::lost(Volid(volid).subject(), Volid(volid).owner()));
        }
    }

    /// Removes a volume whose data lives on elsewhere: a replica, the source of a move, memory that was resumed.
    pub fn discard(&mut self, place: &str, volid: &str) -> Option<Volume> {
        self.remove(place, volid, false)
    }

    fn remove(&mut self, place: &str, volid: &str, is_erased: bool) -> Option<Volume> {
        let volume = self.places.get_mut(place)?.remove(volid)?;
        self.grow(place, volid, -i128::from(volume.size.0));
        self.removals.push(Removal { place: place.to_owned(), volid: volid.to_owned(), is_erased });
        self.effects.push(Effect::changed(Volid(volid).subject(), Volid(volid).owner()));
        Some(volume)
    }

    /// Moves or renames a volume, each end given as place and id. A replica at the destination gives way.
    pub fn relocate(&mut self, from: (&str, &str), to: (&str, &str)) {
        if from.1 != to.1 {
            self.erase(to.0, to.1);
        }
        if let Some(volume) = self.discard(from.0, from.1) {
            self.put(to.0, to.1, volume);
        }
    }

    /// For loading a cluster, which is no effect.
    pub(crate) fn untracked(&mut self) -> &mut BTreeMap<String, BTreeMap<String, Volume>> {
        &mut self.places
    }

    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub(super) fn take_growth(&mut self) -> BTreeMap<(String, String), i128> {
        std::mem::take(&mut self.growth)
    }

    fn grow(&mut self, place: &str, volid: &str, bytes: i128) {
        *self.growth.entry((place.to_owned(), Volid(volid).storage().to_owned())).or_default() += bytes;
    }

    pub(super) fn take_removals(&mut self) -> Vec<Removal> {
        std::mem::take(&mut self.removals)
    }

    fn put(&mut self, place: &str, volid: &str, volume: Volume) {
        let replaced = self.get(place, volid).map_or(0, |old| old.size.0);
        self.grow(place, volid, i128::from(volume.size.0) - i128::from(replaced));
        self.places.entry(place.to_owned()).or_default().insert(volid.to_owned(), volume);
        self.effects.push(Effect::changed(Volid(volid).subject(), Volid(volid).owner()));
    }
}

/// What a volume id, `<storage>:<name>`, tells about its volume.
#[derive(Clone, Copy, Debug)]
pub struct Volid<'a>(pub &'a str);

impl<'a> Volid<'a> {
    pub fn storage(self) -> &'a str {
        self.0.split(':').next().unwrap_or_default()
    }

    pub fn name(self) -> &'a str {
        self.0.split_once(':').map_or("", |(_, name)| name)
    }

    pub fn file_name(self) -> &'a str {
        self.name().rsplit('/').next().unwrap_or_default()
    }

    /// `backup`, `iso`, `vztmpl`, `import` or `snippets`; `None` for a guest's disk.
    pub fn folder(self) -> Option<&'a str> {
        let (folder, _) = self.name().split_once('/')?;
        matches!(folder, "backup" | "iso" | "vztmpl" | "import" | "snippets").then_some(folder)
    }

    /// The guest that a disk or backup belongs to.
    pub fn owner(self) -> Option<Vmid> {
        match self.folder() {
            None => self.disk_owner()?.parse().ok(),
            Some(_) => self.backup().map(|(_, vmid, _)| vmid),
        }
    }

    fn disk_owner(self) -> Option<&'a str> {
        let file = self.file_name();
        if self.name().starts_with(|c: char| c.is_ascii_digit()) {
            // File storages go by the folder, whatever the file is called. A LUN has neither folder nor owner.
            self.name().rsplit('/').nth(1)
        } else if file.starts_with("pm-") {
            // LINSTOR's plugin: `pm-<resource>_<vmid>`.
            Some(file.rsplit_once('_')?.1)
        } else {
            file.split('-').nth(1)
        }
    }

    /// Whether it is called `vm-<id>-cloudinit`, or `cloudinit` as in a request for a new one.
    pub(super) fn is_cloud_init(self) -> bool {
        let file = self.file_name();
        let stem =
            [".raw", ".qcow2", ".vmdk"].into_iter().find_map(|end| file.strip_suffix(end)).unwrap_or(file);
        let owner = stem.strip_prefix("vm-").and_then(|rest| rest.strip_suffix("-cloudinit"));
        stem == "cloudinit" || owner.is_some_and(|owner| owner.parse::<Vmid>().is_ok())
    }

    /// The kind and id of a backup's guest, and the rest of its name.
    pub fn backup(self) -> Option<(Kind, Vmid, &'a str)> {
        let name = self.name().strip_prefix("backup/")?;
        let mut parts = name.strip_prefix("vzdump-").map_or(name.splitn(3, '/'), |name| name.splitn(3, '-'));
        let kind = match parts.next()? {
            "qemu" | "vm" => Kind::Qemu,
            "lxc" | "ct" => Kind::Lxc,
            _ => return None,
        };
        Some((kind, parts.next()?.split('.').next()?.parse().ok()?, parts.next().unwrap_or_default()))
    }

    pub fn backup_time(self) -> Option<Time> {
        let stamp = self.backup()?.2.split('.').next()?;
        Time::parse("%Y_%m_%d-%H_%M_%S", stamp).or_else(|| Time::parse("%Y-%m-%dT%H:%M:%SZ", stamp))
    }

    /// For a disk inside an appliance, `<storage>:import/<name>.ova/<file>`: the appliance's id, and the file.
    pub(crate) fn inside_appliance(self) -> Option<(&'a str, &'a str)> {
        let (appliance, file) = self.0.rsplit_once('/')?;
        (self.folder() == Some("import") && appliance.ends_with(".ova")).then_some((appliance, file))
    }

    /// Whether it is a template's disk, which linked clones build on.
    pub fn is_base(self) -> bool {
        self.folder().is_none() && self.file_name().starts_with("base")
    }

    /// The template's disk that a linked clone's disk builds on.
    pub fn base(self) -> Option<String> {
        let (end, _) = self
            .0
            .match_indices('/')
            .find(|(end, _)| self.0.get(..*end).is_some_and(|id| Volid(id).is_base()))?;
        self.0.get(..end).map(String::from)
    }

    pub fn format(self) -> &'a str {
        let name = self.file_name();
        match (self.folder(), self.backup()) {
            (_, Some((kind, ..))) if !name.starts_with("vzdump-") => kind.pick("pbs-vm", "pbs-ct"),
            (Some("backup"), _) => name.split_once('.').map_or("", |(_, suffix)| suffix),
            (Some("iso"), _) => "iso",
            (Some("snippets"), _) => "snippet",
            (Some("vztmpl"), _) if name.ends_with(".zst") => "tzst",
            (Some("vztmpl"), _) if name.ends_with(".xz") => "txz",
            (Some("vztmpl"), _) => "tgz",
            _ if name.starts_with("subvol-") || name.starts_with("basevol-") => "subvol",
            _ => name.rsplit_once('.').map_or("raw", |(_, suffix)| suffix),
        }
    }

    pub(super) fn subject(self) -> String {
        format!("{} {}", if self.folder() == Some("backup") { "backup" } else { "volume" }, self.0)
    }
}
