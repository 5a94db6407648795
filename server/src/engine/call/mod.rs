//! One call, from its arguments to its result.

mod erasing;
mod identity;
mod other_tools;
mod preview;
mod proposal;
mod question;
mod run;

use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use crate::{
    engine::{
        apply::audit::Unapplied,
        apply::{self, audit::AuditTrail},
        checks,
        cluster::Redactor,
        gate::{self, Permits, ReadPermit, WritePermit},
        jobs::JOB,
        output::budget,
        plan::{
            Plan,
            description::{self, Audience},
        },
        policy::{
            Terminal,
            approval::{self, Approval, Fingerprint, Proposal, Question},
        },
        reader::Context,
        reader::{Caller, Reader, choices::fingerprint},
        tool::catalogue::Catalogue,
        tool::{Prepared, Tool, arguments::Arguments},
    },
    error::{Cause, Error, Kind, Result},
};

/// How often a new guest's id is chosen again after someone else has taken it.
const MOST_ID_CHOICES: usize = 25;

pub(super) struct Call<'a> {
    context: &'a Arc<Context>,
    catalogue: Catalogue,
    tool: &'static Tool,
    arguments: Arguments,
    caller: Caller,
    budget: usize,
    trail: AuditTrail,
    /// The code of the question that this call has put to the operator's terminal.
    asked_in_terminal: OnceLock<String>,
    /// Present for one of the calls of a run.
    turn: Option<&'a run::Turn>,
}

pub(super) enum Done {
    Answered(Value),
    /// With a PNG.
    Shows(Value, Vec<u8>),
    Asks(Question),
}

impl<'a> Call<'a> {
    pub(super) fn new(
        context: &'a Arc<Context>,
        catalogue: Catalogue,
        tool: &'static Tool,
        raw: Map<String, Value>,
        caller: Caller,
        budget: usize,
    ) -> Self {
        let arguments = Arguments::read(tool, raw);
        let trail = AuditTrail::new(context, tool, &arguments);
        Self {
            context,
            catalogue,
            tool,
            arguments,
            caller,
            budget,
            trail,
            asked_in_terminal: OnceLock::new(),
            turn: None,
        }
    }

    pub(super) async fn run(self) -> Result<Done> {
        let result = self.attempt().await;
        self.trail.close_unapplied(unapplied(&result)).await;
        if result.as_ref().is_err_and(|error| error.kind == Kind::ApprovalPending) {
            self.log_a_late_no();
        }
        result
    }

    async fn attempt(&self) -> Result<Done> {
        let policy = &self.context.policy;
        let tier = self.arguments.need.tier;
        let permits = self.pass_controls()?;
        let _in_flight = policy.client.begin_call(self.arguments.values.contains_key(JOB))?;
        self.arguments.check()?;
        match policy.terminal.as_ref().filter(|_| policy.needs_approval(tier)) {
            Some(terminal) => Box::pin(self.run_with_terminal(permits, terminal)).await,
            None => self.run_with(permits, self.caller.approval.clone()).await,
        }
    }

    /// All that can refuse a call before any connection, apart from its arguments.
    fn pass_controls(&self) -> Result<Permits> {
        let controls = &self.context.policy.controls;
        controls.check_writable(self.tool)?;
        controls.check_chosen(self.tool)?;
        self.trail.note_tier(self.arguments.need.tier);
        self.open_gate()
    }

    fn open_gate(&self) -> Result<Permits> {
        let Arguments { need, flags, .. } = &self.arguments;
        gate::open(self.tool.name, *need, flags, self.context.policy.controls.destructive_enabled)
    }

    /// Whatever the client says of an answer does not count here.
    async fn run_with_terminal(&self, permits: Permits, terminal: &Terminal) -> Result<Done> {
        let call = self.fingerprint();
        if !terminal.has_asked(&call) {
            let planned = self.run_with(permits, Approval::CanAsk).await;
            let Ok(Done::Asks(question)) = &planned else { return planned };
            terminal.ask(&call, question)?;
            self.asked_in_terminal.get_or_init(|| terminal.code_of(&call).unwrap_or_default());
            self.trail.close_unapplied(Unapplied::Asked).await;
        }
        let code = terminal.code_of(&call).unwrap_or_default();
        let command = crate::config::TerminalApproval::command(&code);
        self.caller.activity.report(format!("Waiting for the operator to run `{command}`"));
        let answer = match self.context.unless_cancelled(&self.caller, Box::pin(terminal.answer(&call))).await
        {
            Err(error) if error.kind == Kind::Cancelled => {
                Approval::Withdrawn { ticket: terminal.withdraw(&call).ok_or(error)? }
            }
            answer => answer?,
        };
        self.run_with(self.open_gate()?, answer).await
    }

    /// The operator can answer after the call has ended, and an agent that never calls again must not hide a no.
    fn log_a_late_no(&self) {
        let Some(code) = self.asked_in_terminal.get().cloned() else { return };
        let (context, trail, call) = (self.context.clone(), self.trail.clone(), self.fingerprint());
        tokio::spawn(async move {
            if let Some(terminal) = &context.policy.terminal
                && terminal.is_declined(&call, &code).await
            {
                trail.close_unapplied(Unapplied::Refused(&approval::declined())).await;
            }
        });
    }

    async fn run_with(&self, permits: Permits, approval: Approval) -> Result<Done> {
        let approved = self.approved(&approval)?;
        let reader = self.reader(permits.read, approval, approved);
        self.run_on(reader, permits.write).await
    }

