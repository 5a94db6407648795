//! The config keys of VMs and containers.

use crate::api::param::{
    Param, alias, choice, flag, formatted, group, int, number, properties, storage, text,
};
use crate::state::values::Version::V9;
use crate::state::values::key_stem;

const COMMON: &[Param] = &[
    text("description").max_len(8192),
    formatted("hookscript", "pve-volume-id"),
    flag("onboot"),
    flag("protection"),
    formatted("startup", "pve-startup-order"),
    formatted("tags", "pve-tag-list"),
    flag("template"),
];

pub const QEMU: &[Param] = &[
    group(COMMON),
    flag("acpi"),
    text("affinity").pattern(r"\d+(-\d+)?(,\d+(-\d+)?)*"),
    properties(
        "agent",
        &[
            flag("enabled").default_key().required(),
            flag("freeze-fs").only(V9),
            flag("freeze-fs-on-backup"),
            flag("fstrim_cloned_disks"),
            flag("guest-fsfreeze").only(V9),
            choice("type", "virtio isa"),
        ],
    ),
    flag("allow-ksm").only(V9),
    text("amd-sev"),
    choice("arch", "x86_64 aarch64"),
    text("args"),
    properties(
        "audio0",
        &[choice("device", "ich9-intel-hda intel-hda AC97").required(), choice("driver", "spice none")],
    ),
    flag("autostart"),
    int("balloon").min(0),
    choice("bios", "seabios ovmf"),
    formatted("boot", "pve-qm-boot"),
    text("bootdisk").pattern(r"(ide|sata|scsi|virtio)\d+"),
    properties("cdrom", IDE),
    text("cicustom"),
    text("cipassword"),
    choice("citype", "configdrive2 nocloud opennebula"),
    flag("ciupgrade"),
    text("ciuser"),
    int("cores").min(1),
    text("cpu"),
    number("cpulimit").range(0, 128),
    int("cpuunits").range(1, 262_144),
    properties(
        "efidisk0",
        &[
            group(VOLUME),
            choice("efitype", "2m 4m"),
            choice("ms-cert", "2011 2023 2023w 2023k"),
            flag("pre-enrolled-keys"),
        ],
    ),
    flag("freeze"),
    text("hostpci[n]"),
    text("hotplug").pattern("[01]|((network|disk|cpu|memory|usb|cloudinit)[,; ]?)+"),
    choice("hugepages", "any 2 1024"),
    properties("ide[n]", IDE),
    text("intel-tdx").only(V9),
    formatted("ipconfig[n]", "pve-qm-ipconfig"),
    properties("ivshmem", &[text("name"), int("size").min(1).required()]),
    flag("keephugepages"),
    choice(
        "keyboard",
        "de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr",
    ),
    flag("kvm"),
    flag("localtime"),
    choice("lock", "backup clone create migrate rollback snapshot snapshot-delete suspending suspended"),
    properties(
        "machine",
        &[
            text("type").default_key().max_len(40).pattern(r"(pc|q35|virt)(-[\w.+-]+)?"),
            number("aw-bits").range(32, 64).only(V9),
            flag("enable-s3"),
            flag("enable-s4"),
            choice("viommu", "intel virtio"),
        ],
    ),
    properties("memory", &[int("current").min(16).default_key().required()]),
    number("migrate_downtime").min(0),
    int("migrate_speed").min(0),
    formatted("name", "dns-name"),
    formatted("nameserver", "address-list"),
    properties("net[n]", QEMU_NIC),
    flag("numa"),
    properties(
        "numa[n]",
        &[
            text("cpus").required(),
            text("hostnodes"),
            number("memory"),
            choice("policy", "preferred bind interleave"),
        ],
    ),
    choice("ostype", "other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"),
    text("parallel[n]").pattern(r"/dev/parport\d+|/dev/usb/lp\d+"),
    flag("reboot"),
    text("rng0"),
    properties("sata[n]", &[group(DRIVE), flag("ssd"), WWN]),
    properties(
        "scsi[n]",
        &[
            group(DRIVE),
            flag("iothread"),
            text("product").max_len(16),
            int("queues").min(2),
            flag("ro"),
            flag("scsiblock"),
            flag("ssd"),
            text("vendor").max_len(8),
            WWN,
        ],
    ),
    choice("scsihw", "lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),
    text("searchdomain"),
    text("serial[n]").pattern("/dev/.+|socket"),
    int("shares").range(0, 50_000),
    text("smbios1").max_len(512),
    int("smp").min(1),
    int("sockets").min(1),
    properties("spice_enhancements", &[flag("foldersharing"), choice("videostreaming", "off all filter")]),
    formatted("sshkeys", "urlencoded"),
    text("startdate").pattern(r"now|\d{4}-\d{1,2}-\d{1,2}(T\d{1,2}:\d{1,2}:\d{1,2})?"),
    flag("tablet"),
    flag("tdf"),
    properties("tpmstate0", &[group(VOLUME), choice("version", "v1.2 v2.0")]),
    properties(
        "unused[n]",
        &[formatted("file", "pve-volume-id").default_key().required(), alias("volume", "file", None)],
    ),
    properties("usb[n]", &[text("host").default_key(), formatted("mapping", "pve-configid"), flag("usb3")]),
    int("vcpus").min(1),
    properties(
        "vga",
        &[
            choice(
                "type",
                "cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware",
            )
            .default_key(),
            choice("clipboard", "vnc"),
            int("memory").range(4, 512),
        ],
    ),
    properties("virtio[n]", &[group(DRIVE), flag("iothread"), flag("ro")]),
    text("virtiofs[n]"),
    text("vmgenid").pattern("[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}|[01]"),
    storage("vmstatestorage"),
    text("watchdog"),
];

const SIZE: Param = formatted("size", "disk-size");
const WWN: Param = text("wwn").pattern("0x[0-9a-fA-F]{16}");
const IDE: &[Param] = &[group(DRIVE), formatted("model", "urlencoded").max_len(120), flag("ssd"), WWN];

const VOLUME: &[Param] = &[
    formatted("file", "pve-volume-id-or-qm-path").default_key().required(),
    alias("volume", "file", None),
    choice("format", "raw qcow qed qcow2 vmdk cloop"),
    formatted("import-from", "pve-volume-id-or-absolute-path"),
    SIZE,
];

const DRIVE: &[Param] = &[
    group(VOLUME),
    choice("aio", "native threads io_uring"),
    flag("backup"),
    choice("cache", "none writethrough writeback unsafe directsync"),
    flag("detect_zeroes"),
    choice("discard", "ignore on"),
    choice("media", "cdrom disk"),
    flag("replicate"),
    choice("rerror", "ignore report stop"),
    formatted("serial", "urlencoded").max_len(60),
    flag("shared"),
    flag("snapshot"),
    choice("werror", "enospc ignore report stop"),
    group(&[int("bps"), int("bps_rd"), int("bps_wr"), int("iops"), int("iops_rd"), int("iops_wr")]),
    group(&[int("iops_max"), int("iops_rd_max"), int("iops_wr_max")]),
    group(&[number("mbps"), number("mbps_rd"), number("mbps_wr")]),
    group(&[number("mbps_max"), number("mbps_rd_max"), number("mbps_wr_max")]),
    group(&[int("bps_max_length"), int("bps_rd_max_length"), int("bps_wr_max_length")]),
    group(&[int("iops_max_length"), int("iops_rd_max_length"), int("iops_wr_max_length")]),
];

pub const NIC_MODELS: &str = "e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er \
                              ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3";

/// `virtio=<mac>` gives both the model and the address.
const fn model(name: &'static str) -> Param {
    alias(name, "macaddr", Some("model"))
}

const NIC: &[Param] = &[
    formatted("bridge", "pve-bridge-id"),
    flag("firewall"),
    flag("link_down"),
    number("rate").min(0),
    int("tag").range(1, 4094),
    text("trunks").pattern(r"\d+(-\d+)?(;\d+(-\d+)?)*"),
];

const QEMU_NIC: &[Param] = &[
    group(NIC),
    choice("model", NIC_MODELS).default_key().required(),
    group(&[
        model("e1000"),
        model("e1000-82540em"),
        model("e1000-82544gc"),
        model("e1000-82545em"),
        model("e1000e"),
    ]),
    group(&[model("i82551"), model("i82557b"), model("i82559er"), model("ne2k_isa"), model("ne2k_pci")]),
    group(&[model("pcnet"), model("rtl8139"), model("virtio"), model("vmxnet3")]),
    formatted("macaddr", "mac-addr"),
    int("mtu").range(1, 65_520),
    int("queues").range(0, 64),
];

pub const LXC: &[Param] = &[
    group(COMMON),
    choice("arch", "amd64 i386 arm64 armhf riscv32 riscv64"),
    choice("cmode", "shell console tty"),
    flag("console"),
    int("cores").range(1, 8192),
    number("cpulimit").range(0, 8192),
    int("cpuunits").range(0, 500_000),
    flag("debug"),
    text("dev[n]"),
    text("entrypoint").only(V9),
    text("env").only(V9),
    properties(
        "features",
        &[flag("force_rw_sys"), flag("fuse"), flag("keyctl"), flag("mknod"), text("mount"), flag("nesting")],
    ),
    formatted("hostname", "dns-name").max_len(255),
    choice("lock", "backup create destroyed disk fstrim migrate mounted rollback snapshot snapshot-delete"),
    int("memory").min(16),
    properties("mp[n]", &[group(MOUNT), text("mp").required(), flag("backup"), flag("keepattrs").only(V9)]),
    formatted("nameserver", "lxc-ip-with-ll-iface-list"),
    properties(
        "net[n]",
        &[
            group(NIC),
            text("name").pattern(r"[-_.\w]+").required(),
            formatted("gw", "ipv4"),
            formatted("gw6", "ipv6"),
            flag("host-managed").only(V9),
            formatted("hwaddr", "mac-addr"),
            formatted("ip", "pve-ipv4-config"),
            formatted("ip6", "pve-ipv6-config"),
            int("mtu").range(64, 65_535),
            choice("type", "veth"),
        ],
    ),
    choice("ostype", "debian devuan ubuntu centos fedora opensuse archlinux alpine gentoo nixos unmanaged"),
    properties("rootfs", MOUNT),
    formatted("searchdomain", "dns-name-list"),
    int("swap").min(0),
    text("timezone"),
    int("tty").range(0, 6),
    flag("unprivileged"),
    properties("unused[n]", &[formatted("volume", "pve-volume-id").default_key().required()]),
];

const MOUNT: &[Param] = &[
    formatted("volume", "pve-volume-id-or-absolute-path").default_key().required(),
    flag("acl"),
    text("idmap").only(V9),
    text("mountoptions").pattern("((discard|lazytime|noatime|nodev|noexec|nosuid);?)+"),
    flag("quota"),
    flag("replicate"),
    flag("ro"),
    flag("shared"),
    SIZE,
];

/// The declaration of a config key, indexed or not.
pub fn declaration(keys: &[Param], key: &str) -> Option<Param> {
    let stem = key_stem(key);
    let declares =
        |param: &&Param| param.name == key || (stem != key && param.name.strip_suffix("[n]") == Some(stem));
    keys.iter().find(declares).copied()
}
