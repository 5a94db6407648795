//! Comparing what was sent with what Proxmox shows, which it may have put in a form of its own.

use std::collections::BTreeSet;

use super::Undoable;
use crate::{
    engine::canonical,
    pve::{
        PropertyString,
        secrets::{HIDDEN, holds_mask},
    },
    tools::common::{joined, prelude::*},
};

pub(super) fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn keys(object: &Value) -> impl Iterator<Item = &str> {
    object.as_object().into_iter().flat_map(|entries| entries.keys()).map(String::as_str)
}

pub(super) fn differs(key: &str, before: &Value, after: &Value) -> bool {
    canonical(&json!({ key: before[key] })) != canonical(&json!({ key: after[key] }))
}

/// The property string or the list that Proxmox has parsed into `value`.
pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            joined(members.iter().map(|(name, value)| format!("{name}={}", as_text(value))), ",")
        }
        Value::Array(items) => joined(items.iter().map(as_text), ";"),
        _ => canonical(value),
    }
}

/// Whether `now` cannot be what Proxmox made of `sent`, so that it is someone else's value. Proxmox sorts lists, adds
/// and drops options, and respells switches, so only words that cannot be reconciled count.
pub(super) fn contradicts(sent: &str, now: &Value) -> bool {
    let text = as_text(now);
    if let (Ok(sent), Ok(now)) = (sent.parse::<f64>(), text.parse::<f64>()) {
        return sent != now;
    }
    if text.contains(HIDDEN) {
        return false;
    }
    let are_apart = |a: &str, b: &str| {
        let (a, b) = (words_in(a), words_in(b));
        !a.is_subset(&b) && !b.is_subset(&a)
    };
    // Each item of an array has options of its own.
    let options = PropertyString::parse(if now.is_array() { "" } else { &text });
    PropertyString::parse(sent).items().any(|(name, value)| match name {
        Some("size") => false,
        Some(name) => options.get(name).is_some_and(|now| are_apart(value, now)),
        None => are_apart(value, &text),
    })
}

fn words_in(text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_ascii_lowercase);
    let spelt_one_way = words.map(|word| match word.as_str() {
        "on" | "yes" | "true" => "1".to_owned(),
        // An option that is off may be left out.
        "off" | "no" | "false" => String::new(),
        _ => word.trim_start_matches('0').to_owned(),
    });
    spelt_one_way.filter(|word| !word.is_empty()).collect()
}

pub(super) fn changed_by_another(key: &str) -> String {
    format!("Someone else has changed `{key}` since this call, so the undo leaves it.")
}

pub(super) fn needs_secret(name: &str) -> String {
    format!("That would take the old `{name}`, a secret that this server never shows.")
}

/// Reads mask their secrets, so writing such an old value back would store the stars in the secret's place.
pub(super) fn check_no_mask(key: &str, value: &Value) -> Undoable<()> {
    match value {
        Value::String(text) if text == HIDDEN || holds_mask(key, text) => Err(needs_secret(key)),
        Value::Array(items) => items.iter().try_for_each(|item| check_no_mask(key, item)),
        Value::Object(entries) => entries.iter().try_for_each(|(key, entry)| check_no_mask(key, entry)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_that_proxmox_cannot_have_made_is_someone_elses() {
        for (sent, now, is_another) in [
            ("3000", json!(4000), true),
            ("1.50", json!(1.5), false),
            ("03:30", json!("04:30"), true),
            ("Web;db", json!("db;web"), false),
            ("10.0.0.1/32", json!("10.0.0.1"), false),
            (
                "virtio,bridge=vmbr0,firewall=on",
                json!("virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1"),
                false,
            ),
            ("virtio,bridge=vmbr0", json!("virtio=BC:24:11:00:00:01,bridge=vmbr1"), true),
            ("tank:vm-100-disk-1,size=1G", json!("tank:vm-100-disk-1,size=8G"), false),
            ("keep-last=2", json!({ "keep-last": "3" }), true),
            ("hunter2", json!("**********"), false),
        ] {
            assert_eq!(contradicts(sent, &now), is_another, "{sent} {now}");
        }
    }
}
