//! An MCP server for Proxmox VE whose writes are gated.
