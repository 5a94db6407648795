//! What an administrator sets on a node: its network, services and settings, and the journal that tells of them.

pub mod journal;
pub mod network;
pub mod services;
pub mod settings;

const NODE: &str = "/nodes/{node}";
