//! Running a script inside a guest: by `pct exec` on its node, by SSH to it, or through its agent.

mod agent;
mod route;

use std::{borrow::Cow, time::Duration};

use serde_json::{Map, Value, json};

use super::description::{Audience, StepDescription};
pub(crate) use super::host::apt;
pub(crate) use crate::engine::cluster::{
    command::{Argv, Capture, fitting, whole_characters},
    ssh::Credentials,
};
use crate::{
    engine::{
        cluster::{
            Cancellation, Cluster,
            command::{End, Job, Ran},
        },
        gate::WritePermit,
        reader::Reader,
    },
    error::{Error, Kind, Result},
};
pub(in crate::engine) use agent::LONGEST_INPUT as LONGEST_AGENT_INPUT;
pub(in crate::engine) use route::NodeWay;
pub(crate) use route::Route;
use route::Way;

/// The guest stops a command itself. This is how much longer it may take to start it and to report back.
const GRACE: Duration = Duration::from_secs(20);
/// How a shell reports SIGKILL, with which the guest ends a command that has run out of time.
const KILLED: i64 = 137;
/// How much of a file's content a preview or a question shows.
const SHOWN_INPUT: usize = 20_000;
/// Shows that a command line arrived whole: the start of one can be a different and worse command.
pub(crate) const COMMAND_END: &str = "proxmox-mcp:end";
const NEEDS_SHELL: &str = "The guest tools need a Linux guest with /bin/sh, env and setsid.";

/// A script to run in a guest, once.
pub(crate) struct GuestCommand {
    pub route: Route,
    pub argv: Argv,
    pub input: Input,
    pub timeout: Duration,
    /// How much of each stream is kept, if not `PROXMOX_SSH_MAX_OUTPUT_BYTES`.
    pub keep: Option<usize>,
}

/// What the script reads on stdin.
pub(crate) enum Input {
    Content(Vec<u8>),
    /// Followed by [`COMMAND_END`]. As an argument, its own `pgrep -f` would find it in each of our shells.
    CommandLine(String),
}

/// A command that ran to its end.
#[derive(Debug)]
pub struct Finished {
    pub stdout: Capture,
    pub stderr: Capture,
    pub exit_code: i64,
}

impl GuestCommand {
    pub(in crate::engine) async fn run(
        &self,
        reader: &Reader,
        permit: &WritePermit,
        cancellation: &Cancellation,
    ) -> Result<Finished> {
        let Cluster { ssh_settings: settings, ssh, .. } = &*reader.context.cluster;
        let guest = &self.route.guest;
        let supervised = self.argv.clone().supervised(self.timeout);
        let keep = self.keep.unwrap_or(settings.max_output_bytes);
        let stdin = match &self.input {
            Input::Content(bytes) => Cow::from(bytes),
            Input::CommandLine(line) => format!("{line}{COMMAND_END}").into_bytes().into(),
        };
        let job = |argv| Job {
            argv,
            stdin: &stdin,
            time_limit: self.timeout + GRACE,
            capture: Capture::new(keep),
            cancellation,
        };
        let ran = match &self.route.way {
            Way::Agent => agent::run(reader, permit, guest, job(supervised.in_clean_environment())).await?,
            Way::Node(node) => {
                let target = cancellation.queue(node.target(ssh, permit)).await??;
                let inside = supervised.in_ascii().in_clean_environment();
                let pct = inside.after(&["pct", "exec", &guest.vmid.to_string(), "--"]);
                ssh.run(permit, &target, job(node.as_root(pct))).await?
            }
            Way::Configured(target) => ssh.run(permit, target, job(supervised)).await?,
            Way::Reported(vm) => {
                ssh.run(permit, cancellation.queue(vm.target(ssh, permit)).await??, job(supervised)).await?
            }
        };
        self.finished(ran, reader)
    }

    fn finished(&self, Ran { stdout, stderr, end, took }: Ran, reader: &Reader) -> Result<Finished> {
        let (guest, seconds) = (&self.route.guest, self.timeout.as_secs());
        let (kind, message) = match end {
            End::Refused(cause) => return Err(self.not_started(&cause)),
            End::Exited(code) if !stdout.started() => {
                let said = format!("{} {}", stderr.preamble(), stdout.preamble());
                let error = self.not_started(&format!("exit status {code}: {}", said.trim()));
                let is_in_guest = !matches!(self.route.way, Way::Node(_)) || matches!(code, 126 | 127);
                return Err(if is_in_guest { error.adding(NEEDS_SHELL) } else { error });
            }
            End::Exited(KILLED) if took >= self.timeout => (
                Kind::SshTimeout,
                format!("The command in {guest} was stopped, with its children, after {seconds} s."),
            ),
            End::Exited(exit_code) => return Ok(Finished { stdout, stderr, exit_code }),
            End::Overdue => (
                Kind::SshTimeout,
                format!(
                    "The command in {guest} outlived its {seconds} s, and the guest has not confirmed stopping it."
                ),
            ),
            End::Unknown(cause) => (
                Kind::OutcomeUnknown,
                format!(
                    "The result of the command in {guest} is unknown: {cause}. It was not sent again, and may have \
                     run in whole or in part. Check its effect before you repeat it."
                ),
            ),
        };
        let so_far = streams(&stdout, &stderr, reader.room());
        Err(so_far.into_iter().fold(Error::new(kind, message), |error, (key, value)| error.with(&key, value)))
    }

    fn not_started(&self, cause: &str) -> Error {
        let kind = if matches!(self.route.way, Way::Agent) { Kind::GuestAgent } else { Kind::SshExec };
        Error::new(kind, format!("The command could not be started in {}: {cause}", self.route.guest))
    }

    /// Adds to a step's description. A tool's script is constant, so its arguments and input say all.
    pub(in crate::engine) fn describe(&self, step: &mut StepDescription, audience: Audience) {
        step.via = Some(self.route.way.to_string());
        step.arguments = Some(self.argv.script_arguments().to_vec());
        step.timeout = Some(self.timeout.as_secs());
        match &self.input {
            Input::CommandLine(line) => step.arguments = Some(vec![line.clone()]),
            Input::Content(bytes) if bytes.is_empty() || audience == Audience::AuditLog => {}
            Input::Content(bytes) => {
                let (start, rest) = bytes.split_at(bytes.len().min(SHOWN_INPUT));
                step.input = Some(String::from_utf8_lossy(start).into_owned());
                step.input_bytes_not_shown = Some(rest.len()).filter(|length| *length > 0);
            }
        }
    }
}

/// `stdout` and `stderr` for a reply of at most `budget` characters, with how much was cut from each.
pub(crate) fn streams(stdout: &Capture, stderr: &Capture, budget: usize) -> Map<String, Value> {
    let room = budget.saturating_sub(1000);
    // A short stream leaves its share to the other.
    let errors = stderr.excerpt(room - stdout.total().saturating_mul(2).min(room / 2));
    let output = stdout.excerpt(room.saturating_sub(json!(errors.text).to_string().len()));
    let mut keys = Map::new();
    for (name, excerpt) in [("stdout", output), ("stderr", errors)] {
        keys.insert(name.into(), excerpt.text.into());
        if excerpt.cut > 0 {
            keys.insert(format!("{name}_cut_bytes"), excerpt.cut.into());
        }
    }
    keys
}
