//! Restoring a backup, as a new guest or over an existing one.

use super::create::{check_id_is_free, commission};
use super::rights::Rights;
use super::settings;
use crate::api::param::text;
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::access::ROOT;
use crate::state::guest::{Disk, Guest, GuestRef, Kind, disks};
use crate::state::values::Version::V8;
use crate::state::values::{Props, key_stem};
use crate::state::volumes::Volid;
use crate::state::worker::Log;

pub(crate) const ROUTES: &[Route] =
    &[Route::get("/nodes/{node}/vzdump/extractconfig", extract_config).params(&[text("volume").required()])];

/// The config in an archive, as the text of its file.
fn extract_config(state: &mut State, call: &Call) -> ApiResult {
    let archive = call.given("volume");
    state.check_volume_access(&call.who, archive, None)?;
    check_is_backup(archive)?;
    if let Some(owner) = Volid(archive).owner() {
        state.require(&call.who, &format!("/vms/{owner}"), "VM.Backup")?;
    }
    let mut config = state.readable_volume(call.node(), archive)?.config.clone();
    let notes = config.remove("description").unwrap_or_default();
    let notes = notes.lines().map(|line| format!("#{line}\n"));
    Ok(notes.chain(config.iter().map(|(key, value)| format!("{key}: {value}\n"))).collect::<String>().into())
}

fn check_is_backup(archive: &str) -> ApiResult<()> {
    ensure!(
        Volid(archive).folder() == Some("backup"),
        "unable to use volume {archive} - content type needs to be 'backup'"
    );
    Ok(())
}

pub(crate) fn restore(state: &mut State, call: &Call) -> ApiResult {
    let at = call.guest();
    let context = format!("unable to restore {at}");
    let rights = Rights::new(state, call, &at);
    let replaced = state.guest(&at).ok().filter(|_| call.flag("force"));
    if replaced.is_none() || !state.allows(&call.who, &at.acl_path(), "VM.Backup") {
        rights.allocate()?;
    }
    let archive = archive(call);
    rights.read_volume(archive)?;
    check_is_backup(archive)?;
    if at.kind == Kind::Qemu && !state.storage_config(Volid(archive).storage())?.is_backup_server() {
        state.readable_volume(&at.node, archive)?;
    }
    let overrides = settings::requested(state, call)?;
    if let Some((key, _)) = disks(&overrides).next().filter(|_| at.kind == Kind::Qemu) {
        return Err(ApiError::parameter(key, "option conflicts with option 'archive'"));
    }
    rights.set(&overrides, call.flag_or("unprivileged", true))?;
    let default_storage = (at.kind == Kind::Lxc && !overrides.contains_key("rootfs")).then_some("local");
    if let Some(storage) = call.text("storage").or(default_storage) {
        rights.put_disks_on(storage)?;
    }
    if let Some(guest) = replaced {
        guest.check_unlocked(at.kind).map_err(|locked| locked.prefixed(&format!("{context} - ")))?;
        guest.check_unprotected(&context)?;
        let running =
            at.kind.pick(format!("{context} - vm is running"), "can't overwrite running container".into());
        ensure!(!guest.is_running(), "{running}");
    } else {
        check_id_is_free(state, &at)
            .map_err(|taken| taken.prefixed(at.kind.pick(&format!("{context} - "), "")))?;
        state.reserve(&at);
    }
    let (worker, call) =
        (call.guest_worker("qmrestore", "vzrestore").locking(at.vmid, "create"), call.clone());
    let upid = state.spawn(worker, move |state, log| {
        unpack(state, log, &call, overrides).map_err(|cause| cause.prefixed(&format!("{context} - ")))?;
        commission(state, &call)
    });
    Ok(upid.into())
}

fn archive(call: &Call) -> &str {
    call.given(call.kind().pick("archive", "ostemplate"))
}

fn unpack(state: &mut State, log: &mut Log, call: &Call, mut overrides: Props) -> ApiResult<()> {
    let at = call.guest();
    let mut config = saved_config(state, call)?;
    // With `unique`, a container's saved NICs win over those of the request.
    if at.kind == Kind::Lxc && call.flag("unique") {
        overrides.retain(|key, _| key_stem(key) != "net" || !config.contains_key(key));
    }
    ensure!(
        !call.flag("live-restore")
            || state.storage_config(Volid(archive(call)).storage())?.is_backup_server(),
        "live-restore is only compatible with backup images from a Proxmox Backup Server"
    );
    config.retain(|key, _| !overrides.contains_key(key));
    if at.kind == Kind::Lxc {
        keep_for_container(call, &mut config, &overrides, log)?;
    }
    let rights = Rights::new(state, call, &at);
    rights.use_bridges(&config)?;
    if at.kind == Kind::Qemu {
        rights.use_host_devices(&config)?;
    }
    check_privileged(state, call, &config)?;
    let mut images = Vec::new();
    // A disk of the host that a VM was given is in its backup too, and comes back as a volume.
    let has_data = |disk: &Disk| disk.is_image() || (at.kind == Kind::Qemu && !disk.is_cdrom());
    for (key, disk) in disks(&config).filter(|(_, disk)| has_data(disk)) {
        let usual = at.kind.pick(disk.storage(), None).unwrap_or("local");
        let storage = call.text("storage").unwrap_or(usual).to_owned();
        rights.fill_storage(&storage)?;
        state.disk_storage(&at, &storage)?;
        images.push((key.to_owned(), disk, storage));
    }
    let spared = clear(state, &at, |key| config.contains_key(key) || overrides.contains_key(key))?;
    let backup = state.readable_volume(&at.node, archive(call))?;
    ensure!(!backup.is_damaged(), "{}", unreadable_data(state, call));
    let os = backup.os.clone();
    for (key, disk, storage) in images {
        config.set(&key, state.allocate_like(&at, &disk, &storage, None)?);
    }
    if call.flag("unique") {
        settings::renew_identity(state, &at, &mut config);
    }
    settings::create_disks(state, &at, &mut overrides)?;
    config.extend(overrides.0);
    config.retain(|key, value| key != "tags" || !value.is_empty());
    let guest = state.guest_mut(&at)?;
    (guest.config, guest.os) = (config, os);
    spared.iter().try_for_each(|disk| state.release_disk(&at, disk))?;
    if at.kind == Kind::Qemu {
        state.rescan_disks(&at)?;
    }
    Ok(())
}

