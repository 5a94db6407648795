//! `/nodes/{node}/qemu` and `/nodes/{node}/lxc`. A handler serves both kinds where they agree.

pub(super) mod agent;
pub(super) mod bulk;
pub(super) mod clone;
pub(super) mod cloud_init;
pub(super) mod config;
pub(super) mod console;
pub(super) mod create;
pub(super) mod destroy;
pub(super) mod disks;
mod drives;
pub(super) mod edit;
pub(super) mod feature;
mod keys;
pub(super) mod migrate;
pub(super) mod power;
mod reassign;
pub(super) mod restore;
mod rights;
mod settings;
pub(super) mod snapshot_config;
pub(super) mod snapshots;
pub(super) mod status;
mod vm_status;
