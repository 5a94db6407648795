//! The MCP server. Under the name `proxmoxctl` or `proxops`, as through a link, it is the command line.

use std::{path::PathBuf, process::ExitCode};

fn main() -> ExitCode {
    let called = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    match ["proxmoxctl", "proxops"].into_iter().find(|name| called.ends_with(name)) {
        Some(name) => proxmox_mcp::cli::main(name),
        None => proxmox_mcp::mcp::main(),
    }
}
