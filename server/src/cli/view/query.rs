//! The result of an SQL statement, as a table or as CSV.

use serde_json::Value;

use super::{items, table, units};
use crate::pve::Row;

/// The heading, and then each row.
fn lines(result: &Value) -> impl Iterator<Item = &[Value]> {
    let rows = items(result, "rows").iter().filter_map(Value::as_array).map(Vec::as_slice);
    std::iter::once(items(result, "columns")).chain(rows)
}

pub(super) fn as_table(result: &Value) -> String {
    if items(result, "rows").is_empty() {
        return "No rows.\n".to_owned();
    }
    table::aligned(lines(result).map(|line| line.iter().map(units::plain).collect()))
}

pub(in crate::cli) fn as_csv(result: &Value) -> csv::Result<String> {
    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    for line in lines(result) {
        writer.write_record(line.iter().map(field))?;
    }
    writer.flush()?;
    drop(writer);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A spreadsheet runs a text that begins like a formula, unless an apostrophe comes first. Where the decimal mark is
/// a comma it splits a line at each semicolon, so what follows one, or a tab or a line break, can begin a cell too.
fn field(value: &Value) -> String {
    let guarded = |part: &str| {
        let is_formula = part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(['=', '+', '-', '@']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.split_inclusive([';', '\t', '\n']).map(guarded).collect(),
        number => number.to_string(),
    }
}

/// A line for each entry of `not_read`.
pub(super) fn gaps(result: &Value) -> impl Iterator<Item = Value> {
    items(result, "not_read").iter().map(|gap| {
        let place = gap["cluster"].as_str().map(|name| format!(" of cluster {name}")).unwrap_or_default();
        let tables = units::plain(&gap["tables"]);
        format!("not read for {tables}{place}: {}. {}", gap.text("missing"), gap.text("reason")).into()
    })
}
