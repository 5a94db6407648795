//! The server process: MCP over stdio or HTTP, until the client goes away or a signal comes.

mod batch;
mod handler;
mod http;
mod limits;
mod listing;
mod progress;
mod prompts;
mod short_list;
mod transport;

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use clap::Parser;
use rmcp::{ServiceExt, service::ServerInitializeError};
use tokio_util::sync::CancellationToken;

use crate::{
    launch::{self, Launched, Options},
    system,
};

/// An MCP server for Proxmox VE. Reads are open, writes need `confirm`, and destructive calls need the operator too.
#[derive(Parser)]
#[command(name = "proxmox-mcp", version, after_help = AFTER_HELP)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_precedence_over_arg = true,
    disable_help_subcommand = true
)]
struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(crate::cli::Run),
}

const AFTER_HELP: &str = "\
Environment:
  PROXMOX_URL                 https://host:8006
  PROXMOX_TOKEN_ID            user@realm!name
  PROXMOX_TOKEN_SECRET        the token's secret (or PROXMOX_TOKEN_SECRET_FILE)
  PROXMOX_CA_FILE             a copy of /etc/pve/pve-root-ca.pem (or PROXMOX_TLS_FINGERPRINT)
  PROXMOX_ENABLE_DESTRUCTIVE  1 allows calls that can erase data

`proxmoxctl doctor` checks a set-up.";

/// How long calls may go on after the client's last message, as when it pipes in a few calls.
const LAST_CALLS: Duration = Duration::from_secs(1);

pub fn main() -> ExitCode {
    launch::block_on(async || match CommandLine::parse() {
        CommandLine { command: Some(Command::Run(run)), .. } => run.main().await,
        CommandLine { command: None, options } => serve(&options).await,
    })
}

pub(crate) async fn serve(options: &Options) -> ExitCode {
    let served = match &options.http {
        Some(address) => http::serve(address, options).await,
        None => async { Ok(serve_stdio(options.launch().await?).await) }.await,
    };
    served.unwrap_or_else(|mistake| {
        eprintln!("proxmox-mcp: {mistake}");
        ExitCode::from(2)
    })
}

async fn serve_stdio(launched: Launched) -> ExitCode {
    if std::io::stdin().is_terminal() {
        eprintln!("{}", greeting());
    }
    let (engines, input_ended) = (launched.engines.clone(), CancellationToken::new());
    let stdio = transport::Stdio::new(input_ended.clone());
    tokio::spawn(async move {
        input_ended.cancelled().await;
        engines.cancel_waiting();
        tokio::time::sleep(LAST_CALLS).await;
        engines.shut_down().await;
    });
    let session = async {
        match handler::Handler(launched.engines.clone()).serve(stdio).await {
            Ok(service) => drop(service.waiting().await),
            Err(ServerInitializeError::ConnectionClosed(_)) => {}
            // The library's own message would repeat the client's, and so perhaps a password.
            Err(_) => {
                tracing::error!("the client did not open with an MCP handshake");
                return ExitCode::FAILURE;
            }
        }
        ExitCode::SUCCESS
    };
    let code = tokio::select! {
        biased;
        () = system::stop_signal() => ExitCode::SUCCESS,
        code = session => code,
    };
    launched.engines.shut_down().await;
    code
}

fn greeting() -> String {
    let program = std::env::current_exe().map_or("proxmox-mcp".into(), |path| path.display().to_string());
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let words = ["claude", "mcp", "add", "proxmox", "--", &program];
    let words: Vec<_> = words.into_iter().chain(arguments.iter().map(String::as_str)).collect();
    let entry = serde_json::json!({ "mcpServers": { "proxmox": { "command": program, "args": arguments } } });
    format!(
        "proxmox-mcp is waiting for an MCP client on stdin. Press Ctrl-C to leave.\n\n\
         A client starts it by itself. To add it to Claude Code:\n  {}\n\
         Most other clients take this in their config, with any PROXMOX_* variables under \"env\":\n  {entry}",
        system::command_line(&words)
    )
}
