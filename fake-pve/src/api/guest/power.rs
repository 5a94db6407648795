//! `status/start`, `stop`, `shutdown`, `reboot`, `suspend`, `resume` and `reset`.

use crate::api::param::{Param, choice, flag, formatted, int, node, storage, text};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{GuestRef, Kind, Power};
use crate::state::values::Version::V9;

const fn action(
    path: &'static str,
    handler: fn(&mut State, &Call) -> ApiResult,
    params: &'static [Param],
) -> Route {
    Route::post(path, handler).needs_on_guest("VM.PowerMgmt").params(params)
}

const SKIPLOCK: Param = flag("skiplock");
const TIMEOUT: Param = int("timeout").min(0);
const OVERRULE: Param = flag("overrule-shutdown");

pub(crate) const ROUTES: &[Route] = &[
    action(
        "/nodes/{node}/qemu/{vmid}/status/start",
        start,
        &[
            SKIPLOCK,
            TIMEOUT,
            text("force-cpu"),
            super::keys::MACHINE,
            node("migratedfrom"),
            formatted("migration_network", "CIDR"),
            choice("migration_type", "secure insecure"),
            text("nets-host-mtu").pattern(r"net\d+=\d+(,net\d+=\d+)*"),
            text("stateuri").max_len(128),
            formatted("targetstorage", "storage-pair-list"),
            flag("with-conntrack-state").only(V9),
        ],
    ),
    action("/nodes/{node}/lxc/{vmid}/status/start", start, &[SKIPLOCK, flag("debug")]),
    action(
        "/nodes/{node}/qemu/{vmid}/status/stop",
        stop,
        &[SKIPLOCK, OVERRULE, TIMEOUT, flag("keepActive"), node("migratedfrom")],
    ),
    action("/nodes/{node}/lxc/{vmid}/status/stop", stop, &[SKIPLOCK, OVERRULE]),
    action(
        "/nodes/{node}/qemu/{vmid}/status/shutdown",
        shutdown,
        &[SKIPLOCK, TIMEOUT, flag("forceStop"), flag("keepActive")],
    ),
    action("/nodes/{node}/lxc/{vmid}/status/shutdown", shutdown, &[TIMEOUT, flag("forceStop")]),
    action("/nodes/{node}/qemu/{vmid}/status/reboot", reboot, &[TIMEOUT]),
    action("/nodes/{node}/lxc/{vmid}/status/reboot", reboot, &[TIMEOUT]),
    action(
        "/nodes/{node}/qemu/{vmid}/status/suspend",
        suspend,
        &[SKIPLOCK, flag("todisk"), storage("statestorage").requires("todisk")],
    ),
    action("/nodes/{node}/lxc/{vmid}/status/suspend", suspend, &[]),
    action("/nodes/{node}/qemu/{vmid}/status/resume", resume, &[SKIPLOCK, flag("nocheck")]),
    action("/nodes/{node}/lxc/{vmid}/status/resume", resume, &[]),
    action("/nodes/{node}/qemu/{vmid}/status/reset", reset, &[SKIPLOCK]),
];

fn start(state: &mut State, call: &Call) -> ApiResult {
    let at = subject(state, call)?;
    ensure!(at.kind == Kind::Qemu || !state.guest(&at)?.is_running(), "{at} already running");
    state.check_quorum()?;
    Ok(state.spawn_start(&call.who, at).into())
}

fn stop(state: &mut State, call: &Call) -> ApiResult {
    let at = subject(state, call)?;
    ensure!(at.kind == Kind::Qemu || state.guest(&at)?.is_running(), "{at} not running");
    if state.managed_by_ha(at.kind, at.vmid).is_some() {
        if call.flag("overrule-shutdown") {
            return Err(ApiError::parameter("overrule-shutdown", "Not applicable for HA resources."));
        }
        return ask_ha_to_stop(state, call, true);
    }
    if call.flag("overrule-shutdown") {
        shutdowns_under_way(state, &at).iter().for_each(|upid| state.stop_task(upid));
    }
    let upid = state.spawn(call.guest_worker("qmstop", "vzstop"), move |state, _| {
        let file = at.kind.pick("/var/lock/qemu-server/lock-", "/run/lock/lxc/pve-config-");
        let suffix = at.kind.pick("conf", "lock");
        let free = shutdowns_under_way(state, &at).is_empty();
        ensure!(free, "can't lock file '{file}{}.{suffix}' - got timeout", at.vmid);
        state.stop_guest(&at)
    });
    Ok(upid.into())
}

/// Each holds the guest's file lock.
fn shutdowns_under_way(state: &State, at: &GuestRef) -> Vec<String> {
    let (kind, id) = (at.kind.pick("qmshutdown", "vzshutdown"), at.vmid.to_string());
    state
        .running_tasks()
        .filter(|task| task.kind == kind && task.id == id)
        .map(|task| task.text.into())
        .collect()
}

