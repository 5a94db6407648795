//! The MCP server.

fn main() -> std::process::ExitCode {
    proxmox_mcp::mcp::main()
}
