//! A node's load over time.

use super::guest::status::{RRD_PARAMS, sample_times, swing};
use super::param::{choice, group};
use super::{Call, Route, joined, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::values::{Size, Version};

pub(super) const ROUTES: &[Route] = &[Route::get("/nodes/{node}/rrddata", metrics)
    .needs("/nodes/{node}", "Sys.Audit")
    .unproxied()
    .params(&[
        group(RRD_PARAMS),
        choice("timeframe", "hour day week month year decade").required().only(Version::V9),
    ])];

fn metrics(state: &mut State, call: &Call) -> ApiResult {
    let node = state.node(call.node())?;
    let rows = sample_times(state, call.given("timeframe")).map(|time| {
        if node.offline_since.is_some_and(|since| time > since.0) {
            return row! { "time": time };
        }
        let swing = swing(call, time);
        let (cpu, used) = ((node.cpu * swing).min(1.0), node.mem.0.min(node.maxmem.0));
        let mut row = row! {
            "time": time, "cpu": cpu, "maxcpu": node.maxcpu, "iowait": 0, "loadavg": cpu * f64::from(node.maxcpu),
            "memtotal": node.maxmem, "memused": used, "swaptotal": Size::gib(8), "swapused": node.swap.unwrap_or(Size(0)),
            "roottotal": node.maxdisk, "rootused": node.disk, "netin": 40_000.0 * swing, "netout": 25_000.0 * swing,
        };
        if state.version == Version::V9 {
            row = joined(row, row! { "memavailable": node.maxmem.0 - used, "arcsize": node.arc.unwrap_or(Size(0)) });
            for kind in ["cpusome", "iosome", "iofull", "memorysome", "memoryfull"] {
                row[format!("pressure{kind}")] = node.pressure.get(kind).copied().unwrap_or(0.0).into();
            }
        }
        row
    });
    Ok(rows.collect())
}
