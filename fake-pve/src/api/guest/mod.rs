//! `/nodes/{node}/qemu` and `/nodes/{node}/lxc`. A handler serves both kinds where they agree.

pub mod agent;
pub mod bulk;
pub mod clone;
pub mod cloud_init;
pub mod config;
pub mod console;
pub mod create;
pub mod destroy;
pub mod disks;
mod drives;
pub mod edit;
mod keys;
pub mod migrate;
pub mod power;
mod reassign;
pub mod restore;
mod rights;
mod settings;
pub mod snapshot_config;
pub mod snapshots;
pub mod status;
mod vm_status;
