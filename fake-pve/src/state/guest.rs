//! VMs and containers: their data, and the checks that most operations on them share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::inside::Sshd;
use super::services::Firewall;
use super::tracked::Tracked;
use super::values::{Props, Size, Time, key_index, sha1_hex};
use super::volumes::Volid;
use crate::error::{ApiError, ApiResult, ensure};
use crate::guest_os::GuestOs;

pub type Vmid = u32;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Guest {
    pub node: String,
    pub status: Power,
    pub pool: Option<String>,
    /// When it was last started.
    pub started: Option<Time>,
    /// The address that its first network interface has while it runs.
    pub ip: Option<String>,
    /// Load while it runs, from 0 to 1.
    pub cpu: Option<f64>,
    /// Memory in use while it runs.
    pub mem: Option<Size>,
    /// The percentage of time that its work stalls, by kind, such as `iosome`. Only version 9 reports it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pressure: BTreeMap<String, f64>,
    /// What a VM's agent reports, by mount point: `total` and `used`. By default a root that is a third full.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub filesystems: BTreeMap<String, Props>,
    /// Its system does not react to a shutdown request.
    pub ignores_shutdown: bool,
    /// A VM's agent does not answer, though it is enabled.
    pub agent_down: bool,
    #[serde(skip_serializing_if = "Sshd::is_default")]
    pub sshd: Sshd,
    #[serde(skip_serializing_if = "GuestOs::is_stock")]
    pub os: GuestOs,
    /// What was typed at a VM's console, which its screen shows.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub typed: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vnc: Option<super::console::RealVnc>,
    /// The config in force.
    pub config: Props,
    /// Values that take effect at the next start.
    pub pending: Props,
    /// Keys that go at the next start.
    pub pending_delete: BTreeSet<String>,
    /// Those of `pending_delete` whose volumes go too.
    pub pending_erase: BTreeSet<String>,
    pub snapshots: BTreeMap<String, Snapshot>,
    pub firewall: Firewall,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Power {
    Running,
    Paused,
    #[default]
    Stopped,
    // In QEMU's other run states the process lives, and the VM does not run.
    /// A read or write of a disk failed, as on a full storage.
    IoError,
    InternalError,
    GuestPanicked,
    Watchdog,
    /// Started but not yet let run, as for the backup of a stopped VM.
    Prelaunch,
    /// Its system went to sleep.
    Suspended,
    /// Its system powered off, and the process was kept.
    Shutdown,
    Postmigrate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Snapshot {
    pub time: Time,
    pub description: String,
    pub parent: Option<String>,
    /// Whether it holds the VM's memory.
    pub vmstate: bool,
    /// The guest's present config unless given.
    pub config: Props,
    /// The guest's files. A snapshot that takes the present config takes the present files too, unless given.
    #[serde(skip_serializing_if = "GuestOs::is_stock")]
    pub os: GuestOs,
}

impl Snapshot {
    /// Its section of the guest's config file.
    pub fn settings(&self) -> Props {
        let mut settings = self.config.clone();
        settings.set("snaptime", self.time.0);
        settings.extend(self.parent.clone().map(|parent| ("parent".into(), parent)));
        if !self.description.is_empty() {
            settings.set("description", &self.description);
        }
        settings
    }
}

/// The notes come first, as comments. Then come the keys in order, and last a container's raw settings.
fn file_section(settings: &Props) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b':');
    let mut text = String::new();
    for line in settings.text("description").unwrap_or_default().trim_end().lines() {
        let _ = writeln!(text, "#{}", utf8_percent_encode(line, ESCAPED));
    }
    let (raw, own): (Vec<_>, Vec<_>) = settings.iter().partition(|(key, _)| key.starts_with("lxc."));
    for (key, value) in own.into_iter().chain(raw).filter(|(key, _)| *key != "description") {
        let _ = writeln!(text, "{key}: {value}");
    }
    text
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Qemu,
    Lxc,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Qemu, Self::Lxc];

    /// The first value for a VM, the second for a container.
    pub fn pick<T>(self, qemu: T, lxc: T) -> T {
        if self == Self::Qemu { qemu } else { lxc }
    }

    pub fn name(self) -> &'static str {
        self.pick("qemu", "lxc")
    }

    /// As messages call it.
    pub fn label(self) -> &'static str {
        self.pick("VM", "CT")
    }

    pub fn name_key(self) -> &'static str {
        self.pick("name", "hostname")
    }

    /// The content type of its disks.
    pub fn content(self) -> &'static str {
        self.pick("images", "rootdir")
    }

    pub fn service_id(self, vmid: Vmid) -> String {
        format!("{}:{vmid}", self.pick("vm", "ct"))
    }
}

impl Guest {
    /// Also true of a paused VM, whose process lives.
    pub fn is_running(&self) -> bool {
        self.status != Power::Stopped
    }

    pub fn is_template(&self) -> bool {
        self.config.flag("template")
    }

    /// An id that is only reserved, while its guest is being made.
    pub fn is_placeholder(&self) -> bool {
        self.config.keys().all(|key| key == "lock")
    }

