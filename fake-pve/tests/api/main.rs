//! The emulator's routes, as a client sees them over HTTPS.

mod access;
mod backup_jobs;
mod client;
mod datacenter;
mod firewall;
mod ha;
mod host;
mod pools;
mod replication;
mod storage_config;
