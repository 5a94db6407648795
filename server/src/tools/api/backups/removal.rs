//! Forgetting and pruning snapshots.

use jiff::tz::{Offset, TimeZone};

use super::{
    Forecast, Proof,
    scope::{Listing, Scope},
    some_of,
};
use crate::{
    error::Kind,
    pbs::{BackupServer, Retention, Snapshot},
    tools::common::prelude::*,
};

/// A preview or a question names this many snapshots, and counts the rest.
const MOST_LISTED: usize = 200;

fn is_good(snapshot: &Snapshot) -> bool {
    snapshot.is_finished() && !snapshot.has_failed()
}

/// Of one snapshot, a group or a namespace.
pub(super) async fn forget(pve: &Reader, server: &BackupServer, settings: &Value) -> Result<Forecast> {
    let scope = Scope::of(server, settings);
    let listings = scope.read(pve.model()).await?;
    let (mut protected, mut doomed) = (Vec::new(), Vec::new());
    for (name, snapshot) in scope.snapshots(&listings) {
        if snapshot.is_protected { protected.push(name) } else { doomed.push(name) }
    }
    let spares_protected =
        settings.get("error-on-protected").is_some() && !settings.flag("error-on-protected");
    let blocker = match (scope.time, &protected[..]) {
        (Some(_), []) if doomed.is_empty() => Some(scope.missing()),
        (Some(_), [name]) => {
            Some(Error::blocked(format!("{name} is protected, so the server would refuse.")))
        }
        (_, [_, ..]) if !spares_protected => Some(Error::blocked(format!(
            "The server would remove the other snapshots, and then fail on the protected {}. To remove only the \
             others, add `error-on-protected: false`.",
            some_of(&protected)
        ))),
        _ => None,
    };
    Ok(Forecast { erases: listed(&doomed), blocker, proof: Some(Proof::Removed(scope, doomed)) })
}

/// The server goes by the dates alone, so it would keep a corrupt snapshot and drop the last good one.
pub(super) async fn prune(pve: &Reader, server: &BackupServer, settings: &Value) -> Result<Forecast> {
    let (scope, retention) = (Scope::of(server, settings), Retention::of(settings));
    let listings = scope.read(pve.model()).await?;
    let zone = if retention.depends_on_time_zone() { time_zone(pve, server).await? } else { TimeZone::UTC };
    let (mut doomed, mut left_without_good, mut left_unverified) = (Vec::new(), Vec::new(), Vec::new());
    for (namespace, group) in scope.groups(&listings) {
        let (mut removed, mut kept) = (Vec::new(), Vec::new());
        for (snapshot, goes) in group.iter().zip(retention.removes(group, &zone)) {
            if goes { removed.push(snapshot) } else { kept.push(snapshot) }
        }
        let loses_all =
            |are: fn(&Snapshot) -> bool| removed.iter().copied().any(are) && !kept.iter().copied().any(are);
        if loses_all(is_good) {
            left_without_good.push(scope.name(namespace, &group[0].group));
        } else if loses_all(|snapshot| snapshot.verification_state() == Some("ok")) {
            left_unverified.push(scope.name(namespace, &group[0].group));
        }
        doomed.extend(removed.iter().map(|snapshot| scope.name(namespace, &snapshot.name())));
    }
    if !left_unverified.is_empty() {
        pve.warn(format!("It leaves no verified snapshot of {}.", some_of(&left_unverified)));
    }
    let blocker = (!left_without_good.is_empty()).then(|| {
        Error::blocked(format!(
            "This prune would remove the last good snapshot of {}: all that it keeps failed verification or is \
             unfinished. First make a new backup, protect a good snapshot, or forget the bad ones.",
            some_of(&left_without_good)
        ))
    });
    Ok(Forecast { erases: listed(&doomed), blocker, proof: Some(Proof::Removed(scope, doomed)) })
}

/// For a job with these settings, whose next run is taken to find the snapshots as they are now.
pub(super) async fn prune_later(pve: &Reader, server: &BackupServer, job: &Value) -> Result<Forecast> {
    if job.flag("disable") {
        return Ok(Forecast::default());
    }
    if job.get("store").is_none() {
        return Err(Error::blocked("The job's `store` is not known, so neither is what it would prune."));
    }
    let Forecast { erases, blocker, .. } = prune(pve, server, job).await?;
    let next_run = erases.into_iter().map(|thing| format!("{thing}, at the job's next run"));
    Ok(Forecast { erases: next_run.collect(), blocker, proof: None })
}

/// The server answers with success although a removal has failed.
pub(super) fn after(scope: &Scope, listings: &[Listing], doomed: &[String]) -> Result<Value> {
    let doomed: std::collections::HashSet<_> = doomed.iter().collect();
    let names = scope.snapshots(listings).into_iter().map(|(name, _)| name);
    let left: Vec<_> = names.filter(|name| doomed.contains(name)).collect();
    let removed = doomed.len() - left.len();
    if left.is_empty() {
        return Ok(json!({ "removed": removed }));
    }
    let message = format!(
        "The backup server reported no error, but did not remove {}. A snapshot that is being read or verified is \
         locked; the log of the task in GET /nodes/localhost/tasks has the cause.",
        some_of(&left)
    );
    Err(Error::new(Kind::TaskFailed, message).with("removed", removed))
}

fn listed(names: &[String]) -> Vec<String> {
    let rest = names.len().saturating_sub(MOST_LISTED);
    let named = names.iter().take(MOST_LISTED).map(|name| format!("snapshot {name}"));
    named.chain((rest > 0).then(|| format!("{rest} more snapshots"))).collect()
}

async fn time_zone(pve: &Reader, server: &BackupServer) -> Result<TimeZone> {
    let clock = pve.model().read_object(server.at(api!["nodes", "localhost", "time"])).await?;
    let name = clock.text("timezone");
    if let Ok(zone) = TimeZone::get(name) {
        return Ok(zone);
    }
    let seconds = clock.integer("localtime").zip(clock.integer("time")).map(|(local, utc)| local - utc);
    let offset = seconds.and_then(|seconds| Offset::from_seconds(seconds.try_into().ok()?).ok());
    let offset =
        offset.ok_or_else(|| Error::new(Kind::BadReply, "The backup server did not tell its time zone."))?;
    if !name.ends_with("UTC") {
        pve.warn(format!(
            "This machine has no rules for the time zone {name}, so its present offset is used. Across a change of \
             the clocks, a snapshot near midnight may count for another day; a dry run is exact."
        ));
    }
    Ok(TimeZone::fixed(offset))
}
