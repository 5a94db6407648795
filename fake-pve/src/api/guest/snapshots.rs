//! Snapshots. Nearly every refusal comes in the task, after the request got its 200.

use crate::api::param::{Param, flag, formatted, text};
use crate::api::{Call, Route, row};
use crate::error::{ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{Disk, Guest, GuestRef, Kind, Snapshot, disks};
use crate::state::values::Version::V9;
use crate::state::values::{Props, key_stem};
use crate::state::volumes::Volid;

pub(crate) const NAME: Param = formatted("snapname", "pve-configid").max_len(40);

const LIST: Route = Route::get("/nodes/{node}/qemu/{vmid}/snapshot", list).needs_on_guest("VM.Audit");
const CREATE: Route = Route::post("/nodes/{node}/qemu/{vmid}/snapshot", create).needs_on_guest("VM.Snapshot");
const ROLLBACK: Route = Route::post("/nodes/{node}/qemu/{vmid}/snapshot/{snapname}/rollback", roll_back)
    .needs_on_guest("VM.Snapshot|VM.Snapshot.Rollback")
    .params(&[NAME.required(), flag("start")]);
const DELETE: Route = Route::delete("/nodes/{node}/qemu/{vmid}/snapshot/{snapname}", delete)
    .needs_on_guest("VM.Snapshot")
    .params(&[NAME.required(), flag("force")]);

pub(crate) const ROUTES: &[Route] = &[
    LIST,
    LIST.at("/nodes/{node}/lxc/{vmid}/snapshot"),
    CREATE.params(&[NAME.required(), text("description"), flag("vmstate")]),
    CREATE.at("/nodes/{node}/lxc/{vmid}/snapshot").params(&[NAME.required(), text("description")]),
    ROLLBACK,
    ROLLBACK.at("/nodes/{node}/lxc/{vmid}/snapshot/{snapname}/rollback"),
    DELETE,
    DELETE.at("/nodes/{node}/lxc/{vmid}/snapshot/{snapname}"),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let (guest, kind) = (state.guest(&call.guest())?, call.kind());
    // Proxmox lists them in no order.
    let rows = guest.snapshots.iter().rev().map(|(name, snapshot)| {
        let ending = if snapshot.description.is_empty() { "" } else { kind.pick("", "\n") };
        row! {
            "name": name, "snaptime": snapshot.time, "parent": snapshot.parent,
            "description": format!("{}{ending}", snapshot.description.trim_end()),
            "vmstate": kind.pick(Some(u8::from(snapshot.vmstate)), None),
        }
    });
    let current = row! {
        "name": "current", "description": "You are here!", "running": u8::from(guest.is_running()),
        "digest": guest.digest(), "parent": guest.config.text("parent"),
    };
    Ok(rows.chain([current]).collect())
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    let (at, name) = (call.guest(), call.given("snapname").to_owned());
    let reserved = name == "current" || name.to_lowercase() == at.kind.pick("pending", "vzdump");
    ensure!(!reserved, "unable to use snapshot name '{name}' (reserved name)");
    let (description, with_memory) = (call.given("description").to_owned(), call.flag("vmstate"));
    let worker = call.guest_worker("qmsnapshot", "vzsnapshot").locking(at.vmid, "snapshot");
    let upid = state.spawn(worker, move |state, _| {
        let guest = changeable(state, &at)?;
        ensure!(!guest.is_template(), "you can't take a snapshot if it's a template");
        ensure!(!guest.snapshots.contains_key(&name), "snapshot name '{name}' already used");
        for disk in attached(&guest.config) {
            ensure!(takes_snapshots(state, &at, &disk)?, "snapshot feature is not available");
        }
        let mut config = guest.config.clone();
        let parent = config.remove("parent");
        config.retain(|key, _| !outlives_rollback(key));
        let vmstate = with_memory && guest.is_running();
        if vmstate {
            let storage = state.memory_storage(guest);
            config.set("vmstate", state.save_memory(&at, &storage, &name)?);
        }
        let time = state.now;
        let guest = state.guest_mut(&at)?;
        let snapshot = Snapshot { time, description, parent, vmstate, config, os: guest.os.clone() };
        guest.config.set("parent", &name);
        guest.snapshots.insert(name, snapshot);
        Ok(())
    });
    Ok(upid.into())
}

fn roll_back(state: &mut State, call: &Call) -> ApiResult {
    let (at, name, start) = (call.guest(), call.given("snapname").to_owned(), call.flag("start"));
    if start && at.kind == Kind::Qemu && state.version == V9 {
        state.require(&call.who, &at.acl_path(), "VM.PowerMgmt")?;
    }
    let who = call.who.clone();
    let worker = call.guest_worker("qmrollback", "vzrollback").locking(at.vmid, "rollback");
    let upid = state.spawn(worker, move |state, _| {
        let guest = changeable(state, &at)?;
        let snapshot = guest.snapshot(&name)?.clone();
        check_rollback(state, &at, &name)?;
        state.stop_guest(&at)?;
        let guest = state.guest_mut(&at)?;
        let displaced: Vec<_> = attached(&guest.config).chain(attached(&guest.pending)).collect();
        guest.os = snapshot.os.clone();
        guest.pending.clear();
        guest.pending_delete.clear();
        guest.pending_erase.clear();
        let returns = |volume: &str| attached(&snapshot.config).any(|disk| disk.volume == volume);
        guest.config.retain(|key, value| outlives_rollback(key) && !returns(value));
        guest.config.extend(
            snapshot.config.0.into_iter().filter(|(key, _)| key != "vmstate" && !outlives_rollback(key)),
        );
        guest.config.set("parent", &name);
        displaced.iter().try_for_each(|disk| state.release_disk(&at, disk))?;
        // The disks changed even where the config did not.
        state.journal.effects.push(crate::Effect::changed(format!("guest {}", at.vmid), Some(at.vmid)));
        if snapshot.vmstate {
            state.start_guest(&at)?;
        } else if start {
            state.spawn_start(&who, at);
        }
        Ok(())
    });
    Ok(upid.into())
}

fn check_rollback(state: &State, at: &GuestRef, name: &str) -> ApiResult<()> {
    let guest = state.guest(at)?;
    let snapshot = guest.snapshot(name)?;
    let is_newer = |other: &Snapshot| other.time > snapshot.time || other.parent.as_deref() == Some(name);
    for volid in attached(&snapshot.config).filter(Disk::is_image).map(|disk| disk.volume) {
        let on_zfs = state.active_storage(&at.node, Volid(&volid).storage())?.plugin == "zfspool";
        ensure!(
            !on_zfs || !guest.snapshots.values().any(is_newer),
            "can't rollback, '{name}' is not most recent snapshot on '{volid}'"
        );
    }
    Ok(())
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    let (at, name, force) = (call.guest(), call.given("snapname").to_owned(), call.flag("force"));
    let worker = call.guest_worker("qmdelsnapshot", "vzdelsnapshot").locking(at.vmid, "snapshot-delete");
    let upid = state.spawn(worker, move |state, _| {
        let snapshot = changeable(state, &at)?.snapshot(&name)?.clone();
        for disk in attached(&snapshot.config).filter(|disk| disk.is_image() && !force) {
            state.active_storage(&at.node, Volid(&disk.volume).storage())?;
        }
        if let Some(memory) = snapshot.config.get("vmstate") {
            let place = state.place(&at.node, memory);
            state.volumes.erase(place, memory);
        }
        let guest = state.guest_mut(&at)?;
        guest.snapshots.remove(&name);
        for child in guest.snapshots.values_mut().filter(|child| child.parent.as_ref() == Some(&name)) {
            child.parent.clone_from(&snapshot.parent);
        }
        if guest.config.get("parent") == Some(&name) {
            guest.config.remove("parent");
            guest.config.extend(snapshot.parent.map(|parent| ("parent".into(), parent)));
        }
        Ok(())
    });
    Ok(upid.into())
}

fn changeable<'a>(state: &'a State, at: &GuestRef) -> ApiResult<&'a Guest> {
    let guest = state.guest(at)?;
    guest.check_unlocked(at.kind)?;
    state.check_quorum()?;
    Ok(guest)
}

fn outlives_rollback(key: &str) -> bool {
    matches!(key_stem(key), "description" | "unused")
}

/// The disks whose data a snapshot holds.
pub(super) fn attached(config: &Props) -> impl Iterator<Item = Disk> {
    let in_use = disks(config).filter(|(key, _)| !matches!(key_stem(key), "unused" | "vmstate"));
    in_use.map(|(_, disk)| disk).filter(|disk| !disk.is_cdrom() && !disk.is_cloud_init())
}

pub(super) fn takes_snapshots(state: &State, at: &GuestRef, disk: &Disk) -> ApiResult<bool> {
    let Some(storage) = disk.storage() else { return Ok(false) };
    let plugin = state.active_storage(&at.node, storage)?.plugin.as_str();
    let in_image = at.kind == Kind::Qemu && Volid(&disk.volume).format() == "qcow2";
    Ok(in_image || matches!(plugin, "lvmthin" | "zfspool" | "zfs" | "rbd" | "btrfs"))
}
