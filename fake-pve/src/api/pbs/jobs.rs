//! Verify, prune and sync jobs: who may see and run them, how their runs went, and a pull or push without a job.

use serde_json::Value;

use super::config::{self, Section};
use super::{Call, Route};
use crate::api::{joined, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::access::ROOT;
use crate::state::pbs::access::owns;
use crate::state::pbs::jobs::{Job, last_due, local_namespace, next_run};
use crate::state::pbs::sync::{is_onto_itself, is_push, sync};
use crate::state::pbs::verify::{Scope, verify};
use crate::state::pbs::{Access, BackupServer, Fields, Table, demand};

pub(super) const TRANSFER: &str = "ns remote remote-ns max-depth remove-vanished group-filter[] transfer-last \
    encrypted-only verified-only rate-in rate-out burst-in burst-out worker-threads";
pub(super) const DIRECTIONS: &str = "sync-direction=all|push|pull";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /admin/verify", "List the verify jobs and their last runs", list).params("store"),
        Route::new("GET /admin/prune", "List the prune jobs and their last runs", list).params("store"),
        Route::new("GET /admin/sync", "List the sync jobs and their last runs", list)
            .params("store")
            .params(DIRECTIONS),
        Route::new("POST /admin/verify/{id}/run", "Run a verify job now", run_verify),
        Route::new("POST /admin/prune/{id}/run", "Run a prune job now", run_prune),
        Route::new("POST /admin/sync/{id}/run", "Run a sync job now", run_sync),
        Route::new("POST /pull", "Copy snapshots from a remote or another datastore", transfer)
            .params(TRANSFER)
            .params("store! remote-store! resync-corrupt decryption-keys[]:id"),
        Route::new("POST /push", "Copy snapshots to a remote", transfer)
            .params(TRANSFER)
            .params("store! remote! remote-store! encryption-key:id"),
    ]
}

/// Where the privileges over a sync's other end lie. A pull asks about no namespace there.
fn remote_path(job: &Table) -> String {
    let ns = if is_push(job) { job.given("remote-ns") } else { "" };
    match job.text("remote") {
        Some(remote) => {
            format!("/remote/{remote}/{}/{ns}", job.given("remote-store")).trim_end_matches('/').to_owned()
        }
        None => format!("/datastore/{}", job.given("remote-store")),
    }
}

/// `kind` is the job's config file.
pub(super) fn check_may_see(pbs: &BackupServer, who: &str, kind: &str, job: &Table) -> ApiResult<()> {
    let path = local_namespace(job).acl_path();
    match kind {
        "verify" => pbs.require(who, &path, "Datastore.Audit|Datastore.Verify"),
        "prune" => pbs.require(who, &path, "Datastore.Audit|Datastore.Modify"),
        _ => {
            let sees_other_end = match job.text("remote") {
                Some(_) if is_push(job) => pbs.allows(who, &remote_path(job), "Remote.Audit"),
                Some(remote) => pbs.allows(who, &format!("/remote/{remote}"), "Remote.Audit"),
                None => !is_push(job) && pbs.allows(who, &remote_path(job), "Datastore.Audit"),
            };
            demand!(sees_other_end && pbs.allows(who, &path, "Datastore.Audit"), "permission check failed");
            Ok(())
        }
    }
}

/// Running a job takes the same privileges as changing it.
pub(super) fn check_may_change(pbs: &BackupServer, who: &str, kind: &str, job: &Table) -> ApiResult<()> {
    let path = local_namespace(job).acl_path();
    match kind {
        "verify" => pbs.require(who, &path, "Datastore.Verify"),
        "prune" => pbs.require(who, &path, "Datastore.Modify"),
        _ => {
            let here = |privilege: &str| pbs.allows(who, &path, privilege);
            let there =
                |privilege: &str| job.contains_key("remote") && pbs.allows(who, &remote_path(job), privilege);
            let acts_as_owner = here("Datastore.Backup")
                && (owns(who, job.text("owner").unwrap_or(ROOT)) || here("Datastore.Modify"));
            let keeps_all = !job.flag("remove-vanished");
            let is_allowed = if is_push(job) {
                there("Remote.DatastoreBackup")
                    && (keeps_all || there("Remote.DatastorePrune"))
                    && (here("Datastore.Read") || acts_as_owner)
            } else {
                acts_as_owner
                    && (keeps_all || here("Datastore.Prune"))
                    && (!job.contains_key("remote") || there("Remote.Read"))
            };
            demand!(is_allowed && here("Datastore.Audit"), "permission check failed");
            Ok(())
        }
    }
}

