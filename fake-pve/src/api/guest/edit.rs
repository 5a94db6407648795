//! Changing a guest's config. Every change is first pending, and is then applied as far as the guest allows.

use serde_json::Value;

use super::rights::Rights;
use super::{keys, settings};
use crate::api::param::{DIGEST, Param, flag, formatted, group, int, storage};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{Disk, Guest, GuestRef, Kind, is_disk_key};
use crate::state::values::{Props, Size, key_stem, split_list};

const EDIT: &[Param] =
    &[DIGEST, formatted("delete", "pve-configid-list"), formatted("revert", "pve-configid-list")];
const VM_EDIT: &[Param] =
    &[group(keys::QEMU), group(EDIT), flag("force").requires("delete"), flag("skiplock")];
const ANY_VM_CONFIG: &str = "VM.Config.Disk|VM.Config.CDROM|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|\
                             VM.Config.HWType|VM.Config.Options|VM.Config.Cloudinit";

pub const ROUTES: &[Route] = &[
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
        edit.check_rights(&Rights::new(state, call, &edit.at), guest)?;
        guest.check_digest(edit.at.kind, call.text("digest"))?;
        if !edit.ends_hibernation(guest) {
            guest.check_unlocked(edit.at.kind)?;
        }
        state.check_quorum()?;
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
        for key in self.delete.iter().chain(&self.revert).chain(self.set.keys()) {
            let Some(value) = guest.pending.get(key).or(guest.config.get(key)) else { continue };
            rights.touch(key, value, unprivileged)?;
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

    fn apply(mut self, state: &mut State) -> ApiResult<()> {
        let at = &self.at.clone();
        let before = state.guest(at)?.clone();
        self.check_allowed(&before)?;
        settings::create_disks(state, at, &mut self.set)?;
        for key in self.revert.iter().chain(&self.delete) {
            state.revert_change(at, key)?;
        }
        for key in self.delete.iter().filter(|key| before.config.contains_key(*key)) {
            self.stage_removal(state, key)?;
        }
        for (key, value) in self.set.iter() {
            stage(state, at, key, value)?;
        }
        if self.ends_hibernation(&before) {
            state.guest_mut(at)?.config.remove("lock");
        }
        if !before.is_running() {
            return state.apply_pending(at);
        }
        let failures = state.hot_plug(at)?;
        if failures.is_empty() {
            return Ok(());
        }
        // A container's config is written once, at the end; a VM's after each key.
        if at.kind == Kind::Lxc {
            *state.guest_mut(at)? = before;
        }
        Err(ApiError::parameters(failures))
    }

    fn check_allowed(&self, guest: &Guest) -> ApiResult<()> {
        let at = &self.at;
        for key in self.delete.iter().filter(|key| guest.config.contains_key(*key)) {
            let required = at.kind == Kind::Lxc && matches!(key.as_str(), "memory" | "rootfs" | "ostype");
            ensure!(!required, "unable to delete required option '{key}'");
            ensure!(key != "unprivileged", "unable to delete read-only option: '{key}'");
            if is_disk_key(key) {
                let volume = guest.config.text(key).unwrap_or_default();
                guest.check_unprotected(&match (at.kind, key_stem(key)) {
                    (Kind::Lxc, _) => format!("can't remove {at} drive '{key}'"),
                    (_, "unused") => format!("can't remove unused disk '{volume}'"),
                    (_, "vmstate") => format!("can't remove vmstate '{volume}'"),
                    _ => format!("can't remove drive '{key}'"),
                })?;
            }
        }
        ensure!(!self.set.contains_key("unprivileged"), "unable to modify read-only option: 'unprivileged'");
        for key in self.set.keys().filter(|key| at.kind == Kind::Lxc && is_disk_key(key)) {
            guest.check_unprotected(&format!("can't update {at} drive '{key}'"))?;
        }
        let mut next = Guest { config: guest.next_config(), ..Guest::default() };
        next.config.extend(self.set.0.clone());
        let balloon = Size::mib(next.config.number("balloon").unwrap_or(0));
        ensure!(
            balloon <= next.max_memory(),
            "balloon value too large (must be smaller than assigned memory)"
        );
        for device in boot_order(self.set.text("boot").unwrap_or_default()) {
            let exists = next.config.contains_key(&device) && !self.delete.contains(&device);
            ensure!(exists, "invalid bootorder: device '{device}' does not exist");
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

fn stage(state: &mut State, at: &GuestRef, key: &str, value: &str) -> ApiResult<()> {
    let guest = state.guest_mut(at)?;
    guest.pending_delete.remove(key);
    guest.pending_erase.remove(key);
    let superseded = guest.pending.remove(key).filter(|_| is_disk_key(key));
    // The config file has no way to hold an empty description or list of tags.
    if value.is_empty() && matches!(key, "description" | "tags") {
        guest.config.remove(key);
    } else if guest.config.text(key) != Some(value) {
        guest.pending.set(key, value);
    }
    superseded.map_or(Ok(()), |disk| state.release_disk(at, &Disk::parse(&disk)))
}

pub fn boot_order(boot: &str) -> Vec<String> {
    split_list(Props::parse(boot, "legacy").text("order").unwrap_or_default()).map(String::from).collect()
}
