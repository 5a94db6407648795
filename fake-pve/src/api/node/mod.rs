//! What an administrator sets on a node: its network, services and settings, and the journal that tells of them.

pub(super) mod journal;
pub(super) mod network;
pub(super) mod packages;
pub(super) mod pci;
pub(super) mod services;
pub(super) mod settings;

const NODE: &str = "/nodes/{node}";
