//! A stateful emulator of the Proxmox VE API.

pub mod schema;
