//! The datastores: their space, its history, and their namespaces.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Call, Route};
use crate::api::{joined, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::pbs::access::{SEES_NAMESPACE, denied};
use crate::state::pbs::names::{MAX_DEPTH, Namespace};
use crate::state::pbs::tasks::Upid;
use crate::state::pbs::{Access, Datastore, Fields, demand};
use crate::state::storage::Usage;

const SEES_FIGURES: &str = "Datastore.Audit|Datastore.Backup";
/// A month of history, half an hour apart.
const SAMPLES: usize = 1440;
const INTERVAL: i64 = 1800;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /admin/datastore", "List the datastores", |state, call| Ok(list(state, &call.who))),
        Route::new(
            "GET /status/datastore-usage",
            "Show each datastore's space, and when it will be full",
            usage,
        ),
        Route::new(
            "GET /admin/datastore/{store}/status",
            "Show a datastore's space and count its snapshots",
            status,
        )
        .params("verbose"),
        Route::new("GET /admin/datastore/{store}/rrd", "Show the history of a datastore's space", rrd)
            .params("timeframe!=hour|day|week|month|year|decade cf!=MAX|AVERAGE")
            .needs("/datastore/{store}", SEES_FIGURES),
        Route::new(
            "GET /admin/datastore/{store}/active-operations",
            "Count what reads and writes a datastore",
            operations,
        )
        .needs("/datastore/{store}", "Datastore.Audit"),
        Route::new(
            "GET /status/metrics",
            "Show the latest figures of the server and its datastores",
            metrics,
        )
        .params("history:flag start-time:start"),
        Route::new("GET /admin/datastore/{store}/namespace", "List namespaces", list_namespaces)
            .params("parent max-depth"),
        Route::new("POST /admin/datastore/{store}/namespace", "Create a namespace", create_namespace)
            .params("name!:level parent"),
        Route::new(
            "DELETE /admin/datastore/{store}/namespace",
            "Remove a namespace and those below it",
            delete_namespace,
        )
        .params("ns! delete-groups error-on-protected"),
    ]
}

fn sees_figures(state: &State, who: &str, store: &str) -> bool {
    state.pbs.allows(who, &format!("/datastore/{store}"), SEES_FIGURES)
}

pub(super) fn list(state: &State, who: &str) -> Value {
    let visible = state.pbs.datastores.iter().filter(|(name, _)| state.pbs.sees_into(who, name));
    let rows = visible.map(|(name, store)| {
        let comment = store.config.text("comment").filter(|_| sees_figures(state, who, name));
        let maintenance = row! { "maintenance": store.config.text("maintenance-mode") };
        joined(json!({ "store": name, "comment": comment, "mount-status": "nonremovable" }), maintenance)
    });
    rows.collect()
}

pub(super) fn space(usage: Usage) -> Value {
    json!({ "total": usage.total, "used": usage.used, "avail": usage.available() })
}

fn usage(state: &mut State, call: &Call) -> ApiResult {
    let mut rows = Vec::new();
    for name in state.pbs.datastores.keys().filter(|name| state.pbs.sees_into(&call.who, name)) {
        let figures = match state.pbs.open(name, Access::Read) {
            _ if !sees_figures(state, &call.who, name) => Value::Null,
            Err(error) => json!({ "error": error.message }),
            Ok(store) => {
                let usage = state.datastore_usage(name);
                let figures = joined(space(usage), json!({ "gc-status": store.gc_status() }));
                joined(figures, forecast(&history(store, usage), state.now.0))
            }
        };
        rows.push(joined(json!({ "store": name, "mount-status": "nonremovable" }), figures));
    }
    Ok(rows.into())
}

/// The shares in use, oldest first. A sample that was not taken is `None`, as the newest one still is.
fn history(store: &Datastore, usage: Usage) -> Vec<Option<f64>> {
    let share_before = |age: usize| match &store.history {
        Some(given) => given.iter().rev().nth(age).copied().filter(|share| *share >= 0.0),
        None => {
            let growth = store.daily_growth.unwrap_or_default().0 as f64 * age as f64 / 48.0;
            Some((usage.used as f64 - growth) / usage.total.max(1) as f64).filter(|share| *share >= 0.0)
        }
    };
    (0..SAMPLES - 1).rev().map(share_before).chain([None]).collect()
}

/// The history, and the date at which a straight line through it reaches the top.
fn forecast(history: &[Option<f64>], now: i64) -> Value {
    let start = now - INTERVAL * SAMPLES as i64;
    let points: Vec<(f64, f64)> =
        (0_u32..).zip(history).filter_map(|(at, share)| Some((f64::from(at), (*share)?))).collect();
    if points.is_empty() {
        return Value::Null;
    }
    let mean = |of: fn(&(f64, f64)) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
    let (mean_at, mean_share) = (mean(|point| point.0), mean(|point| point.1));
    let covariance: f64 = points.iter().map(|(at, share)| (at - mean_at) * (share - mean_share)).sum();
    let variance: f64 = points.iter().map(|(at, _)| (at - mean_at).powi(2)).sum();
    let is_flat = points.windows(2).all(|pair| pair[0].1 == pair[1].1) || covariance == 0.0;
    let full_at = mean_at + (1.0 - mean_share) * variance / covariance;
    let full = if is_flat { 0 } else { (start as f64 + full_at * INTERVAL as f64) as i64 };
    row! {
        "history": history, "history-start": start, "history-delta": INTERVAL,
        "estimated-full-date": (points.len() >= 7).then_some(full),
    }
}

