//! One approval for all the calls of a run, and what it lets each of them do at its turn.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use serde_json::Value;

use super::survey::{Forecast, fresh_reader};
use crate::{
    config::Tier,
    engine::{
        call::{erasing, identity, preview, proposal},
        policy::approval::{self, Fingerprint, Proposal},
        reader::{Reader, ToolCall, choices::fingerprint},
        tool::{arguments::Arguments, catalogue::Catalogue},
    },
    error::Result,
    ids::Vmid,
};

/// What a question about the run commits to. After the answer, it fails unless each call still plans what was shown.
pub(super) async fn propose(run: Fingerprint, forecasts: &mut [Forecast<'_>]) -> Result<Proposal> {
    let mut calls = Vec::new();
    for Forecast { call, reader, plan, is_settled, .. } in forecasts.iter_mut() {
        let identities = identity::of_guests(reader, plan, call.tier()).await;
        if let Some(approved) = &reader.choices.approved {
            proposal::check(&reader.choices, approved, plan, identities.clone())?;
        }
        let mut own = proposal::of_plan(&reader.choices, Fingerprint::new(), plan, identities);
        own.may_erase = (!*is_settled).then(|| erasing::things_of(plan, &call.given.values));
        calls.push(own);
    }
    Ok(Proposal {
        call: run,
        outline: fingerprint(forecasts.iter().map(|forecast| forecast.is_settled).collect::<Vec<_>>()),
        calls: Mutex::new(calls),
        ..Proposal::default()
    })
}

/// A run that a person has approved.
pub(super) struct Agreement {
    /// For the calls whose turn has not come, by their numbers.
    proposals: HashMap<usize, Proposal>,
    /// The things that the run has made so far, as [`erasing`] names them.
    made: BTreeSet<String>,
}

impl Agreement {
    /// `now` is what the run proposes after the person has accepted `approved`.
    pub(super) fn new(approved: &Proposal, now: Proposal) -> Result<Self> {
        if now.outline != approved.outline {
            return Err(approval::stale(
                "The cluster has changed, so that the run would not do what was approved.",
            ));
        }
        Ok(Self { proposals: (1..).zip(now.calls.into_inner()).collect(), made: BTreeSet::new() })
    }

    /// What the call with this number is held to. `touched` are the guests that the run has changed so far.
    pub(super) fn take(
        &mut self,
        number: usize,
        arguments: &Arguments,
        touched: &BTreeSet<Vmid>,
    ) -> Proposal {
        let mut proposal = self.proposals.remove(&number).unwrap_or_default();
        if let Some(may_erase) = &mut proposal.may_erase {
            may_erase.extend(self.made.iter().cloned());
            proposal.guests.extend(touched.iter().copied().chain(arguments.guest_ids()));
            proposal.identities.retain(|vmid, _| !touched.contains(vmid));
        }
        proposal
    }

    /// An undo erases only what its own call has made, so what a call has made is learnt from the plans of its `undo`.
    pub(super) async fn note_made(&mut self, reader: &Reader, catalogue: Catalogue, undo: &[ToolCall]) {
        for call in undo {
            let (Ok(tool), Ok(reader)) = (catalogue.tool(call.tool), fresh_reader(reader)) else { continue };
            let Value::Object(raw) = call.arguments.clone() else { continue };
            let arguments = Arguments::read(tool, raw);
            if arguments.need.tier < Tier::Destructive {
                continue;
            }
            self.made.extend(erasing::volumes_named_in(&arguments.values).iter().map(ToString::to_string));
            if let Ok(Some(plan)) =
                Box::pin(preview::checked_plan(&reader, catalogue, tool, &arguments)).await
            {
                self.made.extend(erasing::things_of(&plan, &arguments.values));
            }
        }
    }
}
