//! The lines of a node's journal that bear on a guest, or on trouble.

use crate::tools::{
    common::prelude::*,
    health::{
        need::Need,
        report::shortened,
        survey::{OFFLINE, Survey},
    },
    tasks::names_guest,
};

const LINES_SEARCHED: usize = 2000;
const LINES_SHOWN: usize = 6;
const LONGEST_LINE: usize = 220;
const SIGNS_OF_TROUBLE: [&str; 11] = [
    "error",
    "fail",
    "unable",
    "can't",
    "cannot",
    "timeout",
    "timed out",
    "out of memory",
    "oom",
    "segfault",
    "blocked for",
];

/// For a call about one guest or one node.
pub(super) async fn read(survey: &Survey<'_>) -> Option<Vec<String>> {
    let node = survey.nodes.first()?.text("node");
    let about = survey.only_guest().map(|row| row.vmid());
    let subject = format!("node {node}");
    if survey.is_offline(node) {
        survey.missed(Need::Journal, subject, OFFLINE);
        return None;
    }
    if !survey.rights.holds(&format!("/nodes/{node}"), "Sys.Syslog") {
        survey.missed(Need::Journal, subject, survey.rights.lack("/nodes", "Sys.Syslog"));
        return None;
    }
    let read =
        survey.pve.answer::<Vec<Value>>(api!["nodes", node, "journal"].with("lastentries", LINES_SEARCHED));
    let journal = survey.read(Need::Journal, &subject, read).await?;
    // The first and the last item are cursors.
    let lines = journal.data.iter().filter_map(Value::as_str).filter(|line| !line.starts_with("s="));
    let relevant = lines.filter(|line| about.is_none_or(|vmid| names_guest(line, vmid)));
    let (troubles, others): (Vec<_>, Vec<_>) = relevant.partition(|line| {
        let line = line.to_ascii_lowercase();
        SIGNS_OF_TROUBLE.iter().any(|sign| line.contains(sign))
    });
    let shown = if troubles.is_empty() && about.is_some() { others } else { troubles };
    let newest = shown.iter().skip(shown.len().saturating_sub(LINES_SHOWN));
    Some(newest.map(|line| shortened(line, LONGEST_LINE)).collect())
}
