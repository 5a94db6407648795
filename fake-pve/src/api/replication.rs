//! Replication jobs, and the runs that make and remove their replicas.

use serde_json::Value;

use super::param::{Param, choice, flag, formatted, group, node, number, text, vmid};
use super::section::{DELETE, DIGEST, SectionType, check_digest, chosen, digest, typed};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::journal::Effect;
use crate::schema::CalendarEvent;
use crate::state::State;
use crate::state::guest::{Guest, Vmid};
use crate::state::jobs::ReplicationJob;
use crate::state::values::{Props, Version};

const ID: Param = formatted("id", "pve-replication-job-id").pattern(r"[1-9][0-9]{2,8}-\d{1,9}").required();
const OPTIONS: &[Param] = &[
    formatted("schedule", "pve-calendar-event").max_len(128),
    number("rate").min(1),
    text("comment").max_len(4096),
    flag("disable"),
    node("source"),
    choice("remove_job", "local full"),
];
const LOCAL: SectionType =
    SectionType::new("local", "target", &["schedule rate comment disable source remove_job"]);

/// Requests that pass before the scheduler takes up a new job, or one marked for removal.
const SCHEDULER_DELAY: u32 = 3;

pub(super) const ROUTES: &[Route] = &[
    Route::get("/cluster/replication", list),
    Route::get("/cluster/replication/{id}", read).params(&[ID]),
    Route::post("/cluster/replication", create).params(&[
        ID,
        choice("type", "local").required(),
        node("target").required(),
        group(OPTIONS),
    ]),
    Route::put("/cluster/replication/{id}", update).params(&[ID, group(OPTIONS), DELETE, DIGEST]),
    Route::delete("/cluster/replication/{id}", delete).params(&[ID, flag("force"), flag("keep")]),
    Route::get("/nodes/{node}/replication", list_status).params(&[vmid("guest")]),
    Route::get("/nodes/{node}/replication/{id}/status", read_status).params(&[ID]),
    Route::post("/nodes/{node}/replication/{id}/schedule_now", schedule_now).params(&[ID]),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    Ok(visible(state, call).map(|(id, job)| job_row(state, id, job)).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("id");
    let job = state.replication.get(id).ok_or_else(|| no_such_job(id))?;
    state.require(&call.who, &format!("/vms/{}", guest_of(id)), "VM.Audit")?;
    Ok(joined(job_row(state, id, job), row! { "digest": digest(&config_file(state)) }))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    let (id, target) = (call.given("id").to_owned(), call.given("target"));
    let vmid = guest_of(&id);
    check_change(state, call, vmid)?;
    let (_, guest) =
        state.find_guest(vmid).ok_or_else(|| ApiError::failed(format!("Guest '{vmid}' does not exist.")))?;
    ensure!(state.nodes.contains_key(target), "Target '{target}' does not exist.");
    ensure!(guest.node != target, "Source and target must not be identical");
    ensure!(!replicated_volumes(state, guest)?.is_empty(), "No replicatable volumes found");
    ensure!(!state.replication.contains_key(&id), "replication job '{id}' already exists");
    if let Some((other, _)) = state.replication_of(vmid).find(|(_, job)| job.target == target) {
        let problem =
            format!("replication job for guest '{vmid}' to target 'local/{target}' already exists ({other})");
        return Err(ApiError::failed(problem));
    }
    let job =
        ReplicationJob { target: target.into(), options: chosen(call, OPTIONS), ..ReplicationJob::default() };
    state.replication.insert(id.clone(), job);
    journal_change(state, &id);
    schedule(state, id);
    Ok(Value::Null)
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("id").to_owned();
    check_change(state, call, guest_of(&id))?;
    check_digest(call, &config_file(state))?;
    let job =
        state.replication.get_mut(&id).ok_or_else(|| ApiError::failed(format!("no such job '{id}'")))?;
    let changes = chosen(call, OPTIONS);
    LOCAL.check_update(&changes, call.list("delete"))?;
    job.options.extend(changes.0);
    job.options.retain(|key, value| !value.is_empty() && call.list("delete").all(|deleted| deleted != key));
    journal_change(state, &id);
    if call.contains_key("remove_job") {
        schedule(state, id);
    }
    Ok(Value::Null)
}

fn schedule_now(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("id");
    check_change(state, call, guest_of(id))?;
    state.replication.get(id).ok_or_else(|| no_such_job(id))?;
    journal_change(state, id);
    schedule(state, id.to_owned());
    Ok(Value::Null)
}

/// Has the scheduler take up the job: it removes one that is marked for that, and runs one that is enabled.
fn schedule(state: &mut State, id: String) {
    state.later(SCHEDULER_DELAY, move |state| {
        remove(state, &id);
        if state.replication.get(&id).is_some_and(|job| !job.options.flag("disable")) {
            synchronize(state, &id);
        }
    });
}

/// What the digest covers, which leaves out how the jobs' runs went.
fn config_file(state: &State) -> Vec<(&String, &String, &Props)> {
    state.replication.iter().map(|(id, job)| (id, &job.target, &job.options)).collect()
}

/// Only marks the job. Its next run erases the replicas, unless they are to be kept.
fn delete(state: &mut State, call: &Call) -> ApiResult {
    let (id, keep) = (call.given("id").to_owned(), call.flag("keep"));
    check_change(state, call, guest_of(&id))?;
    if call.flag("force") {
        if keep {
            return Err(ApiError::parameter("keep", "conflicts with parameter 'force'"));
        }
        if state.replication.remove(&id).is_some() {
            journal_change(state, &id);
        }
        return Ok(Value::Null);
    }
    let job =
        state.replication.get_mut(&id).ok_or_else(|| ApiError::failed(format!("no such job '{id}'")))?;
    job.options.set("remove_job", if keep { "local" } else { "full" });
    journal_change(state, &id);
    state.later(SCHEDULER_DELAY, move |state| remove(state, &id));
    Ok(Value::Null)
}

fn list_status(state: &mut State, call: &Call) -> ApiResult {
    let jobs = visible(state, call)
        .filter(|(id, _)| call.number("guest").is_none_or(|only: Vmid| only == guest_of(id)));
    Ok(jobs.filter_map(|(id, job)| status_row(state, call.node(), id, job)).collect())
}

fn read_status(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("id");
    state.require(&call.who, &format!("/vms/{}", guest_of(id)), "VM.Audit")?;
    state
        .replication
        .get(id)
        .and_then(|job| status_row(state, call.node(), id, job))
        .ok_or_else(|| no_such_job(id))
}

fn synchronize(state: &mut State, id: &str) {
    let Some(target) = state.replication.get(id).map(|job| job.target.clone()) else { return };
    let (outcome, now) = (copy_volumes(state, guest_of(id), &target), state.now);
    let Some(job) = state.replication.get_mut(id) else { return };
    match outcome {
        Ok(()) => (job.last_sync, job.fail_count, job.error) = (Some(now), 0, None),
        Err(error) => (job.fail_count, job.error) = (job.fail_count.saturating_add(1), Some(error.message)),
    }
}

fn copy_volumes(state: &mut State, vmid: Vmid, target: &str) -> ApiResult<()> {
    let Some((_, guest)) = state.find_guest(vmid) else { return Ok(()) };
    ensure!(state.is_online(target), "command '/usr/bin/ssh root@{target}' failed: exit code 255");
    let source = guest.node.clone();
    for volid in replicated_volumes(state, guest)? {
        state.active_storage(target, volid.split(':').next().unwrap_or_default())?;
        let is_stale = state.volumes.get(target, &volid).is_some_and(|replica| replica.stale_replica);
        ensure!(!is_stale, "No common base snapshot on volume(s) {volid}");
        let missing =
            state.volumes.get(&source, &volid).filter(|_| state.volumes.get(target, &volid).is_none());
        if let Some(volume) = missing.cloned() {
            state.volumes.insert(target, &volid, volume);
        }
    }
    Ok(())
}

fn remove(state: &mut State, id: &str) {
    let Some(how) = state.replication.get(id).and_then(|job| job.options.get("remove_job").cloned()) else {
        return;
    };
    let Some(job) = state.replication.remove(id) else { return };
    let guest = state.find_guest(guest_of(id)).filter(|(_, guest)| guest.node != job.target);
    let Some((_, guest)) = guest else { return };
    // The job's own snapshots go either way, and leave only the guest's in common.
    let (volumes, has_snapshots) = (guest.volumes(), !guest.snapshots.is_empty());
    for volid in volumes.keys() {
        if how == "full" {
            state.volumes.erase(&job.target, volid);
        } else if !has_snapshots && state.volumes.get(&job.target, volid).is_some() {
            state.volumes.update(&job.target, volid, |replica| replica.stale_replica = true);
        }
    }
}

/// The guest's volumes on local storage, all of which must be ZFS.
fn replicated_volumes(state: &State, guest: &Guest) -> ApiResult<Vec<String>> {
    let mut volumes = Vec::new();
    for (volid, disk) in guest.volumes() {
        if state.is_shared(&volid) || disk.options.text("replicate") == Some("0") {
            continue;
        }
        let storage = state.storage_config(disk.storage().unwrap_or_default())?;
        ensure!(storage.plugin == "zfspool", "missing replicate feature on volume '{volid}'");
        volumes.push(volid);
    }
    Ok(volumes)
}

fn check_change(state: &State, call: &Call, vmid: Vmid) -> ApiResult<()> {
    match state.version {
        Version::V8 => state.require(&call.who, "/storage", "Datastore.Allocate")?,
        Version::V9 => state.require(&call.who, &format!("/vms/{vmid}"), "VM.Replicate")?,
    }
    state.check_quorum()
}

fn visible<'a>(state: &'a State, call: &'a Call) -> impl Iterator<Item = (&'a String, &'a ReplicationJob)> {
    state
        .replication
        .iter()
        .filter(|(id, _)| state.allows(&call.who, &format!("/vms/{}", guest_of(id)), "VM.Audit"))
}

