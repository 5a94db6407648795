//! The privileges that a config needs beyond those of its route: by key, by storage and by bridge.

use crate::api::Call;
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::access::ROOT;
use crate::state::guest::{Disk, GuestRef, Kind, is_disk_key};
use crate::state::pending::is_cloud_init_key;
use crate::state::values::{Props, key_stem};
use crate::state::volumes::Volid;

/// What the caller may do to one guest.
pub(super) struct Rights<'a> {
    state: &'a State,
    who: &'a str,
    at: &'a GuestRef,
    /// Stands in for a guest that is about to join it.
    pool: Option<&'a str>,
}

impl<'a> Rights<'a> {
    pub(super) fn new(state: &'a State, call: &'a Call, at: &'a GuestRef) -> Self {
        Self { state, who: &call.who, at, pool: call.text("pool") }
    }

    /// Whether the caller may make the guest, in a pool that exists.
    pub(super) fn allocate(&self) -> ApiResult<()> {
        self.on_guest("VM.Allocate").map_err(|_| ApiError::new(403, "Permission check failed"))?;
        let missing = self.pool.filter(|pool| !self.state.pools.contains_key(*pool));
        missing.map_or(Ok(()), |pool| Err(ApiError::forbidden(&format!("pool '{pool}' does not exist"))))
    }

    /// Each setting, what it replaces, and all that it refers to.
    pub(super) fn set(&self, settings: &Props, unprivileged: bool) -> ApiResult<()> {
        for (key, value) in settings.iter() {
            self.change(key, Some(value), unprivileged)?;
            if is_disk_key(key) {
                self.use_disk(key, &Disk::parse(value))?;
            }
        }
        self.use_bridges(settings)?;
        let present = self.state.guest(self.at).into_iter().flat_map(|guest| guest.config.iter());
        self.use_bridges(&present.filter(|(key, _)| settings.contains_key(*key)).collect())
    }

    /// Giving `key` a `new` value, or deleting it. Most keys need their privilege even if they are not set.
    pub(super) fn change(&self, key: &str, new: Option<&str>, unprivileged: bool) -> ApiResult<()> {
        let guest = self.state.guest(self.at).ok();
        let old = guest.and_then(|guest| guest.config.text(key).or(guest.pending.text(key)));
        match self.at.kind {
            Kind::Qemu => self.change_vm(key, old, new)?,
            Kind::Lxc => self.change_container(key, old, new, unprivileged)?,
        }
        match key_stem(key) {
            "startup" if self.at.kind == Kind::Qemu => self.state.require(self.who, "/", "Sys.Modify"),
            "tags" => self.state.check_tag_change(self.who, old.unwrap_or_default(), new.unwrap_or_default()),
            "net" if new.is_none() => self.use_bridges(&old.map(|old| (key, old)).into_iter().collect()),
            _ => Ok(()),
        }
    }

    fn change_vm(&self, key: &str, old: Option<&str>, new: Option<&str>) -> ApiResult<()> {
        let depends_on_value =
            is_disk_key(key) || matches!(key_stem(key), "serial" | "usb" | "hostpci" | "virtiofs");
        let values: Vec<_> = old.into_iter().chain(new).collect();
        if values.is_empty() && !depends_on_value {
            return vm_privileges(key, "")?.iter().try_for_each(|privileges| self.on_guest(privileges));
        }
        for value in values {
            vm_privileges(key, value)?.iter().try_for_each(|privileges| self.on_guest(privileges))?;
            if let Some(mapping) = mapping_path(key, value)? {
                self.state.require(self.who, &mapping, "Mapping.Use")?;
            }
        }
        Ok(())
    }

