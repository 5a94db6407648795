//! The volumes of a storage: listing, describing, annotating and deleting them.

use serde_json::Value;

use super::{MAY_SEE, STORAGE};
use crate::api::param::{flag, formatted, int, text, vmid};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::Kind;
use crate::state::storage::Storage;
use crate::state::values::Time;
use crate::state::volumes::{Volid, Volume};

const VOLUME: &str = "/nodes/{node}/storage/{storage}/content/{volume}";

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/storage/{storage}/content", list)
        .needs("/storage/{storage}", MAY_SEE)
        .params(&[STORAGE, formatted("content", "pve-storage-content"), vmid("vmid")]),
    Route::get(VOLUME, describe).params(&[STORAGE]),
    Route::put(VOLUME, annotate).params(&[STORAGE, text("notes"), flag("protected")]),
    Route::delete(VOLUME, delete).params(&[STORAGE, int("delay").range(1, 30)]),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let (node, id) = (call.node(), call.given("storage"));
    let storage = state.active_storage(node, id)?;
    let sees_all = state.allows(&call.who, &format!("/storage/{id}"), "Datastore.Allocate");
    let owner = call.number("vmid");
    let foreign = state.volumes_of_other_storages(node, id);
    let foreign = foreign.iter().map(|(volid, volume)| (volid, *volume));
    let rows = state.volumes.on(state.place(node, id), id).chain(foreign).filter_map(|(volid, volume)| {
        let (volid, content) = (Volid(volid), content_type(state, Volid(volid)));
        let shown = owner.is_none_or(|owner| volid.owner() == Some(owner))
            && call.text("content").is_none_or(|only| only == content)
            && storage.holds(content)
            && (sees_all || state.check_volume_access(&call.who, volid.0, None).is_ok());
        shown.then(|| joined(content_row(state, storage, volid, volume, content), parent(storage, volid)))
    });
    Ok(rows.collect())
}

/// The image that a linked clone's disk builds on. An image file has the key even without one.
fn parent(storage: &Storage, volid: Volid) -> Value {
    let base = volid.base();
    let base = base.as_deref().map(|base| Volid(base).name());
    match storage.plugin.as_str() {
        _ if volid.folder().is_some() => Value::Null,
        _ if storage.is_file_based() => {
            serde_json::json!({ "parent": base.map(|base| format!("../{base}")) })
        }
        "zfspool" | "rbd" => row! { "parent": base.map(|base| format!("{base}@__base__")) },
        _ => Value::Null,
    }
}

/// A disk counts as a container's only while that container exists.
fn content_type<'a>(state: &State, volid: Volid<'a>) -> &'a str {
    let owner = || volid.owner().and_then(|vmid| state.find_guest(vmid));
    volid.folder().unwrap_or_else(|| owner().map_or(Kind::Qemu, |(kind, _)| kind).content())
}

fn content_row(state: &State, storage: &Storage, volid: Volid, volume: &Volume, content: &str) -> Value {
    // A volume that the cluster file gives no time is a month old at first. Its time must not move with the clock.
    let created = volume.created(volid).unwrap_or(state.now.min(Time::START).plus(-30 * 86_400)).0;
    let ctime = match storage.plugin.as_str() {
        // Passed on as `lvs` printed it.
        "lvm" | "lvmthin" => created.to_string().into(),
        "zfspool" | "rbd" => Value::Null,
        _ => created.into(),
    };
    // A backup server gives no size for an unfinished snapshot, and Proxmox puts 1 in its place.
    let size = if volume.unfinished && storage.is_backup_server() { 1 } else { volume.size.0 };
    let verification = volume.verification.as_ref().filter(|_| storage.is_backup_server()).map(|outcome| {
        let upid =
            format!("UPID:pbs:00000400:00000800:00000001:{created:08X}:verify:{}:root@pam:", volid.storage());
        row! { "state": outcome, "upid": volume.verified_by.as_ref().unwrap_or(&upid) }
    });
    row! {
        "volid": volid.0, "content": content, "format": volid.format(), "size": size, "verification": verification,
        "ctime": ctime, "vmid": volid.owner(), "subtype": volid.backup().map(|(kind, ..)| kind.name()),
        "notes": volume.notes, "protected": volume.protected.then_some(1),
        "used": (volid.folder().is_none() && storage.is_file_based()).then_some(volume.size.0 / 3),
        "encrypted": volume.encrypted.as_ref().or(storage.options.get("encryption-key")),
    }
}

