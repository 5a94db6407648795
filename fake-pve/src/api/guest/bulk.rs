//! `startall`, `stopall` and `migrateall`. Each guest gets a task of its own, and the parent ends `OK` regardless.

use super::migrate;
use crate::api::param::{Param, flag, formatted, int, node};
use crate::api::{Call, Route};
use crate::error::{ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{Guest, GuestRef};
use crate::state::migration::Migration;
use crate::state::values::Props;
use crate::state::values::Version::V9;
use crate::state::worker::Log;

const VMS: Param = formatted("vms", "pve-vmid-list");
const WORKERS: Param = int("max-workers").range(1, 64).only(V9);

pub(crate) const ROUTES: &[Route] = &[
    Route::post("/nodes/{node}/startall", start_all).params(&[VMS, WORKERS, flag("force")]),
    Route::post("/nodes/{node}/stopall", stop_all).params(&[
        VMS,
        WORKERS,
        flag("force-stop"),
        int("timeout").range(0, 7200),
    ]),
    Route::post("/nodes/{node}/migrateall", migrate_all).params(&[
        VMS,
        WORKERS,
        int("maxworkers").min(1),
        int("maxworkers").range(1, 64).only(V9),
        node("target").required(),
        flag("with-local-disks"),
    ]),
];

fn start_all(state: &mut State, call: &Call) -> ApiResult {
    check_rights(state, call, "VM.PowerMgmt")?;
    let (worker, call) = (call.worker("startall", ""), call.clone());
    let upid = state.spawn(worker, move |state, log| {
        state.check_quorum()?;
        let wanted = |guest: &Guest| {
            !guest.is_running() && !guest.is_template() && (call.flag("force") || guest.config.flag("onboot"))
        };
        for at in without_ha(state, chosen(state, &call, wanted)) {
            log.line(format!("Starting {at}"));
            let (worker, guest) = (call.worker(at.kind.pick("qmstart", "vzstart"), at.vmid), at.clone());
            let outcome = state.run_task(worker, move |state, _| state.start_guest(&guest));
            report(log, &format!("Starting {at} failed"), outcome);
        }
        Ok(())
    });
    Ok(upid.into())
}

fn stop_all(state: &mut State, call: &Call) -> ApiResult {
    check_rights(state, call, "VM.PowerMgmt")?;
    let (worker, call) = (call.worker("stopall", ""), call.clone());
    let upid = state.spawn(worker, move |state, log| {
        let (force, timeout) = (call.flag_or("force-stop", true), call.text("timeout").unwrap_or("180"));
        for at in without_ha(state, chosen(state, &call, Guest::is_running)).into_iter().rev() {
            log.line(format!("Stopping {at} (timeout = {timeout} seconds)"));
            let worker = call.worker(at.kind.pick("qmshutdown", "vzshutdown"), at.vmid);
            // Only the guest's own task tells of a failure.
            let _ = state.run_task(worker, move |state, _| state.shut_down_guest(&at, force));
        }
        log.line("all VMs and CTs stopped");
        Ok(())
    });
    Ok(upid.into())
}

fn migrate_all(state: &mut State, call: &Call) -> ApiResult {
    check_rights(state, call, "VM.Migrate")?;
    migrate::check_target(state, call)?;
    let limited = call.contains_key("maxworkers")
        || call.contains_key("max-workers")
        || state.options.contains_key("max_workers");
    let parameter = if state.version == V9 { "max-workers" } else { "maxworkers" };
    ensure!(limited, "either '{parameter}' parameter or max_workers in datacenter.cfg must be set!");
    let (worker, call) = (call.worker("migrateall", ""), call.clone());
    let upid = state.spawn(worker, move |state, log| {
        for at in chosen(state, &call, |_| true) {
            log.line(format!("Migrating {at}"));
            let plan = Migration::unattended(at.kind, call.given("target"), call.flag("with-local-disks"));
            let begun = migrate::begin(state, &call.who, at.clone(), plan);
            report(log, &format!("cannot migrate {at}"), begun.map(|upid| drop(state.await_task(&upid))));
        }
        log.line("All jobs finished");
        Ok(())
    });
    Ok(upid.into())
}

fn check_rights(state: &State, call: &Call, privilege: &str) -> ApiResult<()> {
    if call.list("vms").next().is_none() || state.allows(&call.who, "/", privilege) {
        return state.require(&call.who, "/", privilege);
    }
    call.list("vms").try_for_each(|vmid| state.require(&call.who, &format!("/vms/{vmid}"), privilege))
}

/// In starting order. Without `vms`, or with an empty one, every guest of the node is meant.
fn chosen(state: &State, call: &Call, wanted: impl Fn(&Guest) -> bool) -> Vec<GuestRef> {
    let named: Vec<_> = call.list("vms").filter_map(|vmid| vmid.parse().ok()).collect();
    let mut guests: Vec<_> = state
        .all_guests()
        .filter(|(_, vmid, guest)| {
            guest.node == call.node() && (named.is_empty() || named.contains(vmid)) && wanted(guest)
        })
        .collect();
    guests.sort_by_key(|(_, vmid, guest)| {
        let startup = Props::parse(guest.config.text("startup").unwrap_or_default(), "order");
        (startup.number("order").unwrap_or(u32::MAX), *vmid)
    });
    guests.into_iter().map(|(kind, vmid, _)| GuestRef { kind, vmid, node: call.node().into() }).collect()
}

/// The power of HA guests is the manager's business; they are passed over without a word.
fn without_ha(state: &State, mut guests: Vec<GuestRef>) -> Vec<GuestRef> {
    guests.retain(|at| state.managed_by_ha(at.kind, at.vmid).is_none());
    guests
}

fn report(log: &mut Log, context: &str, outcome: ApiResult<()>) {
    if let Err(cause) = outcome {
        log.line(format!("{context}: {cause}"));
    }
}
