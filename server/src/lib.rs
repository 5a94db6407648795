//! An MCP server for Proxmox VE whose writes are gated.
//!
//! A tool in [`tools`] only reads, and returns an answer or a plan. The [`engine`] checks the gate before it lets
//! a tool read, and it alone applies a plan. [`mcp`] serves the tool list over stdio, and [`cli`] its reads as commands.

mod audit_reader;
pub mod cli;
pub mod config;
#[cfg(feature = "demo")]
mod demo;
pub mod engine;
pub mod error;
pub mod ids;
mod launch;
mod log;
pub mod mcp;
mod outline;
mod pbs;
mod product;
pub mod pve;
#[cfg(feature = "demo")]
mod record;
#[cfg(feature = "demo")]
mod rehearsal;
mod system;
pub mod tools;

pub use config::Config;
pub use engine::{Activity, Approval, Caller, Engine, Question, Reply, Response};
pub use system::is_program;
