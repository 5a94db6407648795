//! Changes to SDN wait until they are applied or rolled back. On 9 a client can lock the config meanwhile.

use serde_json::Value;

use super::sdn::STAGED;
use crate::api::param::{Param, flag, text};
use crate::api::section::{Operation, Section, typed};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiResult, ensure};
use crate::state::State;
use crate::state::access::derived_uuid;
use crate::state::values::Version::V9;
use crate::state::values::{Entries, Props, split_list};
use crate::state::worker::Worker;

pub(crate) const LOCK_TOKEN: Param = text("lock-token").only(V9);
const FINISHING: &[Param] = &[LOCK_TOKEN, flag("release-lock").only(V9)];

pub(crate) const ROUTES: &[Route] = &[
    Route::put("/cluster/sdn", apply).needs("/sdn", "SDN.Allocate").params(FINISHING),
    Route::post("/cluster/sdn/rollback", roll_back).needs("/sdn", "SDN.Allocate").params(FINISHING).only(V9),
    Route::post("/cluster/sdn/lock", lock)
        .needs("/sdn", "SDN.Allocate")
        .params(&[flag("allow-pending")])
        .only(V9),
    Route::delete("/cluster/sdn/lock", unlock)
        .needs("/sdn", "SDN.Allocate")
        .params(&[LOCK_TOKEN, flag("force")])
        .only(V9),
    Route::get("/nodes/{node}/sdn/zones", zones_of_node),
];

pub(crate) fn serve_locked(
    section: &Section,
    operation: Operation,
    state: &mut State,
    call: &Call,
) -> ApiResult {
    if call.route.method != "GET" {
        check_lock(state, call)?;
    }
    section.run(operation, state, call)
}

pub(crate) fn serve_staged(
    section: &Section,
    operation: Operation,
    state: &mut State,
    call: &Call,
) -> ApiResult {
    let (name, config) = (file_name(section), section.load(state));
    let running = state.sdn.running.get(name).unwrap_or(&config).clone();
    if call.flag("pending") {
        return show_pending(section, operation, state, call, [&running, &config]);
    }
    if call.flag("running") {
        return section.show(operation, state, call, &running);
    }
    let reply = serve_locked(section, operation, state, call)?;
    if section.load(state) == running {
        state.sdn.running.remove(name);
    } else {
        state.sdn.running.insert(name.into(), running);
    }
    Ok(reply)
}

fn show_pending(
    section: &Section,
    operation: Operation,
    state: &State,
    call: &Call,
    [running, config]: [&Entries; 2],
) -> ApiResult {
    let mut both = running.clone();
    both.extend(config.clone());
    let compare = |row: &Value| {
        let id = row[section.id.name].as_str().unwrap_or_default();
        (section.present)(state, call, operation, pending_row(section, id, running.get(id), config.get(id)))
    };
    Ok(match section.show(operation, state, call, &both)? {
        Value::Array(rows) => rows.iter().map(compare).collect(),
        row => compare(&row),
    })
}

/// The values in force, with those that differ under `pending`.
fn pending_row(section: &Section, id: &str, running: Option<&Props>, config: Option<&Props>) -> Value {
    let (mut shown, mut pending) = (running.cloned().unwrap_or_default(), Props::default());
    for (key, value) in config.into_iter().flat_map(|config| config.iter()) {
        if matches!(key.as_str(), "type" | "vnet") {
            shown.set(key, value);
        } else if shown.get(key) != Some(value) {
            pending.set(key, value);
        }
    }
    for key in shown.keys().filter(|key| config.is_some_and(|config| !config.contains_key(*key))) {
        pending.set(key, "deleted");
    }
    let change = match (running, config) {
        (None, _) => Some("new"),
        (_, None) => Some("deleted"),
        _ => (running != config).then_some("changed"),
    };
    let pending = change.map(|_| typed(&pending, section.options));
    let mut row = joined(section.row(id, &shown), row! { "state": change, "pending": pending });
    row["digest"] = Value::Null;
    row
}

/// Each node then reloads its network, which applies its own pending changes too.
fn apply(state: &mut State, call: &Call) -> ApiResult {
    finish(state, call)?;
    state.sdn.running.clear();
    let worker = Worker::new(state.entry_node(), &call.who, "reloadnetworkall", "");
    let upid = state.spawn(worker, |state, log| {
        for (name, node) in state.nodes.iter_mut().filter(|(_, node)| node.is_online()) {
            log.line(format!("{name}: reloading network config"));
            node.apply_interfaces();
        }
        Ok(())
    });
    Ok(upid.into())
}

fn roll_back(state: &mut State, call: &Call) -> ApiResult {
    finish(state, call)?;
    for section in STAGED {
        if let Some(running) = state.sdn.running.remove(file_name(section)) {
            *(section.entries)(state) = running;
        }
    }
    Ok(Value::Null)
}

fn lock(state: &mut State, call: &Call) -> ApiResult {
    check_lock(state, call)?;
    ensure!(
        call.flag("allow-pending") || state.sdn.running.is_empty(),
        "could not acquire lock for SDN config: configuration has pending changes"
    );
    let token = derived_uuid(&format!("sdn {}", state.now.0));
    state.sdn.lock = Some(token.clone());
    Ok(token.into())
}

fn unlock(state: &mut State, call: &Call) -> ApiResult {
    if !call.flag("force") {
        check_lock(state, call)?;
    }
    state.sdn.lock = None;
    Ok(Value::Null)
}

fn zones_of_node(state: &mut State, call: &Call) -> ApiResult {
    let running = state.sdn.running_zones();
    let zones = state.sdn.zones.iter().filter(|(id, zone)| {
        spans(zone, call.node()) && state.allows(&call.who, &format!("/sdn/zones/{id}"), "SDN.Audit")
    });
    let status = |id: &String| if running.contains_key(id) { "available" } else { "pending" };
    Ok(zones.map(|(id, _)| row! { "zone": id, "status": status(id) }).collect())
}

/// Whether the zone is on that node.
pub(crate) fn spans(zone: &Props, node: &str) -> bool {
    zone.text("nodes").is_none_or(|nodes| split_list(nodes).any(|name| name == node))
}

fn finish(state: &mut State, call: &Call) -> ApiResult<()> {
    check_lock(state, call)?;
    if call.flag("release-lock") {
        state.sdn.lock = None;
    }
    Ok(())
}

fn check_lock(state: &State, call: &Call) -> ApiResult<()> {
    state.check_quorum()?;
    let may_write = state.sdn.lock.as_ref().is_none_or(|token| call.get("lock-token") == Some(token));
    ensure!(may_write, "invalid lock token provided!");
    Ok(())
}

/// Its key in `sdn.running`.
fn file_name(section: &Section) -> &'static str {
    section.path.rsplit('/').next().unwrap_or_default()
}
