//! Reading Proxmox's replies, in which a number may be a string and a false flag may be absent.

use serde_json::Value;

use crate::ids::Vmid;

/// Lenient access to the keys of a row. Rows stay JSON, so that keys we do not know pass through.
pub trait Row {
    /// The empty string when absent.
    fn text(&self, key: &str) -> &str;
    fn number(&self, key: &str) -> Option<f64>;
    fn integer(&self, key: &str) -> Option<i64>;
    fn flag(&self, key: &str) -> bool;
    fn vmid(&self) -> Option<Vmid>;
    /// Whether the list under `key`, such as `tags` or `content`, has `item`, in any letter case.
    fn lists(&self, key: &str, item: &str) -> bool;
}

impl Row for Value {
    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn number(&self, key: &str) -> Option<f64> {
        to_number(&self[key])
    }

    fn integer(&self, key: &str) -> Option<i64> {
        self.number(key).map(|number| number as i64)
    }

    fn flag(&self, key: &str) -> bool {
        is_true(&self[key])
    }

    fn vmid(&self) -> Option<Vmid> {
        self.integer("vmid")?.try_into().ok()
    }

    fn lists(&self, key: &str, item: &str) -> bool {
        match &self[key] {
            Value::Number(lone) => lone.to_string() == item,
            _ => split_list(self.text(key)).any(|listed| listed.eq_ignore_ascii_case(item)),
        }
    }
}

/// No real size, time or count is larger than this, which is 256 PiB. Holding every number to it keeps a difference
/// or a short sum from overflowing, whatever a sick node reports.
const LARGEST_NUMBER: f64 = (1u64 << 58) as f64;

fn to_number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    number.is_finite().then(|| number.clamp(-LARGEST_NUMBER, LARGEST_NUMBER))
}

/// A flag may be a boolean, a number or a word.
pub(super) fn is_true(value: &Value) -> bool {
    *value == true || value.as_str().is_some_and(is_on) || to_number(value).is_some_and(|n| n as i64 != 0)
}

/// Whether Proxmox reads this text as true.
pub fn is_on(text: &str) -> bool {
    ["1", "on", "yes", "true"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// `net` for `net3`.
pub(crate) fn key_stem(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// The items of a list in a string. Proxmox also splits a list at NUL.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| matches!(c, ',' | ';' | '\0') || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// A size in binary units. With `zeroes`, a whole number of KiB or more keeps its `.0`, so that a column lines up.
pub(crate) fn size_in_units(bytes: f64, zeroes: bool) -> String {
    // humansize panics beyond its last unit, and never returns from infinity.
    if !(..=u64::MAX as f64).contains(&bytes.abs()) {
        return format!("{bytes:e} B");
    }
    let format = humansize::BINARY.decimal_places(1).decimal_zeroes(usize::from(bytes >= 1024.0));
    let text = humansize::format_size_i(bytes, format);
    if zeroes { text } else { text.replace(".0 ", " ") }
}

/// Proxmox's order changes from call to call, and pages need one that does not.
pub(crate) fn sort_rows(rows: &mut [Value], keys: &[&str]) {
    rows.sort_by_cached_key(|row| sort_key(row, keys));
}

pub(super) fn sort_key(row: &Value, keys: &[&str]) -> Vec<(Option<i64>, String)> {
    keys.iter().map(|key| (row.integer(key), row.text(key).to_owned())).collect()
}
