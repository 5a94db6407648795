//! Commands, files and services inside guests. Each tool is one of the constant scripts beside this file.

mod exec;
mod files;
mod services;

use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;

use crate::{
    engine::{
        Output, Plan, Reader, Step,
        guest::{Argv, Finished, GuestCommand, Input},
    },
    error::{Error, Kind, Result},
    ids::Vmid,
    pve::Guest,
};
pub(super) use exec::{Exec, check_command_line, command_line};
pub(super) use files::{ListDirectory, ReadFile, StatPath, WriteFile};
pub(super) use services::{ServiceRestart, ServiceStart, ServiceStatus, ServiceStop};

/// Above systemd's 90 s for starting or stopping a unit.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(200);
/// A listing of about 300,000 entries.
const LONGEST_OUTPUT: usize = 16 << 20;

/// One of our own scripts, for which any exit code but 0 is a failure.
struct Script {
    vmid: Vmid,
    /// An order in lower case, such as `read "/etc/hosts"`.
    order: String,
    argv: Argv,
    stdin: Vec<u8>,
}

/// What a script that succeeded printed.
struct Printed {
    guest: Guest,
    stdout: Vec<u8>,
    stderr: String,
}

impl Script {
    fn new(vmid: Vmid, order: String, text: &'static str, arguments: &[&str]) -> Self {
        let argv = Argv::script(text, arguments.iter().map(|argument| argument.to_string()));
        Self { vmid, order, argv, stdin: Vec::new() }
    }

    async fn plan(
        self,
        pve: &Reader,
        reply: impl FnOnce(Printed) -> Result<Value> + Send + Sync + 'static,
    ) -> Result<Plan> {
        self.plan_with_reader(pve, |_, printed| reply(printed)).await
    }

    async fn plan_with_reader(
        self,
        pve: &Reader,
        reply: impl FnOnce(&Reader, Printed) -> Result<Value> + Send + Sync + 'static,
    ) -> Result<Plan> {
        let Self { vmid, order, argv, stdin } = self;
        let route = pve.route_into(vmid).await?;
        let guest = route.guest.clone();
        let command = GuestCommand {
            route,
            argv,
            input: Input::Content(stdin),
            timeout: SCRIPT_TIMEOUT,
            keep: Some(LONGEST_OUTPUT),
        };
        let step = Step::command(command, format!("In {guest}, {order}"));
        let reply = move |pve: &Reader, outputs| {
            let Finished { stdout, stderr, exit_code } = finished(outputs)?;
            let stderr = stderr.excerpt(2000).text.trim().to_owned();
            let cause = match (exit_code, stdout.into_whole()) {
                (0, Some(stdout)) => return reply(pve, Printed { guest, stdout, stderr }),
                (0, None) => format!("the answer has more than {LONGEST_OUTPUT} bytes"),
                (code, _) if stderr.is_empty() => format!("exit code {code}"),
                _ => stderr,
            };
            Err(Error::blocked(format!("Could not {order} in {guest}: {cause}")))
        };
        Ok(Plan::with_async_reply([step], |pve, outputs| std::future::ready(reply(pve, outputs)).boxed()))
    }
}

impl Printed {
    fn unreadable(&self) -> Error {
        let shown = crate::error::quoted(&String::from_utf8_lossy(&self.stdout));
        Error::new(
            Kind::BadReply,
            format!("{} printed what neither GNU nor BusyBox would: {shown}", self.guest),
        )
    }
}

fn finished(mut outputs: Vec<Output>) -> Result<Finished> {
    let finished = outputs.pop().and_then(|output| output.finished);
    finished.ok_or_else(|| Error::new(Kind::Internal, "The plan ran no command."))
}
