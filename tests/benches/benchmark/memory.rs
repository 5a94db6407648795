//! The most memory that large clusters and large inputs take.

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use fake_pve::Cluster;
use serde_json::json;

use crate::{emulator::Setting, medians, programs::Programs, report, time};

fn report_peak(measure: &str, mib: f64, target: f64) {
    report(measure, format!("{mib:.0} MiB"), &format!("{target} MiB"), mib <= target);
}

pub(crate) fn pipelined_reads(programs: &Programs) -> Result<()> {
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

pub(crate) fn many_guests(programs: &Programs) -> Result<()> {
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
        report_peak(&format!("`{tool}`, 10000 guests"), large_mib, 50.0);
    }
    let [peak] = medians(5, || {
        let mut server = programs.server(&emulators[1])?;
        let tools = ["proxmox_health", "proxmox_backup_coverage", "proxmox_health"];
        tools.iter().try_for_each(|tool| server.begin_call(tool, &json!({})))?;
        tools.iter().try_for_each(|_| server.reply().map(drop))?;
        Ok([server.peak_mib()?])
    })?;
    report_peak("Three of them at once", peak, 100.0);
    Ok(())
}

pub(crate) fn recording(programs: &Programs) -> Result<()> {
    let emulator = Setting::of("generated:10000").start()?;
    let mut file = tempfile::NamedTempFile::new()?;
    report_peak("`record`, 10000 guests", programs.cli(&emulator, "record")?.copy_output(&mut file)?, 100.0);

    let mut server = programs.demo(file.path())?;
    server.call("proxmox_health", &json!({}))?;
    report_peak("`--demo` on that recording, and `health`", server.peak_mib()?, 256.0);
    Ok(())
}

/// The log is what a server wrote for one call, repeated under other ids, in four files as logrotate leaves them.
pub(crate) fn long_history(programs: &Programs) -> Result<()> {
    const BYTES_PER_FILE: usize = 25_000_000;
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("audit.jsonl");
    let mut emulator = Setting::of("homelab").start()?;
    emulator.vars.insert("PROXMOX_AUDIT_LOG".to_owned(), log.display().to_string());
    programs.server(&emulator)?.call("proxmox_start_resource", &json!({ "vmid": 102, "confirm": true }))?;
    let records = std::fs::read_to_string(&log)?;
    let first: serde_json::Value = serde_json::from_str(records.lines().next().unwrap_or_default())?;
    let id = first["call"].as_str().unwrap_or_default();

    let mut calls = 0;
    for suffix in [".3.gz", ".2.gz", ".1", ""] {
        let file = std::fs::File::create(format!("{}{suffix}", log.display()))?;
        let mut file: Box<dyn Write> = match suffix.ends_with(".gz") {
            true => Box::new(flate2::write::GzEncoder::new(file, flate2::Compression::fast())),
            false => Box::new(BufWriter::new(file)),
        };
        for _ in 0..BYTES_PER_FILE.div_ceil(records.len()) {
            calls += 1;
            file.write_all(records.replace(id, &format!("{calls:036}")).as_bytes())?;
        }
    }
    let mut table = Vec::new();
    let peak = programs.cli(&emulator, "history")?.copy_output(&mut table)?;
    let rows = table.iter().filter(|byte| **byte == b'\n').count();
    ensure!(rows == 1 + calls, "{rows} rows for {calls} calls");
    report_peak(&format!("`history` of a 100 MB audit log in four files, {calls} calls"), peak, 64.0);
    Ok(())
}

pub(crate) fn large_inputs(programs: &Programs) -> Result<()> {
    const ENTRIES: usize = 300_000;
    let emulator = Setting { files: ENTRIES, ..Setting::of("homelab") }.start()?;
    let mut server = programs.server(&emulator)?;
    let listing =
        server.ask("proxmox_list_directory", &json!({ "vmid": 100, "path": "/many", "confirm": true }))?;
    ensure!(listing["total"] == ENTRIES, "the directory has {} entries", listing["total"]);
    report_peak("`list_directory` of 300000 entries", server.peak_mib()?, 64.0);

    let mut server = programs.server(&emulator)?;
    let edit = json!({ "vmid": 100, "set": { "net0": "a,".repeat(4 << 20) }, "confirm": true });
    let elapsed = time(|| {
        let reply = server.call("proxmox_update_vm_config", &edit);
        ensure!(reply.is_err_and(|error| error.to_string().contains("TOOL_INPUT_INVALID")), "not refused");
        Ok(())
    })?;
    let peak = server.peak_mib()?;
    report("A `net0` of 8 MiB", format!("refused in {elapsed:.0} ms, {peak:.0} MiB"), "64 MiB", peak <= 64.0);
    Ok(())
}

pub(crate) fn large_file(programs: &Programs) -> Result<()> {
    const SIZE: u64 = 1 << 30;
    let backup = r#"volumes.shared."pbs:backup/ct/200/2026-01-14T03:00:00Z""#;
    let overlay = format!(r#"{backup}.os.files."/srv/data".zeros = {SIZE}"#);
    let mut emulator = Setting { overlay, ..Setting::of("homelab") }.start()?;
    emulator.vars.insert("PROXMOX_TOOLSETS".to_owned(), "recovery".to_owned());
    emulator.vars.insert("PROXMOX_MAX_WAIT".to_owned(), "3600".to_owned());
    let mut server = programs.server(&emulator)?;
    let elapsed = time(|| {
        let reply = server
            .ask("proxmox_restore_file", &json!({ "vmid": 200, "path": "/srv/data", "confirm": true }))?;
        ensure!(reply["bytes"] == SIZE, "{reply}");
        Ok(())
    })?;
    let peak = server.peak_mib()?;
    report(
        "`restore_file` of 1 GiB",
        format!("{peak:.0} MiB, {:.1} s", elapsed / 1e3),
        "64 MiB",
        peak <= 64.0,
    );
    Ok(())
}
