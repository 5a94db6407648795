//! The rules of health, as one list. A rule says what it needs to have read, and is a plain function of that.
//!
//! To add one, put it into the list of its file, give it a case in `tests/tests/proof/health/cases.toml`, and make
//! `docs/health-rules.md` anew. An id never changes, since operators name it in `PROXMOX_HEALTH_IGNORE`.

mod backup_jobs;
mod backups;
mod cluster;
mod disks;
mod failover;
mod filesystems;
mod guests;
mod ha;
mod load;
mod network;
mod nodes;
mod pbs_datastores;
mod pbs_jobs;
mod pbs_snapshots;
mod pools;
mod security;
mod services;
mod start;
mod storage;
mod tasks;
mod test_copies;
mod upgrade_guests;
mod upgrade_nodes;
mod versions;

use std::collections::BTreeSet;

use serde::Serialize;

use super::{check::Check, need::Need, read::Facts};
use crate::{
    config::IgnoredFinding,
    tools::common::{Fix, in_units, prelude::*},
};

/// What every file of rules needs.
mod prelude {
    pub(super) use super::{Found, Rule, Severity};
    pub(super) use crate::tools::{
        common::prelude::*,
        health::{check::Check, need::Need, read::Facts},
    };
}

pub(crate) struct Rule {
    pub id: &'static str,
    pub check: Check,
    pub severity: Severity,
    pub problem: &'static str,
    /// When it fires, for the manual.
    pub when: &'static str,
    pub next_step: &'static str,
    pub needs: &'static [Need],
    pub run: fn(&Facts, &mut Found),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Severity {
    Critical,
    Warning,
    /// Worth knowing, but no fault, so it leaves the status as it is.
    Notice,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Profile {
    Default,
    Security,
    Upgrade,
}

impl Profile {
    pub(crate) fn rules(self) -> impl Iterator<Item = &'static Rule> {
        let lists: &'static [&'static [Rule]] = match self {
            Self::Default => &[
                cluster::RULES,
                nodes::RULES,
                services::RULES,
                versions::RULES,
                network::RULES,
                disks::RULES,
                pools::RULES,
                storage::RULES,
                ha::RULES,
                failover::RULES,
                start::RULES,
                guests::RULES,
                test_copies::RULES,
                filesystems::RULES,
                load::RULES,
                tasks::RULES,
                backups::RULES,
                backup_jobs::RULES,
                pbs_datastores::RULES,
                pbs_jobs::RULES,
                pbs_snapshots::RULES,
            ],
            Self::Security => &[security::RULES],
            Self::Upgrade => &[upgrade_nodes::RULES, upgrade_guests::RULES],
        };
        lists.iter().copied().flatten()
    }
}

/// A rule of `proxmox_health`, as the manual describes it.
pub struct RuleSummary {
    pub id: &'static str,
    pub profile: String,
    pub check: String,
    pub severity: String,
    pub problem: &'static str,
    pub when: &'static str,
}

/// Every rule of every profile.
pub fn health_rules() -> Vec<RuleSummary> {
    let mut all = Vec::new();
    for profile in [Profile::Default, Profile::Security, Profile::Upgrade] {
        let mut rules: Vec<_> = profile.rules().collect();
        rules.sort_by_key(|rule| rule.check);
        all.extend(rules.into_iter().map(|rule| RuleSummary {
            id: rule.id,
            profile: word(profile),
            check: word(rule.check),
            severity: word(rule.severity),
            problem: rule.problem,
            when: rule.when,
        }));
    }
    all
}

/// What one rule has found.
#[derive(Default)]
pub(crate) struct Found {
    /// Only those that can be shown, as there may be thousands that cannot.
    pub items: Vec<Item>,
    pub count: usize,
    pub ignored: usize,
    /// The subjects that the rule could not judge, each with the reason.
    pub unknown: BTreeSet<(String, String)>,
    silenced: Vec<IgnoredFinding>,
    most_items: usize,
}

pub(crate) struct Item {
    pub subject: String,
    pub evidence: String,
    pub fix: Option<Fix>,
}

impl Found {
    /// `silenced` are the operator's entries for this rule.
    pub(crate) fn new(silenced: Vec<IgnoredFinding>, most_items: usize) -> Self {
        Self { silenced, most_items, ..Self::default() }
    }

    fn add(&mut self, subject: impl Into<String>, evidence: impl Into<String>) {
        self.add_with_fix(subject, evidence, None);
    }

    fn add_with_fix(
        &mut self,
        subject: impl Into<String>,
        evidence: impl Into<String>,
        fix: impl Into<Option<Fix>>,
    ) {
        let subject = subject.into();
        if self.silenced.iter().any(|entry| entry.covers(&subject)) {
            self.ignored += 1;
            return;
        }
        self.count += 1;
        if self.items.len() < self.most_items {
            self.items.push(Item { subject, evidence: evidence.into(), fix: fix.into() });
        }
    }

    fn cannot_tell(&mut self, subject: impl Into<String>, reason: impl Into<String>) {
        let subject = subject.into();
        // Only an entry with the whole subject accepts a gap. One with a guest's id must not hide a gap of many.
        if self.silenced.iter().any(|entry| entry.is_exactly(&subject)) {
            self.ignored += 1;
        } else {
            self.unknown.insert((subject, reason.into()));
        }
    }
}

/// The percentages of use from which a disk, a storage or a file system is a warning, and critical.
const NEARLY_FULL: std::ops::Range<f64> = 85.0..95.0;
const FULL: std::ops::Range<f64> = 95.0..f64::INFINITY;

/// Says how much is used and free, if the percentage that is used lies in `range`.
fn usage_within(range: &std::ops::Range<f64>, used: Option<f64>, total: Option<f64>) -> Option<String> {
    let (used, total) = used.zip(total.filter(|total| *total > 0.0))?;
    let percent = 100.0 * used / total;
    let free = in_units((total - used).max(0.0));
    range.contains(&percent).then(|| format!("{}% used, {free} of {} free", percent.floor(), in_units(total)))
}

/// "42% of 64 GiB"
pub(crate) fn share(used: f64, total: f64) -> String {
    format!("{}% of {}", (100.0 * used / total.max(1.0)).floor(), in_units(total))
}

/// Each row of each node's list, with the node's name.
fn rows_of(lists: &super::survey::ByNode<Vec<Value>>) -> impl Iterator<Item = (&str, &Value)> {
    lists.iter().flat_map(|(node, rows)| rows.iter().map(move |row| (node.as_str(), row)))
}

/// The status of each node within the scope.
fn statuses(facts: &Facts) -> impl Iterator<Item = (&str, &Value)> {
    let all = facts.of_nodes.status.iter().map(|(node, status)| (node.as_str(), status));
    all.filter(|(node, _)| facts.has_node(node))
}
