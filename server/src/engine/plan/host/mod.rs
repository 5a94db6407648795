//! Work that Proxmox allows only in a node's shell. The commands are all here: a tool chooses a job, and no text.

pub(crate) mod apt;
mod upgrade;

use std::time::Duration;

use serde_json::Value;

use super::{Action, Step, Target, description::StepDescription, guest::NodeWay};
use crate::{
    config::Tier,
    engine::{
        cluster::{
            Cancellation,
            command::{Argv, Capture, End, Job, Ran},
        },
        gate::WritePermit,
        reader::Reader,
    },
    error::{Error, Kind, Result},
    ids::NodeName,
    pve::Guest,
};
pub(crate) use upgrade::UNIT as UPGRADE_UNIT;

/// The longest is a refresh of the package lists.
const TIME_LIMIT: Duration = Duration::from_secs(300);
/// The log of an upgrade of a thousand packages has about 0.3 MiB.
const LONGEST_OUTPUT: usize = 4 << 20;
const LONGEST_CAUSE: usize = 2000;

pub(crate) enum NodeJob {
    Unlock(Guest),
    /// Removes settings that Proxmox lets only root@pam remove, such as `hookscript`.
    Unset {
        guest: Guest,
        keys: Vec<String>,
    },
    Maintenance {
        enable: bool,
    },
    Upgrade {
        wait: Duration,
    },
    /// Finds out whether an upgrade or a reboot is due.
    Survey,
}

pub(in crate::engine) struct NodeWork {
    pub node: NodeName,
    way: NodeWay,
    pub job: NodeJob,
}

impl Reader {
    pub(crate) async fn step_on_node(&self, node: &NodeName, job: NodeJob, words: String) -> Step {
        let touched = match &job {
            NodeJob::Unlock(guest) | NodeJob::Unset { guest, .. } => Some(Target::Guest(guest.vmid)),
            // Only the cluster's state tells which guests HA will move.
            NodeJob::Maintenance { .. } => None,
            NodeJob::Survey => None,
            NodeJob::Upgrade { .. } => Some(Target::GuestsOn(node.clone())),
        };
        let work = NodeWork { node: node.clone(), way: self.way_to_node(node).await, job };
        Step::new(Action::OnNode(Box::new(work)), words).touching(touched)
    }
}

impl NodeJob {
    pub(in crate::engine) fn tier(&self) -> Tier {
        if matches!(self, Self::Upgrade { .. } | Self::Unset { .. }) {
            Tier::Destructive
        } else {
            Tier::Write
        }
    }

    pub(in crate::engine) fn why_no_undo(&self) -> &'static str {
        match self {
            Self::Unlock(_) => "Only the operation that took a lock can hold it.",
            Self::Unset { .. } => "No token may put these settings back.",
            Self::Maintenance { .. } => {
                "The same call with the opposite `enable` sets the mode back, but HA places the guests."
            }
            Self::Upgrade { .. } | Self::Survey => "Packages are not downgraded.",
        }
    }
}

impl NodeWork {
    /// Those that change something.
    fn commands(&self) -> Vec<Argv> {
        match &self.job {
            NodeJob::Unlock(guest) => {
                vec![command(&[guest.kind.pick("qm", "pct"), "unlock", &guest.vmid.to_string()])]
            }
            NodeJob::Unset { guest, keys } => {
                let program = guest.kind.pick("qm", "pct");
                vec![command(&[program, "set", &guest.vmid.to_string(), "--delete", &keys.join(",")])]
            }
            NodeJob::Maintenance { enable } => {
                let mode = if *enable { "enable" } else { "disable" };
                vec![command(&["ha-manager", "crm-command", "node-maintenance", mode, &self.node])]
            }
            NodeJob::Upgrade { .. } => upgrade::commands(),
            NodeJob::Survey => vec![upgrade::refresh()],
        }
    }

    pub(crate) fn describe(&self, step: &mut StepDescription) {
        step.via = Some(self.way.to_string());
        step.arguments = Some(self.commands().iter().map(|argv| argv.0.join(" ")).collect());
    }

    pub(crate) async fn run(
        &self,
        reader: &Reader,
        permit: &WritePermit,
        cancellation: &Cancellation,
    ) -> Result<Value> {
        let shell = Shell { work: self, reader, permit, cancellation };
        if let NodeJob::Upgrade { wait } = self.job {
            return upgrade::run(&shell, wait).await;
        }
        if let NodeJob::Survey = self.job {
            return upgrade::survey(&shell).await;
        }
        for argv in self.commands() {
            shell.run(argv).await?;
        }
        Ok(Value::Null)
    }
}

fn command(words: &[&str]) -> Argv {
    Argv(Vec::new()).after(words)
}

#[derive(Clone, Copy)]
struct Shell<'a> {
    work: &'a NodeWork,
    reader: &'a Reader,
    permit: &'a WritePermit,
    cancellation: &'a Cancellation,
}

struct Printed {
    exit_code: i64,
    stdout: String,
    stderr: String,
}

impl Shell<'_> {
    /// Runs a command as root, and fails unless it succeeds.
    async fn run(&self, argv: Argv) -> Result<Printed> {
        let name = Self::name_of(&argv);
        let printed = self.attempt(argv).await?;
        if printed.exit_code == 0 {
            return Ok(printed);
        }
        let (node, code) = (&self.work.node, printed.exit_code);
        let cause: String = printed.stderr.trim().chars().take(LONGEST_CAUSE).collect();
        Err(Error::blocked(format!("On {node}, `{name}` failed with exit code {code}: {cause}")))
    }

    async fn attempt(&self, argv: Argv) -> Result<Printed> {
        let Self { work: NodeWork { node, way, .. }, permit, cancellation, .. } = *self;
        let (ssh, name) = (&self.reader.context.cluster.ssh, Self::name_of(&argv));
        let target = cancellation.queue(way.target(ssh, permit)).await??;
        // What it prints is parsed, so it must not be translated.
        let argv = way.as_root(argv.after(&["env", "LC_ALL=C"]));
        let capture = Capture::from_first_byte(LONGEST_OUTPUT);
        let job = Job { argv, stdin: &[], time_limit: TIME_LIMIT, capture, cancellation };
        let Ran { stdout, stderr, end, .. } = ssh.run(permit, &target, job).await?;
        let unknown = |cause: &str| {
            let message =
                format!("The result of `{name}` on {node} is unknown: {cause}. It was not sent again.");
            Error::new(Kind::OutcomeUnknown, message)
        };
        match end {
            End::Exited(exit_code) => {
                let [stdout, stderr] = [stdout, stderr].map(|stream| stream.excerpt(usize::MAX / 2).text);
                Ok(Printed { exit_code, stdout, stderr })
            }
            End::Refused(cause) => {
                Err(Error::new(Kind::SshExec, format!("`{name}` did not start on {node}: {cause}.")))
            }
            End::Overdue => Err(unknown(&format!("it had not ended after {TIME_LIMIT:?}"))),
            End::Unknown(cause) => Err(unknown(&cause)),
        }
    }

    fn name_of(argv: &Argv) -> String {
        argv.0[..argv.0.len().min(2)].join(" ")
    }
}
