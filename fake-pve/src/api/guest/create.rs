//! Making a guest, from nothing or from a template file. The same routes restore a backup.

use super::rights::Rights;
use super::{keys, restore, settings};
use crate::api::param::{Param, flag, formatted, group, int, number, storage, text};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{GuestRef, Kind, disks};
use crate::state::jobs::HaResource;
use crate::state::values::Version::V9;
use crate::state::values::{Props, key_stem};
use crate::state::volumes::Volid;

pub(crate) const POOL: Param = formatted("pool", "pve-poolid");
const COMMON: &[Param] = &[
    crate::api::param::vmid("vmid").required(),
    POOL,
    flag("ha-managed").only(V9),
    flag("start"),
    storage("storage"),
];

pub(crate) const ROUTES: &[Route] = &[
    Route::post("/nodes/{node}/qemu", create).params(&[
        group(keys::QEMU),
        group(COMMON),
        text("archive").max_len(255),
        int("bwlimit").min(0),
        flag("force").requires("archive"),
        storage("import-working-storage"),
        flag("live-restore"),
        flag("unique").requires("archive"),
    ]),
    Route::post("/nodes/{node}/lxc", create).params(&[
        group(keys::LXC),
        group(COMMON),
        number("bwlimit").min(0),
        flag("force"),
        flag("ignore-unpack-errors"),
        text("ostemplate").max_len(255).required(),
        text("password").min_len(5),
        flag("restore"),
        text("ssh-public-keys"),
        flag("unique").requires("restore"),
    ]),
];

fn create(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    if call.flag("ha-managed") {
        state.require(&call.who, "/", "Sys.Console")?;
    }
    let at = call.guest();
    let rights = Rights::new(state, call, &at);
    if call.flag("start") && at.kind == Kind::Qemu && state.version == V9 {
        rights.on_guest("VM.PowerMgmt")?;
    }
    if call.contains_key("archive") || call.flag("restore") {
        return restore::restore(state, call);
    }
    let context = format!("unable to create {at} - ");
    rights.allocate()?;
    check_id_is_free(state, &at).map_err(|taken| taken.prefixed(at.kind.pick(&context, "")))?;
    let mut config = settings::requested(state, call)?;
    let unprivileged = call.flag_or("unprivileged", state.version == V9);
    rights.set(&config, unprivileged)?;
    if at.kind == Kind::Lxc {
        prepare_container(state, call, &mut config, unprivileged)?;
    }
    state.reserve(&at);
    let (worker, call) = (call.guest_worker("qmcreate", "vzcreate").locking(at.vmid, "create"), call.clone());
    let upid = state.spawn(worker, move |state, _| {
        build(state, &call, config).map_err(|cause| cause.prefixed(&context))?;
        commission(state, &call)
    });
    Ok(upid.into())
}

pub(crate) fn check_id_is_free(state: &State, at: &GuestRef) -> ApiResult<()> {
    state.locate(at.vmid).map_or(Ok(()), |taken| {
        Err(ApiError::failed(format!("{taken} already exists on node '{}'", taken.node)))
    })
}

/// The last steps of a create or restore task. The start is a task of its own, which may fail alone.
pub(crate) fn commission(state: &mut State, call: &Call) -> ApiResult<()> {
    let at = call.guest();
    let guest = state.guest_mut(&at)?;
    guest.pool = call.get("pool").cloned().or(guest.pool.take());
    if guest.is_template() {
        state.make_template(&at)?;
    }
    let start = call.flag("start") || call.flag("live-restore");
    if call.flag("ha-managed") {
        let resource =
            HaResource { state: if start { "started" } else { "stopped" }.into(), ..HaResource::default() };
        state.ha.resources.insert(at.kind.service_id(at.vmid), resource);
    }
    if start {
        state.spawn(call.guest_worker("qmstart", "vzstart"), move |state, _| state.start_guest(&at));
    }
    Ok(())
}

