//! One timeline of Proxmox's tasks, its cluster log, and this server's audit log.

use std::{collections::VecDeque, ops::ControlFlow, sync::LazyLock};

use regex_lite::Regex;
use tokio_util::sync::CancellationToken;

use super::prelude::*;
use crate::{
    audit_reader::{AuditReader, LoggedCall},
    error::Kind,
    ids::Upid,
    pve::secrets,
};

const TASKS_TOOL: &str = "proxmox_recent_tasks";
const LOG_TOOL: &str = "proxmox_cluster_log";
const MOST_TASKS_A_NODE: usize = 2000;
const MOST_LOG_ENTRIES: usize = 5000;
const MOST_AUDIT_ROWS: usize = 50_000;
/// A call on many guests has a row for each, and every one repeats these words.
const LONGEST_WHAT: usize = 500;

pub(super) static EVENTS: Table = Table {
    name: "events",
    about: "source is task, log (the cluster log, which has edits of VMs and logins) or audit (calls to this server). outcome is ok, running or the error.",
    columns: &[
        time("time"),
        text("who"),
        text("what"),
        VMID,
        GUEST,
        NODE,
        text("outcome"),
        text("source"),
        text("upid"),
    ],
    tools: &[TASKS_TOOL, LOG_TOOL],
    read: |source| events(source).boxed(),
};

/// A row, with its Unix time for sorting.
type Event = (Option<i64>, Cells);

async fn events(source: &Source<'_>) -> Result<Vec<Cells>> {
    let (tasks, log, calls) = tokio::join!(tasks(source), cluster_log(source), audit_log(source));
    let mut events: Vec<Event> = [tasks?, log, calls].into_iter().flatten().collect();
    events.sort_by_key(|(time, _)| *time);
    Ok(events.into_iter().map(|(_, row)| row).collect())
}

async fn tasks(source: &Source<'_>) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    if !source.offers(TASKS_TOOL, "tasks") {
        return Ok(events);
    }
    let inventory = source.inventory().await?;
    source.note_hidden("tasks of other users", "/nodes", &["Sys.Audit"]).await;
    let history =
        |node: &NodeName| api!["nodes", node, "tasks"].with("source", "all").with("limit", MOST_TASKS_A_NODE);
    for (node, tasks) in source.each_node(&inventory, history, &["starttime", "upid"]).await {
        if let Some(oldest) = tasks.first().filter(|_| tasks.len() >= MOST_TASKS_A_NODE) {
            let what = format!("tasks of node {} {}", node.name, before(oldest.integer("starttime")));
            source.lacks(&what, &format!("Only the newest {MOST_TASKS_A_NODE} tasks of a node are read."));
        }
        events.extend(tasks.iter().map(task_event));
    }
    Ok(events)
}

fn before(seconds: Option<i64>) -> String {
    format!(
        "before {}",
        seconds.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok()).unwrap_or_default()
    )
}

fn task_event(task: &Value) -> Event {
    let vmid = task.text("upid").parse::<Upid>().ok().and_then(|upid| upid.vmid);
    let what = format!("{} {}", task.text("type"), if vmid.is_some() { "" } else { task.text("id") });
    let outcome = match task.text("status") {
        "OK" => "ok",
        "" | "RUNNING" => "running",
        other => other,
    };
    let who = match task.text("tokenid") {
        "" => task.text("user").to_owned(),
        token => format!("{}!{token}", task.text("user")),
    };
    let time = task.integer("starttime");
    (
        time,
        cells![
            Cell::time(time),
            who.as_str(),
            what.trim_end(),
            vmid,
            task.text("node"),
            outcome,
            "task",
            task.text("upid")
        ],
    )
}

async fn cluster_log(source: &Source<'_>) -> Vec<Event> {
    const WHAT: &str = "the cluster log";
    if !source.offers(LOG_TOOL, WHAT) {
        return Vec::new();
    }
    source.note_hidden("log entries of other users", "/", &["Sys.Syslog"]).await;
    let read = source
        .model()
        .read_list(api!["cluster", "log"].with("max", MOST_LOG_ENTRIES), &["time", "node", "uid"]);
    let entries = source.attempt(WHAT, read).await.unwrap_or_default();
    if let Some(oldest) = entries.first().filter(|_| entries.len() >= MOST_LOG_ENTRIES) {
        let reason = format!("Only the newest {MOST_LOG_ENTRIES} entries are read.");
        source.lacks(&format!("{WHAT} {}", before(oldest.integer("time"))), &reason);
    }
    // The log notes the start and the end of each task, which has a row of its own.
    let is_of_task = |entry: &Value| {
        ["starting task UPID:", "end task UPID:"].iter().any(|start| entry.text("msg").starts_with(start))
    };
    entries.iter().filter(|entry| !is_of_task(entry)).map(log_event).collect()
}

