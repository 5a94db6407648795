//! The audit records of one gated call, with the intent on disk before the first write.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::{
    config::{Tier, Toolset},
    engine::{
        cluster::{Cancellation, Redactor},
        plan::{
            Plan,
            description::{Audience, StepDescription},
        },
        policy::AuditLog,
        reader::Context,
        tool::{Tool, arguments::Arguments, listed::CALLS},
    },
    error::{Error, Kind, Result},
    ids::Upid,
    pve::secrets,
};

const FORMAT: u32 = 1;
/// Of a longer argument only the length is kept. The longest command has 120 KiB.
const LONGEST_ARGUMENT: usize = 128 << 10;
const LONGEST_ERROR: usize = 4000;

/// What is known of one call so far. Does nothing without a log, or for a tool with no gate.
#[derive(Clone)]
pub(in crate::engine) struct AuditTrail(Option<Arc<Entry>>);

/// How a call ended that applied no plan.
pub(in crate::engine) enum Unapplied<'a> {
    Asked,
    Answered(&'a Value),
    Refused(&'a Error),
}

struct Entry {
    context: Arc<Context>,
    log: AuditLog,
    call: String,
    /// For a call of a run: the id of that run, and the call's number in it.
    part_of: Option<(String, usize)>,
    tool: &'static Tool,
    arguments: Map<String, Value>,
    /// What `arguments` leaves out, which an error must not bring back in.
    left_out: Redactor,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    tier: Option<Tier>,
    steps: Option<Vec<StepDescription>>,
    tasks: Vec<Upid>,
    undo: Map<String, Value>,
    is_approved: bool,
    /// The call named none of the client's clusters.
    has_no_cluster: bool,
    /// The plan's own task writes the closing record.
    is_applied: bool,
}

impl AuditTrail {
    pub(crate) fn new(context: &Arc<Context>, tool: &'static Tool, arguments: &Arguments) -> Self {
        Self::open(context, tool, arguments, None)
    }

    /// For the call with this number of the run that `self` records.
    pub(crate) fn of_part(&self, number: usize, tool: &'static Tool, arguments: &Arguments) -> Self {
        match &self.0 {
            Some(run) => Self::open(&run.context, tool, arguments, Some((run.call.clone(), number))),
            None => Self(None),
        }
    }

    fn open(
        context: &Arc<Context>,
        tool: &'static Tool,
        arguments: &Arguments,
        part_of: Option<(String, usize)>,
    ) -> Self {
        Self(context.policy.audit_log.as_ref().filter(|_| tool.is_gated()).map(|log| {
            Arc::new(Entry {
                context: context.clone(),
                log: log.clone(),
                call: uuid::Uuid::new_v4().to_string(),
                part_of,
                tool,
                arguments: logged_arguments(tool, arguments),
                left_out: left_out_of(arguments),
                facts: Mutex::default(),
            })
        }))
    }

    fn with_facts<T>(&self, visit: impl FnOnce(&mut Facts) -> T) -> Option<T> {
        self.0.as_ref().map(|entry| visit(&mut entry.facts.lock()))
    }

    pub(crate) fn note_tier(&self, tier: Tier) {
        self.with_facts(|facts| facts.tier = Some(tier));
    }

    pub(crate) fn note_plan(&self, plan: &Plan) {
        self.with_facts(|facts| {
            (facts.steps, facts.is_applied) = (Some(plan.describe(Audience::AuditLog)), false)
        });
    }

    /// For a run, whose calls have their own records with their exact steps.
    pub(crate) fn note_steps(&self, steps: Vec<StepDescription>) {
        self.with_facts(|facts| facts.steps = Some(steps));
    }

    pub(crate) fn note_no_cluster(&self) {
        self.with_facts(|facts| facts.has_no_cluster = true);
    }

    pub(crate) fn note_approved(&self) {
        self.with_facts(|facts| facts.is_approved = true);
    }

    /// A call with a masked value would write the stars, so such an undo is not kept at all.
    pub(crate) fn note_undo(&self, keys: &Map<String, Value>) {
        self.with_facts(|facts| {
            let arguments = keys["undo"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|call| call["arguments"].as_object());
            let mut free_form = arguments.flat_map(Map::values).filter_map(Value::as_object).flatten();
            facts.undo = match free_form.find(|(name, value)| secrets::logged(name, value) != **value) {
                Some((name, _)) => {
                    let reason = format!(
                        "The reply had the calls. The old `{name}` may hold a secret, so they are not kept."
                    );
                    Map::from_iter([("undo".into(), Value::Null), ("undo_reason".into(), reason.into())])
                }
                None => keys.clone(),
            }
        });
    }

    pub(crate) fn note_task(&self, upid: &Upid) {
        self.with_facts(|facts| facts.tasks.push(upid.clone()));
    }

    pub(crate) async fn record_intent(&self, cancellation: &Cancellation) -> Result<()> {
        let Some(entry) = &self.0 else { return Ok(()) };
        let written = async {
            let file = cancellation.queue(entry.log.lock(entry.context.cluster.api.timeout())).await??;
            file.append(entry.record("intent", self.decision(), Value::Null)).await
        };
        written.await.map_err(|error| match error.kind {
            Kind::AuditFailed => error.adding("So the write was not sent."),
            _ => error,
        })?;
        self.with_facts(|facts| facts.is_applied = true);
        Ok(())
    }

    pub(crate) async fn record_outcome(&self, result: &Result<Value>) -> Result<()> {
        let Some(entry) = &self.0 else { return Ok(()) };
        entry.append(entry.record("outcome", self.decision(), entry.outcome(result.as_ref()))).await
    }

    /// Records a call that ended before any plan was applied. A log that another process has locked does not hold
    /// the reply up: the record follows when it can.
    pub(crate) async fn close_unapplied(&self, ending: Unapplied<'_>) {
        let Some(entry) = self.0.clone().filter(|_| self.with_facts(|facts| facts.is_applied) == Some(false))
        else {
            return;
        };
        let record = match ending {
            Unapplied::Asked => entry.record("question", "asked", Value::Null),
            Unapplied::Answered(reply) => entry.record("outcome", "allowed", entry.outcome(Ok(reply))),
            Unapplied::Refused(error) => entry.record("outcome", "refused", entry.outcome(Err(error))),
        };
        let (log, tracker) = (entry.log.clone(), entry.context.work_in_flight.clone());
        let appending = tracker
            .spawn(async move { entry.append(record).await.inspect_err(|error| tracing::error!("{error}")) });
        tokio::select! {
            _ = appending => {}
            () = log.found_locked() => {}
        }
    }

    fn decision(&self) -> &'static str {
        if self.with_facts(|facts| facts.is_approved) == Some(true) { "approved" } else { "allowed" }
    }
}

