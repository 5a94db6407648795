//! Sequences of calls over all tools, on generated clusters, with faults and controls, judged by the emulator's journal.
//!
//! `PROOF_CALLS` sets how many calls are made, and `PROOF_SEED` which. With `PROOF_KEEP_GOING=1` every failing
//! sequence is printed as it is, and the run goes on.

mod advice;
mod api;
mod arguments;
mod controls;
mod dice;
mod judges;
mod leftovers;
mod runs;
mod second_writer;
mod sequence;
mod tally;
mod ties;
mod world;

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use proptest::{
    collection::vec,
    test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner},
};
use proxmox_mcp::tools;
use proxmox_mcp_tests::{
    block_on,
    tiers::{Tier, row_of},
};

use dice::dice;
use tally::Tally;

const CALLS_A_SEQUENCE: usize = 25;
const CALLS_FOR_IDLE_TOOLS: u64 = 100;
const ROUNDS_FOR_IDLE_TOOLS: u64 = 20;
/// Much of a sequence's time is the server's pauses between polls and retries.
const THREADS: u64 = 4;

#[test]
fn the_properties_hold_over_sequences_of_calls() -> Result<()> {
    let (calls, seed) = (setting("PROOF_CALLS", 2000)?, setting("PROOF_SEED", 1)?);
    let tally = Tally::default();
    let mut verdict = explore_in_threads(seed, calls, &weighted_tools(), &tally);
    // Chance alone can keep a tool from having an effect in a short run, so such tools get rounds to themselves.
    for round in 0..ROUNDS_FOR_IDLE_TOOLS {
        let idle: Vec<_> = tally.idle_tools().into_iter().map(|name| (name, 1)).collect();
        if verdict.is_ok() && !idle.is_empty() {
            verdict = explore_in_threads(!seed ^ round, CALLS_FOR_IDLE_TOOLS, &idle, &tally);
        }
    }
    println!("{tally}");
    verdict.with_context(|| format!("with PROOF_SEED={seed}"))?;
    tally.check()
}

#[test]
fn the_properties_hold_over_sequences_of_calls_to_a_backup_server() -> Result<()> {
    let (calls, seed) = (setting("PROOF_CALLS", 2000)? / 5, setting("PROOF_SEED", 1)?);
    let tally = Tally::default();
    explore_in_threads(seed, calls, &[(api::BACKUP_SERVER, 1)], &tally)
        .with_context(|| format!("with PROOF_SEED={seed}"))?;
    ensure!(tally.has_lost_and_undone(), "no call lost anything, or none was undone:\n{tally}");
    Ok(())
}

#[test]
fn the_properties_hold_over_sequences_of_runs() -> Result<()> {
    let (calls, seed) = (setting("PROOF_CALLS", 2000)? / 10, setting("PROOF_SEED", 1)?);
    let tally = Tally::default();
    explore_in_threads(seed, calls, &[("proxmox_run", 1)], &tally)
        .with_context(|| format!("with PROOF_SEED={seed}"))?;
    ensure!(tally.has_undone(), "no run was undone:\n{tally}");
    Ok(())
}

fn setting(name: &'static str, default: u64) -> Result<u64> {
    std::env::var(name).map_or(Ok(default), |text| text.parse()).context(name)
}

/// The tools that calls are drawn from, each with its weight.
type Tools = [(&'static str, u64)];

/// Gated tools come up more often, since most of their calls are refused or fail.
fn weighted_tools() -> Vec<(&'static str, u64)> {
    let weight = |name| match row_of(name).tier {
        // It stands for over two hundred methods.
        _ if name == "proxmox_api_write" => 24,
        _ if name == "proxmox_run" => 12,
        Tier::Read => 1,
        Tier::GuestRead | Tier::Write => 3,
        Tier::Destructive => 6,
    };
    tools::ALL.iter().map(|tool| (tool.name, weight(tool.name))).collect()
}

fn explore_in_threads(seed: u64, calls: u64, tools: &Tools, tally: &Tally) -> Result<()> {
    let cases = calls.div_ceil(THREADS * CALLS_A_SEQUENCE as u64).try_into()?;
    let keeps_going = setting("PROOF_KEEP_GOING", 0)? > 0;
    let failures: usize = std::thread::scope(|scope| {
        let seeds = (0..THREADS).map(|n| seed.wrapping_mul(THREADS) + n);
        let threads: Vec<_> =
            seeds.map(|seed| scope.spawn(move || explore(seed, cases, keeps_going, tools, tally))).collect();
        threads.into_iter().map(|thread| thread.join().expect("proptest catches panics")).sum()
    });
    ensure!(failures == 0, "{failures} sequences fail, and are printed above");
    Ok(())
}

/// Gives the number of sequences that failed. Each is printed at once, since a long run goes on for many minutes.
fn explore(seed: u64, cases: u32, keeps_going: bool, tools: &Tools, tally: &Tally) -> usize {
    let config = Config {
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: CALLS_A_SEQUENCE as u32,
        ..proxmox_mcp_tests::seeded(cases)
    };
    let failures = Cell::new(0);
    let report = |why: String| {
        eprintln!("{why}\n");
        failures.set(failures.get() + 1);
    };
    // Each call is optional only so that shrinking can drop it.
    let draws = vec(proptest::option::weighted(0.999, dice(100)), CALLS_A_SEQUENCE);
    let verdict = TestRunner::new(config).run(&(dice(200), draws), |(setting, draws)| {
        match block_on(sequence::run(setting, draws.into_iter().flatten().collect(), tools, tally)) {
            Err(failure) if keeps_going => report(format!("{failure:#}")),
            Err(failure) => return Err(TestCaseError::fail(format!("{failure:#}"))),
            Ok(()) => {}
        }
        Ok(())
    });
    if let Err(TestError::Abort(why) | TestError::Fail(why, _)) = verdict {
        report(why.to_string());
    }
    failures.get()
}
