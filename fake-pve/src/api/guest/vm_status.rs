//! What a VM's status has and a container's lacks: ballooning, the display, and what QEMU tells of its devices.

use serde_json::{Map, Value, json};

use crate::api::{joined, row};
use crate::state::guest::{Guest, Vmid, disks};
use crate::state::values::{Props, Size, Version, key_index, key_stem};

/// What follows from the config alone.
pub(super) fn configured(guest: &Guest) -> Value {
    let floor = guest.config.number("balloon").filter(|floor| *floor > 0).map(Size::mib);
    row! {
        "balloon_min": floor, "shares": floor.map(|_| guest.config.number("shares").unwrap_or(1000)),
        "serial": guest.config.keys().any(|key| key_stem(key) == "serial").then_some(1),
    }
}

/// A VM with a `vga` key always has `clipboard`, though it be null.
pub(super) fn display(guest: &Guest) -> Value {
    let Some(vga) = guest.config.text("vga").map(|vga| Props::parse(vga, "type")) else { return Value::Null };
    let has_spice =
        vga.text("type").is_some_and(|kind| kind.starts_with("qxl") || kind.starts_with("virtio"));
    joined(json!({ "clipboard": vga.text("clipboard") }), row! { "spice": has_spice.then_some(1) })
}

/// For a running VM. `totals` is its row of figures, whose traffic goes to the first NIC and the first drive.
pub(super) fn devices(version: Version, vmid: Vmid, guest: &Guest, totals: &Value) -> Value {
    let share = |position: usize, key: &str| if position == 0 { totals[key].clone() } else { 0.into() };
    let nics =
        guest.config.keys().filter_map(|key| key_index(key, "net")).enumerate().map(|(position, index)| {
            let traffic = row! { "netin": share(position, "netin"), "netout": share(position, "netout") };
            (format!("tap{vmid}i{index}"), traffic)
        });
    let mut drives: Vec<_> = disks(&guest.config)
        .filter(|(key, _)| !matches!(key_stem(key), "unused" | "vmstate" | "tpmstate"))
        .collect();
    drives.sort_by_key(|(key, disk)| disk.options.text("media") == Some("cdrom") || *key == "efidisk0");
    let drives = drives.iter().enumerate().map(|(position, (key, _))| {
        let traffic =
            row! { "rd_bytes": share(position, "diskread"), "wr_bytes": share(position, "diskwrite") };
        ((*key).to_owned(), joined(idle_drive(), traffic))
    });
    let unless_empty = |members: Map<String, Value>| Some(members).filter(|members| !members.is_empty());
    let qemu = if version == Version::V9 { "10.1" } else { "9.2" };
    let machine = Props::parse(guest.config.text("machine").unwrap_or_default(), "type");
    let chipset =
        if machine.text("type").is_some_and(|name| name.contains("q35")) { "q35" } else { "i440fx" };
    let row = row! {
        "qmpstatus": guest.status, "running-qemu": format!("{qemu}.2"),
        "running-machine": format!("pc-{chipset}-{qemu}+pve0"), "proxmox-support": { "pbs-dirty-bitmap": true },
        "nics": unless_empty(nics.collect()), "blockstat": unless_empty(drives.collect()),
    };
    // `balloon=0` leaves out the device.
    if guest.config.text("balloon") == Some("0") {
        return row;
    }
    let size = guest.max_memory();
    joined(row, row! { "balloon": size, "ballooninfo": { "actual": size, "max_mem": size } })
}

fn idle_drive() -> Value {
    let mut stats = row! {
        "account_failed": true, "account_invalid": true, "timed_stats": [], "idle_time_ns": 0,
        "wr_highest_offset": 0, "rd_merged": 0, "wr_merged": 0, "unmap_merged": 0, "unmap_bytes": 0,
    };
    for kind in ["rd", "wr", "flush", "unmap"] {
        let counters = ["{}_operations", "{}_total_time_ns", "failed_{}_operations", "invalid_{}_operations"];
        counters.iter().for_each(|name| stats[name.replace("{}", kind)] = 0.into());
    }
    stats
}
