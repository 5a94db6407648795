//! What the routes over Proxmox's cluster-wide config files share: typed rows, digests and edits.

mod declared;
mod types;

use std::fmt::Debug;

use serde_json::Value;

use super::Call;
use super::param::{Param, flatten, formatted, text};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::values::{Props, Version, integer_or_text, sha1_hex};

pub(super) use declared::{Errors, Needs, Operation, Section};
pub(super) use types::SectionType;

pub(super) const DELETE: Param = formatted("delete", "pve-configid-list").max_len(4096);
pub(super) const DIGEST: Param = text("digest").max_len(64);

/// A section as Proxmox returns it: what `params` declares as text stays text, even `22`.
pub(super) fn typed(section: &Props, params: &[Param]) -> Value {
    let params = flatten(params, Version::V9);
    let members = section.iter().map(|(key, value)| {
        let value: Value = match params.iter().find(|param| param.name == key) {
            Some(param) if param.is_array() => value.lines().collect(),
            Some(param) if !param.is_integer() => value.as_str().into(),
            _ => integer_or_text(value),
        };
        (key.clone(), value)
    });
    Value::Object(members.collect())
}

/// The request's values for `params`. An array is kept with one item a line.
pub(super) fn chosen(call: &Call, params: &[Param]) -> Props {
    let declared = [Version::V8, Version::V9].into_iter().flat_map(|version| flatten(params, version));
    let value = |param: Param| {
        if param.is_array() { call.array(param.name).join("\n") } else { call.given(param.name).to_owned() }
    };
    declared.filter(|param| call.contains_key(param.name)).map(|param| (param.name, value(param))).collect()
}

/// `chosen`, for a config file that has no way to hold an empty value.
pub(super) fn chosen_nonempty(call: &Call, params: &[Param]) -> Props {
    let mut values = chosen(call, params);
    values.retain(|_, value| !value.is_empty());
    values
}

/// Proxmox keeps a `description` as comment lines, so it comes back with one final newline.
pub(super) fn description(section: &Props) -> Option<String> {
    let text = section.text("description")?.trim_end_matches('\n');
    (!text.is_empty()).then(|| format!("{text}\n"))
}

/// Edits a file with a [`description`], in which an empty value is none. `delete` may name any key, and wins.
pub(super) fn edit_described(section: &mut Props, call: &Call, params: &[Param]) {
    section.extend(chosen(call, params).0);
    section.retain(|key, _| call.list("delete").all(|deleted| deleted != key));
    section.entry("description".into()).and_modify(|text| text.truncate(text.trim_end_matches('\n').len()));
    section.retain(|_, value| !value.is_empty());
}

/// A section of a file whose numbers Proxmox returns as the text that it read.
pub(super) fn as_text(section: &Props) -> Value {
    Value::Object(section.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect())
}

/// The property strings among `keys` as objects, which is how a few routes return them.
pub(super) fn parsed(section: &Props, keys: &[(&str, &str)]) -> Value {
    let members = keys.iter().filter_map(|&(key, default_key)| {
        let parts = Props::parse(section.text(key)?, default_key).0.into_iter();
        Some((key.to_owned(), Value::Object(parts.map(|(name, value)| (name, value.into())).collect())))
    });
    Value::Object(members.collect())
}

/// An error as it leaves the lock on a config file: always a 500, with a bad parameter's detail in its text.
pub(super) fn inside_lock(context: &str, error: ApiError) -> ApiError {
    let ApiError { status, message, errors } = error;
    let mut text = if context.is_empty() { String::new() } else { format!("{context}: ") };
    text += &if status == 500 { message } else { format!("{status} {message}") };
    text.extend(errors.iter().map(|(name, problem)| format!("\n{name}: {problem}")));
    ApiError::failed(text)
}

/// Sets the request's values for `params`, and removes the keys that its `delete` names.
pub(super) fn edit(section: &mut Props, call: &Call, params: &[Param]) -> ApiResult<()> {
    let known = flatten(params, Version::V9);
    if let Some(unknown) = call.list("delete").find(|key| known.iter().all(|param| param.name != *key)) {
        return Err(ApiError::parameter("delete", format!("no such option '{unknown}'")));
    }
    section.retain(|key, _| call.list("delete").all(|deleted| deleted != key));
    section.extend(chosen(call, params).0);
    Ok(())
}

pub(super) fn digest(file: &impl Debug) -> String {
    sha1_hex(&format!("{file:?}"))
}

pub(super) fn check_digest(call: &Call, file: &impl Debug) -> ApiResult<()> {
    let current = call.text("digest").is_none_or(|sent| sent.is_empty() || sent == digest(file));
    ensure!(current, "detected modified configuration - file changed by other user? Try again.");
    Ok(())
}
