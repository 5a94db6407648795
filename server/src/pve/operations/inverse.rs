//! The ways back from an operation.

use super::{Change, ConfigEdit, NewGuest, Power, Thing};
use crate::{ids::Vmid, pve::Guest};

/// What takes an operation back, as far as its request tells. `tools/undo` adds the state before, and names the calls.
pub(crate) enum Inverse<'a> {
    /// There is no way back, for this reason.
    Impossible(&'static str),
    /// This server knows of no way back.
    Unknown,
    Destroy(&'a NewGuest),
    /// Puts the guest in the state that it had before this change of power.
    Power(&'a Guest, Power),
    DeleteSnapshot(&'a Guest, &'a str),
    MoveBack {
        guest: &'a Guest,
        from: &'a str,
        with_local_disks: bool,
    },
    MoveManyBack {
        vmids: &'a [Vmid],
        from: &'a str,
        to: &'a str,
    },
    /// Gives the edited keys their old values.
    Config(&'a ConfigEdit),
    /// Takes the guest out of HA, which was asked to keep it in this state.
    LeaveHa {
        vmid: Vmid,
        state: &'a str,
    },
    RemoveReplication {
        vmid: Vmid,
        target: &'a str,
    },
    /// Deletes what was made, edits back what was edited, or makes again what was deleted.
    Settings(Thing, Change),
}

impl Inverse<'_> {
    pub(crate) const REBOOT: &'static str = "A reboot leaves nothing to put back.";
}