impl Entry {
    async fn append(&self, record: String) -> Result<()> {
        self.log.lock(self.context.cluster.api.timeout()).await?.append(record).await
    }

    fn outcome(&self, result: Result<&Value, &Error>) -> Value {
        let mut outcome = match result {
            Ok(_) => json!({ "ok": true }),
            Err(error) => {
                let message = match error.kind {
                    // Such a message quotes the value that it refuses.
                    Kind::Input => "An argument was refused.".to_owned(),
                    _ => self.left_out.removed_from(&error.message).chars().take(LONGEST_ERROR).collect(),
                };
                json!({ "ok": false, "code": error.kind.code(), "error": message })
            }
        };
        for key in self.tool.logged_result {
            if let Some(value) = result.map_or_else(|error| error.detail(key), |reply| reply.get(key)) {
                outcome[*key] = value.clone();
            }
        }
        outcome
    }

    fn record(&self, event: &str, decision: &str, outcome: Value) -> String {
        let facts = self.facts.lock();
        let mut record = json!({
            "format": FORMAT,
            "time": format!("{:.3}", jiff::Timestamp::now()),
            "call": self.call,
            "event": event,
            "tool": self.tool.name,
            "tier": facts.tier.map(|tier| tier as u8),
            "arguments": self.arguments,
            "decision": decision,
            "steps": facts.steps,
            "tasks": facts.tasks,
            "outcome": outcome,
        });
        if let Some((run, number)) = &self.part_of {
            record["run"] = json!(run);
            record["run_call"] = json!(number);
        } else if self.tool.is_run() {
            record["run"] = json!(self.call);
        }
        if let Some(cluster) = self.context.cluster.name.as_deref().filter(|_| !facts.has_no_cluster) {
            record["cluster"] = cluster.into();
        }
        if let Some(client) = self.context.policy.client.name.as_deref() {
            record["client"] = client.into();
        }
        facts.undo.iter().for_each(|(key, value)| record[key] = value.clone());
        self.context.cluster.hide_token_secret(&mut record);
        record.to_string()
    }
}

/// Of a tool's own, typed arguments. Every entry of a free-form map may.
fn may_hold_secret(name: &str) -> bool {
    secrets::is_secret_name(name) || secrets::is_url(name)
}

fn left_out_of(arguments: &Arguments) -> Redactor {
    let unlogged_in =
        |name: &str, text: &str| match arguments.values.contains_key(name) && !may_hold_secret(name) {
            true => Vec::new(),
            false => secrets::unlogged_in(name, text),
        };
    let of_calls = arguments.calls.iter().map(|call| left_out_of(&call.given));
    of_calls.fold(Redactor::of(&arguments.values, &unlogged_in), Redactor::joined)
}

/// Each call is kept as it would be alone, and so a read is kept without its arguments.
fn logged_calls(run: &Arguments) -> Value {
    let calls = run.calls.iter().map(|call| match call.tool.is_gated() {
        true => json!({ "tool": call.tool.name, "arguments": logged_arguments(call.tool, &call.given) }),
        false => json!({ "tool": call.tool.name }),
    });
    calls.collect()
}

fn logged_arguments(tool: &Tool, arguments: &Arguments) -> Map<String, Value> {
    let logged = |name: &str, value: &Value| match value {
        _ if tool.is_run() && name == CALLS => logged_calls(arguments),
        _ if tool.unlogged.contains(&name) || value.to_string().len() > LONGEST_ARGUMENT => {
            secrets::length_of(value)
        }
        Value::Object(entries) => {
            entries.iter().map(|(key, entry)| (key.clone(), secrets::logged(key, entry))).collect()
        }
        // A pasted path may have a login in front, and parameters behind.
        Value::String(pasted) if name == "path" && tool.toolset == Toolset::ApiWrite => {
            let query =
                pasted.split_once('?').map(|(_, query)| format!("?{}", secrets::names_only(query, '&')));
            let path = pasted.split('?').next().unwrap_or_default();
            (secrets::shown("url", path) + &query.unwrap_or_default()).into()
        }
        _ if may_hold_secret(name) => secrets::logged(name, value),
        _ => value.clone(),
    };
    let mut all: Map<_, _> =
        arguments.values.iter().map(|(name, value)| (name.clone(), logged(name, value))).collect();
    for (name, flag) in [("confirm", &arguments.flags.confirm), ("destructive", &arguments.flags.destructive)]
    {
        let Some(flag) = flag else { continue };
        let is_short = flag.to_string().len() <= r#""false""#.len();
        all.insert(name.to_owned(), if is_short { flag.clone() } else { secrets::length_of(flag) });
    }
    all.extend(arguments.refused.clone());
    all
}
