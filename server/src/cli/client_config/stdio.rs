//! The config of a client that starts the server itself.

use std::collections::BTreeMap;

use serde_json::json;

use super::Client;
use crate::{
    cli::output,
    config::{self, ConfigError, Vars},
    launch::Options,
    system,
};

/// The variables that hold a secret, each with the file in [`SECRETS_FOLDER`] that takes its place.
const SECRETS: [(&str, &str); 2] =
    [("PROXMOX_TOKEN_SECRET", "secret"), ("PROXMOX_PBS_TOKEN_SECRET", "pbs-secret")];
const SECRETS_FOLDER: &str = "~/.config/proxmox-mcp";
pub(super) const MAX_WAIT: &str = "PROXMOX_MAX_WAIT";
pub(super) const TOOL_LIST: &str = "PROXMOX_TOOL_LIST";

/// A client starts the server in another folder and without the shell's variables.
pub(super) async fn config(client: Client, options: &Options) -> Result<String, ConfigError> {
    // Settings that would stop the server are no config to hand on.
    drop(options.launch().await?);
    let mut env = config::portable(Vars(&options.vars()));
    for (secret, file) in SECRETS {
        if env.remove(secret).is_some() {
            let save = system::command_to_save_variable(secret, SECRETS_FOLDER, file);
            output::note(&format!("First save the token's secret:\n  {save}"));
            env.insert(format!("{secret}_FILE"), format!("{SECRETS_FOLDER}/{file}"));
        }
    }
    choose_approval(client, options, &mut env).await?;
    let is_list_chosen = Vars(&options.settings()?.vars(None)).get(TOOL_LIST).is_some();
    if let Some(most) = client.most_tools().filter(|_| !is_list_chosen) {
        output::note(&format!(
            "This client takes {most} tools from all of its servers together, so {TOOL_LIST} is short for it."
        ));
        env.insert(TOOL_LIST.to_owned(), "short".to_owned());
    }
    let max_wait = choose_wait(client, options, &mut env)?;

    let command = system::program_beside_this("proxmox-mcp").display().to_string();
    let args = arguments(options);
    if client == Client::ClaudeCode {
        return Ok(claude_mcp_add(&command, &args, &env));
    }
    let mut server = json!({ "command": command, "args": args, "env": env });
    if client == Client::Vscode {
        server["type"] = "stdio".into();
    }
    Ok(client.text_of(&client.file_with(server, max_wait)))
}

/// In a client that cannot ask, every call that needs approval would be refused, unless the terminal asks.
async fn choose_approval(
    client: Client,
    options: &Options,
    env: &mut BTreeMap<String, String>,
) -> Result<(), ConfigError> {
    let environment = options.environment().await?;
    let configs =
        environment.clusters.iter().map(|cluster| cluster.config(None)).collect::<Result<Vec<_>, _>>()?;
    let needs_terminal = !client.can_ask() && configs.iter().any(|config| config.asks_for_approval());
    if needs_terminal {
        output::note(
            "This client cannot show a question, so you approve its calls with `proxmoxctl approve`.",
        );
        env.insert("PROXMOX_APPROVAL_VIA".to_owned(), "terminal".to_owned());
    }
    if needs_terminal || configs.iter().any(|config| config.controls.terminal_approval.is_some()) {
        // The server must leave its questions where this shell looks for them, which XDG_STATE_HOME may decide.
        let vars = environment.settings.vars(None);
        if let Some(folder) = Vars(&vars).state_folder().and_then(|folder| std::path::absolute(folder).ok()) {
            env.insert("PROXMOX_STATE_DIR".to_owned(), folder.display().to_string());
        }
    }
    Ok(())
}

/// Gives the longest wait that the server will then have.
fn choose_wait(
    client: Client,
    options: &Options,
    env: &mut BTreeMap<String, String>,
) -> Result<Option<u64>, ConfigError> {
    let settings = options.settings()?;
    let sections = std::iter::once(None).chain(settings.clusters().iter().map(Some));
    let chosen = sections.filter_map(|section| seconds_in(&settings.vars(section))).max();
    let max_wait = client.max_wait(chosen);
    if let Some(seconds) = max_wait.filter(|_| max_wait != chosen) {
        if chosen.is_some() {
            output::note(&format!(
                "This client gives up on a call after a minute, so {MAX_WAIT} is {seconds} for it."
            ));
        }
        env.insert(MAX_WAIT.to_owned(), seconds.to_string());
    }
    Ok(max_wait)
}

/// The operator's own longest wait.
pub(super) fn seconds_in(vars: &BTreeMap<String, String>) -> Option<u64> {
    Vars(vars).get(MAX_WAIT)?.parse::<f64>().ok().map(|seconds| seconds.ceil() as u64)
}

fn arguments(options: &Options) -> Vec<String> {
    let mut args = Vec::new();
    #[cfg(feature = "demo")]
    if let Some(list) = &options.demo {
        let absolute = |source: &str| {
            std::fs::canonicalize(source).map_or(source.to_owned(), |path| path.display().to_string())
        };
        args.push(format!("--demo={}", list.split(',').map(absolute).collect::<Vec<_>>().join(",")));
    }
    args.extend(options.cluster.iter().map(|name| format!("--cluster={name}")));
    args
}

fn claude_mcp_add(command: &str, args: &[String], env: &BTreeMap<String, String>) -> String {
    let mut lines = vec!["claude mcp add --scope user --transport stdio proxmox".to_owned()];
    lines.extend(env.iter().map(|(name, value)| system::arguments(&["--env", &format!("{name}={value}")])));
    let command: Vec<_> = ["--", command].into_iter().chain(args.iter().map(String::as_str)).collect();
    lines.push(system::arguments(&command));
    lines.join(&format!(" {}\n  ", system::LINE_CONTINUES))
}
