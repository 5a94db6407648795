//! Whether the cluster's health has got worse.

use std::collections::{BTreeMap, BTreeSet};

use crate::tools::{
    common::{joined, prelude::*},
    health::Health,
};

/// Upgrading one node after another brings this about, until the last is done.
const EXPECTED_FINDING: &str = "releases_differ";

/// One report of `proxmox_health`.
pub(super) struct Condition {
    /// The warnings and critical findings, by the id of their rule.
    findings: BTreeMap<String, Value>,
    /// The checks that ran in full.
    checked: BTreeSet<String>,
}

impl Condition {
    pub(super) async fn read(pve: &Reader) -> Result<Self> {
        let health = Health::deserialize(json!({ "timeout_seconds": 300 }));
        let report = Box::pin(health.map_err(|error| Error::input(error.to_string()))?.answer(pve)).await?;
        let findings =
            items(&report["findings"]).map(|finding| (finding.text("id").to_owned(), finding.clone()));
        let checked = items(&report["checked"]).filter_map(Value::as_str).map(str::to_owned);
        Ok(Self { findings: findings.collect(), checked: checked.collect() })
    }

    /// The blocker for a night that would begin in this condition.
    pub(super) fn critical(&self) -> Option<Error> {
        let critical = self.findings.values().filter(|finding| finding["severity"] == "critical");
        let problems = joined(critical.map(|finding| in_words(finding, subjects(finding))), " ");
        (!problems.is_empty()).then(|| {
            Error::blocked(format!(
                "A patch night does not begin while proxmox_health has a critical finding. {problems}"
            ))
            .adding("Mend that first, or upgrade with `node`.")
        })
    }

    /// What is worse than at the `start`, in words. A check that can no longer be made counts as worse.
    pub(super) fn decline_since(&self, start: &Self) -> Option<String> {
        let mut problems = Vec::new();
        for (id, finding) in self.findings.iter().filter(|(id, _)| *id != EXPECTED_FINDING) {
            let old = start.findings.get(id).unwrap_or(&Value::Null);
            let known: BTreeSet<_> = subjects(old).map(without_node).collect();
            // A list that was cut cannot show that a subject is new, so there the count decides.
            let is_whole = old.get("omitted").is_none();
            let new: Vec<_> = subjects(finding)
                .filter(|subject| is_whole && !known.contains(without_node(subject)))
                .collect();
            if !new.is_empty() || finding.integer("count") > old.integer("count") {
                problems.push(in_words(finding, new.into_iter()));
            }
        }
        let unchecked = joined(start.checked.difference(&self.checked), ", ");
        problems.extend(
            (!unchecked.is_empty()).then(|| format!("These checks no longer run in full: {unchecked}.")),
        );
        (!problems.is_empty()).then(|| format!("The cluster's health has got worse. {}", problems.join(" ")))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn subjects(finding: &Value) -> impl Iterator<Item = &str> {
    items(&finding["items"]).map(|item| item.text("subject"))
}

/// A guest that HA has left on another node is the same subject, as in `VM 100 (web) on pve1`.
fn without_node(subject: &str) -> &str {
    let is_guest = subject.split(' ').nth(1).is_some_and(|id| id.parse::<Vmid>().is_ok());
    subject.rsplit_once(" on ").filter(|_| is_guest).map_or(subject, |(guest, _)| guest)
}

fn in_words<'a>(finding: &Value, subjects: impl Iterator<Item = &'a str>) -> String {
    let about = std::iter::once(finding.text("id").to_owned()).chain(subjects.map(str::to_owned));
    format!("{} ({}).", finding.text("problem"), joined(about, "; "))
}
