//! Whether one call holds up another, and one cluster another.

use std::{io::Write, time::Duration};

use anyhow::{Result, ensure};
use proxmox_mcp_tests::{Call, calls::examples, tiers::Tier};
use serde_json::json;

use crate::{emulator::Setting, medians, programs::Programs, report, time};

/// Beside every tool's example, of which a gated one is previewed, come the calls that cover the most guests.
pub(crate) fn ping(programs: &Programs) -> Result<()> {
    const BETWEEN_PINGS: Duration = Duration::from_millis(2);
    let mut emulator = Setting::of("generated:10000").start()?;
    emulator.vars.insert("PROXMOX_TOOLSETS".to_owned(), "all".to_owned());
    let bulk = json!({ "action": "shutdown", "vmids": Vec::from_iter(100..10_100), "max_guests": 10_000 });
    let large = [
        Call::new("proxmox_list_storage", json!({ "reclaimable": true })),
        Call::new("proxmox_health", json!({ "timeout_seconds": 600 })),
        Call::new("proxmox_bulk_action", bulk),
    ];
    let (mut longest, mut culprit, mut calls) = (0.0, "", 0);
    for call in examples().chain(large) {
        let made = if call.tier() == Tier::Read { call.clone() } else { call.preview() };
        let mut server = programs.server(&emulator)?;
        server.begin_call(made.tool, &made.args)?;
        let mut has_ended = false;
        while !has_ended {
            let waited = time(|| server.ping().map(|ended| has_ended = ended))?;
            if waited > longest {
                (longest, culprit) = (waited, call.tool);
            }
            std::thread::sleep(BETWEEN_PINGS);
        }
        calls += 1;
    }
    let measure = format!("The longest wait of a `ping` beside each of {calls} calls, 10000 guests");
    report(&measure, format!("{longest:.0} ms, beside `{culprit}`"), "100 ms", longest <= 100.0);
    Ok(())
}

pub(crate) fn hung_cluster(programs: &Programs) -> Result<()> {
    let well = Setting::of("homelab").start()?;
    let hung = Setting { hangs: true, ..Setting::of("homelab") }.start()?;
    let mut config = tempfile::NamedTempFile::new()?;
    writeln!(config, "format = 1")?;
    for (name, emulator) in [("well", &well), ("hung", &hung)] {
        for key in ["url", "token_id", "token_secret", "ca_file"] {
            let value = &emulator.vars[&format!("PROXMOX_{}", key.to_uppercase())];
            writeln!(config, "cluster.{name}.{key} = {value:?}")?;
        }
    }
    let mut server = programs.configured_server(config.path())?;
    let mut seconds_for = |arguments| {
        let mut reply = json!(null);
        let elapsed = time(|| server.ask("proxmox_status", &arguments).map(|given| reply = given))?;
        ensure!(arguments["cluster"].is_string() || reply["warnings"].is_array(), "no warning: {reply}");
        Ok(elapsed / 1e3)
    };
    let first = seconds_for(json!({}))?;
    let [both, one] =
        medians(5, || Ok([seconds_for(json!({}))?, seconds_for(json!({ "cluster": "well" }))?]))?;
    let result = format!("{both:.1} s; for the sound one alone, {one:.1} s; the first time, {first:.0} s");
    report("A call for two clusters when one hangs", result, "3 s more", both - one <= 3.0);
    Ok(())
}
