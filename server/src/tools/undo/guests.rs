//! Undoing a guest's creation, a change of power, a snapshot and a move.

use super::{Outages, Subject, Undoable, Write, call, outages, rows, state_before};
use crate::{
    engine::{Endpoint, Guard, Progress, ToolCall, Watched},
    pve::{
        ha::{is_managed, vmid_of},
        volumes_in_use,
    },
    tools::{
        bulk::BulkAction,
        common::prelude::*,
        ha::rules::rules_of,
        power::{ResumeResource, StartResource, StopResource, SuspendResource},
        provision::{
            DestroyResource,
            migrate::{MigrateResource, ha_objection},
        },
        snapshots::DeleteSnapshot,
    },
};

pub(super) const REBOOT: &str = "A reboot leaves nothing to put back.";
pub(super) const STILL_RUNNING: &str = "Its task had not ended, so a later change could not be told from the task's own. With `wait: true` it has an undo.";
/// More calls of one power tool than this become one bulk action.
const MOST_SINGLE_CALLS: usize = 20;

pub(super) fn guest_of(write: &Write, id_param: &str) -> Undoable<Guest> {
    let row = json!({
        "vmid": write.param(id_param), "type": write.endpoint.segments().get(2),
        "node": write.param("target").filter(|_| id_param == "newid").or(write.param("node")),
    });
    Guest::from_row(&row).ok_or_else(|| "The request names no guest.".to_owned())
}

pub(super) async fn created(pve: &Reader, write: &Write) -> Undoable<Subject> {
    if write.request.raised_by().is_some() {
        return Err("It may replace a guest.".to_owned());
    }
    let guest = guest_of(write, if write.param("newid").is_some() { "newid" } else { "vmid" })?;
    outages::check_new_disks(pve, storages_of_new_guest(pve, write).await?).await?;
    Ok(Subject::reading(guest.at(&["config"]), move |config, _| {
        if config.is_null() || config.get("lock").is_some() {
            return Err(STILL_RUNNING.to_owned());
        }
        // The digest covers snapshots and pending changes too.
        let guard = Watched::at(guest.at(&["config"])).keys(["digest"]).expecting(&config);
        let destroy = json!({ "vmid": guest.vmid, "force": true, "wait": true });
        if !config.flag("protection") {
            return Ok(vec![call::<DestroyResource>(destroy, guard)]);
        }
        let unprotect = super::config::edit(&guest, json!({ "unset": ["protection"] }), guard);
        Ok(vec![unprotect, call::<DestroyResource>(destroy, None)])
    }))
}

/// `None` for a restore that leaves the choice to its backup.
async fn storages_of_new_guest(pve: &Reader, write: &Write) -> Undoable<Option<Vec<StorageId>>> {
    let mut storages = write.storages_of_new_disks();
    match write.param("storage") {
        Some(storage) => storages.extend(storage.parse().ok()),
        None if write.param("newid").is_some() => {
            let source = state_before(pve, guest_of(write, "vmid")?.at(&["config"])).await?;
            let disks =
                volumes_in_use(&source).into_iter().filter(|volume| volume.volid.file_content().is_none());
            storages.extend(disks.map(|disk| disk.volid.storage()));
        }
        None if write.param("archive").or(write.param("restore")).is_some() => return Ok(None),
        None => {}
    }
    Ok(Some(storages))
}

