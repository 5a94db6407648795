//! The figures behind the findings, for a call about one guest or one node.

use super::{
    read::{Facts, RESOURCES, pressure_in},
    rules::share,
};
use crate::tools::{
    common::{GuestRow, prelude::*, span},
    inventory::usage::rounded,
};

const BUSIEST_SHOWN: usize = 3;

/// An object. A figure that could not be read has no key.
pub(super) fn of(facts: &Facts) -> Value {
    let mut details = json!({});
    match facts.only_guest() {
        Some(row) => describe_guest(facts, row, &mut details),
        None => facts.nodes.iter().for_each(|node| describe_node(facts, node.text("node"), &mut details)),
    }
    if let Some(lines) = &facts.journal {
        details["journal"] = json!(lines);
    }
    details
}

fn describe_guest(facts: &Facts, row: &GuestRow, details: &mut Value) {
    if let Some(coverage) = facts.coverage.as_ref().filter(|_| !row.is_template) {
        let newest = coverage.of(row).newest;
        details["newest_backup"] =
            json!(newest.map(|backup| format!("{}, {} old", backup.volid, span(facts.now - backup.time))));
    }
    if let Some(jobs) = facts.of_cluster.backup_jobs.as_ref().filter(|_| !row.is_template) {
        let covering = jobs.iter().filter(|job| job.is_enabled() && job.covers(row) == Some(true));
        details["backup_jobs"] = covering.map(|job| job.row.text("id")).collect();
    }
    if facts.is_offline(row.node()) {
        return;
    }
    details["storage"] = storages(facts);
    details["status"] =
        json!(if row.is_template { "template, which cannot start" } else { row.status.as_str() });
    if row.status != "running" {
        return;
    }
    details["up_for"] = span(row.uptime).into();
    details["cpu"] = format!("{:.0}% of {} cores", 100.0 * row.load.cpu, row.load.maxcpu).into();
    details["memory"] = share(row.load.mem, row.load.maxmem).into();
    if let Some(load) = facts.of_guests.load.get(&row.vmid()) {
        add_pressure(load.pressure, details);
    }
    details["filesystems"] = match facts.of_guests.mounts(row.vmid()) {
        [] => "unknown, as no guest agent has listed them".into(),
        mounts => mounts.iter().map(|mount| (mount.path.as_str(), share(mount.used, mount.total))).collect(),
    };
}

fn describe_node(facts: &Facts, node: &str, details: &mut Value) {
    if facts.is_offline(node) {
        return;
    }
    let running = facts.guests.iter().filter(|row| row.status == "running");
    let mut busiest: Vec<_> = running.map(|row| (row, row.load.cpu * row.load.maxcpu)).collect();
    busiest.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    details["guests"] = format!("{} of {} run", busiest.len(), facts.guests.len()).into();
    details["busiest"] = busiest
        .iter()
        .take(BUSIEST_SHOWN)
        .map(|(row, cores)| format!("{}: {cores:.1} cores", row.label()))
        .collect();
    details["storage"] = storages(facts);
    if let Some(sample) = facts.of_nodes.samples.get(node) {
        add_pressure(pressure_in(sample), details);
    }
    let Some(status) = facts.of_nodes.status.get(node) else { return };
    let figure = |key: &str| status.number(key).unwrap_or(0.0);
    let cores = status["cpuinfo"].integer("cpus").unwrap_or(0);
    details["up_for"] = span(figure("uptime") as i64).into();
    details["cpu"] = format!("{:.0}% of {cores} cores", 100.0 * figure("cpu")).into();
    details["io_wait"] = rounded(figure("wait"));
    for key in ["memory", "swap", "rootfs"] {
        if let Some((used, total)) = status[key].number("used").zip(status[key].number("total")) {
            details[key] = share(used, total).into();
        }
    }
}

fn add_pressure(pressure: [Option<f64>; 3], details: &mut Value) {
    for (resource, percent) in RESOURCES.into_iter().zip(pressure) {
        if let Some(percent) = percent {
            details["pressure_percent"][resource] = json!((percent * 10.0).round() / 10.0);
        }
    }
}

fn storages(facts: &Facts) -> Value {
    let describe = |row: &Value| {
        let state = match row.number("disk").zip(row.number("maxdisk")) {
            Some((used, total)) if row["status"] == "available" => share(used, total),
            _ => "not available".to_owned(),
        };
        (row.text("storage").to_owned(), state)
    };
    facts.storages.iter().map(describe).collect()
}
