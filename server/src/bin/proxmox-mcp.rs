//! The MCP server. Under the name `proxmoxctl` or `proxops`, as through a link, it is the command line.
//! The bundle has no such link, so `proxmox-mcp approve` works too.

use std::{path::PathBuf, process::ExitCode};

fn main() -> ExitCode {
    let called = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    match ["proxmoxctl", "proxops"].into_iter().find(|name| proxmox_mcp::is_program(&called, name)) {
        Some(name) => proxmox_mcp::cli::main(name),
        None if std::env::args_os().nth(1).is_some_and(|word| word == "approve") => {
            proxmox_mcp::cli::main("proxmox-mcp")
        }
        None => proxmox_mcp::mcp::main(),
    }
}
