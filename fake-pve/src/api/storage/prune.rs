//! `prunebackups`: which backups a retention would remove, and removing them.

use super::{MAY_SEE, STORAGE};
use crate::api::param::{Param, choice, formatted, vmid};
use crate::api::{Call, Route};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::prune::{Mark, MarkedBackup};

const PATH: &str = "/nodes/{node}/storage/{storage}/prunebackups";
const PARAMS: &[Param] =
    &[STORAGE, formatted("prune-backups", "prune-backups"), choice("type", "qemu lxc"), vmid("vmid")];

pub(crate) const ROUTES: &[Route] = &[
    Route::get(PATH, dry_run).needs("/storage/{storage}", MAY_SEE).params(PARAMS),
    Route::delete(PATH, prune).params(PARAMS),
];

fn dry_run(state: &mut State, call: &Call) -> ApiResult {
    Ok(serde_json::json!(marked(state, call)?))
}

fn prune(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("storage");
    let (path, vmid) = (format!("/storage/{id}"), call.text("vmid"));
    match vmid {
        Some(vmid) => {
            state.require(&call.who, &path, "Datastore.AllocateSpace")?;
            state.require(&call.who, &format!("/vms/{vmid}"), "VM.Backup")?;
        }
        None => state.require(&call.who, &path, "Datastore.Allocate")?,
    }
    let worker = call.worker("prunebackups", vmid.map_or_else(|| id.into(), |vmid| format!("{vmid}@{id}")));
    let call = call.clone();
    let upid = state.spawn(worker, move |state, log| {
        let place = state.place(call.node(), call.given("storage"));
        for backup in marked(state, &call)?.into_iter().filter(|backup| backup.mark == Mark::Remove) {
            log.line(format!("removing backup '{}'", backup.volid));
            state.volumes.erase(place, &backup.volid);
        }
        Ok(())
    });
    Ok(upid.into())
}

fn marked(state: &State, call: &Call) -> ApiResult<Vec<MarkedBackup>> {
    state.mark_backups(call.node(), call.given("storage"), call.text("prune-backups"), |kind, vmid| {
        call.text("type").is_none_or(|only| only == kind.name())
            && call.number("vmid").is_none_or(|only: u32| only == vmid)
    })
}
