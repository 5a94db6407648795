//! fake-pve in another process: this program again, since cargo builds no other package's binary for a benchmark.

use std::{collections::BTreeMap, process::Command, time::Duration};

use anyhow::Result;
use fake_pve::{Cluster, FakePve, Options};
use serde::{Deserialize, Serialize};

use crate::programs::Process;

/// Followed by a [`Setting`] as JSON.
pub(crate) const SERVE: &str = "--serve";

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Setting {
    pub cluster: String,
    /// Added to the cluster, as TOML.
    pub overlay: String,
    /// How many files VM 100 has in `/many`.
    pub files: usize,
    pub latency_ms: u64,
    pub task_ms: u64,
    /// It takes connections, and answers no request.
    pub hangs: bool,
}

impl Setting {
    pub(crate) fn of(cluster: &str) -> Self {
        Self { cluster: cluster.to_owned(), ..Self::default() }
    }

    pub(crate) fn start(&self) -> Result<Emulator> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process = Process::start(command.arg(SERVE).arg(serde_json::to_string(self)?))?;
        Ok(Emulator { vars: serde_json::from_str(&process.line()?)?, process })
    }

    /// Prints the server's variables, and serves until a line or the end of stdin.
    pub(crate) fn serve(&self) -> Result<()> {
        let options = Options {
            latency: Duration::from_millis(self.latency_ms),
            task_time: Duration::from_millis(self.task_ms),
            journal: false,
            ..Options::default()
        };
        let files =
            (0..self.files).map(|number| format!("qemu.100.os.files.'/many/file-{number}.jpg' = {{}}\n"));
        let mut cluster = Cluster::load(&self.cluster)?;
        cluster.merge((files.collect::<String>() + &self.overlay).parse()?)?;
        let runtime = tokio::runtime::Runtime::new()?;
        let pve = runtime.block_on(FakePve::start(cluster, options))?;
        if self.hangs {
            pve.inject(serde_json::from_value(
                serde_json::json!({ "on": "* /**", "do": "hang", "times": 0 }),
            )?);
        }
        println!("{}", serde_json::to_string(&pve.env())?);
        Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?)
    }
}

pub(crate) struct Emulator {
    pub vars: BTreeMap<String, String>,
    process: Process,
}

impl Drop for Emulator {
    /// A kill would leave its temporary files behind.
    fn drop(&mut self) {
        let _ = self.process.ask_to_end();
    }
}
