//! Who uses a volume.

pub(in crate::engine) mod reads;
pub(in crate::engine) mod users;

pub(crate) use reads::{Depth, GuestList};
pub(crate) use users::{Usage, UseKind, Volume};
