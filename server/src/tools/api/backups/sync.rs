//! A sync with `remove-vanished` erases what its source no longer has. Whether a job has that setting is the server's
//! state, so a call that runs or edits such a job must say it again, which makes the call destructive.

use super::Forecast;
use crate::{pve::methods::Request, tools::common::prelude::*};

const REMOVES: &str = "remove-vanished";
/// These do not change what a job removes, or when.
const HARMLESS: [&str; 7] = ["comment", "rate-in", "rate-out", "burst-in", "burst-out", "delete", "digest"];

/// Of a sync with these settings.
pub(super) fn removals(settings: &Value) -> Forecast {
    if !settings.flag(REMOVES) {
        return Forecast::default();
    }
    Forecast::erasing("every snapshot, group and namespace of the copy that its source no longer has")
}

pub(super) fn run(request: &Request, job: &Value) -> Forecast {
    let blocker = (job.flag(REMOVES) && !request.is_on(REMOVES)).then(|| {
        Error::blocked(format!(
            "This job has `{REMOVES}`, so a run can erase backups. To run it, add `{REMOVES}: true` to `params`, \
             which makes the call destructive."
        ))
    });
    Forecast { blocker, ..removals(job) }
}

/// `old` is null for a new job, and for one that could not be read.
pub(super) fn edit(request: &Request, old: &Value, new: &Value) -> Forecast {
    if request.method.verb == "POST" || request.param(REMOVES).is_some() || request.unsets(REMOVES) {
        return removals(new);
    }
    let mut named =
        request.endpoint.params().iter().map(|(name, _)| name.as_str()).chain(request.items("delete"));
    let may_remove = old.is_null() || old.flag(REMOVES);
    let blocker = (may_remove && named.any(|name| !HARMLESS.contains(&name))).then(|| {
        let has = if old.is_null() { "could not be read, and may have" } else { "has" };
        Error::blocked(format!(
            "This job {has} `{REMOVES}`, so the edit could make it erase backups. Add `{REMOVES}: false`, or \
             `{REMOVES}: true`, which makes the call destructive."
        ))
    });
    Forecast { blocker, ..Forecast::default() }
}
