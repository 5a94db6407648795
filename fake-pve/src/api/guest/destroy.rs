//! Destroying a guest, and with it more than its own disks if the request says so.

use crate::api::param::{Param, flag, group};
use crate::api::{Call, Route};
use crate::error::{ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{GuestRef, Kind};
use crate::state::values::split_list;
use crate::state::volumes::Volid;
use crate::state::worker::Log;

const COMMON: &[Param] = &[flag("purge"), flag("destroy-unreferenced-disks")];
const DESTROY: Route = Route::delete("/nodes/{node}/qemu/{vmid}", destroy).needs_on_guest("VM.Allocate");

pub(crate) const ROUTES: &[Route] = &[
    DESTROY.params(&[group(COMMON), flag("skiplock")]),
    DESTROY.at("/nodes/{node}/lxc/{vmid}").params(&[group(COMMON), flag("force")]),
];

fn destroy(state: &mut State, call: &Call) -> ApiResult {
    call.refuse_root_options(&["skiplock"])?;
    check(state, call)?;
    let (worker, call) = (call.guest_worker("qmdestroy", "vzdestroy"), call.clone());
    let upid = state.spawn(worker, move |state, log| {
        let at = call.guest();
        check(state, &call)?;
        let guest = state.guest(&at)?;
        if guest.lock() != Some("suspended") {
            guest.check_unlocked(at.kind)?;
        }
        state.check_quorum()?;
        erase_disks(state, &at, call.flag("destroy-unreferenced-disks"), log)?;
        state.guests_mut(at.kind).remove(&at.vmid);
        state.acl.remove(&at.acl_path());
        if call.flag("purge") {
            log.line(format!("purging {at} from related configurations.."));
            purge(state, &at);
        }
        Ok(())
    });
    Ok(upid.into())
}

/// Runs at once, and again in the task.
fn check(state: &State, call: &Call) -> ApiResult<()> {
    let at = call.guest();
    let guest = state.guest(&at)?;
    guest.check_unprotected(&format!("can't remove {at}"))?;
    if at.kind == Kind::Lxc {
        guest.check_unlocked(at.kind)?;
    }
    if !call.flag("purge") {
        let managed = state.ha.resources.contains_key(&at.kind.service_id(at.vmid));
        ensure!(!managed, "unable to remove {at} - used in HA resources and purge parameter not set.");
        let job = state.replication_of(at.vmid).next().map(|(id, _)| id.as_str());
        ensure!(
            job.is_none(),
            "There is a replication job '{}' for guest '{}' - Please remove that first.",
            job.unwrap_or_default(),
            at.vmid
        );
    }
    let running = match at.kind {
        Kind::Qemu => format!("{at} is running - destroy failed"),
        Kind::Lxc => format!("unable to destroy {at} - container is running"),
    };
    ensure!(!guest.is_running() || call.flag("force"), "{running}");
    Ok(())
}

fn erase_disks(state: &mut State, at: &GuestRef, unreferenced: bool, log: &mut Log) -> ApiResult<()> {
    let own = state.guest(at)?.volumes().into_values().filter(|disk| disk.belongs_to(at.vmid));
    let mut doomed: Vec<_> = own.map(|disk| disk.volume).collect();
    for volid in &doomed {
        ensure!(
            !state.has_linked_clones(&at.node, volid),
            "base volume '{volid}' is still in use by linked cloned"
        );
        // A VM goes without the disks that are out of reach; a container stays.
        if at.kind == Kind::Lxc {
            state.active_storage(&at.node, Volid(volid).storage())?;
        }
    }
    if unreferenced {
        let searched = state
            .storage
            .iter()
            .filter(|(_, storage)| storage.is_enabled_on(&at.node) && storage.holds(at.kind.content()));
        let found = searched
            .flat_map(|(id, _)| state.volumes.on(state.place(&at.node, id), id))
            .map(|(volid, _)| Volid(volid));
        doomed.extend(
            found
                .filter(|volid| volid.folder().is_none() && volid.owner() == Some(at.vmid))
                .map(|volid| volid.0.to_owned()),
        );
    }
    for volid in doomed {
        match state.active_storage(&at.node, Volid(&volid).storage()) {
            Ok(_) => state.free_volume(&at.node, &volid),
            Err(cause) => log.line(format!("WARN: Could not remove disk '{volid}', check manually: {cause}")),
        }
    }
    Ok(())
}

fn purge(state: &mut State, at: &GuestRef) {
    let (sid, vmid) = (at.kind.service_id(at.vmid), at.vmid.to_string());
    if state.ha.resources.remove(&sid).is_some() {
        state.ha.remove_from_rules(&sid);
    }
    state.replication.retain(|id, _| id.split('-').next() != Some(&vmid));
    // A job that is left without guests goes too.
    state.backup_jobs.retain(|_, job| {
        let listed_guests = job.contains_key("vmid");
        for key in ["vmid", "exclude"] {
            let Some(list) = job.remove(key) else { continue };
            let others: Vec<_> = split_list(&list).filter(|other| *other != vmid).collect();
            if !others.is_empty() {
                job.set(key, others.join(","));
            }
        }
        job.contains_key("vmid") == listed_guests
    });
}
