//! A command that the programs print must work as it is printed.

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::{Site, printed};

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
