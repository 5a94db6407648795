//! The config that a snapshot holds, and its description.

use serde_json::Value;

use super::config::on_the_wire;
use crate::api::param::{Param, formatted, text};
use crate::api::{Call, Route, joined, row};
use crate::error::ApiResult;
use crate::state::State;

const NAME: Param = formatted("snapname", "pve-configid").max_len(40).required();
const OF_CONTAINER: &str = "/nodes/{node}/lxc/{vmid}/snapshot/{snapname}/config";
const READ: Route = Route::get("/nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config", read)
    .needs_on_guest("VM.Snapshot|VM.Snapshot.Rollback|VM.Audit")
    .params(&[NAME]);
const DESCRIBE: Route =
    Route::put(READ.path, describe).needs_on_guest("VM.Snapshot").params(&[NAME, text("description")]);

pub(crate) const ROUTES: &[Route] = &[READ, READ.at(OF_CONTAINER), DESCRIBE, DESCRIBE.at(OF_CONTAINER)];

fn read(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = state.guest(&call.guest())?.snapshot(call.given("snapname"))?;
    let mut config = snapshot.config.clone();
    config.remove("description");
    let description = Some(&snapshot.description).filter(|description| !description.is_empty());
    let own = row! { "snaptime": snapshot.time, "parent": snapshot.parent, "description": description };
    Ok(joined(on_the_wire(call.kind(), &config).into(), own))
}

fn describe(state: &mut State, call: &Call) -> ApiResult {
    let Some(description) = call.get("description") else { return Ok(Value::Null) };
    let (at, name) = (call.guest(), call.given("snapname"));
    let guest = state.guest(&at)?;
    guest.check_unlocked(at.kind)?;
    guest.snapshot(name)?;
    state.check_quorum()?;
    if let Some(snapshot) = state.guest_mut(&at)?.snapshots.get_mut(name) {
        snapshot.description.clone_from(description);
    }
    Ok(Value::Null)
}
