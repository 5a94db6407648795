//! The commands and flags that there are, and what is said when a command line does not fit them.

use std::process::ExitCode;

use clap::{
    Arg, ArgAction, ArgMatches, Args, Command,
    builder::{PossibleValuesParser, TypedValueParser},
    error::{ContextKind, ErrorKind},
};
use clap_complete::Shell;

use super::{
    flags,
    output::{self, Failure},
    recipe::Recipe,
    session, short_name, shortcuts, tool_named,
    view::table,
};
use crate::{
    engine::{ReadCall, Tier},
    error::quoted,
    launch::Options,
    tools,
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

const AFTER_HELP: &str = "\
Settings come from PROXMOX_URL, PROXMOX_TOKEN_ID and PROXMOX_TOKEN_SECRET, or from --config.
Start with `doctor`, or try `--demo status`. `COMMAND --help` lists a command's flags.

Exit codes: 0 fine; 1 a failed call, or trouble found by status, health or doctor; 2 wrong usage.";

pub(super) fn command(name: &'static str) -> Command {
    let root = Command::new(name)
        .about("Reads a Proxmox VE cluster. No command here can change it.")
        .after_help(AFTER_HELP)
        .version(VERSION)
        .propagate_version(true)
        .disable_version_flag(true)
        .args_override_self(true)
        // This lets the word after a bare `--demo` be a command instead of the flag's value.
        .subcommand_precedence_over_arg(true)
        .args(global_flags());
    let root = shortcuts::add_to(root).subcommands([
        call(),
        super::report::Report::augment_args(Command::new("report")),
        super::history::History::augment_args(Command::new("history")),
        Command::new("doctor").about("Check the set-up, and say how to mend it"),
        super::approve::Approve::augment_args(Command::new("approve")),
        super::client_config::ClientConfig::augment_args(Command::new("client-config")),
        super::client_key::ClientKey::augment_args(Command::new("client-key")),
        Recipe::augment_args(Command::new("token-recipe")),
        #[cfg(feature = "demo")]
        Command::new("record").about("Print a copy of the cluster, as a file for --demo"),
        Options::augment_args(Command::new("mcp"))
            .about("Run the MCP server, as proxmox-mcp does")
            .long_about(None),
        completions(),
    ]);
    let commands = table::aligned(root.get_subcommands().flat_map(|command| help_rows("", command)));
    root.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\nCommands:\n{commands}\nOptions:\n{{options}}{{after-help}}"
    ))
}

/// Whole commands with their operands, where clap would list only each one's first word.
fn help_rows(before: &str, command: &Command) -> Vec<Vec<String>> {
    let words = format!("{before}{command}");
    if command.has_subcommands() && command.get_subcommand_value_name().is_none() {
        return command.get_subcommands().flat_map(|inner| help_rows(&format!("{words} "), inner)).collect();
    }
    let operands = command.get_positionals().filter_map(|operand| {
        let name = operand.get_value_names()?.first()?;
        Some(if operand.is_required_set() { format!(" {name}") } else { format!(" [{name}]") })
    });
    let operands: String =
        operands.chain(command.get_subcommand_value_name().map(|name| format!(" {name}"))).collect();
    vec![vec![format!("  {words}{operands}"), command.get_about().unwrap_or_default().to_string()]]
}

fn global_flags() -> impl Iterator<Item = Arg> {
    let json =
        Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print the whole result as JSON");
    let version = Arg::new("version").long("version").short('v').short_alias('V').action(ArgAction::Version);
    let of_server = Options::augment_args(Command::new("mcp"));
    let shared = |id| of_server.get_arguments().find(|flag| flag.get_id() == id).cloned();
    let demo =
        shared("demo").map(|flag| flag.help("Read an emulated cluster: a built-in one, or a cluster file"));
    let all =
        [Some(json), demo, shared("config"), shared("cluster"), Some(version.help("Print the version"))];
    all.into_iter().flatten().map(|flag| flag.global(true).display_order(900))
}

fn call() -> Command {
    let reads = tools::ALL.iter().filter(|tool| tool.least_tier() == Tier::Read).map(|tool| {
        let description = tool.description();
        let summary = description.split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned();
        let with_dashes =
            short_name(tool).contains('_').then(|| heck::ToKebabCase::to_kebab_case(short_name(tool)));
        let command = Command::new(short_name(tool)).alias(tool.name).aliases(with_dashes).display_order(0);
        command.about(summary).long_about(description).args(flags::of(tool))
    });
    let call = group("call").about("Call any tool that only reads").subcommand_value_name("TOOL");
    call.subcommand_help_heading("Tools").subcommands(reads)
}

fn completions() -> Command {
    let shells = PossibleValuesParser::new(["bash", "zsh", "fish"]).try_map(|name| name.parse::<Shell>());
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(shells);
    Command::new("completions").about("Print a shell's completion script").arg(shell)
}

/// A command that is only the first word of others.
pub(super) fn group(name: &'static str) -> Command {
    Command::new(name)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand_precedence_over_arg(true)
        .disable_help_subcommand(true)
}

/// The words of the command that was given, and its flags, global ones included.
pub(super) fn innermost(mut matches: &ArgMatches) -> (Vec<&str>, &ArgMatches) {
    let mut words = Vec::new();
    while let Some((word, inner)) = matches.subcommand() {
        words.push(word);
        matches = inner;
    }
    (words, matches)
}

/// In `--demo stauts`, the mistyped command is taken for a cluster's name.
pub(super) fn check_nothing_swallowed(matches: &ArgMatches) -> Result<(), Failure> {
    session::demo(matches).map_or(Ok(()), |cluster| {
        Err(Failure::usage(&format!("--demo {} needs a command after it, such as status", quoted(cluster))))
    })
}

/// Prints the help or the version that was asked for, or else says what is wrong.
pub(super) fn explain(stop: &clap::Error) -> Result<ExitCode, Failure> {
    let unknown = stop.get(ContextKind::InvalidSubcommand).map(ToString::to_string).unwrap_or_default();
    match (stop.kind(), tool_named(&unknown)) {
        // Bare, since scripts compare it.
        (ErrorKind::DisplayVersion, _) => output::print(VERSION)?,
        (ErrorKind::DisplayHelp, _) => output::print(&stop.to_string())?,
        (ErrorKind::InvalidSubcommand, Ok(tool)) if tool.least_tier() > Tier::Read => {
            return Err(Failure::usage(&ReadCall::refusal(tool)));
        }
        _ => return Err(Failure::Usage(stop.to_string())),
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_flag_of_a_tool_clashes_with_another() {
        super::command("proxmoxctl").debug_assert();
    }
}