    fn reader(&self, permit: ReadPermit, approval: Approval, approved: Option<Proposal>) -> Arc<Reader> {
        let caller = Caller { approval, ..self.caller.clone() };
        let mut reader = Reader::new(self.context.clone(), permit, caller, self.budget);
        reader.redactor = Redactor::of_secrets(&self.arguments.values);
        reader.choices.approved = approved;
        reader.page = self.arguments.page().into();
        Arc::new(reader)
    }

    async fn run_on(&self, reader: Arc<Reader>, permit: Option<Arc<WritePermit>>) -> Result<Done> {
        let done = self.answer_or_apply(&reader, permit.as_ref()).await;
        Ok(match (done.map_err(|error| reader.with_warnings(error))?, reader.take_image()) {
            (Done::Answered(body), Some(png)) => Done::Shows(body, png),
            (done, _) => done,
        })
    }

    async fn answer_or_apply(&self, reader: &Arc<Reader>, permit: Option<&Arc<WritePermit>>) -> Result<Done> {
        let mut id_choices = 1;
        loop {
            let mut body = match reader.unless_cancelled(Box::pin(self.arguments.prepare(reader))).await? {
                Prepared::Answer(body) => body,
                Prepared::Run => match self.make_calls(reader).await? {
                    Done::Answered(body) => body,
                    question => return Ok(question),
                },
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
            let page = *reader.page.lock();
            budget::page(&mut body, self.tool.lists, page, reader.budget);
            return Ok(Done::Answered(body));
        }
    }

    async fn carry_out(
        &self,
        mut plan: Plan,
        reader: &Arc<Reader>,
        permit: Option<&Arc<WritePermit>>,
    ) -> Result<Done> {
        reader
            .unless_cancelled(Box::pin(checks::run(
                reader,
                self.catalogue,
                &mut plan,
                self.tool,
                &self.arguments,
            )))
            .await?;
        self.trail.note_plan(&plan);
        if let Some(blocker) = plan.blockers.first() {
            return Err(blocker.clone());
        }
        if plan.is_empty() {
            let mut reply = (plan.reply)(reader, Vec::new()).await?;
            if permit.is_some() && self.catalogue.prepare_undo.is_some() {
                reply["undo"] = Value::Array(Vec::new());
            }
            return Ok(Done::Answered(reply));
        }
        let permit = permit.ok_or_else(|| Error::new(Kind::Internal, "A tier 1 call planned a write."))?;
        let undo = reader
            .unless_cancelled(Box::pin(async {
                Ok(plan.prepare_undo(reader, self.catalogue, self.tool).await)
            }))
            .await?;
        // In an approved run, a call of any tier keeps to what the question showed.
        if self.context.policy.needs_approval(self.arguments.need.tier) || reader.choices.approved.is_some() {
            if reader.choices.approved.is_none() && matches!(reader.caller.approval, Approval::CannotAsk) {
                return Err(approval::unavailable());
            }
            let identities = identity::of_guests(reader, &plan, self.arguments.need.tier);
            let identities = reader.unless_cancelled(Box::pin(async { Ok(identities.await) })).await?;
            let Some(approved) = &reader.choices.approved else {
                let steps = description::in_words(&plan.describe(Audience::Caller), &plan.left_out);
                let remarks = question::remarks(&plan.likely_failures, &plan.overridden, undo.as_ref());
                let proposal = proposal::of_plan(&reader.choices, self.fingerprint(), &mut plan, identities);
                return Ok(Done::Asks(self.question(&(steps + &remarks), proposal)));
            };
            proposal::check(&reader.choices, approved, &mut plan, identities)?;
            self.trail.note_approved();
        }
        match self.turn {
            Some(turn) => Box::pin(turn.begin(reader, &plan, matches!(undo, Some(Ok(_))))).await,
            None => self.context.policy.client.begin_write()?,
        }
        let (wait, starts_task) = (self.arguments.wait(), self.tool.starts_task);
        apply::run(plan, undo, reader.clone(), permit.clone(), wait, starts_task, self.trail.clone())
            .await
            .map(Done::Answered)
    }

    /// What the person accepted, if this call brings their answer.
    fn approved(&self, answer: &Approval) -> Result<Option<Proposal>> {
        let policy = &self.context.policy;
        if !policy.needs_approval(self.arguments.need.tier) {
            return Ok(None);
        }
        policy.tickets.forget_expired();
        if let Approval::Withdrawn { ticket } = answer {
            policy.tickets.withdraw(ticket);
            return Err(approval::withdrawn());
        }
        let Approval::Answered { ticket, accepted } = answer else { return Ok(None) };
        let proposal = policy.tickets.redeem(ticket, *accepted)?;
        if proposal.call != self.fingerprint() {
            return Err(approval::stale("That approval was for another call."));
        }
        Ok(Some(proposal))
    }

    fn fingerprint(&self) -> Fingerprint {
        // A model that repeats a call may order its arguments otherwise.
        let mut arguments = Value::from(self.arguments.values.clone());
        arguments.sort_all_objects();
        fingerprint((self.tool.name, arguments))
    }
}

/// Only when the first request is refused is it certain that nothing was made under that id.
fn is_id_taken(error: &Error) -> bool {
    error.is(Cause::IdTaken) && error.detail("completed_steps").is_none()
}

fn unapplied(result: &Result<Done>) -> Unapplied<'_> {
    match result {
        Ok(Done::Asks(_)) => Unapplied::Asked,
        Ok(Done::Answered(reply) | Done::Shows(reply, _)) => Unapplied::Answered(reply),
        Err(error) => Unapplied::Refused(error),
    }
}
