//! Running a command through the QEMU guest agent, which carries one byte in each character.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::{Argv, End, Job, NEEDS_SHELL, Ran};
use crate::{
    engine::{
        cluster::{Cancellation, http::Method},
        gate::WritePermit,
        reader::Reader,
    },
    error::{Cause, Error, Kind, Result},
    pve::{Guest, Row},
};

/// Proxmox's limit on `input-data`.
pub(in crate::engine) const LONGEST_INPUT: usize = 65_536;
const HELPER_TIME_LIMIT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const FAILED_POLLS: u32 = 3;

pub(super) async fn run(reader: &Reader, permit: &WritePermit, guest: &Guest, job: Job<'_>) -> Result<Ran> {
    let agent = Agent { reader, permit, guest };
    if job.stdin.len() <= LONGEST_INPUT {
        return agent.execute(job).await;
    }
    let staged = agent.stage(job.stdin).await?;
    let argv = Argv::script(include_str!("scripts/feed.sh"), [staged].into_iter().chain(job.argv.0));
    agent
        .execute(Job {
            argv: argv.in_clean_environment(),
            stdin: &[],
            cancellation: &Cancellation::default(),
            ..job
        })
        .await
}

struct Agent<'a> {
    reader: &'a Reader,
    permit: &'a WritePermit,
    guest: &'a Guest,
}

impl Agent<'_> {
    async fn execute(&self, job: Job<'_>) -> Result<Ran> {
        let began = Instant::now();
        let pid = self.start(job.argv, job.stdin, job.cancellation).await?;
        let (mut stdout, mut stderr) = (job.capture.clone(), job.capture.clone());
        let end = match self.wait(pid, job.time_limit).await {
            Ok(status) => {
                for (capture, name) in [(&mut stdout, "out"), (&mut stderr, "err")] {
                    capture.push(&bytes(status.text(&format!("{name}-data"))));
                    if status.flag(&format!("{name}-truncated")) {
                        self.reader.warn(format!("The guest agent kept only the first 16 MiB of std{name}."));
                    }
                }
                let by_signal = || status.integer("signal").map(|signal| signal.saturating_add(128));
                let code = status.integer("exitcode").or_else(by_signal);
                code.map_or(End::Unknown("the agent gave no exit code".into()), End::Exited)
            }
            Err(end) => end,
        };
        Ok(Ran { stdout, stderr, end, took: began.elapsed() })
    }

    async fn start(&self, argv: Argv, stdin: &[u8], cancellation: &Cancellation) -> Result<i64> {
        let input =
            Some(stdin.iter().copied().map(char::from).collect::<String>()).filter(|text| !text.is_empty());
        let exec = self.guest.at(&["agent", "exec"]).with("input-data", input);
        let exec = argv.in_ascii().0.iter().fold(exec, |exec, word| exec.with("command", word));
        let started = self.reader.write(self.permit, Method::POST, &exec, cancellation).await.map_err(
            |mut error| {
                if error.is(Cause::AgentFailed) {
                    error.kind = Kind::GuestAgent;
                    return error.adding(format!("{NEEDS_SHELL} Its agent must allow guest-exec."));
                }
                error
            },
        )?;
        started.integer("pid").ok_or_else(|| {
            Error::new(
                Kind::OutcomeUnknown,
                format!("The agent of {} took the command but named no pid.", self.guest),
            )
        })
    }

    /// The agent tells the final status once. If that reply is lost, the next poll finds the pid unknown.
    async fn wait(&self, pid: i64, time_limit: Duration) -> Result<Value, End> {
        let poll = self.guest.at(&["agent", "exec-status"]).with("pid", pid);
        let mut polls =
            self.reader.polls(LONGEST_PAUSE).first_pause(FIRST_PAUSE).until(Instant::now() + time_limit);
        let mut failures = 0;
        // No command has ended at the moment that it starts, so the first look is left out.
        polls.next().await;
        while polls.next().await {
            match self.reader.write(self.permit, Method::GET, &poll, &Cancellation::default()).await {
                Ok(status) if status.flag("exited") => return Ok(status),
                Ok(_) => failures = 0,
                Err(_) if failures < FAILED_POLLS => failures += 1,
                Err(error) => return Err(End::Unknown(format!("its status could not be read ({error})"))),
            }
        }
        Err(End::Overdue)
    }

    /// Collects long input in a file in the guest, and returns the file's name.
    async fn stage(&self, stdin: &[u8]) -> Result<String> {
        let mut file = None;
        for piece in stdin.chunks(LONGEST_INPUT) {
            match self.helper(Argv::script(include_str!("scripts/stage.sh"), file.clone()), piece).await {
                Ok(name) => file = Some(name),
                Err(cause) => {
                    if let Some(file) = file {
                        let _ = self.helper(Argv::script(r#"rm -f "$1""#, [file]), &[]).await;
                    }
                    let message =
                        format!("The content could not be sent to {}, so nothing was changed", self.guest);
                    return Err(Error::new(Kind::GuestAgent, format!("{message}: {cause}")));
                }
            }
        }
        Ok(file.unwrap_or_default())
    }

    async fn helper(&self, argv: Argv, stdin: &[u8]) -> Result<String, String> {
        let pid = self
            .start(argv.in_clean_environment(), stdin, &Cancellation::default())
            .await
            .map_err(|error| error.message)?;
        match self.wait(pid, HELPER_TIME_LIMIT).await {
            Ok(status) if status.integer("exitcode") == Some(0) => Ok(status.text("out-data").into()),
            Ok(status) => Err(String::from_utf8_lossy(&bytes(status.text("err-data"))).into()),
            Err(_) => Err("the agent stopped answering".into()),
        }
    }
}

fn bytes(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect()
}
