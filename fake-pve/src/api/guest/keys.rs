//! The config keys of VMs and containers.

use crate::api::param::{
    Param, alias, choice, flag, formatted, group, int, number, properties, storage, text,
};
use crate::schema::format::drive::{IDE, IMAGE_FORMAT, SATA, SCSI, VIRTIO, VOLUME};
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

pub(super) const QEMU: &[Param] = &[
    group(COMMON),
    flag("acpi"),
    formatted("affinity", "pve-cpuset"),
    properties(
        "agent",
        &[
            flag("enabled").default_key().required(),
            flag("freeze-fs").only(V9),
            flag("freeze-fs-on-backup"),
            alias("freeze-fs-on-backup", "freeze-fs", None).only(V9),
            flag("fstrim_cloned_disks"),
            alias("guest-fsfreeze", "freeze-fs", None).only(V9),
            choice("type", "virtio isa"),
        ],
    ),
    flag("allow-ksm").only(V9),
    formatted("amd-sev", "pve-qemu-sev-fmt"),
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
    formatted("bootdisk", "pve-qm-bootdisk").pattern(r"(ide|sata|scsi|virtio)\d+"),
    formatted("cdrom", "pve-qm-ide"),
    formatted("cicustom", "pve-qm-cicustom"),
    text("cipassword"),
    choice("citype", "configdrive2 nocloud opennebula"),
    flag("ciupgrade"),
    text("ciuser"),
    int("cores").min(1),
    formatted("cpu", "pve-vm-cpu-conf"),
    number("cpulimit").range(0, 128),
    int("cpuunits").range(1, 262_144),
    properties(
        "efidisk0",
        &[
            group(VOLUME),
            IMAGE_FORMAT,
            IMPORT,
            choice("efitype", "2m 4m"),
            choice("ms-cert", "2011 2023 2023w 2023k"),
            flag("pre-enrolled-keys"),
        ],
    ),
    flag("freeze"),
    formatted("hostpci[n]", "pve-qm-hostpci"),
    formatted("hotplug", "pve-hotplug-features"),
    choice("hugepages", "any 2 1024"),
    properties("ide[n]", &[group(IDE), IMPORT]),
    formatted("intel-tdx", "pve-qemu-tdx-fmt").only(V9),
    formatted("ipconfig[n]", "pve-qm-ipconfig"),
    properties("ivshmem", &[text("name").pattern("[a-zA-Z0-9-]+"), int("size").min(1).required()]),
    flag("keephugepages"),
    choice(
        "keyboard",
        "de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr",
    ),
    flag("kvm"),
    flag("localtime"),
    choice("lock", "backup clone create migrate rollback snapshot snapshot-delete suspending suspended"),
    MACHINE,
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
            text("cpus").pattern(NUMBER_RANGES).required(),
            text("hostnodes").pattern(NUMBER_RANGES),
            number("memory"),
            choice("policy", "preferred bind interleave"),
        ],
    ),
    choice("ostype", "other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"),
    text("parallel[n]").pattern(r"/dev/parport\d+|/dev/usb/lp\d+"),
    flag("reboot"),
    formatted("rng0", "pve-qm-rng"),
    properties("sata[n]", &[group(SATA), IMPORT]),
    properties("scsi[n]", &[group(SCSI), IMPORT]),
    choice("scsihw", "lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),
    text("searchdomain"),
    text("serial[n]").pattern("/dev/.+|socket"),
    text("serial[n]").pattern("/dev/[^,]+|socket").only(V9),
    int("shares").range(0, 50_000),
    formatted("smbios1", "pve-qm-smbios1").max_len(512),
    int("smp").min(1),
    int("sockets").min(1),
    properties("spice_enhancements", &[flag("foldersharing"), choice("videostreaming", "off all filter")]),
    formatted("sshkeys", "urlencoded"),
    text("startdate").pattern(r"now|\d{4}-\d{1,2}-\d{1,2}(T\d{1,2}:\d{1,2}:\d{1,2})?"),
    flag("tablet"),
    flag("tdf"),
    properties(
        "tpmstate0",
        &[group(VOLUME), IMPORT, choice("format", "raw qcow2 vmdk").only(V9), choice("version", "v1.2 v2.0")],
    ),
    properties(
        "unused[n]",
        &[formatted("file", "pve-volume-id").default_key().required(), alias("volume", "file", None)],
    ),
    properties(
        "usb[n]",
        &[
            text("host")
                .default_key()
                .pattern(r"(?i:(0x)?[0-9a-f]{4}:(0x)?[0-9a-f]{4}|\d+-\d+(\.\d+)*|spice)"),
            formatted("mapping", "pve-configid"),
            flag("usb3"),
        ],
    ),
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
    properties("virtio[n]", &[group(VIRTIO), IMPORT]),
    properties(
        "virtiofs[n]",
        &[
            formatted("dirid", "pve-configid").default_key().required(),
            choice("cache", "auto always metadata never"),
            flag("direct-io"),
            flag("expose-acl"),
            flag("expose-xattr"),
        ],
    ),
    text("vmgenid").pattern("[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}|[01]"),
    storage("vmstatestorage"),
    formatted("watchdog", "pve-qm-watchdog"),
];

