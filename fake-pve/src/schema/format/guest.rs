//! Formats of the values in a guest's config.

use super::Rule::{self, CheckedMembers, Function, Matches, Members, Passes};
use super::drive::{DRIVE_KEYS, IDE};
use super::names::{CPU_MODELS, CPU_MODELS_SINCE_9, TIME_ZONES};
use super::{Verdict, digits, is_one_of, require};
use crate::api::param::{Param, choice, flag, formatted, int, text};
use crate::schema::indexed_keys;
use crate::state::values::Version::{self, V8, V9};
use crate::state::values::{Props, split_list};

pub(super) const FORMATS: &[(&str, Rule)] = &[
    ("pve-vmid", Matches(r"[1-9]\d{2,8}", "value does not look like a valid VM ID")),
    ("pve-tag", Matches(r"\w[\w+.-]*", "invalid characters in tag")),
    ("pve-startup-order", Passes(is_startup_order, "unable to parse startup options")),
    ("pve-cpuset", Passes(is_cpu_set, "unable to parse cpuset option")),
    ("pve-hotplug-features", Function(hotplug_features)),
    (
        "pve-phys-bits",
        Passes(
            |bits| bits == "host" || matches!(digits(bits), Some(8..=64)),
            "value must be an integer between 8 and 64 or 'host'",
        ),
    ),
    ("pve-vm-cpu-conf", CheckedMembers(CPU, cpu)),
    (
        "pve-qm-boot",
        Members(&[
            text("legacy").pattern("[acdn]{1,4}").default_key(),
            formatted("order", "pve-qm-bootdev-list"),
        ]),
    ),
    (
        "pve-qm-bootdev",
        Passes(
            |key| is_key("ide[n] scsi[n] virtio[n] sata[n] net[n] usb[n] hostpci[n]", key),
            "invalid boot device '{}'",
        ),
    ),
    ("pve-qm-bootdisk", Passes(|key| is_key(DRIVE_KEYS, key), "invalid boot disk '{}'")),
    ("pve-qm-ide", Members(IDE)),
    ("pve-qm-hostpci", Members(PCI_DEVICE)),
    ("pve-qm-smbios1", Members(SMBIOS)),
    (
        "pve-qm-cicustom",
        Members(&[
            formatted("meta", "pve-volume-id"),
            formatted("network", "pve-volume-id"),
            formatted("user", "pve-volume-id"),
            formatted("vendor", "pve-volume-id"),
        ]),
    ),
    (
        "pve-qm-ipconfig",
        Members(&[
            formatted("ip", "pve-ipv4-config"),
            formatted("ip6", "pve-ipv6-config"),
            formatted("gw", "ipv4").requires("ip"),
            formatted("gw6", "ipv6").requires("ip6"),
        ]),
    ),
    (
        "pve-qm-rng",
        Members(&[
            choice("source", "/dev/urandom /dev/random /dev/hwrng").default_key().required(),
            int("max_bytes"),
            int("period"),
        ]),
    ),
    (
        "pve-qm-watchdog",
        Members(&[
            choice("model", "i6300esb ib700").default_key(),
            choice("action", "reset shutdown poweroff pause debug none"),
        ]),
    ),
    (
        "pve-qemu-sev-fmt",
        Members(&[
            choice("type", "std es snp").default_key().required(),
            flag("allow-smt"),
            flag("kernel-hashes"),
            flag("no-debug"),
            flag("no-key-sharing"),
        ]),
    ),
    (
        "pve-qemu-tdx-fmt",
        Members(&[
            choice("type", "tdx").default_key().required(),
            flag("attestation").required(),
            int("vsock-cid").min(2),
            int("vsock-port").min(0),
        ]),
    ),
    (
        "pve-ct-timezone",
        Passes(
            |zone| matches!(zone, "host" | "UTC") || is_one_of(TIME_ZONES, zone),
            "invalid time zone '{}'",
        ),
    ),
    ("pve-lxc-mp-string", Passes(has_no_dot_segment, "{} contains illegal character sequences")),
    (
        "pve-lxc-dev-string",
        Passes(|path| path.starts_with("/dev/") && has_no_dot_segment(path), "{} is not a valid device path"),
    ),
];