/// Takes out of a container's saved config what its restore does not bring back.
fn keep_for_container(call: &Call, saved: &mut Props, overrides: &Props, log: &mut Log) -> ApiResult<()> {
    // A request that gives the root disk gives all mount points.
    if overrides.contains_key("rootfs") {
        saved.retain(|key, _| key_stem(key) != "mp");
    }
    if call.who == ROOT {
        return Ok(());
    }
    if let Some((key, disk)) = disks(saved).find(|(_, disk)| disk.volume.starts_with('/')) {
        let kind = if disk.volume.starts_with("/dev/") { "device" } else { "bind" };
        return Err(ApiError::failed(format!("restoring '{key}' to {kind} mount is only possible for root")));
    }
    if saved.keys().any(|key| key.starts_with("lxc.")) {
        log.line("WARN: skipping custom lxc options, restore manually as root:");
        saved.retain(|key, _| !key.starts_with("lxc."));
    }
    Ok(())
}

/// How the program that unpacks a corrupt backup ends.
fn unreadable_data(state: &State, call: &Call) -> String {
    let storage = state.storage_config(Volid(archive(call)).storage());
    let (program, exit_code) = match (storage.is_ok_and(|storage| storage.is_backup_server()), call.kind()) {
        (true, Kind::Qemu) => ("/usr/bin/pbs-restore", 255),
        (true, Kind::Lxc) => ("/usr/bin/proxmox-backup-client restore", 255),
        (false, Kind::Qemu) => ("vma extract", 133),
        (false, Kind::Lxc) => ("tar xpf -", 2),
    };
    format!("command '{program}' failed: exit code {exit_code}")
}

/// From 9 on, only an administrator brings a privileged container into being.
fn check_privileged(state: &State, call: &Call, saved: &Props) -> ApiResult<()> {
    let old = state.guest(&call.guest())?;
    let was_privileged = !old.is_placeholder() && !old.config.flag("unprivileged");
    let harmless = was_privileged || call.flag_or("unprivileged", saved.flag("unprivileged"));
    if harmless || call.kind() == Kind::Qemu || state.version == V8 {
        return Ok(());
    }
    state.require(&call.who, "/", "Sys.Modify")
}

/// The config in the archive, less what a backup does not hold.
fn saved_config(state: &State, call: &Call) -> ApiResult<Props> {
    let (at, archive) = (call.guest(), archive(call));
    let mut config = state.readable_volume(&at.node, archive)?.config.clone();
    let saved_kind = Volid(archive).backup().map(|(kind, ..)| kind);
    ensure!(
        saved_kind == Some(at.kind),
        "ERROR: couldn't determine format and compression type of '{archive}'"
    );
    // A cluster file may list the backup of a guest that is gone, and say nothing of its content.
    if config.is_empty() {
        let storage = state.storage.iter().find(|(_, storage)| storage.holds(at.kind.content()));
        let storage = storage.map_or("local", |(id, _)| id);
        config.set(at.kind.pick("scsi0", "rootfs"), format!("{storage}:vm-{}-disk-0,size=8G", at.vmid));
    }
    config.retain(|key, value| match key_stem(key) {
        "lock" | "parent" | "unused" | "vmstate" => false,
        "ide" | "sata" | "scsi" | "virtio" => {
            let options = Disk::parse(value).options;
            !options.contains_key("backup") || options.flag("backup")
        }
        _ => true,
    });
    Ok(config)
}

/// Erases what the restore replaces. Gives the rest: a VM's disks under keys that the backup lacks.
fn clear(state: &mut State, at: &GuestRef, is_restored: impl Fn(&str) -> bool) -> ApiResult<Vec<Disk>> {
    let guest = state.guest_mut(at)?;
    let blank = Guest {
        node: at.node.clone(),
        pool: guest.pool.clone(),
        ip: guest.ip.clone(),
        firewall: guest.firewall.clone(),
        ..Guest::default()
    };
    let old = std::mem::replace(guest, blank);
    let replaced: Vec<_> =
        disks(&old.config).filter(|(key, _)| is_restored(key)).map(|(_, disk)| disk.volume).collect();
    let own = old.volumes().into_values().filter(|disk| disk.belongs_to(at.vmid));
    let (erased, spared): (Vec<_>, Vec<_>) = own.partition(|disk| {
        at.kind == Kind::Lxc
            || disk.is_cloud_init()
            || disk.volume.contains("-state-")
            || replaced.contains(&disk.volume)
    });
    for disk in erased {
        let place = state.place(&at.node, &disk.volume);
        state.volumes.erase(place, &disk.volume);
    }
    Ok(spared)
}
