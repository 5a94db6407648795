//! `/cluster/tasks` and `/nodes/{node}/tasks`.

use serde_json::Value;

use super::param::{choice, flag, formatted, int, text, vmid};
use super::{Call, Route, as_download, joined, row, without_nulls};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::tasks::{Task, Upid};
use crate::state::values::Version;

pub(super) const ROUTES: &[Route] = &[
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
    let (mut rows, auditor) = (Vec::new(), state.allows(&call.who, "/", "Sys.Audit"));
    for node in state.nodes.keys() {
        let (running, ended): (Vec<_>, Vec<_>) =
            state.tasks_on(node).into_iter().partition(|(_, task)| task.exitstatus.is_none());
        let ended = ended.iter().take(BROADCAST.saturating_sub(running.len()));
        // A token's tasks count as its user's here, so the token itself sees none.
        let visible = running.iter().chain(ended).filter(|(upid, _)| auditor || starter(upid).0 == call.who);
        rows.extend(visible.map(|(upid, task)| {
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
        (auditor || is_own(upid, call))
            && source != if task.exitstatus.is_some() { "active" } else { "archive" }
            && call.text("vmid").is_none_or(|vmid| vmid == upid.id)
            && call.text("typefilter").is_none_or(|kind| kind == upid.kind)
            && call
                .text("userfilter")
                .is_none_or(|part| upid.user.to_lowercase().contains(&part.to_lowercase()))
            && call.number("since").is_none_or(|since: i64| upid.starttime.0 >= since)
            && call.number("until").is_none_or(|until: i64| upid.starttime.0 <= until)
            && !(call.flag("errors") && task.outcome() == "ok")
            && (call.flag("errors") || !call.contains_key("statusfilter") || has_status())
    });
    call.set_total(tasks.len());
    let page = tasks.iter().skip(call.number("start").unwrap_or(0)).take(call.number("limit").unwrap_or(50));
    let rows = page.map(|(upid, task)| {
        if task.exitstatus.is_some() {
            return joined(details(upid), row! { "status": task.exitstatus, "endtime": task.endtime });
        }
        // A running task comes from another file, and its token is not split from its user.
        let unsplit =
            serde_json::json!({ "status": "RUNNING", "saved": "0", "user": upid.user, "tokenid": null });
        without_nulls(joined(details(upid), unsplit))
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
    let missing = "No such file or directory";
    if call.flag("download") {
        let is_paged = call.contains_key("start") || call.contains_key("limit");
        ensure!(!is_paged, "'download' cannot be used together with 'start' or 'limit' parameters");
        let task = task.ok_or_else(|| ApiError::failed(format!("Could not open file - {missing}")))?;
        return Ok(as_download(task.lines().map(|line| format!("{line}\n")).collect()));
    }
    let Some(task) = task else {
        call.set_total(1);
        let line = row! { "n": 1, "t": format!("unable to open file - {missing}") };
        // 8.4 forgets to put this line in a list.
        return Ok(if state.version == Version::V8 { line } else { vec![line].into() });
    };
    let mut lines: Vec<_> = task.lines().collect();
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
    if !is_own(&upid, call) {
        state.require(&call.who, &format!("/nodes/{}", call.node()), privilege)?;
    }
    Ok((upid, state.tasks.get(upid.text).filter(|_| upid.node == call.node())))
}

fn no_such_task() -> ApiError {
    ApiError::parameter("upid", "no such task")
}

/// The user who started the task, and the name of the token if one was used.
fn starter<'a>(upid: &Upid<'a>) -> (&'a str, Option<&'a str>) {
    upid.user.split_once('!').map_or((upid.user, None), |(user, token)| (user, Some(token)))
}

/// A user also owns the tasks of its tokens.
fn is_own(upid: &Upid, call: &Call) -> bool {
    upid.user == call.who || starter(upid).0 == call.who
}

fn identity(upid: &Upid) -> Value {
    let (user, token) = starter(upid);
    row! {
        "upid": upid.text, "node": upid.node, "starttime": upid.starttime, "type": upid.kind, "id": upid.id,
        "user": user, "tokenid": token,
    }
}

fn details(upid: &Upid) -> Value {
    joined(identity(upid), row! { "pid": upid.pid, "pstart": upid.pstart })
}
