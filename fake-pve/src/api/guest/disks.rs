//! Growing a guest's disk, and moving it to another storage.

use super::rights::Rights;
use crate::api::param::{DIGEST, Param, choice, flag, group, int, number, storage, text};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{Disk, Kind, is_disk_key};
use crate::state::values::{Size, key_stem};
use crate::state::volumes::Volid;

pub const FORMAT: Param = choice("format", "raw qcow2 vmdk");
const SIZE: Param = text("size").pattern(r"\+?\d+(\.\d+)?[KMGT]?").required();
const MOVE: &[Param] = &[DIGEST, flag("delete"), storage("storage").required()];

const fn route(route: Route, params: &'static [Param]) -> Route {
    route.needs_on_guest("VM.Config.Disk").params(params)
}

pub const ROUTES: &[Route] = &[
    route(
        Route::put("/nodes/{node}/qemu/{vmid}/resize", resize),
        &[text("disk").required(), SIZE, DIGEST, flag("skiplock")],
    ),
    route(Route::put("/nodes/{node}/lxc/{vmid}/resize", resize), &[text("disk").required(), SIZE, DIGEST]),
    route(
        Route::post("/nodes/{node}/qemu/{vmid}/move_disk", move_disk),
        &[group(MOVE), text("disk").required(), FORMAT, int("bwlimit").min(0)],
    ),
    route(
        Route::post("/nodes/{node}/lxc/{vmid}/move_volume", move_disk),
        &[group(MOVE), text("volume").required(), number("bwlimit").min(0)],
    ),
];

fn resize(state: &mut State, call: &Call) -> ApiResult {
    call.refuse_root_options(&["skiplock"])?;
    check_key(call, false)?;
    if call.kind() == Kind::Lxc {
        grown(state, call)?;
    }
    let (worker, call) = (call.worker("resize", call.vmid()), call.clone());
    let upid = state.spawn(worker, move |state, _| {
        let (at, (mut disk, size)) = (call.guest(), grown(state, &call)?);
        state.check_quorum()?;
        let place = state.place(&at.node, &disk.volume);
        state.volumes.update(place, &disk.volume, |volume| volume.size = size);
        disk.options.set("size", size);
        state.guest_mut(&at)?.config.set(key(&call), disk);
        Ok(())
    });
    Ok(upid.into())
}

/// The disk, and the size that it is to have.
fn grown(state: &State, call: &Call) -> ApiResult<(Disk, Size)> {
    let (at, disk) = (call.guest(), subject(state, call, "resize")?);
    Rights::new(state, call, &at).fill_storage(Volid(&disk.volume).storage())?;
    let present = state.readable_volume(&at.node, &disk.volume)?.size;
    let asked = Size::parse(call.given("size").trim_start_matches('+')).unwrap_or_default();
    let size =
        if call.given("size").starts_with('+') { Size(present.0.saturating_add(asked.0)) } else { asked };
    ensure!(
        size >= present,
        "{}",
        at.kind.pick("shrinking disks is not supported", "unable to shrink disk size")
    );
    ensure!(size > present || at.kind == Kind::Qemu, "disk is already at specified size");
    Ok((disk, size))
}

fn move_disk(state: &mut State, call: &Call) -> ApiResult {
    let at = call.guest();
    check_key(call, true)?;
    Rights::new(state, call, &at).fill_storage(call.given("storage"))?;
    let mut disk = subject(state, call, "move")?;
    check_move(state, call, &disk)?;
    let worker = call.guest_worker("qmmove", "move_volume");
    let (worker, call) =
        (if at.kind == Kind::Lxc { worker.locking(at.vmid, "disk") } else { worker }, call.clone());
    let upid = state.spawn(worker, move |state, _| {
        state.guest(&at)?.check_unlocked(at.kind)?;
        state.check_quorum()?;
        disk.options.set("size", state.readable_volume(&at.node, &disk.volume)?.size);
        let copy = state
            .allocate_like(&at, &disk, call.given("storage"), call.text("format"))
            .map_err(|cause| cause.prefixed(at.kind.pick("storage migration failed: ", "")))?;
        let value = if key_stem(key(&call)) == "unused" { copy.volume } else { copy.to_string() };
        state.guest_mut(&at)?.config.set(key(&call), value);
        if !call.flag("delete") {
            return state.release_disk(&at, &disk);
        }
        let place = state.place(&at.node, &disk.volume);
        state.volumes.discard(place, &disk.volume);
        Ok(())
    });
    Ok(upid.into())
}

fn check_move(state: &State, call: &Call, disk: &Disk) -> ApiResult<()> {
    let (at, volid) = (call.guest(), Volid(&disk.volume));
    let guest = state.guest(&at)?;
    ensure!(at.kind == Kind::Qemu || !guest.is_running(), "cannot move volumes of a running container");
    state.storage_config(call.given("storage"))?;
    let same = volid.storage() == call.given("storage")
        && call.text("format").is_none_or(|format| format == volid.format());
    ensure!(at.kind == Kind::Lxc || !same, "you can't move to the same storage with same format");
    ensure!(
        !call.flag("delete") || !guest.has_snapshot_of(volid.0),
        "you can't move a {} with snapshots and delete the source",
        at.kind.pick("disk", "volume")
    );
    Ok(())
}

fn key(call: &Call) -> &str {
    call.text("disk").unwrap_or(call.given("volume"))
}

/// The schema lists every key; the message here leaves that list out.
fn check_key(call: &Call, or_unused: bool) -> ApiResult<()> {
    let (key, name) = (key(call), if call.contains_key("disk") { "disk" } else { "volume" });
    let fits = match key_stem(key) {
        "unused" => or_unused,
        "vmstate" => false,
        stem => matches!(stem, "rootfs" | "mp") == (call.kind() == Kind::Lxc),
    };
    if is_disk_key(key) && fits {
        return Ok(());
    }
    Err(ApiError::parameter(name, format!("value '{key}' does not have a value in the enumeration")))
}

fn subject(state: &State, call: &Call, verb: &str) -> ApiResult<Disk> {
    let (at, key) = (call.guest(), key(call));
    let guest = state.guest(&at)?;
    guest.check_digest(at.kind, call.text("digest"))?;
    guest.check_unlocked(at.kind)?;
    let value =
        guest.config.get(key).ok_or_else(|| ApiError::failed(format!("disk '{key}' does not exist")))?;
    let disk = Disk::parse(value);
    ensure!(!disk.is_cdrom() && (verb == "move" || !disk.is_cloud_init()), "you can't {verb} a cdrom");
    ensure!(disk.is_image(), "disk '{key}' has no associated volume");
    Ok(disk)
}
