//! What the tables lack and why, which becomes the reply's `not_read`.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use parking_lot::Mutex;

use super::{schema::Table, source::name_of_cluster};
use crate::tools::common::prelude::*;

pub(super) const ALL_ROWS: &str = "all rows";

const MOST_REASONS: usize = 12;
const MOST_SUBJECTS: usize = 20;
const LONGEST_REASON: usize = 500;

/// What is missing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Guest(Vmid),
    Other(String),
}

impl From<&str> for Subject {
    fn from(words: &str) -> Self {
        Self::Other(words.to_owned())
    }
}

#[derive(Default)]
struct Gap {
    tables: BTreeSet<&'static str>,
    subjects: BTreeSet<Subject>,
}

/// By cluster and reason, so that a thousand guests of a dead node are one entry.
#[derive(Default)]
pub(super) struct Gaps(Mutex<BTreeMap<(String, String), Gap>>);

impl Gaps {
    pub(super) fn note(&self, pve: &Reader, table: &Table, subject: Subject, reason: &str) {
        let mut reason: String = reason.chars().take(LONGEST_REASON).collect();
        if let Subject::Guest(vmid) = subject {
            for mark in [' ', '/'] {
                reason = reason.replace(&format!("{mark}{vmid}"), &format!("{mark}<vmid>"));
            }
        }
        let mut gaps = self.0.lock();
        let gap = gaps.entry((name_of_cluster(pve), reason)).or_default();
        gap.tables.insert(table.name);
        gap.subjects.insert(subject);
    }

    /// The largest first. Each is `{tables, missing, reason}`.
    pub(super) fn listed(self, names_clusters: bool) -> Vec<Value> {
        let gaps = self.0.into_inner().into_iter();
        let mut gaps: Vec<_> = gaps.sorted_by_key(|(_, gap)| std::cmp::Reverse(gap.subjects.len())).collect();
        let mut others: BTreeMap<String, Gap> = BTreeMap::new();
        for ((cluster, _), gap) in gaps.split_off(gaps.len().min(MOST_REASONS)) {
            let other = others.entry(cluster).or_default();
            other.tables.extend(gap.tables);
            other.subjects.extend(gap.subjects);
        }
        let reason = "There are further reasons. A statement on fewer tables or guests gives each.";
        gaps.extend(others.into_iter().map(|(cluster, gap)| ((cluster, reason.to_owned()), gap)));
        let entry = |((cluster, reason), gap): ((String, String), Gap)| {
            let mut entry =
                json!({ "tables": gap.tables, "missing": in_words(&gap.subjects), "reason": reason });
            if names_clusters {
                entry["cluster"] = cluster.into();
            }
            entry
        };
        gaps.into_iter().map(entry).collect()
    }
}

/// "guest 104, 105, node pve3"
fn in_words(subjects: &BTreeSet<Subject>) -> String {
    let mut words = subjects.iter().take(MOST_SUBJECTS).enumerate().map(|(index, subject)| match subject {
        Subject::Guest(vmid) if index == 0 => format!("guest {vmid}"),
        Subject::Guest(vmid) => vmid.to_string(),
        Subject::Other(words) => words.clone(),
    });
    match subjects.len().saturating_sub(MOST_SUBJECTS) {
        0 => words.join(", "),
        more => format!("{} and {more} more", words.join(", ")),
    }
}
