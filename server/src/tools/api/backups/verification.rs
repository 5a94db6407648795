//! A verification ends `OK` when it finds nothing to read, and by default it skips snapshots that have failed before.

use super::{
    Forecast, Proof,
    scope::{Listing, Scope},
    some_of,
};
use crate::{
    engine::Output,
    error::Kind,
    pbs::{BackupServer, Snapshot, TaskOrigin},
    tools::common::prelude::*,
};

const HOW_TO_READ_ALL: &str = "A verification with `ignore-verified: false` reads them again.";

/// A token may verify what it cannot list, so a listing that fails costs only a warning.
pub(super) async fn before(
    pve: &Reader,
    server: &BackupServer,
    settings: &Value,
    is_job: bool,
) -> Result<Forecast> {
    let scope = Scope::of(server, settings);
    let subject = "The snapshots, which alone show whether it verifies any,";
    let Some(listings) = pve.or_warn(subject, scope.read(pve.model()).await) else {
        return Ok(Forecast::default());
    };
    if scope.group.is_some() && scope.snapshots(&listings).is_empty() {
        return Err(scope.missing());
    }
    let failed = failed_in(&scope, &listings);
    let skips = settings.get("ignore-verified").is_none() || settings.flag("ignore-verified");
    if skips && !failed.is_empty() {
        pve.warn(format!("It can skip {}, which failed before. {HOW_TO_READ_ALL}", some_of(&failed)));
    }
    Ok(Forecast { proof: Some(Proof::Verified { scope, is_job }), ..Forecast::default() })
}

/// A job is meant to skip what it has verified before, so only a single verification is not `ok` when it read nothing.
pub(super) fn after(
    pve: &Reader,
    scope: &Scope,
    listings: &[Listing],
    output: &Output,
    is_job: bool,
) -> Result<Value> {
    let task = output.upid.as_ref().and_then(|upid| TaskOrigin::of(&upid.to_string()));
    let was_read = |snapshot: &Snapshot| {
        task.is_some() && snapshot.verification.as_ref().is_some_and(|verification| verification.task == task)
    };
    let snapshots = scope.snapshots(listings);
    let verified = snapshots.iter().filter(|(_, snapshot)| was_read(snapshot)).count();
    let skipped = snapshots.len() - verified;
    let failed = failed_in(scope, listings);
    if !failed.is_empty() {
        let message =
            format!("The task ended OK only because it skipped {}, which failed before.", some_of(&failed));
        let error = Error::new(Kind::TaskFailed, message).adding(HOW_TO_READ_ALL);
        return Err(error.with("verified", verified).with("skipped", skipped));
    }
    if verified == 0 {
        pve.warn(format!("It verified nothing, and skipped {skipped} snapshots. {HOW_TO_READ_ALL}"));
    }
    Ok(json!({ "ok": is_job || verified > 0, "verified": verified, "skipped": skipped }))
}

fn failed_in(scope: &Scope, listings: &[Listing]) -> Vec<String> {
    scope
        .snapshots(listings)
        .into_iter()
        .filter(|(_, snapshot)| snapshot.has_failed())
        .map(|(name, _)| name)
        .collect()
}
