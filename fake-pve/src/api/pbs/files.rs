//! What is inside a snapshot: a guest's config, and the files of a container or a host.

use super::snapshots::{Right, SNAPSHOT, open_snapshot};
use super::{Call, Route};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::pbs::names::Snapshot;
use crate::state::pbs::{Access, Fields, NO_FILE, demand};
use crate::state::volumes::Volume;

const READ: Right = Right("Datastore.Read", "Datastore.Backup", Access::Read);
const BYTES: &str = "application/octet-stream";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /admin/datastore/{store}/download-decoded",
            "Read a guest's config from a snapshot",
            decoded,
        )
        .params(SNAPSHOT)
        .params("file-name!")
        .ignoring_body(),
    ]
}

/// The snapshot, if it has this archive and the server can decode it.
fn open_archive<'a>(state: &'a State, snapshot: &Snapshot, name: &str) -> ApiResult<&'a Volume> {
    let volume = state.finished_snapshot(snapshot)?;
    if !volume.archives_of(&snapshot.group.kind).contains_key(name) {
        let path = format!("{}/{name}", state.folder_of(snapshot));
        demand!(name.ends_with(".didx"), "File open failed: {NO_FILE}");
        return Err(crate::state::pbs::refusal(format!(
            "unable to read dynamic index '{path:?}' - Unable to open dynamic index {path:?} - {NO_FILE}"
        )));
    }
    let is_plain =
        state.key_of(snapshot, volume).is_none() || matches!(name, "index.json.blob" | "client.log.blob");
    demand!(is_plain, "cannot decode '{name}' - is encrypted");
    Ok(volume)
}

fn decoded(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &READ)?;
    let name = call.given("file-name");
    let volume = open_archive(state, &snapshot, name)?;
    let text = match name {
        "index.json.blob" => format!("{:#}", super::snapshots::manifest(state, &snapshot, volume)),
        "client.log.blob" => format!("INFO: Starting Backup of VM {}\n", snapshot.group.id),
        _ if name.ends_with(".conf.blob") => {
            volume.config.iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
        }
        // The emulator keeps no disk's blocks.
        _ => String::new(),
    };
    Ok(call.send_file(BYTES, text.into()))
}
