//! A copy that leaves out what a rehearsal does not need. It has every node, storage, volume and job, but of a guest
//! at first only what the inventory tells, which costs no request.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::Value;

use super::{
    Source, TaskLogs, as_toml, each, guest_rows,
    guests::{self, Depth},
    storage, without_guests,
};
use crate::{
    error::{Error, Result},
    ids::Vmid,
    pve::{Guest, Row},
};

/// A rehearsal holds its copy several times over, so these bound its memory.
const MOST_GUESTS: usize = 20_000;
const LARGEST_FILE: usize = 64 << 20;

pub(crate) struct Excerpt {
    /// The cluster file's text for everything but the guests.
    rest: String,
    guests: BTreeMap<Vmid, CopiedGuest>,
}

struct CopiedGuest {
    guest: Guest,
    /// Its row in the inventory.
    row: Value,
    is_node_online: bool,
    depth: Depth,
    text: String,
}

impl Excerpt {
    pub(crate) async fn read(source: &Source<'_>) -> Result<Self> {
        let (rows, nodes) = tokio::try_join!(guest_rows(source), source.reader.nodes())?;
        if rows.len() > MOST_GUESTS {
            return Err(too_large());
        }
        let (tables, listings) = without_guests(source, &rows, &nodes, TaskLogs::OfFailures).await?;
        let mut rest = as_toml(tables)?;
        let mut reads = Vec::new();
        for listing in &listings {
            reads.push(volumes_as_toml(source, listing));
        }
        for text in each(reads).await {
            rest += &text?;
        }
        let mut copied = BTreeMap::new();
        for row in rows {
            let Some(guest) = Guest::from_row(&row) else { continue };
            let is_node_online = nodes.iter().any(|node| node.online && node.name == guest.node);
            let text = as_toml(guests::table(source, &guest, &row, is_node_online, Depth::Outline).await)?;
            copied
                .insert(guest.vmid, CopiedGuest { guest, row, is_node_online, depth: Depth::Outline, text });
        }
        Ok(Self { rest, guests: copied })
    }

    /// Each guest, with how much of it has been read.
    pub(crate) fn depths(&self) -> BTreeMap<Vmid, Depth> {
        self.guests.iter().map(|(vmid, copied)| (*vmid, copied.depth)).collect()
    }

    /// The guests whose rows in the inventory pass this test.
    pub(crate) fn guests_where(&self, is_wanted: impl Fn(&Value) -> bool) -> Vec<Vmid> {
        self.guests
            .values()
            .filter_map(|copied| copied.row.vmid().filter(|_| is_wanted(&copied.row)))
            .collect()
    }

    /// Reads more of these guests. All nodes are asked at once.
    pub(crate) async fn deepen(&mut self, source: &Source<'_>, wanted: &BTreeMap<Vmid, Depth>) -> Result<()> {
        let mut by_node = BTreeMap::<String, Vec<_>>::new();
        for (vmid, copied) in &mut self.guests {
            if let Some(depth) = wanted.get(vmid).filter(|depth| **depth > copied.depth) {
                by_node.entry(copied.guest.node.to_string()).or_default().push(copied.read(source, *depth));
            }
        }
        let mut reads = Vec::new();
        for of_node in by_node.into_values() {
            reads.push(each(of_node));
        }
        let results = join_all(reads).await;
        results.into_iter().flatten().collect()
    }

    /// As a cluster file.
    pub(crate) fn text(&self) -> Result<String> {
        let of_guests = self.guests.values().map(|copied| copied.text.as_str());
        if self.rest.len() + of_guests.clone().map(str::len).sum::<usize>() > LARGEST_FILE {
            return Err(too_large());
        }
        Ok(std::iter::once(self.rest.as_str()).chain(of_guests).collect())
    }
}

impl CopiedGuest {
    async fn read(&mut self, source: &Source<'_>, depth: Depth) -> Result<()> {
        self.text = as_toml(guests::table(source, &self.guest, &self.row, self.is_node_online, depth).await)?;
        self.depth = depth;
        Ok(())
    }
}

async fn volumes_as_toml(source: &Source<'_>, listing: &storage::Listing) -> Result<String> {
    storage::volumes(source, listing).await.map(as_toml).collect()
}

fn too_large() -> Error {
    Error::blocked(format!(
        "This cluster is too large to rehearse on: a copy may have {MOST_GUESTS} guests and {} MiB. A preview \
         without `rehearse` has no such limit.",
        LARGEST_FILE >> 20
    ))
}
