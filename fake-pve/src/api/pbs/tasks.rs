//! The backup server's tasks: their list, their status, their logs, and stopping one.

use serde_json::{Value, json};

use super::jobs::check_may_pull;
use super::{Call, Route};
use crate::api::{joined, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::pbs::access::{owns, user_of};
use crate::state::pbs::tasks::{Upid, log_lines, outcome};
use crate::state::pbs::{BackupServer, Fields, NO_FILE, Table, demand, refusal};
use crate::state::tasks::Task;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /nodes/{node}/tasks", "List tasks, newest first", list)
            .params("start limit store running errors userfilter since until typefilter")
            .params("statusfilter[]=ok|warning|error|unknown"),
        Route::new("GET /nodes/{node}/tasks/{upid}/status", "Show a task's status", status),
        Route::new("GET /nodes/{node}/tasks/{upid}/log", "Read a task's log", log)
            .params("start:count limit:count download test-status")
            .ignoring_body(),
        Route::new("DELETE /nodes/{node}/tasks/{upid}", "Stop a task", stop),
    ]
}

/// Whether the `store` filter keeps a task.
pub(super) fn concerns(upid: &Upid, store: &str) -> bool {
    let field = |index| upid.id.split(':').nth(index) == Some(store);
    match upid.kind {
        "syncjob" => field(2),
        "prune" | "prunejob" | "backup" | "garbage_collection" => field(0),
        kind => kind.starts_with("verif") && field(0),
    }
}

/// Without `Sys.Audit`, one sees one's own tasks, and those of the jobs that one could run.
fn may_see(pbs: &BackupServer, who: &str, upid: &Upid) -> bool {
    if owns(who, upid.user) || pbs.allows(who, "/system/tasks", "Sys.Audit") {
        return true;
    }
    let fields: Vec<_> = upid.id.split(':').collect();
    match (upid.kind, fields.as_slice()) {
        ("verificationjob", [store, ..]) => {
            pbs.allows(who, &format!("/datastore/{store}"), "Datastore.Verify")
        }
        ("garbage_collection" | "prune" | "prunejob", [store, below @ ..]) => pbs.allows(
            who,
            &format!("/datastore/{store}/{}", below.first().unwrap_or(&"")),
            "Datastore.Modify",
        ),
        ("syncjob", [remote, remote_store, store, ns, ..]) => {
            let settings =
                [("remote", *remote), ("remote-store", *remote_store), ("store", *store), ("ns", *ns)];
            let pull: Table = settings
                .into_iter()
                .filter(|(_, value)| *value != "-")
                .map(|(key, value)| (key.to_owned(), value.into()))
                .collect();
            check_may_pull(pbs, who, &pull).is_ok()
        }
        _ => false,
    }
}

fn passes_filters(call: &Call, upid: &Upid, task: &Task) -> bool {
    let outcome = outcome(task);
    let wanted = call.texts("statusfilter");
    call.time("since").is_none_or(|since| upid.starttime >= since)
        && call.time("until").is_none_or(|until| upid.starttime <= until)
        && upid.user.contains(call.given("userfilter"))
        && upid.kind.contains(call.given("typefilter"))
        && call.text("store").is_none_or(|store| concerns(upid, store))
        && !(call.flag("running") && outcome.is_some())
        && !(call.flag("errors") && outcome == Some("ok"))
        && (wanted.is_empty() || outcome.is_some_and(|outcome| wanted.contains(&outcome)))
}

/// The first row or line, and how many follow. A `limit` of 0 is no limit.
fn window(call: &Call) -> (usize, usize) {
    let count = |name: &str| call.number(name).and_then(|number| usize::try_from(number).ok());
    let limit = count("limit").unwrap_or(50);
    (count("start").unwrap_or(0), if limit == 0 { usize::MAX } else { limit })
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    for number in ["start", "limit"].into_iter().filter_map(|name| call.number(name)) {
        demand!(number >= 0, "invalid value: integer `{number}`, expected u64");
    }
    let (start, limit) = window(call);
    let tasks = state.pbs.task_list().into_iter();
    let shown =
        tasks.filter(|(upid, task)| passes_filters(call, upid, task) && may_see(&state.pbs, &call.who, upid));
    let rows = shown.skip(start).take(limit).map(|(upid, task)| {
        let fields = json!({
            "upid": upid.text, "node": "localhost", "pid": upid.pid, "pstart": upid.pstart, "starttime": upid.starttime,
            "worker_type": upid.kind, "worker_id": worker_id(&upid), "user": upid.user,
        });
        joined(fields, row! { "endtime": task.endtime, "status": task.exitstatus })
    });
    let rows: Vec<_> = rows.collect();
    // A full page counts one more, whether or not another follows.
    call.set_beside("total", start.saturating_add(rows.len() + usize::from(rows.len() == limit)));
    Ok(rows.into())
}

fn worker_id(upid: &Upid) -> Value {
    if upid.id.is_empty() { Value::Null } else { upid.id.as_str().into() }
}

fn visible_upid<'a>(state: &State, call: &'a Call) -> ApiResult<Upid<'a>> {
    let upid = Upid::parse(call.given("upid")).filter(|upid| may_see(&state.pbs, &call.who, upid));
    upid.ok_or_else(|| refusal("task access not allowed"))
}

/// A task that the server has never heard of has stopped, for a reason that is `unknown`.
fn status(state: &mut State, call: &Call) -> ApiResult {
    let upid = visible_upid(state, call)?;
    let exit = state.pbs.tasks.get(upid.text).map_or(Some("unknown"), |task| task.exitstatus.as_deref());
    let fields = json!({
        "upid": upid.text, "node": upid.node, "pid": upid.pid, "pstart": upid.pstart, "starttime": upid.starttime,
        "type": upid.kind, "id": worker_id(&upid), "user": user_of(upid.user),
        "status": if exit.is_some() { "stopped" } else { "running" },
    });
    Ok(joined(
        fields,
        row! { "tokenid": upid.user.split_once('!').map(|(_, name)| name), "exitstatus": exit },
    ))
}

fn log(state: &mut State, call: &Call) -> ApiResult {
    let upid = visible_upid(state, call)?;
    let is_download = call.flag("download");
    let has_others = ["start", "limit", "test-status"].into_iter().any(|name| call.contains_key(name));
    demand!(!(is_download && has_others), "Parameter 'download' cannot be used with other parameters");
    let task = state.pbs.tasks.get(upid.text).ok_or_else(|| refusal(NO_FILE))?;
    let lines = log_lines(&upid, task);
    if is_download {
        return Ok(
            call.send_file("text/plain", lines.iter().flat_map(|line| line.bytes().chain(*b"\n")).collect())
        );
    }
    call.set_beside("total", lines.len());
    call.set_beside("success", 1);
    if call.flag("test-status") {
        call.set_beside("active", task.exitstatus.is_none());
    }
    // Lines count from 1, so a `start` of 0 and of 1 are the same.
    let (start, limit) = window(call);
    let page = (1_usize..).zip(lines).skip(start.saturating_sub(1)).take(limit);
    Ok(page.map(|(n, t)| json!({ "n": n, "t": t })).collect())
}

fn stop(state: &mut State, call: &Call) -> ApiResult {
    let upid = call.given("upid");
    if Upid::parse(upid).is_none_or(|upid| upid.user != call.who) {
        state.pbs.require(&call.who, "/system/tasks", "Sys.Modify")?;
    }
    if state.pbs.is_running(upid) {
        state.interrupt(upid, "abort requested - aborting task");
    }
    Ok(Value::Null)
}
