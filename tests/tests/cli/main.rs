//! The real `proxmoxctl`, against an emulator or with no settings at all.

mod commands;
mod doctor;
mod history;
mod query;
mod reading;
mod recipes;
mod recording;
mod report;

use std::{collections::BTreeMap, process::Stdio};

use fake_pve::{Cluster, FakePve};
use serde_json::Value;
use tokio::process::Command;

type Vars = BTreeMap<String, String>;

#[derive(Debug)]
struct Run {
    code: i32,
    out: String,
    err: String,
}

/// It gets no variable but these, so it can reach nothing that the test has not set up.
fn command(vars: &Vars, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cli-under-test"));
    command.args(shlex::split(line).unwrap()).env_clear().envs(vars).stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn run(vars: &Vars, line: &str) -> Run {
    let output = command(vars, line).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

impl Run {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    /// On either stream, taking any run of blanks for one.
    #[track_caller]
    fn says(self, words: &str) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(
            all.split_whitespace().collect::<Vec<_>>().join(" ").contains(words),
            "no {words:?} in:\n{all}"
        );
        self
    }
}

fn cluster(name: &str, overlay: &str) -> Cluster {
    let mut cluster = Cluster::load(name).unwrap();
    cluster.merge(overlay.parse().unwrap()).unwrap();
    cluster
}

async fn serve(name: &str, overlay: &str) -> FakePve {
    let cluster = cluster(name, overlay);
    let options = proxmox_mcp_tests::options(cluster.version);
    FakePve::start(cluster, options).await.unwrap()
}

/// The emulator's variables with these changed. An empty value counts as unset.
fn vars(pve: &FakePve, changes: &[(&str, &str)]) -> Vars {
    pve.env()
        .into_iter()
        .chain(changes.iter().map(|(name, value)| (name.to_string(), value.to_string())))
        .collect()
}

#[track_caller]
fn assert_only_read(pve: &FakePve) {
    let journal = pve.take_journal();
    assert!(!journal.requests.is_empty());
    assert_eq!(
        journal.requests.iter().find(|request| request.method != "GET").map(ToString::to_string),
        None
    );
    assert_eq!((journal.ssh_connections, journal.effects.len()), (0, 0));
}
