//! The real binary with a config file: several clusters, several clients, and property 13.

mod backup_servers;
mod client_config;
mod clusters;
mod fallback;
mod file;
mod http;
mod http_client;
mod printed_commands;
mod shared_storage;
mod short_list;
mod slow;
mod terminal;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Output, Stdio},
};

use anyhow::Result;
use fake_pve::{FakePve, Options};
use proxmox_mcp_tests::{Call, VERSIONS, homelab};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::client::{Client, Generation, server};

/// Two clusters, and a home folder for their config file.
struct Site {
    home: FakePve,
    work: FakePve,
    folder: TempDir,
}

impl Site {
    async fn start() -> Result<Self> {
        let start = async |version| anyhow::Ok(FakePve::start(homelab(version)?, Options::default()).await?);
        Ok(Self { home: start(VERSIONS[1]).await?, work: start(VERSIONS[0]).await?, folder: TempDir::new()? })
    }

    /// Writes the config file. In `text`, HOME and WORK stand for the keys that lead to each emulator.
    fn configure(&self, text: &str) -> Result<()> {
        let keys_of = |pve: &FakePve| -> String {
            let vars = pve.env().into_iter().filter(|(name, _)| name != "PROXMOX_STATE_DIR");
            vars.map(|(name, value)| format!("{} = {value:?}\n", name["PROXMOX_".len()..].to_lowercase()))
                .collect()
        };
        let text = format!("format = 1\n{text}")
            .replace("HOME", &keys_of(&self.home))
            .replace("WORK", &keys_of(&self.work));
        self.write("config.toml", text)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.path(name), content)?;
        Ok(fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600))?)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn vars(&self) -> BTreeMap<String, String> {
        let paths = [("HOME", self.path("")), ("PROXMOX_CONFIG", self.path("config.toml"))];
        paths.map(|(name, path)| (name.to_owned(), path.display().to_string())).into()
    }

    fn server(&self) -> Command {
        server(&self.vars())
    }

    async fn connect(&self) -> Result<Client> {
        Client::connect(&mut self.server(), Generation::Stateless).await
    }

    /// Runs `proxmoxctl`, and types `input` at it.
    async fn cli(&self, line: &str, input: &str) -> Result<Output> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cli-under-test"));
        command.env_clear().envs(self.vars()).args(line.split(' '));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        if let Some(mut stdin) = child.stdin.take().filter(|_| !input.is_empty()) {
            // A command that has nothing to ask may have ended already.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        Ok(child.wait_with_output().await?)
    }

    fn audit_log(&self) -> Result<Vec<Value>> {
        fs::read_to_string(self.path("audit.jsonl"))?
            .lines()
            .map(|line| Ok(serde_json::from_str(line)?))
            .collect()
    }

    fn is_untouched(&self) -> bool {
        self.home.take_journal().is_empty() && self.work.take_journal().is_empty()
    }
}

fn on(cluster: &str, call: Call) -> Call {
    call.with(&json!({ "cluster": cluster }))
}

/// Waits until `holds`.
async fn eventually(mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let looking = async {
        while !holds().await? {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(crate::client::PATIENCE, looking).await?
}

fn printed(output: &Output) -> String {
    [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat()
}

fn status_of(pve: &FakePve, vmid: &str) -> Value {
    pve.settle();
    pve.state()["qemu"][vmid]["status"].take()
}
