//! The steps for one guest, and what counts as the failure of each.

use std::time::Duration;

use super::{UpdateGuests, report::Report};
use crate::{
    engine::{
        Output,
        guest::{Argv, Finished, GuestCommand, Input, Route},
    },
    error::Kind,
    ids::SnapshotName,
    tools::{
        common::prelude::*,
        guest::{Exec, command_line},
        snapshots,
    },
};

// The places of the steps that every update has. Those that an argument asks for follow.
pub(super) const SURVEY: usize = 0;
pub(super) const SNAPSHOT: usize = 1;
pub(super) const START: usize = 2;
pub(super) const RESULT: usize = 3;

const SURVEY_SCRIPT: &str = concat!(include_str!("scripts/common.sh"), include_str!("scripts/survey.sh"));
const START_SCRIPT: &str = concat!(
    include_str!("scripts/common.sh"),
    "upgrade='\n",
    include_str!("scripts/upgrade.sh"),
    "'\n",
    include_str!("scripts/start.sh")
);
const RESULT_SCRIPT: &str = concat!(include_str!("scripts/common.sh"), include_str!("scripts/result.sh"));

/// In seconds. It includes the refresh of the package lists.
const SURVEY_TIMEOUT: u64 = 900;
const START_TIMEOUT: u64 = 60;
const CHECK_TIMEOUT: u64 = 300;
/// With their pauses, these take about three minutes. An upgrade can restart the network or the guest agent.
const RECONNECTIONS: u32 = 12;
/// Enough for lists of about 50,000 packages.
const LONGEST_OUTPUT: usize = 8 << 20;
const LONGEST_CAUSE: usize = 400;
const PENDING: &str = "upgrades are pending";

pub(super) fn of_guest(args: &UpdateGuests, route: &Route, snapshot: &SnapshotName, run: i64) -> Vec<Step> {
    let (guest, kind) = (&route.guest, route.guest.kind.api_name());
    let script = |text: &'static str, arguments: &[&str], seconds: u64, order: &str| {
        let command = GuestCommand {
            route: route.clone(),
            argv: Argv::script(text, arguments.iter().map(|argument| argument.to_string())),
            input: Input::Content(Vec::new()),
            timeout: Duration::from_secs(seconds),
            keep: Some(LONGEST_OUTPUT),
        };
        Step::command(command, format!("In {guest}, {order}")).requires_tool(Exec::NAME)
    };
    let survey =
        script(SURVEY_SCRIPT, &[kind], SURVEY_TIMEOUT, "refresh the package lists and see what is pending");
    if args.dry_run {
        return vec![survey.judged_by(|output, _| report_of(output).map(drop))];
    }
    let (run, settle) = (run.to_string(), args.settle.to_string());
    let has_snapshot = |earlier: &[Output]| earlier[SNAPSHOT].succeeded();
    let mut steps = vec![
        survey.judged_by(|output, _| refuse_a_new_release(&report_of(output)?)),
        snapshots::take(guest, snapshot, Some("Before proxmox_update_guests upgraded the packages"), false)
            .needing_task()
            .only_if(PENDING, |earlier| {
                Report::of(&earlier[SURVEY]).is_some_and(|report| !report.pending().is_empty())
            }),
        // If its reply is lost, the next step finds out whether it began.
        script(START_SCRIPT, &[&run], START_TIMEOUT, "start the upgrade of all packages")
            .judged_by(|output, _| succeeded(output).map(drop))
            .may_fail()
            .only_if(PENDING, has_snapshot),
        script(
            RESULT_SCRIPT,
            &[&run, &settle, kind],
            args.timeout + args.settle,
            "wait for the upgrade, and check that no service has newly failed",
        )
        .judged_by(judge_result)
        .retried(RECONNECTIONS, |output, earlier| {
            may_have_started(earlier) && has_lost_its_connection(output)
        })
        .only_if(PENDING, has_snapshot),
    ];
    if let Some(line) = &args.check {
        let command = command_line(route.clone(), line.clone(), CHECK_TIMEOUT);
        let step = Step::command(command, format!("In {guest}, run the check")).requires_tool(Exec::NAME);
        steps.push(step.judged_by(|output, _| judge_check(output)).only_if(PENDING, has_snapshot));
    }
    if args.rollback {
        let step = snapshots::roll_back(guest, snapshot, true).needing_task().after_failure();
        steps.push(step.only_if("the upgrade may have changed the guest", may_have_changed));
    }
    if !args.keep_snapshot {
        // A guest that has passed is not rolled back because its snapshot could not be deleted.
        let step = snapshots::delete(guest, snapshot, false).needing_task().may_fail();
        steps.push(step.only_if("the guest was upgraded and has passed", has_snapshot));
    }
    steps
}

