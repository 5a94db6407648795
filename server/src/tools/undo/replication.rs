//! Undoing the creation of a replication job.

use super::{Reversal, Undoable, calls::call, state_before, unreadable};
use crate::{
    engine::Watched,
    pve::{attached_volumes, operations::Write},
    tools::{
        common::{disks_with_id, joined, prelude::*},
        replication::DeleteReplication,
    },
};

pub(super) async fn remove(pve: &Reader, write: &Write, vmid: Vmid, target: &str) -> Undoable<Reversal> {
    let target: NodeName = target.parse().map_err(unreadable)?;
    let refusal = |why: String| {
        format!(
            "The job could not be removed with its replicas. {why} proxmox_delete_replication keeps them."
        )
    };
    let (guests, nodes) = tokio::try_join!(pve.model().guests(), pve.model().nodes()).map_err(unreadable)?;
    let guest = &guests.with_id(vmid).ok_or("The guest is unknown.")?.guest;
    // The guest's node erases the replicas, through a connection to the target.
    if let Some(node) =
        nodes.iter().find(|node| !node.online && (node.name == target || node.name == guest.node))
    {
        return Err(refusal(format!("Node {} is offline.", node.name)));
    }
    // Removing a job with its replicas erases every disk of the guest's id that a job could have put there.
    let can_replicate = |storage: &Value| matches!(storage.text("type"), "zfspool" | "btrfs");
    let kept = match disks_with_id(pve, vmid, &target, can_replicate).await {
        Ok(old) if old.is_empty() => None,
        Ok(old) => Some(format!("The replicas stay, since {target} had {} before.", joined(old, ", "))),
        Err(error) => {
            Some(format!("The replicas stay, since it is not known what {target} had before: {error}"))
        }
    };
    if kept.is_none() {
        let storages = pve.model().storages().await.map_err(unreadable)?;
        let volumes = attached_volumes(&state_before(pve, guest.at(&["config"])).await?);
        let disks = volumes.into_iter().map(|volume| volume.volid);
        let replicas =
            disks.filter(|volid| volid.file_content().is_none() && !storages.is_shared(volid)).collect();
        if let Some(error) = pve.refusal_to_erase(replicas, &target, vmid).await {
            return Err(refusal(error.message));
        }
    }
    let id = write.request.text("id");
    let (job, arguments) = (
        api!["cluster", "replication", id],
        json!({ "id": id, "erase_replicas": kept.is_none().then_some(true) }),
    );
    let reversal = Reversal::reading(job.clone(), move |after| match after {
        Value::Null => Err(format!("{job} cannot be read back.")),
        after => Ok(vec![call::<DeleteReplication>(arguments, Watched::at(job).expecting(&after))]),
    });
    Ok(reversal.omitting(kept))
}
