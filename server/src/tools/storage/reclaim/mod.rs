//! What could be freed. Whatever is listed has been checked; whatever could not be checked is left out and counted.

mod snapshots;
mod volumes;

use std::{cmp::Reverse, collections::BTreeMap};

use crate::tools::common::{Fix, prelude::*};
pub(crate) use volumes::orphans_among;

/// One thing that could be freed.
pub(crate) struct Reclaimable {
    pub kind: &'static str,
    /// The keys that say which it is: `volid` or `snapshot`, and `node`.
    pub identity: Value,
    /// The guest that it is, or was, a part of.
    pub vmid: Option<Vmid>,
    /// In bytes. Proxmox does not say what a snapshot takes.
    pub size: Option<u64>,
    pub evidence: String,
    pub fix: Fix,
}

pub(super) async fn list(pve: &Reader, node: Option<&NodeName>) -> Result<Value> {
    let (inventory, now, rights, protected) =
        tokio::try_join!(pve.guest_list(), pve.now(), pve.rights(), pve.protected_guests())?;
    let mut found = volumes::find(pve, node, now).await?;
    found.extend(snapshots::find(pve, &inventory, node, now).await);
    found.sort_by_key(|item| Reverse(item.size));

    let mut totals: BTreeMap<_, (usize, Option<u64>)> = BTreeMap::new();
    for item in &found {
        let (count, size) = totals.entry(item.kind).or_default();
        *count += 1;
        *size = item.size.map(|more| more.saturating_add(size.unwrap_or_default())).or(*size);
    }
    let totals =
        totals.into_iter().map(|(kind, (count, size))| (kind, json!({ "count": count, "size": size })));
    let row = |item: Reclaimable| {
        let mut row = merged(json!({ "kind": item.kind }), item.identity);
        let mut fix = item.fix;
        if let Some(vmid) = item.vmid {
            // An id stays protected when its guest is gone.
            let gone = json!({ "vmid": vmid });
            fix = fix.changing_row(inventory.guests.get(&vmid).map_or(&gone, |(_, row)| row));
            row["vmid"] = json!(vmid);
        }
        let facts = json!({ "size": item.size, "evidence": item.evidence });
        merged(merged(row, facts), fix.render(pve, &rights, &protected))
    };
    let rows = found.into_iter().map(row).collect();
    Ok(merged(listing("reclaimable", rows), json!({ "totals": totals.collect::<Value>() })))
}
