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
        self[key].as_i64().or_else(|| self.number(key).map(|number| number as i64))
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

fn to_number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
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

/// Proxmox's order changes from call to call, and pages need one that does not.
pub(crate) fn sort_rows(rows: &mut [Value], keys: &[&str]) {
    rows.sort_by_cached_key(|row| {
        keys.iter().map(|key| (row.integer(key), row.text(key).to_owned())).collect::<Vec<_>>()
    });
}
