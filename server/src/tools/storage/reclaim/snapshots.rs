//! Snapshots that have been kept for long.

use super::Reclaimable;
use crate::{
    engine::volumes::{Depth, GuestList},
    tools::{
        common::{Fix, counted, prelude::*, span},
        snapshots::{DeleteSnapshot, OLD_SNAPSHOT_AGE},
    },
};

/// Oldest first.
pub(super) async fn find(
    pve: &Reader,
    inventory: &GuestList,
    node: Option<&NodeName>,
    now: i64,
) -> Vec<Reclaimable> {
    let all = inventory.guests.values().map(|(guest, _)| guest);
    let guests: Vec<_> = all.filter(|guest| node.is_none_or(|node| guest.node == *node)).collect();
    let depth = Depth::among(guests.len());
    // This reads them all at once, and the call keeps what it has read.
    let wanted = guests.iter().map(|guest| (*guest, depth)).collect();
    pve.references_of_all(wanted).await;

    let (mut found, mut unread) = (Vec::new(), Vec::new());
    for guest in guests {
        match pve.snapshots_of(guest, depth).await {
            Ok(snapshots) => found.extend(snapshots.rows.iter().filter_map(|row| if_old(guest, row, now))),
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

fn if_old(guest: &Guest, snapshot: &Value, now: i64) -> Option<(i64, Reclaimable)> {
    let taken = snapshot.integer("snaptime").filter(|taken| now - taken > OLD_SNAPSHOT_AGE)?;
    let name = snapshot.text("name");
    let fix = Fix::default()
        .call(DeleteSnapshot::NAME, json!({ "vmid": guest.vmid, "snapname": name, "wait": true }))
        .needs(format!("/vms/{}", guest.vmid), "VM.Snapshot")
        .erasing("the snapshot");
    let item = Reclaimable {
        kind: "old_snapshot",
        identity: json!({ "snapshot": name, "node": guest.node }),
        vmid: Some(guest.vmid),
        size: None,
        evidence: format!("Taken {} ago. It grows as its guest changes.", span(now - taken)),
        fix,
    };
    Some((taken, item))
}
