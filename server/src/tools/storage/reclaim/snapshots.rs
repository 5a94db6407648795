//! Snapshots that have been kept for long.

use super::Reclaimable;
use crate::{
    engine::model::Guests,
    tools::{
        common::{Fix, counted, prelude::*, span},
        snapshots::{DeleteSnapshot, OLD_SNAPSHOT_AGE},
    },
};

/// Oldest first.
pub(super) async fn find(pve: &Reader, all: &Guests, node: Option<&NodeName>, now: i64) -> Vec<Reclaimable> {
    let guests: Vec<_> = all
        .iter()
        .map(|row| &row.guest)
        .filter(|guest| node.is_none_or(|node| guest.node == *node))
        .collect();
    let mut found = Vec::new();
    let mut unread = Vec::new();
    for (guest, snapshots) in pve.model().each(guests).read(|guest| pve.model().snapshots(guest)).await {
        match snapshots {
            Ok(snapshots) => {
                found.extend(
                    snapshots.taken.iter().filter_map(|(name, time)| if_old(guest, name, (*time)?, now)),
                );
            }
            Err(error) => unread.push(format!("{guest}: {error}")),
        }
    }
    if let Some(first) = unread.first() {
        pve.warn(format!(
            "The snapshots of {} could not be read. The first is {first}",
            counted(unread.len(), "guest")
        ));
    }
    found.sort_by_key(|(taken, _)| *taken);
    found.into_iter().map(|(_, item)| item).collect()
}

fn if_old(guest: &Guest, name: &str, taken: i64, now: i64) -> Option<(i64, Reclaimable)> {
    if now.saturating_sub(taken) <= OLD_SNAPSHOT_AGE {
        return None;
    }
    let fix = Fix::default()
        .call(DeleteSnapshot::NAME, json!({ "vmid": guest.vmid, "snapname": name, "wait": true }))
        .needs(format!("/vms/{}", guest.vmid), "VM.Snapshot")
        .erasing("the snapshot");
    let item = Reclaimable {
        kind: "old_snapshot",
        identity: ("snapshot", name.to_owned()),
        node: guest.node.clone(),
        vmid: Some(guest.vmid),
        size: None,
        evidence: format!("Taken {} ago. It grows as its guest changes.", span(now - taken)),
        fix,
    };
    Some((taken, item))
}
