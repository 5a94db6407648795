//! Findings and gaps, and the answer made of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub(super) use super::check::Check;
use crate::tools::common::{counted, prelude::*};

/// Subjects shown for one finding, unless the caller wants the whole result. More would bury the other findings.
const MOST_SHOWN: usize = 20;
const LONGEST_TEXT: usize = 500;
/// An answer about one guest or node stays short enough to ask for several.
const LONGEST_IN_DEPTH: usize = 4700;

impl Check {
    pub(super) const fn critical(self, problem: &'static str, next_step: &'static str) -> Finding {
        Finding { severity: Severity::Critical, check: self, problem, next_step }
    }

    pub(super) const fn warning(self, problem: &'static str, next_step: &'static str) -> Finding {
        Finding { severity: Severity::Warning, check: self, problem, next_step }
    }

    /// Worth knowing, but no fault, so it leaves the status as it is.
    pub(super) const fn notice(self, problem: &'static str, next_step: &'static str) -> Finding {
        Finding { severity: Severity::Notice, check: self, problem, next_step }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Critical,
    Warning,
    Notice,
}

/// A kind of trouble. All subjects that have it are reported together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Finding {
    severity: Severity,
    check: Check,
    problem: &'static str,
    next_step: &'static str,
}

struct Item {
    subject: String,
    evidence: String,
    /// The keys that offer a fix; null if there is none.
    fix: Value,
}

#[derive(Default)]
pub(super) struct Report {
    /// Those that this call runs.
    checks: Vec<Check>,
    /// How many subjects of one finding can be shown.
    most_shown: usize,
    findings: BTreeMap<Finding, Vec<Item>>,
    /// Facts about the one guest or node that the call is about.
    details: BTreeMap<&'static str, Value>,
    /// By reason, then by subject.
    gaps: BTreeMap<String, BTreeMap<String, BTreeSet<Check>>>,
    /// How far each check got that looks at only some guests.
    samples: BTreeMap<Check, String>,
}

impl Report {
    pub(super) fn new(pve: &Reader, checks: Vec<Check>) -> Self {
        Self {
            checks,
            most_shown: if pve.wants_everything() { usize::MAX } else { MOST_SHOWN },
            ..Self::default()
        }
    }

    /// `fix` is called only for an item that can be shown, as there may be thousands that cannot.
    pub(super) fn found(
        &mut self,
        finding: Finding,
        subject: String,
        evidence: &str,
        fix: impl FnOnce() -> Value,
    ) {
        let items = self.findings.entry(finding).or_default();
        let fix = if items.len() < self.most_shown { fix() } else { Value::Null };
        items.push(Item { subject, evidence: shortened(evidence, LONGEST_TEXT), fix });
    }

    pub(super) fn missed(&mut self, check: Check, subject: String, reason: &str) {
        if self.checks.contains(&check) {
            self.gaps
                .entry(shortened(reason, LONGEST_TEXT))
                .or_default()
                .entry(subject)
                .or_default()
                .insert(check);
        }
    }

    pub(super) fn detail(&mut self, key: &'static str, value: Value) {
        self.details.insert(key, value);
    }

    pub(super) fn sampled(&mut self, check: Check, extent: String) {
        self.samples.insert(check, extent);
    }

