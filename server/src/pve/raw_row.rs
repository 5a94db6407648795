//! Rows of a list that may be very long, such as 100,000 backups.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::row::sort_key;

/// A row that is kept as its JSON text. As a [`Value`] it would take six times the memory.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct RawRow(Box<RawValue>);

impl RawRow {
    /// Parses the text anew each time.
    pub(crate) fn value(&self) -> Value {
        serde_json::from_str(self.0.get()).unwrap_or_default()
    }

    /// Only the keys that `T` has, which is quicker than a whole value.
    pub(crate) fn read<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        serde_json::from_str(self.0.get()).unwrap_or_default()
    }

    /// In the order that [`sort_rows`](super::sort_rows) gives.
    pub(crate) fn sort(rows: &mut [Self], keys: &[&str]) {
        rows.sort_by_cached_key(|row| sort_key(&row.value(), keys));
    }
}
