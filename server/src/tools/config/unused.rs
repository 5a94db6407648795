//! Erasing an unused disk by its volume id. Its key is no name for it: Proxmox hands `unused0` to whichever disk is
//! detached next.

use super::{UpdateContainerConfig, UpdateVmConfig};
use crate::{
    engine::{GUARD_ARGUMENT, ToolCall, Watched},
    pve::attached_volumes,
    tools::common::prelude::*,
};

/// The call that erases this unused disk of the guest, and is refused if the id has since passed to another volume.
/// `listed` is the volume's row in the listing of its storage.
pub(crate) fn erase_unused_disk(guest: &Guest, volid: &Volid, listed: &Value) -> ToolCall {
    let listing = api!["nodes", guest.node, "storage", volid.storage(), "content"].with("vmid", guest.vmid);
    let watched = Watched::at(listing).rows("volid", [listed.text("volid")]).keys(["size", "ctime"]);
    let guard = watched.expecting(&json!([listed]));
    ToolCall {
        tool: guest.kind.pick(UpdateVmConfig::NAME, UpdateContainerConfig::NAME),
        arguments: json!({ "vmid": guest.vmid, "erase": [volid], GUARD_ARGUMENT: guard.to_string() }),
    }
}

/// The key under which the config has the volume as an unused disk.
pub(super) fn key_of(guest: &Guest, config: &Value, volid: &Volid) -> Result<String> {
    let (unused, in_use): (Vec<_>, Vec<_>) = attached_volumes(config)
        .into_iter()
        .filter(|volume| volume.volid == *volid)
        .partition(|volume| volume.key.starts_with("unused"));
    match (unused.into_iter().next(), in_use.first()) {
        (_, Some(used)) => Err(Error::blocked(format!(
            "{guest} uses {volid} as {}, and only an unused disk is erased.",
            used.key
        ))),
        (Some(unused), None) => Ok(unused.key),
        (None, None) => {
            Err(Error::blocked(format!("{guest} has no unused disk {volid}, so nothing was erased.")))
        }
    }
}
