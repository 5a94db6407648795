//! What a task's exit status and log say.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Row;
use crate::ids::Vmid;

const MOST_LINES: usize = 12;
const LONGEST_LINE: usize = 400;

/// A task that ends with warnings has done its work.
pub(crate) fn is_success(exit_status: &str) -> bool {
    exit_status == "OK" || exit_status.starts_with("WARNINGS:")
}

/// For a row of a task list, where `status` is the exit status, and is absent or `RUNNING` until the task ends.
pub(crate) fn has_failed(task: &Value) -> bool {
    let status = task.text("status");
    !status.is_empty() && !status.eq_ignore_ascii_case("running") && !is_success(status)
}

/// The guests that a backup's log reports as failed, each with the reason.
pub(crate) fn failed_backups(log: &[String]) -> BTreeMap<Vmid, String> {
    let failure = |line: &String| {
        let (vmid, reason) = line.split_once("ERROR: Backup of VM ")?.1.split_once(" failed")?;
        Some((vmid.parse().ok()?, reason.trim_start_matches([' ', '-']).to_owned()))
    };
    log.iter().filter_map(failure).collect()
}

/// The lines that explain a failure: its errors, or the end of the log when only the closing line is one.
pub(crate) fn causes(log: &[String]) -> Vec<String> {
    let is_error = |line: &&String| {
        let line = line.to_ascii_lowercase();
        let is_summary = line.starts_with("task error")
            || ["finished with errors", "info: failed at "].iter().any(|words| line.contains(words));
        !is_summary
            && ["error", "failed", "unable to", "can't", "cannot"].iter().any(|word| line.contains(word))
    };
    let errors = shortened(log.iter().filter(is_error));
    if errors.is_empty() { shortened(log.iter().skip(log.len().saturating_sub(5))) } else { errors }
}

/// The one of `causes` that adds most to the exit status.
pub(crate) fn main_cause<'a>(causes: &'a [String], exit_status: &str) -> Option<&'a String> {
    let mut errors = causes.iter().filter(|line| line.contains("ERROR") && !line.ends_with(exit_status));
    let error = errors.next()?;
    // A migration logs what is wrong with a disk as a plain line, and its error only points there.
    let pointed_to = || causes.iter().find(|line| line.contains("can't migrate local"));
    error.ends_with("check log").then(pointed_to).flatten().or(Some(error))
}

pub(crate) fn warnings(log: &[String]) -> Vec<String> {
    let marked = shortened(log.iter().filter(|line| line.contains("WARN:")));
    // A backup server counts its warnings, but does not mark them.
    if marked.is_empty() { causes(log) } else { marked }
}

/// Keeps both ends of a long run: the first error is usually the cause and the last the verdict.
fn shortened<'a>(lines: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut lines: Vec<String> = lines.map(|line| line.chars().take(LONGEST_LINE).collect()).collect();
    lines.dedup();
    if lines.len() > MOST_LINES {
        let left_out = MOST_LINES / 2..lines.len() - MOST_LINES / 2;
        let marker = format!("[{} more such lines]", left_out.len());
        lines.splice(left_out, [marker]);
    }
    lines
}
