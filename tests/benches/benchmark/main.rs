//! `cargo bench --bench benchmark [-- NAME...]`: the release server against fake-pve, held to its targets.

mod bare;
mod emulator;
mod http;
mod memory;
mod programs;
mod query;
mod speed;
mod stalls;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use emulator::Setting;
use programs::Programs;

type Measure = fn(&Programs) -> Result<()>;

const MEASURES: [(&str, Measure); 21] = [
    ("start", speed::start_up),
    ("warm", speed::warm_read),
    ("nodes", speed::many_nodes),
    ("slow", speed::slow_node),
    ("volume", speed::volume_search),
    ("rules", speed::all_rules),
    ("rehearsal", speed::rehearsal),
    ("query", query::statements),
    ("task", speed::awaited_task),
    ("ping", stalls::ping),
    ("hung", stalls::hung_cluster),
    ("pipelined", memory::pipelined_reads),
    ("scale", memory::many_guests),
    ("record", memory::recording),
    ("history", memory::long_history),
    ("reclaimable", speed::reclaimable),
    ("input", memory::large_inputs),
    ("file", memory::large_file),
    ("http", http::warm_read),
    ("clients", http::many_clients),
    ("flood", http::flood),
];

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [first, setting] = &chosen[..]
        && first == emulator::SERVE
    {
        return serde_json::from_str::<Setting>(setting)?.serve();
    }
    let names = MEASURES.map(|(name, _)| name);
    ensure!(chosen.iter().all(|name| names.contains(&&**name)), "the measures are: {}", names.join(", "));
    let programs = Programs::build()?;
    println!("| Measure | Result | Target | |\n|---|---|---|---|");
    for (name, measure) in MEASURES {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            measure(&programs).context(name)?;
        }
    }
    Ok(())
}

fn report(measure: &str, result: String, target: &str, is_met: bool) {
    println!("| {measure} | {result} | {target} | {} |", if is_met { "met" } else { "**missed**" });
}

/// In milliseconds. Dropping what `work` returns is not counted.
fn time<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let began = Instant::now();
    work().map(|_kept| began.elapsed().as_secs_f64() * 1e3)
}

/// The median of each figure. Figures to compare share a round, so that a noisy moment hits them all.
fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let mut samples = (0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|figure| {
        samples.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
        samples[rounds / 2][figure]
    }))
}
