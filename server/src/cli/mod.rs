//! `proxmoxctl`: the tier 1 tools as commands, and help with setting up.

mod advice;
mod approve;
mod client_config;
mod client_key;
mod doctor;
mod flags;
mod grammar;
mod guest_names;
mod history;
mod output;
mod privileges;
mod progress;
mod recipe;
#[cfg(feature = "demo")]
mod record;
mod report;
mod run;
mod session;
mod shortcuts;
mod view;

use std::process::ExitCode;

use clap::{ArgMatches, FromArgMatches};
use clap_complete::Shell;
use serde_json::{Map, Value};

use crate::{
    engine::{ReadCall, Tool},
    error::Error,
    launch,
    pve::Row,
};
use advice::Program;
use output::Failure;
pub(crate) use run::Run;
use session::Session;

pub fn main(name: &'static str) -> ExitCode {
    launch::block_on(async || {
        let matches = match grammar::command(name).try_get_matches() {
            Ok(matches) => matches,
            Err(stop) => {
                return grammar::explain(&stop)
                    .unwrap_or_else(|failure| failure.report(&Program::default(), false));
            }
        };
        let program = Program::new(&session::options(grammar::innermost(&matches).1), None);
        run(name, &matches).await.unwrap_or_else(|failure| failure.report(&program, matches.get_flag("json")))
    })
}

async fn run(name: &'static str, matches: &ArgMatches) -> Result<ExitCode, Failure> {
    let (words, given) = grammar::innermost(matches);
    let (options, as_json) = (session::options(given), given.get_flag("json"));
    match words[..] {
        [] => {
            grammar::check_nothing_swallowed(matches)?;
            output::print(&grammar::command(name).render_help().to_string())?;
        }
        ["mcp"] => return Ok(crate::mcp::serve(&parsed(given)?).await),
        ["doctor"] => return doctor::run(&options, as_json).await,
        ["approve"] => parsed::<approve::Approve>(given)?.run(&options, as_json)?,
        ["client-config"] => parsed::<client_config::ClientConfig>(given)?.print(&options).await?,
        ["client-key"] => parsed::<client_key::ClientKey>(given)?.print(as_json)?,
        ["token-recipe"] => parsed::<recipe::Recipe>(given)?.print(&options, as_json).await?,
        #[cfg(feature = "demo")]
        ["record"] => record::run(&options, as_json).await?,
        ["report"] => parsed::<report::Report>(given)?.write(&options, as_json).await?,
        ["history"] => parsed::<history::History>(given)?.print(&options, as_json).await?,
        ["completions"] => {
            let mut script = Vec::new();
            if let Some(shell) = given.get_one::<Shell>("shell") {
                clap_complete::generate(*shell, &mut grammar::command(name), name, &mut script);
            }
            output::print(&String::from_utf8_lossy(&script))?;
        }
        ["call", tool] => {
            let tool = tool_named(tool)?;
            return show(tool, flags::arguments(tool, given), given).await.map(|_| ExitCode::SUCCESS);
        }
        _ => {
            let shortcut = shortcuts::find(&words.join(" ")).ok_or(Failure::usage(&"no such command"))?;
            let tool = tool_named(shortcut.tool)?;
            let result = show(tool, shortcut.arguments(tool, given), given).await?;
            let is_alarming = match result["clusters"].as_array() {
                Some(each) => result.get("warnings").is_some() || each.iter().any(shortcut.is_alarming),
                None => (shortcut.is_alarming)(&result),
            };
            return Ok(output::exit_code(!is_alarming));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn parsed<T: FromArgMatches>(given: &ArgMatches) -> Result<T, Failure> {
    T::from_arg_matches(given).map_err(|cause| Failure::usage(&cause))
}

/// Makes the call and prints its result. Wrong usage is found first, so it is reported even with no settings.
async fn show(
    tool: &'static Tool,
    mut arguments: Map<String, Value>,
    given: &ArgMatches,
) -> Result<Value, Failure> {
    let checked = |arguments| {
        let usage =
            |cause: Error| Failure::usage(&cause.message.trim_start_matches(&format!("{}: ", tool.name)));
        ReadCall::new(tool, arguments).map_err(usage)
    };
    // Any valid id stands in for a name until the cluster can be asked.
    let name = guest_names::name_in(&arguments).inspect(|_| arguments["vmid"] = 100.into());
    let mut call = checked(arguments.clone())?;
    let (options, covers_all) = (session::options(given), tool.covers_all_clusters && name.is_none());
    let session =
        if covers_all { Session::open_all(&options).await? } else { Session::open(&options).await? };
    if let Some(name) = name {
        arguments["vmid"] = guest_names::vmid_of(&session, &name).await?.number().into();
        call = checked(arguments)?;
    }
    let result =
        progress::shown_during(session.activity(), session.call(call)).await.map_err(Failure::Reply)?;
    if given.get_flag("json") {
        output::print_json(&result)?;
    } else if matches!(given.try_get_one::<bool>("csv"), Ok(Some(true))) {
        output::print(&view::query::as_csv(&result).map_err(|cause| Failure::usage(&cause))?)?;
        view::notes(&result, &Program::new(&options, None)).iter().for_each(|note| output::note(note));
    } else if let Some(each) = result["clusters"].as_array() {
        for one in each {
            output::print(&format!("== {} ==", output::one_line(one.text("cluster"))))?;
            print_result(tool, one, &Program::new(&options, one["cluster"].as_str()))?;
        }
        view::notes(&result, &Program::new(&options, None)).iter().for_each(|note| output::note(note));
    } else {
        print_result(tool, &result, &Program::new(&options, None))?;
    }
    Ok(result)
}

fn print_result(tool: &Tool, result: &Value, program: &Program) -> Result<(), Failure> {
    let print = if short_name(tool) == "health" { output::print_findings } else { output::print };
    print(&view::render(short_name(tool), result, program))?;
    view::notes(result, program).iter().for_each(|note| output::note(note));
    Ok(())
}

fn short_name(tool: &Tool) -> &'static str {
    tool.name.trim_start_matches("proxmox_")
}

fn tool_named(name: &str) -> Result<&'static Tool, Failure> {
    let tool =
        crate::tools::ALL.iter().find(|tool| tool.name == name || short_name(tool) == name.replace('-', "_"));
    tool.ok_or_else(|| Failure::usage(&format!("there is no tool {name}")))
}
