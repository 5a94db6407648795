//! The changes that would make a backup job erase more, although their requests say nothing of a retention.

use super::coverage::{Job, enabled_jobs};
use crate::{
    pve::{is_on, methods::Request, retention::Retention, split_list},
    tools::common::{ContentFilter, GuestVolumes, definition_of, joined, prelude::*},
};

/// The most runs of a schedule that Proxmox works out in one request.
const RUNS_COMPARED: u32 = 100;
/// Two schedules with the same rhythm differ a little by the day on which they begin, and by summer time.
const SAME_RHYTHM: f64 = 0.9;

/// What the job does with older backups. It fails when that cannot be told.
pub(super) async fn retention_of(pve: &Reader, job: &Value) -> Result<Retention> {
    if let Some(own) = Retention::of(job, &Value::Null) {
        return Ok(own);
    }
    let storage: StorageId = job["storage"].as_str().unwrap_or("local").parse()?;
    match Retention::stated_in(&definition_of(pve, &storage).await?) {
        Some(of_storage) => Ok(of_storage),
        None => default_of_nodes(pve, &storage, job["node"].as_str()).await,
    }
}

/// The retention in `/etc/vzdump.conf`. A job prunes if it does so on any of the nodes that run it.
async fn default_of_nodes(pve: &Reader, storage: &StorageId, only: Option<&str>) -> Result<Retention> {
    let mut nodes = pve.nodes().await?;
    nodes.retain(|node| only.is_none_or(|only| *node.name == *only));
    let reads = nodes.iter().map(|node| async move {
        if !node.online {
            return Err(Error::blocked(format!("Node {} is offline, and may have a retention.", node.name)));
        }
        let defaults =
            pve.get(api!["nodes", node.name, "vzdump", "defaults"].with("storage", storage)).await?;
        if !defaults.is_object() {
            return Err(Error::blocked(format!("Node {} did not give its backup defaults.", node.name)));
        }
        Ok(Retention::stated_in(&defaults).unwrap_or(Retention::KeepsAll))
    });
    let mut verdict = Ok(Retention::KeepsAll);
    for retention in futures::future::join_all(reads).await {
        match retention {
            Ok(Retention::KeepsAll) => {}
            Ok(prunes) => return Ok(prunes),
            Err(unknown) => verdict = Err(unknown),
        }
    }
    verdict
}

/// Refuses an edit after which a job erases backups that it would have kept. `job` is null if it could not be read.
pub(crate) async fn check_job_edit(pve: &Reader, edit: &Request, job: &Value) -> Result<()> {
    let change = match wider_choice(edit, job) {
        Some(change) => change,
        None if runs_more_often(pve, edit, job).await? => "makes it run more often",
        None => return Ok(()),
    };
    let mut edited = if job.is_object() { job.clone() } else { json!({}) };
    for key in ["remove", "prune-backups", "storage", "node"] {
        if let Some(value) = edit.param(key) {
            edited[key] = value.into();
        } else if let Some(settings) = edited.as_object_mut().filter(|_| edit.unsets(key)) {
            settings.shift_remove(key);
        }
    }
    let retention = match Retention::of(&edited, &Value::Null) {
        None if job.is_null() => Err(Error::blocked("The job could not be read.")),
        _ => retention_of(pve, &edited).await,
    };
    let danger = match retention {
        Ok(Retention::KeepsAll) => return Ok(()),
        Ok(Retention::Prunes(rule)) => format!("This job prunes after each run ({rule})"),
        Err(unknown) => format!("{unknown} So this job may prune after each run"),
    };
    Err(Error::blocked(format!(
        "{danger}, and this edit {change}, which would erase backups that are kept now. Add `remove: 0` to `params` \
         to keep every backup, or `remove: 1`, which is destructive, to let it prune."
    )))
}

/// How the edit brings further backups under the job's retention, if it does. The words complete "this edit ...".
fn wider_choice(edit: &Request, job: &Value) -> Option<&'static str> {
    let is_unknown = job.is_null();
    let changes = |key: &str| match edit.param(key) {
        Some(value) => value != job.text(key),
        None => edit.unsets(key) && (is_unknown || job.get(key).is_some()),
    };
    let was_disabled = is_unknown || (job.get("enabled").is_some() && !job.flag("enabled"));
    if was_disabled && (edit.param("enabled").is_some_and(is_on) || edit.unsets("enabled")) {
        return Some("enables it");
    }
    if changes("storage") || changes("dumpdir") {
        return Some("gives it another storage");
    }
    // A retention does not count protected backups, so new ones push out the old only when they are not protected.
    let stops_protecting =
        edit.param("protected").is_some_and(|value| !is_on(value)) || edit.unsets("protected");
    if stops_protecting && (is_unknown || job.flag("protected")) {
        return Some("stops it from protecting its backups");
    }
    let is_covered = |vmid: &str| job.lists("vmid", vmid) || (job.flag("all") && !job.lists("exclude", vmid));
    let is_still_excluded = |vmid: &str| edit.items("exclude").any(|listed| listed == vmid);
    // A list of one id can arrive as a number.
    let excluded = job["exclude"].as_u64().map_or(job.text("exclude").to_owned(), |vmid| vmid.to_string());
    let excludes_fewer = !job.flag("all") || !split_list(&excluded).all(is_still_excluded);
    let covers_more = changes("pool")
        || (changes("node") && (is_unknown || job.get("node").is_some()))
        || !edit.items("vmid").all(is_covered)
        || (edit.param("all").is_some_and(is_on) && !job.flag("all"))
        || (changes("exclude") && excludes_fewer);
    covers_more.then_some("gives it more guests")
}

