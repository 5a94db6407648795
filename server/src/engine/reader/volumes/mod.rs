//! Who uses a volume.

mod index;
mod other_clusters;
mod owners;
mod users;

pub(crate) use users::{SearchGap, Usage, Use, UseKind, Volume};
