//! What a question commits to, and whether a plan that is made after the answer still keeps to it.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::erasing;
use crate::{
    engine::{
        plan::{
            Plan, Target,
            description::{Audience, StepDescription},
        },
        policy::approval::{self, Fingerprint, Proposal},
        reader::choices::{Choices, fingerprint},
    },
    error::Result,
    ids::Vmid,
};

/// What a question about `plan` commits to. It takes over the plan's hold on a new id.
pub(super) fn of_plan(
    choices: &Choices,
    call: Fingerprint,
    plan: &mut Plan,
    identities: HashMap<Vmid, Fingerprint>,
) -> Proposal {
    let mut steps = plan.describe(Audience::Caller);
    let mut branches = Vec::new();
    for step in &mut steps {
        if let Some(own) = step.branches.take() {
            branches.extend(own);
            // A group's own words only count its branches.
            *step = StepDescription::default();
        }
    }
    let guests = plan.all_steps().into_iter().flat_map(|step| &step.touches).filter_map(Target::vmid);
    Proposal {
        call,
        outline: of_steps(steps),
        branches: branches.into_iter().map(of_steps).collect(),
        guests: guests.collect(),
        identities,
        choices: choices.made(),
        free_vmid: Mutex::new(plan.free_vmid.take()),
        ..Proposal::default()
    }
}

/// Fails unless the person saw all that `plan` would do. It may do less, as when one of many guests needs nothing
/// done any more.
pub(super) fn check(
    choices: &Choices,
    approved: &Proposal,
    plan: &mut Plan,
    identities: HashMap<Vmid, Fingerprint>,
) -> Result<()> {
    if let Some(may_erase) = &approved.may_erase {
        return check_bounds(approved, may_erase, plan, &identities);
    }
    let now = of_plan(choices, Fingerprint::new(), plan, identities);
    plan.free_vmid = now.free_vmid.into_inner();
    if now.outline != approved.outline || !now.branches.is_subset(&approved.branches) {
        return Err(approval::stale(
            "The cluster has changed, so that the call would not do what was approved.",
        ));
    }
    check_none_replaced(
        now.identities.iter().filter(|(vmid, identity)| approved.identities.get(*vmid) != Some(*identity)),
    )
}

/// For a call of a run whose steps the person could not see as they are now.
fn check_bounds(
    approved: &Proposal,
    may_erase: &BTreeSet<String>,
    plan: &Plan,
    identities: &HashMap<Vmid, Fingerprint>,
) -> Result<()> {
    if let Some(thing) = erasing::first_beyond(plan, may_erase) {
        return Err(approval::stale(&format!(
            "It would erase {thing}, which the question did not list and this run did not make."
        )));
    }
    // A guest whose id the plan has chosen has no identity yet.
    if let Some(vmid) = identities.keys().filter(|vmid| !approved.guests.contains(*vmid)).min() {
        return Err(approval::stale(&format!(
            "It would touch guest {vmid}, which the question did not name."
        )));
    }
    check_none_replaced(
        identities
            .iter()
            .filter(|(vmid, now)| approved.identities.get(*vmid).is_some_and(|then| then != *now)),
    )
}

fn check_none_replaced<'a>(replaced: impl Iterator<Item = (&'a Vmid, &'a Fingerprint)>) -> Result<()> {
    match replaced.map(|(vmid, _)| vmid).min() {
        Some(vmid) => Err(approval::stale(&format!(
            "Guest {vmid} or its snapshot may have been rebuilt since the question, so it is not the one that was approved."
        ))),
        None => Ok(()),
    }
}

/// A digest only guards a write against changes since its read, so one that differs alone is no other step.
fn of_steps(mut steps: Vec<StepDescription>) -> Fingerprint {
    for request in steps.iter_mut().filter_map(|step| step.request.as_mut()) {
        request.params.shift_remove("digest");
    }
    fingerprint(steps)
}
