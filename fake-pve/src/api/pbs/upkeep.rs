//! Verifying, pruning and collecting garbage on request.

use serde_json::Value;

use super::snapshots::{GROUP, REMOVE, Right, open_group, open_namespace};
use super::{Call, Route};
use crate::api::{joined, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::pbs::jobs::{Job, next_run};
use crate::state::pbs::prune::Mark;
use crate::state::pbs::tasks::Upid;
use crate::state::pbs::verify::{self, Scope};
use crate::state::pbs::{Access, Fields, refusal};
use crate::state::worker::Log;

pub(super) const KEEP: &str = "keep-last keep-hourly keep-daily keep-weekly keep-monthly keep-yearly";
pub(super) const VERIFY: &str = "ns max-depth ignore-verified outdated-after read-threads verify-threads";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "POST /admin/datastore/{store}/verify",
            "Verify a snapshot, a group or a namespace",
            start_verify,
        )
        .params(VERIFY)
        .params("backup-type backup-id backup-time"),
        Route::new("POST /admin/datastore/{store}/prune", "Prune one group", prune)
            .params(GROUP)
            .params(KEEP)
            .params("dry-run use-task"),
        Route::new(
            "POST /admin/datastore/{store}/prune-datastore",
            "Prune every group in and below a namespace",
            prune_all,
        )
        .params(KEEP)
        .params("dry-run ns max-depth"),
        Route::new("POST /admin/datastore/{store}/gc", "Start a garbage collection", start_gc)
            .needs("/datastore/{store}", "Datastore.Modify"),
        Route::new(
            "GET /admin/datastore/{store}/gc",
            "Show a datastore's garbage collection",
            |state, call| gc_row(state, call.given("store")),
        )
        .needs("/datastore/{store}", "Datastore.Audit"),
        Route::new("GET /admin/gc", "List the garbage collection of each datastore", list_gc).params("store"),
        Route::new("GET /admin/gc/{store}", "List the garbage collection of one datastore", list_gc)
            .params("store"),
    ]
}

fn start_verify(state: &mut State, call: &Call) -> ApiResult {
    let right = Right("Datastore.Verify", "Datastore.Backup", Access::Read);
    let ns = call.namespace();
    let is_limited = open_namespace(state, &call.who, &ns, &right)?;
    let place = format!("{}:{}", ns.store, ns.folder().trim_end_matches('/'));
    let (kind, id, scope) = match ["backup-type", "backup-id", "backup-time"]
        .map(|name| call.contains_key(name))
    {
        [true, true, true] => {
            let (group, snapshot) = (open_group(state, call, &right)?, call.snapshot());
            ("verify_snapshot", format!("{place}/{group}/{:08X}", snapshot.time.0), Scope::Snapshot(snapshot))
        }
        [true, true, false] => {
            let group = open_group(state, call, &right)?;
            ("verify_group", format!("{place}/{group}"), Scope::Group(group))
        }
        [false, false, false] => (
            "verify",
            place.trim_end_matches(':').to_owned(),
            Scope::Namespace(ns, is_limited.then(|| call.who.clone())),
        ),
        _ => return Err(refusal("parameters do not specify a backup group or snapshot")),
    };
    let options = call.values.clone();
    Ok(state
        .spawn_on_pbs(kind, &id, &call.who, move |state, log, upid| {
            verify::verify(state, log, upid, &scope, &options)
        })
        .into())
}

fn prune(state: &mut State, call: &Call) -> ApiResult {
    let group = open_group(state, call, &REMOVE)?;
    let marked = state.mark_snapshots(&group, call)?;
    let is_dry = call.flag("dry-run");
    let rows = marked.iter().map(|(snapshot, mark)| {
        row! {
            "backup-type": group.kind, "backup-id": group.id, "backup-time": snapshot.time,
            "keep": *mark != Mark::Remove, "protected": *mark == Mark::Protected,
            "ns": (is_dry && group.ns.depth() > 0).then_some(&group.ns.name),
        }
    });
    let rows: Value = rows.collect();
    if is_dry {
        return Ok(rows);
    }
    let id = format!("{}:{}:{group}", group.ns.store, group.ns.name);
    if call.flag("use-task") {
        let options = call.values.clone();
        let upid = state.spawn_on_pbs("prune", &id, &call.who, move |state, log, _| {
            state.prune_group(log, &group, &marked, &options);
            Ok(())
        });
        return Ok(upid.into());
    }
    let mut log = Log::default();
    state.prune_group(&mut log, &group, &marked, call);
    state.record_pbs_task("prune", &id, &call.who, log);
    Ok(rows)
}

fn prune_all(state: &mut State, call: &Call) -> ApiResult {
    let ns = call.namespace();
    state.pbs.require(&call.who, &ns.acl_path(), "Datastore.Modify|Datastore.Prune")?;
    state.pbs.open(&ns.store, Access::Write)?;
    let (who, options) = (call.who.clone(), call.values.clone());
    let id = format!("{}:{}", ns.store, ns.name);
    Ok(state
        .spawn_on_pbs("prune", &id, &call.who, move |state, log, _| {
            state.prune_namespace(log, &who, &options)
        })
        .into())
}

fn start_gc(state: &mut State, call: &Call) -> ApiResult {
    let store = call.given("store").to_owned();
    state.pbs.open(&store, Access::Write)?;
    let job = Job::new("gc", &store);
    Ok(state
        .run_job(&job, &call.who, move |state, log, upid| state.collect_garbage(log, upid, &store))?
        .into())
}

fn gc_row(state: &State, name: &str) -> ApiResult {
    let store = state.pbs.open(name, Access::Read)?;
    // How the last run went shows only once some run has come to its end.
    let finished = Upid::parse(store.gc.given("upid"));
    let end = finished.as_ref().and(store.gc.time("last-run-endtime"));
    let schedule = store.config.text("gc-schedule");
    let runs = row! {
        "store": name, "schedule": schedule, "last-run-endtime": end,
        "last-run-state": end.and(store.gc.text("last-run-state")),
        "duration": end.zip(finished).map(|(end, upid)| end.since(upid.starttime)),
        "next-run": schedule.and_then(|schedule| next_run(schedule, end.unwrap_or(state.now))),
    };
    Ok(joined(store.gc_status().into(), runs))
}

/// A datastore that cannot be opened is left out. One that is named is shown to any token.
fn list_gc(state: &mut State, call: &Call) -> ApiResult {
    if let Some(name) = call.text("store") {
        return Ok(vec![gc_row(state, name)?].into());
    }
    let visible = state.pbs.datastores.keys().filter(|name| state.pbs.sees_into(&call.who, name));
    Ok(visible.filter_map(|name| gc_row(state, name).ok()).collect())
}
