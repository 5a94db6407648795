//! Why one node is slow.

use super::{check_pressure, describe_storages, journal, share};
use crate::tools::{
    common::{prelude::*, span},
    health::{
        report::{Check, Finding},
        survey::{OFFLINE, Survey},
    },
    inventory::usage::{read_history, rounded},
};

const OVERLOADED: Finding = Check::Load.warning(
    "Node is overloaded",
    "proxmox_resource_usage with `node` and `sort` shows which guests take the most; proxmox_migrate_resource moves one.",
);
const MOST_CPU: f64 = 0.9;
const MOST_IO_WAIT: f64 = 0.1;
const BUSIEST_SHOWN: usize = 3;

pub(crate) async fn check(survey: &Survey<'_>) {
    let Some(node) = survey.nodes.first() else { return };
    let name = node.text("node");
    let running = survey.guests.iter().filter(|row| row.status == "running");
    let mut busiest: Vec<_> = running.map(|row| (row, row.load.cpu * row.load.maxcpu)).collect();
    let can_audit = survey.can_audit(Check::Load, node);
    if survey.is_offline(name) {
        return survey.missed(Check::Journal, format!("node {name}"), OFFLINE);
    }
    survey.detail("guests", format!("{} of {} run", busiest.len(), survey.guests.len()).into());
    busiest.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let described =
        busiest.iter().take(BUSIEST_SHOWN).map(|(row, cores)| format!("{}: {cores:.1} cores", row.label()));
    survey.detail("busiest", described.collect());
    describe_storages(survey);
    if can_audit {
        check_load(survey, name).await;
    }
    journal::describe(survey, name, None).await;
}

async fn check_load(survey: &Survey<'_>, node: &str) {
    let subject = format!("node {node}");
    let (status, samples) = tokio::join!(
        survey.read(Check::Load, &subject, survey.pve.model().read_object(api!["nodes", node, "status"])),
        survey.read(Check::Load, &subject, read_history(survey.pve, api!["nodes", node, "rrddata"], "hour")),
    );
    // The status has no pressure, and the newest sample can still be empty.
    if let Some(sample) = samples.iter().flatten().rfind(|sample| sample.get("cpu").is_some()) {
        check_pressure(survey, &subject, sample);
    }
    let Some(status) = status else { return };
    let figure = |key: &str| status.number(key).unwrap_or(0.0);
    let cpu =
        format!("{:.0}% of {} cores", 100.0 * figure("cpu"), status["cpuinfo"].integer("cpus").unwrap_or(0));
    if figure("cpu") >= MOST_CPU {
        survey.found(OVERLOADED, &subject, format!("CPU at {cpu}"));
    }
    if figure("wait") >= MOST_IO_WAIT {
        survey.found(
            OVERLOADED,
            &subject,
            format!("it waits for disks {:.0}% of the time", 100.0 * figure("wait")),
        );
    }
    survey.detail("up_for", span(figure("uptime") as i64).into());
    survey.detail("cpu", cpu.into());
    survey.detail("io_wait", rounded(figure("wait")));
    for key in ["memory", "swap", "rootfs"] {
        if let Some((used, total)) = status[key].number("used").zip(status[key].number("total")) {
            survey.detail(key, share(used, total).into());
        }
    }
}
