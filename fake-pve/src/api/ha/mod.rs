//! `/cluster/ha`: managed resources, their placement, and what the manager reports.

pub(super) mod groups;
pub(super) mod resources;
pub(super) mod rules;
pub(super) mod status;

use serde_json::Value;

use super::Call;
use super::param::{Param, flatten, formatted, text};
use super::row;
use super::section::chosen;
use crate::error::{ApiResult, ensure};
use crate::state::State;
use crate::state::values::{Props, Version};

const COMMENT: Param = text("comment").max_len(4096);
const DELETE: Param = formatted("delete", "pve-configid-list").max_len(4096);
const DIGEST: Param = text("digest").max_len(64);

/// `section` with the request's values for `params`, and without the keys that its `delete` names.
fn edited(section: &Props, call: &Call, params: &[Param], required: &[&str]) -> ApiResult<Props> {
    let mut section = section.clone();
    section.extend(chosen(call, params).0);
    for key in call.list("delete") {
        ensure!(flatten(params, Version::V9).iter().any(|param| param.name == key), "no such option '{key}'");
        ensure!(!required.contains(&key), "unable to delete required option '{key}'");
        section.remove(key);
    }
    Ok(section)
}

/// Why the manager will not move `sid` to `node`, if it will not.
pub(super) fn blocker_rows(state: &State, sid: &str, node: &str) -> Option<Vec<Value>> {
    let blockers = state.ha_blockers(sid, node).into_iter();
    let rows: Vec<_> = blockers.map(|other| row! { "sid": other, "cause": "resource-affinity" }).collect();
    (!rows.is_empty()).then_some(rows)
}