fn status(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("store");
    if !state.pbs.sees_into(&call.who, name) {
        return Err(denied());
    }
    let store = state.pbs.open(name, Access::Read)?;
    let has_figures = sees_figures(state, &call.who, name);
    let figures = space(if has_figures { state.datastore_usage(name) } else { Usage::default() });
    if !call.flag("verbose") {
        return Ok(figures);
    }
    let root = Namespace::new(name, "");
    let groups =
        state.groups_open_to(&call.who, &root, None, "Datastore.Audit|Datastore.Read", SEES_NAMESPACE)?;
    let mut counts = BTreeMap::<&str, (usize, usize)>::new();
    for group in &groups {
        let snapshots = state.snapshots_of(group).len();
        if snapshots > 0 {
            let count = counts.entry(group.kind.as_str()).or_default();
            *count = (count.0 + 1, count.1 + snapshots);
        }
    }
    let of = |kind: &str| {
        counts.get(kind).map(|(groups, snapshots)| json!({ "groups": groups, "snapshots": snapshots }))
    };
    let counts = json!({ "vm": of("vm"), "ct": of("ct"), "host": of("host"), "other": null });
    Ok(joined(figures, row! { "counts": counts, "gc-status": has_figures.then(|| store.gc_status()) }))
}

fn rrd(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("store");
    let usage = state.datastore_usage(name);
    let history = history(state.pbs.open(name, Access::Read)?, usage);
    let (step, count): (i64, i64) = match call.given("timeframe") {
        "hour" => (60, 61),
        "day" => (60, 1440),
        "week" => (INTERVAL, 337),
        "month" => (INTERVAL, 1440),
        "year" => (21_600, 1440),
        _ => (604_800, 523),
    };
    let rows = (0..count).rev().map(|steps| {
        let age = steps * step;
        let within_step =
            history.iter().rev().skip(1 + (age / INTERVAL) as usize).take((step / INTERVAL).max(1) as usize);
        let share = within_step.flatten().next().copied();
        let total = usage.total as f64;
        let figures = share.map(
            |share| json!({ "total": total, "used": total * share, "available": total * (1.0 - share) }),
        );
        joined(json!({ "time": state.now.0 - age }), figures.unwrap_or_default())
    });
    Ok(rows.collect())
}

fn metrics(state: &mut State, call: &Call) -> ApiResult {
    let mut figures = Vec::new();
    if state.pbs.allows(&call.who, "/system/status", "Sys.Audit") {
        figures.push(("host".to_owned(), super::node::ROOT_DISK));
    }
    for name in state.pbs.datastores.keys().filter(|name| state.pbs.open(name, Access::Read).is_ok()) {
        if state.pbs.allows(&call.who, &format!("/datastore/{name}"), "Datastore.Audit") {
            figures.push((format!("datastore/{name}"), state.datastore_usage(name)));
        }
    }
    let points = figures.iter().flat_map(|(id, usage)| {
        let values = [("disk_total", usage.total), ("disk_used", usage.used), ("disk_available", usage.available())];
        values.map(|(metric, bytes)| {
            json!({ "id": id, "metric": metric, "timestamp": state.now, "type": "gauge", "value": bytes as f64 })
        })
    });
    Ok(json!({ "data": points.collect::<Value>() }))
}

fn operations(state: &mut State, call: &Call) -> ApiResult {
    let running = state.pbs.task_list().into_iter().filter(|(_, task)| task.exitstatus.is_none());
    let own: Vec<Upid> = running
        .map(|(upid, _)| upid)
        .filter(|upid| super::tasks::concerns(upid, call.given("store")))
        .collect();
    let reading = own.iter().filter(|upid| upid.kind.starts_with("verif")).count();
    Ok(json!({ "read": reading, "write": own.len() - reading }))
}

fn list_namespaces(state: &mut State, call: &Call) -> ApiResult {
    let parent = Namespace::new(call.given("store"), call.given("parent"));
    namespaces(state, &call.who, &parent, call.number("max-depth"))
}

pub(super) fn namespaces(state: &State, who: &str, parent: &Namespace, depth: Option<i64>) -> ApiResult {
    state.pbs.open(&parent.store, Access::Read)?;
    let sees = |ns: &Namespace| state.pbs.allows(who, &ns.acl_path(), SEES_NAMESPACE);
    let all = state.namespaces_from(parent, depth)?;
    let visible: BTreeSet<_> = all.into_iter().filter(sees).collect();
    if visible.is_empty() {
        return Err(denied());
    }
    Ok(visible.into_iter().map(|ns| json!({ "ns": ns.name })).collect())
}

fn open_parent(state: &State, call: &Call, ns: &Namespace) -> ApiResult<()> {
    demand!(ns.depth() <= MAX_DEPTH, "namespace too deep, {} > max {MAX_DEPTH}", ns.depth());
    demand!(ns.depth() > 0, "Cannot create/delete root namespace!");
    state.pbs.limits_to_owner(&call.who, &ns.parent(), "Datastore.Modify", "")?;
    state.pbs.open(&ns.store, Access::Write).map(drop)
}

fn create_namespace(state: &mut State, call: &Call) -> ApiResult {
    let parent = Namespace::new(call.given("store"), call.given("parent"));
    let ns = parent.join(std::iter::once(call.given("name")));
    open_parent(state, call, &ns)?;
    state.create_namespace(&ns)?;
    Ok(ns.name.into())
}

fn delete_namespace(state: &mut State, call: &Call) -> ApiResult {
    let ns = call.namespace();
    open_parent(state, call, &ns)?;
    let with_groups = call.flag("delete-groups");
    let removed = state.remove_namespace(&ns, with_groups)?;
    if state.has_namespace(&ns) && call.flag_or("error-on-protected", true) {
        demand!(with_groups, "only partially deleted due to existing groups but `delete-groups` not true");
        return Err(super::snapshots::partly_deleted());
    }
    Ok(json!(removed))
}
