//! The config files that are lists of sections, each declared as a [`Section`].

mod acme_providers;
mod datacenter;
pub(super) mod notifications;
mod realms;
pub(super) mod sdn;
pub(super) mod sdn_checks;
pub(super) mod sdn_pending;

use std::sync::LazyLock;

use serde_json::Value;

use super::section::Section;
use super::{Call, Route};
use crate::error::{ApiError, ApiResult};
use crate::state::State;

const SECTIONS: &[&[Section]] =
    &[datacenter::SECTIONS, notifications::SECTIONS, realms::SECTIONS, sdn::STAGED, sdn::IMMEDIATE];

pub(super) static ROUTES: LazyLock<Vec<Route>> =
    LazyLock::new(|| sections().flat_map(|section| section.routes(serve)).collect());

fn sections() -> impl Iterator<Item = &'static Section> {
    SECTIONS.iter().copied().flatten()
}

fn serve(state: &mut State, call: &Call) -> ApiResult {
    let found = sections().find_map(|section| Some((section, section.operation(call.route)?)));
    let (section, operation) = found.ok_or_else(|| ApiError::new(501, "not a config file's route"))?;
    (section.serve)(section, operation, state, call)
}

/// The row with only the keys that `keep` accepts.
fn keeping(mut row: Value, keep: impl Fn(&str) -> bool) -> Value {
    if let Some(members) = row.as_object_mut() {
        members.retain(|key, _| keep(key));
    }
    row
}
