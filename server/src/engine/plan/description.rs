//! A plan's steps as a preview, a question and the audit log show them.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Action, Plan, Step};
use crate::pve::{Row, secrets};

/// Shown for a digest that is not known until the steps before it are done.
const DIGEST_READ_LATER: &str = "(read just before this step)";

/// Who reads a description, which decides what is masked in it.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Audience {
    /// A model or a person.
    Caller,
    AuditLog,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::engine) struct StepDescription {
    pub summary: String,
    /// For a step that does not simply take its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_reads: bool,
    /// How often it may be repeated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    #[serde(flatten)]
    pub request: Option<Request>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_bytes_not_shown: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branches: Option<Vec<Vec<StepDescription>>>,
    /// How many branches were cut to fit the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guests: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub erases: Vec<String>,
    /// For each config key `{old, new}`, or stars for a secret.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub changes: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::engine) struct Request {
    /// The backup server that it goes to, unless it goes to the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    pub method: String,
    pub path: String,
    /// A name that is sent several times has an array.
    pub params: Map<String, Value>,
}

impl Plan {
    /// The steps that change something or can stop the plan, in words and exactly.
    pub(in crate::engine) fn describe(&self, audience: Audience) -> Vec<StepDescription> {
        describe_all(&self.steps, audience)
    }
}

fn describe_all(steps: &[Step], audience: Audience) -> Vec<StepDescription> {
    steps.iter().filter(|step| !step.is_observation()).map(|step| step.describe(audience)).collect()
}

impl Step {
    fn describe(&self, audience: Audience) -> StepDescription {
        let masked = |name: &str, value: &Value| match (audience, value) {
            (Audience::AuditLog, _) => secrets::logged(name, value),
            (Audience::Caller, Value::String(text)) => secrets::shown(name, text).into(),
            (Audience::Caller, _) => value.clone(),
        };
        let changes = self.edits.iter().map(|edit| {
            let change = match self.is_secret(&edit.key) {
                true => secrets::HIDDEN.into(),
                false => json!({ "old": masked(&edit.key, &edit.old), "new": masked(&edit.key, &edit.new) }),
            };
            (edit.key.clone(), change)
        });
        let mut description = StepDescription {
            summary: self.words.clone(),
            when: self.flow.when(),
            only_reads: self.only_reads(),
            retries: self.flow.retry.as_ref().map(|retry| retry.times),
            guests: self.touches.iter().map(|target| json!(target)).collect(),
            erases: self.erases.clone(),
            changes: changes.collect(),
            ..StepDescription::default()
        };
        match &self.action {
            Action::Write { method, endpoint, .. } => {
                let mut params = Map::new();
                for (name, value) in endpoint.params() {
                    let value = match self.is_secret(name) {
                        true => secrets::HIDDEN.into(),
                        false => masked(name, &value.as_str().into()),
                    };
                    match params.get_mut(name) {
                        None => drop(params.insert(name.clone(), value)),
                        Some(Value::Array(values)) => values.push(value),
                        Some(first) => *first = json!([first, value]),
                    }
                }
                params.extend(self.fresh_digest.iter().map(|_| ("digest".into(), DIGEST_READ_LATER.into())));
                description.request = Some(Request {
                    target: endpoint.backup_server().map(ToString::to_string),
                    method: method.to_string(),
                    path: endpoint.to_string(),
                    params,
                });
            }
            Action::Group { branches, .. } => {
                description.branches =
                    Some(branches.iter().map(|steps| describe_all(steps, audience)).collect());
            }
            Action::Command(command) => command.describe(&mut description, audience),
            Action::Console(session) => {
                let endpoint = session.proxy_request();
                let params =
                    endpoint.params().iter().map(|(name, value)| (name.clone(), json!(value))).collect();
                description.request =
                    Some(Request { target: None, method: "POST".into(), path: endpoint.to_string(), params });
                description.arguments = Some(session.keys.written().to_vec()).filter(|keys| !keys.is_empty());
            }
            Action::FileRestore(restore) => restore.describe(&mut description),
            Action::OnNode(work) => work.describe(&mut description),
            Action::Observe(_) | Action::Check(_) => {}
        }
        description
    }

    fn is_secret(&self, param: &str) -> bool {
        let Some(write) = &self.write else { return false };
        // Of a URL, only the login is secret.
        secrets::is_secret_name(param)
            || (!secrets::is_url(param) && write.request.method.is_secret_param(param))
    }
}

/// The `steps` and `left_out` of a preview, as an approval question words them.
pub(crate) fn plan_in_words(steps: &Value, left_out: &[Value]) -> String {
    in_words(&Vec::deserialize(steps).unwrap_or_default(), left_out)
}

pub(in crate::engine) fn in_words(steps: &[StepDescription], left_out: &[Value]) -> String {
    let mut text = String::new();
    write_steps(&mut text, steps, 0);
    for guests in left_out {
        let _ = writeln!(text, "Left out, {}: {}", guests["vmids"], visible(guests.text("reason")));
    }
    text
}

fn write_steps(text: &mut String, steps: &[StepDescription], depth: usize) {
    let indent = "  ".repeat(depth);
    for step in steps {
        let _ = writeln!(text, "{indent}- {}", visible(&step.summary));
        for line in step.details() {
            let _ = writeln!(text, "{indent}    {}", visible(&line));
        }
        step.branches.iter().flatten().for_each(|branch| write_steps(text, branch, depth + 1));
    }
}

impl StepDescription {
    fn details(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.when.iter().map(|when| format!("runs {when}")).collect();
        lines.extend(self.erases.iter().map(|thing| format!("ERASES {thing}")));
        lines.extend(
            self.request
                .iter()
                .map(|Request { method, path, params, .. }| format!("{method} {path} {}", json!(params))),
        );
        let labelled = [
            ("on backup server", json!(self.request.as_ref().and_then(|request| request.target.as_ref()))),
            ("via", json!(self.via)),
            ("arguments", json!(self.arguments)),
            ("timeout", json!(self.timeout)),
            ("retries", json!(self.retries)),
            ("input", json!(self.input)),
            ("further bytes of input, NOT SHOWN", json!(self.input_bytes_not_shown)),
            ("omitted", json!(self.omitted)),
            ("guests", json!(Some(&self.guests).filter(|guests| !guests.is_empty()))),
        ];
        let present = labelled.iter().filter(|(_, value)| !value.is_null());
        lines.extend(present.map(|(label, value)| format!("{label}: {value}")));
        lines.extend(self.changes.iter().map(|(key, change)| match change.get("new") {
            Some(new) => format!("{key}: {} -> {new}", change["old"]),
            None => format!("{key}: {change}"),
        }));
        lines
    }
}

/// The model writes some of this text, and must not be able to forge or hide a line of the question.
pub(in crate::engine) fn visible(line: &str) -> String {
    let shown =
        |c: char| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().to_string() };
    line.chars().map(shown).collect()
}
