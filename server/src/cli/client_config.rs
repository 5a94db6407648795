//! `proxmoxctl client-config`: the present settings, in the form that an MCP client takes.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::output::{self, Failure, shell_line};
use crate::{
    config::{self, ConfigError, Vars},
    launch::Options,
};

const SECRET: &str = "PROXMOX_TOKEN_SECRET";
const SECRET_FILE: &str = "PROXMOX_TOKEN_SECRET_FILE";
const USUAL_SECRET_FILE: &str = "~/.config/proxmox-mcp/secret";

/// Print an MCP client's config from the present settings, without the secret
#[derive(clap::Args)]
pub(super) struct ClientConfig {
    #[arg(value_name = "CLIENT", ignore_case = true)]
    client: Client,
    /// For n8n and open-webui: where they reach the server of --http
    #[arg(long, value_name = "URL", default_value = "http://localhost:8765/mcp")]
    url: url::Url,
}

#[derive(Clone, Copy, ValueEnum)]
enum Client {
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

/// How a client starts the server.
struct Start {
    command: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

impl ClientConfig {
    pub(super) async fn print(self, options: &Options) -> Result<(), Failure> {
        let start = async || Start::read(options).await;
        let entry = |Start { command, args, env }| json!({ "command": command, "args": args, "env": env });
        let pretty = |config: Value| format!("{config:#}");
        let (place, config) = match self.client {
            Client::ClaudeCode => ("Run this", start().await?.for_claude_code()),
            Client::ClaudeDesktop => (
                "Add this to claude_desktop_config.json",
                pretty(json!({ "mcpServers": { "proxmox": entry(start().await?) } })),
            ),
            Client::Cursor => (
                "Add this to ~/.cursor/mcp.json",
                pretty(json!({ "mcpServers": { "proxmox": entry(start().await?) } })),
            ),
            Client::Openclaw => (
                "Add this to ~/.openclaw/openclaw.json",
                pretty(json!({ "mcp": { "servers": { "proxmox": entry(start().await?) } } })),
            ),
            Client::Vscode => {
                let mut entry = entry(start().await?);
                entry["type"] = "stdio".into();
                ("Add this to .vscode/mcp.json", pretty(json!({ "servers": { "proxmox": entry } })))
            }
            Client::Codex => {
                let mut entry = entry(start().await?);
                // Its 60 s would cut short a wait for a backup or a migration.
                entry["tool_timeout_sec"] = 600.into();
                let config =
                    toml::to_string(&json!({ "mcp_servers": { "proxmox": entry } })).unwrap_or_default();
                ("Add this to ~/.codex/config.toml", config)
            }
            Client::N8n => (
                "Enter this in an MCP Client Tool node",
                self.form(
                    "n8n",
                    ["Endpoint", "Server Transport: HTTP Streamable", "Authentication: Bearer Auth"],
                    options,
                )?,
            ),
            Client::OpenWebui => (
                "Enter this under Admin Settings > External Tools > Add Server",
                self.form("open-webui", ["URL", "Type: MCP (Streamable HTTP)", "Auth: Bearer"], options)?,
            ),
        };
        output::note(&format!("{place}:"));
        output::print(&config)
    }

    /// For a client that connects over HTTP, and is set up in a web form.
    fn form(
        &self,
        name: &str,
        [address, transport, login]: [&str; 3],
        options: &Options,
    ) -> Result<String, Failure> {
        if options.settings()?.clients().is_empty() {
            output::note(&format!(
                "First add a client to the config file: proxmoxctl client-key {name} >> FILE"
            ));
        }
        output::note("The server must be running, as by: proxmox-mcp --config FILE --http 8765");
        Ok(format!(
            "{address}: {}\n{transport}\n{login}, with the key that `proxmoxctl client-key` showed",
            self.url
        ))
    }
}

impl Start {
    /// A client starts the server in another folder and without the shell's variables.
    async fn read(options: &Options) -> Result<Self, ConfigError> {
        // Settings that would stop the server are no config to hand on.
        drop(options.launch().await?);
        let vars = options.vars();
        let mut env = config::portable(Vars(&vars));
        if env.remove(SECRET).is_some() {
            output::note(&format!(
                "First save the token's secret:\n  mkdir -p ~/.config/proxmox-mcp && (umask 077; printenv {SECRET} > {USUAL_SECRET_FILE})"
            ));
            env.insert(SECRET_FILE.to_owned(), USUAL_SECRET_FILE.to_owned());
        }
        let mut args = Vec::new();
        #[cfg(feature = "demo")]
        if let Some(list) = &options.demo {
            let absolute = |source: &str| {
                std::fs::canonicalize(source).map_or(source.to_owned(), |path| path.display().to_string())
            };
            args.push(format!("--demo={}", list.split(',').map(absolute).collect::<Vec<_>>().join(",")));
        }
        args.extend(options.cluster.iter().map(|name| format!("--cluster={name}")));
        let own = std::env::current_exe().unwrap_or_default();
        Ok(Self { command: own.with_file_name("proxmox-mcp").display().to_string(), args, env })
    }

    fn for_claude_code(&self) -> String {
        let variables =
            self.env.iter().map(|(name, value)| shell_line(&["--env", &format!("{name}={value}")]));
        let command: Vec<_> =
            ["--", &self.command].into_iter().chain(self.args.iter().map(String::as_str)).collect();
        let first = "claude mcp add --scope user --transport stdio proxmox".to_owned();
        std::iter::once(first)
            .chain(variables)
            .chain([shell_line(&command)])
            .collect::<Vec<_>>()
            .join(" \\\n  ")
    }
}
