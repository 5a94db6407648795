//! A run as its preview and its question show it.

use std::fmt::Write;

use itertools::Itertools;
use serde_json::{Value, json};

use super::survey::{Forecast, survey};
use crate::{
    config::{Tier, Toolset},
    engine::{
        call::{erasing, preview, question},
        plan::description::{self, Audience, StepDescription},
        reader::Reader,
        tool::{catalogue::Catalogue, listed::ListedCall},
    },
    error::{Error, Result},
    pve::{methods, secrets},
};

/// How many characters of a file's content are shown.
const SHOWN_CONTENT: usize = 20_000;
const RULE_FOR_UNSETTLED: &str = "A call that is planned at its turn keeps the arguments shown. It may erase only \
    what is listed for it, or what this run makes.\n";

impl Forecast<'_> {
    /// A call whose steps may still change is approved for its arguments, so those come first.
    fn steps(&self) -> Vec<StepDescription> {
        let (number, tool) = (self.call.number, self.call.tool.name);
        let mut steps = self.plan.describe(Audience::Caller);
        let as_of = if self.is_settled { "" } else { ", as things stand" };
        for step in &mut steps {
            step.summary = format!("Call {number}{as_of}: {}", step.summary);
        }
        let remark = match self.plan.blockers.first() {
            _ if self.call.tier() == Tier::Read => "only reads".to_owned(),
            _ if self.is_settled && !steps.is_empty() => return steps,
            None if self.is_settled => "has nothing to do".to_owned(),
            _ if self.known_blockers().next().is_some() => "is blocked".to_owned(),
            None => "is planned at its turn".to_owned(),
            Some(blocker) => {
                format!("is planned at its turn, and needs an earlier call to mend this: {blocker}")
            }
        };
        let mut heading = StepDescription {
            summary: format!("Call {number}: {tool} {remark}"),
            ..StepDescription::default()
        };
        if !self.is_planned {
            let named = erasing::volumes_named_in(&self.call.given.values);
            heading.erases = named.iter().map(|volid| format!("volume {volid}")).collect();
        }
        show_arguments(self.call, &mut heading);
        steps.insert(0, heading);
        steps
    }
}

fn show_arguments(call: &ListedCall, step: &mut StepDescription) {
    let takes_any_request = call.tool.toolset == Toolset::ApiWrite;
    let mut shown = Vec::new();
    for (name, value) in &call.given.values {
        match value.as_str() {
            Some(content) if call.tool.unlogged.contains(&name.as_str()) => {
                let start: String = content.chars().take(SHOWN_CONTENT).collect();
                step.input_bytes_not_shown = Some(content.len() - start.len()).filter(|rest| *rest > 0);
                step.input = Some(start);
            }
            Some(path) if name == "path" && takes_any_request => {
                shown.push(format!("path={}", masked_path(path)))
            }
            _ => shown.push(format!("{name}={}", masked(name, value, takes_any_request))),
        }
    }
    step.arguments = Some(shown).filter(|shown| !shown.is_empty());
}

/// Which method a request has is not known before it is planned, so a name counts as secret if it is so for any.
fn masked(name: &str, value: &Value, is_of_any_request: bool) -> Value {
    let is_declared = || {
        let mut rows = methods::all().iter().chain(crate::pbs::methods());
        is_of_any_request && !secrets::is_url(name) && rows.any(|row| row.is_secret_param(name))
    };
    match value {
        Value::Object(entries) if !secrets::is_secret_name(name) => {
            entries.iter().map(|(key, entry)| (key.clone(), masked(key, entry, is_of_any_request))).collect()
        }
        _ if secrets::is_secret_name(name) || is_declared() => secrets::HIDDEN.into(),
        Value::Array(items) => items.iter().map(|item| masked(name, item, is_of_any_request)).collect(),
        Value::String(text) => secrets::shown(name, text).into(),
        _ => value.clone(),
    }
}

/// A pasted path may have a login in front, and parameters behind.
fn masked_path(pasted: &str) -> String {
    let (path, query) = pasted.split_once('?').unwrap_or((pasted, ""));
    let mut params = form_urlencoded::parse(query.as_bytes())
        .map(|(name, value)| format!(" {name}={}", masked(&name, &Value::from(&*value), true)));
    format!("{}{}", json!(secrets::shown("url", path)), params.join(""))
}

/// The part of a question that lists the calls.
pub(super) fn in_words(forecasts: &[Forecast]) -> String {
    let mut text = String::new();
    for forecast in forecasts {
        text += &description::in_words(&forecast.steps(), &forecast.plan.left_out);
        let mut remarks =
            question::remarks(forecast.likely_failures(), &forecast.plan.overridden, forecast.undo.as_ref());
        if !forecast.is_planned && forecast.call.tier() > Tier::Read {
            remarks += "Whether it can be undone is not known yet.\n";
        }
        for remark in remarks.lines() {
            let _ = writeln!(text, "    {remark}");
        }
    }
    if forecasts.iter().any(|forecast| !forecast.is_settled) {
        text += RULE_FOR_UNSETTLED;
    }
    text
}

/// Adds the run's calls to a `preview` that has its tier and needs. `blockers` are those of the run as a whole.
pub(in crate::engine::call) async fn add_to_preview(
    reader: &Reader,
    catalogue: Catalogue,
    calls: &[ListedCall],
    mut preview: Value,
    blockers: Vec<Error>,
) -> Result<Value> {
    let forecasts = survey(reader, catalogue, calls, Vec::new(), true).await?;
    let mut blockers: Vec<_> = blockers.iter().map(preview::blocker_in_json).collect();
    let (mut steps, mut left_out, mut omits, mut unsettled) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut has_some_undo = false;
    for forecast in &forecasts {
        let (number, plan) = (forecast.call.number, &forecast.plan);
        let likely_failures = forecast.likely_failures().iter().map(Error::blocked);
        for blocker in forecast.known_blockers().cloned().chain(likely_failures) {
            let mut entry = preview::blocker_in_json(&blocker);
            entry["call"] = number.into();
            blockers.push(entry);
        }
        steps.extend(forecast.steps());
        left_out.extend(plan.left_out.iter().cloned());
        unsettled.extend((!forecast.is_settled).then_some(number));
        let own_omits = match &forecast.undo {
            Some(Ok(undo)) => undo.omits.clone(),
            Some(Err(reason)) => vec![reason.clone()],
            None => Vec::new(),
        };
        omits.extend(own_omits.iter().map(|omit| format!("Call {number}: {omit}")));
        has_some_undo |= forecast.call.tier() > Tier::Read && !matches!(forecast.undo, Some(Err(_)));
        for warning in forecast.reader.take_warnings() {
            reader.warn(format!("Call {number}: {warning}"));
        }
    }
    preview["blockers"] = blockers.into();
    preview["planned_at_their_turn"] = unsettled.into();
    let undo = if has_some_undo || omits.is_empty() { Ok(omits) } else { Err(omits.join(" ")) };
    Ok(preview::with_steps(reader, preview, steps, &left_out, catalogue.prepare_undo.map(|_| undo)))
}