/// The check of a pull that no job describes, and of a look at another's sync task.
pub(super) fn check_may_pull(pbs: &BackupServer, who: &str, pull: &Table) -> ApiResult<()> {
    let path = local_namespace(pull).acl_path();
    pbs.require(who, &path, "Datastore.Backup")?;
    pbs.require(
        who,
        &remote_path(pull),
        if pull.contains_key("remote") { "Remote.Read" } else { "Datastore.Backup" },
    )?;
    if pull.flag("remove-vanished") { pbs.require(who, &path, "Datastore.Prune") } else { Ok(()) }
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    let section = Section::of(call);
    call.show_digest(&section.file_content(state));
    let jobs = config::visible(state, call, section).into_iter();
    let rows = jobs.filter(|(_, job)| call.text("store").is_none_or(|store| store == job.given("store"))).map(|(id, job)| {
        let schedule = job.text("schedule").filter(|_| !job.flag("disable"));
        let runs = row! {
            "last-run-upid": job.get("last-run-upid"), "last-run-state": job.get("last-run-state"),
            "last-run-endtime": job.get("last-run-endtime"),
            "next-run": schedule.and_then(|schedule| next_run(schedule, last_due(job).unwrap_or(state.now))),
        };
        joined(section.row(id, job), runs)
    });
    Ok(rows.collect())
}

/// The job that a request names, if the caller may run it.
fn runnable(state: &State, call: &Call) -> ApiResult<(Job, Table)> {
    let section = Section::of(call);
    let settings = section.entry(state, call.given("id"))?;
    check_may_change(&state.pbs, &call.who, section.file, settings).map_err(|mut error| {
        if section.file == "sync" {
            error.message += &format!(", '{}' is missing access", call.who);
        }
        error
    })?;
    Ok((Job::new(section.file, call.given("id")), settings.clone()))
}

fn run_verify(state: &mut State, call: &Call) -> ApiResult {
    let (job, settings) = runnable(state, call)?;
    state.pbs.open(settings.given("store"), Access::Read)?;
    let name = job.task_id(&settings);
    let upid = state.run_job(&job, &call.who, move |state, log, upid| {
        log.line(format!("Starting datastore verify job '{name}'"));
        verify(state, log, upid, &Scope::Namespace(local_namespace(&settings), None), &settings)
    });
    upid.map(Value::from)
}

fn run_prune(state: &mut State, call: &Call) -> ApiResult {
    let (job, settings) = runnable(state, call)?;
    state.pbs.open(settings.given("store"), Access::Write)?;
    let (name, who) = (job.id.clone(), call.who.clone());
    let upid = state.run_job(&job, &call.who, move |state, log, _| {
        log.line(format!("prune job '{name}'"));
        state.prune_namespace(log, &who, &settings)
    });
    upid.map(Value::from)
}

fn run_sync(state: &mut State, call: &Call) -> ApiResult {
    let (job, settings) = runnable(state, call)?;
    demand!(!is_onto_itself(&settings), "can't sync to same datastore");
    let name = job.task_id(&settings);
    let upid = state.run_job(&job, &call.who, move |state, log, _| {
        log.line(format!("Starting datastore sync job '{name}'"));
        sync(state, log, &settings)?;
        log.line(format!("sync job '{name}' end"));
        Ok(())
    });
    upid.map(Value::from)
}

fn transfer(state: &mut State, call: &Call) -> ApiResult {
    let mut settings = call.values.clone();
    settings.set("owner", call.who.as_str());
    let store = call.given("store");
    if call.route.path == "/push" {
        settings.set("sync-direction", "push");
        state.pbs.require(&call.who, &remote_path(&settings), "Remote.DatastoreBackup")?;
        if call.flag("remove-vanished") {
            state.pbs.require(&call.who, &remote_path(&settings), "Remote.DatastorePrune")?;
        }
        state.pbs.require(&call.who, &call.namespace().acl_path(), "Datastore.Read|Datastore.Backup")?;
    } else {
        demand!(!is_onto_itself(&settings), "can't sync to same datastore");
        check_may_pull(&state.pbs, &call.who, &settings)?;
    }
    match call.text("remote") {
        Some(remote) => demand!(state.pbs.entry("remote", remote).is_some(), "no such remote '{remote}'"),
        None => {
            state.pbs.open(call.given("remote-store"), Access::Read)?;
        }
    }
    state.pbs.open(store, if is_push(&settings) { Access::Read } else { Access::Write })?;
    Ok(state.spawn_on_pbs("sync", store, &call.who, move |state, log, _| sync(state, log, &settings)).into())
}
