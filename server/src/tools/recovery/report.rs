//! The reply of a restore test.

use super::{steps::Stage, test::Trial};
use crate::{
    engine::{Output, guest::Finished},
    error::Kind,
    tools::{bulk::Tally, common::prelude::*},
};

/// Of each stream of `check`, in characters.
const LONGEST_OUTPUT: usize = 1000;

pub(super) struct Report {
    done: Vec<Value>,
    failed: Vec<Value>,
    not_begun: Vec<Vmid>,
    not_begun_reason: Option<String>,
    skipped: Value,
}

impl Report {
    /// Starts with the guests for which no test was planned.
    pub(super) fn of_left_out(tally: &Tally, pve: &Reader) -> Self {
        let mut left_out = tally.reply(&[], pve);
        let mut failed = Vec::new();
        for group in left_out["failed"].as_array().into_iter().flatten() {
            let vmids = group["vmids"].as_array().into_iter().flatten();
            failed.extend(vmids.map(|vmid| {
                json!({ "vmid": vmid, "name": left_out["names"][vmid.to_string()], "stage": "plan", "reason": group["reason"] })
            }));
        }
        Self {
            done: Vec::new(),
            failed,
            not_begun: Vec::new(),
            not_begun_reason: None,
            skipped: left_out["skipped"].take(),
        }
    }

    /// `outputs` has one for each of `stages`, or none if the guest's turn never came.
    pub(super) fn add(
        &mut self,
        pve: &Reader,
        trial: &Trial,
        stages: &[Stage],
        outputs: &[Output],
        error: Option<Error>,
    ) {
        let of = |stage: Stage| {
            stages.iter().zip(outputs).filter(move |(its, _)| **its == stage).map(|(_, output)| output)
        };
        let (vmid, copy) = (trial.source.vmid, &trial.copy);
        let is_cancelled = error.as_ref().is_some_and(|error| error.kind == Kind::Cancelled);
        if outputs.is_empty() || (is_cancelled && !of(Stage::Restore).any(|output| output.ran)) {
            self.not_begun.push(vmid);
            self.not_begun_reason = error.map(|error| error.message);
            return;
        }
        let mut entry = merged(json!({ "vmid": vmid, "name": pve.seen_name(vmid) }), trial.backup.keys());
        entry["copy"] = json!({ "vmid": copy.vmid, "node": copy.node, "storage": trial.storage });
        for (key, stage) in [("restore_seconds", Stage::Restore), ("boot_seconds", Stage::Boot)] {
            if of(stage).next_back().is_some_and(Output::succeeded) {
                let seconds: f64 = of(stage).map(|output| output.took.as_secs_f64()).sum();
                entry[key] = json!((seconds * 10.0).round() / 10.0);
            }
        }
        let booted =
            of(Stage::Boot).next_back().filter(|output| output.succeeded()).map(|output| &output.data);
        if let Some(booted) = booted {
            entry["evidence"] = booted["evidence"].clone();
        }
        if let Some(finished) = of(Stage::Check).find_map(|output| output.finished.as_ref()) {
            entry["check"] = check_keys(finished);
        }
        if !trial.isolation.stripped.is_empty() {
            entry["stripped"] = json!(trial.isolation.stripped);
        }
        let Some(error) = error else {
            let is_proven = booted.is_some_and(|booted| booted.flag("is_proven"));
            entry["result"] = json!(if is_proven { "proven" } else { "started" });
            self.done.push(entry);
            return;
        };
        // An earlier step of a stage may have failed without ending the test, so only the last one counts.
        let order = [Stage::Check, Stage::Boot, Stage::Isolation, Stage::Restore, Stage::Room];
        let mut reasons = Vec::new();
        let failure = order
            .into_iter()
            .find_map(|stage| Some((stage, of(stage).rfind(|output| output.ran)?.error.as_ref()?)));
        if let Some((_, failure)) = failure {
            reasons.push(if is_cancelled {
                "The call was cancelled.".to_owned()
            } else {
                failure.message.clone()
            });
            if let Some(upid) = failure.detail("upid") {
                entry["upid"] = upid.clone();
            }
        }
        let is_gone = of(Stage::CleanUp).next_back().is_some_and(Output::succeeded);
        if let Some(obstacle) =
            of(Stage::CleanUp).rev().find_map(|output| output.error.as_ref()).filter(|_| !is_gone)
        {
            reasons.push(format!("The copy, {copy}, may still exist. {obstacle}"));
            entry["left_behind"] = json!(copy.vmid);
        }
        entry["stage"] = json!(failure.map_or(Stage::CleanUp, |(stage, _)| stage));
        entry["reason"] = json!(if reasons.is_empty() { error.message } else { reasons.join(" ") });
        self.failed.push(entry);
    }

    /// A test that has tested nothing is not `ok`, or a slip in a tag would pass every week.
    pub(super) fn reply(self, pve: &Reader) -> Value {
        let Self { done, failed, not_begun, not_begun_reason, skipped } = self;
        let proven = done.iter().filter(|entry| entry["result"] == "proven").count();
        pve.fit(|cap| {
            let mut reply = json!({
                "ok": failed.is_empty() && not_begun.is_empty() && !done.is_empty(),
                "counts": { "proven": proven, "started": done.len() - proven, "failed": failed.len() },
                "failed": &failed[..failed.len().min(cap)],
                "done": &done[..done.len().min(cap.saturating_sub(failed.len()))],
                "skipped": skipped,
            });
            if !not_begun.is_empty() {
                reply["not_begun"] = json!(not_begun);
                reply["not_begun_reason"] = json!(not_begun_reason);
            } else if done.is_empty() && failed.is_empty() {
                reply["note"] = "No guest was tested.".into();
            }
            if cap < done.len() + failed.len() {
                reply["truncated"] = "Lists are cut to fit; the counts are whole.".into();
            }
            reply
        })
    }
}

fn check_keys(finished: &Finished) -> Value {
    let [stdout, stderr] =
        [&finished.stdout, &finished.stderr].map(|stream| stream.excerpt(LONGEST_OUTPUT).text);
    json!({ "exit_code": finished.exit_code, "stdout": stdout, "stderr": stderr })
}
