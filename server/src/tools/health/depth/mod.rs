//! One guest or one node in depth: the checks that would cost too much for all of them, and the facts behind them.

pub(super) mod guest;
mod journal;
pub(super) mod node;
mod start;

use super::{
    report::{Check, Finding},
    survey::Survey,
};
use crate::tools::common::{in_units, prelude::*};

/// The percentage of time that work stalls, from which people notice it.
const MOST_PRESSURE: f64 = 10.0;
const STALLED: Finding = Check::Load.warning(
    "Work is stalled, waiting for CPU, disk or memory",
    "proxmox_resource_usage with `node` and `sort` shows which guests take the most of it.",
);

/// `figures` is a guest's status or a node's sample. Proxmox 8 has no pressure in either.
fn check_pressure(survey: &Survey, subject: &str, figures: &Value) {
    let mut all = serde_json::Map::new();
    for resource in ["cpu", "io", "memory"] {
        let Some(percent) = figures.number(&format!("pressure{resource}some")) else { continue };
        all.insert(resource.into(), json!((percent * 10.0).round() / 10.0));
        if percent >= MOST_PRESSURE {
            survey.found(
                STALLED,
                subject,
                format!("{resource} pressure: it waits {percent:.0}% of the time"),
            );
        }
    }
    if !all.is_empty() {
        survey.detail("pressure_percent", all.into());
    }
}

fn describe_storages(survey: &Survey) {
    let describe = |row: &Value| {
        let state = match row.number("disk").zip(row.number("maxdisk")) {
            Some((used, total)) if row["status"] == "available" => share(used, total),
            _ => "not available".to_owned(),
        };
        (row.text("storage").to_owned(), state)
    };
    survey.detail("storage", survey.storages.iter().map(describe).collect());
}

/// "42% of 64 GiB"
fn share(used: f64, total: f64) -> String {
    format!("{}% of {}", (100.0 * used / total.max(1.0)).floor(), in_units(total))
}
