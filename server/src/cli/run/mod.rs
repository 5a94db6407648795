//! `proxmox-mcp run FILE`: the tool `proxmox_run` from a shell. It is no command of `proxmoxctl`, which only reads.

mod file;
mod text;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use serde_json::{Map, Value, json};

use super::{
    advice::Program,
    output::{self, Failure},
    progress,
};
use crate::{
    engine::{Approval, Caller, Engines, Question, Reply, Response},
    error::Kind,
    launch::Options,
    pve::Row,
};

const TOOL: &str = "proxmox_run";

const AFTER_HELP: &str = "\
Exit codes:
    0  every call succeeded
    1  the run stopped after it had begun to write; the output has the undo
    2  wrong usage, settings or calls; nothing was changed
    3  the run was refused or blocked; nothing was changed
    4  without --confirm: nothing blocks the run, and nothing was changed
  130  a signal ended the run; the output says what was done";

/// Make the calls in a file, in order. Without --confirm, only show what they would do
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Run {
    /// A JSON list of {"tool", "arguments"}, or an object with such a list under "calls" or "undo". - is stdin
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Make the calls
    #[arg(long)]
    confirm: bool,
    /// Also allow destructive calls. They need PROXMOX_ENABLE_DESTRUCTIVE=1 too
    #[arg(long)]
    destructive: bool,
    /// Print the whole reply as JSON. As a FILE, that reply runs its undo
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Stopped = 1,
    Invalid = 2,
    Refused = 3,
    OnlyShown = 4,
    Interrupted = 130,
}

impl Run {
    pub(crate) async fn main(self) -> ExitCode {
        let program = Program::new(&self.options, None);
        let exit = self.run(&program).await.unwrap_or_else(|failure| {
            failure.report(&program, self.json);
            Exit::Invalid
        });
        ExitCode::from(exit as u8)
    }

    async fn run(&self, program: &Program) -> Result<Exit, Failure> {
        if self.options.http.is_some() {
            return Err(Failure::usage(&"--http is for the server, and not for `run`"));
        }
        let mut arguments = file::read(&self.file).map_err(|mistake| Failure::usage(&mistake))?;
        let launched = self.options.for_a_run().launch().await?;
        let tool = if self.confirm {
            arguments.insert("confirm".into(), true.into());
            arguments.extend(self.destructive.then(|| ("destructive".to_owned(), true.into())));
            TOOL
        } else {
            arguments =
                Map::from_iter([("tool".into(), json!(TOOL)), ("arguments".into(), arguments.into())]);
            "proxmox_preview"
        };
        let (reply, was_interrupted) = call_until_a_signal(&launched.engines, tool, arguments).await;
        launched.engines.shut_down().await;
        let exit = if was_interrupted && reply.is_error { Exit::Interrupted } else { self.exit_of(&reply) };
        // The calls have been made by now, so an output that fails must not change the exit code.
        if let Err(failure) = self.print(&reply, program) {
            failure.report(program, self.json);
        }
        Ok(exit)
    }

    fn exit_of(&self, reply: &Reply) -> Exit {
        let is = |kind: Kind| reply.body.text("code") == kind.code();
        match reply.is_error {
            false if self.confirm => Exit::Done,
            false if reply.body["blockers"] == json!([]) => Exit::OnlyShown,
            true if is(Kind::RunStopped) || is(Kind::Internal) => Exit::Stopped,
            true if is(Kind::Input) => Exit::Invalid,
            _ => Exit::Refused,
        }
    }

    fn print(&self, reply: &Reply, program: &Program) -> Result<(), Failure> {
        if self.json {
            return output::print_json(&reply.body);
        }
        let is_preview = !self.confirm && !reply.is_error;
        output::print(&if is_preview { text::of_preview(&reply.body) } else { text::of_reply(&reply.body) })?;
        for line in text::notes(&reply.body, program) {
            output::note(&line);
        }
        Ok(())
    }
}

/// A signal does what a client's cancel does: no further call is begun, and the reply says what was done.
async fn call_until_a_signal(engines: &Engines, tool: &str, arguments: Map<String, Value>) -> (Reply, bool) {
    let signal = crate::system::stop_signal();
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
    let approval = if can_ask { Approval::CanAsk } else { Approval::CannotAsk };
    let caller = Caller { complete: true, approval, ..Caller::default() };
    let mut call = std::pin::pin!(call_and_ask(engines, tool, arguments, caller.clone()));
    tokio::select! {
        biased;
        () = signal => caller.cancel.cancel(),
        reply = &mut call => return (reply, false),
    }
    // The shutdown limits how long the steps that have begun may take.
    let (reply, ()) = tokio::join!(call, engines.shut_down());
    (reply, true)
}

async fn call_and_ask(
    engines: &Engines,
    tool: &str,
    arguments: Map<String, Value>,
    mut caller: Caller,
) -> Reply {
    loop {
        let call = Box::pin(engines.call(tool, arguments.clone(), caller.clone()));
        match progress::shown_during(&caller.activity, call).await {
            Response::Reply(reply) => return reply,
            Response::Question(question) => caller.approval = ask(question, &caller).await,
        }
    }
}

async fn ask(Question { text, ticket }: Question, caller: &Caller) -> Approval {
    output::note(&format!("{text}\nApprove? [y/N]"));
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok());
    match caller.cancel.run_until_cancelled(line).await {
        Some(line) => {
            let accepted = line.ok().flatten().is_some_and(|line| super::approve::is_yes(&line));
            Approval::Answered { ticket, accepted }
        }
        None => Approval::Withdrawn { ticket },
    }
}