/// Each run pushes an old backup out, so a job that runs more often keeps a shorter history.
async fn runs_more_often(pve: &Reader, edit: &Request, job: &Value) -> Result<bool> {
    // `dow` and `starttime` are the older way to write a schedule.
    let from_start_time = |time: &str| format!("{} {time}", joined(edit.items("dow"), ",")).trim().to_owned();
    let given = edit.param("schedule").map(str::to_owned).or(edit.param("starttime").map(from_start_time));
    let Some(schedule) = given.filter(|schedule| schedule != job.text("schedule")) else { return Ok(false) };
    let Some(old_schedule) = job["schedule"].as_str() else { return Ok(true) };
    let (old, new) = tokio::try_join!(next_runs(pve, old_schedule), next_runs(pve, &schedule))?;
    // A schedule with a year in it comes to an end.
    if new.len() > old.len() {
        return Ok(true);
    }
    let old = &old[..new.len()];
    let is_shorter = |measure: fn(&[i64]) -> i64| (measure(&new) as f64) < measure(old) as f64 * SAME_RHYTHM;
    Ok(is_shorter(shortest_pause) || is_shorter(time_covered))
}

pub(super) async fn next_runs(pve: &Reader, schedule: &str) -> Result<Vec<i64>> {
    let analysis = api!["cluster", "jobs", "schedule-analyze"].with("schedule", schedule);
    let runs = pve.answer::<Vec<Value>>(analysis.with("iterations", RUNS_COMPARED)).await?.data;
    Ok(runs.iter().filter_map(|run| run.integer("timestamp")).collect())
}

fn shortest_pause(runs: &[i64]) -> i64 {
    runs.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).min().unwrap_or(0)
}

fn time_covered(runs: &[i64]) -> i64 {
    runs.last().zip(runs.first()).map_or(0, |(last, first)| last.saturating_sub(*first))
}

/// What the jobs for this pool would erase of the backups that these guests have now, once they are its members.
pub(crate) async fn pruned_on_joining(pve: &Reader, pool: &PoolId, vmids: &[Vmid]) -> Result<Vec<String>> {
    let jobs = enabled_jobs(pve, &pve.rights().await?).await?;
    let mut erased = Vec::new();
    for job in jobs.iter().filter(|job| job.row["pool"] == **pool) {
        let retention = retention_of(pve, &job.row).await?;
        let Retention::Prunes(rule) = &retention else { continue };
        // Nothing changes for a guest that this job, or another like it, prunes already.
        let mut alike: Vec<&Job> = Vec::new();
        for other in jobs.iter().filter(|other| other.storage() == job.storage()) {
            if retention_of(pve, &other.row).await? == retention {
                alike.push(other);
            }
        }
        let guests = pve.model().guests().await?;
        let is_pruned_already = |vmid: Vmid| {
            let guest = guests.with_id(vmid);
            guest.is_some_and(|guest| alike.iter().any(|job| job.covers(guest) == Some(true)))
        };
        let newcomers: Vec<_> = vmids.iter().copied().filter(|vmid| !is_pruned_already(*vmid)).collect();
        let storage: StorageId = job.storage().parse()?;
        let owners = with_backups_on(pve, &storage, newcomers).await?;
        if !owners.is_empty() {
            let owners = joined(owners, ", ");
            let id = job.row.text("id");
            erased.push(format!(
                "the backups of guest {owners} on {storage} beyond {rule}, when job {id} runs"
            ));
        }
    }
    Ok(erased)
}

async fn with_backups_on(pve: &Reader, storage: &StorageId, mut vmids: Vec<Vmid>) -> Result<Vec<Vmid>> {
    if vmids.is_empty() {
        return Ok(vmids);
    }
    let (hidden, definition, nodes) = tokio::try_join!(
        GuestVolumes::Backups.hidden(pve, storage, None),
        definition_of(pve, storage),
        pve.nodes()
    )?;
    if let Some(hidden) = hidden {
        return Err(Error::blocked(hidden.remedy));
    }
    let only_backups = ContentFilter { content: Some("backup"), vmid: None };
    let mut owners = std::collections::BTreeSet::new();
    for holding in only_backups.read_all::<crate::pve::RawRow>(pve, &[definition], &nodes).await {
        owners.extend(holding.volumes?.iter().filter_map(|row| row.value().vmid()));
    }
    vmids.retain(|vmid| owners.contains(vmid));
    Ok(vmids)
}
