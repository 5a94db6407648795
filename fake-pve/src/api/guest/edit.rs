//! Changing a guest's config. Every change is first pending, and is then applied as far as the guest allows.
//! A VM's file is written after each key, so an edit that fails can stand in part. A container's is written once.

use serde_json::Value;

use super::create::pin_windows_machine;
use super::rights::Rights;
use super::{cloud_init, keys, settings};
use crate::api::param::{DIGEST, Param, flag, formatted, group, int, storage};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{Disk, Guest, GuestRef, Kind, disks, is_disk_key};
use crate::state::values::{Props, Size, key_stem, split_list};

const EDIT: &[Param] =
    &[DIGEST, formatted("delete", "pve-configid-list"), formatted("revert", "pve-configid-list")];
const VM_EDIT: &[Param] =
    &[group(keys::QEMU), group(EDIT), flag("force").requires("delete"), flag("skiplock")];
const ANY_VM_CONFIG: &str = "VM.Config.Disk|VM.Config.CDROM|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|\
                             VM.Config.HWType|VM.Config.Options|VM.Config.Cloudinit";

pub(crate) const ROUTES: &[Route] = &[
    Route::put("/nodes/{node}/qemu/{vmid}/config", edit).needs_on_guest(ANY_VM_CONFIG).params(VM_EDIT),
    Route::post("/nodes/{node}/qemu/{vmid}/config", edit_in_task).needs_on_guest(ANY_VM_CONFIG).params(&[
        group(VM_EDIT),
        int("background_delay").range(1, 30),
        storage("import-working-storage"),
    ]),
    Route::put("/nodes/{node}/qemu/{vmid}/unlink", |state, call| {
        edit(state, &call.with("delete", call.given("idlist")))
    })
    .needs_on_guest("VM.Config.Disk")
    .params(&[formatted("idlist", "pve-configid-list").required(), flag("force")]),
    Route::put("/nodes/{node}/lxc/{vmid}/config", edit)
        .needs_on_guest("VM.Config.Disk|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|VM.Config.Options")
        .params(&[group(keys::LXC), group(EDIT)]),
];

fn edit(state: &mut State, call: &Call) -> ApiResult {
    Edit::checked(state, call)?.apply(state)?;
    Ok(Value::Null)
}

fn edit_in_task(state: &mut State, call: &Call) -> ApiResult {
    let edit = Edit::checked(state, call)?;
    let upid = state.spawn(call.worker("qmconfig", call.vmid()), move |state, _| edit.apply(state));
    match call.get("background_delay").and_then(|_| state.await_task(&upid)) {
        Some(Ok(())) => Ok(Value::Null),
        Some(Err(cause)) => Err(ApiError::failed(format!("failed to update VM {}: {cause}", call.vmid()))),
        None => Ok(upid.into()),
    }
}

struct Edit {
    at: GuestRef,
    set: Props,
    delete: Vec<String>,
    revert: Vec<String>,
    /// Deleted drives lose their volumes.
    force: bool,
}

impl Edit {
    fn checked(state: &State, call: &Call) -> ApiResult<Self> {
        call.refuse_root_options(&["skiplock"])?;
        let keys =
            |list| call.list(list).map(|key| if key == "cdrom" { "ide2" } else { key }.to_owned()).collect();
        let edit = Self {
            at: call.guest(),
            set: settings::requested(state, call)?,
            delete: keys("delete"),
            revert: keys("revert"),
            force: call.flag("force"),
        };
        ensure!(edit.set.len() + edit.delete.len() + edit.revert.len() > 0, "no options specified");
        edit.check_lists(state, call)?;
        let guest = state.guest(&edit.at)?;
        edit.check_values(state, guest)?;
        edit.check_rights(&Rights::new(state, call, &edit.at), guest)?;
        guest.check_digest(edit.at.kind, call.text("digest"))?;
        if !edit.ends_hibernation(guest) {
            guest.check_unlocked(edit.at.kind)?;
        }
        Ok(edit)
    }

    fn check_lists(&self, state: &State, call: &Call) -> ApiResult<()> {
        for (list, keys) in [("revert", &self.revert), ("delete", &self.delete)] {
            for key in keys {
                let problem = if !settings::is_key(state, call, key)
                    && (key != "vmstate" || self.at.kind == Kind::Lxc)
                {
                    format!("unknown option '{key}'")
                } else if self.set.contains_key(key) {
                    format!("you can't use '-{key}' and '-{list} {key}' at the same time")
                } else if list == "delete" && self.revert.contains(key) {
                    format!("you can't use '-delete {key}' and '-revert {key}' at the same time")
                } else {
                    continue;
                };
                return Err(ApiError::parameter(list, problem));
            }
        }
        Ok(())
    }

