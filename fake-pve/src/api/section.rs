//! What the routes over Proxmox's cluster-wide config files share: typed rows, digests and edits.

use std::fmt::Debug;

use serde_json::Value;

use super::Call;
use super::param::{Param, flatten};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::values::{Props, Version, integer_or_text, sha1_hex};

/// A section as Proxmox returns it: what `params` declares as text stays text, even `22`.
pub fn typed(section: &Props, params: &[Param]) -> Value {
    let params = flatten(params, Version::V9);
    let is_text = |key: &str| params.iter().any(|param| param.name == key && !param.is_integer());
    let members = section.iter().map(|(key, value)| {
        (key.clone(), if is_text(key) { value.as_str().into() } else { integer_or_text(value) })
    });
    Value::Object(members.collect())
}

/// The request's values for `params`.
pub fn chosen(call: &Call, params: &[Param]) -> Props {
    let declared = [Version::V8, Version::V9].into_iter().flat_map(|version| flatten(params, version));
    declared.filter_map(|param| Some((param.name, call.text(param.name)?))).collect()
}

/// Sets the request's values for `params`, and removes the keys that its `delete` names.
pub fn edit(section: &mut Props, call: &Call, params: &[Param]) -> ApiResult<()> {
    let known = flatten(params, Version::V9);
    if let Some(unknown) = call.list("delete").find(|key| known.iter().all(|param| param.name != *key)) {
        return Err(ApiError::parameter("delete", format!("no such option '{unknown}'")));
    }
    section.retain(|key, _| call.list("delete").all(|deleted| deleted != key));
    section.extend(chosen(call, params).0);
    Ok(())
}

pub fn digest(file: &impl Debug) -> String {
    sha1_hex(&format!("{file:?}"))
}

pub fn check_digest(call: &Call, file: &impl Debug) -> ApiResult<()> {
    let current = call.text("digest").is_none_or(|sent| sent.is_empty() || sent == digest(file));
    ensure!(current, "detected modified configuration - file changed by other user? Try again.");
    Ok(())
}
