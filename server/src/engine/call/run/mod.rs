//! A run: a list of ordinary calls that are made in order, with one question, one reply and one undo.
//!
//! ```text
//! controls → survey (reads) → approval → audit log → each call, as it would be made alone → undo → reply
//! ```
//!
//! Each call opens its own gate with the run's flags, and is then planned, checked, applied and recorded by the code that
//! serves a single call. So a run can send nothing that its calls could not have sent one by one.

mod agreement;
mod report;
mod showing;
mod survey;

use std::{collections::BTreeSet, sync::OnceLock};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Call, Done, unapplied};
use crate::{
    config::{Controls, Tier},
    engine::{
        jobs::StepEnd,
        plan::{Plan, description::StepDescription, undo::JoinedUndo},
        policy::approval::{self, Approval, Question},
        reader::{Caller, Reader},
        tool::listed::ListedCall,
    },
    error::{Cause, Error, Kind, Result},
    ids::Vmid,
};
use agreement::Agreement;
use report::Report;
pub(super) use showing::add_to_preview;
use survey::{fresh_reader, guests_of, survey};

/// What a run learns from the call whose turn it is.
pub(super) struct Turn {
    /// `None` for a catalogue that has no undo.
    undo: Option<tokio::sync::Mutex<Box<dyn JoinedUndo>>>,
    /// The guests of the call's plan, once that plan is being applied.
    begun: Mutex<Option<BTreeSet<Vmid>>>,
}

impl Turn {
    /// The last thing before the plan's first write.
    pub(super) async fn begin(&self, reader: &Reader, plan: &Plan, has_undo: bool) {
        let (guests, erases) = (guests_of(plan), plan.all_steps().iter().any(|step| !step.erases.is_empty()));
        if let Some(undo) = &self.undo {
            undo.lock().await.prepare_for(reader, &guests, erases || !has_undo).await;
        }
        *self.begun.lock() = Some(guests);
    }
}

/// Fails, without a connection, if the operator has left out one of the tools.
pub(super) fn check_chosen(controls: &Controls, calls: &[ListedCall]) -> Result<()> {
    calls.iter().try_for_each(|call| controls.check_chosen(call.tool).map_err(|error| refusal(call, error)))
}

/// For an error that stops the run before any of its calls has written.
fn refusal(call: &ListedCall, mut error: Error) -> Error {
    error.message = format!("Call {} ({}): {}", call.number, call.tool.name, error.message);
    error.adding("No call of the run has changed anything.").with("failed_call", call.number)
}

/// Whether a plan that was about to be applied failed before it sent anything.
fn came_before_any_write(error: &Error) -> bool {
    (error.is(Cause::NotBegun) || error.kind == Kind::AuditFailed)
        && ["undo", "completed_steps"].iter().all(|key| error.detail(key).is_none())
}

enum Start {
    Ask(Question),
    Go(Option<Agreement>),
}

