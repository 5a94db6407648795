//! SQL over a large cluster.

use anyhow::{Result, ensure};
use fake_pve::Cluster;
use proxmox_mcp_tests::{Call, Rig, block_on};
use serde_json::json;

use crate::{
    emulator::Setting,
    medians,
    programs::{Programs, Server},
    report, time,
};

const OVER_GUESTS: &str = "SELECT count(*), sum(maxmem), count(DISTINCT pool) FROM guests";
const OVER_CONFIGS: &str = "SELECT count(DISTINCT vmid) FROM guest_config";

/// Fails unless the answer counts every guest.
fn count_all(server: &mut Server, sql: &str, guests: usize) -> Result<()> {
    let reply = server.ask("proxmox_query", &json!({ "sql": sql }))?;
    ensure!(reply["rows"][0][0] == guests && reply["not_read"] == json!([]), "{reply}");
    Ok(())
}

pub(crate) fn statements(programs: &Programs) -> Result<()> {
    const LARGE: &str = "generated:10000:16";
    let call = Call::new("proxmox_query", json!({ "sql": OVER_GUESTS }));
    let requests = block_on(async { Rig::start(Cluster::load(LARGE)?, &[]).await?.call(&call).await })?
        .journal
        .requests
        .len();
    let large = Setting::of(LARGE).start()?;
    let [elapsed] = medians(7, || {
        let mut server = programs.server(&large)?;
        Ok([time(|| count_all(&mut server, OVER_GUESTS, 10_000))?])
    })?;
    let result = format!("{requests} requests, {elapsed:.0} ms");
    report(
        "SQL over `guests`, 10000 guests, cold",
        result,
        "3 requests, 300 ms",
        requests <= 3 && elapsed <= 300.0,
    );

    let distant = Setting { latency_ms: 20, ..Setting::of("generated:1000:16") }.start()?;
    let [seconds] = medians(3, || {
        let mut server = programs.server(&distant)?;
        Ok([time(|| count_all(&mut server, OVER_CONFIGS, 1000))? / 1e3])
    })?;
    report(
        "SQL over every config: 1000 guests, 16 nodes, 20 ms a request",
        format!("{seconds:.1} s"),
        "3 s",
        seconds <= 3.0,
    );

    let small = Setting::of("generated:1000:16").start()?;
    let cost = |emulator, guests| {
        let mut server = programs.server(emulator)?;
        count_all(&mut server, OVER_CONFIGS, guests)?;
        anyhow::Ok((server.cpu_ms()?, server.peak_mib()?))
    };
    let [small_ms, large_ms, peak] = medians(5, || {
        let ((small_ms, _), (large_ms, peak)) = (cost(&small, 1000)?, cost(&large, 10_000)?);
        Ok([small_ms, large_ms, peak])
    })?;
    let growth = large_ms / small_ms;
    let result = format!("{peak:.0} MiB; CPU time from {small_ms:.0} to {large_ms:.0} ms: {growth:.1}×");
    report(
        "SQL over every config, from 1000 to 10000 guests",
        result,
        "100 MiB, 12×",
        peak <= 100.0 && growth <= 12.0,
    );
    Ok(())
}
