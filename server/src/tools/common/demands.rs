//! What a guest's config asks of the node that runs it.

use std::net::IpAddr;

use super::prelude::*;
use crate::pve::{AttachedVolume, PropertyString, is_on, key_stem, volumes_in_use};

/// It is kept small, as a call may hold it for 10,000 guests.
pub(crate) struct Demands {
    /// The volumes that a start needs: all but the unused disks, and with hook scripts and cloud-init files.
    pub volumes: Box<[NeededVolume]>,
    pub nics: Box<[Nic]>,
    pub mappings: Box<[Mapping]>,
    /// Why it can run only on its present node, such as "hostpci0 is a device of its node".
    pub tie: Option<Box<str>>,
    /// The CPUs that a node must have to start it.
    pub cpus: i64,
    /// Its CPU is of the same model as its node's.
    pub has_host_cpu: bool,
}

pub(crate) struct NeededVolume {
    pub key: Box<str>,
    pub volid: Volid,
    /// The type of content that its storage has to allow: `images`, `rootdir`, `iso` or `snippets`.
    pub content: &'static str,
    pub is_backed_up: bool,
    pub is_replicated: bool,
    /// The operator's word that every node has it.
    pub is_marked_shared: bool,
    pub has_unsafe_cache: bool,
}

/// The cluster's name for a device or a folder that several nodes may have.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mapping {
    /// `pci`, `usb` or `dir`.
    pub kind: &'static str,
    pub name: Box<str>,
}

pub(crate) struct Nic {
    pub key: Box<str>,
    pub bridge: Box<str>,
    pub vlan: Option<u16>,
    /// In lower case.
    pub mac: Option<Box<str>>,
    pub static_addresses: Box<[IpAddr]>,
    pub is_virtio_without_mtu: bool,
}

impl Demands {
    /// A container's raw settings count only if `config` has them, as the reply of `config` does.
    pub(crate) fn of(kind: GuestKind, config: &Value) -> Self {
        let disks = volumes_in_use(config).into_iter().map(|volume| NeededVolume::of(kind, volume));
        let keys = || config.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let [cores, sockets] = ["cores", "sockets"].map(|key| config.integer(key).unwrap_or(1));
        let cpu = PropertyString::parse(config.text("cpu"));
        Self {
            volumes: disks.chain(snippets(config)).collect(),
            nics: keys().filter_map(|key| Nic::of(key, config)).collect(),
            mappings: keys().filter_map(|key| Mapping::of(key, config)).collect(),
            tie: keys().find_map(|key| Some(format!("{key} {}", tie_in(key, config)?).into())),
            cpus: kind.pick(cores.saturating_mul(sockets), 1),
            has_host_cpu: matches!(cpu.default_value(&["cputype"]), Some("host" | "max")),
        }
    }
}

impl NeededVolume {
    fn of(kind: GuestKind, volume: AttachedVolume) -> Self {
        let AttachedVolume { key, volid, options } = volume;
        Self {
            content: volid.file_content().unwrap_or(kind.pick("images", "rootdir")),
            // A container's mount points are left out unless they ask to be in, and other disks the other way round.
            is_backed_up: options.get("backup").map_or(!key.starts_with("mp"), is_on),
            is_replicated: options.get("replicate").is_none_or(is_on),
            is_marked_shared: options.get("shared").is_some_and(is_on),
            has_unsafe_cache: options.get("cache") == Some("unsafe"),
            key: key.into(),
            volid,
        }
    }

    /// Whether it holds something of the guest's own. Proxmox makes a cloud-init drive again when it is missing.
    pub(crate) fn is_disk(&self) -> bool {
        matches!(self.content, "images" | "rootdir") && !self.volid.is_cloud_init()
    }
}

fn snippets(config: &Value) -> Vec<NeededVolume> {
    let mut found = Vec::new();
    for key in ["hookscript", "cicustom"] {
        let named = PropertyString::parse(config.text(key));
        found.extend(named.items().filter_map(|(_, volid)| volid.parse().ok()).map(|volid| NeededVolume {
            key: key.into(),
            volid,
            content: "snippets",
            is_backed_up: false,
            is_replicated: false,
            is_marked_shared: false,
            has_unsafe_cache: false,
        }));
    }
    found
}

