//! What configs, storage definitions and requests say about volumes. The engine puts it together with the
//! cluster's state, in `engine/volumes`.

mod effects;
mod references;
mod storages;
#[cfg(test)]
mod tests;

pub(crate) use effects::{Action, Disks, Effect, Guests, When, plain_volid};
pub(crate) use references::{Location, Reference, is_volume_key, references_in};
pub(crate) use storages::Storages;
