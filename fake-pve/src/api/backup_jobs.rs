//! `/cluster/backup`: scheduled backup jobs, and which guests they cover.

use serde_json::Value;

use super::param::{Param, choice, flag, formatted, group, int, node, storage, text};
use super::section::{chosen, typed};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::schema::CalendarEvent;
use crate::state::State;
use crate::state::access::derived_uuid;
use crate::state::guest::{Guest, Vmid};
use crate::state::values::{Props, split_list};

const JOB: &[Param] = &[
    formatted("schedule", "pve-calendar-event").max_len(128),
    flag("enabled"),
    flag("repeat-missed"),
    text("comment").max_len(512),
    flag("all"),
    formatted("vmid", "pve-vmid-list"),
    formatted("exclude", "pve-vmid-list"),
    text("pool"),
    node("node"),
    storage("storage"),
    choice("mode", "snapshot suspend stop"),
    choice("compress", "0 1 gzip lzo zstd"),
    formatted("mailto", "email-or-username-list"),
    choice("notification-mode", "auto legacy-sendmail notification-system"),
    text("notes-template").max_len(1024).requires("storage"),
    flag("protected").requires("storage"),
    flag("remove"),
    formatted("prune-backups", "prune-backups"),
    int("bwlimit").min(0),
];

pub const ROUTES: &[Route] = &[
    Route::get("/cluster/backup", list).needs("/", "Sys.Audit"),
    Route::get("/cluster/backup/{id}", read).needs("/", "Sys.Audit"),
    Route::post("/cluster/backup", create)
        .needs("/", "Sys.Modify")
        .params(&[formatted("id", "pve-configid"), group(JOB)]),
    Route::delete("/cluster/backup/{id}", delete).needs("/", "Sys.Modify"),
    Route::get("/cluster/backup-info/not-backed-up", not_backed_up).needs("/", "Sys.Audit"),
];

fn list(state: &mut State, _: &Call) -> ApiResult {
    Ok(state.backup_jobs.iter().map(|(id, job)| job_row(state, id, job)).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("id");
    state.backup_jobs.get(id).map(|job| job_row(state, id, job)).ok_or_else(|| no_such_job(id))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    let storage = call.text("storage").unwrap_or("local");
    state.require(&call.who, &format!("/storage/{storage}"), "Datastore.Allocate")?;
    if let Some(pool) = call.text("pool") {
        ensure!(state.pools.contains_key(pool), "pool '{pool}' does not exist");
        state.require(&call.who, &format!("/pool/{pool}"), "VM.Backup")?;
    }
    let job = defined_by(call)?;
    state.check_quorum()?;
    let id = call.get("id").cloned().unwrap_or_else(|| derived_uuid(&format!("{job:?} {}", state.now.0)));
    ensure!(!state.backup_jobs.contains_key(&id), "Job '{id}' already exists");
    state.backup_jobs.insert(id, job);
    Ok(Value::Null)
}

fn defined_by(call: &Call) -> ApiResult<Props> {
    let mut job = chosen(call, JOB);
    if !job.contains_key("schedule") {
        return Err(ApiError::parameter("schedule", "neither 'starttime' nor 'schedule' were set"));
    }
    let selects = |key: &&str| job.text(key).is_some_and(|value| !matches!(value, "" | "0"));
    match (selects(&"vmid"), ["all", "exclude", "pool"].into_iter().find(selects)) {
        (true, Some(other)) => return Err(ApiError::parameter(other, "option conflicts with option 'vmid'")),
        (false, None) => return Err(ApiError::parameter("vmid", "property is missing")),
        _ => {}
    }
    if job.contains_key("exclude") && !job.contains_key("pool") {
        job.set("all", 1);
    }
    job.entry("enabled".into()).or_insert_with(|| "1".into());
    Ok(job)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("id");
    state.backup_jobs.remove(id).map(|_| Value::Null).ok_or_else(|| no_such_job(id))
}

/// Proxmox counts a job that is disabled as cover too.
fn not_backed_up(state: &mut State, call: &Call) -> ApiResult {
    let uncovered = state.all_guests().filter(|(_, vmid, guest)| {
        !state.backup_jobs.values().any(|job| covers(job, *vmid, guest))
            && state.allows(&call.who, &format!("/vms/{vmid}"), "VM.Audit")
    });
    let rows = uncovered.map(|(kind, vmid, guest)| {
        row! { "vmid": vmid, "type": kind.name(), "name": guest.config.text(kind.name_key()) }
    });
    Ok(rows.collect())
}

fn covers(job: &Props, vmid: Vmid, guest: &Guest) -> bool {
    let names = |key| split_list(job.text(key).unwrap_or_default()).any(|item| item.parse() == Ok(vmid));
    let selected = match job.get("pool") {
        Some(pool) => guest.pool.as_ref() == Some(pool),
        None => names("vmid") || (job.flag("all") && !names("exclude")),
    };
    selected && job.get("node").is_none_or(|node| *node == guest.node)
}

fn next_run(state: &State, job: &Props) -> Option<i64> {
    job.get("schedule")?.parse::<CalendarEvent>().ok()?.next_after(state.now.0)
}

/// The retention comes back parsed, with its numbers as text.
fn job_row(state: &State, id: &str, job: &Props) -> Value {
    let retention = job.text("prune-backups").map(|text| Props::parse(text, "").0);
    let derived =
        row! { "id": id, "type": "vzdump", "next-run": next_run(state, job), "prune-backups": retention };
    joined(typed(job, JOB), derived)
}

fn no_such_job(id: &str) -> ApiError {
    ApiError::parameter("id", format!("No such job '{id}'"))
}
