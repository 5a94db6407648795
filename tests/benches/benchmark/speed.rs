//! How long calls take over stdio.

use anyhow::{Context, Result};
use fake_pve::Cluster;
use proxmox_mcp_tests::{Call, Rig, block_on};
use serde_json::json;

use crate::{bare::BareClient, emulator::Setting, medians, programs::Programs, report, time};

pub(crate) fn start_up(programs: &Programs) -> Result<()> {
    let emulator = Setting::of("generated:30").start()?;
    let print = || programs.print_a_line().and_then(|mut process| Ok((process.line()?, process)));
    let [ours, bare] = medians(201, || Ok([time(|| programs.server(&emulator))?, time(print)?]))?;
    let result = format!("{ours:.1} ms; a program that prints a line, {bare:.1} ms");
    report("Process start to `initialize` reply", result, "within 3 ms", ours - bare <= 3.0);

    let list = programs.server(&emulator)?.tool_list()?;
    let tools = list.matches(r#""inputSchema""#).count();
    report(
        &format!("`tools/list`, {tools} tools"),
        format!("{} bytes", list.len()),
        "73000",
        list.len() <= 73_000,
    );
    Ok(())
}

pub(crate) fn warm_read(programs: &Programs) -> Result<()> {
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

pub(crate) fn many_nodes(programs: &Programs) -> Result<()> {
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

pub(crate) fn awaited_task(programs: &Programs) -> Result<()> {
    let emulator = Setting { task_ms: 100, ..Setting::of("homelab") }.start()?;
    let mut server = programs.server(&emulator)?;
    let arguments = json!({ "vmid": 100, "confirm": true, "wait": true });
    let [elapsed] = medians(21, || {
        let mut reset = || server.ask("proxmox_reset_resource", &arguments);
        Ok([time(|| (reset()?["task"]["ok"] == true).then_some(()).context("the task did not end well"))?])
    })?;
    report("A task of 100 ms, sent and awaited", format!("{elapsed:.0} ms"), "250 ms", elapsed <= 250.0);
    Ok(())
}

pub(crate) fn slow_node(programs: &Programs) -> Result<()> {
    let emulator = Setting { latency_ms: 2000, ..Setting::of("generated:50:1") }.start()?;
    let mut server = programs.server(&emulator)?;
    let mut failed = 0;
    let elapsed = time(|| {
        (100..150)
            .try_for_each(|vmid| server.begin_call("proxmox_get_resource", &json!({ "vmid": vmid })))?;
        failed = (0..50).filter(|_| server.reply().is_err()).count();
        Ok(())
    })?;
    let result = format!("{failed} fail, in {:.0} s", elapsed / 1e3);
    report("50 reads at once, of a node that takes 2 s for each", result, "none fails", failed == 0);
    Ok(())
}

pub(crate) fn volume_search(programs: &Programs) -> Result<()> {
    const VOLUME: &str = "99999/vm-99999-disk-0.raw";
    let overlay = format!("volumes.shared.'nas:{VOLUME}' = {{}}");
    let emulator = Setting { latency_ms: 20, overlay, ..Setting::of("generated:1000:16") }.start()?;
    let erase = json!({ "node": "pve1", "storage": "nas", "volume": VOLUME });
    let preview = json!({ "tool": "proxmox_delete_volume", "arguments": erase });
    let [elapsed] = medians(3, || {
        let mut server = programs.server(&emulator)?;
        Ok([time(|| server.call("proxmox_preview", &preview))? / 1e3])
    })?;
    let measure = "Who uses a shared volume: 1000 guests, 16 nodes, 20 ms a request";
    report(measure, format!("{elapsed:.1} s"), "3 s", elapsed <= 3.0);
    Ok(())
}

pub(crate) fn all_rules(programs: &Programs) -> Result<()> {
    let emulator = Setting { latency_ms: 20, ..Setting::of("generated:1000:16") }.start()?;
    let [elapsed] = medians(3, || {
        let mut server = programs.server(&emulator)?;
        Ok([time(|| server.call("proxmox_health", &json!({})))? / 1e3])
    })?;
    report(
        "`health`: 1000 guests, 16 nodes, 20 ms a request",
        format!("{elapsed:.1} s"),
        "5 s",
        elapsed <= 5.0,
    );
    Ok(())
}

/// A snapshot needs only its own guest. A shutdown can clear a duplicate address, so every guest's config is copied.
pub(crate) fn rehearsal(programs: &Programs) -> Result<()> {
    let mut emulator = Setting { latency_ms: 20, ..Setting::of("generated:1000") }.start()?;
    emulator.vars.insert("PROXMOX_TOOLSETS".to_owned(), "all".to_owned());
    for (tool, arguments) in
        [("proxmox_snapshot_resource", json!({ "snapname": "before" })), ("proxmox_stop_resource", json!({}))]
    {
        let on_guest = |vmid: u32| Call::new(tool, arguments.clone()).with(&json!({ "vmid": vmid })).args;
        let calls: Vec<_> = (100..1100)
            .step_by(100)
            .map(|vmid| json!({ "tool": tool, "arguments": on_guest(vmid) }))
            .collect();
        let preview = json!({ "tool": "proxmox_run", "arguments": { "calls": calls }, "rehearse": true });
        let [elapsed, peak] = medians(3, || {
            let mut server = programs.server(&emulator)?;
            let elapsed = time(|| {
                let reply = server.ask("proxmox_preview", &preview)?;
                (reply["outcome"] == "done").then_some(()).context(reply.to_string())
            })?;
            Ok([elapsed / 1e3, server.peak_mib()?])
        })?;
        let measure = format!("Rehearsing `{tool}` on 10 of 1000 guests, 20 ms a request");
        report(&measure, format!("{elapsed:.1} s; {peak:.0} MiB"), "5 s", elapsed <= 5.0);
    }
    Ok(())
}

pub(crate) fn reclaimable(programs: &Programs) -> Result<()> {
    let emulators = [Setting::of("generated:1000").start()?, Setting::of("generated:10000").start()?];
    let cpu_of_call = |emulator| {
        let mut server = programs.server(emulator)?;
        let before = server.cpu_ms()?;
        server.call("proxmox_list_storage", &json!({ "reclaimable": true }))?;
        anyhow::Ok(server.cpu_ms()? - before)
    };
    let [small, large] = medians(5, || Ok([cpu_of_call(&emulators[0])?, cpu_of_call(&emulators[1])?]))?;
    let result = format!("{small:.0} to {large:.0} ms: {:.1}×", large / small);
    report("CPU time of `reclaimable`, from 1000 to 10000 guests", result, "12×", large / small <= 12.0);
    Ok(())
}
