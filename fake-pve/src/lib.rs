//! A stateful emulator of the Proxmox VE API, and of a Proxmox Backup Server beside it.
//!
//! [`FakePve::start`] serves a [`Cluster`] over HTTPS on a loopback port. It journals what it is sent and what
//! that does, and goes wrong on demand through [`Fault`]s.

pub mod api;
mod emulator;
mod error;
mod fault;
mod file;
mod guest_os;
mod journal;
mod schema;
mod ssh;
pub mod state;
mod system;
mod wire;

pub use api::pbs::PbsSchema;
pub use emulator::{FakePve, Options};
pub use error::{ApiError, ApiResult, Error};
pub use fault::{Action, Fault};
pub use journal::{Effect, EffectKind, Journal, Request};
pub use schema::ApiSchema;
pub use state::Cluster;
pub use state::values::Version;