/// A bulk action has left out the guests that were in the state already, so it needs no read for each.
pub(super) async fn power(
    pve: &Reader,
    write: &Write,
    action: &str,
    is_bulk: bool,
    outages: &Outages,
) -> Undoable<Subject> {
    let guest = guest_of(write, "vmid")?;
    let status = match (action, is_bulk) {
        ("reboot" | "reset", _) => return Err(REBOOT.to_owned()),
        ("start", true) => json!({ "status": "stopped" }),
        (_, true) => json!({ "status": "running" }),
        (_, false) => state_before(pve, guest.at(&["status", "current"])).await?,
    };
    let arguments = json!({ "vmid": guest.vmid, "wait": true });
    let was = match status["qmpstatus"].as_str().unwrap_or(status.text("status")) {
        _ if status["lock"] == "suspended" => "hibernated",
        state => state,
    };
    if status["ha"].flag("managed") {
        outages::check_node_for_ha(pve, guest.vmid).await?;
        if guest.kind == GuestKind::Lxc && ["suspend", "resume"].contains(&action) {
            return Err(format!(
                "HA knows nothing of suspended containers, and starts or stops {guest} by itself."
            ));
        }
    }
    let undo = match (action, was) {
        ("start" | "resume", "running")
        | ("shutdown" | "stop" | "suspend", "stopped")
        | ("suspend", "paused")
            if write.param("todisk").is_none() =>
        {
            None
        }
        ("start" | "resume", "hibernated") => {
            Some(call::<SuspendResource>(merged(arguments, json!({ "todisk": true })), None))
        }
        ("start" | "resume", "stopped") => Some(call::<StopResource>(arguments, None)),
        ("resume", "paused") if !status.text("lock").is_empty() => {
            return Err(format!("{guest} is locked, so it cannot be paused again."));
        }
        ("resume", "paused") => Some(call::<SuspendResource>(arguments, None)),
        ("shutdown" | "stop", "running") => Some(start_again(pve, &guest, outages).await?),
        ("suspend", "running") => {
            // A container and a hibernated VM resume by starting.
            if guest.kind == GuestKind::Lxc || write.param("todisk").is_some() {
                outages.check_start(pve, &guest).await?;
            }
            Some(call::<ResumeResource>(arguments, None))
        }
        _ => return Err(format!("No call puts {guest} back in the state `{was}`.")),
    };
    Ok(Subject::known(Vec::from_iter(undo)))
}

async fn start_again(pve: &Reader, guest: &Guest, outages: &Outages) -> Undoable<ToolCall> {
    outages.check_start(pve, guest).await?;
    Ok(call::<StartResource>(json!({ "vmid": guest.vmid, "wait": true }), None))
}

/// HA starts or stops a guest that it takes on, and leaves it so when it lets go.
pub(super) async fn put_under_ha(pve: &Reader, write: &Write, outages: &Outages) -> Undoable<Subject> {
    let vmid = write.param("sid").and_then(vmid_of).ok_or("The guest is unknown.")?;
    outages::check_node_for_ha(pve, vmid).await?;
    let (guest, status) = pve.guest(vmid).await.map_err(super::unreadable)?;
    let power = match (write.param("state").unwrap_or("started"), status.text("status")) {
        ("started" | "enabled", "stopped") => {
            Some(call::<StopResource>(json!({ "vmid": vmid, "wait": true }), None))
        }
        ("stopped" | "disabled", "running") => Some(start_again(pve, &guest, outages).await?),
        _ => None,
    };
    let Subject { after, calls } = super::settings::changed(pve, write).await?;
    let calls = Box::new(|state, progress| Ok(calls(state, progress)?.into_iter().chain(power).collect()));
    Ok(Subject { after, calls })
}

/// Whether a guest that leaves HA would be as it was when it is added again.
pub(super) async fn check_return_to_ha(pve: &Reader, sid: &str) -> Undoable<()> {
    let vmid = vmid_of(sid).ok_or("The guest is unknown.")?;
    outages::check_node_for_ha(pve, vmid).await?;
    let ((guest, status), rules, nodes) =
        tokio::try_join!(pve.guest(vmid), rules_of(pve, vmid), pve.nodes()).map_err(super::unreadable)?;
    if let Some(rule) = rules.first() {
        return Err(format!("Proxmox also takes it out of the HA rule {}.", rule.text("rule")));
    }
    if let Some(node) = nodes.iter().find(|node| node.row["hastate"] == "maintenance") {
        return Err(format!(
            "HA forgets whether {guest} is to return to {} after its maintenance.",
            node.name
        ));
    }
    match (status["ha"].text("state"), status.text("status")) {
        ("" | "ignored", _) | ("started", "running") | ("stopped" | "disabled", "stopped") => Ok(()),
        (state, power) => {
            Err(format!("{guest} is {power} in the HA state `{state}`, and HA would begin afresh."))
        }
    }
}

/// Bulk shutdown refuses a VM under HA, so those keep their own calls.
pub(super) async fn in_bulk(pve: &Reader, calls: Vec<ToolCall>) -> Undoable<Vec<ToolCall>> {
    let action = match calls.first().filter(|_| calls.len() > MOST_SINGLE_CALLS).map(|first| first.tool) {
        Some(StartResource::NAME) => "start",
        Some(StopResource::NAME) => "shutdown",
        _ => return Ok(calls),
    };
    let guests = pve.guest_rows().await.map_err(super::unreadable)?;
    let under_ha: Vec<_> =
        guests.iter().filter(|row| is_managed(row.text("hastate"))).map(|row| &row["vmid"]).collect();
    let (mut single, together): (Vec<_>, Vec<_>) =
        calls.into_iter().partition(|call| under_ha.contains(&&call.arguments["vmid"]));
    let vmids: Vec<_> = together.iter().map(|call| &call.arguments["vmid"]).collect();
    let arguments = json!({ "action": action, "vmids": vmids, "max_guests": vmids.len() });
    single.extend((!vmids.is_empty()).then(|| call::<BulkAction>(arguments, None)));
    Ok(single)
}