    pub fn name(&self, kind: Kind, vmid: Vmid) -> String {
        self.config
            .get(kind.name_key())
            .cloned()
            .unwrap_or_else(|| format!("{}{vmid}", kind.pick("VM ", "CT")))
    }

    /// `ip`, or else one that follows from its id, in a range that is reserved for documentation.
    pub fn address(&self, vmid: Vmid) -> String {
        self.ip.clone().unwrap_or_else(|| format!("192.0.2.{}", vmid % 250 + 2))
    }

    /// When a VM was made. A restore brings it back, a clone has its source's, and a container has none.
    pub(crate) fn meta_ctime(&self) -> Option<Time> {
        Props::parse(self.config.get("meta")?, "").number("ctime").map(Time)
    }

    pub fn lock(&self) -> Option<&str> {
        self.config.text("lock")
    }

    pub fn check_unlocked(&self, kind: Kind) -> ApiResult<()> {
        self.lock()
            .map_or(Ok(()), |lock| Err(ApiError::failed(format!("{} is locked ({lock})", kind.label()))))
    }

    /// `refusal` says what cannot be done, such as `can't remove VM 100`.
    pub fn check_unprotected(&self, refusal: &str) -> ApiResult<()> {
        ensure!(!self.config.flag("protection"), "{refusal} - protection mode enabled");
        Ok(())
    }

    pub fn agent_enabled(&self) -> bool {
        self.config.text("agent").is_some_and(|agent| Props::parse(agent, "enabled").flag("enabled"))
    }

    pub fn max_memory(&self) -> Size {
        let memory = self.config.text("memory").map(|memory| Props::parse(memory, "current"));
        Size::mib(memory.and_then(|memory| memory.number("current")).unwrap_or(512))
    }

    pub fn cpus(&self) -> u64 {
        let count = |key| self.config.number::<u64>(key).unwrap_or(1);
        count("cores").saturating_mul(count("sockets"))
    }

    pub fn boot_disk_size(&self) -> Size {
        let keys = ["rootfs", "scsi0", "virtio0", "sata0", "ide0"];
        keys.iter().find_map(|key| Disk::parse(self.config.get(*key)?).size()).unwrap_or_default()
    }

    pub fn uptime(&self, now: Time) -> i64 {
        self.started.filter(|_| self.is_running()).map_or(0, |started| now.since(started).max(0))
    }

    pub fn snapshot(&self, name: &str) -> ApiResult<&Snapshot> {
        self.snapshots.get(name).ok_or_else(|| ApiError::failed(format!("snapshot '{name}' does not exist")))
    }

    /// The config with pending changes merged in.
    pub fn next_config(&self) -> Props {
        let mut config = self.config.clone();
        config.retain(|key, _| !self.pending_delete.contains(key));
        config.extend(self.pending.0.clone());
        config
    }

    /// The SHA-1 of the config file, in the format that Proxmox writes it in.
    pub fn digest(&self) -> String {
        let mut file = file_section(&self.config);
        if !self.pending.is_empty() || !self.pending_delete.is_empty() {
            let mut pending = self.pending.clone();
            let deletion =
                |key: &String| format!("{}{key}", if self.pending_erase.contains(key) { "!" } else { "" });
            if !self.pending_delete.is_empty() {
                pending.set("delete", self.pending_delete.iter().map(deletion).collect::<Vec<_>>().join(","));
            }
            let _ = write!(file, "\n[PENDING]\n{}", file_section(&pending));
        }
        for (name, snapshot) in &self.snapshots {
            let _ = write!(file, "\n[{name}]\n{}", file_section(&snapshot.settings()));
        }
        sha1_hex(&file)
    }

    /// Every disk image that its config, pending changes or snapshots name.
    pub fn volumes(&self) -> BTreeMap<String, Disk> {
        let snapshots = self.snapshots.values().map(|snapshot| &snapshot.config);
        let all = snapshots.chain([&self.pending, &self.config]).flat_map(disks);
        let made = all.filter(|(_, disk)| disk.is_image() && disk.new_size().is_none());
        made.map(|(_, disk)| (disk.volume.clone(), disk)).collect()
    }

    pub fn has_snapshot_of(&self, volid: &str) -> bool {
        self.snapshots
            .values()
            .flat_map(|snapshot| disks(&snapshot.config))
            .any(|(_, disk)| disk.volume == volid)
    }

    /// Follows a volume to its new id, wherever the guest names it.
    pub fn rename_volume(&mut self, old: &str, new: &str) {
        let snapshots = self.snapshots.values_mut().map(|snapshot| &mut snapshot.config);
        let entries =
            snapshots.chain([&mut self.pending, &mut self.config]).flat_map(|config| config.iter_mut());
        for (_, value) in entries.filter(|(key, _)| is_disk_key(key)) {
            let disk = Disk::parse(value);
            if disk.volume == old {
                *value = Disk { volume: new.into(), ..disk }.to_string();
            }
        }
    }

