//! One call, from its arguments to its result.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    Approval, Caller, Engine, Plan, Question, Reader, Tier, Tool, Undo, apply,
    arguments::Arguments,
    audit::AuditTrail,
    budget, checks,
    choices::fingerprint,
    cluster::Echoes,
    description::{self, Audience},
    gate::{self, WritePermit},
    policy::{
        MOST_CALLS_IN_FLIGHT,
        approval::{self, Fingerprint, Proposal},
    },
    tool::Prepared,
};
use crate::error::{Cause, Error, Kind, Result};

/// How often a new guest's id is chosen again after someone else has taken it.
const MOST_ID_CHOICES: usize = 25;

pub(super) struct Call<'a> {
    engine: &'a Arc<Engine>,
    tool: &'static Tool,
    arguments: Arguments,
    caller: Caller,
    trail: AuditTrail,
}

pub(super) enum Done {
    Answered(Value),
    Asks(Question),
}

impl<'a> Call<'a> {
    pub fn new(
        engine: &'a Arc<Engine>,
        tool: &'static Tool,
        raw: Map<String, Value>,
        caller: Caller,
    ) -> Self {
        let arguments = Arguments::read(tool, raw);
        let trail = AuditTrail::new(engine, tool, &arguments);
        Self { engine, tool, arguments, caller, trail }
    }

    pub async fn run(self) -> Result<Done> {
        let result = self.attempt().await;
        self.trail.close_unapplied(&result).await;
        result
    }

    async fn attempt(&self) -> Result<Done> {
        let (engine, tool, need) = (self.engine, self.tool, self.arguments.need);
        engine.check_writable(tool)?;
        engine.check_chosen(tool)?;
        self.trail.note_tier(need.tier);
        let permits =
            gate::open(tool.name, need, &self.arguments.flags, engine.policy.controls.destructive_enabled)?;
        let _in_flight = engine.policy.calls_in_flight.try_acquire().map_err(|_| {
            Error::new(Kind::Busy, format!("{MOST_CALLS_IN_FLIGHT} calls are in flight already; try again."))
        })?;
        self.arguments.check()?;
        let mut reader = Reader::new(engine.clone(), permits.read, self.caller.clone());
        reader.echoes = Echoes::of_secrets(&self.arguments.values);
        reader.choices.approved = self.approved()?;
        let reader = Arc::new(reader);
        let result = self.answer_or_apply(&reader, permits.write.as_ref()).await;
        result.map_err(|error| reader.with_warnings(error))
    }

    async fn answer_or_apply(&self, reader: &Arc<Reader>, permit: Option<&Arc<WritePermit>>) -> Result<Done> {
        let mut id_choices = 1;
        loop {
            let mut body = match reader.unless_cancelled(self.arguments.prepare(reader)).await? {
                Prepared::Answer(body) => body,
                Prepared::Plan(plan) => {
                    let chose_id = plan.free_vmid.is_some();
                    // Boxed, or every read in flight would hold room for it, and copy that when it is spawned.
                    match Box::pin(self.carry_out(plan, reader, permit)).await {
                        Ok(Done::Answered(body)) => body,
                        Err(error) if chose_id && is_id_taken(&error) && id_choices < MOST_ID_CHOICES => {
                            id_choices += 1;
                            continue;
                        }
                        other => return other,
                    }
                }
            };
            reader.add_warnings_to(&mut body);
            budget::page(&mut body, self.tool.lists, self.arguments.page(), reader.budget);
            return Ok(Done::Answered(body));
        }
    }

    async fn carry_out(
        &self,
        mut plan: Plan,
        reader: &Arc<Reader>,
        permit: Option<&Arc<WritePermit>>,
    ) -> Result<Done> {
        reader.unless_cancelled(checks::run(reader, &mut plan, self.tool, self.arguments.need.tier)).await?;
        self.trail.note_plan(&plan);
        if let Some(blocker) = plan.blockers.first() {
            return Err(blocker.clone());
        }
        if plan.is_empty() {
            let mut reply = (plan.reply)(reader, Vec::new()).await?;
            if permit.is_some() && self.engine.catalogue.prepare_undo.is_some() {
                reply["undo"] = Value::Array(Vec::new());
            }
            return Ok(Done::Answered(reply));
        }
        let permit = permit.ok_or_else(|| Error::new(Kind::Internal, "A tier 1 call planned a write."))?;
        let undo = reader.unless_cancelled(async { Ok(plan.prepare_undo(reader, self.tool).await) }).await?;
        if self.engine.policy.needs_approval(self.arguments.need.tier) {
            let Some(approved) = &reader.choices.approved else {
                return self.ask(plan, undo, reader).map(Done::Asks);
            };
            reader.choices.check(approved, &mut plan)?;
            self.trail.note_approved();
        }
        let (wait, starts_task) = (self.arguments.wait(), self.tool.starts_task);
        apply::run(plan, undo, reader.clone(), permit.clone(), wait, starts_task, self.trail.clone())
            .await
            .map(Done::Answered)
    }

    /// What the person accepted, if this call brings their answer.
    fn approved(&self) -> Result<Option<Proposal>> {
        let policy = &self.engine.policy;
        if !policy.needs_approval(self.arguments.need.tier) {
            return Ok(None);
        }
        policy.tickets.forget_expired();
        let Approval::Answered { ticket, accepted } = &self.caller.approval else { return Ok(None) };
        let proposal = policy.tickets.redeem(ticket, *accepted)?;
        if proposal.call != self.fingerprint() {
            return Err(approval::stale("That approval was for another call."));
        }
        Ok(Some(proposal))
    }

    fn ask(&self, mut plan: Plan, undo: Option<Result<Undo, String>>, reader: &Reader) -> Result<Question> {
        if matches!(self.caller.approval, Approval::CannotAsk) {
            return Err(approval::unavailable());
        }
        let kind =
            if self.arguments.need.tier == Tier::Destructive { "a DESTRUCTIVE change" } else { "a change" };
        let steps = description::in_words(&plan.describe(Audience::Caller), &plan.left_out);
        let doubts = plan
            .likely_failures
            .iter()
            .map(|reason| format!("It may fail: {}\n", description::visible(reason)));
        let undo = match undo {
            Some(Ok(_)) => "It can be undone.\n".to_owned(),
            Some(Err(reason)) => format!("It CANNOT be undone. {}\n", description::visible(&reason)),
            None => String::new(),
        };
        let (name, doubts) = (self.tool.name, doubts.collect::<String>());
        let mut text =
            format!("The agent asks for {kind} ({name}):\n{steps}{doubts}{undo}Approve to carry it out.")
                .into();
        super::mask::apply(&mut text, self.engine.cluster.token_secret());
        let ticket = self.engine.policy.tickets.issue(reader.choices.proposal(self.fingerprint(), &mut plan));
        Ok(Question { text: text.as_str().unwrap_or_default().to_owned(), ticket })
    }

    fn fingerprint(&self) -> Fingerprint {
        fingerprint((self.tool.name, &self.arguments.values))
    }
}

/// Only when the first request is refused is it certain that nothing was made under that id.
fn is_id_taken(error: &Error) -> bool {
    error.is(Cause::IdTaken) && error.detail("completed_steps").is_none()
}
