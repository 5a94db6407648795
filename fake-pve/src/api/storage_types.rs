//! The types of storage, and the options that each takes.

use super::options::BANDWIDTH_LIMITS;
use super::param::{Param, choice, flag, formatted, group, int, text};
use super::section::SectionType;
use crate::error::{ApiError, ApiResult};
use crate::state::values::Version::{V8, V9};

macro_rules! types {
    ($more:literal) => {
        choice(
            "type",
            concat!(
                "btrfs cephfs cifs dir esxi iscsi iscsidirect lvm lvmthin nfs pbs rbd zfs zfspool ",
                $more
            ),
        )
    };
}

pub(super) const TYPE: Param = group(&[types!("glusterfs").only(V8), types!("").only(V9)]);

/// What only a new storage may set, whatever its type.
pub(super) const ON_CREATE: &[Param] = &[
    types!("glusterfs").required().only(V8),
    types!("").required().only(V9),
    formatted("path", "pve-storage-path"),
    formatted("export", "pve-storage-path"),
    formatted("base", "pve-volume-id"),
    formatted("thinpool", "pve-storage-vgname"),
    formatted("vgname", "pve-storage-vgname"),
    text("authsupported"),
    text("datastore"),
    text("iscsiprovider"),
    formatted("portal", "pve-storage-portal-dns"),
    text("share"),
    text("target"),
    text("volume").only(V8),
];

pub(super) const OPTIONS: &[Param] = &[
    formatted("content", "pve-storage-content-list"),
    formatted("nodes", "pve-node-list"),
    formatted("subdir", "pve-storage-path"),
    formatted("mountpoint", "pve-storage-path"),
    formatted("zfs-base-path", "pve-storage-path"),
    formatted("server", "pve-storage-server"),
    formatted("server2", "pve-storage-server").requires("server").only(V8),
    formatted("prune-backups", "prune-backups"),
    choice("format", "raw qcow2 subvol vmdk"),
    choice("smbversion", "default 2.0 2.1 3 3.0 3.11"),
    choice("preallocation", "off metadata falloc full"),
    choice("saferemove-stepsize", "1 2 4 8 16 32").only(V9),
    choice("transport", "tcp rdma unix").only(V8),
    text("fingerprint").pattern("([A-Fa-f0-9]{2}:){31}[A-Fa-f0-9]{2}"),
    int("port").range(1, 65535),
    int("max-protected-backups").min(-1),
    int("maxfiles").min(0).only(V8),
    formatted("blocksize", "pve-storage-zfs-blocksize"),
    BANDWIDTH_LIMITS,
    text("comstar_hg"),
    text("comstar_tg"),
    formatted("content-dirs", "pve-dir-override-list"),
    text("data-pool"),
    text("domain").max_len(256),
    text("encryption-key"),
    formatted("fs-name", "pve-configid"),
    text("is_mountpoint"),
    text("keyring"),
    text("lio_tpg"),
    text("master-pubkey"),
    formatted("monhost", "pve-storage-portal-dns-list"),
    text("namespace"),
    formatted("options", "pve-storage-options"),
    text("password").max_len(256),
    text("pool"),
    text("saferemove_throughput"),
    text("username"),
    flag("create-base-path"),
    flag("create-subdirs"),
    flag("disable"),
    flag("fuse"),
    flag("krbd"),
    flag("mkdir"),
    flag("nocow"),
    flag("nowritecache"),
    flag("saferemove"),
    flag("shared"),
    flag("skip-cert-verification"),
    flag("snapshot-as-volume-chain").only(V9),
    flag("sparse"),
    flag("tagged_only"),
];

pub(super) struct Plugin {
    pub options: SectionType,
    pub always_shared: bool,
    /// Proxmox mounts it, under `/mnt/pve` unless it has a `path`.
    pub mounted: bool,
    /// The content types that it can hold, and those that it holds by default.
    pub content: (&'static str, &'static str),
}

pub(super) fn plugin(name: &str) -> ApiResult<&'static Plugin> {
    let plugin = PLUGINS.iter().find(|plugin| plugin.options.name == name);
    plugin.ok_or_else(|| ApiError::failed(format!("unknown section type '{name}'")))
}

