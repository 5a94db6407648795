//! The disks that carry a guest's id, whether or not a config names them.

use super::{ContentFilter, GuestVolumes, prelude::*};

/// The disks with the id `vmid` on those storages of `node` whose definitions are `wanted`. Fails rather than give a
/// list that may be short.
pub(crate) async fn disks_with_id(
    pve: &Reader,
    vmid: Vmid,
    node: &NodeName,
    wanted: fn(&Value) -> bool,
) -> Result<Vec<Volid>> {
    let storages = pve.model().storages().await?;
    let mut disks = Vec::new();
    for row in &storages.0 {
        let is_here = row["nodes"].is_null() || row.lists("nodes", node);
        if !is_here || row.flag("disable") || !wanted(row) {
            continue;
        }
        let storage: StorageId = row.text("storage").parse()?;
        if let Some(hidden) = GuestVolumes::Disks.hidden(pve, &storage, Some(vmid)).await? {
            return Err(Error::blocked(hidden.remedy));
        }
        let listed =
            ContentFilter { content: None, vmid: Some(vmid) }.read::<Value>(pve, node, &storage).await?;
        let volids = listed.iter().filter_map(|row| row.text("volid").parse::<Volid>().ok());
        disks.extend(volids.filter(|volid| volid.file_content().is_none()));
    }
    Ok(disks)
}

/// The disks that a VM which is restored to this id gets as unused ones. Proxmox does not do that for a container.
pub(crate) async fn adopted_by_restore(pve: &Reader, guest: &Guest) -> Result<Vec<Volid>> {
    match guest.kind {
        GuestKind::Qemu => {
            disks_with_id(pve, guest.vmid, &guest.node, |row| row.lists("content", "images")).await
        }
        GuestKind::Lxc => Ok(Vec::new()),
    }
}
