//! `/cluster/ha`: managed resources, their placement, and what the manager reports.

use serde_json::Value;

use super::param::{DIGEST, Param, choice, flag, formatted, group, int, text};
use super::section::{check_digest, chosen, digest, edit, typed};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::journal::Effect;
use crate::state::State;
use crate::state::guest::{GuestRef, Kind, Vmid};
use crate::state::jobs::HaResource;
use crate::state::values::Version::{V8, V9};
use crate::state::values::{Props, split_list};

const SID: Param = formatted("sid", "pve-ha-resource-or-vm-id").required();
const STATE: Param = choice("state", "started stopped enabled disabled ignored");
const OPTIONS: &[Param] = &[
    text("comment").max_len(4096),
    formatted("group", "pve-configid"),
    int("max_restart").min(0),
    int("max_relocate").min(0),
    flag("failback").only(V9),
];
const RULE_TYPE: Param = choice("type", "node-affinity resource-affinity");
const RULE_ID: Param = formatted("rule", "pve-configid").required();
const RULE: &[Param] = &[
    RULE_TYPE.required(),
    formatted("resources", "pve-ha-resource-id-list").required(),
    choice("affinity", "positive negative"),
    text("nodes"),
    text("comment").max_len(4096),
    flag("strict"),
    flag("disable"),
];

