//! What a tool cannot do. Each case that must not compile is the first one with one line changed.
//!
//! A tool reads, and describes a write:
//! ```no_run
//! # use proxmox_mcp::engine::{Endpoint, Reader, Step};
//! # async fn plan(pve: &Reader, endpoint: Endpoint) {
//! let _ = pve.get(endpoint.clone()).await;
//! let _ = Step::post(endpoint, "Start VM 100");
//! # }
//! ```
//!
//! Its reader has no method that writes:
//! ```compile_fail,E0599
//! # use proxmox_mcp::engine::{Endpoint, Reader, Step};
//! # async fn plan(pve: &Reader, endpoint: Endpoint) {
//! let _ = pve.post(endpoint).await;
//! # }
//! ```
//!
//! It cannot get past its reader to the engine's client:
//! ```compile_fail,E0616
//! # use proxmox_mcp::engine::{Endpoint, Reader, Step};
//! # async fn plan(pve: &Reader, endpoint: Endpoint) {
//! let _ = &pve.engine;
//! # }
//! ```
//!
//! It cannot apply a plan:
//! ```compile_fail,E0603
//! # use proxmox_mcp::engine::{Endpoint, Reader, Step};
//! # async fn plan(pve: &Reader, endpoint: Endpoint) {
//! let _ = proxmox_mcp::engine::apply::run;
//! # }
//! ```
//!
//! It cannot forge a permit, or have the gate make one:
//! ```compile_fail,E0603
//! # use proxmox_mcp::engine::{Endpoint, Reader, Step};
//! # async fn plan(pve: &Reader, endpoint: Endpoint) {
//! let _ = proxmox_mcp::engine::gate::WritePermit(());
//! # }
//! ```
//! ```compile_fail,E0603
//! # use proxmox_mcp::engine::{Endpoint, Reader, Step};
//! # async fn plan(pve: &Reader, endpoint: Endpoint) {
//! let _ = proxmox_mcp::engine::gate::open;
//! # }
//! ```
//!
//! It cannot make a reader, with which it could reach a socket before the gate:
//! ```compile_fail,E0624
//! # use proxmox_mcp::engine::{Endpoint, Reader, Step};
//! # async fn plan(pve: &Reader, endpoint: Endpoint) {
//! let _ = Reader::new;
//! # }
//! ```
