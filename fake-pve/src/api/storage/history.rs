//! A storage's use over time.

use super::{MAY_SEE, STORAGE};
use crate::api::guest::status::{RRD_PARAMS, sample_times};
use crate::api::param::group;
use crate::api::{Call, Route, row};
use crate::error::ApiResult;
use crate::state::State;

pub(crate) const ROUTES: &[Route] = &[Route::get("/nodes/{node}/storage/{storage}/rrddata", history)
    .needs("/storage/{storage}", MAY_SEE)
    .params(&[STORAGE, group(RRD_PARAMS)])];

/// The emulator keeps no past, so every sample shows the present, less the storage's `daily_growth`.
fn history(state: &mut State, call: &Call) -> ApiResult {
    let (node, id) = (call.node(), call.given("storage"));
    let usage = state.storage_config(id)?.is_active_on(node).then(|| state.usage(node, id));
    let daily = state.storage_config(id)?.daily_growth.map_or(0, |growth| growth.0);
    let now = state.now.0;
    let rows = sample_times(state, call.given("timeframe")).map(|time| {
        let growth_since = (daily / 86_400).saturating_mul(now.abs_diff(time));
        row! { "time": time, "total": usage.map(|usage| usage.total), "used": usage.map(|usage| usage.used.saturating_sub(growth_since)) }
    });
    Ok(rows.collect())
}
