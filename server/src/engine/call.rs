//! One call, from its arguments to its result.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    Caller, Engine, Plan, Question, Reader, Tier, Tool, apply,
    arguments::Arguments,
    audit::AuditTrail,
    budget,
    gate::{self, WritePermit},
    mask::Mask,
    preview, protection,
    tool::Prepared,
};
use crate::error::{Cause, Error, Kind, Result};

/// How often a new guest's id is chosen again after someone else has taken it.
const MOST_ID_CHOICES: usize = 25;

pub(super) struct Call<'a> {
    engine: &'a Arc<Engine>,
    tool: &'static Tool,
    arguments: Arguments,
    mask: &'a Mask,
    caller: Caller,
    budget: usize,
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
        mask: &'a Mask,
        caller: Caller,
        budget: usize,
    ) -> Self {
        let trail = AuditTrail::new(engine.policy.audit_log.as_ref(), tool, &raw, mask);
        Self { engine, tool, arguments: Arguments::read(tool, raw), mask, caller, budget, trail }
    }

    pub async fn run(self) -> Result<Done> {
        let result = self.attempt().await;
        self.trail.close_unapplied(&result).await;
        result
    }

    async fn attempt(&self) -> Result<Done> {
        let (engine, tool) = (self.engine, self.tool);
        engine.check_writable(tool)?;
        engine.check_chosen(tool)?;
        let need = self.arguments.need;
        self.trail.note_tier(need.tier);
        let permits =
            gate::open(tool.name, need, &self.arguments.flags, engine.policy.controls.destructive_enabled)?;
        let _in_flight = engine.policy.calls_in_flight.try_acquire().map_err(|_| {
            Error::new(
                Kind::Busy,
                format!("{} calls are in flight already; try again.", super::policy::MOST_CALLS_IN_FLIGHT),
            )
        })?;
        let reader = Arc::new(Reader::new(engine.clone(), permits.read, self.caller.clone(), self.budget));
        let result = self.answer_or_apply(&reader, permits.write.as_ref()).await;
        result.map_err(|error| reader.with_warnings(error))
    }

    async fn answer_or_apply(&self, reader: &Arc<Reader>, permit: Option<&Arc<WritePermit>>) -> Result<Done> {
        let mut choices = 1;
        loop {
            let prepared = reader.unless_cancelled(self.arguments.prepare(reader)).await?;
            let mut body = match prepared {
                Prepared::Answer(body) => body,
                Prepared::Plan(plan) => {
                    let chose_id = plan.free_vmid.is_some();
                    // Boxed, or every read in flight would hold room for it, and copy that when it is spawned.
                    match Box::pin(self.carry_out(plan, reader, permit)).await {
                        Ok(Done::Answered(body)) => body,
                        Err(error) if chose_id && is_id_taken(&error) && choices < MOST_ID_CHOICES => {
                            choices += 1;
                            continue;
                        }
                        other => return other,
                    }
                }
            };
            reader.add_warnings_to(&mut body);
            budget::page(&mut body, self.tool.lists, self.arguments.page(), self.budget);
            return Ok(Done::Answered(body));
        }
    }

    async fn carry_out(
        &self,
        mut plan: Plan,
        reader: &Arc<Reader>,
        permit: Option<&Arc<WritePermit>>,
    ) -> Result<Done> {
        reader.unless_cancelled(super::dependants::add_to(&mut plan, reader)).await?;
        self.trail.note_plan(&plan);
        self.engine.check_required_tools(&plan)?;
        reader.unless_cancelled(protection::check(reader, &plan)).await?;
        plan.check()?;
        if plan.is_empty() {
            return (plan.reply)(reader, Vec::new()).await.map(Done::Answered);
        }
        let permit = permit.ok_or_else(|| Error::new(Kind::Internal, "A tier 1 call planned a write."))?;
        if let Some(question) = self.question(&plan, self.arguments.need.tier)? {
            return Ok(Done::Asks(question));
        }
        let (wait, starts_task) = (self.arguments.wait(), self.tool.starts_task);
        apply::run(plan, reader.clone(), permit.clone(), wait, starts_task, self.trail.clone())
            .await
            .map(Done::Answered)
    }

    fn question(&self, plan: &Plan, tier: Tier) -> Result<Option<Question>> {
        if self.engine.policy.controls.approval_from.is_none_or(|lowest| tier < lowest) {
            return Ok(None);
        }
        let steps = plan.describe();
        let subject = serde_json::json!([self.tool.name, self.arguments.values, steps]);
        let Some(ticket) = self.engine.policy.tickets.settle(&self.caller.approval, &subject)? else {
            self.trail.note_approved();
            return Ok(None);
        };
        Ok(Some(Question {
            text: preview::for_a_person(self.tool.name, tier, &self.mask.masked(steps), plan),
            ticket,
        }))
    }
}

/// Only when the first request is refused is it certain that nothing was made under that id.
fn is_id_taken(error: &Error) -> bool {
    error.is(Cause::IdTaken) && error.detail("completed_steps").is_none()
}