impl Mapping {
    fn of(key: &str, config: &Value) -> Option<Self> {
        let kind = match key_stem(key) {
            "hostpci" => "pci",
            "usb" => "usb",
            "virtiofs" => "dir",
            _ => return None,
        };
        let value = PropertyString::parse(config.text(key));
        let name = if kind == "dir" { value.default_value(&["dirid"]) } else { value.get("mapping") };
        Some(Self { kind, name: name?.into() })
    }
}

impl Nic {
    /// `None` for any other key, and for a NIC that is on no bridge.
    fn of(key: &str, config: &Value) -> Option<Self> {
        let number: u32 = key.strip_prefix("net")?.parse().ok()?;
        let nic = PropertyString::parse(config.text(key));
        // A container has its addresses on the NIC, and a VM in its cloud-init settings.
        let cloud_init = PropertyString::parse(config.text(&format!("ipconfig{number}")));
        let addresses = [nic.get("ip"), nic.get("ip6"), cloud_init.get("ip"), cloud_init.get("ip6")];
        let address = |text: &str| text.split('/').next()?.parse::<IpAddr>().ok();
        let is_mac = |value: &&str| value.len() == 17 && value.split(':').all(|pair| pair.len() == 2);
        let mac = nic.items().map(|(_, value)| value).find(is_mac);
        let is_virtio = nic.items().any(|(name, value)| name == Some("virtio") || value == "virtio");
        Some(Self {
            key: key.into(),
            bridge: nic.get("bridge")?.into(),
            vlan: nic.get("tag").and_then(|tag| tag.parse().ok()),
            mac: mac.map(|mac| mac.to_ascii_lowercase().into()),
            static_addresses: addresses.into_iter().flatten().filter_map(address).collect(),
            is_virtio_without_mtu: is_virtio && nic.get("mtu").is_none(),
        })
    }
}

/// How this key ties the guest to its node, if it does. A device that is named through a mapping is no tie, since
/// other nodes may have one like it.
fn tie_in(key: &str, config: &Value) -> Option<&'static str> {
    let value = PropertyString::parse(config.text(key));
    let is_marked_shared = value.get("shared").is_some_and(is_on);
    let source = value.default_value(&["file", "volume", "source", "host"]).filter(|_| !is_marked_shared);
    let is_path = source.is_some_and(|source| source.starts_with('/'));
    Some(match key_stem(key) {
        "rootfs" | "mp" if is_path => "mounts a path of its node",
        "ide" | "sata" | "scsi" | "virtio" | "efidisk" | "tpmstate" if is_path || source == Some("cdrom") => {
            "is a device or file of its node"
        }
        "hostpci" | "usb" if source.is_some_and(|source| source != "spice") => "is a device of its node",
        "serial" | "parallel" if is_path => "is a device of its node",
        "rng" if source == Some("/dev/hwrng") => "is a device of its node",
        "dev" => "is a device of its node",
        "args" if config.text(key).contains('/') => "names a path of its node",
        "lxc" if config[key].as_array().into_iter().flatten().any(reaches_the_host) => {
            "has raw settings that give it devices, paths or interfaces of its node"
        }
        _ => return None,
    })
}

/// For a `[key, value]` of a container's raw LXC settings. Every node has the devices that only the kernel provides.
fn reaches_the_host(setting: &Value) -> bool {
    let key = setting[0].as_str().unwrap_or_default();
    let value = setting[1].as_str().unwrap_or_default();
    let source = value.split_whitespace().next().unwrap_or_default();
    let is_everywhere = ["/dev/net", "/dev/net/tun", "/dev/fuse", "/dev/kmsg"].contains(&source);
    (key == "lxc.mount.entry" && source.starts_with('/') && !is_everywhere)
        || (key.starts_with("lxc.net.") && value == "phys")
        || key.starts_with("lxc.hook.")
}
