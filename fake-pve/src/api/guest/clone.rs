//! Clones, full or linked, and the templates that linked ones build on.

use serde_json::Value;

use super::create::POOL;
use super::disks::FORMAT;
use super::rights::Rights;
use super::{settings, snapshots};
use crate::api::param::{Param, choice, flag, formatted, group, int, node, number, storage, text, vmid};
use crate::api::{Call, Route};
use crate::error::{ApiResult, ensure};
use crate::schema::format::drive::DRIVE_KEYS;
use crate::state::State;
use crate::state::guest::{Disk, GuestRef, Kind, disks};
use crate::state::values::{Props, key_stem};
use crate::state::volumes::Volid;

const COMMON: &[Param] = &[
    vmid("newid").required(),
    text("description"),
    flag("full"),
    POOL,
    snapshots::NAME,
    storage("storage"),
    node("target"),
];
const CLONE: Route = Route::post("/nodes/{node}/qemu/{vmid}/clone", clone).needs_on_guest("VM.Clone");
const TEMPLATE: Route =
    Route::post("/nodes/{node}/qemu/{vmid}/template", template).needs_on_guest("VM.Allocate");

pub(crate) const ROUTES: &[Route] = &[
    CLONE.params(&[group(COMMON), int("bwlimit").min(0), FORMAT, formatted("name", "dns-name")]),
    CLONE.at("/nodes/{node}/lxc/{vmid}/clone").params(&[
        group(COMMON),
        number("bwlimit").min(0),
        formatted("hostname", "dns-name"),
    ]),
    TEMPLATE.params(&[choice("disk", DRIVE_KEYS)]),
    TEMPLATE.at("/nodes/{node}/lxc/{vmid}/template"),
];

fn clone(state: &mut State, call: &Call) -> ApiResult {
    let source = call.guest();
    let node = call.text("target").filter(|node| *node != "localhost").unwrap_or(&source.node).into();
    let new = GuestRef { kind: source.kind, vmid: call.number("newid").unwrap_or_default(), node };
    Rights::new(state, call, &new).allocate()?;
    ensure!(state.nodes.contains_key(&new.node), "no such cluster node '{}'", new.node);
    state.check_quorum()?;
    let guest = state.guest(&source)?;
    guest.check_unlocked(source.kind)?;
    let full = call.flag_or("full", !guest.is_template());
    let mut config = match call.text("snapname") {
        Some(name) => guest.snapshot(name)?.config.clone(),
        None => guest.config.clone(),
    };
    config.retain(|key, _| !matches!(key_stem(key), "parent" | "template" | "unused" | "vmstate"));
    check_disks(state, call, &new, &config, full)?;
    Rights::new(state, call, &new).use_bridges(&config)?;
    ensure!(state.find_guest(new.vmid).is_none(), "unable to create {new}: config file already exists");

    state.reserve(&new);
    let worker = match source.kind {
        Kind::Qemu => call.worker("qmclone", source.vmid).locking(new.vmid, "clone"),
        Kind::Lxc => {
            call.worker("vzclone", source.vmid).locking(new.vmid, "create").locking(source.vmid, "disk")
        }
    };
    let call = call.clone();
    let upid = state.spawn(worker, move |state, _| {
        copy(state, &call, &new, config, full).map_err(|cause| cause.prefixed("clone failed: "))
    });
    Ok(upid.into())
}

