//! Prints what is proven of each tool, by tier, and exits 1 on any hole.

use std::process::ExitCode;

use anyhow::Result;
use proxmox_mcp::tools;
use proxmox_mcp_tests::{Rig, VERSIONS, block_on, conformance, gate_matrix, options, scenario, tiers};

fn main() -> Result<ExitCode> {
    let files = scenario::all()?;
    // A scenario starts a runtime of its own, so all run before the table's does: from both ends, on two cores.
    std::thread::scope(|scope| {
        scope.spawn(|| files.iter().rev().for_each(|file| _ = file.verdict()));
        files.iter().for_each(|file| _ = file.verdict());
    });
    block_on(print_table(&files))
}

async fn print_table(files: &[scenario::ScenarioFile]) -> Result<ExitCode> {
    let mut rig = Rig::homelab(&[]).await?;
    let mut holes: Vec<_> = files.iter().filter_map(|file| file.verdict().as_ref().err().cloned()).collect();
    let untabled = tools::ALL.iter().filter(|tool| tiers::TABLE.iter().all(|row| row.tool != tool.name));
    holes.extend(untabled.map(|tool| format!("{}: not in the tier table", tool.name)));
    println!("| Tier | Tool | Refusals | Scenarios | Guests | PVE | Holes |\n|---|---|--:|--:|---|---|---|");
    for row in tiers::TABLE {
        let mut coverage = conformance::coverage(row, files);
        let refusals = gate_matrix::check(&mut rig, row.tool).await.unwrap_or_else(|failure| {
            holes.push(format!("{failure:#}"));
            coverage.holes.push("its gate fails".into());
            0
        });
        let guests: Vec<_> = row.serves.iter().map(|kind| kind.label()).collect();
        let versions: Vec<_> = coverage.versions.iter().map(|version| version.release()).collect();
        let [guests, versions, own_holes] =
            [guests.join(", "), versions.join(", "), coverage.holes.join("; ")];
        let (tier, tool, scenarios) = (row.tier, row.tool, coverage.scenarios);
        println!("| {tier:?} | {tool} | {refusals} | {scenarios} | {guests} | {versions} | {own_holes} |");
        holes.extend(coverage.holes.iter().map(|hole| format!("{tool}: {hole}")));
    }
    println!("\n{} tools, {} scenario files, {} holes.", tools::ALL.len(), files.len(), holes.len());
    for version in VERSIONS {
        let how = if options(version).api_schema.is_some() { "checked" } else { "NOT checked" };
        println!("PVE {}: requests {how} against Proxmox's schema.", version.release());
    }
    holes.iter().for_each(|hole| eprintln!("hole: {hole}"));
    Ok(if holes.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