const CPU: &[Param] = &[
    text("cputype").default_key(),
    text("flags").pattern(r"[+-][\w.-]+(;[+-][\w.-]+)*"),
    int("guest-phys-bits").range(32, 64).only(V9),
    flag("hidden"),
    text("hv-vendor-id").pattern("[a-zA-Z0-9]{1,12}"),
    int("level").range(0, 4_294_967_295).only(V9),
    formatted("phys-bits", "pve-phys-bits"),
    text("reported-model"),
];

const PCI_DEVICE: &[Param] = &[
    text("host").default_key().pattern(r"(([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?(;\b|$))+"),
    formatted("mapping", "pve-configid"),
    choice("driver", "vfio keep").only(V9),
    flag("legacy-igd"),
    text("mdev").pattern("[^/.:]+"),
    flag("pcie"),
    flag("rombar"),
    text("romfile").pattern("[^,;]+"),
    flag("x-vga"),
    pci_id("vendor-id"),
    pci_id("device-id"),
    pci_id("sub-vendor-id"),
    pci_id("sub-device-id"),
];

const fn pci_id(name: &'static str) -> Param {
    text(name).pattern("0x[0-9a-fA-F]{4}")
}

const SMBIOS: &[Param] = &[
    text("uuid").pattern("[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}"),
    flag("base64"),
    base64("family"),
    base64("manufacturer"),
    base64("product"),
    base64("serial"),
    base64("sku"),
    base64("version"),
];

const fn base64(name: &'static str) -> Param {
    text(name).pattern("[A-Za-z0-9+/]+={0,2}")
}

fn is_key(keys: &str, key: &str) -> bool {
    indexed_keys(keys).any(|known| known == key)
}

/// Such as `0,4-7`.
fn is_startup_order(text: &str) -> bool {
    let is_item = |item: &str| {
        let number = ["order=", "up=", "down="].iter().find_map(|key| item.strip_prefix(key)).unwrap_or(item);
        item.trim().is_empty() || digits(number).is_some()
    };
    // Perl takes these two for false.
    !matches!(text, "" | "0") && text.split(',').all(is_item)
}

fn is_cpu_set(set: &str) -> bool {
    set.split_terminator(',').map(str::trim).all(|part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        digits(first).zip(digits(last)).is_some_and(|(first, last)| first <= last)
    })
}

fn hotplug_features(list: &str, _: Version) -> Verdict {
    split_list(list).filter(|_| !matches!(list, "0" | "1")).try_for_each(|feature| {
        let known = is_one_of("network disk cpu memory usb cloudinit", feature);
        require(known, || format!("invalid hotplug feature '{feature}'"))
    })
}

fn cpu(cpu: &Props, version: Version) -> Verdict {
    let model = cpu.text("cputype").ok_or("CPU is missing cputype")?;
    // An emulated cluster defines no CPU models of its own.
    if let Some(custom) = model.strip_prefix("custom-") {
        return Err(format!("Custom cputype '{custom}' not found"));
    }
    require(is_one_of(CPU_MODELS, model) || (version == V9 && is_one_of(CPU_MODELS_SINCE_9, model)), || {
        format!("Built-in cputype '{model}' is not defined (missing 'custom-' prefix?)")
    })?;
    let allowed = match version {
        V8 => {
            "pcid spec-ctrl ibpb ssbd virt-ssbd amd-ssbd amd-no-ssb pdpe1gb md-clear hv-tlbflush hv-evmcs aes"
        }
        V9 => {
            "aes amd-no-ssb amd-ssbd hv-evmcs hv-tlbflush ibpb md-clear nested-virt pcid pdpe1gb spec-ctrl ssbd \
             virt-ssbd"
        }
    };
    let mut flags = split_list(cpu.text("flags").unwrap_or_default());
    require(flags.all(|flag| is_one_of(allowed, flag.get(1..).unwrap_or_default())), || {
        format!("VM-specific CPU flags must be a subset of: {}", allowed.replace(' ', ", "))
    })?;
    require(!cpu.contains_key("reported-model"), || {
        "Property 'reported-model' not allowed in VM-specific CPU config.".into()
    })
}

fn has_no_dot_segment(path: &str) -> bool {
    !path.starts_with("../") && path.split('/').skip(1).all(|name| !matches!(name, "." | ".."))
}