fn shutdown(state: &mut State, call: &Call) -> ApiResult {
    let at = subject(state, call)?;
    let (guest, force) = (state.guest(&at)?, call.flag("forceStop"));
    ensure!(at.kind == Kind::Qemu || guest.is_running(), "{at} not running");
    ensure!(force || guest.status != Power::Paused, "VM is paused - cannot shutdown");
    if state.managed_by_ha(at.kind, at.vmid).is_some() {
        return ask_ha_to_stop(state, call, call.text("timeout") == Some("0"));
    }
    let worker = call.guest_worker("qmshutdown", "vzshutdown");
    Ok(state.spawn(worker, move |state, _| state.shut_down_guest(&at, force)).into())
}

fn reboot(state: &mut State, call: &Call) -> ApiResult {
    let at = subject(state, call)?;
    let guest = state.guest(&at)?;
    ensure!(guest.status != Power::Paused, "VM is paused - cannot shutdown");
    ensure!(guest.is_running(), "VM {} not running", at.vmid);
    Ok(state.spawn(call.guest_worker("qmreboot", "vzreboot"), move |state, _| state.reboot_guest(at)).into())
}

fn suspend(state: &mut State, call: &Call) -> ApiResult {
    let at = subject(state, call)?;
    ensure!(state.guest(&at)?.is_running(), "{at} not running");
    if call.flag("todisk") {
        return hibernate(state, call);
    }
    let upid = state.spawn(call.guest_worker("qmpause", "vzsuspend"), move |state, _| {
        // A container is checkpointed, which ends its processes.
        if at.kind == Kind::Lxc {
            return state.stop_guest(&at);
        }
        set_running_vm(state, &at, Power::Paused)
    });
    Ok(upid.into())
}

fn hibernate(state: &mut State, call: &Call) -> ApiResult {
    let at = call.guest();
    ensure!(state.managed_by_ha(at.kind, at.vmid).is_none(), "Cannot suspend HA managed VM to disk");
    state.require(&call.who, &at.acl_path(), "VM.Config.Disk")?;
    ensure!(
        !state.guest(&at)?.config.keys().any(|key| key.starts_with("hostpci")),
        "cannot suspend VM to disk due to passed-through PCI device(s), which lack the possibility to save/restore \
         their internal state"
    );
    let storage = call.get("statestorage").cloned().unwrap_or(state.memory_storage(state.guest(&at)?));
    state.require(&call.who, &format!("/storage/{storage}"), "Datastore.AllocateSpace")?;
    let upid =
        state.spawn(call.worker("qmsuspend", at.vmid).locking(at.vmid, "suspending"), move |state, _| {
            state.guest(&at)?.check_unlocked(at.kind)?;
            let name = state.now.format("suspend-%Y-%m-%d");
            let memory = state.save_memory(&at, &storage, &name)?;
            state.end_guest_process(&at)?;
            let config = &mut state.guest_mut(&at)?.config;
            config.set("vmstate", memory);
            config.set("lock", "suspended");
            Ok(())
        });
    Ok(upid.into())
}

fn resume(state: &mut State, call: &Call) -> ApiResult {
    let at = subject(state, call)?;
    let guest = state.guest(&at)?;
    let from_disk = at.kind == Kind::Lxc || guest.lock() == Some("suspended");
    ensure!(from_disk || guest.is_running(), "{at} not running");
    ensure!(!from_disk || !guest.is_running(), "{at} already running");
    let upid = state.spawn(call.guest_worker("qmresume", "vzresume"), move |state, _| {
        if from_disk { state.start_guest(&at) } else { set_running_vm(state, &at, Power::Running) }
    });
    Ok(upid.into())
}

fn reset(state: &mut State, call: &Call) -> ApiResult {
    let at = subject(state, call)?;
    ensure!(state.guest(&at)?.is_running(), "{at} not running");
    let upid = state.spawn(call.worker("qmreset", at.vmid), move |state, _| {
        state.guest(&at)?.check_unlocked(at.kind)?;
        // The process lives on, so neither its uptime nor its pending changes show the reset.
        state.journal.effects.push(crate::Effect::changed(format!("guest {}", at.vmid), Some(at.vmid)));
        Ok(())
    });
    Ok(upid.into())
}

/// The guest, once the checks that all of these routes share have passed.
fn subject(state: &State, call: &Call) -> ApiResult<GuestRef> {
    call.refuse_root_options(&[
        "skiplock",
        "keepActive",
        "nocheck",
        "stateuri",
        "force-cpu",
        "nets-host-mtu",
    ])?;
    call.refuse_root_options(&["migratedfrom", "migration_type", "migration_network", "targetstorage"])?;
    let at = call.guest();
    state.guest(&at)?;
    Ok(at)
}

fn set_running_vm(state: &mut State, at: &GuestRef, status: Power) -> ApiResult<()> {
    let guest = state.guest_mut(at)?;
    ensure!(guest.is_running(), "{at} not running");
    if guest.lock() != Some("backup") {
        guest.check_unlocked(at.kind)?;
    }
    guest.status = status;
    Ok(())
}

fn ask_ha_to_stop(state: &mut State, call: &Call, hard: bool) -> ApiResult {
    let at = call.guest();
    let upid = state.spawn(call.worker("hastop", at.vmid), move |state, log| {
        log.line(format!("Requesting HA stop for {at}"));
        state.check_quorum()?;
        state.request_ha_stop(&at, hard)
    });
    Ok(upid.into())
}
