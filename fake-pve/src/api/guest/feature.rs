//! Whether a guest's storages let it be snapshotted, cloned by link or copied.

use super::snapshots::{NAME, attached, takes_snapshots};
use crate::api::param::choice;
use crate::api::{Call, Route, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::guest::{Disk, Kind, disks};
use crate::state::volumes::Volid;

const FEATURE: Route = Route::get("/nodes/{node}/qemu/{vmid}/feature", feature)
    .needs_on_guest("VM.Audit")
    .params(&[choice("feature", "snapshot clone copy").required(), NAME]);

pub(crate) const ROUTES: &[Route] = &[FEATURE, FEATURE.at("/nodes/{node}/lxc/{vmid}/feature")];

/// Only a VM's reply has `nodes`: those that can reach all of its drives.
fn feature(state: &mut State, call: &Call) -> ApiResult {
    let at = call.guest();
    let guest = state.guest(&at)?;
    let config = match call.text("snapname") {
        Some(name) => &guest.snapshot(name)?.config,
        None => &guest.config,
    };
    let mut has_feature = true;
    for disk in attached(config) {
        has_feature &= supports(state, call, &disk)?;
    }
    let drives = disks(config).filter(|(key, _)| !key.starts_with("unused"));
    let storages: Vec<_> = drives.filter_map(|(_, disk)| state.storage.get(disk.storage()?)).collect();
    let reaches_all = |node: &&String| {
        storages.iter().all(|storage| {
            storage.is_enabled_on(node) && (storage.shared || !storage.nodes.is_empty() || **node == at.node)
        })
    };
    let nodes: Vec<_> = state.nodes.keys().filter(reaches_all).collect();
    Ok(row! { "hasFeature": u8::from(has_feature), "nodes": at.kind.pick(Some(nodes), None) })
}

fn supports(state: &State, call: &Call, disk: &Disk) -> ApiResult<bool> {
    let Some(id) = disk.storage() else { return Ok(false) };
    let (plugin, volid) = (state.storage_config(id)?.plugin.as_str(), Volid(&disk.volume));
    let from_snapshot = call.contains_key("snapname");
    Ok(match call.given("feature") {
        "snapshot" => !volid.is_base() && takes_snapshots(state, &call.guest(), disk)?,
        "clone" if from_snapshot => matches!(plugin, "lvmthin" | "rbd"),
        "clone" => volid.is_base() && plugin != "lvm",
        // A container is copied file by file, from wherever it can be mounted.
        _ => call.kind() == Kind::Lxc || !from_snapshot || plugin != "zfspool",
    })
}
