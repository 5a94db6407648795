//! Growing a guest's disk, and moving it to another storage.

use super::reassign::reassign;
use super::rights::Rights;
use crate::api::param::{DIGEST, Param, choice, flag, group, int, number, storage, text, vmid};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::schema::format::drive::DRIVE_KEYS;
use crate::state::State;
use crate::state::guest::{Disk, Kind, disks};
use crate::state::values::{Size, key_stem};
use crate::state::volumes::Volid;

pub(crate) const FORMAT: Param = choice("format", "raw qcow2 vmdk");
const SIZE: Param = text("size").pattern(r"\+?\d+(\.\d+)?[KMGT]?").required();
const MOVE: &[Param] =
    &[DIGEST, flag("delete"), storage("storage"), vmid("target-vmid"), text("target-digest").max_len(40)];
const MOVABLE_DRIVES: &str = "ide[n] scsi[n] virtio[n] sata[n] efidisk0 tpmstate0 unused[n]";
const MOVABLE_MOUNTS: &str = "rootfs mp[n] unused[n]";

const fn route(route: Route, params: &'static [Param]) -> Route {
    route.needs_on_guest("VM.Config.Disk").params(params)
}

pub(crate) const ROUTES: &[Route] = &[
    route(
        Route::put("/nodes/{node}/qemu/{vmid}/resize", resize),
        &[choice("disk", DRIVE_KEYS).required(), SIZE, DIGEST, flag("skiplock")],
    ),
    route(
        Route::put("/nodes/{node}/lxc/{vmid}/resize", resize),
        &[choice("disk", "rootfs mp[n]").required(), SIZE, DIGEST],
    ),
    route(
        Route::post("/nodes/{node}/qemu/{vmid}/move_disk", move_disk),
        &[
            group(MOVE),
            choice("disk", MOVABLE_DRIVES).required(),
            choice("target-disk", MOVABLE_DRIVES),
            FORMAT,
            int("bwlimit").min(0),
        ],
    ),
    route(
        Route::post("/nodes/{node}/lxc/{vmid}/move_volume", move_disk),
        &[
            group(MOVE),
            choice("volume", MOVABLE_MOUNTS).required(),
            choice("target-volume", MOVABLE_MOUNTS),
            number("bwlimit").min(0),
        ],
    ),
];

fn resize(state: &mut State, call: &Call) -> ApiResult {
    call.refuse_root_options(&["skiplock"])?;
    if call.kind() == Kind::Lxc {
        grown(state, call)?;
    }
    let (worker, call) = (call.worker("resize", call.vmid()), call.clone());
    let upid = state.spawn(worker, move |state, _| {
        let (at, (mut disk, size)) = (call.guest(), grown(state, &call)?);
        super::edit::check_writable(state, &at)?;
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
    let owner = Volid(&disk.volume).owner().unwrap_or_default();
    ensure!(
        at.kind == Kind::Qemu || owner == at.vmid,
        "can't resize mount point owned by another container ({owner})"
    );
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
    // A template's image is a file that even root may not write.
    let (volid, storage) = (Volid(&disk.volume), state.storage_config(Volid(&disk.volume).storage())?);
    ensure!(
        size == present || at.kind == Kind::Lxc || !volid.is_base() || !storage.is_file_based(),
        "command '/usr/bin/qemu-img resize -f {} {} {}' failed: exit code 1",
        volid.format(),
        storage.path_of(volid),
        size.0
    );
    Ok((disk, size))
}

fn move_disk(state: &mut State, call: &Call) -> ApiResult {
    let at = call.guest();
    let either = |problem: &str| {
        Err(ApiError::parameters(["storage", "target-vmid"].map(|name| (name.into(), problem.into())).into()))
    };
    match (call.contains_key("storage"), call.contains_key("target-vmid")) {
        (true, false) => {}
        (false, true) => return reassign(state, call, key(call)),
        (false, false) => return either("both 'storage' and 'target-vmid' missing, either needs to be set"),
        (true, true) => {
            ensure!(at.kind == Kind::Qemu, "either set storage or target-vmid, but not both");
            return either("either set 'storage' or 'target-vmid', but not both");
        }
    }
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
        if state.guest(&at)?.is_template() {
            state.make_bases(&at, Some(key(&call)))?;
        }
        if !call.flag("delete") {
            return state.release_disk(&at, &disk);
        }
        // Proxmox asks neither whose volume it is, nor whether another guest uses it.
        let source = state.stored_id(&at.node, &disk.volume).unwrap_or(disk.volume);
        let place = state.place(&at.node, &source);
        state.volumes.discard(place, &source);
        Ok(())
    });
    Ok(upid.into())
}

fn check_move(state: &State, call: &Call, disk: &Disk) -> ApiResult<()> {
    let (at, volid) = (call.guest(), Volid(&disk.volume));
    let guest = state.guest(&at)?;
    ensure!(at.kind == Kind::Qemu || !guest.is_running(), "cannot move volumes of a running container");
    ensure!(
        at.kind == Kind::Qemu || key_stem(key(call)) != "unused",
        "cannot move volume '{}', only configured volumes can be moved to another storage",
        key(call)
    );
    if at.kind == Kind::Qemu {
        Rights::new(state, call, &at).put_disks_on(call.given("storage"))?;
    }
    let same = volid.storage() == call.given("storage")
        && call.text("format").is_none_or(|format| format == volid.format());
    ensure!(at.kind == Kind::Lxc || !same, "you can't move to the same storage with same format");
    let is_attached_twice = at.kind == Kind::Qemu
        && disks(&guest.config).any(|(other, own)| other != key(call) && own.volume == volid.0);
    ensure!(
        !call.flag("delete") || !(guest.has_snapshot_of(volid.0) || is_attached_twice),
        "you can't move a {} with snapshots and delete the source",
        at.kind.pick("disk", "volume")
    );
    Ok(())
}

fn key(call: &Call) -> &str {
    call.text("disk").unwrap_or(call.given("volume"))
}

fn subject(state: &State, call: &Call, verb: &str) -> ApiResult<Disk> {
    let (at, key) = (call.guest(), key(call));
    let guest = state.guest(&at)?;
    guest.check_digest(at.kind, call.text("digest"))?;
    guest.check_unlocked(at.kind)?;
    if at.kind == Kind::Lxc && !guest.config.contains_key(key) {
        // Proxmox parses the missing value as an empty mount point.
        let members = if key == "rootfs" { &["volume"][..] } else { &["mp", "volume"] };
        let missing = |member: &&str| ((*member).into(), "property is missing and it is not optional".into());
        return Err(ApiError {
            errors: members.iter().map(missing).collect(),
            ..ApiError::failed("format error")
        });
    }
    let value =
        guest.config.get(key).ok_or_else(|| ApiError::failed(format!("disk '{key}' does not exist")))?;
    let disk = Disk::parse(value);
    ensure!(!disk.is_cdrom() && (verb == "move" || !disk.is_cloud_init()), "you can't {verb} a cdrom");
    ensure!(disk.is_image(), "disk '{key}' has no associated volume");
    Ok(disk)
}