    fn check_rights(&self, rights: &Rights<'_>, guest: &Guest) -> ApiResult<()> {
        let unprivileged = guest.config.flag("unprivileged");
        // Reverting a VM's pending change needs no more than the route does.
        for key in self.delete.iter().chain(self.revert.iter().filter(|_| self.at.kind == Kind::Lxc)) {
            rights.change(key, None, unprivileged)?;
            let Some(value) = guest.pending.get(key).or(guest.config.get(key)) else { continue };
            let disk = Disk::parse(value);
            if let Some(storage) = disk.storage().filter(|_| self.erases(key) && disk.is_image()) {
                rights.fill_storage(storage)?;
            }
        }
        rights.set(&self.set, unprivileged)
    }

    fn erases(&self, key: &str) -> bool {
        let always = matches!(key_stem(key), "unused" | "vmstate");
        self.delete.iter().any(|deleted| deleted == key) && is_disk_key(key) && (always || self.force)
    }

    fn ends_hibernation(&self, guest: &Guest) -> bool {
        guest.lock() == Some("suspended") && self.erases("vmstate")
    }

    /// What Proxmox refuses before it writes anything.
    fn check_values(&self, state: &State, guest: &Guest) -> ApiResult<()> {
        if self.at.kind == Kind::Lxc {
            let mounts = disks(&self.set).filter(|(key, _)| key_stem(key) != "unused");
            for storage in mounts.filter_map(|(_, disk)| disk.storage().map(String::from)) {
                ensure!(
                    state.storage_config(&storage)?.holds("rootdir"),
                    "storage '{storage}' does not allow content type 'rootdir' (Container)"
                );
            }
            return Ok(());
        }
        if let Some(script) = self.set.text("hookscript")
            && state.existing_volume(&self.at.node, script).is_err()
        {
            return Err(ApiError::parameter("hookscript", format!("script '{script}' does not exist\n")));
        }
        let mut next = Guest { config: guest.next_config(), ..Guest::default() };
        next.config.extend(self.set.0.clone());
        let balloon = Size::mib(next.config.number("balloon").unwrap_or(0));
        ensure!(
            balloon <= next.max_memory(),
            "balloon value too large (must be smaller than assigned memory)"
        );
        Ok(())
    }

    fn apply(self, state: &mut State) -> ApiResult<()> {
        let before = state.guest(&self.at)?.clone();
        check_writable(state, &self.at)?;
        let outcome = self.apply_each(state, &before);
        if outcome.is_err() && self.at.kind == Kind::Lxc {
            *state.guest_mut(&self.at)? = before;
        }
        outcome
    }

    fn apply_each(&self, state: &mut State, before: &Guest) -> ApiResult<()> {
        let at = &self.at;
        if at.kind == Kind::Lxc {
            self.delete.iter().try_for_each(|key| self.check_removal(before, key))?;
            self.set.iter().try_for_each(|(key, value)| self.check_setting(before, key, value))?;
        }
        for key in &self.revert {
            state.revert_change(at, key)?;
        }
        for key in &self.delete {
            self.check_removal(before, key)?;
            // A container keeps a pending value whose key is deleted. Only `revert` drops it.
            if at.kind == Kind::Qemu {
                state.revert_change(at, key)?;
            }
            if before.config.contains_key(key) {
                self.stage_removal(state, key)?;
            }
        }
        // Proxmox takes the keys in no fixed order; this takes them by name.
        for (key, value) in self.set.iter() {
            self.check_setting(before, key, value)?;
            let mut setting = Props::from_iter([(key, value)]);
            // Nothing makes a new root disk for a container: `<storage>:<GiB>` is stored as text.
            // A mount point that replaces one of a running container gets its disk when the change is applied.
            let waits = key_stem(key) == "mp" && before.is_running() && before.config.contains_key(key);
            if key != "rootfs" && !(waits && Disk::parse(value).new_size().is_some()) {
                settings::create_disks(state, at, &mut setting)?;
            }
            if key == "cipassword" {
                setting.set(key, cloud_init::stored_password(&before.config, value));
            }
            stage(state, at, key, setting.text(key).unwrap_or_default())?;
        }
        if at.kind == Kind::Qemu {
            self.stage_consequences(state)?;
        }
        if self.ends_hibernation(before) {
            state.guest_mut(at)?.config.remove("lock");
        }
        if !before.is_running() {
            return state.apply_pending(at);
        }
        let is_edited = |key: &str| self.set.contains_key(key) || self.delete.iter().any(|gone| gone == key);
        let failures = state.hot_plug_where(at, is_edited)?;
        if failures.is_empty() { Ok(()) } else { Err(ApiError::parameters(failures)) }
    }

