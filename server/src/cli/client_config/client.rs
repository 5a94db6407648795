//! What each MCP client can do, and how its config file is laid out.

use clap::ValueEnum;
use serde_json::{Value, json};

/// A client's own limit lies this many seconds above the server's longest wait, so that the reply comes in time.
const MARGIN: u64 = 10;
/// The seconds after which a client that uses the TypeScript SDK's default gives up on a call.
const USUAL_LIMIT: u64 = 60;
/// What a client's limit is raised to, where its config can do that.
const RAISED_LIMIT: u64 = 600;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Openclaw,
    N8n,
    OpenWebui,
}

impl Client {
    pub(super) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// Completes a sentence that leads to its config.
    pub(super) fn place(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Run this",
            Self::ClaudeDesktop => "Add this to claude_desktop_config.json",
            Self::Codex => "Add this to ~/.codex/config.toml",
            Self::Cursor => "Add this to ~/.cursor/mcp.json",
            Self::Vscode => "Add this to .vscode/mcp.json",
            Self::Openclaw => "Add this to ~/.openclaw/openclaw.json",
            Self::N8n => "Enter this in an MCP Client Tool node",
            Self::OpenWebui => "Add this as an MCP connection under Admin Settings > Integrations",
        }
    }

    /// The others connect only over HTTP, and are set up in a web form.
    pub(super) fn starts_servers(self) -> bool {
        !matches!(self, Self::N8n | Self::OpenWebui)
    }

    /// Whether it shows the server's question to a person, which MCP calls elicitation.
    pub(super) fn can_ask(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Codex | Self::Cursor | Self::Vscode)
    }

    /// The most tools that it hands to a model, for all of its servers together, if its manual names a cap.
    pub(super) fn most_tools(self) -> Option<usize> {
        match self {
            Self::Cursor => Some(40),
            Self::Vscode => Some(128),
            _ => None,
        }
    }

    /// The `PROXMOX_MAX_WAIT` that suits it, given the operator's own. `None` leaves the server's default.
    pub(super) fn max_wait(self, chosen: Option<u64>) -> Option<u64> {
        match self {
            // They wait for hours.
            Self::ClaudeCode | Self::Vscode => chosen,
            Self::Codex | Self::Openclaw => chosen.or(Some(RAISED_LIMIT - MARGIN)),
            Self::ClaudeDesktop | Self::Cursor | Self::N8n | Self::OpenWebui => {
                Some(chosen.unwrap_or(u64::MAX).min(USUAL_LIMIT - MARGIN))
            }
        }
    }

    /// Its config file with this one server in it. Where the file can, it lets a call outlast `max_wait`.
    pub(super) fn file_with(self, mut server: Value, max_wait: Option<u64>) -> Value {
        let limit = RAISED_LIMIT.max(max_wait.unwrap_or(0).saturating_add(MARGIN));
        match self {
            Self::Codex => {
                server["tool_timeout_sec"] = limit.into();
                json!({ "mcp_servers": { "proxmox": server } })
            }
            Self::Openclaw => {
                server["requestTimeoutMs"] = limit.saturating_mul(1000).into();
                json!({ "mcp": { "servers": { "proxmox": server } } })
            }
            Self::Vscode => json!({ "servers": { "proxmox": server } }),
            _ => json!({ "mcpServers": { "proxmox": server } }),
        }
    }

    pub(super) fn text_of(self, file: &Value) -> String {
        if self == Self::Codex { toml::to_string(file).unwrap_or_default() } else { format!("{file:#}") }
    }
}
