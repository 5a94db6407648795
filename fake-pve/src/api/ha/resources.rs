//! `/cluster/ha/resources`: the guests that HA manages.

use serde_json::Value;

use super::{COMMENT, DELETE, DIGEST, blocker_rows, edited};
use crate::api::param::{Param, choice, flag, formatted, group, int, node};
use crate::api::section::{check_digest, chosen, digest, typed};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::journal::Effect;
use crate::state::State;
use crate::state::guest::Vmid;
use crate::state::ha::vmid_of;
use crate::state::jobs::HaResource;
use crate::state::values::Version::{V8, V9};

const SID: Param = formatted("sid", "pve-ha-resource-or-vm-id").required();
const TYPE: Param = choice("type", "ct vm");
const STATE: Param = choice("state", "started stopped enabled disabled ignored");
const OPTIONS: &[Param] = &[
    COMMENT,
    formatted("group", "pve-configid"),
    int("max_restart").min(0),
    int("max_relocate").min(0),
    flag("failback").only(V9),
    flag("auto-rebalance").only(V9),
];
const MOVE: Route = Route::post("/cluster/ha/resources/{sid}/migrate", request_move)
    .needs("/", "Sys.Console")
    .params(&[SID, node("node").required()]);

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/cluster/ha/resources", list).needs("/", "Sys.Audit").params(&[TYPE]),
    Route::get("/cluster/ha/resources/{sid}", read).needs("/", "Sys.Audit").params(&[SID]),
    Route::post("/cluster/ha/resources", create).needs("/", "Sys.Console").params(&[
        SID,
        TYPE,
        STATE,
        group(OPTIONS),
    ]),
    Route::put("/cluster/ha/resources/{sid}", update).needs("/", "Sys.Console").params(&[
        SID,
        STATE,
        group(OPTIONS),
        DELETE,
        DIGEST,
    ]),
    Route::delete("/cluster/ha/resources/{sid}", delete)
        .needs("/", "Sys.Console")
        .params(&[SID, flag("purge").only(V9)]),
    MOVE,
    MOVE.at("/cluster/ha/resources/{sid}/relocate"),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let resources = state.ha.resources.iter().filter(|(sid, _)| sid.starts_with(call.given("type")));
    let digest = config_digest(state);
    Ok(resources.map(|(sid, resource)| resource_row(state, sid, resource, &digest)).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let sid = service_id(state, call)?;
    Ok(resource_row(state, &sid, configured(state, &sid)?, &config_digest(state)))
}

