//! The read-only command line.

fn main() -> std::process::ExitCode {
    proxmox_mcp::cli::main("proxmoxctl")
}
