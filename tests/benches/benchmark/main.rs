//! `cargo bench --bench benchmark [-- NAME...]`: the release server over stdio against fake-pve, held to its targets.

mod bare;
mod emulator;
mod programs;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bare::BareClient;
use emulator::Setting;
use fake_pve::Cluster;
use programs::Programs;
use proxmox_mcp_tests::{Call, Rig, block_on};
use serde_json::json;

type Measure = fn(&Programs) -> Result<()>;

const MEASURES: [(&str, Measure); 6] = [
    ("start", start_up),
    ("warm", warm_read),
    ("pipelined", pipelined_reads),
    ("nodes", many_nodes),
    ("scale", many_guests),
    ("task", awaited_task),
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

fn start_up(programs: &Programs) -> Result<()> {
    let emulator = Setting::of("generated:30").start()?;
    let print = || programs.print_a_line().and_then(|mut process| Ok((process.line()?, process)));
    let [ours, bare] = medians(201, || Ok([time(|| programs.server(&emulator))?, time(print)?]))?;
    let result = format!("{ours:.1} ms; a program that prints a line, {bare:.1} ms");
    report("Process start to `initialize` reply", result, "within 3 ms", ours - bare <= 3.0);

    let mut server = programs.server(&emulator)?;
    let list = server.tool_list()?;
    let (tools, memory) = (list.matches(r#""inputSchema""#).count(), server.resident_mib()?);
    report("Idle memory after `tools/list`", format!("{memory:.1} MiB"), "10 MiB", memory <= 10.0);
    report(
        &format!("`tools/list`, {tools} tools"),
        format!("{} bytes", list.len()),
        "73000",
        list.len() <= 73_000,
    );
    Ok(())
}

fn warm_read(programs: &Programs) -> Result<()> {
    const SIZES: [usize; 3] = [30, 1_000, 10_000];
    let mut peers = Vec::new();
    for guests in SIZES {
        let emulator = Setting::of(&format!("generated:{guests}")).start()?;
        let mut server = programs.server(&emulator)?;
        let vm =
            server.ask("proxmox_list_vms", &json!({ "status": "running", "limit": 1 }))?["vms"][0].take();
        let node = vm["node"].as_str().context("no running VM")?;
        let path = format!("/nodes/{node}/qemu/{}/status/current", vm["vmid"]);
        peers.push((BareClient::of(&emulator)?, path, server, json!({ "vmid": vm["vmid"] }), emulator));
    }
    let figures: [f64; 6] = medians(2001, || {
        let mut figures = [0.0; 6];
        for ((bare, path, server, arguments, _), pair) in peers.iter_mut().zip(figures.chunks_mut(2)) {
            pair[0] = time(|| server.call("proxmox_get_resource", arguments))?;
            pair[1] = time(|| bare.get(path, &[])?.is_success().then_some(()).context("refused"))?;
        }
        Ok(figures)
    })?;
    for (guests, pair) in SIZES.iter().zip(figures.chunks(2)) {
        let result = format!("{:.2} ms; the bare request, {:.2} ms", pair[0], pair[1]);
        let measure = format!("Warm `get_resource`, {guests} guests");
        report(&measure, result, "within 0.25 ms", pair[0] - pair[1] <= 0.25);
    }
    let growth = figures[4] / figures[0];
    report("Warm `get_resource`, from 30 to 10000 guests", format!("{growth:.2}×"), "1.2×", growth <= 1.2);
    Ok(())
}

fn pipelined_reads(programs: &Programs) -> Result<()> {
    let emulator = Setting::of("generated:10000").start()?;
    let cluster = Cluster::load("generated:10000")?;
    let vmids: Vec<_> = cluster.qemu.keys().chain(cluster.lxc.keys()).collect();
    let [elapsed, peak] = medians(5, || {
        let mut server = programs.server(&emulator)?;
        let elapsed = time(|| {
            let mut reads = vmids.iter().step_by(20).map(|vmid| json!({ "vmid": vmid }));
            reads.try_for_each(|arguments| server.begin_call("proxmox_get_resource", &arguments))?;
            (0..500).try_for_each(|_| server.reply().map(drop))
        })?;
        Ok([elapsed, server.peak_mib()?])
    })?;
    let result = format!("{peak:.1} MiB peak, {elapsed:.0} ms");
    report("500 pipelined reads, 10000 guests, cold", result, "25 MiB", peak <= 25.0);
    Ok(())
}

fn many_nodes(programs: &Programs) -> Result<()> {
    const CLUSTER: &str = "generated:160:16";
    let emulator = Setting { latency_ms: 20, ..Setting::of(CLUSTER) }.start()?;
    let (bare, mut server) = (BareClient::of(&emulator)?, programs.server(&emulator)?);
    for tool in ["proxmox_list_storage", "proxmox_list_backups", "proxmox_health"] {
        let call = Call::new(tool, json!({}));
        let journal =
            block_on(async { Rig::start(Cluster::load(CLUSTER)?, &[]).await?.call(&call).await })?.journal;
        let replay =
            || journal.requests.iter().try_for_each(|sent| bare.get(&sent.path, &sent.params).map(drop));
        // Apart, so that the slow replay does not let the server's connections go idle.
        let [ours] = medians(7, || Ok([time(|| server.call(tool, &call.args))?]))?;
        let [one_by_one] = medians(3, || Ok([time(replay)?]))?;
        let (gain, requests) = (one_by_one / ours, journal.requests.len());
        let result =
            format!("{ours:.0} ms; its {requests} requests one by one, {one_by_one:.0} ms: {gain:.1}×");
        report(&format!("`{tool}`, 16 nodes, 20 ms a request"), result, "5×", gain >= 5.0);
    }
    Ok(())
}

fn many_guests(programs: &Programs) -> Result<()> {
    let emulators = [Setting::of("generated:1000").start()?, Setting::of("generated:10000").start()?];
    for tool in ["proxmox_health", "proxmox_backup_coverage"] {
        let cold_call = |emulator| {
            let mut server = programs.server(emulator)?;
            anyhow::Ok((time(|| server.call(tool, &json!({})))?, server.peak_mib()?))
        };
        let [small_ms, small_mib, large_ms, large_mib] = medians(7, || {
            let (small, large) = (cold_call(&emulators[0])?, cold_call(&emulators[1])?);
            Ok([small.0, small.1, large.0, large.1])
        })?;
        let (slower, larger) = (large_ms / small_ms, large_mib / small_mib);
        let result = format!(
            "{small_ms:.0} to {large_ms:.0} ms: {slower:.1}×; {small_mib:.0} to {large_mib:.0} MiB: {larger:.1}×"
        );
        report(&format!("`{tool}`, from 1000 to 10000 guests"), result, "12×", slower.max(larger) <= 12.0);
    }
    Ok(())
}

fn awaited_task(programs: &Programs) -> Result<()> {
    let emulator = Setting { task_ms: 100, ..Setting::of("homelab") }.start()?;
    let mut server = programs.server(&emulator)?;
    let arguments = json!({ "vmid": 100, "confirm": true, "wait": true });
    let [elapsed] = medians(21, || {
        let mut reboot = || server.ask("proxmox_reboot_resource", &arguments);
        Ok([time(|| (reboot()?["task"]["ok"] == true).then_some(()).context("the task did not end well"))?])
    })?;
    report("A task of 100 ms, sent and awaited", format!("{elapsed:.0} ms"), "250 ms", elapsed <= 250.0);
    Ok(())
}
