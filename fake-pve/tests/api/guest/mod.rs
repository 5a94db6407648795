//! The life cycle of guests, by Proxmox's own rules.

mod config;
mod drives;
mod import;
mod leftovers;
mod locks;
mod losses;
mod migration;
mod power;
mod provision;
mod rights;
mod sharing;

/// Running, with a snapshot.
const WEB: &str = "/nodes/pve1/qemu/100";
/// Stopped, with a snapshot and an unused disk.
const DEV_BOX: &str = "/nodes/pve1/qemu/102";
/// Stopped, with one disk on ZFS.
const SCRATCH: &str = "/nodes/pve3/qemu/106";
const TEMPLATE: &str = "/nodes/pve1/qemu/9000";
/// A running container with a snapshot.
const PIHOLE: &str = "/nodes/pve1/lxc/200";
/// A stopped container with a snapshot.
const SANDBOX: &str = "/nodes/pve1/lxc/202";
/// A stopped container on ZFS.
const BUILD_CACHE: &str = "/nodes/pve2/lxc/204";

const VM_ARCHIVE: &str = "pbs:backup/vm/100/2026-01-14T03:00:00Z";
const CONTAINER_ARCHIVE: &str = "pbs:backup/ct/200/2026-01-14T03:00:00Z";
const NOTHING: [&str; 0] = [];
