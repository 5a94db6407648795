//! `/cluster/backup`: scheduled backup jobs, and which guests they cover.

use serde_json::Value;

use super::param::{Param, flag, flatten, formatted, group, int, node, text};
use super::section::{DELETE, chosen, inside_lock, parsed, typed};
use super::storage::vzdump;
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::schema::CalendarEvent;
use crate::state::State;
use crate::state::access::{ROOT, derived_uuid};
use crate::state::guest::{Guest, Kind, Vmid, disks};
use crate::state::values::{Props, Time, split_list};

const JOB: &[Param] = &[
    formatted("schedule", "pve-calendar-event").max_len(128),
    flag("enabled"),
    flag("repeat-missed"),
    text("comment").max_len(512),
    node("node"),
    group(vzdump::OPTIONS),
];
/// The older way to write a schedule.
const START: Param = group(&[
    text("starttime").pattern(r"\d{1,2}:\d{1,2}"),
    formatted("dow", "pve-day-of-week-list").requires("starttime"),
]);

pub(super) const ROUTES: &[Route] = &[
    Route::get("/cluster/backup", list).needs("/", "Sys.Audit"),
    Route::get("/cluster/backup/{id}", read).needs("/", "Sys.Audit"),
    Route::post("/cluster/backup", create).needs("/", "Sys.Modify").params(&[
        formatted("id", "pve-configid"),
        group(JOB),
        START,
    ]),
    Route::put("/cluster/backup/{id}", update).needs("/", "Sys.Modify").params(&[group(JOB), START, DELETE]),
    Route::delete("/cluster/backup/{id}", delete).needs("/", "Sys.Modify"),
    Route::get("/cluster/backup/{id}/included_volumes", included_volumes).needs("/", "Sys.Audit"),
    Route::get("/cluster/backup-info/not-backed-up", not_backed_up).needs("/", "Sys.Audit"),
    Route::get("/cluster/jobs/schedule-analyze", analyze_schedule).params(&[
        formatted("schedule", "pve-calendar-event").max_len(128).required(),
        int("starttime"),
        int("iterations").range(1, 100),
    ]),
];

fn analyze_schedule(state: &mut State, call: &Call) -> ApiResult {
    let schedule: CalendarEvent = call.given("schedule").parse().map_err(ApiError::failed)?;
    let start = call.number("starttime").unwrap_or(state.now.0);
    let runs = std::iter::successors(schedule.next_after(start), |run| schedule.next_after(*run));
    let runs = runs.take(call.number("iterations").unwrap_or(10));
    Ok(runs.map(|run| row! { "timestamp": run, "utc": Time(run).format("%a %b %e %H:%M:%S %Y") }).collect())
}