fn check_disks(state: &State, call: &Call, new: &GuestRef, config: &Props, full: bool) -> ApiResult<()> {
    let (source, rights) = (call.guest(), Rights::new(state, call, new));
    for option in ["storage", "format"] {
        ensure!(full || !call.contains_key(option), "parameter '{option}' not allowed for linked clones");
    }
    if let Some(storage) = call.text("storage").filter(|_| source.kind == Kind::Qemu) {
        rights.put_disks_on(storage)?;
    }
    let (elsewhere, from_snapshot) = (new.node != source.node, call.contains_key("snapname"));
    let busy = source.kind == Kind::Lxc && state.guest(&source)?.is_running();
    ensure!(
        !full || !busy || from_snapshot,
        "Full clone of a running container is only possible from a snapshot"
    );
    for (key, disk) in disks(config).filter(|(_, disk)| !disk.is_cdrom()) {
        let Some(own) = disk.storage() else {
            return Err(crate::ApiError::failed(format!("unable to clone mountpoint '{key}' (type bind)")));
        };
        let (storage, label) = (call.text("storage").unwrap_or(own), source.kind.label());
        rights.fill_storage(storage)?;
        ensure!(
            state.storage_config(storage)?.is_on(&new.node),
            "storage '{storage}' is not available on node '{}'",
            new.node
        );
        ensure!(
            !elsewhere || state.is_shared(own),
            "can't clone {label} to node '{}' ({label} uses local storage)",
            new.node
        );
        ensure!(!elsewhere || state.is_shared(storage), "can't clone to non-shared storage '{storage}'");
        if disk.is_cloud_init() {
            continue;
        }
        ensure!(
            key != "tpmstate0" || !full || from_snapshot || !state.guest(&source)?.is_running(),
            "cannot clone TPM state while VM is running"
        );
        // A linked image file is in the qcow2 format, which a container cannot use.
        let needs_qcow2 =
            state.storage_config(own).is_ok_and(|own| own.is_file_based() && own.plugin != "btrfs");
        ensure!(
            full || source.kind == Kind::Qemu || (Volid(&disk.volume).is_base() && !needs_qcow2),
            "Linked clone feature for '{}' is not available",
            disk.volume
        );
        ensure!(
            full || key == "tpmstate0" || Volid(&disk.volume).is_base(),
            "Linked clone feature is not supported for '{}' ({key})",
            disk.volume
        );
        let zvol_snapshot =
            from_snapshot && source.kind == Kind::Qemu && state.storage_config(own)?.plugin == "zfspool";
        ensure!(!full || !zvol_snapshot, "Full clone feature is not supported for '{}' ({key})", disk.volume);
    }
    Ok(())
}

fn copy(state: &mut State, call: &Call, new: &GuestRef, mut config: Props, full: bool) -> ApiResult<()> {
    let source = call.guest();
    let original = state.guest(&source)?;
    let firewall = original.firewall.clone();
    let os = match call.text("snapname") {
        Some(name) => original.snapshot(name)?.os.clone(),
        None => original.os.clone(),
    };
    // The source's node does the copying, also for a clone that will live elsewhere.
    let here = GuestRef { node: source.node.clone(), ..new.clone() };
    let images: Vec<(String, Disk)> =
        disks(&config).filter(|(_, disk)| disk.is_image()).map(|(key, disk)| (key.into(), disk)).collect();
    let storage_for = |disk: &Disk| call.text("storage").or(disk.storage()).unwrap_or_default().to_owned();
    for (_, disk) in &images {
        state.readable_volume(&here.node, &disk.volume)?;
        state.disk_storage(&here, &storage_for(disk))?;
    }
    for (key, disk) in images {
        let copy = if full || disk.is_cloud_init() || key == "tpmstate0" {
            state.allocate_like(&here, &disk, &storage_for(&disk), call.text("format"))?
        } else {
            state.link_disk(&here, &disk)?
        };
        config.set(&key, &copy);
        // The next free disk number is found through the config.
        state.guest_mut(new)?.config.set(&key, copy);
    }
    settings::renew_identity(state, new, &mut config);
    if source.kind == Kind::Qemu {
        let original = config.get("name").cloned().unwrap_or(source.vmid.to_string());
        config.set("name", format!("Copy-of-VM-{original}"));
        config
            .entry("smbios1".into())
            .or_insert(format!("uuid={}", settings::fresh_uuid(state, new, "smbios1")));
    }
    for key in [source.kind.name_key(), "description"] {
        config.extend(call.get(key).map(|value| (key.into(), value.clone())));
    }
    let guest = state.guest_mut(new)?;
    (guest.config, guest.pool, guest.firewall) = (config, call.get("pool").cloned(), firewall);
    guest.os = os;
    Ok(())
}

fn template(state: &mut State, call: &Call) -> ApiResult {
    let (at, disk) = (call.guest(), call.get("disk").cloned());
    check_convertible(state, &at, disk.is_some())?;
    let upid = state.spawn(call.guest_worker("qmtemplate", "vztemplate"), move |state, _| {
        check_convertible(state, &at, disk.is_some())?;
        state.check_quorum()?;
        state.make_bases(&at, disk.as_deref())
    });
    // For a container Proxmox starts the task and drops its id.
    Ok(call.kind().pick(upid.into(), Value::Null))
}

/// A template may still have `one_disk` converted.
fn check_convertible(state: &State, at: &GuestRef, one_disk: bool) -> ApiResult<()> {
    let (guest, label) = (state.guest(at)?, at.kind.label());
    guest.check_unlocked(at.kind)?;
    ensure!(guest.snapshots.is_empty(), "unable to create template, because {label} contains snapshots");
    ensure!(one_disk || !guest.is_template(), "you can't convert a template to a template");
    ensure!(
        !guest.is_running(),
        "you can't convert a {label} to template if {} is running",
        at.kind.pick("VM", "the CT")
    );
    Ok(())
}
