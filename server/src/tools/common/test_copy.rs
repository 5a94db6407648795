//! The marks of the copy that a restore test makes, by which the test and the health check know it.

use super::{GuestRow, prelude::*};

const NAME_PREFIX: &str = "restore-test-";
const NOTE_START: &str = "A copy that proxmox_test_restore made from ";
const BEFORE_LIFETIME: &str = ". The test destroys it within ";

pub(crate) fn name(source: Vmid) -> String {
    format!("{NAME_PREFIX}{source}")
}

pub(crate) fn has_such_a_name(row: &GuestRow) -> bool {
    row.name.as_ref().is_some_and(|name| name.starts_with(NAME_PREFIX))
}

/// The copy's description. `lifetime` is in seconds.
pub(crate) fn note(backup: &Volid, lifetime: u64) -> String {
    format!("{NOTE_START}{backup}{BEFORE_LIFETIME}{lifetime} seconds of its restore.")
}

/// The seconds for which a test may keep the guest with this config. `None` if the guest is no such copy.
pub(crate) fn lifetime_in(config: &Value) -> Option<i64> {
    let (_, rest) = config.text("description").strip_prefix(NOTE_START)?.split_once(BEFORE_LIFETIME)?;
    rest.split(' ').next()?.parse().ok()
}
