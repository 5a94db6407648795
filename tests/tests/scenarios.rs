//! Makes each file under `scenarios/` a test of its own.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use proxmox_mcp::tools;
use proxmox_mcp_tests::{
    conformance,
    scenario::{self, ScenarioFile},
    tiers,
};

fn main() -> anyhow::Result<ExitCode> {
    let files: &'static [ScenarioFile] = scenario::all()?.leak();
    let trial = |file: &'static ScenarioFile| {
        Trial::test(&file.name, || file.verdict().as_ref().map(drop).map_err(Failed::from))
    };
    let mut trials: Vec<_> = files.iter().map(trial).collect();
    trials.push(Trial::test("no_holes", || every_tool_has_its_scenarios(files)));
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

/// A passing one on each version, and for each kind of guest that it serves.
fn every_tool_has_its_scenarios(files: &[ScenarioFile]) -> Result<(), Failed> {
    let by_tool = tools::ALL
        .iter()
        .map(|tool| (tool.name, conformance::coverage(tiers::row_of(tool.name), files).holes));
    let holes: Vec<_> = by_tool
        .filter(|(_, holes)| !holes.is_empty())
        .map(|(tool, holes)| format!("{tool}: {}", holes.join("; ")))
        .collect();
    if holes.is_empty() { Ok(()) } else { Err(holes.join("\n").into()) }
}