    fn change_container(
        &self,
        key: &str,
        old: Option<&str>,
        new: Option<&str>,
        unprivileged: bool,
    ) -> ApiResult<()> {
        let root_only =
            |what: &str| Err(ApiError::forbidden(&format!("{what} is only allowed for root@pam")));
        let source = new.map(|mount| Disk::parse(mount).volume).unwrap_or_default();
        self.on_guest(match key_stem(key) {
            "cores" | "cpulimit" | "cpuunits" => "VM.Config.CPU",
            "memory" | "swap" => "VM.Config.Memory",
            "rootfs" | "mp" if source.starts_with("/dev/") => return root_only("mount point type device"),
            "rootfs" | "mp" if source.starts_with('/') => return root_only("mount point type bind"),
            "rootfs" | "mp" => "VM.Config.Disk",
            "net" | "nameserver" | "searchdomain" | "hostname" => "VM.Config.Network",
            "dev" => return root_only("configuring device passthrough"),
            "hookscript" => return root_only("changing the hookscript"),
            "features" if !unprivileged => {
                return root_only("changing feature flags for privileged container");
            }
            "features" => {
                let [old, new] = [old, new].map(|features| Props::parse(features.unwrap_or_default(), ""));
                let changed: Vec<_> =
                    old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
                match changed.iter().any(|feature| *feature != "nesting") {
                    true => return root_only("changing feature flags (except nesting)"),
                    false if changed.is_empty() => return Ok(()),
                    false => "VM.Allocate",
                }
            }
            _ => "VM.Config.Options",
        })
    }

    pub(super) fn use_bridges(&self, config: &Props) -> ApiResult<()> {
        for (_, nic) in config.iter().filter(|(key, _)| key_stem(key) == "net") {
            let nic = Props::parse(nic, "model");
            let Some(bridge) = nic.text("bridge") else { continue };
            let zone = self.state.sdn.vnets.get(bridge).and_then(|vnet| vnet.text("zone"));
            let vlan = nic.text("tag").map(|tag| format!("/{tag}")).unwrap_or_default();
            let path = format!("/sdn/zones/{}/{bridge}{vlan}", zone.unwrap_or("localnetwork"));
            self.state.require(self.who, &path, "SDN.Use")?;
        }
        Ok(())
    }

    /// The devices and folders of the host in a VM's config that is about to be restored.
    pub(super) fn use_host_devices(&self, config: &Props) -> ApiResult<()> {
        let is_device = |key: &str| matches!(key_stem(key), "usb" | "hostpci" | "rng" | "virtiofs");
        for (key, value) in config.iter().filter(|(key, _)| is_device(key) && self.who != ROOT) {
            vm_privileges(key, value)?;
            if let Some(mapping) = mapping_path(key, value)? {
                self.state.require(self.who, &mapping, "Mapping.Use")?;
            }
        }
        Ok(())
    }

    pub(super) fn fill_storage(&self, storage: &str) -> ApiResult<()> {
        self.state.require(self.who, &format!("/storage/{storage}"), "Datastore.AllocateSpace")
    }

    /// Also that the storage is meant for such disks.
    pub(super) fn put_disks_on(&self, storage: &str) -> ApiResult<()> {
        self.fill_storage(storage)?;
        if self.state.storage_config(storage)?.holds(self.at.kind.content()) {
            return Ok(());
        }
        let what = self.at.kind.pick("vm images", "container directories");
        Err(ApiError::parameter("storage", format!("storage '{storage}' does not support {what}")))
    }

    pub(super) fn read_volume(&self, volid: &str) -> ApiResult<()> {
        self.state.check_volume_access(self.who, volid, Some(self.at.vmid))
    }

    fn use_disk(&self, key: &str, disk: &Disk) -> ApiResult<()> {
        if let Some(source) = disk.options.text("import-from") {
            if disk.new_size().is_none_or(|size| size.0 > 0) {
                let syntax =
                    "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>";
                return Err(ApiError::parameter(key, syntax));
            }
            if let Some(content) = Volid(source).folder().filter(|content| *content != "import") {
                let problem =
                    format!("{source} has wrong type '{content}' - needs to be 'images' or 'import'");
                return Err(ApiError::parameter(key, problem));
            }
            match Volid(source).owner().filter(|_| !source.starts_with('/')) {
                Some(owner) => self.state.require(self.who, &format!("/vms/{owner}"), "VM.Clone")?,
                None => self.read_volume(source)?,
            }
        }
        match disk.storage() {
            Some(storage) if disk.new_size().is_some() || disk.is_cloud_init() => self.put_disks_on(storage),
            None if disk.volume == "none" => Ok(()),
            None if disk.volume == "cdrom" => self.state.require(self.who, "/", "Sys.Console"),
            _ => {
                self.read_volume(&disk.volume)?;
                ensure!(
                    self.at.kind == Kind::Qemu || Volid(&disk.volume).folder().is_none(),
                    "unable to use volume {} - content type needs to be 'rootdir'",
                    disk.volume
                );
                Ok(())
            }
        }
    }