fn describe(state: &mut State, call: &Call) -> ApiResult {
    let volid = accessible_volume(state, call)?;
    state.active_storage(call.node(), call.given("storage"))?;
    let unknown = |_| ApiError::failed(format!("volume_size_info on '{volid}' failed - no format"));
    let volume = state.existing_volume(call.node(), &volid).map_err(unknown)?;
    let (volid, storage) = (Volid(&volid), state.storage_config(call.given("storage"))?);
    // `qemu-img` judges files, and calls all that it does not know raw.
    let is_archive = storage.is_file_based() && volid.folder().is_some_and(|folder| folder != "import");
    let row = row! {
        "path": storage.path_of(volid), "size": volume.size.0, "used": volume.size.0,
        "format": if is_archive { "raw" } else { volid.format() },
    };
    let of_backup = row! { "notes": volume.notes.as_deref().unwrap_or_default(), "protected": u8::from(volume.protected) };
    Ok(if volid.folder() == Some("backup") { joined(row, of_backup) } else { row })
}

fn annotate(state: &mut State, call: &Call) -> ApiResult {
    let volid = accessible_volume(state, call)?;
    state.existing_volume(call.node(), &volid)?;
    if let Some(attribute) = ["notes", "protected"].into_iter().find(|name| call.contains_key(*name)) {
        let is_backup = Volid(&volid).folder() == Some("backup");
        ensure!(is_backup, "only backups can have attribute '{attribute}'");
    }
    let place = state.place(call.node(), &volid);
    state.volumes.update(place, &volid, |volume| {
        volume.protected = call.flag_or("protected", volume.protected);
        if let Some(notes) = call.get("notes") {
            volume.notes = Some(notes.clone()).filter(|notes| !notes.is_empty());
        }
    });
    Ok(Value::Null)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    let volid = named_volume(state, call)?;
    let (id, owner) = (call.given("storage"), Volid(&volid).owner());
    let path = format!("/storage/{id}");
    if let Some((_, vmid, _)) = Volid(&volid).backup() {
        state.require(&call.who, &path, "Datastore.AllocateSpace")?;
        state.require(&call.who, &format!("/vms/{vmid}"), "VM.Backup")?;
    } else {
        state.require(&call.who, &path, "Datastore.Allocate")?;
    }
    let worker = call.worker("imgdel", owner.map_or_else(|| id.into(), |owner| format!("{owner}@{id}")));
    let node = call.node().to_owned();
    let upid = state.spawn(worker, move |state, log| {
        free(state, &node, &volid)?;
        log.line(format!("Removed volume '{volid}'"));
        Ok(())
    });
    match call.contains_key("delay").then(|| state.await_task(&upid)).flatten() {
        Some(result) => result.map(|()| Value::Null),
        None => Ok(upid.into()),
    }
}

/// Nothing asks whether a guest uses the volume, and only a backup server minds that it is missing.
fn free(state: &mut State, node: &str, volid: &str) -> ApiResult<()> {
    let (id, name, place) = (Volid(volid).storage(), Volid(volid).name(), state.place(node, volid));
    let on_server = state.active_storage(node, id)?.is_backup_server();
    let volume = state.existing_volume(node, volid).ok();
    let protected = volume.is_some_and(|volume| volume.protected);
    if on_server {
        ensure!(volume.is_some(), "proxmox-backup-client failed: Error: snapshot does not exist");
        ensure!(!protected, "proxmox-backup-client failed: Error: cannot remove protected snapshot");
    }
    ensure!(!protected, "cannot remove protected volume '{name}' on '{id}'");
    let has_clones = state.volumes.starting_with(place, format!("{volid}/")).next().is_some();
    ensure!(!has_clones, "base volume '{name}' is still in use by linked clones");
    state.free_volume(node, volid);
    Ok(())
}

fn accessible_volume(state: &State, call: &Call) -> ApiResult<String> {
    let volid = named_volume(state, call)?;
    state.check_volume_access(&call.who, &volid, None)?;
    Ok(volid)
}

/// The path may hold a whole volume id, or only the name.
fn named_volume(state: &State, call: &Call) -> ApiResult<String> {
    let (id, volume) = (call.given("storage"), call.given("volume"));
    // A colon makes it an id, so the bare name of a backup server's snapshot is refused.
    let volid = match volume.split_once(':') {
        None => format!("{id}:{volume}"),
        Some((named, _)) if named == id => volume.into(),
        Some((named, _)) if named.contains('/') => {
            return Err(ApiError::parameter("volume", format!("unable to parse volume ID '{volume}'")));
        }
        Some((named, _)) => {
            return Err(ApiError::parameter("volume", format!("storage ID mismatch ({named} != {id})")));
        }
    };
    state.storage_config(id)?.check_name(Volid(&volid))?;
    Ok(volid)
}
