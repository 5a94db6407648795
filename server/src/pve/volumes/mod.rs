//! What configs, storage definitions and requests say about volumes. The engine puts it together with the
//! cluster's state, in `engine/reader/volumes` and `engine/checks/volumes`.

mod config_file;
mod effects;
mod host_paths;
mod references;
mod storages;
#[cfg(test)]
mod tests;
mod twins;

pub(crate) use config_file::ConfigFile;
pub(crate) use effects::{Action, Disks, Effect, Guests, When, plain_volid};
pub(crate) use host_paths::HostPaths;
pub(crate) use references::{Location, Reference, is_cloud_init_drive, is_volume_key, references_in};
pub(crate) use storages::Storages;
