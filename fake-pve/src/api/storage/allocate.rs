//! Making a disk that no guest uses yet.

use super::STORAGE;
use crate::api::param::{choice, text, vmid};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::values::Size;
use crate::state::volumes::{Volid, Volume};

pub(crate) const ROUTES: &[Route] = &[Route::post("/nodes/{node}/storage/{storage}/content", allocate)
    .needs("/storage/{storage}", "Datastore.AllocateSpace")
    .params(&[
        STORAGE,
        vmid("vmid").required(),
        text("filename").required(),
        text("size").pattern(r"\d+[MG]?").required(),
        choice("format", "raw qcow2 subvol vmdk").requires("size"),
    ])];

fn allocate(state: &mut State, call: &Call) -> ApiResult {
    let (node, id, vmid, name) = (call.node(), call.given("storage"), call.vmid(), call.given("filename"));
    let extension =
        name.rsplit_once('.').map(|(_, end)| end).filter(|end| matches!(*end, "raw" | "qcow2" | "vmdk"));
    if let Some((format, extension)) =
        call.text("format").zip(extension).filter(|(format, end)| format != end)
    {
        return Err(ApiError::parameter(
            "format",
            format!("different storage formats ({format} != {extension})"),
        ));
    }
    let storage = state.active_storage(node, id)?;
    ensure!(!storage.is_backup_server(), "can't allocate space in pbs storage");
    let is_plain = !name.contains(|c: char| c == '/' || c.is_whitespace());
    let volid = if storage.is_file_based() {
        ensure!(extension.is_some() && is_plain, "unable to parse volume filename '{name}'");
        format!("{id}:{vmid}/{name}")
    } else {
        let format = extension.or(call.text("format")).unwrap_or("raw");
        ensure!(
            format == "raw" || (format, storage.plugin.as_str()) == ("subvol", "zfspool"),
            "unsupported format '{format}'"
        );
        let prefix = format!("{}-{vmid}-", if format == "raw" { "vm" } else { "subvol" });
        ensure!(name.starts_with(&prefix) && is_plain, "illegal name '{name}' - should be '{prefix}*'");
        format!("{id}:{name}")
    };
    let place = state.place(node, id);
    ensure!(
        state.volumes.get(place, &volid).is_none(),
        "disk image '{}' already exists",
        storage.path_of(Volid(&volid))
    );
    // A bare number is kibibytes here.
    let size = call
        .number::<u64>("size")
        .map(|kib| Size(kib.saturating_mul(1024)))
        .or(Size::parse(call.given("size")));
    let volume = Volume { size: size.unwrap_or_default(), ctime: Some(state.now), ..Volume::default() };
    state.volumes.insert(place, &volid, volume);
    Ok(volid.into())
}
