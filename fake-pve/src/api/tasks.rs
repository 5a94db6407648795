//! `/cluster/tasks` and `/nodes/{node}/tasks`.

use serde_json::Value;

use super::param::{choice, flag, formatted, int, text, vmid};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::tasks::{Task, Upid};

pub const ROUTES: &[Route] = &[
    Route::get("/cluster/tasks", recent),
    Route::get("/nodes/{node}/tasks", history).params(&[
        flag("errors"),
        int("limit").min(0),
        int("start").min(0),
        int("since"),
        int("until"),
        choice("source", "archive active all"),
        formatted("statusfilter", "pve-task-status-type-list"),
        text("typefilter"),
        text("userfilter"),
        vmid("vmid"),
    ]),
    Route::get("/nodes/{node}/tasks/{upid}/status", status),
    Route::get("/nodes/{node}/tasks/{upid}/log", log).params(&[
        int("start").min(0),
        int("limit").min(0),
        flag("download"),
    ]),
    Route::delete("/nodes/{node}/tasks/{upid}", stop),
];

/// How many tasks each node tells the cluster about, unless more are running.
const BROADCAST: usize = 25;

fn recent(state: &mut State, call: &Call) -> ApiResult {
    let mut rows = Vec::new();
    for node in state.nodes.keys().filter(|_| state.allows(&call.who, "/", "Sys.Audit")) {
        let (running, ended): (Vec<_>, Vec<_>) =
            state.tasks_on(node).into_iter().partition(|(_, task)| task.exitstatus.is_none());
        let ended = ended.iter().take(BROADCAST.saturating_sub(running.len()));
        rows.extend(running.iter().chain(ended).map(|(upid, task)| {
            let saved = if task.exitstatus.is_some() { "1" } else { "0" };
            joined(
                identity(upid),
                row! { "saved": saved, "status": task.exitstatus, "endtime": task.endtime },
            )
        }));
    }
    Ok(rows.into())
}

fn history(state: &mut State, call: &Call) -> ApiResult {
    let auditor = state.allows(&call.who, &format!("/nodes/{}", call.node()), "Sys.Audit");
    let source = call.text("source").unwrap_or("archive");
    let mut tasks = state.tasks_on(call.node());
    tasks.retain(|(upid, task)| {
        let has_status =
            || call.list("statusfilter").any(|status| status.eq_ignore_ascii_case(task.outcome()));
        (auditor || upid.user == call.who)
            && source != if task.exitstatus.is_some() { "active" } else { "archive" }
            && call.text("vmid").is_none_or(|vmid| vmid == upid.id)
            && call.text("typefilter").is_none_or(|kind| kind == upid.kind)
            && call
                .text("userfilter")
                .is_none_or(|part| upid.user.to_lowercase().contains(&part.to_lowercase()))
            && call.number("since").is_none_or(|since: i64| upid.starttime.0 >= since)
            && call.number("until").is_none_or(|until: i64| upid.starttime.0 <= until)
            && !(call.flag("errors") && task.outcome() == "ok")
            && (!call.contains_key("statusfilter") || has_status())
    });
    call.set_total(tasks.len());
    let page = tasks.iter().skip(call.number("start").unwrap_or(0)).take(call.number("limit").unwrap_or(50));
    let rows = page.map(|(upid, task)| {
        let status = task.exitstatus.as_deref().unwrap_or("RUNNING");
        joined(details(upid), row! { "status": status, "endtime": task.endtime })
    });
    Ok(rows.collect())
}

fn status(state: &mut State, call: &Call) -> ApiResult {
    let (upid, task) = find(state, call, "Sys.Audit")?;
    let task = task.ok_or_else(no_such_task)?;
    let status = if task.exitstatus.is_some() { "stopped" } else { "running" };
    Ok(joined(details(&upid), row! { "status": status, "exitstatus": task.exitstatus }))
}

fn log(state: &mut State, call: &Call) -> ApiResult {
    let (_, task) = find(state, call, "Sys.Audit")?;
    let mut lines: Vec<_> = match task {
        Some(task) => task.lines().collect(),
        None => vec!["unable to open file - No such file or directory".into()],
    };
    if lines.is_empty() {
        lines.push("no content".into());
    }
    call.set_total(lines.len());
    let limit = Some(call.number("limit").unwrap_or(50)).filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let page = lines.into_iter().zip(1_u64..).skip(call.number("start").unwrap_or(0)).take(limit);
    Ok(page.map(|(line, number)| row! { "n": number, "t": line }).collect())
}

fn stop(state: &mut State, call: &Call) -> ApiResult {
    find(state, call, "Sys.Modify")?.1.ok_or_else(no_such_task)?;
    state.stop_task(call.given("upid"));
    Ok(Value::Null)
}

/// `privilege` is needed for the tasks of others. A node knows only its own tasks.
fn find<'a>(state: &'a State, call: &'a Call, privilege: &str) -> ApiResult<(Upid<'a>, Option<&'a Task>)> {
    let upid = Upid::parse(call.given("upid"));
    let upid = upid.ok_or_else(|| ApiError::parameter("upid", "unable to parse worker upid"))?;
    if upid.user != call.who {
        state.require(&call.who, &format!("/nodes/{}", call.node()), privilege)?;
    }
    Ok((upid, state.tasks.get(upid.text).filter(|_| upid.node == call.node())))
}

fn no_such_task() -> ApiError {
    ApiError::parameter("upid", "no such task")
}

fn identity(upid: &Upid) -> Value {
    row! {
        "upid": upid.text, "node": upid.node, "starttime": upid.starttime, "type": upid.kind, "id": upid.id,
        "user": upid.user,
    }
}

fn details(upid: &Upid) -> Value {
    let (user, token) =
        upid.user.split_once('!').map_or((upid.user, None), |(user, token)| (user, Some(token)));
    joined(identity(upid), row! { "pid": upid.pid, "pstart": upid.pstart, "user": user, "tokenid": token })
}
