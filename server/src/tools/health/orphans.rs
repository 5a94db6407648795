//! Large disks whose guest is gone.

use futures::future::join_all;

use super::{
    check::Scope,
    report::{Check, Finding},
    survey::{CLUSTER, Survey},
};
use crate::tools::{
    common::{ContentFilter, in_units, prelude::*},
    storage::orphans_among,
};

const LARGE: f64 = (10_u64 << 30) as f64;
const ORPHAN: Finding = Check::Storage.notice(
    "Large disk belongs to no guest",
    "Erase it if nothing outside this cluster uses it. proxmox_list_storage with `reclaimable` lists all that could be freed.",
);

/// It reads no guest unless a listing has such a disk.
pub(super) async fn check(survey: &Survey<'_>) {
    if !matches!(survey.scope, Scope::Cluster) {
        return;
    }
    let mut reads = Vec::new();
    for rows in survey.storages.chunk_by(|a, b| a["storage"] == b["storage"]) {
        let usable = rows.iter().filter(|row| {
            row["status"] == "available"
                && row.lists("content", "images")
                && survey.is_reporting(row.text("node"))
        });
        let copies = if rows[0].flag("shared") { 1 } else { usize::MAX };
        reads.extend(usable.take(copies).map(|row| large_disks_without_guest(survey, row)));
    }
    let disks: Vec<_> = join_all(reads).await.into_iter().flatten().flatten().collect();
    if disks.is_empty() {
        return;
    }
    let orphans =
        survey.read(Check::Storage, CLUSTER, Box::pin(orphans_among(survey.pve, disks, survey.now))).await;
    for orphan in orphans.unwrap_or_default() {
        let subject = format!("{} on {}", orphan.identity.1, orphan.node);
        let evidence = format!("{}. {}", in_units(orphan.size.unwrap_or_default() as f64), orphan.evidence);
        survey.found_with_fix(
            ORPHAN,
            subject,
            evidence,
            orphan.fix.changing_row(&json!({ "vmid": orphan.vmid })),
        );
    }
}

/// Proxmox lists a disk as a container's only while that container exists, so all such disks count as `images`.
async fn large_disks_without_guest(survey: &Survey<'_>, storage: &Value) -> Option<Vec<(NodeName, Value)>> {
    let node: NodeName = storage.text("node").parse().ok()?;
    let id: StorageId = storage.text("storage").parse().ok()?;
    let listing = ContentFilter { content: Some("images"), vmid: None }.read::<Value>(survey.pve, &node, &id);
    let mut rows = survey.read(Check::Storage, &format!("storage {id} on {node}"), listing).await?;
    rows.retain(|row| {
        row.number("size") >= Some(LARGE) && row.vmid().is_some_and(|vmid| survey.guest(vmid).is_none())
    });
    Some(rows.into_iter().map(|row| (node.clone(), row)).collect())
}
