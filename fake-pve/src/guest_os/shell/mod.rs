//! A small POSIX shell. Each process is a task that holds its own copy of the `Shell`.

mod builtins;
mod expand;
mod parse;
mod run;
mod syntax;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::process::OnTerm;
use super::stream::{BROKEN_PIPE, Stream};
use super::{Machine, programs};
use syntax::{Command, Form, Piece};

pub(super) type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
/// An exit status, or a jump out of the enclosing commands.
pub(super) type Outcome = Result<u8, Jump>;

const KILLED_BY_SIGPIPE: u8 = 141;

pub(super) enum Jump {
    Exit(u8),
    Break,
    Continue,
}

#[derive(Clone)]
pub(super) struct Shell {
    pub machine: Machine,
    pub pid: u32,
    pub environment: BTreeMap<String, String>,
    pub folder: String,
    streams: BTreeMap<u32, Stream>,
    pub shell_pid: u32,
    variables: BTreeMap<String, String>,
    arguments: Vec<String>,
    functions: BTreeMap<String, Arc<Command>>,
    traps: BTreeMap<String, String>,
    jobs: BTreeMap<u32, Child>,
    last_job: Option<u32>,
    status: u8,
    substitution_status: u8,
    depth: usize,
}

#[derive(Clone)]
struct Child {
    pid: u32,
    status: watch::Receiver<Option<u8>>,
}

impl Child {
    async fn wait(mut self) -> u8 {
        // No status is ever sent when the fork failed.
        self.status.wait_for(Option::is_some).await.ok().and_then(|status| *status).unwrap_or(126)
    }
}

/// The words of a line that is one command and in which a shell would expand or redirect nothing.
pub(crate) fn plain_words(line: &str) -> Option<Vec<String>> {
    let list = parse::parse(line).ok()?;
    let [chain] = list.as_slice() else { return None };
    let [pipeline] = chain.pipelines.as_slice() else { return None };
    let [command] = pipeline.commands.as_slice() else { return None };
    let Form::Simple { assignments, words } = &command.form else { return None };
    if chain.background || !assignments.is_empty() || !command.redirects.is_empty() {
        return None;
    }
    let plain = |part: &syntax::Part| match &part.piece {
        Piece::Text(text) if part.quoted || !text.contains(['*', '?']) => Some(text.clone()),
        _ => None,
    };
    words.iter().map(|word| word.iter().map(plain).collect()).collect()
}

impl Shell {
    pub(super) fn first(machine: Machine, streams: [Stream; 3], environment: &[(&str, &str)]) -> Self {
        Self {
            machine,
            pid: 0,
            environment: environment
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            folder: "/".into(),
            streams: (0..).zip(streams).collect(),
            shell_pid: 0,
            variables: BTreeMap::new(),
            arguments: Vec::new(),
            functions: BTreeMap::new(),
            traps: BTreeMap::new(),
            jobs: BTreeMap::new(),
            last_job: None,
            status: 0,
            substitution_status: 0,
            depth: 0,
        }
    }

    pub(super) fn start(self, argv: Vec<String>) -> JoinHandle<u8> {
        tokio::spawn(self.fork(|shell| Box::pin(async move { shell.exec(&argv).await })).wait())
    }

    /// Starts `argv` as init would, in a session of its own and with nothing of this shell's.
    pub(super) fn start_unit(&self, argv: Vec<String>) {
        let streams = [Stream::Null, Stream::Null, Stream::Null];
        let in_session = ["setsid".to_owned()].into_iter().chain(argv).collect();
        Self::first(self.machine.clone(), streams, &[]).start(in_session);
    }

    /// Makes this process the program `argv`.
    pub(super) fn exec<'a>(&'a mut self, argv: &'a [String]) -> Pending<'a, Outcome> {
        Box::pin(async move {
            self.traps.clear();
            self.machine.processes.with(self.pid, |process| {
                process.command = argv.join(" ");
                if process.on_term != OnTerm::Ignore {
                    process.on_term = OnTerm::Die;
                }
            });
            self.descend().await?;
            let (Ok(status) | Err(Jump::Exit(status))) = programs::run(self, argv).await else {
                return Ok(0);
            };
            Err(Jump::Exit(status))
        })
    }

    /// What `sh -c` does.
    pub(super) async fn interpret(&mut self, script: &str, arguments: &[String]) -> Outcome {
        self.variables.clear();
        self.functions.clear();
        self.arguments = arguments.to_vec();
        self.shell_pid = self.pid;
        self.status = 0;
        self.evaluate(script).await
    }

    async fn evaluate(&mut self, script: &str) -> Outcome {
        match parse::parse(script) {
            Ok(list) => self.list(&list).await,
            Err(problem) => Err(Jump::Exit(self.complain(2, format!("sh: {problem}")).await)),
        }
    }

    fn fork(
        mut self,
        body: impl for<'a> FnOnce(&'a mut Shell) -> Pending<'a, Outcome> + Send + 'static,
    ) -> Child {
        let (report, status) = watch::channel(None);
        let processes = self.machine.processes.clone();
        let Some((pid, killed)) = processes.fork(self.pid) else { return Child { pid: u32::MAX, status } };
        self.pid = pid;
        self.traps.clear();
        self.jobs.clear();
        tokio::spawn(async move {
            let life = async {
                let status = match body(&mut self).await {
                    Ok(status) | Err(Jump::Exit(status)) => status,
                    Err(Jump::Break | Jump::Continue) => 0,
                };
                if let Some(action) = self.traps.remove("EXIT") {
                    let _ = self.evaluate(&action).await;
                }
                status
            };
            let status = tokio::select! {
                biased;
                Ok(signal) = killed => 128 + signal,
                status = life => status,
            };
            processes.remove(pid);
            report.send_replace(Some(status));
        });
        Child { pid, status }
    }

    /// Counts one more level of calls, so that endless recursion cannot overflow the emulator's stack.
    async fn descend(&mut self) -> Result<(), Jump> {
        self.depth += 1;
        if self.depth > 48 {
            return Err(Jump::Exit(
                self.complain(2, "sh: nested deeper than fake-pve simulates".into()).await,
            ));
        }
        Ok(())
    }

    pub(super) fn stream(&self, descriptor: u32) -> Stream {
        self.streams.get(&descriptor).cloned().unwrap_or(Stream::Closed)
    }

    pub(super) async fn print(&self, bytes: impl Into<Vec<u8>>) -> Outcome {
        match self.stream(1).write(&self.machine, bytes.into()).await {
            Ok(()) => Ok(0),
            Err(BROKEN_PIPE) => Err(Jump::Exit(KILLED_BY_SIGPIPE)),
            Err(problem) => Err(Jump::Exit(self.complain(1, format!("write error: {problem}")).await)),
        }
    }

    /// Prints a line on stderr and returns `status`.
    pub(super) async fn complain(&self, status: u8, line: String) -> u8 {
        let _ = self.stream(2).write(&self.machine, format!("{line}\n").into()).await;
        status
    }

    pub(super) fn absolute(&self, path: &str) -> String {
        if path.starts_with('/') { path.into() } else { format!("{}/{path}", self.folder) }
    }
}
