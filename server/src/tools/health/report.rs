//! The answer: what the rules found, and what they could not see.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    check::{Check, Scope},
    need::Need,
    read::Facts,
    rules::{Found, Rule, Severity},
    survey::Gap,
};
use crate::{
    engine::ProtectedGuests,
    tools::common::{counted, prelude::*},
};

/// Subjects shown for one finding, unless the caller wants the whole result. More would bury the other findings.
const MOST_SHOWN: usize = 20;
const LONGEST_TEXT: usize = 500;
/// An answer about one guest or node stays short enough to ask for several.
const LONGEST_IN_DEPTH: usize = 4700;

pub(super) struct Report<'a> {
    pve: &'a Reader,
    /// Those that this call runs.
    checks: BTreeSet<Check>,
    /// How many subjects of one finding can be shown.
    most_shown: usize,
    findings: Vec<Finding>,
    /// For each rule, the count of the subjects that the operator has silenced.
    ignored: Vec<Value>,
    details: Value,
    /// The checks that are incomplete: by reason, then by subject.
    gaps: BTreeMap<String, BTreeMap<String, BTreeSet<Check>>>,
}

/// All subjects that one rule has found.
struct Finding {
    rule: &'static Rule,
    items: Vec<Value>,
    count: usize,
}

impl<'a> Report<'a> {
    pub(super) fn new(pve: &'a Reader, rules: &[&Rule], gaps: &[Gap]) -> Self {
        let mut report = Self {
            pve,
            checks: rules.iter().map(|rule| rule.check).collect(),
            most_shown: if pve.wants_everything() { usize::MAX } else { MOST_SHOWN },
            findings: Vec::new(),
            ignored: Vec::new(),
            details: Value::Null,
            gaps: BTreeMap::new(),
        };
        let mut checks_by_need: BTreeMap<Need, BTreeSet<Check>> = BTreeMap::new();
        for rule in rules {
            for need in Need::with_foundations(rule.needs) {
                checks_by_need.entry(need).or_default().insert(rule.check);
            }
        }
        for gap in gaps {
            if let Some(checks) = checks_by_need.get(&gap.need) {
                report.missed(checks.iter().copied(), &gap.subject, &gap.reason);
            }
        }
        report
    }

    fn missed(&mut self, checks: impl IntoIterator<Item = Check>, subject: &str, reason: &str) {
        let by_subject = self.gaps.entry(shortened(reason, LONGEST_TEXT)).or_default();
        by_subject.entry(subject.to_owned()).or_default().extend(checks);
    }

    /// Runs the rule.
    pub(super) fn add(&mut self, rule: &'static Rule, facts: &Facts, protected: &ProtectedGuests) {
        let pve = self.pve;
        let silenced = pve.ignored_findings().iter().filter(|entry| entry.rule == rule.id);
        let mut found = Found::new(silenced.cloned().collect(), self.most_shown);
        (rule.run)(facts, &mut found);
        for (subject, reason) in &found.unknown {
            self.missed([rule.check], subject, reason);
        }
        if found.ignored > 0 {
            self.ignored.push(json!({ "id": rule.id, "count": found.ignored }));
        }
        let items = found.items.into_iter().map(|item| {
            let fix = item.fix.map_or(Value::Null, |fix| fix.render(pve, &facts.rights, protected));
            merged(
                json!({ "subject": item.subject, "evidence": shortened(&item.evidence, LONGEST_TEXT) }),
                fix,
            )
        });
        if found.count > 0 {
            self.findings.push(Finding { rule, items: items.collect(), count: found.count });
        }
    }

    /// No rule reads the journal, but a report that should show it is incomplete without it.
    pub(super) fn add_details(&mut self, details: Value, gaps: &[Gap]) {
        self.details = details;
        self.checks.insert(Check::Journal);
        for gap in gaps.iter().filter(|gap| gap.need == Need::Journal) {
            self.missed([Check::Journal], &gap.subject, &gap.reason);
        }
    }