pub const ROUTES: &[Route] = &[
    Route::get("/cluster/ha/resources", list).needs("/", "Sys.Audit").params(&[choice("type", "ct vm")]),
    Route::get("/cluster/ha/resources/{sid}", read).needs("/", "Sys.Audit").params(&[SID]),
    Route::post("/cluster/ha/resources", create).needs("/", "Sys.Console").params(&[
        SID,
        STATE,
        group(OPTIONS),
    ]),
    Route::put("/cluster/ha/resources/{sid}", update).needs("/", "Sys.Console").params(&[
        SID,
        STATE,
        group(OPTIONS),
        formatted("delete", "pve-configid-list"),
        DIGEST,
    ]),
    Route::delete("/cluster/ha/resources/{sid}", delete)
        .needs("/", "Sys.Console")
        .params(&[SID, flag("purge").only(V9)]),
    Route::get("/cluster/ha/status/current", status).needs("/", "Sys.Audit"),
    Route::get("/cluster/ha/groups", list_groups).needs("/", "Sys.Audit"),
    Route::get("/cluster/ha/rules", list_rules).only(V9).needs("/", "Sys.Audit").params(&[RULE_TYPE]),
    Route::post("/cluster/ha/rules", create_rule)
        .only(V9)
        .needs("/", "Sys.Console")
        .params(&[RULE_ID, group(RULE)]),
    Route::delete("/cluster/ha/rules/{rule}", delete_rule)
        .only(V9)
        .needs("/", "Sys.Console")
        .params(&[RULE_ID]),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let resources = state.ha.resources.iter().filter(|(sid, _)| sid.starts_with(call.given("type")));
    Ok(resources.map(|(sid, resource)| resource_row(state, sid, resource)).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let sid = service_id(state, call)?;
    Ok(resource_row(state, &sid, managed(state, &sid)?))
}

/// Without a `state`, the guest is started.
fn create(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let sid = service_id(state, call)?;
    let at =
        guest_of(state, &sid).ok_or_else(|| ApiError::failed(format!("resource '{sid}' does not exist")))?;
    ensure!(
        !state.ha.resources.contains_key(&sid),
        "create resource failed: resource ID '{sid}' already defined"
    );
    check_group(state, call)?;
    state
        .ha
        .resources
        .insert(sid.clone(), HaResource { options: chosen(call, OPTIONS), ..HaResource::default() });
    journal_change(state, &sid);
    state.request_ha_state(&at, wanted_state(call).unwrap_or("started"))?;
    Ok(Value::Null)
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let sid = service_id(state, call)?;
    let mut options = managed(state, &sid)?.options.clone();
    check_digest(call, &state.ha.resources)?;
    check_group(state, call)?;
    edit(&mut options, call, OPTIONS)?;
    if let Some((at, wanted)) = guest_of(state, &sid).zip(wanted_state(call)) {
        state.request_ha_state(&at, wanted)?;
    }
    journal_change(state, &sid);
    state.ha.resources.entry(sid).and_modify(|resource| resource.options = options);
    Ok(Value::Null)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let sid = service_id(state, call)?;
    ensure!(state.ha.resources.remove(&sid).is_some(), "cannot delete service '{sid}', not HA managed!");
    if state.version == V9 && call.flag_or("purge", true) {
        state.ha.remove_from_rules(&sid);
    }
    journal_change(state, &sid);
    Ok(Value::Null)
}

/// A cluster without resources has no master and no local managers to report.
fn status(state: &mut State, _: &Call) -> ApiResult {
    let (here, quorate, now) = (state.entry_node(), state.is_quorate(), state.now);
    let quorum = if quorate { "OK".to_owned() } else { format!("No quorum on node '{here}'!") };
    let mut rows = vec![
        row! { "id": "quorum", "type": "quorum", "node": here, "status": quorum, "quorate": u8::from(quorate) },
    ];
    let active = !state.ha.resources.is_empty();
    let clock = "%a %b %e %H:%M:%S %Y";
    if active {
        let status = format!("{here} (active, {})", now.format(clock));
        rows.push(
            row! { "id": "master", "type": "master", "node": here, "status": status, "timestamp": now },
        );
    }
    if state.version == V9 {
        let (armed, watchdog) = if active { ("armed", "active") } else { ("standby", "standby") };
        let status = format!("{armed} (CRM watchdog {watchdog})");
        rows.push(
            row! { "id": "fencing", "type": "fencing", "node": here, "status": status, "armed-state": armed },
        );
    }
    for (name, node) in state.nodes.iter().filter(|_| active) {
        let busy =
            state.ha.resources.keys().any(|sid| guest_of(state, sid).is_some_and(|at| at.node == *name));
        let (condition, watchdog) = match (node.is_online(), busy) {
            (false, _) => ("old timestamp - dead?", "standby"),
            (true, true) => ("active", "active"),
            (true, false) => ("idle", "standby"),
        };
        let watchdog = if state.version == V9 { format!(" watchdog {watchdog},") } else { String::new() };
        let seen = node.offline_since.unwrap_or(now);
        let status = format!("{name} ({condition},{watchdog} {})", seen.format(clock));
        rows.push(row! { "id": format!("lrm:{name}"), "type": "lrm", "node": name, "status": status, "timestamp": seen });
    }
    rows.extend(state.ha.resources.iter().map(|(sid, resource)| service_row(state, sid, resource)));
    Ok(rows.into())
}

fn service_row(state: &State, sid: &str, resource: &HaResource) -> Value {
    let at = guest_of(state, sid);
    let running = at.as_ref().and_then(|at| state.guest(at).ok()).is_some_and(|guest| guest.is_running());
    let shown = match resource.reported_state() {
        _ if at.is_none() => "not found",
        "started" if !running => "starting",
        "stopped" | "disabled" if running => "stopping",
        settled => settled,
    };
    let node = at.as_ref().map(|at| at.node.as_str());
    let by_default = (state.version == V9).then_some(1);
    let row = row! {
        "id": format!("service:{sid}"), "type": "service", "sid": sid, "node": node, "state": shown,
        "status": format!("{sid} ({}, {shown})", node.unwrap_or("---")),
        "request_state": resource.state, "crm_state": resource.reported_state().replace("disabled", "stopped"),
        "max_restart": 1, "max_relocate": 1, "failback": by_default, "auto-rebalance": by_default,
    };
    joined(row, typed(&resource.options, OPTIONS))
}

fn list_groups(state: &mut State, _: &Call) -> ApiResult {
    ensure!(state.version == V8, "cannot index groups: ha groups have been migrated to rules");
    let groups = &state.ha.groups;
    let rows = groups.iter().map(|(id, group)| {
        joined(typed(group, RULE), row! { "group": id, "type": "group", "digest": digest(groups) })
    });
    Ok(rows.collect())
}

fn list_rules(state: &mut State, call: &Call) -> ApiResult {
    let rules = &state.ha.rules;
    let wanted =
        rules.iter().filter(|(_, rule)| call.text("type").is_none_or(|only| rule.text("type") == Some(only)));
    Ok(wanted
        .map(|(id, rule)| joined(typed(rule, RULE), row! { "rule": id, "digest": digest(rules) }))
        .collect())
}

fn create_rule(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let (id, rule): (_, Props) = (call.given("rule"), chosen(call, RULE));
    ensure!(!state.ha.rules.contains_key(id), "create ha rule failed: HA rule '{id}' already defined");
    let needed = if call.given("type") == "node-affinity" { "nodes" } else { "affinity" };
    ensure!(rule.contains_key(needed), "create ha rule failed: missing value for required option '{needed}'");
    for sid in split_list(call.given("resources")) {
        ensure!(
            state.ha.resources.contains_key(sid),
            "create ha rule failed: cannot use unmanaged resource(s) {sid}."
        );
    }
    state.ha.rules.insert(id.into(), rule);
    Ok(Value::Null)
}

fn delete_rule(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    state.ha.rules.remove(call.given("rule"));
    Ok(Value::Null)
}

/// A bare VMID stands for whichever kind of guest has it.
fn service_id(state: &State, call: &Call) -> ApiResult<String> {
    let sid = call.given("sid");
    let Ok(vmid) = sid.parse::<Vmid>() else { return Ok(sid.to_owned()) };
    let by_guest = state.find_guest(vmid).map(|(kind, _)| kind.service_id(vmid));
    let by_entry = || {
        Kind::BOTH
            .map(|kind| kind.service_id(vmid))
            .into_iter()
            .find(|sid| state.ha.resources.contains_key(sid))
    };
    by_guest.or_else(by_entry).ok_or_else(|| {
        ApiError::failed(format!("unable do detect SID from VMID - VM/CT {vmid} does not exist"))
    })
}

fn guest_of(state: &State, sid: &str) -> Option<GuestRef> {
    state.locate(vmid_of(sid)?).filter(|at| at.kind.service_id(at.vmid) == sid)
}

fn vmid_of(sid: &str) -> Option<Vmid> {
    sid.split_once(':')?.1.parse().ok()
}

fn managed<'a>(state: &'a State, sid: &str) -> ApiResult<&'a HaResource> {
    state.ha.resources.get(sid).ok_or_else(|| ApiError::failed(format!("no such resource '{sid}'")))
}

fn wanted_state(call: &Call) -> Option<&str> {
    call.text("state").map(|state| if state == "enabled" { "started" } else { state })
}

fn check_group(state: &State, call: &Call) -> ApiResult<()> {
    let Some(name) = call.text("group") else { return Ok(()) };
    ensure!(state.version == V8, "invalid parameter 'group': ha groups have been migrated to rules");
    ensure!(state.ha.groups.contains_key(name), "HA group '{name}' does not exist");
    Ok(())
}

fn resource_row(state: &State, sid: &str, resource: &HaResource) -> Value {
    let kind = sid.split(':').next();
    let row =
        row! { "sid": sid, "type": kind, "state": resource.state, "digest": digest(&state.ha.resources) };
    joined(row, typed(&resource.options, OPTIONS))
}

/// The guest's own data does not change, so nothing else would tie this effect to it.
fn journal_change(state: &mut State, sid: &str) {
    state.journal.effects.push(Effect::changed(format!("ha resource {sid}"), vmid_of(sid)));
}
