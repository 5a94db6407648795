//! The release server and its yardstick, each in a process of its own.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::usage::{cpu_ms, memory_mib};
use serde_json::{Value, json};

use crate::emulator::Emulator;

pub(crate) struct Programs {
    server: PathBuf,
    print_a_line: PathBuf,
}

impl Programs {
    pub(crate) fn build() -> Result<Self> {
        let print_a_line = Path::new(env!("CARGO_TARGET_TMPDIR")).join("print_a_line");
        let source = print_a_line.with_extension("rs");
        std::fs::write(&source, r#"fn main() { println!("a line") }"#)?;
        let built = Command::new("rustc").arg("-O").arg(&source).arg("-o").arg(&print_a_line).status()?;
        ensure!(built.success(), "rustc failed");
        let server = match std::env::var_os("BENCHMARK_SERVER") {
            Some(path) => {
                std::fs::canonicalize(&path).with_context(|| format!("BENCHMARK_SERVER={path:?}"))?
            }
            None => env!("CARGO_BIN_EXE_server-under-test").into(),
        };
        Ok(Self { server, print_a_line })
    }

    pub(crate) fn print_a_line(&self) -> Result<Process> {
        Process::start(Command::new(&self.print_a_line).env_clear())
    }

    pub(crate) fn server(&self, emulator: &Emulator) -> Result<Server> {
        Self::connect(Command::new(&self.server).env_clear().envs(&emulator.vars))
    }

    pub(crate) fn configured_server(&self, config: &Path) -> Result<Server> {
        Self::connect(Command::new(&self.server).env_clear().arg("--config").arg(config))
    }

    pub(crate) fn demo(&self, cluster_file: &Path) -> Result<Server> {
        Self::connect(Command::new(&self.server).env_clear().arg("--demo").arg(cluster_file))
    }

    /// Gives the server's URL too.
    pub(crate) fn http_server(&self, emulator: &Emulator, config: &Path) -> Result<(Process, String)> {
        let mut command = Command::new(&self.server);
        command.env_clear().envs(&emulator.vars).args(["--http", "0", "--config"]).arg(config);
        let mut process = Process::start(command.stderr(Stdio::piped()))?;
        let mut line = String::new();
        BufReader::new(process.child.stderr.as_mut().context("no pipe")?).read_line(&mut line)?;
        let url = line.trim().strip_prefix("proxmox-mcp: serving ").context(line.clone())?.to_owned();
        Ok((process, url))
    }

    /// Under this name the server's program is the command line, as it is in the packages.
    pub(crate) fn cli(&self, emulator: &Emulator, command: &str) -> Result<Process> {
        Process::start(
            Command::new(&self.server)
                .arg0("proxmoxctl")
                .env_clear()
                .envs(&emulator.vars)
                .arg(command)
                .stderr(Stdio::null()),
        )
    }

    /// Returns as soon as the server has answered `initialize`.
    fn connect(command: &mut Command) -> Result<Server> {
        let mut server = Server { process: Process::start(command)?, last_id: 0 };
        let client = json!({ "name": "benchmark", "version": "1" });
        server.begin(
            "initialize",
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client }),
        )?;
        server.process.line()?;
        server
            .process
            .stdin
            .write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")?;
        Ok(server)
    }
}

pub(crate) struct Process {
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self { child, stdin, stdout: BufReader::new(stdout) })
    }

    pub(crate) fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.stdout.read_line(&mut line)? > 0, "the process ended");
        Ok(line)
    }

    /// Gives the peak memory in MiB. It is read between chunks of output, since a process that has ended has none.
    pub(crate) fn copy_output(mut self, file: &mut impl Write) -> Result<f64> {
        let mut peak = None;
        while std::io::copy(&mut self.stdout.by_ref().take(4096), file)? > 0 {
            peak = memory_mib(self.child.id(), "VmHWM").ok().or(peak);
        }
        ensure!(self.child.wait()?.success(), "the command failed");
        peak.context("the command ended before its memory was read")
    }

    /// Sends a line, and waits for the exit.
    pub(crate) fn ask_to_end(&mut self) -> Result<()> {
        self.stdin.write_all(b"\n")?;
        Ok(self.child.wait().map(drop)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct Server {
    process: Process,
    last_id: u64,
}

impl Server {
    fn begin(&mut self, method: &str, params: Value) -> Result<()> {
        self.last_id += 1;
        let request = json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        Ok(self.process.stdin.write_all(format!("{request}\n").as_bytes())?)
    }

    pub(crate) fn begin_call(&mut self, tool: &str, arguments: &Value) -> Result<()> {
        self.begin("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// The next reply, which must be a success. It is not parsed, so that the client's own cost stays out.
    pub(crate) fn reply(&mut self) -> Result<String> {
        let reply = self.process.line()?;
        ensure!(reply.contains(r#""isError":false"#), "a call failed: {reply}");
        Ok(reply)
    }

    pub(crate) fn call(&mut self, tool: &str, arguments: &Value) -> Result<String> {
        self.begin_call(tool, arguments)?;
        self.reply()
    }

    /// The JSON in the reply's text block.
    pub(crate) fn ask(&mut self, tool: &str, arguments: &Value) -> Result<Value> {
        let reply: Value = serde_json::from_str(&self.call(tool, arguments)?)?;
        Ok(serde_json::from_str(reply["result"]["content"][0]["text"].as_str().context("no text")?)?)
    }

    /// Sends a `ping` and waits for its reply. Tells whether a call's reply came first.
    pub(crate) fn ping(&mut self) -> Result<bool> {
        self.begin("ping", json!({}))?;
        let mut has_call_ended = false;
        while self.process.line()?.contains(r#""isError":"#) {
            has_call_ended = true;
        }
        Ok(has_call_ended)
    }

    pub(crate) fn tool_list(&mut self) -> Result<String> {
        self.begin("tools/list", json!({}))?;
        self.process.line()
    }

    pub(crate) fn cpu_ms(&self) -> Result<f64> {
        cpu_ms(self.process.child.id())
    }

    pub(crate) fn peak_mib(&self) -> Result<f64> {
        memory_mib(self.process.child.id(), "VmHWM")
    }
}
