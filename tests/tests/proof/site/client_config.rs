//! What `proxmoxctl client-config` prints must start a working server.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    Site,
    http_client::{Service, section},
    printed, status_of,
};
use crate::{
    client::{Client, Generation, server},
    fault, start, status,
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
    Ok(())
}

/// The server's entry in the config that is printed for a client, and what is said beside it.
async fn entry_of(site: &Site, client: &str, flags: &str) -> Result<(Value, String)> {
    let output = site.cli(format!("client-config {client} {flags}").trim(), "").await?;
    let (said, text) = (printed(&output), String::from_utf8(output.stdout)?);
    let config: Value = match client {
        "codex" => toml::from_str(&text).context(said.clone())?,
        _ => serde_json::from_str(&text).context(said.clone())?,
    };
    let places = ["/mcpServers/proxmox", "/mcp_servers/proxmox", "/servers/proxmox", "/mcp/servers/proxmox"];
    let entry = places.iter().find_map(|place| config.pointer(place)).context(said.clone())?;
    Ok((entry.clone(), said))
}

#[tokio::test]
async fn a_client_that_cannot_ask_gets_its_approval_from_the_terminal() -> Result<()> {
    let site = Site::start().await?;
    site.configure("approval = 'write'\napproval_wait = 0\nHOME")?;
    assert!(entry_of(&site, "cursor", "").await?.0["env"].get("PROXMOX_APPROVAL_VIA").is_none());
    for (client, vmid) in [("claude-desktop", 102), ("openclaw", 106)] {
        let env = serde_json::from_value(entry_of(&site, client, "").await?.0["env"].take())?;
        let mut started = Client::connect(&mut server(&env), Generation::Handshake).await?;
        assert_eq!(started.call(&start(vmid)).await?["code"], "APPROVAL_PENDING", "{client}");
        assert!(printed(&site.cli("approve", "y\n").await?).contains("Approved"), "{client}");
        assert_eq!(started.call(&start(vmid)).await?.get("code"), None, "{client}");
        assert_eq!(status_of(&site.home, &vmid.to_string()), "running");
    }
    Ok(())
}

#[tokio::test]
async fn the_server_answers_before_each_client_gives_up() -> Result<()> {
    let site = Site::start().await?;
    for (setting, longest) in [("", 590), ("max_wait = 3000", 3000)] {
        site.configure(&format!("{setting}\nHOME"))?;
        for client in ["claude-desktop", "cursor"] {
            assert_eq!(entry_of(&site, client, "").await?.0["env"]["PROXMOX_MAX_WAIT"], "50", "{client}");
        }
        let (codex, openclaw) =
            (entry_of(&site, "codex", "").await?.0, entry_of(&site, "openclaw", "").await?.0);
        assert_eq!(codex["tool_timeout_sec"], longest + 10);
        assert_eq!(openclaw["requestTimeoutMs"], (longest + 10) * 1000);
        for entry in [codex, openclaw] {
            assert_eq!(entry["env"]["PROXMOX_MAX_WAIT"].as_str(), setting.is_empty().then_some("590"));
        }
    }
    Ok(())
}

#[tokio::test]
async fn with_a_url_each_client_connects_over_http() -> Result<()> {
    const URL: &str = "https://mcp.example/mcp";
    let site = Site::start().await?;
    site.configure("HOME")?;
    let flag = "--url https://mcp.example";
    for (client, url, login) in [
        ("claude-desktop", "/args/2", "/env/AUTH_HEADER"),
        ("codex", "/url", "/http_headers/Authorization"),
        ("cursor", "/url", "/headers/Authorization"),
        ("vscode", "/url", "/headers/Authorization"),
        ("openclaw", "/url", "/headers/Authorization"),
    ] {
        let (entry, said) = entry_of(&site, client, flag).await?;
        let text = |pointer| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        assert!(text(url) == URL && text(login).starts_with("Bearer "), "{said}");
        assert!(!said.contains("PROXMOX_") && said.contains(&format!("client-key {client}")), "{said}");
    }
    let said = printed(&site.cli(&format!("client-config claude-code {flag}"), "").await?);
    assert!(
        said.contains(&format!("--transport http proxmox {URL} --header 'Authorization: Bearer ")),
        "{said}"
    );
    assert!(
        printed(&site.cli("client-config open-webui", "").await?).contains("URL: http://localhost:8765/mcp")
    );
    Ok(())
}

#[tokio::test]
async fn the_advice_for_a_client_in_a_container_leads_to_a_call_that_works() -> Result<()> {
    const HOST: &str = "host.docker.internal:8765";
    let site = Site::start().await?;
    site.configure(&format!("HOME\n{}", section("n8n")))?;
    let said = printed(&site.cli(&format!("client-config n8n --url http://{HOST}/mcp"), "").await?);
    assert!(said.contains("--http 0.0.0.0:8765 --http-behind-proxy"), "{said}");
    let advised = |key: &str| said.lines().find(|line| line.trim().starts_with(key)).context(said.clone());
    let (hosts, wait, approval) = (advised("http_hosts")?, advised("max_wait")?, advised("approval_via")?);
    site.configure(&format!("approval = 'write'\n{hosts}\nHOME\n{}\n{wait}\n{approval}", section("n8n")))?;
    let service = Service::start(&site).await?;
    let response = service.stateless("n8n", "tools/list", json!({})).header("Host", HOST).send().await?;
    assert_eq!(response.status(), 200);
    Ok(())
}

#[tokio::test]
async fn a_clients_own_wait_caps_that_of_a_file_which_it_shares() -> Result<()> {
    let site = Site::start().await?;
    site.configure("max_wait = 3000\nHOME")?;
    site.home.inject(fault(json!({ "on": "POST /**", "do": "task-hang" })));
    let mut started =
        Client::connect(site.server().env("PROXMOX_MAX_WAIT", "0.2"), Generation::Handshake).await?;
    let reply = started.call(&start(102).with(&json!({ "wait": true, "wait_timeout": 3000 }))).await?;
    assert_eq!(reply["finished"], false, "{reply}");
    Ok(())
}
