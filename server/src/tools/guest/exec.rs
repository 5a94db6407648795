//! Any command line, in a guest's shell.

use std::time::Duration;

use futures::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    engine::{
        Change, Gate, Plan, Reader, Step, Toolset,
        guest::{Argv, COMMAND_END, GuestCommand, Input, Route, streams},
    },
    error::{Error, Result},
    ids::Vmid,
};

/// Linux takes 128 KiB in the one argument that the shell gets it in.
const LONGEST_COMMAND: usize = 120 << 10;

/// Run a shell command in a running Linux guest. Long output is cut in the middle. Redirect a background job's output.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Exec {
    vmid: Vmid,
    /// Run by bash, else sh, with no stdin.
    command: String,
    /// Seconds until it is killed: 1-3600, default 30.
    #[serde(default = "default_timeout")]
    timeout: u64,
}

fn default_timeout() -> u64 {
    30
}

impl Change for Exec {
    const NAME: &str = "proxmox_exec";
    const TOOLSET: Toolset = Toolset::Guest;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 200, "command": "uptime"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let seconds = self.timeout;
        if !(1..=3600).contains(&seconds) {
            return Err(Error::input(format!(
                "`timeout`: {seconds} is not a number of seconds from 1 to 3600."
            )));
        }
        check_command_line("command", &self.command)?;
        let route = pve.route_into(self.vmid).await?;
        let guest = route.guest.clone();
        let command = command_line(route, self.command, seconds);
        let step = Step::command(command, format!("In {guest}, run a shell command"));
        Ok(Plan::with_async_reply([step], move |pve, outputs| {
            let reply = super::finished(outputs).map(|finished| {
                pve.fit(|cap| {
                    let mut reply = guest.reply(streams(&finished.stdout, &finished.stderr, cap).into());
                    reply["exit_code"] = finished.exit_code.into();
                    reply
                })
            });
            std::future::ready(reply).boxed()
        }))
    }
}

/// `argument` is the name under which the caller gave `line`.
pub(crate) fn check_command_line(argument: &str, line: &str) -> Result<()> {
    if line.trim().is_empty() || line.len() > LONGEST_COMMAND || line.contains('\0') {
        return Err(Error::input(format!(
            "`{argument}` must be 1 to {LONGEST_COMMAND} bytes of text without NUL. Send a longer script with \
             proxmox_write_file."
        )));
    }
    Ok(())
}

/// A caller's own command line, which the guest stops after `seconds`.
pub(crate) fn command_line(route: Route, line: String, seconds: u64) -> GuestCommand {
    GuestCommand {
        route,
        argv: Argv::script(include_str!("scripts/exec.sh"), [COMMAND_END.into()]),
        input: Input::CommandLine(line),
        timeout: Duration::from_secs(seconds),
        keep: None,
    }
}