/// Without a `state`, the guest is started.
fn create(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let sid = service_id(state, call)?;
    ensure!(sid.starts_with(call.given("type")), "types does not match");
    check_groups_exist(state, call)?;
    check_guest(state, &sid)?;
    ensure!(
        !state.ha.resources.contains_key(&sid),
        "create resource failed: resource ID '{sid}' already defined"
    );
    let wanted = wanted_state(call).unwrap_or("started").into();
    let resource = HaResource { state: wanted, options: chosen(call, OPTIONS), ..HaResource::default() };
    state.ha.resources.insert(sid.clone(), resource);
    journal_change(state, &sid);
    state.review_ha_later(&sid);
    Ok(Value::Null)
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let sid = service_id(state, call)?;
    check_groups_exist(state, call)?;
    if let Some(name) = call.text("group") {
        ensure!(state.ha.groups.contains_key(name), "HA group '{name}' does not exist");
    }
    if wanted_state(call) != Some("disabled") {
        state.check_ha_error(&sid)?;
    }
    let options = check_digest(call, &config(state))
        .and_then(|()| edited(&configured(state, &sid)?.options, call, &[STATE, group(OPTIONS)], &[]));
    let mut options = options.map_err(|error| error.prefixed("update resources config failed: "))?;
    options.remove("state");
    state.ha.resources.entry(sid.clone()).and_modify(|resource| resource.options = options);
    journal_change(state, &sid);
    let wanted =
        if call.list("delete").any(|key| key == "state") { Some("started") } else { wanted_state(call) };
    match state.ha_guest(&sid).zip(wanted) {
        Some((at, wanted)) => state.request_ha_state(&at, wanted)?,
        None => state.review_ha_later(&sid),
    }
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

/// The reply is the same whether or not the manager will act on the request.
fn request_move(state: &mut State, call: &Call) -> ApiResult {
    let (sid, target) = (service_id(state, call)?, call.node());
    let is_managed = state.ha_guest(&sid).is_some_and(|at| state.managed_by_ha(at.kind, at.vmid).is_some());
    ensure!(is_managed, "resource '{sid}' is not HA managed");
    state.check_quorum()?;
    let verb = if call.route.path.ends_with("relocate") { "relocate" } else { "migrate" };
    state.request_ha_move(&sid, target, verb)?;
    let together = Some(state.ha_placement(&sid).together).filter(|others| !others.is_empty());
    let reply = row! {
        "sid": sid, "requested-node": target, "comigrated-resources": together,
        "blocking-resources": blocker_rows(state, &sid, target),
    };
    Ok(if state.version == V9 { reply } else { Value::Null })
}

/// A bare VMID stands for whichever kind of guest has it.
fn service_id(state: &State, call: &Call) -> ApiResult<String> {
    let sid = call.given("sid");
    let Ok(vmid) = sid.parse::<Vmid>() else { return Ok(sid.to_owned()) };
    state.find_guest(vmid).map(|(kind, _)| kind.service_id(vmid)).ok_or_else(|| {
        ApiError::failed(format!("unable to detect SID from VMID - VM/CT {vmid} does not exist"))
    })
}

/// PVE 8 takes a guest of the other kind too, and never manages to run it.
fn check_guest(state: &State, sid: &str) -> ApiResult<()> {
    let at = vmid_of(sid).and_then(|vmid| state.locate(vmid));
    let at = at.ok_or_else(|| ApiError::failed(format!("resource '{sid}' does not exist in cluster")))?;
    let is_right_kind = at.kind.service_id(at.vmid) == sid;
    let noun = at.kind.pick("container", "VM");
    ensure!(
        is_right_kind || state.version == V8,
        "resource '{sid}' - guest with ID {} is not a {noun}",
        at.vmid
    );
    Ok(())
}

fn configured<'a>(state: &'a State, sid: &str) -> ApiResult<&'a HaResource> {
    state.ha.resources.get(sid).ok_or_else(|| ApiError::failed(format!("no such resource '{sid}'")))
}

fn wanted_state(call: &Call) -> Option<&str> {
    call.text("state").map(|state| if state == "enabled" { "started" } else { state })
}

fn check_groups_exist(state: &State, call: &Call) -> ApiResult<()> {
    let is_allowed = state.version == V8 || !call.contains_key("group");
    ensure!(is_allowed, "invalid parameter 'group': ha groups have been migrated to rules");
    Ok(())
}

/// What the config file holds: nothing of what the manager is doing.
fn config(state: &State) -> impl std::fmt::Debug {
    Vec::from_iter(state.ha.resources.iter().map(|(sid, resource)| (sid, &resource.state, &resource.options)))
}

fn config_digest(state: &State) -> String {
    digest(&config(state))
}

/// A resource's options as this version shows them.
pub(super) fn options(state: &State, resource: &HaResource) -> Value {
    let mut options = resource.options.clone();
    let foreign: &[&str] = if state.version == V9 { &["group"] } else { &["failback", "auto-rebalance"] };
    options.retain(|key, _| !foreign.contains(&key.as_str()));
    typed(&options, OPTIONS)
}

fn resource_row(state: &State, sid: &str, resource: &HaResource, digest: &str) -> Value {
    let row = row! { "sid": sid, "type": sid.split(':').next(), "state": resource.state, "digest": digest };
    joined(row, options(state, resource))
}

/// The guest's own data does not change, so nothing else would tie this effect to it.
fn journal_change(state: &mut State, sid: &str) {
    state.journal.effects.push(Effect::changed(format!("ha resource {sid}"), vmid_of(sid)));
}
