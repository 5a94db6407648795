//! What could be freed. Whatever is listed has been checked; whatever could not be checked is left out and counted.

mod backups;
mod listing;
mod snapshots;
mod volumes;

use std::{cmp::Reverse, collections::BTreeMap};

use crate::tools::common::{Fix, GuestRow, prelude::*};
pub(crate) use volumes::orphans_among;

/// One thing that could be freed.
pub(crate) struct Reclaimable {
    pub kind: &'static str,
    /// The key that says which it is, `volid` or `snapshot`, with its value.
    pub identity: (&'static str, String),
    pub node: NodeName,
    /// The guest that it is, or was, a part of.
    pub vmid: Option<Vmid>,
    /// In bytes. Proxmox does not say what a snapshot takes.
    pub size: Option<u64>,
    pub evidence: String,
    pub fix: Fix,
}

pub(super) async fn list(pve: &Reader, node: Option<&NodeName>) -> Result<Value> {
    let (guests, now, rights, protected) =
        tokio::try_join!(pve.model().guests(), pve.now(), pve.rights(), pve.protected_guests())?;
    let mut found = volumes::find(pve, node, now).await?;
    found.extend(snapshots::find(pve, &guests, node, now).await);
    found.sort_by_cached_key(|item| Reverse(item.size));

    let mut totals: BTreeMap<_, (usize, Option<u64>)> = BTreeMap::new();
    for item in &found {
        let (count, size) = totals.entry(item.kind).or_default();
        *count += 1;
        *size = item.size.map(|more| more.saturating_add(size.unwrap_or_default())).or(*size);
    }
    let totals =
        totals.into_iter().map(|(kind, (count, size))| (kind, json!({ "count": count, "size": size })));
    let row = |item: Reclaimable| {
        let (key, name) = item.identity;
        let mut row = json!({ "kind": item.kind, key: name, "node": item.node });
        let mut fix = item.fix;
        if let Some(vmid) = item.vmid {
            // An id stays protected when its guest is gone.
            let keys =
                guests.with_id(vmid).map_or_else(|| json!({ "vmid": vmid }), GuestRow::protection_keys);
            fix = fix.changing_row(&keys);
            row["vmid"] = json!(vmid);
        }
        let facts = json!({ "size": item.size, "evidence": item.evidence });
        merged(merged(row, facts), fix.render(pve, &rights, &protected))
    };
    // Checking a fix takes a while, so only those of the page are made.
    let count = found.len();
    let rows = pve.page_of(found.into_iter().map(row));
    Ok(json!({ "count": count, "reclaimable": rows, "totals": totals.collect::<Value>() }))
}
