//! What a person approved, and whether it still holds.
//!
//! After the answer the tool runs once more, so that every check is made on the cluster as it is now. It gets back the
//! choices that it made the first time (guests, targets, a new id), and the call goes on only with approved steps.

use std::{
    collections::HashMap,
    fmt::Display,
    str::FromStr,
    sync::{Mutex, PoisonError},
};

use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::json;

use super::{
    FreeVmid, Plan, Reader, Target,
    description::{Audience, StepDescription},
    policy::approval::{self, Fingerprint, Proposal},
};
use crate::{error::Result, ids::Vmid};

#[derive(Default)]
pub(super) struct Choices {
    pub approved: Option<Proposal>,
    made: Mutex<HashMap<String, String>>,
}

impl Choices {
    pub fn take_approved_vmid(&self) -> Option<FreeVmid> {
        self.approved.as_ref()?.free_vmid.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// What a question about `plan` commits to. It takes over the plan's hold on a new id.
    pub fn proposal(&self, call: Fingerprint, plan: &mut Plan) -> Proposal {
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
            choices: self.made.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            free_vmid: Mutex::new(plan.free_vmid.take()),
        }
    }

    /// Fails unless the person saw all that `plan` would do. It may do less, as when one of many guests needs nothing
    /// done any more.
    pub fn check(&self, approved: &Proposal, plan: &mut Plan) -> Result<()> {
        let now = self.proposal(Fingerprint::new(), plan);
        plan.free_vmid = now.free_vmid.into_inner().unwrap_or_else(PoisonError::into_inner);
        if now.outline == approved.outline && now.branches.is_subset(&approved.branches) {
            return Ok(());
        }
        Err(approval::stale("The cluster has changed, so that the call would not do what was approved."))
    }
}

/// A digest only guards a write against changes since its read, so one that differs alone is no other step.
fn of_steps(mut steps: Vec<StepDescription>) -> Fingerprint {
    for request in steps.iter_mut().filter_map(|step| step.request.as_mut()) {
        request.params.shift_remove("digest");
    }
    fingerprint(steps)
}

pub(super) fn fingerprint(value: impl Serialize) -> Fingerprint {
    digest(&SHA256, json!(value).to_string().as_bytes()).as_ref().to_vec()
}

impl Reader {
    /// Makes a choice that could come out otherwise a moment later, such as the emptiest node. After an approval,
    /// `pick` gets what it chose under this `name` before, and should keep to that if it still can.
    pub(crate) fn choose<T: Display + FromStr, E>(
        &self,
        name: &str,
        pick: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, E> {
        let approved =
            self.choices.approved.as_ref().and_then(|approved| approved.choices.get(name)?.parse().ok());
        let choice = pick(approved)?;
        self.choices
            .made
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.to_owned(), choice.to_string());
        Ok(choice)
    }

    /// Whether the call follows an approval that did not include this guest.
    pub(crate) fn approval_omits(&self, vmid: Vmid) -> bool {
        self.choices.approved.as_ref().is_some_and(|approved| !approved.guests.contains(&vmid))
    }
}