fn list(state: &mut State, _: &Call) -> ApiResult {
    let rows = state.backup_jobs.iter();
    Ok(rows.map(|(id, job)| joined(job_row(id, job), row! { "next-run": next_run(state, job) })).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    Ok(job_row(call.given("id"), existing(state, call)?))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    let mut job = requested(state, call)?;
    require_on_storage(state, call, &job)?;
    if !job.contains_key("schedule") {
        return Err(ApiError::parameter("schedule", "neither 'starttime' nor 'schedule' were set"));
    }
    state.check_quorum()?;
    job.entry("enabled".into()).or_insert_with(|| "1".into());
    let id = call.get("id").cloned().unwrap_or_else(|| derived_uuid(&format!("{job:?} {}", state.now.0)));
    ensure!(!state.backup_jobs.contains_key(&id), "Job '{id}' already exists");
    check_selection(&mut job).map_err(|error| inside_lock("", error))?;
    state.backup_jobs.insert(id, job);
    Ok(Value::Null)
}

/// A new way of selecting guests replaces the old one.
fn update(state: &mut State, call: &Call) -> ApiResult {
    let changes = requested(state, call)?;
    state.check_quorum()?;
    ensure!(!changes.is_empty() || call.list("delete").next().is_some(), "no options specified");
    let mut job = existing(state, call).map_err(|_| ApiError::failed("no such vzdump job"))?.clone();
    require_on_storage(state, call, &job)?;
    check_conflicts(&changes).map_err(|error| inside_lock("", error))?;
    for key in call.list("delete") {
        if matches!(key, "schedule" | "enabled")
            || flatten(JOB, state.version).iter().all(|param| param.name != key)
        {
            return Err(inside_lock("", ApiError::parameter("delete", format!("unknown option '{key}'"))));
        }
        job.remove(key);
    }
    job.extend(changes.0);
    job.retain(|_, value| !value.is_empty());
    require_on_storage(state, call, &job)?;
    let replaced: &[&str] = match (call.contains_key("vmid"), call.flag("all"), job.contains_key("pool")) {
        (true, ..) => &["all", "exclude", "pool"],
        (_, true, _) => &["vmid", "pool"],
        (.., true) => &["vmid", "all", "exclude"],
        _ => &[],
    };
    job.retain(|key, _| !replaced.contains(&key.as_str()));
    check_selection(&mut job).map_err(|error| inside_lock("", error))?;
    state.backup_jobs.insert(call.given("id").into(), job);
    Ok(Value::Null)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    existing(state, call).map_err(|error| inside_lock("", error))?;
    state.backup_jobs.remove(call.given("id"));
    Ok(Value::Null)
}

/// The options that the request sets, if the caller may set them.
fn requested(state: &State, call: &Call) -> ApiResult<Props> {
    let mut options = chosen(call, JOB);
    let touches = |key: &&str| call.contains_key(*key) || call.list("delete").any(|deleted| deleted == *key);
    if let Some(key) = ["tmpdir", "dumpdir", "script"].into_iter().find(touches).filter(|_| call.who != ROOT)
    {
        return Err(ApiError::parameter(key, "Only root may set this option."));
    }
    if let Some(pool) = call.text("pool") {
        if !state.pools.contains_key(pool) {
            return Err(ApiError::forbidden(&format!("pool '{pool}' does not exist")));
        }
        state.require(&call.who, &format!("/pool/{pool}"), "VM.Backup")?;
    }
    if let Some(time) = call.text("starttime") {
        if call.contains_key("schedule") {
            return Err(ApiError::parameter("starttime", "'starttime' and 'schedule' cannot both be set"));
        }
        let days = call.list("dow").collect::<Vec<_>>().join(",");
        let daily = days.is_empty() || days == "mon,tue,wed,thu,fri,sat,sun";
        options.set("schedule", if daily { time.to_owned() } else { format!("{days} {time}") });
    }
    Ok(options)
}

fn require_on_storage(state: &State, call: &Call, job: &Props) -> ApiResult<()> {
    let storage = job.text("storage").unwrap_or("local");
    state.require(&call.who, &format!("/storage/{storage}"), "Datastore.Allocate")
}

/// Excluding guests implies all the others.
fn check_selection(job: &mut Props) -> ApiResult<()> {
    check_conflicts(job)?;
    if !["vmid", "all", "exclude", "pool"].into_iter().any(|key| selects(job, key)) {
        return Err(ApiError::parameter("vmid", "property is missing"));
    }
    if job.contains_key("exclude") && !job.contains_key("pool") {
        job.set("all", 1);
    }
    Ok(())
}

fn check_conflicts(job: &Props) -> ApiResult<()> {
    match ["all", "exclude", "pool"].into_iter().find(|key| selects(job, "vmid") && selects(job, key)) {
        Some(other) => Err(ApiError::parameter(other, "option conflicts with option 'vmid'")),
        None => Ok(()),
    }
}

fn selects(job: &Props, key: &str) -> bool {
    job.text(key).is_some_and(|value| !matches!(value, "" | "0"))
}

/// A VM's disk is in a backup unless it opts out; a container's mount point only if it opts in.
fn included_volumes(state: &mut State, call: &Call) -> ApiResult {
    let job = existing(state, call)?;
    let guests = state.all_guests().filter(|(_, vmid, guest)| covers(job, *vmid, guest));
    let rows = guests.map(|(kind, vmid, guest)| {
        let attached = disks(&guest.config).filter(|(key, disk)| disk.is_image() && !key.starts_with("unused"));
        let volumes = attached.map(|(key, disk)| {
            let (included, reason) = match (kind, disk.options.text("backup")) {
                (Kind::Qemu, Some("0")) => (0, "backup=no"),
                (Kind::Qemu, _) => (1, "backup=yes"),
                (Kind::Lxc, _) if key == "rootfs" => (1, "rootfs"),
                (Kind::Lxc, Some("1")) => (1, "enabled"),
                (Kind::Lxc, _) => (0, "disabled"),
            };
            row! { "id": format!("{vmid}:{key}"), "name": disk.volume, "included": included, "reason": reason, "leaf": 1 }
        });
        let (name, volumes) = (guest.config.text(kind.name_key()), volumes.collect::<Vec<_>>());
        row! { "id": vmid, "type": kind.name(), "name": name, "leaf": 0, "children": volumes }
    });
    Ok(row! { "children": rows.collect::<Vec<_>>() })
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

/// Property strings come back parsed, with their numbers as text and `keep-all` as a number.
fn job_row(id: &str, job: &Props) -> Value {
    let mut objects = parsed(job, &[("prune-backups", ""), ("performance", ""), ("fleecing", "enabled")]);
    for pointer in ["/prune-backups/keep-all", "/fleecing/enabled"] {
        if let Some(flag) = objects.pointer_mut(pointer) {
            *flag = u8::from(*flag == "1").into();
        }
    }
    joined(joined(typed(job, JOB), objects), row! { "id": id, "type": "vzdump" })
}

fn existing<'a>(state: &'a State, call: &Call) -> ApiResult<&'a Props> {
    let id = call.given("id");
    state.backup_jobs.get(id).ok_or_else(|| ApiError::parameter("id", format!("No such job '{id}'")))
}