/// A bulk action awaits each task, and so knows when one has failed on a name that is taken.
pub(super) async fn snapshot(pve: &Reader, write: &Write, is_bulk: bool) -> Undoable<Subject> {
    let (guest, name) = (guest_of(write, "vmid")?, write.param("snapname").unwrap_or_default().to_owned());
    if !is_bulk && rows(&state_before(pve, guest.at(&["snapshot"])).await?).any(|row| row["name"] == name) {
        return Err("A snapshot has that name already, so none is made.".to_owned());
    }
    Ok(Subject::reading(guest.at(&["snapshot"]), move |listed, _| {
        if !rows(&listed).any(|row| row["name"] == name) {
            return Err(STILL_RUNNING.to_owned());
        }
        let guard =
            Watched::at(guest.at(&["snapshot"])).rows("name", [&name]).keys(["snaptime"]).expecting(&listed);
        Ok(vec![call::<DeleteSnapshot>(json!({ "vmid": guest.vmid, "snapname": name, "wait": true }), guard)])
    }))
}

/// Holds while all these guests are on `node`.
fn while_on(node: &str, vmids: &[Vmid]) -> Guard {
    let there = vmids.iter().map(|vmid| json!({ "vmid": vmid, "node": node })).collect();
    Watched::at(inventory()).rows("vmid", vmids).keys(["vmid", "node"]).expecting(&there)
}

fn inventory() -> Endpoint {
    api!["cluster", "resources"].with("type", "vm")
}

pub(super) async fn migrated(pve: &Reader, write: &Write) -> Undoable<Subject> {
    let (guest, target) = (guest_of(write, "vmid")?, write.param("target").unwrap_or_default());
    if write.param("targetstorage").or(write.param("target-storage")).is_some() {
        return Err("It moves disks to other storages. Migrate it back with a `targetstorage` of your own."
            .to_owned());
    }
    let status = state_before(pve, guest.at(&["status", "current"])).await?;
    let unknown = |error| format!("It is not known where HA will leave {guest}: {error}");
    if let Ok(target) = target.parse()
        && ha_objection(pve, &guest, &status, &target).await.map_err(unknown)?.is_some()
    {
        return Err(format!("HA does not leave {guest} on {target}."));
    }
    let runs = status["status"] == "running";
    let arguments = json!({
        "vmid": guest.vmid, "target": guest.node, "online": runs.then_some(true),
        "with_local_disks": write.param("with-local-disks").map(|_| true), "wait": true,
    });
    let back = call::<MigrateResource>(arguments, while_on(target, &[guest.vmid]));
    // Under HA the task only passes the request on, and succeeds even if the guest never moves.
    let is_under_ha = status["ha"].flag("managed");
    let calls = move |_, progress| match progress {
        Progress::Submitted if is_under_ha => Err(STILL_RUNNING.to_owned()),
        _ => Ok(vec![back]),
    };
    Ok(Subject { after: None, calls: Box::new(calls) })
}

/// One task moves many guests and can fail for some, so only those that have arrived are moved back.
pub(super) fn drained(write: &Write) -> Undoable<Subject> {
    let [source, target] = ["node", "target"].map(|name| write.param(name).unwrap_or_default().to_owned());
    let sent: Vec<Vmid> = write.request.items("vms").filter_map(|vmid| vmid.parse().ok()).collect();
    Ok(Subject::reading(inventory(), move |guests, _| {
        let rows = rows(&guests).filter(|row| row.vmid().is_some_and(|vmid| sent.contains(&vmid)));
        let mut arrived: Vec<_> = rows.filter(|row| row["node"] == target).filter_map(Row::vmid).collect();
        arrived.sort();
        let arguments =
            json!({ "action": "migrate", "vmids": arrived, "target": source, "max_guests": arrived.len() });
        Ok(Vec::from_iter(
            (!arrived.is_empty()).then(|| call::<BulkAction>(arguments, while_on(&target, &arrived))),
        ))
    }))
}