    /// `subject` names the one guest or node that the call is about.
    pub(super) fn render(&self, pve: &Reader, subject: Option<&str>) -> Value {
        let having = |severity| self.findings.keys().filter(|finding| finding.severity == severity).count();
        let critical = having(Severity::Critical);
        let warnings = having(Severity::Warning);
        let gaps = self.gaps();
        let incomplete: BTreeSet<_> = gaps.iter().flat_map(|gap| gap.checks).collect();
        let (sampled, checked): (Vec<_>, Vec<_>) = self
            .checks
            .iter()
            .copied()
            .filter(|check| !incomplete.contains(check))
            .partition(|check| self.samples.contains_key(check));
        let on_samples =
            if sampled.is_empty() { String::new() } else { format!(", and {} on a sample", sampled.len()) };
        let samples: Vec<_> =
            self.samples.iter().map(|(check, extent)| json!({ "check": check, "extent": extent })).collect();
        let status = match (critical, warnings, incomplete.len()) {
            (1.., ..) => "critical",
            (_, 1.., _) => "warning",
            (.., 1..) => "incomplete",
            _ => "healthy",
        };
        let summary = format!(
            "{}, {}; {} of {} checks ran in full{on_samples}.",
            counted(critical, "critical finding"),
            counted(warnings, "warning"),
            checked.len(),
            self.checks.len()
        );
        pve.fit_within(subject.map_or(usize::MAX, |_| LONGEST_IN_DEPTH), |cap| {
            // Even a very small cap shows one subject for each finding, and several gaps.
            let shown = cap.min(self.most_shown);
let gaps_shown = cap.saturating_mul(5).max(1);
            let mut not_checked: Vec<_> =
                gaps.iter().take(gaps_shown).map(|gap| gap.render(shown.max(1))).collect();
            if let Some(rest) = gaps.get(gaps_shown..).filter(|rest| !rest.is_empty()) {
                let checks: BTreeSet<_> = rest.iter().flat_map(|gap| gap.checks).collect();
                let subject = format!("{} more", rest.len());
                not_checked.push(json!({ "checks": checks, "subject": subject, "reason": "`proxmoxctl health` lists them all." }));
            }
            let rendered = |notices: bool| -> Vec<_> {
                let chosen = self.findings.iter().filter(|(kind, _)| (kind.severity == Severity::Notice) == notices);
                chosen.map(|(finding, items)| finding.render(items, shown)).collect()
            };
            let about = subject.map(|subject| json!({ "subject": subject, "details": self.details_within(cap) }));
            let report = json!({
                "status": status, "summary": summary, "findings": rendered(false), "notices": rendered(true),
                "not_checked": not_checked, "sampled": samples, "checked": checked,
            });
            merged(report, json!(about))
        })
    }

    /// A list keeps its last `cap` items, and at least two: the journal's newest lines are its last.
    fn details_within(&self, cap: usize) -> Value {
        let cut = |value: &Value| match value.as_array() {
            Some(items) => items[items.len().saturating_sub(cap.max(2))..].into(),
            None => value.clone(),
        };
        self.details.iter().map(|(key, value)| (*key, cut(value))).collect::<Value>()
    }

    /// Subjects that missed the same checks for the same reason are reported together.
    fn gaps(&self) -> Vec<Gap<'_>> {
        let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (reason, subjects) in &self.gaps {
            for (subject, checks) in subjects {
                alike.entry((checks, reason)).or_default().push(subject);
            }
        }
        alike.into_iter().map(|((checks, reason), subjects)| Gap { checks, subjects, reason }).collect()
    }
}

impl Finding {
    fn render(&self, items: &[Item], shown: usize) -> Value {
        let listed = items.iter().take(shown).map(|item| {
            merged(json!({ "subject": item.subject, "evidence": item.evidence }), item.fix.clone())
        });
        let mut finding = json!({
            "severity": self.severity, "check": self.check, "problem": self.problem, "count": items.len(),
            "items": listed.collect::<Vec<_>>(), "next_step": self.next_step,
        });
        if items.len() > shown {
            finding["omitted"] = (items.len() - shown).into();
        }
        finding
    }
}

struct Gap<'a> {
    checks: &'a BTreeSet<Check>,
    subjects: Vec<&'a str>,
    reason: &'a str,
}

impl Gap<'_> {
    fn render(&self, shown: usize) -> Value {
        let (named, rest) = self.subjects.split_at(shown.min(self.subjects.len()));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        json!({ "checks": self.checks, "subject": named.join(", ") + &more, "reason": self.reason })
    }
}

pub(super) fn shortened(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
