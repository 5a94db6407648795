//! What a plan erases, in a form that stays the same when a guest moves or a disk gets another key or size.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Map, Value};

use crate::{
    engine::plan::{Plan, Step, Target},
    ids::Volid,
    pve::operations::{GuestAction, GuestOperation, Operation, Write},
};

/// The arguments whose volumes a call erases.
const ERASING_ARGUMENTS: [&str; 2] = ["erase", "volume"];

/// For a call that cannot be planned yet, such as one that erases a disk which an earlier call has to detach.
pub(super) fn volumes_named_in(arguments: &Map<String, Value>) -> Vec<Volid> {
    let values = ERASING_ARGUMENTS.iter().filter_map(|name| arguments.get(*name));
    let items = values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    items.filter_map(|item| item.as_str()?.parse().ok()).collect()
}

/// The things that a call with this plan and these arguments erases.
pub(super) fn things_of(plan: &Plan, arguments: &Map<String, Value>) -> BTreeSet<String> {
    let mut things: BTreeSet<_> = volumes_named_in(arguments).iter().map(Volid::to_string).collect();
    for step in plan.all_steps() {
        things.extend(step.erases.iter().map(|words| thing(step, words)));
    }
    things
}

/// The words for the first thing that the plan erases although it is not among those `allowed`.
pub(super) fn first_beyond<'a>(plan: &'a Plan, allowed: &BTreeSet<String>) -> Option<&'a str> {
    for step in plan.all_steps() {
        // Where a whole guest may go, so may what was written to it since a snapshot.
        if let Some(Write {
            operation: Operation::Guest(GuestOperation { guest, action: GuestAction::Rollback { .. }, .. }),
            ..
        }) = step.write.as_deref()
            && allowed.contains(&thing(step, &guest.to_string()))
        {
            continue;
        }
        if let Some(words) = step.erases.iter().find(|words| !allowed.contains(&thing(step, words))) {
            return Some(words.as_str());
        }
    }
    None
}

/// A volume goes by its id. Anything else, such as a snapshot, goes by its guest and its words.
fn thing(step: &Step, words: &str) -> String {
    if let Some(volid) = words.split([' ', ',']).find_map(|word| word.parse::<Volid>().ok()) {
        return volid.to_string();
    }
    match step.write.as_deref().and_then(Write::guest) {
        Some(guest) => format!("{}: {}", guest.vmid, words.replace(&guest.to_string(), "the guest")),
        // Some operations, such as deleting a snapshot, name their guest only through what they touch.
        None => format!("{}: {words}", step.touches.iter().filter_map(Target::vmid).join(",")),
    }
}