impl Call<'_> {
    /// The future is boxed, since it holds those of further calls.
    pub(super) fn make_calls<'r>(&'r self, reader: &'r Reader) -> BoxFuture<'r, Result<Done>> {
        async move {
            check_chosen(&self.context.policy.controls, &self.arguments.calls)?;
            match reader.unless_cancelled(Box::pin(self.prepare_run(reader))).await? {
                Start::Ask(question) => Ok(Done::Asks(question)),
                Start::Go(agreement) => self.take_turns(reader, agreement).await.map(Done::Answered),
            }
        }
        .boxed()
    }

    async fn prepare_run(&self, reader: &Reader) -> Result<Start> {
        let (calls, approved) = (&self.arguments.calls, reader.choices.approved.as_ref());
        let needs_approval = self.context.policy.needs_approval(self.arguments.need.tier);
        let of_calls =
            approved.map(|approved| std::mem::take(&mut *approved.calls.lock())).unwrap_or_default();
        let will_ask = needs_approval && approved.is_none();
        let mut forecasts = survey(reader, self.catalogue, calls, of_calls, will_ask).await?;
        let mut follows_a_write = false;
        for forecast in &forecasts {
            if let Some(blocker) = forecast.known_blockers().next() {
                return Err(refusal(forecast.call, blocker.clone()));
            }
            // Alone, such a call is sent, since Proxmox's refusal costs nothing. Here it would leave the run half done.
            if let Some(reason) = forecast.likely_failures().first().filter(|_| follows_a_write) {
                let advice =
                    "Proxmox will probably refuse it. To try all the same, make it the first write of a run.";
                return Err(refusal(forecast.call, Error::blocked(reason).adding(advice)));
            }
            follows_a_write |= forecast.call.tier() > Tier::Read;
        }
        if !needs_approval {
            return Ok(Start::Go(None));
        }
        if will_ask && matches!(reader.caller.approval, Approval::CannotAsk) {
            return Err(approval::unavailable());
        }
        let proposal = agreement::propose(self.fingerprint(), &mut forecasts).await?;
        let Some(approved) = approved else {
            return Ok(Start::Ask(self.question(&showing::in_words(&forecasts), proposal)));
        };
        let agreement = Agreement::new(approved, proposal)?;
        self.trail.note_approved();
        Ok(Start::Go(Some(agreement)))
    }

    async fn take_turns(&self, reader: &Reader, mut agreement: Option<Agreement>) -> Result<Value> {
        let (calls, activity) = (&self.arguments.calls, &self.caller.activity);
        let undo = self.catalogue.join_undos.map(|new| tokio::sync::Mutex::new(new()));
        let turn = Turn { undo, begun: Mutex::default() };
        let (mut report, mut touched, mut logged) = (Report::new(calls), BTreeSet::new(), Vec::new());
        self.trail.record_intent(&self.context.cancellation(&self.caller)).await?;
        activity.begin_plan(calls.len());
        for call in calls {
            let words = format!("Call {}: {}", call.number, call.tool.name);
            activity.note_calls(call.number - 1, calls.len());
            activity.begin_step(&words);
            let result =
                self.take_turn(reader, call, report.results(), &turn, agreement.as_mut(), &touched).await;
            let has_sent_nothing = result.as_ref().is_err_and(came_before_any_write);
            let begun = turn.begun.lock().take().filter(|_| !has_sent_nothing);
            let own_undo = report::undo_of(&result, self.catalogue);
            if let Some(guests) = &begun {
                touched.extend(guests.iter().copied());
                logged.push(StepDescription {
                    summary: words.clone(),
                    guests: guests.iter().map(|vmid| vmid.number().into()).collect(),
                    ..StepDescription::default()
                });
                let may_erase_later =
                    calls[call.number..].iter().any(|later| later.tier() == Tier::Destructive);
                if let (Some(agreement), Ok(undo), true) = (&mut agreement, &own_undo, may_erase_later) {
                    agreement.note_made(reader, self.catalogue, &undo.calls).await;
                }
                if let Some(undo) = &turn.undo {
                    let reader = fresh_reader(reader)?;
                    undo.lock().await.add(&reader, call.number, guests.clone(), own_undo).await;
                }
            }
            let goes_on = report.add(result, begun.is_some());
            activity.end_step(&words, if goes_on { StepEnd::Completed } else { StepEnd::Failed });
            if !goes_on {
                break;
            }
        }
        self.trail.note_steps(logged);
        let undo = turn.undo.map(|undo| undo.into_inner().finish());
        report.finish(reader, undo, &self.trail).await
    }

    async fn take_turn(
        &self,
        reader: &Reader,
        listed: &ListedCall,
        results: &[Value],
        turn: &Turn,
        agreement: Option<&mut Agreement>,
        touched: &BTreeSet<Vmid>,
    ) -> Result<Value> {
        let mut arguments = listed.arguments(results)?;
        arguments.flags = self.arguments.flags.clone();
        let approved = agreement.map(|agreement| agreement.take(listed.number, &arguments, touched));
        let label = format!("Call {} of {}", listed.number, self.arguments.calls.len());
        let caller = Caller { activity: self.caller.activity.of_part(label), ..self.caller.clone() };
        let call = Call {
            context: self.context,
            catalogue: self.catalogue,
            tool: listed.tool,
            trail: self.trail.of_part(listed.number, listed.tool, &arguments),
            arguments,
            caller,
            budget: self.budget,
            asked_in_terminal: OnceLock::new(),
            turn: Some(turn),
        };
        let result = async {
            let permits = call.pass_controls()?;
            if permits.write.is_some() {
                reader.unless_cancelled(Box::pin(call.await_place_among_writes())).await?;
            }
            let reader = call.reader(permits.read, Approval::CannotAsk, approved);
            Box::pin(call.run_on(reader, permits.write)).await
        }
        .await;
        call.trail.close_unapplied(unapplied(&result)).await;
        match result? {
            Done::Answered(reply) => Ok(reply),
            Done::Shows(reply, png) => {
                reader.attach_image(png);
                Ok(reply)
            }
            Done::Asks(_) => Err(approval::unavailable()),
        }
    }

    /// A call of a run counts towards the client's writes a minute. It waits where a single call would be refused, so
    /// that the limit leaves no run half done.
    async fn await_place_among_writes(&self) -> Result<()> {
        while let Err(pause) = self.context.policy.client.count_write() {
            self.caller
                .activity
                .report("Waiting, to keep to this client's limit of writes a minute".to_owned());
            tokio::time::sleep(pause).await;
        }
        Ok(())
    }
}