fn may_have_started(outputs: &[Output]) -> bool {
    let Some(start) = outputs.get(START).filter(|start| start.ran) else { return false };
    match (&start.finished, &start.error) {
        (Some(finished), _) => finished.exit_code == 0 || was_killed(finished),
        (None, error) => error.as_ref().is_some_and(|error| {
            !matches!(
                error.kind,
                Kind::SshConnect | Kind::SshExec | Kind::Unreachable | Kind::Http(400..=499)
            )
        }),
    }
}

/// A rollback erases what the guest has written meanwhile, which is not worth it after a download that failed.
pub(super) fn may_have_changed(outputs: &[Output]) -> bool {
    let report = |place: usize| outputs.get(place).and_then(Report::of);
    let (Some(before), Some(after)) = (report(SURVEY), report(RESULT)) else {
        return may_have_started(outputs);
    };
    match after.part("result") {
        "busy" => false,
        "0" | "lost" => true,
        _ => !after.has_packages_of(&before) || !after.services_failed_since(&before).is_empty(),
    }
}

fn has_lost_its_connection(output: &Output) -> bool {
    match &output.finished {
        Some(finished) => was_killed(finished),
        None => output.error.as_ref().is_some_and(|error| error.kind != Kind::SshTimeout),
    }
}

/// A shell reports a signal as 128 and its number.
fn was_killed(finished: &Finished) -> bool {
    finished.exit_code > 128
}

fn succeeded(output: &Output) -> Result<&Finished> {
    let finished = output.finished.as_ref().ok_or_else(|| Error::new(Kind::Internal, "No command ran."))?;
    match finished.exit_code {
        0 => Ok(finished),
        code => Err(Error::blocked(format!(
            "Exit code {code}: {}",
            finished.stderr.excerpt(LONGEST_CAUSE).text.trim()
        ))),
    }
}

fn report_of(output: &Output) -> Result<Report> {
    let complaints = succeeded(output)?.stderr.excerpt(LONGEST_OUTPUT).text;
    // Before version 2.1.16, apt only warns of a repository that it cannot reach.
    if let Some(line) = complaints.lines().find(|line| line.starts_with("W: Failed to fetch")) {
        return Err(Error::blocked(format!("apt could not tell which upgrades are pending. {line}")));
    }
    Report::of(output).ok_or_else(|| {
        Error::new(Kind::BadReply, format!("The guest printed more than {LONGEST_OUTPUT} bytes."))
    })
}

/// Sources that name `stable` instead of a release lead to the next one by surprise.
fn refuse_a_new_release(report: &Report) -> Result<()> {
    let pending = report.pending();
    match pending.iter().find(|change| change.marks_a_new_release()) {
        None => Ok(()),
        Some(change) => Err(Error::blocked(format!(
            "The upgrade would take {} to {}, a new major release. Follow the distribution's guide for that.",
            change.package,
            change.to.unwrap_or_default()
        ))),
    }
}

fn judge_result(output: &Output, earlier: &[Output]) -> Result<()> {
    let (before, after) = (report_of(&earlier[SURVEY])?, report_of(output)?);
    let problem = match (after.part("result"), &earlier[START].error) {
        ("0", _) => None,
        // With this code, zypper asks for a reboot.
        ("102", _) if after.manager() == Some("zypper") => None,
        ("busy", _) => Some("Another upgrade was running in the guest, so none was started.".to_owned()),
        ("absent", Some(error)) => Some(format!("The upgrade did not start. {error}")),
        ("absent", None) => Some("The guest has no record of the upgrade. It may have restarted.".to_owned()),
        ("lost", _) => Some("The upgrade was killed before it ended.".to_owned()),
        (code, _) => Some(format!("The upgrade failed with exit code {code:.20}.")),
    };
    let failed = after.services_failed_since(&before);
    match problem {
        Some(problem) => Err(Error::blocked(problem)),
        None if failed.is_empty() => Ok(()),
        None => Err(Error::blocked(format!(
            "After the upgrade, these services have failed: {}.",
            failed.join(", ")
        ))),
    }
}

fn judge_check(output: &Output) -> Result<()> {
    match output.finished.as_ref().map(|finished| finished.exit_code) {
        Some(0) => Ok(()),
        code => {
            Err(Error::blocked(format!("After the upgrade, `check` ended with exit code {}.", json!(code))))
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_upgrade_fits_between_single_quotes() {
        assert!(!include_str!("scripts/upgrade.sh").contains('\''));
    }
}