const IMPORT: Param = formatted("import-from", "pve-volume-id-or-absolute-path");
const NUMBER_RANGES: &str = r"\d+(-\d+)?(;\d+(-\d+)?)*";

pub(super) const MACHINE: Param = properties(
    "machine",
    &[
        text("type").default_key().max_len(40).pattern(
            r"pc|q35|pc(-i440fx|-q35)?-\d+(\.\d+)+(\+pve\d+)?(\.pxe)?|virt(-\d+(\.\d+)+)?(\+pve\d+)?",
        ),
        number("aw-bits").range(32, 64).only(V9),
        flag("enable-s3"),
        flag("enable-s4"),
        choice("viommu", "intel virtio"),
    ],
);

pub(super) const NIC_MODELS: &str = "e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er \
                              ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3";

/// `virtio=<mac>` gives both the model and the address.
const fn model(name: &'static str) -> Param {
    alias(name, "macaddr", Some("model"))
}

const NIC: &[Param] =
    &[formatted("bridge", "pve-bridge-id"), flag("firewall"), flag("link_down"), int("tag").range(1, 4094)];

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
    number("rate").min(0),
    text("trunks").pattern(NUMBER_RANGES),
];

pub(super) const LXC: &[Param] = &[
    group(COMMON),
    choice("arch", "amd64 i386 arm64 armhf riscv32 riscv64"),
    choice("cmode", "shell console tty"),
    flag("console"),
    int("cores").range(1, 8192),
    number("cpulimit").range(0, 8192),
    int("cpuunits").range(0, 500_000),
    flag("debug"),
    properties(
        "dev[n]",
        &[
            formatted("path", "pve-lxc-dev-string").default_key(),
            flag("deny-write"),
            int("gid").min(0),
            text("mode").pattern("0[0-7]{3}"),
            int("uid").min(0),
        ],
    ),
    text("entrypoint").pattern(r"[^\x00-\x08\x0a-\x1F\x7F]+").only(V9),
    text("env").pattern(r"\w+=[^\x00-\x08\x0a-\x1F\x7F]*(\x00\w+=[^\x00-\x08\x0a-\x1F\x7F]*)*").only(V9),
    properties(
        "features",
        &[
            flag("force_rw_sys"),
            flag("fuse"),
            flag("keyctl"),
            flag("mknod"),
            text("mount").pattern(r"[\w; ]+"),
            flag("nesting"),
        ],
    ),
    formatted("hostname", "dns-name").max_len(255),
    choice("lock", "backup create destroyed disk fstrim migrate mounted rollback snapshot snapshot-delete"),
    int("memory").min(16),
    properties(
        "mp[n]",
        &[
            group(MOUNT),
            formatted("mp", "pve-lxc-mp-string").required(),
            flag("backup"),
            flag("keepattrs").only(V9),
        ],
    ),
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
            number("rate"),
            text("trunks").pattern(r"\d+(;\d+)*"),
            choice("type", "veth"),
        ],
    ),
    choice("ostype", "debian devuan ubuntu centos fedora opensuse archlinux alpine gentoo nixos unmanaged"),
    properties("rootfs", MOUNT),
    formatted("searchdomain", "dns-name-list"),
    int("swap").min(0),
    formatted("timezone", "pve-ct-timezone"),
    int("tty").range(0, 6),
    flag("unprivileged"),
    properties("unused[n]", &[formatted("volume", "pve-volume-id").default_key().required()]),
];

const MOUNT: &[Param] = &[
    formatted("volume", "pve-lxc-mp-string").default_key().required(),
    flag("acl"),
    text("idmap").pattern(r"passthrough|[ug]:\d+:\d+:[1-9]\d*(;[ug]:\d+:\d+:[1-9]\d*)*").only(V9),
    text("mountoptions").pattern(r"((discard|lazytime|noatime|nodev|noexec|nosuid)(;\b|$))+"),
    flag("quota"),
    flag("replicate"),
    flag("ro"),
    flag("shared"),
    formatted("size", "disk-size"),
];

/// The declaration of a config key, indexed or not.
pub(super) fn declaration(keys: &[Param], key: &str) -> Option<Param> {
    let stem = key_stem(key);
    let declares =
        |param: &&Param| param.name == key || (stem != key && param.name.strip_suffix("[n]") == Some(stem));
    keys.iter().find(declares).copied()
}
