//! How a call changes what health finds. Both reports are of the copy, so whatever the copy gets wrong is in both of
//! them, and cancels out.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use regex_lite::Regex;
use serde_json::{Map, Value, json};

use super::{outcome::without_task_ids, round};
use crate::{
    engine::{Engine, Reply},
    error::Result,
    pve::Row,
};

pub(super) async fn health(engine: &Arc<Engine>) -> Result<Reply> {
    // The round's own limit ends it sooner than this.
    round::call(engine, "proxmox_health", Map::from_iter([("timeout_seconds".to_owned(), 600.into())])).await
}

/// The new findings and the cleared ones, worst first. Adds to `notes` what could not be compared.
pub(super) fn compare(
    before: &Reply,
    after: &Reply,
    notes: &mut Vec<String>,
) -> Option<(Vec<Value>, Vec<Value>)> {
    if let Some(failure) = [before, after].into_iter().find(|reply| reply.is_error) {
        notes.push(format!("Health could not be compared: {}", failure.body.text("error")));
        return None;
    }
    let (old, new) = (findings_in(&before.body), findings_in(&after.body));
    let (old_gaps, new_gaps) = (gaps_in(&before.body), gaps_in(&after.body));
    // A finding that health can no longer see, as on a node that the call shuts down, is not cleared.
    let blinded: BTreeSet<&str> = new_gaps.difference(&old_gaps).map(|(check, ..)| *check).collect();
    let incomplete: BTreeSet<&str> = new_gaps.iter().map(|(check, ..)| *check).collect();
    if !incomplete.is_empty() {
        let checks = Vec::from_iter(incomplete).join(", ");
        notes.push(format!("These checks of health could not see all of the copy after the call: {checks}."));
    }
    let mut cleared = only_in(&old, &new);
    cleared.retain(|finding| !blinded.contains(finding.text("check")));
    Some((only_in(&new, &old), cleared))
}

fn rows<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[key].as_array().into_iter().flatten()
}

/// One for each rule and subject. A `fix` is left out, since it would be a call for the copy.
fn findings_in(report: &Value) -> Vec<Value> {
    let mut found = Vec::new();
    for finding in rows(report, "findings").chain(rows(report, "notices")) {
        found.extend(rows(finding, "items").map(|item| {
            json!({
                "id": finding["id"], "severity": finding["severity"], "check": finding["check"],
                "problem": finding["problem"], "subject": item["subject"], "evidence": item["evidence"],
            })
        }));
    }
    found
}

/// The check, subject and reason of each part that health could not see.
fn gaps_in(report: &Value) -> BTreeSet<(&str, &str, &str)> {
    let mut gaps = BTreeSet::new();
    for gap in rows(report, "not_checked") {
        let checks = rows(gap, "checks").filter_map(Value::as_str);
        gaps.extend(checks.map(|check| (check, gap.text("subject"), gap.text("reason"))));
    }
    gaps
}

/// A subject such as `VM 100 (web) on pve1` is still the same one after a call has renamed or moved the guest.
fn identity(finding: &Value) -> (&str, Cow<'_, str>) {
    static GUEST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\b(?:vm|container) (\d+)(?: \([^)]*\))? on [\w.-]+").expect("a valid literal")
    });
    (finding.text("id"), GUEST.replace_all(finding.text("subject"), "guest $1"))
}

fn only_in(these: &[Value], others: &[Value]) -> Vec<Value> {
    let known: BTreeSet<_> = others.iter().map(identity).collect();
    let mut only: Vec<Value> =
        these.iter().filter(|finding| !known.contains(&identity(finding))).cloned().collect();
    only.iter_mut().for_each(without_task_ids);
    only
}
