//! Aligned columns.

use std::collections::{BTreeSet, VecDeque};

use comfy_table::{Table, presets};
use serde_json::Value;

use super::units;
use crate::cli::output::one_line;

/// A table of all keys that would be wider than this is shown a row at a time.
const WIDEST: usize = 120;

/// Rows under a heading. The columns are the `chosen` keys, or else all keys. A column that no row has is left out.
pub(crate) fn rows(rows: &[Value], chosen: Option<&str>) -> String {
    let mut columns: Vec<&str> = match chosen {
        Some(chosen) => chosen.split(' ').collect(),
        None => all_keys(rows),
    };
    columns.retain(|key| rows.iter().any(|row| !row[key].is_null()));
    let heading = columns.iter().map(|key| units::heading(key)).collect();
    let body = rows.iter().map(|row| columns.iter().map(|key| units::in_row(row, key)).collect());
    let text = aligned(std::iter::once(heading).chain(body));
    if chosen.is_none() && text.lines().any(|line| line.chars().count() > WIDEST) {
        return rows.iter().map(|row| object(row, units::human)).collect::<Vec<_>>().join("\n");
    }
    text
}

/// Proxmox's order of keys changes from call to call. So the keys that identify a row come first, and the rest follow
/// by name.
fn all_keys(rows: &[Value]) -> Vec<&str> {
    let keys: BTreeSet<_> = rows.iter().filter_map(Value::as_object).flat_map(|row| row.keys()).collect();
    let mut keys: Vec<_> = keys.into_iter().map(String::as_str).filter(|key| *key != "digest").collect();
    keys.sort_by_key(|key| rank(key));
    keys
}

fn rank(key: &str) -> usize {
    const FIRST: &str =
        "vmid id sid poolid userid tokenid roleid storage vnet zone rule name hostname node type status";
    let last = usize::MAX - usize::from(!matches!(key, "comment" | "description"));
    FIRST.split(' ').position(|first| first == key).unwrap_or(last)
}

/// An object's entries, one a line.
pub(crate) fn object(value: &Value, show: fn(&str, &Value) -> String) -> String {
    let mut entries: Vec<_> = value.as_object().into_iter().flatten().collect();
    entries.retain(|(key, _)| *key != "digest");
    entries.sort_by_key(|(key, _)| (rank(key), *key));
    pairs(entries, show)
}

pub(crate) fn pairs(entries: Vec<(&String, &Value)>, show: fn(&str, &Value) -> String) -> String {
    aligned(entries.into_iter().map(|(key, value)| vec![one_line(key), show(key, value)]))
}

/// Nothing is wrapped or cut, so that an id can be copied whole. A very long cell does not widen its column, or every
/// other row would be padded to its length. The rest of its own row follows it unaligned.
pub(crate) fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    // No cell holds this, since control characters have been spelt out.
    const PLACEHOLDER: &str = "\u{1}";
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    let mut overhangs = VecDeque::new();
    for mut row in rows {
        if let Some(first_long) = row.iter().position(|cell| cell.chars().nth(WIDEST).is_some()) {
            overhangs.push_back(row.split_off(first_long).join("  "));
            row.push(PLACEHOLDER.to_owned());
        }
        table.add_row(row);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let mut text = String::new();
    for line in table.lines() {
        let line = match line.split_once(PLACEHOLDER) {
            Some((start, _)) => start.to_owned() + &overhangs.pop_front().unwrap_or_default(),
            None => line,
        };
        text += line.trim_end();
        text.push('\n');
    }
    text
}
