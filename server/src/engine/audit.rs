//! `PROXMOX_AUDIT_LOG`: JSON Lines about every gated call, with the intent on disk before the first write.

use std::sync::{Arc, Mutex, PoisonError};

use serde_json::{Map, Value, json};

use super::{Plan, Tier, Tool, call::Done, mask::Mask, policy::AuditLog};
use crate::{
    error::{Error, Result},
    ids::Upid,
};

const FORMAT: u32 = 1;

/// What is known of one call so far. Does nothing without a log, or for a tool with no gate.
#[derive(Clone)]
pub(super) struct AuditTrail(Option<Arc<Entry>>);

struct Entry {
    log: AuditLog,
    mask: Mask,
    call: String,
    tool: &'static str,
    logged_result: &'static [&'static str],
    arguments: Value,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    tier: Option<Tier>,
    steps: Value,
    tasks: Vec<Upid>,
    is_approved: bool,
    /// The plan's own task writes the closing record.
    is_applied: bool,
}

impl AuditTrail {
    pub fn new(log: Option<&AuditLog>, tool: &Tool, arguments: &Map<String, Value>, mask: &Mask) -> Self {
        let logged = |(name, value): (&String, &Value)| match tool.unlogged.contains(&name.as_str()) {
            true => (name.clone(), format!("[{} bytes]", value.as_str().map_or(0, str::len)).into()),
            false => (name.clone(), value.clone()),
        };
        Self(log.filter(|_| tool.is_gated()).map(|log| {
            Arc::new(Entry {
                log: log.clone(),
                mask: mask.clone(),
                call: uuid::Uuid::new_v4().to_string(),
                tool: tool.name,
                logged_result: tool.logged_result,
                arguments: arguments.iter().map(logged).collect::<Map<_, _>>().into(),
                facts: Mutex::default(),
            })
        }))
    }

    fn with_facts<T>(&self, visit: impl FnOnce(&mut Facts) -> T) -> Option<T> {
        self.0.as_ref().map(|entry| visit(&mut entry.facts.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn note_tier(&self, tier: Tier) {
        self.with_facts(|facts| facts.tier = Some(tier));
    }

    pub fn note_plan(&self, plan: &Plan) {
        self.with_facts(|facts| {
            (facts.steps, facts.is_applied) = (plan.describe(), false);
            for step in facts.steps.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                step.shift_remove(super::guest::INPUT_KEY);
            }
        });
    }

    pub fn note_approved(&self) {
        self.with_facts(|facts| facts.is_approved = true);
    }

    pub fn note_task(&self, upid: &Upid) {
        self.with_facts(|facts| facts.tasks.push(upid.clone()));
    }

    pub async fn record_intent(&self) -> Result<()> {
        self.with_facts(|facts| facts.is_applied = true);
        self.record("intent", self.permission(), None)
            .await
            .map_err(|error| error.adding("So the write was not sent."))
    }

    pub async fn record_outcome(&self, result: &Result<Value>) -> Result<()> {
        self.record("outcome", self.permission(), Some(result.as_ref())).await
    }

    /// Records a call that ended before any plan was applied.
    pub async fn close_unapplied(&self, result: &Result<Done>) {
        if self.with_facts(|facts| facts.is_applied) != Some(false) {
            return;
        }
        let recorded = match result {
            Ok(Done::Asks(_)) => self.record("question", "asked", None).await,
            Ok(Done::Answered(reply)) => self.record("outcome", "allowed", Some(Ok(reply))).await,
            Err(error) => self.record("outcome", "refused", Some(Err(error))).await,
        };
        if let Err(error) = recorded {
            tracing::error!("{error}");
        }
    }

    fn permission(&self) -> &'static str {
        if self.with_facts(|facts| facts.is_approved) == Some(true) { "approved" } else { "allowed" }
    }

    async fn record(
        &self,
        event: &str,
        decision: &str,
        outcome: Option<Result<&Value, &Error>>,
    ) -> Result<()> {
        let Some(entry) = &self.0 else { return Ok(()) };
        let outcome = outcome.map(|outcome| match outcome {
            Ok(reply) => {
                let mut outcome = json!({ "ok": true });
                entry.logged_result.iter().for_each(|key| outcome[*key] = reply[*key].clone());
                entry.mask.masked(outcome)
            }
            Err(error) => json!({ "ok": false, "code": error.kind.code(), "error": entry.mask.masked(json!(error.message)) }),
        });
        let record = self.with_facts(|facts| {
            json!({
                "format": FORMAT,
                "time": format!("{:.3}", jiff::Timestamp::now()),
                "call": entry.call,
                "event": event,
                "tool": entry.tool,
                "tier": facts.tier.map(|tier| tier as u8),
                "arguments": entry.mask.masked(entry.arguments.clone()),
                "decision": decision,
                "steps": entry.mask.masked(facts.steps.clone()),
                "tasks": facts.tasks,
                "outcome": outcome,
            })
        });
        entry.log.append(record.unwrap_or_default()).await
    }
}
