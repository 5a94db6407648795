//! Findings and gaps, and the answer made of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::tools::common::{counted, prelude::*};

/// Subjects shown for one finding, unless the caller wants the whole result. More would bury the other findings.
const MOST_SHOWN: usize = 20;
const LONGEST_TEXT: usize = 500;

/// In the order of their findings at one severity: causes before their effects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Quorum,
    Nodes,
    Ceph,
    Storage,
    Disks,
    RootDisk,
    Memory,
    Services,
    Ha,
    Onboot,
    Replication,
    Tasks,
    Locks,
    Backups,
    Certificates,
    Snapshots,
}

impl Check {
    const ALL: [Self; 16] = {
        use Check::*;
        [
            Quorum,
            Nodes,
            Ceph,
            Storage,
            Disks,
            RootDisk,
            Memory,
            Services,
            Ha,
            Onboot,
            Replication,
            Tasks,
            Locks,
            Backups,
            Certificates,
            Snapshots,
        ]
    };

    pub const fn critical(self, problem: &'static str, next_step: &'static str) -> Finding {
        Finding { severity: Severity::Critical, check: self, problem, next_step }
    }

    pub const fn warning(self, problem: &'static str, next_step: &'static str) -> Finding {
        Finding { severity: Severity::Warning, check: self, problem, next_step }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Critical,
    Warning,
}

/// A kind of trouble. All subjects that have it are reported together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    severity: Severity,
    check: Check,
    problem: &'static str,
    next_step: &'static str,
}

#[derive(Default)]
pub struct Report {
    /// Subject and evidence.
    findings: BTreeMap<Finding, Vec<(String, String)>>,
    /// By reason, then by subject.
    gaps: BTreeMap<String, BTreeMap<String, BTreeSet<Check>>>,
}

impl Report {
    pub fn found(&mut self, finding: Finding, subject: String, evidence: String) {
        self.findings.entry(finding).or_default().push((subject, shortened(&evidence)));
    }

    pub fn missed(&mut self, check: Check, subject: String, reason: &str) {
        self.gaps.entry(shortened(reason)).or_default().entry(subject).or_default().insert(check);
    }

    pub fn render(&self, pve: &Reader) -> Value {
        let having = |severity| self.findings.keys().filter(|finding| finding.severity == severity).count();
        let (critical, warnings) = (having(Severity::Critical), having(Severity::Warning));
        let gaps = self.gaps();
        let incomplete: BTreeSet<_> = gaps.iter().flat_map(|gap| gap.checks).collect();
        let checked: Vec<_> = Check::ALL.into_iter().filter(|check| !incomplete.contains(check)).collect();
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
            Check::ALL.len()
        );
        let most = if pve.wants_everything() { usize::MAX } else { MOST_SHOWN };
        pve.fit(|cap| {
            // A cap of a few still shows one subject a finding, and several gaps.
            let (shown, gaps_shown) = (cap.min(most), cap.saturating_mul(5).max(1));
            let mut not_checked: Vec<_> =
                gaps.iter().take(gaps_shown).map(|gap| gap.render(shown.max(1))).collect();
            if let Some(rest) = gaps.get(gaps_shown..).filter(|rest| !rest.is_empty()) {
                let checks: BTreeSet<_> = rest.iter().flat_map(|gap| gap.checks).collect();
                let subject = format!("{} more", rest.len());
                not_checked.push(json!({ "checks": checks, "subject": subject, "reason": "`proxmoxctl health` lists them all." }));
            }
            let findings: Vec<_> =
                self.findings.iter().map(|(finding, items)| finding.render(items, shown)).collect();
            json!({ "status": status, "summary": summary, "findings": findings, "not_checked": not_checked, "checked": checked })
        })
    }

    /// Subjects that lack the same checks for the same reason are one gap.
    fn gaps(&self) -> Vec<Gap<'_>> {
        let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (reason, subjects) in &self.gaps {
            subjects
                .iter()
                .for_each(|(subject, checks)| alike.entry((checks, reason)).or_default().push(subject));
        }
        alike.into_iter().map(|((checks, reason), subjects)| Gap { checks, subjects, reason }).collect()
    }
}

impl Finding {
    fn render(&self, items: &[(String, String)], shown: usize) -> Value {
        let listed = items
            .iter()
            .take(shown)
            .map(|(subject, evidence)| json!({ "subject": subject, "evidence": evidence }));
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

fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_TEXT) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