fn job_row(state: &State, id: &str, job: &ReplicationJob) -> Value {
    let number = id.split_once('-').and_then(|(_, number)| number.parse::<u32>().ok());
    let row = row! {
        "id": id, "type": "local", "guest": guest_of(id), "jobnum": number, "target": job.target,
        "source": state.find_guest(guest_of(id)).map(|(_, guest)| &guest.node),
    };
    // Perl prints a whole number without a fraction.
    let rate = job
        .options
        .number::<u64>("rate")
        .map(Value::from)
        .or(job.options.number::<f64>("rate").map(Value::from));
    joined(joined(row, typed(&job.options, OPTIONS)), row! { "rate": rate })
}

/// A node knows only of the jobs that it runs. One that has never run has 0 for its times, and is due since then.
fn status_row(state: &State, node: &str, id: &str, job: &ReplicationJob) -> Option<Value> {
    let (kind, _) = state.find_guest(guest_of(id)).filter(|(_, guest)| guest.node == node)?;
    let schedule = job.options.text("schedule").unwrap_or("*/15").parse::<CalendarEvent>().ok();
    let last_sync = job.last_sync.unwrap_or_default();
    let counted_from = if job.last_sync.is_none() && job.fail_count == 0 { last_sync } else { state.now };
    let status = row! {
        "vmtype": kind.name(), "last_sync": last_sync, "fail_count": job.fail_count, "error": job.error,
        "last_try": if job.fail_count > 0 { state.now.plus(-60) } else { last_sync },
        "duration": job.last_sync.map(|_| 2.5), "next_sync": schedule.and_then(|event| event.next_after(counted_from.0)),
    };
    Some(joined(job_row(state, id, job), status))
}

fn guest_of(id: &str) -> Vmid {
    id.split('-').next().and_then(|vmid| vmid.parse().ok()).unwrap_or_default()
}

fn no_such_job(id: &str) -> ApiError {
    ApiError::failed(format!("no such replication job '{id}'"))
}

/// The guest's own data does not change, so nothing else would tie this effect to it.
fn journal_change(state: &mut State, id: &str) {
    state.journal.effects.push(Effect::changed(format!("replication job {id}"), Some(guest_of(id))));
}
