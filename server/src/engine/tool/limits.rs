//! How much one argument may hold. A tool takes its arguments apart, and that can cost a hundred times their size.

use std::fmt;

use serde_json::Value;

/// The keywords with which a field asks for other limits than the usual ones, as in
/// `#[schemars(extend("maxLength" = 8 << 20))]`. They are left out of the tool list, which has a size limit itself.
const BYTES: &str = "maxLength";
const ITEMS: &str = "maxItems";

/// Above the longest command, 120 KiB, and a list of 10,000 ids.
const USUAL_BYTES: usize = 128 << 10;
/// Above the number of keys that a VM's config can have.
const USUAL_ITEMS: usize = 1_000;
/// For a list of ids: twice the guests of the largest cluster that is measured.
const MOST_NUMBERS: usize = 20_000;

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// Of a string, or of all the strings and keys in an array or an object.
    pub bytes: usize,
    /// The items of an array, or the keys of an object.
    pub items: usize,
}

impl Limit {
    /// From the schema that is `published` for an argument, and the one that its field has `declared`.
    pub(super) fn of(published: &Value, declared: &Value) -> Self {
        let own = |keyword: &str| usize::try_from(declared[keyword].as_u64()?).ok();
        let holds_numbers = published["items"]["type"] == "integer";
        // A list may come as its JSON text, and an id has up to nine digits.
        let (bytes, items) =
            if holds_numbers { (12 * MOST_NUMBERS, MOST_NUMBERS) } else { (USUAL_BYTES, USUAL_ITEMS) };
        Self { bytes: own(BYTES).unwrap_or(bytes), items: own(ITEMS).unwrap_or(items) }
    }

    pub(super) fn allows(self, value: &Value) -> bool {
        let items = match value {
            Value::Array(items) => items.len(),
            Value::Object(entries) => entries.len(),
            _ => 0,
        };
        items <= self.items && text_bytes(value) <= self.bytes
    }

    pub(super) fn size(self) -> impl fmt::Display {
        match self.bytes {
            bytes if bytes < 1 << 10 => format!("{bytes} bytes"),
            bytes if bytes.is_multiple_of(1 << 20) => format!("{} MiB", bytes >> 20),
            bytes => format!("{} KiB", bytes >> 10),
        }
    }
}

/// The transport has bounded the depth already.
fn text_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(entries) => entries.iter().map(|(key, entry)| key.len() + text_bytes(entry)).sum(),
        _ => 0,
    }
}
