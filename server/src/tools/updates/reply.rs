//! What became of each guest, and the way back for those that failed.

use super::{
    UpdateGuests,
    report::Report,
    steps::{self, RESULT, SNAPSHOT, SURVEY},
};
use crate::{
    engine::{GUARD_ARGUMENT, Output, ToolCall, Watched, guest::streams},
    error::Kind,
    ids::SnapshotName,
    tools::{
        bulk::{Tally, Verdict},
        common::prelude::*,
        snapshots::RollbackSnapshot,
    },
};

/// In characters, of what a failed `check` printed. [`streams`] keeps 1,000 of them for other keys.
const CHECK_OUTPUT: usize = 3000;

/// The outputs of one guest's steps, by what they did.
struct Run<'a> {
    outputs: &'a [Output],
    check: Option<&'a Output>,
    rollback: Option<&'a Output>,
    deletion: Option<&'a Output>,
}

pub(super) async fn make(
    pve: &Reader,
    args: &UpdateGuests,
    snapshot: &SnapshotName,
    guests: Vec<Guest>,
    mut tally: Tally,
    outputs: Vec<Output>,
) -> Result<Value> {
    let (mut details, mut rollbacks) = (Vec::new(), Vec::new());
    let branches: Vec<_> = outputs.into_iter().flat_map(Output::into_branches).collect();
    for (guest, (outputs, error)) in guests.iter().zip(branches) {
        let (run, before) = (Run::new(args, &outputs), outputs.get(SURVEY).and_then(Report::of));
        tally.record(guest.vmid, run.verdict(error.as_ref(), before.as_ref()));
        let Some(before) = before.filter(|report| report.manager().is_some()) else { continue };
        let mut detail = json!({ "vmid": guest.vmid, "manager": before.manager() });
        if run.has_snapshot() {
            detail = merged(detail, run.in_detail(pve, guest, snapshot, &before));
        } else {
            detail["pending"] = json!(before.pending());
            detail["reboot_reason"] = json!(before.reason_to_reboot(&[]));
        }
        if error.is_some() && steps::may_have_changed(&outputs) && !run.is_rolled_back() {
            let call = rollback_call(pve, guest, snapshot).await;
            rollbacks.extend(pve.or_warn(&format!("The state for the rollback of {guest}"), call));
        }
        if let Some(keys) = detail.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
        }
        details.push(detail);
    }
    let needing_a_reboot = details.iter().filter(|detail| detail.get("reboot_reason").is_some());
    let mut reply = tally.reply(&[], pve);
    reply["reboot_needed"] = needing_a_reboot.map(|detail| detail["vmid"].clone()).collect();
    if args.dry_run {
        reply["dry_run"] = true.into();
    }
    if let Some(first) = rollbacks.first() {
        if let Err(refusal) = pve.allows(first) {
            reply["rollback_needs"] = format!("This server would refuse it: {refusal}").into();
        }
        reply["rollback_erases"] =
            format!("Everything written to the guest since snapshot {snapshot}.").into();
        reply["rollback"] = json!(pve.addressed(rollbacks));
    }
    // When room is short, the guests that failed are the last to go.
    details.sort_by_key(|detail| detail.get("log").is_none());
    Ok(pve.fit(|cap| with_details(reply.clone(), &details, cap)))
}

/// The lists of packages are cut before the list of guests is.
fn with_details(mut reply: Value, details: &[Value], cap: usize) -> Value {
    let most_packages = cap.saturating_sub(details.len());
    let shown = details.iter().take(cap).cloned().map(|mut detail| {
        for key in ["pending", "packages"] {
            let Some(list) = detail.get_mut(key).and_then(Value::as_array_mut) else { continue };
            let count = list.len();
            list.truncate(most_packages);
            if count > most_packages {
                detail[format!("{key}_count")] = count.into();
            }
        }
        detail
    });
    reply["guests"] = shown.collect();
    if cap != usize::MAX {
        reply["truncated"] = "Lists are cut to fit; the counts are whole.".into();
    }
    reply
}

impl<'a> Run<'a> {
    fn new(args: &UpdateGuests, outputs: &'a [Output]) -> Self {
        let mut rest = outputs.iter().skip(RESULT + 1);
        let mut next_if = |is_planned: bool| if is_planned { rest.next() } else { None };
        let check = next_if(args.check.is_some());
        let rollback = next_if(args.rollback);
        let deletion = next_if(!args.keep_snapshot);
        Self { outputs, check, rollback, deletion }
    }

