//! `proxmoxctl approve`: the operator's answers to the calls that wait for one.

use std::io::{self, Write};

use serde_json::json;

use super::output::{self, Failure};
use crate::{
    config::{ConfigError, TerminalApproval, Vars},
    engine::Requests,
    error::{Error, quoted},
    launch::Options,
};

const GONE: &str =
    "It may have expired, been cancelled or been answered elsewhere, or its server may have ended.";

/// Show each call that awaits your approval, and ask
#[derive(clap::Args)]
pub(super) struct Approve {
    /// Only the call with this code
    #[arg(value_name = "CODE")]
    code: Option<String>,
}

impl Approve {
    /// With `as_json` it only lists them.
    pub(super) fn run(self, options: &Options, as_json: bool) -> Result<(), Failure> {
        let requests = Requests(TerminalApproval::folder(&[Vars(&options.settings()?.vars(None))])?);
        let folder = requests.0.display();
        let mut waiting = requests.waiting().map_err(|cause| {
            ConfigError::new("PROXMOX_STATE_DIR", format!("cannot read {folder}: {cause}"))
        })?;
        if let Some(code) = &self.code {
            waiting.retain(|request| request.code.eq_ignore_ascii_case(code.trim()));
            if waiting.is_empty() {
                let problem = format!("Nobody is waiting for the code {} in {folder}. {GONE}", quoted(code));
                return Err(Error::blocked(problem).into());
            }
        }
        if as_json {
            return output::print_json(&json!({ "waiting": waiting }));
        }
        if waiting.is_empty() {
            return output::print(&format!("No call waits in {folder}."));
        }
        for request in waiting {
            output::print(&format!("Request {}\n{}", request.code, request.question))?;
            let Some(is_approved) = ask() else { return output::print("Left open.") };
            let gone = |_| {
                Error::blocked(format!("Nobody is waiting for request {} any more. {GONE}", request.code))
            };
            requests.answer(&request.code, is_approved).map_err(gone)?;
            output::print(if is_approved { "Approved.\n\n" } else { "Declined.\n\n" })?;
        }
        Ok(())
    }
}

/// `None` at the end of input.
fn ask() -> Option<bool> {
    let mut stdout = io::stdout();
    stdout.write_all(b"Approve? [y/N] ").and_then(|()| stdout.flush()).ok()?;
    let answer = io::stdin().lines().next()?.ok()?;
    Some(is_yes(&answer))
}

pub(super) fn is_yes(answer: &str) -> bool {
    ["y", "yes"].contains(&&*answer.trim().to_lowercase())
}
