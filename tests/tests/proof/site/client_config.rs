//! What `proxmoxctl client-config` prints must start a working server.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Site, printed};
use crate::{
    client::{Client, Generation, server},
    status,
};

/// `command` and `env`, as a shell reads them from a `claude mcp add` line.
fn of_shell_line(line: &str) -> Result<Value> {
    let words = shlex::split(line).context("not a command")?;
    let env: Value = words.iter().filter_map(|word| word.split_once('=')).collect();
    Ok(json!({ "command": words.last(), "env": env }))
}

#[tokio::test]
async fn each_config_works_from_another_folder_and_holds_no_secret() -> Result<()> {
    let (site, elsewhere) = (Site::start().await?, tempfile::tempdir()?);
    let mut vars = site.home.env();
    std::fs::copy(&vars["PROXMOX_CA_FILE"], site.path("our ca.pem"))?;
    vars.extend([
        ("PROXMOX_CA_FILE".into(), "our ca.pem".into()),
        ("PROXMOX_PASSWORD".into(), "another program's".into()),
    ]);
    std::fs::create_dir_all(site.path(".config/proxmox-mcp"))?;
    site.write(".config/proxmox-mcp/secret", &vars["PROXMOX_TOKEN_SECRET"])?;
    for (client, pointer) in [
        ("claude-code", ""),
        ("claude-desktop", "/mcpServers/proxmox"),
        ("codex", "/mcp_servers/proxmox"),
        ("cursor", "/mcpServers/proxmox"),
        ("vscode", "/servers/proxmox"),
        ("openclaw", "/mcp/servers/proxmox"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cli-under-test"));
        let output = command
            .env_clear()
            .envs(&vars)
            .current_dir(&site.folder)
            .args(["client-config", client])
            .output()
            .await?;
        let (said, text) = (printed(&output), String::from_utf8(output.stdout)?);
        assert!(!said.contains(&vars["PROXMOX_TOKEN_SECRET"]) && !said.contains("another program"), "{said}");
        let config: Value = match client {
            "claude-code" => of_shell_line(&text)?,
            "codex" => toml::from_str(&text)?,
            _ => serde_json::from_str(&text)?,
        };
        let entry = config.pointer(pointer).context(said)?;
        assert!(
            entry["command"]
                .as_str()
                .is_some_and(|path| path.starts_with('/') && path.ends_with("/proxmox-mcp"))
        );
        let env: BTreeMap<String, String> = serde_json::from_value(entry["env"].clone())?;
        let mut command = server(&env);
        let mut started = Client::connect(
            command.env("HOME", site.path("")).current_dir(&elsewhere),
            Generation::Handshake,
        )
        .await?;
        assert!(started.call(&status()).await?["nodes"].is_array(), "{client}");
    }
    site.configure("HOME")?;
    for client in ["n8n", "open-webui"] {
        let said =
            printed(&site.cli(&format!("client-config {client} --url https://mcp.example/mcp"), "").await?);
        assert!(
            said.contains("https://mcp.example/mcp") && said.contains(&format!("client-key {client}")),
            "{said}"
        );
    }
    Ok(())
}