fn prepare_container(state: &State, call: &Call, config: &mut Props, unprivileged: bool) -> ApiResult<()> {
    let (at, template) = (call.guest(), call.given("ostemplate"));
    let rights = Rights::new(state, call, &at);
    if unprivileged {
        config.set("unprivileged", 1);
    } else if state.version == V9 {
        state.require(&call.who, "/", "Sys.Modify")?;
    }
    settings::check_ssh_keys(call.given("ssh-public-keys"))?;
    rights.read_volume(template)?;
    ensure!(
        Volid(template).folder() == Some("vztmpl"),
        "unable to use volume {template} - content type needs to be 'vztmpl'"
    );
    if !config.contains_key("rootfs") {
        ensure!(disks(config).next().is_none(), "mount points configured, but 'rootfs' not set - aborting");
        let storage = call.text("storage").unwrap_or("local");
        rights.put_disks_on(storage)?;
        config.set("rootfs", format!("{storage}:4"));
    }
    disks(config)
        .try_for_each(|(_, disk)| state.active_storage(&at.node, Volid(&disk.volume).storage()).map(drop))
}

fn build(state: &mut State, call: &Call, mut config: Props) -> ApiResult<()> {
    let at = call.guest();
    if at.kind == Kind::Lxc {
        state.readable_volume(&at.node, call.given("ostemplate"))?;
    }
    settings::create_disks(state, &at, &mut config)?;
    let mut complete = match at.kind {
        Kind::Qemu => {
            pin_windows_machine(state, &at, &mut config);
            settings::check_machine(config.text("machine").unwrap_or_default())?;
            vm_defaults(state, &at, &config)
        }
        Kind::Lxc => container_defaults(&at, call.given("ostemplate")),
    };
    complete.extend(config.0);
    state.guest_mut(&at)?.config = complete;
    Ok(())
}

fn vm_defaults(state: &State, at: &GuestRef, config: &Props) -> Props {
    let drives =
        || disks(config).filter(|(key, _)| matches!(key_stem(key), "ide" | "scsi" | "virtio" | "sata"));
    let disk = drives().find(|(_, disk)| !disk.is_cdrom() && !disk.is_cloud_init()).map(|(key, _)| key);
    let cdrom = drives().find(|(_, disk)| disk.is_cdrom()).map(|(key, _)| key);
    let nic = config.keys().map(String::as_str).find(|key| key_stem(key) == "net");
    let order: Vec<_> = [disk, cdrom, nic].into_iter().flatten().collect();
    let qemu = qemu_version(state);
    let mut defaults = Props::from_iter([
        ("boot", if order.is_empty() { " ".into() } else { format!("order={}", order.join(";")) }),
        ("meta", format!("creation-qemu={qemu}.2,ctime={}", state.now.0)),
        ("smbios1", format!("uuid={}", settings::fresh_uuid(state, at, "smbios1"))),
    ]);
    if !state.is_arm_vm(&at.node, config) {
        defaults.set("vmgenid", settings::fresh_uuid(state, at, "vmgenid"));
    }
    defaults
}

fn qemu_version(state: &State) -> &'static str {
    if state.version == V9 { "10.1" } else { "9.2" }
}

/// Windows keeps the machine version that it was installed on.
pub(crate) fn pin_windows_machine(state: &State, at: &GuestRef, config: &mut Props) {
    if !settings::is_windows(config) {
        return;
    }
    let mut machine = Props::parse(config.text("machine").unwrap_or_default(), "type");
    let usual = if state.is_arm_vm(&at.node, config) { "virt" } else { "pc" };
    let family = match machine.text("type").unwrap_or(usual) {
        "pc" => "pc-i440fx",
        "q35" => "pc-q35",
        "virt" => "virt",
        _ => return,
    };
    machine.set("type", format!("{family}-{}", qemu_version(state)));
    config.set("machine", machine.print("type"));
}

fn container_defaults(at: &GuestRef, template: &str) -> Props {
    // Proxmox reads the system and the architecture from the unpacked files; only the name is known here.
    let name = Volid(template).file_name();
    let distribution = match name.split('-').next().unwrap_or_default() {
        "almalinux" | "rockylinux" => "centos",
        known @ ("alpine" | "archlinux" | "centos" | "devuan" | "fedora" | "gentoo" | "nixos"
        | "openeuler" | "opensuse" | "ubuntu") => known,
        _ => "debian",
    };
    let mut defaults = Props::parse("arch=amd64,memory=512,swap=512", "");
    defaults.set("hostname", format!("CT{}", at.vmid));
    defaults.set("ostype", distribution);
    if name.contains("_arm64.") {
        defaults.set("arch", "arm64");
    }
    defaults
}