    fn has_snapshot(&self) -> bool {
        self.outputs.get(SNAPSHOT).is_some_and(Output::succeeded)
    }

    fn is_rolled_back(&self) -> bool {
        self.rollback.is_some_and(Output::succeeded)
    }

    fn verdict(&self, error: Option<&Error>, before: Option<&Report>) -> Verdict {
        match (error, before) {
            (Some(error), _) if self.has_snapshot() => Verdict::Failed(self.failure_in_words(error)),
            (Some(error), _) => Verdict::of_error(error),
            (None, Some(before)) if before.manager().is_none() => {
                Verdict::skipped("It has none of apt, dnf, apk, pacman and zypper.")
            }
            (None, Some(before)) if before.pending().is_empty() => Verdict::skipped("Up to date."),
            (None, _) => Verdict::Done,
        }
    }

    /// The branch's own error lists the completed steps, which say less than this.
    fn failure_in_words(&self, of_branch: &Error) -> String {
        let of_check = self.check.and_then(|check| check.error.as_ref());
        let error = match (&self.outputs[RESULT].error, of_check) {
            (Some(error), _) if error.kind == Kind::SshTimeout => {
                Error::blocked("The upgrade had not ended after `timeout`, and was left running.")
            }
            (Some(error), _) | (None, Some(error)) => error.clone(),
            (None, None) => of_branch.clone(),
        };
        let sequel = match self.rollback.and_then(|rollback| rollback.error.as_ref()) {
            Some(error) => format!("The rollback failed: {error}"),
            None if self.is_rolled_back() => "It was rolled back.".to_owned(),
            None if steps::may_have_changed(self.outputs) => "It was not rolled back.".to_owned(),
            None => "No package was changed.".to_owned(),
        };
        error.adding(sequel).message
    }

    fn in_detail(&self, pve: &Reader, guest: &Guest, snapshot: &SnapshotName, before: &Report) -> Value {
        let mut detail = json!({});
        if !self.deletion.is_some_and(Output::succeeded) {
            detail["snapshot"] = json!(snapshot);
        }
        if let Some(error) = self.deletion.and_then(|deletion| deletion.error.as_ref()) {
            pve.warn(format!("Snapshot {snapshot} of {guest} could not be deleted: {error}"));
        }
        if self.is_rolled_back() {
            detail["rolled_back"] = true.into();
        }
        let failed_check = self.check.filter(|check| check.error.is_some());
        if let Some(finished) = failed_check.and_then(|check| check.finished.as_ref()) {
            detail["check"] = streams(&finished.stdout, &finished.stderr, CHECK_OUTPUT).into();
        }
        let Some(after) = Report::of(&self.outputs[RESULT]).filter(|after| after.part("result") != "busy")
        else {
            return detail;
        };
        if !after.knows_services() {
            pve.warn(format!("{guest} has neither systemd nor OpenRC, so its services were not checked."));
        }
        let (changes, failed) = (after.changes_since(before), after.services_failed_since(before));
        detail["packages"] = json!(changes);
        if !failed.is_empty() {
            detail["failed_services"] = json!(failed);
        }
        if failed_check.is_some() || self.outputs[RESULT].error.is_some() {
            detail["log"] = after.part("log").lines().map(|line| format!("{line:.300}")).collect();
        } else if changes.is_empty() {
            pve.warn(format!(
                "In {guest}, upgrades were pending, but the package manager changed no version."
            ));
        }
        if !self.is_rolled_back() {
            detail["reboot_reason"] = json!(after.reason_to_reboot(&changes));
        }
        detail
    }
}

/// Its guard stops the call once the snapshot is another one, or the config has changed, as a later snapshot does.
async fn rollback_call(pve: &Reader, guest: &Guest, snapshot: &SnapshotName) -> Result<ToolCall> {
    let (list, config) = (guest.at(&["snapshot"]), guest.at(&["config"]));
    let (listed, settings) = tokio::try_join!(pve.get(list.clone()), pve.get(config.clone()))?;
    let guard = Watched::at(list).rows("name", [snapshot]).keys(["snaptime"]).expecting(&listed);
    let mut arguments = json!({ "vmid": guest.vmid, "snapname": snapshot, "start": true });
    arguments[GUARD_ARGUMENT] = guard.and(Watched::at(config).expecting(&settings)).to_string().into();
    Ok(ToolCall { tool: RollbackSnapshot::NAME, arguments })
}