const ANY: &str = "content nodes disable";
const BACKUPS: &str = "prune-backups max-protected-backups maxfiles";
const FOLDERS: &str = "path format mkdir create-base-path create-subdirs";
const DIRECTORY: &str = "content-dirs bwlimit preallocation snapshot-as-volume-chain";
const FILES: &str = "images,rootdir,vztmpl,iso,backup,snippets,import";
const DISKS: &str = "images,rootdir";

const fn local(options: SectionType, content: (&'static str, &'static str)) -> Plugin {
    Plugin { options, always_shared: false, mounted: false, content }
}

const fn shared(options: SectionType, content: (&'static str, &'static str)) -> Plugin {
    Plugin { always_shared: true, ..local(options, content) }
}

const fn mounted(options: SectionType, content: (&'static str, &'static str)) -> Plugin {
    Plugin { mounted: true, ..shared(options, content) }
}

const PLUGINS: &[Plugin] = &[
    local(
        SectionType::new("dir", "path", &[ANY, BACKUPS, FOLDERS, DIRECTORY, "shared is_mountpoint"])
            .fixed("snapshot-as-volume-chain"),
        (FILES, DISKS),
    ),
    local(
        SectionType::new(
            "btrfs",
            "path",
            &[ANY, BACKUPS, FOLDERS, "shared is_mountpoint nocow preallocation"],
        ),
        (FILES, DISKS),
    ),
    mounted(
        SectionType::new("nfs", "server export", &[ANY, BACKUPS, FOLDERS, DIRECTORY, "options"])
            .fixed("path server snapshot-as-volume-chain"),
        (FILES, "images"),
    ),
    mounted(
        SectionType::new(
            "cifs",
            "server share",
            &[ANY, BACKUPS, FOLDERS, DIRECTORY, "options username password domain subdir smbversion"],
        )
        .fixed("path server snapshot-as-volume-chain"),
        (FILES, "images"),
    ),
    mounted(
        SectionType::new(
            "cephfs",
            "",
            &[
                ANY,
                BACKUPS,
                FOLDERS,
                "content-dirs bwlimit monhost username keyring subdir fs-name options fuse",
            ],
        )
        .fixed("path"),
        ("vztmpl,iso,backup,snippets,import", "backup"),
    ),
    mounted(
        SectionType::new(
            "glusterfs",
            "volume",
            &[ANY, BACKUPS, FOLDERS, DIRECTORY, "server server2 transport"],
        )
        .fixed("path"),
        ("images,vztmpl,iso,backup,snippets,import", "images"),
    ),
    shared(
        SectionType::new(
            "pbs",
            "server datastore",
            &[ANY, BACKUPS, "username password fingerprint namespace port encryption-key master-pubkey"],
        )
        .fixed("server"),
        ("backup,none", "backup"),
    ),
    local(
        SectionType::new(
            "lvm",
            "vgname",
            &[
                ANY,
                "bwlimit shared base tagged_only snapshot-as-volume-chain",
                "saferemove saferemove-stepsize saferemove_throughput",
            ],
        )
        .fixed("base"),
        (DISKS, "images"),
    ),
    local(SectionType::new("lvmthin", "vgname thinpool", &[ANY, "bwlimit"]), (DISKS, DISKS)),
    local(
        SectionType::new("zfspool", "pool", &[ANY, "bwlimit blocksize sparse mountpoint"]).fixed("pool"),
        (DISKS, DISKS),
    ),
    shared(
        SectionType::new("rbd", "", &[ANY, "bwlimit pool data-pool monhost username keyring namespace krbd"]),
        (DISKS, "images"),
    ),
    shared(SectionType::new("iscsi", "portal target", &[ANY, "bwlimit"]), ("images,none", "images")),
    shared(SectionType::new("iscsidirect", "portal target", &[ANY, "bwlimit"]), ("images,none", "images")),
    shared(
        SectionType::new(
            "zfs",
            "portal target pool blocksize iscsiprovider",
            &[ANY, "bwlimit nowritecache sparse comstar_hg comstar_tg lio_tpg zfs-base-path"],
        )
        .fixed("pool blocksize"),
        ("images", "images"),
    ),
    local(
        SectionType::new("esxi", "server username", &[ANY, "shared password port skip-cert-verification"]),
        ("import", "import"),
    ),
];