    pub(super) fn on_guest(&self, privileges: &str) -> ApiResult<()> {
        let by_pool = |pool| self.state.require(self.who, &format!("/pool/{pool}"), privileges).is_ok();
        if self.pool.is_some_and(by_pool) {
            return Ok(());
        }
        self.state.require(self.who, &self.at.acl_path(), privileges)
    }
}

/// All of these are needed; `|` separates alternatives.
fn vm_privileges(key: &str, value: &str) -> ApiResult<&'static [&'static str]> {
    let disk = Disk::parse(value);
    Ok(match key_stem(key) {
        "vmstate" => &["VM.Config.Disk", "VM.PowerMgmt"],
        _ if is_disk_key(key) && disk.is_cloud_init() => &["VM.Config.Cloudinit", "VM.Config.CDROM"],
        _ if is_disk_key(key) && disk.is_cdrom() => &["VM.Config.CDROM"],
        _ if is_disk_key(key) => &["VM.Config.Disk"],
        "boot" | "bootdisk" | "vmstatestorage" | "virtiofs" => &["VM.Config.Disk"],
        "cores" | "cpu" | "cpulimit" | "cpuunits" | "numa" | "smp" | "sockets" | "vcpus" => {
            &["VM.Config.CPU"]
        }
        "memory" | "balloon" | "shares" | "allow-ksm" => &["VM.Config.Memory"],
        "net" => &["VM.Config.Network"],
        "freeze" => &["VM.PowerMgmt"],
        stem if is_cloud_init_key(stem) => &["VM.Config.Cloudinit|VM.Config.Network"],
        "serial" => {
            ensure!(value == "socket", "only root can modify '{key}' config for real devices");
            &["VM.Config.HWType"]
        }
        stem @ ("usb" | "hostpci") => {
            let host = Props::parse(value, "host").remove("host");
            let devices = if stem == "usb" { "real" } else { "non-mapped" };
            let is_virtual = host.is_none_or(|host| host.eq_ignore_ascii_case("spice"));
            ensure!(is_virtual, "only root can set '{key}' config for {devices} devices");
            &["VM.Config.HWType"]
        }
        "acpi" | "audio" | "hotplug" | "kvm" | "machine" | "rng" | "scsihw" | "smbios" | "tablet" | "vga"
        | "watchdog" => &["VM.Config.HWType"],
        "agent" | "autostart" | "bios" | "description" | "keyboard" | "localtime" | "migrate_downtime"
        | "migrate_speed" | "name" | "onboot" | "ostype" | "protection" | "reboot" | "startdate"
        | "startup" | "tags" | "tdf" | "template" => &["VM.Config.Options"],
        _ => return Err(ApiError::failed(format!("only root can set '{key}' config"))),
    })
}

/// The ACL path of the mapping that a VM's device uses.
fn mapping_path(key: &str, value: &str) -> ApiResult<Option<String>> {
    let (kind, id) = match key_stem(key) {
        "rng" if Props::parse(value, "source").text("source") == Some("/dev/hwrng") => {
            return Ok(Some("/mapping/hwrng".into()));
        }
        "virtiofs" => ("dir", Props::parse(value, "dirid").remove("dirid")),
        stem @ ("usb" | "hostpci") => {
            let mut device = Props::parse(value, "host");
            ensure!(
                device.contains_key("host") || device.contains_key("mapping"),
                "either 'host' or 'mapping' must be set."
            );
            if device.contains_key("romfile") {
                return Err(ApiError::parameter(key, "only root@pam can set 'romfile' option"));
            }
            (stem.trim_start_matches("host"), device.remove("mapping"))
        }
        _ => return Ok(None),
    };
    Ok(id.map(|id| format!("/mapping/{kind}/{id}")))
}