    pub(super) fn render(mut self, facts: &Facts) -> Value {
        self.findings.sort_by_key(|Finding { rule, .. }| (rule.severity, rule.check, rule.problem));
        let having =
            |severity| self.findings.iter().filter(|finding| finding.rule.severity == severity).count();
        let critical = having(Severity::Critical);
        let warnings = having(Severity::Warning);
        let gaps = self.grouped_gaps();
        let incomplete: BTreeSet<Check> = gaps.iter().flat_map(|gap| gap.checks).copied().collect();
        let checked: Vec<_> = self.checks.difference(&incomplete).collect();
        let status = match (critical, warnings, incomplete.len()) {
            (1.., ..) => "critical",
            (_, 1.., _) => "warning",
            (.., 1..) => "incomplete",
            _ => "healthy",
        };
        let summary = format!(
            "{}, {}; {} of {} checks ran in full.",
            counted(critical, "critical finding"),
            counted(warnings, "warning"),
            checked.len(),
            self.checks.len()
        );
        let sampled: Vec<_> = facts
            .of_guests
            .extent
            .iter()
            .map(|extent| json!({ "check": Check::Guests, "extent": extent }))
            .collect();
        let subject = match &facts.scope {
            Scope::Cluster => None,
            Scope::Node(node) => Some(format!("node {node}")),
            Scope::Guest(_) => facts.only_guest().map(|row| row.label()),
        };
        self.pve.fit_within(if subject.is_some() { LONGEST_IN_DEPTH } else { usize::MAX }, |cap| {
            let shown = cap.min(self.most_shown);
            let rendered = |notices: bool| -> Vec<_> {
                let chosen =
                    self.findings.iter().filter(|one| (one.rule.severity == Severity::Notice) == notices);
                chosen.map(|finding| finding.render(shown)).collect()
            };
            let about = subject
                .as_ref()
                .map(|subject| json!({ "subject": subject, "details": self.details_within(cap) }));
            let report = json!({
                "status": status, "summary": summary, "findings": rendered(false), "notices": rendered(true),
                "ignored": self.ignored, "not_checked": not_checked(&gaps, cap, shown), "sampled": sampled,
                "checked": checked,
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
        self.details
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.as_str(), cut(value)))
            .collect()
    }

    /// Subjects that missed the same checks for the same reason are reported together.
    fn grouped_gaps(&self) -> Vec<GapGroup<'_>> {
        let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (reason, subjects) in &self.gaps {
            for (subject, checks) in subjects {
                alike.entry((checks, reason)).or_default().push(subject);
            }
        }
        alike.into_iter().map(|((checks, reason), subjects)| GapGroup { checks, subjects, reason }).collect()
    }
}

impl Finding {
    fn render(&self, shown: usize) -> Value {
        let Self { rule, items, count } = self;
        let listed = &items[..shown.min(items.len())];
        let mut finding = json!({
            "id": rule.id, "severity": rule.severity, "check": rule.check, "problem": rule.problem, "count": count,
            "items": listed, "next_step": rule.next_step,
        });
        if *count > listed.len() {
            finding["omitted"] = (count - listed.len()).into();
        }
        finding
    }
}

struct GapGroup<'a> {
    checks: &'a BTreeSet<Check>,
    subjects: Vec<&'a str>,
    reason: &'a str,
}

/// Even a very small cap shows several gaps, each with a subject.
fn not_checked(gaps: &[GapGroup], cap: usize, subjects_shown: usize) -> Vec<Value> {
    let (shown, rest) = gaps.split_at(cap.saturating_mul(5).max(1).min(gaps.len()));
    let mut rows = Vec::new();
    for gap in shown {
        let (named, others) = gap.subjects.split_at(subjects_shown.max(1).min(gap.subjects.len()));
        let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        rows.push(json!({ "checks": gap.checks, "subject": named.join(", ") + &more, "reason": gap.reason }));
    }
    if !rest.is_empty() {
        let checks: BTreeSet<_> = rest.iter().flat_map(|gap| gap.checks).collect();
        let subject = format!("{} more", rest.len());
        rows.push(
            json!({ "checks": checks, "subject": subject, "reason": "`proxmoxctl health` lists them all." }),
        );
    }
    rows
}

pub(crate) fn shortened(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