    /// What Proxmox changes unasked: a new CD drive joins the boot order, and Windows gets a fixed machine version.
    fn stage_consequences(&self, state: &mut State) -> ApiResult<()> {
        let mut next = state.guest(&self.at)?.next_config();
        let is_edited = |key: &str| self.set.contains_key(key) || self.delete.iter().any(|gone| gone == key);
        let order = boot_order(next.text("boot").unwrap_or_default());
        let drives =
            disks(&self.set).filter(|(key, disk)| disk.is_cdrom() && !order.iter().any(|own| own == key));
        let added: String = drives.map(|(key, _)| format!(";{key}")).collect();
        if !order.is_empty() && !added.is_empty() && !is_edited("boot") {
            stage(state, &self.at, "boot", &format!("order={}{added}", order.join(";")))?;
        }
        if self.set.contains_key("ostype") && !is_edited("machine") {
            pin_windows_machine(state, &self.at, &mut next);
            if let Some(machine) = next.text("machine") {
                stage(state, &self.at, "machine", machine)?;
            }
        }
        Ok(())
    }

    fn check_removal(&self, guest: &Guest, key: &str) -> ApiResult<()> {
        let (at, Some(volume)) = (&self.at, guest.config.text(key)) else { return Ok(()) };
        let required = at.kind == Kind::Lxc && matches!(key, "memory" | "rootfs" | "ostype");
        ensure!(!required, "unable to delete required option '{key}'");
        ensure!(key != "unprivileged", "unable to delete read-only option: '{key}'");
        if !is_disk_key(key) {
            return Ok(());
        }
        guest.check_unprotected(&match (at.kind, key_stem(key)) {
            (Kind::Lxc, _) => format!("can't remove {at} drive '{key}'"),
            (_, "unused") => format!("can't remove unused disk '{volume}'"),
            (_, "vmstate") => format!("can't remove vmstate '{volume}'"),
            _ => format!("can't remove drive '{key}'"),
        })
    }

    fn check_setting(&self, guest: &Guest, key: &str, value: &str) -> ApiResult<()> {
        ensure!(key != "unprivileged", "unable to modify read-only option: 'unprivileged'");
        if self.at.kind == Kind::Lxc && is_disk_key(key) {
            guest.check_unprotected(&format!("can't update {} drive '{key}'", self.at))?;
        }
        if key == "machine" {
            settings::check_machine(value)?;
        }
        for device in boot_order(if key == "boot" { value } else { "" }) {
            let is_there = guest.next_config().contains_key(&device) || self.set.contains_key(&device);
            ensure!(
                is_there && !self.delete.contains(&device),
                "invalid bootorder: device '{device}' does not exist'"
            );
        }
        Ok(())
    }

    fn stage_removal(&self, state: &mut State, key: &str) -> ApiResult<()> {
        if matches!(key_stem(key), "unused" | "vmstate") {
            return state.erase_disk(&self.at, key);
        }
        let guest = state.guest_mut(&self.at)?;
        guest.pending_delete.insert(key.into());
        if self.erases(key) {
            guest.pending_erase.insert(key.into());
        }
        let mut order = boot_order(guest.next_config().text("boot").unwrap_or_default());
        if let Some(position) = order.iter().position(|device| device == key) {
            order.remove(position);
            let boot = if order.is_empty() { " ".into() } else { format!("order={}", order.join(";")) };
            guest.pending.set("boot", boot);
        }
        Ok(())
    }
}

/// An edit does not ask for quorum. It finds `/etc/pve` read-only.
pub(crate) fn check_writable(state: &State, at: &GuestRef) -> ApiResult<()> {
    let (node, folder, vmid) = (&at.node, at.kind.pick("qemu-server", "lxc"), at.vmid);
    ensure!(
        state.is_quorate(),
        "unable to open file '/etc/pve/nodes/{node}/{folder}/{vmid}.conf.tmp.1024' - Permission denied"
    );
    Ok(())
}

fn stage(state: &mut State, at: &GuestRef, key: &str, value: &str) -> ApiResult<()> {
    let guest = state.guest_mut(at)?;
    guest.pending_delete.remove(key);
    guest.pending_erase.remove(key);
    let superseded = guest.pending.remove(key).filter(|_| is_disk_key(key) && at.kind == Kind::Qemu);
    // The config file has no way to hold an empty description or list of tags.
    if value.is_empty() && matches!(key, "description" | "tags") {
        guest.config.remove(key);
    } else if guest.config.text(key) != Some(value) {
        guest.pending.set(key, value);
    }
    superseded.map_or(Ok(()), |disk| state.release_disk(at, &Disk::parse(&disk)))
}

pub(crate) fn boot_order(boot: &str) -> Vec<String> {
    split_list(Props::parse(boot, "legacy").text("order").unwrap_or_default()).map(String::from).collect()
}
