//! What the users of a volume mean for the step that acts on it.

use std::collections::BTreeSet;

use super::affected::Affected;
use crate::{
    engine::reader::volumes::{SearchGap, Usage, Use, UseKind},
    error::{Cause, Error, Kind},
    ids::Vmid,
    pve::volumes::{Action, Effect},
};

#[derive(Default)]
pub(in crate::engine) struct Finding {
    /// Whether the step may go ahead although it applies a deletion that someone has queued.
    may_apply_queued: bool,
    has_protection: bool,
    /// Those that the step reaches through volumes.
    pub guests: BTreeSet<Vmid>,
    pub erased: Vec<String>,
    /// What goes because someone else has queued its deletion.
    pub erased_in_passing: Vec<String>,
    pub refusals: Vec<Error>,
    pub warnings: Vec<String>,
}

impl Finding {
    pub(super) fn new(may_apply_queued: bool, has_protection: bool) -> Self {
        Self { may_apply_queued, has_protection, ..Self::default() }
    }

    /// Notes what the step erases. False if that alone refuses it, so that the volume's users need not be sought.
    pub(super) fn admit(&mut self, affected: &Affected) -> bool {
        let volid = &affected.volume.volid;
        let Some((vm, key)) = &affected.queued else {
            let words = format!("volume {volid}");
            if affected.action == Action::Erase && !self.erased.contains(&words) {
                self.erased.push(words);
            }
            return true;
        };
        self.guests.insert(vm.vmid);
        self.erased_in_passing.push(format!("volume {volid} ({key} of {vm}), whose deletion is queued"));
        let danger = format!("{vm} has a forced deletion of {key} queued, so this call can erase {volid}.");
        if self.may_apply_queued {
            self.warnings.push(danger);
        } else {
            let ways_on = format!(
                "To keep the disk, unset {key} with proxmox_update_vm_config, which makes the deletion a plain detach. \
                 To let it go, call proxmox_bulk_action with `vmids: [{}]`, the action start, shutdown or reboot, and \
                 `apply_pending_deletions: true`, which is destructive.",
                vm.vmid
            );
            self.refusals.push(Error::blocked(danger).adding(ways_on).with("vmid", vm.vmid));
        }
        self.may_apply_queued
    }

    /// The volumes of an effect could not be found out.
    pub(super) fn add_failure(&mut self, effect: &Effect, error: Error) {
        // A queued deletion would not stop this step, and a hard stop must work on a node in trouble.
        if self.may_apply_queued && matches!(effect, Effect::AppliesPending { .. }) {
            self.warnings.push(format!("Pending changes could not be read, and may erase a disk: {error}"));
        } else if !self.refusals.iter().any(|known| known.message == error.message) {
            self.refusals.push(error);
        }
    }

    pub(super) fn add(&mut self, affected: &Affected, usage: Usage) {
        let Usage { owner, mut uses, gaps } = usage;
        let (action, volid) = (affected.action, &affected.volume.volid);
        uses.retain(|one| is_left_behind(affected, one));
        self.guests.extend(uses.iter().map(|one| one.guest.vmid).chain(owner));
        let takes_it = matches!(action, Action::Erase | Action::Move);
        match uses.first() {
            Some(first) if takes_it => return self.refusals.push(refusal(affected, owner, first)),
            Some(Use { guest, how: UseKind::Refers(reference) }) if action == Action::Write => self
                .warnings
                .push(format!("{guest} uses {reference} too, so this can change or corrupt its data.")),
            _ => {}
        }
        for gap in gaps {
            let message = format!("It is not known whether a guest uses {volid}. {gap}");
            let is_hidden = matches!(gap, SearchGap::Hidden(_));
            let is_refused = match action {
                // An image can be fetched again, and a disk cannot.
                Action::Erase => volid.file_content() != Some("iso"),
                // The data survives, so a token that sees only its own guests can still migrate them.
                Action::Move => !is_hidden,
                Action::Write | Action::Read => false,
            };
            match gap {
                _ if is_refused => return self.refusals.push(Error::blocked(message)),
                SearchGap::Unread(vmids, _) if self.has_protection || takes_it => {
                    self.guests.extend(vmids.iter())
                }
                _ if self.has_protection => {
                    let unsure = Error::new(Kind::Protected, message).caused_by(Cause::ProtectionUnknown);
                    return self.refusals.push(unsure.adding("PROXMOX_PROTECT may cover such a guest."));
                }
                _ => {}
            }
            self.warnings.extend((action != Action::Read).then_some(message));
        }
    }
}

/// Whether this use is another than the one through which the step gets at the volume.
fn is_left_behind(affected: &Affected, one: &Use) -> bool {
    match (&one.how, &affected.only_key) {
        _ if Some(one.guest.vmid) != affected.volume.through => true,
        // Proxmox itself keeps a volume that the guest's own snapshots use.
        (UseKind::Refers(reference), Some(key)) => reference.snapshot.is_none() && reference.key != *key,
        _ => false,
    }
}

fn refusal(affected: &Affected, owner: Option<Vmid>, Use { guest, how }: &Use) -> Error {
    let volume = &affected.volume;
    let reference = match how {
        UseKind::Refers(reference) => reference,
        UseKind::Locked(error) => return error.clone(),
        UseKind::Replica(job) => {
            let place = volume.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
            let message = format!(
                "{}{place} is a replica of {guest}. Remove replication job {job} first.",
                volume.volid
            );
            return Error::blocked(message).with("vmid", guest.vmid);
        }
    };
    let is_owner = owner == Some(guest.vmid) && reference.disk().is_some();
    let advice = match volume.through {
        _ if reference.snapshot.is_some() => "Delete that snapshot first.",
        Some(_) if is_owner && affected.only_key.is_some() => {
            "Copy the disk without deleting its source instead."
        }
        None if is_owner && reference.key == "rootfs" => "It goes only with the container.",
        None if is_owner && reference.is_unused() => "To erase it, unset that key in the guest's config.",
        None if is_owner => {
            "To erase it, unset that key in the guest's config, and then the unused disk that it becomes."
        }
        _ => "Take it out of that config first.",
    };
    let verb = if affected.action == Action::Move { "move" } else { "erase" };
    let is_plain = volume.through.is_none() && reference.volid() == Some(&volume.volid);
    let harm = if is_plain { String::new() } else { format!(" This would {verb} {}.", volume.volid) };
    let is_by_twin = reference.volid().is_some_and(|other| other.storage() != volume.volid.storage());
    let twins = if is_by_twin {
        " Two storages count as one unless their definitions show that they differ."
    } else {
        ""
    };
    Error::blocked(format!("{guest} uses {reference}.{harm} {advice}{twins}")).with("vmid", guest.vmid)
}
