//! `proxmoxctl` under its other name.

fn main() -> std::process::ExitCode {
    proxmox_mcp::cli::main("proxops")
}