    /// Refuses a change that was made against another state of the config.
    pub fn check_digest(&self, kind: Kind, digest: Option<&str>) -> ApiResult<()> {
        let stale = kind.pick(
            "checksum mismatch (file change by other user?)",
            "detected modified configuration - file changed by other user? Try again.",
        );
        ensure!(digest.is_none_or(|digest| digest == self.digest()), "{stale}");
        Ok(())
    }
}

/// The value of a drive or mount point key.
#[derive(Clone, Debug)]
pub struct Disk {
    pub volume: String,
    pub options: Props,
}

impl Disk {
    pub fn parse(value: &str) -> Self {
        let mut options = Props::parse(value, "volume");
        let volume = options.remove("volume").or_else(|| options.remove("file")).unwrap_or_default();
        Self { volume, options }
    }

    pub fn size(&self) -> Option<Size> {
        Size::parse(self.options.get("size")?)
    }

    pub fn storage(&self) -> Option<&str> {
        self.volume.split_once(':').map(|(storage, _)| storage).filter(|_| !self.volume.starts_with('/'))
    }

    pub fn is_cloud_init(&self) -> bool {
        Volid(&self.volume).is_cloud_init()
    }

    /// The size in `<storage>:<GiB>`, which asks for a new disk.
    pub(crate) fn new_size(&self) -> Option<Size> {
        Size::parse(&format!("{}G", Volid(&self.volume).name()))
    }

    pub fn is_cdrom(&self) -> bool {
        self.options.text("media") == Some("cdrom") && !self.is_cloud_init()
    }

    /// Whether it is a volume of the guest's own: no ISO, empty drive, bind mount or host device.
    pub fn is_image(&self) -> bool {
        self.storage().is_some() && !self.is_cdrom()
    }

    /// Proxmox destroys only the volumes that bear the guest's id.
    pub fn belongs_to(&self, vmid: Vmid) -> bool {
        self.is_image() && Volid(&self.volume).owner() == Some(vmid)
    }
}

impl std::fmt::Display for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.volume)?;
        self.options.iter().try_for_each(|(key, value)| write!(f, ",{key}={value}"))
    }
}

pub fn is_disk_key(key: &str) -> bool {
    let prefixes = ["scsi", "virtio", "sata", "ide", "efidisk", "tpmstate", "mp", "unused"];
    matches!(key, "rootfs" | "vmstate") || prefixes.iter().any(|prefix| key_index(key, prefix).is_some())
}

/// The drives, mount points and unused disks of a config, by key.
pub fn disks(config: &Props) -> impl Iterator<Item = (&str, Disk)> {
    config.iter().filter(|(key, _)| is_disk_key(key)).map(|(key, value)| (key.as_str(), Disk::parse(value)))
}

/// Names a guest at the place where a request expects it.
#[derive(Clone, Debug)]
pub struct GuestRef {
    pub kind: Kind,
    pub vmid: Vmid,
    pub node: String,
}

impl GuestRef {
    pub fn acl_path(&self) -> String {
        format!("/vms/{}", self.vmid)
    }

    fn missing(&self) -> ApiError {
        let (node, folder, vmid) = (&self.node, self.kind.pick("qemu-server", "lxc"), self.vmid);
        ApiError::failed(format!("Configuration file 'nodes/{node}/{folder}/{vmid}.conf' does not exist"))
    }
}

impl std::fmt::Display for GuestRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind.label(), self.vmid)
    }
}

impl Cluster {
    pub fn guests(&self, kind: Kind) -> &Tracked<Vmid, Guest> {
        kind.pick(&self.qemu, &self.lxc)
    }

    pub fn guests_mut(&mut self, kind: Kind) -> &mut Tracked<Vmid, Guest> {
        kind.pick(&mut self.qemu, &mut self.lxc)
    }

    /// VMs, then containers.
    pub fn all_guests(&self) -> impl Iterator<Item = (Kind, Vmid, &Guest)> {
        Kind::BOTH
            .into_iter()
            .flat_map(|kind| self.guests(kind).iter().map(move |(id, guest)| (kind, *id, guest)))
    }

    pub fn find_guest(&self, vmid: Vmid) -> Option<(Kind, &Guest)> {
        Kind::BOTH.into_iter().find_map(|kind| Some((kind, self.guests(kind).get(&vmid)?)))
    }

    pub fn find_guest_mut(&mut self, vmid: Vmid) -> Option<&mut Guest> {
        let (kind, _) = self.find_guest(vmid)?;
        self.guests_mut(kind).get_mut(&vmid)
    }

    /// Where the guest with this id lives.
    pub fn locate(&self, vmid: Vmid) -> Option<GuestRef> {
        self.find_guest(vmid).map(|(kind, guest)| GuestRef { kind, vmid, node: guest.node.clone() })
    }

    pub fn guest(&self, at: &GuestRef) -> ApiResult<&Guest> {
        self.guests(at.kind).get(&at.vmid).filter(|guest| guest.node == at.node).ok_or_else(|| at.missing())
    }

    pub fn guest_mut(&mut self, at: &GuestRef) -> ApiResult<&mut Guest> {
        let guest = self.guests_mut(at.kind).get_mut(&at.vmid);
        guest.filter(|guest| guest.node == at.node).ok_or_else(|| at.missing())
    }
}
