//! `/nodes/{node}/qemu` and `/nodes/{node}/lxc`. A handler serves both kinds where they agree.

pub mod agent;
pub mod config;
mod keys;
pub mod power;
pub mod status;
