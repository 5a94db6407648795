//! The lines of a node's journal that bear on a guest, or on trouble.

use crate::tools::{
    common::prelude::*,
    health::{
        report::{Check, shortened},
        survey::Survey,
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

pub(super) async fn describe(survey: &Survey<'_>, node: &str, about: Option<Vmid>) {
    let subject = format!("node {node}");
    let path = format!("/nodes/{node}");
    if !survey.rights.holds(&path, "Sys.Syslog") {
        return survey.missed(Check::Journal, subject, survey.rights.lack("/nodes", "Sys.Syslog"));
    }
    let read =
        survey.pve.answer::<Vec<Value>>(api!["nodes", node, "journal"].with("lastentries", LINES_SEARCHED));
    let Some(journal) = survey.read(Check::Journal, &subject, read).await else { return };
    // The first and the last item are cursors.
    let lines = journal.data.iter().filter_map(Value::as_str).filter(|line| !line.starts_with("s="));
    let relevant = lines.filter(|line| about.is_none_or(|vmid| names_guest(line, vmid)));
    let (troubles, others): (Vec<_>, Vec<_>) = relevant.partition(|line| {
        let line = line.to_ascii_lowercase();
        SIGNS_OF_TROUBLE.iter().any(|sign| line.contains(sign))
    });
    let shown = if troubles.is_empty() && about.is_some() { others } else { troubles };
    let newest = shown.iter().skip(shown.len().saturating_sub(LINES_SHOWN));
    survey.detail("journal", newest.map(|line| shortened(line, LONGEST_LINE)).collect());
}