fn log_event(entry: &Value) -> Event {
    static ABOUT_GUEST: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[a-z ]*(?:VM|CT) (\d+)\b").expect("the pattern is a literal"));
    let (time, message) = (entry.integer("time"), entry.text("msg"));
    let vmid = ABOUT_GUEST.captures(message).and_then(|found| found[1].parse::<Vmid>().ok());
    (
        time,
        cells![
            Cell::time(time),
            entry.text("user"),
            message,
            vmid,
            entry.text("node"),
            Cell::Null,
            "log",
            Cell::Null
        ],
    )
}

async fn audit_log(source: &Source<'_>) -> Vec<Event> {
    const WHAT: &str = "calls to this server";
    if source.scope.nodes.is_some() || !source.offers(TASKS_TOOL, WHAT) {
        return Vec::new();
    }
    let Some(path) = source.pve.audit_log_path() else {
        source.lacks(WHAT, "It keeps no audit log (PROXMOX_AUDIT_LOG). The tasks that it started are here.");
        return Vec::new();
    };
    let cluster = source.pve.cluster_name().map(str::to_owned);
    let is_only_cluster = !source.pve.has_other_clusters();
    let token = source.pve.token_id().to_owned();
    let client = source.pve.client_name().map(str::to_owned);
    let abandoned = CancellationToken::new();
    let _stop_when_dropped = abandoned.clone().drop_guard();
    let read = move || -> std::io::Result<(VecDeque<Event>, Vec<String>)> {
        let log = AuditReader::open(&path)?;
        let (mut events, mut is_cut, mut hides_others) = (VecDeque::new(), false, false);
        log.for_each_call(|call| {
            // A record names no cluster if the server had no config file when it was written.
            if call.0["cluster"].as_str().map_or(is_only_cluster, |name| cluster.as_deref() == Some(name)) {
                // A step's summary can hold a command, so a client with a key of its own sees only its own calls.
                if client.as_ref().is_none_or(|name| call.0["client"] == **name) {
                    events.extend(call_events(&call, &token));
                } else {
                    hides_others = true;
                }
            }
            is_cut |= events.drain(..events.len().saturating_sub(MOST_AUDIT_ROWS)).count() > 0;
            if abandoned.is_cancelled() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let mut problems =
            Vec::from_iter(is_cut.then(|| format!("Only the newest {MOST_AUDIT_ROWS} rows are kept.")));
        if hides_others {
            problems.push(
                "The calls of other clients are not shown. The tasks that they started are here.".to_owned(),
            );
        }
        // The reader's own warnings name files of this machine, which are no client's business.
        if !log.warnings.is_empty() {
            problems.push("Part of the audit log is damaged. `proxmoxctl history` says which.".to_owned());
        }
        Ok((events, problems))
    };
    let read = async {
        let read = tokio::task::spawn_blocking(read).await.unwrap_or_else(|cause| Err(cause.into()));
        read.map_err(|cause| Error::new(Kind::AuditFailed, format!("The audit log cannot be read: {cause}.")))
    };
    let (events, problems) = source.attempt(WHAT, read).await.unwrap_or_default();
    for problem in problems {
        source.lacks(&format!("some {WHAT}"), &problem);
    }
    events.into()
}

/// One row for each guest of the call. Its arguments are left out, since it may have been another client's.
fn call_events(call: &LoggedCall, token: &str) -> Vec<Event> {
    let mut what = call.0.text("tool").to_owned();
    if call.0["steps"].as_array().is_some_and(|steps| !steps.is_empty()) {
        what = format!("{what}: {}", call.what().chars().take(LONGEST_WHAT).collect::<String>());
    }
    let what = secrets::as_read("log", &what);
    let who = call.0["client"].as_str().map_or_else(|| token.to_owned(), |client| format!("client {client}"));
    let time = call.time().map(|time| time.as_second());
    let mut guests: Vec<_> = call.guests().into_iter().map(Some).collect();
    if guests.is_empty() {
        guests.push(None);
    }
    let upid = call.0["tasks"][0].as_str().filter(|_| guests.len() == 1);
    let row = |vmid: Option<Vmid>| {
        cells![Cell::time(time), who.as_str(), what.as_str(), vmid, Cell::Null, call.outcome(), "audit", upid]
    };
    guests.iter().map(|vmid| (time, row(*vmid))).collect()
}
