//! Comparing what a step did with what its file says.

use fake_pve::{EffectKind, Fault, Request};
use serde_json::{Value, json};

use super::{
    file::Step,
    pattern::{MORE, first_unpaired, mismatch},
    request::RequestPattern,
};
use crate::Outcome;

pub(super) struct Observed<'a> {
    pub outcome: &'a Outcome,
    pub state: &'a Value,
    pub unfired: Vec<Fault>,
    /// What `$task` stands for.
    pub task: &'a str,
    pub secrets: Vec<String>,
    pub has_schema: bool,
}

/// The key of a step whose expectation, written or implied, was not met.
pub(super) struct Unmet {
    pub key: &'static str,
    pub problem: String,
}

impl Unmet {
    pub(super) fn new(key: &'static str, problem: impl std::fmt::Display) -> Self {
        Self { key, problem: format!("{problem:#}") }
    }
}

/// Fails the step at `key` if there is a problem.
fn unless(key: &'static str, problem: Option<impl std::fmt::Display>) -> Result<(), Unmet> {
    problem.map_or(Ok(()), |problem| Err(Unmet::new(key, problem)))
}

pub(super) fn check(step: &Step, seen: &Observed) -> Result<(), Unmet> {
    check_acceptance(step, seen)?;
    check_code(step, seen.outcome)?;
    check_requests(step, seen)?;
    check_effects(step, seen)?;
    check_reply(step, seen)
}

/// Whether Proxmox could have taken these requests at all.
fn check_acceptance(step: &Step, seen: &Observed) -> Result<(), Unmet> {
    let requests = &seen.outcome.journal.requests;
    let unserved = requests.iter().find(|request| request.route.is_none());
    unless("call", unserved.map(|request| format!("the emulator has no route for {request}")))?;
    let refusal = requests.iter().find_map(|request| Some((request, request.schema_refusal.as_ref()?)));
    match (refusal, step.schema_refuses && seen.has_schema) {
        (Some((request, why)), false) => {
            Err(Unmet::new("call", format!("Proxmox's schema refuses {request}: {why}")))
        }
        (None, true) => Err(Unmet::new("schema_refuses", "the schema accepts every request")),
        _ => Ok(()),
    }
}

fn check_code(step: &Step, outcome: &Outcome) -> Result<(), Unmet> {
    let key = if step.refused.is_some() { "refused" } else { "error" };
    let (expected, code) = (step.refused.as_deref().or(step.error.as_deref()), outcome.code());
    let [wanted, got] = [expected, code].map(|code| code.unwrap_or("success"));
    unless(key, (expected != code).then(|| format!("expected {wanted}, got {got}")))?;
    unless(
        key,
        (step.refused.is_some() && !outcome.journal.is_empty()).then_some("the call reached the emulator"),
    )
}

fn check_requests(step: &Step, seen: &Observed) -> Result<(), Unmet> {
    let matches = |pattern: &RequestPattern, request: &&Request| pattern.matches(request, seen.task);
    let (reads, writes): (Vec<_>, Vec<_>) =
        seen.outcome.journal.requests.iter().partition(|r| r.method == "GET");
    let unsent = if step.any_order {
        first_unpaired(&step.sends, &writes, matches)
    } else {
        let is_sent = |(index, pattern): &(usize, &RequestPattern)| {
            writes.get(*index).is_some_and(|write| matches(pattern, write))
        };
        step.sends.iter().enumerate().find(|numbered| !is_sent(numbered)).map(|(_, pattern)| pattern)
    };
    unless("sends", unsent.map(|pattern| format!("not sent, or not in this place: {pattern}")))?;
    let (expected, sent) = (step.sends.len(), writes.len());
    unless("sends", (expected != sent).then(|| format!("expected {expected} writes, got {sent}")))?;
    unless(
        "reads",
        first_unpaired(&step.reads, &reads, matches).map(|pattern| format!("not sent: {pattern}")),
    )?;
    let count = seen.outcome.journal.requests.len();
    unless("requests", step.requests.filter(|n| *n != count).map(|n| format!("expected {n}, got {count}")))?;
    unless("max_requests", step.max_requests.filter(|n| *n < count).map(|n| format!("{count} is over {n}")))?;
    unless("faults", seen.unfired.first().map(|fault| format!("never fired: {fault}")))
}

fn check_effects(step: &Step, seen: &Observed) -> Result<(), Unmet> {
    let journal = &seen.outcome.journal;
    // A volume is lost once for each guest that used it.
    let lost: std::collections::BTreeSet<_> = journal.lost().map(ToString::to_string).collect();
    let mut pattern = step.lost.clone();
    if pattern.last().is_none_or(|last| last != MORE) {
        let (expected, count) = (pattern.len(), lost.len());
        unless("lost", (expected != count).then(|| format!("expected {expected} losses, got {lost:?}")))?;
        pattern.push(MORE.to_owned());
    }
    unless("lost", mismatch(&json!(pattern), Some(&json!(lost)), "lost"))?;

    let accesses = journal.effects.iter().filter(|effect| effect.kind == EffectKind::GuestAccessed);
    let entered: std::collections::BTreeSet<_> = accesses.filter_map(|effect| effect.vmid).collect();
    let expected = step.enters.iter().copied().collect();
    unless("enters", (entered != expected).then(|| format!("expected {expected:?}, got {entered:?}")))?;
    unless("state", step.state.as_ref().and_then(|pattern| mismatch(pattern, Some(seen.state), "state")))
}

fn check_reply(step: &Step, seen: &Observed) -> Result<(), Unmet> {
    let outcome = seen.outcome;
    let is_leaked = seen.secrets.iter().any(|secret| outcome.says(secret));
    unless("call", is_leaked.then_some("the reply holds the token's secret"))?;
    unless(
        "result",
        step.result.as_ref().and_then(|pattern| mismatch(pattern, Some(&outcome.body), "result")),
    )?;
    unless(
        "says",
        step.says.iter().find(|text| !outcome.says(text)).map(|text| format!("the reply lacks {text:?}")),
    )?;
    let unwanted = step.never_says.iter().find(|text| outcome.says(text));
    unless("never_says", unwanted.map(|text| format!("the reply holds {text:?}")))
}
