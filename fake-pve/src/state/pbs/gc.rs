//! What a garbage collection frees, and the figures that it leaves.

use serde_json::json;

use super::tasks::warning;
use super::{Datastore, Fields, Garbage, Table};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::values::Size;
use crate::state::worker::Log;

/// A chunk that was used within 24 hours and 5 minutes stays.
const GRACE: i64 = 86_700;
const CHUNK: u64 = 4 << 20;

const FIGURES: [&str; 10] = [
    "index-file-count",
    "index-data-bytes",
    "disk-bytes",
    "disk-chunks",
    "removed-bytes",
    "removed-chunks",
    "pending-bytes",
    "pending-chunks",
    "removed-bad",
    "still-bad",
];

impl Datastore {
    /// The figures of the last run that came to its end.
    pub(crate) fn gc_status(&self) -> Table {
        let mut status = Table::new();
        status.set("upid", self.gc.text("upid"));
        for figure in FIGURES {
            status.set(figure, self.gc.number(figure).unwrap_or(0));
        }
        if self.gc.contains_key("upid") {
            let misses = self.gc.number("disk-chunks").unwrap_or(0);
            status.set("cache-stats", json!({ "hits": 0, "misses": misses }));
        }
        status
    }
}

impl State {
    pub(crate) fn collect_garbage(&mut self, log: &mut Log, upid: &str, name: &str) -> ApiResult<()> {
        log.line(format!("starting garbage collection on store {name}"));
        log.line("Start GC phase1 (mark used chunks)");
        let mut indexes = 0_u64;
        let mut in_use = 0_u64;
        for (snapshot, volume) in self.snapshots_on(name).into_iter().filter(|(_, volume)| !volume.unfinished)
        {
            indexes +=
                volume.archives_of(&snapshot.group.kind).keys().filter(|name| name.ends_with("idx")).count()
                    as u64;
            in_use = in_use.saturating_add(volume.size.0);
            // A verification renames the corrupt chunks that it finds. They do not count as `still-bad`.
            if volume.verification.as_deref() == Some("failed") {
                log.line(warning(format!(
                    "unable to access non-existent chunk, required by {:?}",
                    self.folder_of(&snapshot)
                )));
            }
        }
        log.line("Start GC phase2 (sweep unused chunks)");
        let cutoff = self.now.plus(-GRACE);
        let store = self.pbs.datastore_mut(name)?;
        let total = |garbage: &[Garbage]| garbage.iter().map(|part| part.size.0).fold(0, u64::saturating_add);
        let before = total(&store.garbage);
        store.garbage.retain(|garbage| garbage.last_used >= cutoff);
        let pending = total(&store.garbage);
        let removed = before - pending;
        store.used = store.used.map(|used| Size(used.0.saturating_sub(removed)));
        store.gc.retain(|key, _| !FIGURES.contains(&key.as_str()));
        store.gc.set("upid", upid);
        store.gc.set("index-file-count", indexes);
        store.gc.set("index-data-bytes", in_use);
        for (what, bytes) in [("disk", in_use), ("removed", removed), ("pending", pending)] {
            store.gc.set(&format!("{what}-bytes"), bytes);
            store.gc.set(&format!("{what}-chunks"), bytes.div_ceil(CHUNK));
        }
        log.line(format!("Removed garbage: {removed} B"));
        log.line(format!("Removed chunks: {}", removed.div_ceil(CHUNK)));
        if pending > 0 {
            log.line(format!("Pending removals: {pending} B (in {} chunks)", pending.div_ceil(CHUNK)));
        }
        log.line(format!("Original data usage: {in_use} B"));
        Ok(())
    }
}
