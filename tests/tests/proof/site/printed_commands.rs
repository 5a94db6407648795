//! A command that the programs print must work as it is printed.

use std::{collections::BTreeMap, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use super::{Site, printed, status_of};
use crate::{
    client::{Client, Generation},
    start,
};

/// Runs a line in which nothing but its own flags leads to the config file.
async fn run(line: &str) -> Result<(bool, String)> {
    let words = shlex::split(line).context("not a command")?;
    let output =
        Command::new(env!("CARGO_BIN_EXE_cli-under-test")).env_clear().args(&words[1..]).output().await?;
    Ok((output.status.success(), printed(&output)))
}

#[tokio::test]
async fn the_fixes_and_hints_of_health_name_their_cluster() -> Result<()> {
    let site = Site::start().await?;
    site.configure("[cluster.home]\nHOME\n[cluster.work]\nWORK")?;
    site.work.merge("qemu.102.config.onboot = 1".parse()?)?;
    let flags = format!("--config {}", site.path("config.toml").display());
    let (_, report) = run(&format!("proxmoxctl health {flags}")).await?;
    let (_, of_work) = report.split_once("== work ==").context(report.clone())?;

    let fix = of_work.lines().find(|line| line.contains("to preview: ") && line.contains("start_resource"));
    let (_, fix) = fix.and_then(|line| line.split_once("to preview: ")).context(report.clone())?;
    site.home.take_journal();
    let (is_fine, preview) = run(fix).await?;
    ensure!(
        is_fine && preview.contains("status/start") && site.home.take_journal().is_empty(),
        "{fix}\n{preview}"
    );

    let hints: Vec<_> = of_work.split('`').filter(|part| part.starts_with("proxmoxctl ")).collect();
    assert!(!hints.is_empty(), "{report}");
    assert!(hints.iter().all(|hint| hint.ends_with(&format!("{flags} --cluster work"))), "{hints:?}");
    Ok(())
}

#[tokio::test]
async fn doctor_puts_a_clusters_pin_where_that_cluster_reads_it() -> Result<()> {
    let site = Site::start().await?;
    let vars = site.work.env();
    let [url, id, secret] = ["URL", "TOKEN_ID", "TOKEN_SECRET"].map(|name| &vars[&format!("PROXMOX_{name}")]);
    let file = format!(
        "[cluster.home]\nHOME\n[cluster.work]\nurl = '{url}'\ntoken_id = '{id}'\ntoken_secret = '{secret}'"
    );
    site.configure(&file)?;
    let report = printed(&site.cli("doctor", "").await?);
    let fix = report.lines().find_map(|line| line.split_once("Under [cluster.work], set: "));
    site.configure(&format!("{file}\n{}", fix.context(report.clone())?.1))?;
    assert!(printed(&site.cli("doctor", "").await?).contains("Ready."));
    Ok(())
}

#[tokio::test]
async fn the_bundle_names_a_command_that_approves_though_it_has_no_proxmoxctl() -> Result<()> {
    let site = Site::start().await?;
    let program = site.path("a bundle/bin/proxmox-mcp");
    std::fs::create_dir_all(site.path("a bundle/bin"))?;
    // By another process, since a file that one of our threads has open for writing cannot be run.
    ensure!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_server-under-test"))
            .arg(&program)
            .status()
            .await?
            .success()
    );

    let manifest: Value = serde_json::from_str(include_str!("../../../../packaging/manifest.json"))?;
    let mut vars: BTreeMap<String, String> =
        serde_json::from_value(manifest["server"]["mcp_config"]["env"].clone())?;
    assert_eq!(vars["PROXMOX_APPROVAL"], "${user_config.approval}");
    vars.retain(|_, value| !value.starts_with("${"));
    vars.extend(site.home.env().into_iter().filter(|(name, _)| name != "PROXMOX_STATE_DIR"));
    let mut server = Command::new(&program);
    server.env_clear().envs(vars).env("HOME", site.path(""));
    server.envs([("PROXMOX_APPROVAL", "write"), ("PROXMOX_APPROVAL_WAIT", "0")]);
    server.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut client = Client::connect(&mut server, Generation::Handshake).await?;

    let pending = client.call(&start(102)).await?;
    let command =
        pending["error"].as_str().and_then(|text| text.split('`').nth(1)).context(pending.clone())?;
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("HOME", site.path("")).args(["-c", &format!("echo y | {command}")]);
    let answered = printed(&shell.output().await?);
    assert!(answered.contains("status/start") && answered.contains("Approved"), "{command}: {answered}");
    assert_eq!(client.call(&start(102)).await?.get("code"), None);
    assert_eq!(status_of(&site.home, "102"), "running");
    Ok(())
}
