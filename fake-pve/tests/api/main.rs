//! The emulator's routes, as a client sees them over HTTPS.

mod access;
mod backup_jobs;
mod client;
mod cluster_files;
mod clusters;
mod config_files;
mod datacenter;
mod figures;
mod firewall;
mod guest;
mod ha;
mod host;
mod networks;
mod other_clients;
mod packages;
mod pbs;
mod pools;
mod replication;
mod replies;
mod second_factors;
mod serve;
mod storage;
mod storage_config;
mod vzdump;
