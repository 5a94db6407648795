//! The copies that restore tests have left behind.

use super::prelude::*;
use crate::{
    engine::{GUARD_ARGUMENT, Watched},
    pve::attached_volumes,
    tools::{
        common::{Fix, joined, span},
        health::read::TestCopy,
        provision::DestroyResource,
    },
};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "restore_test_copy_left",
        check: Check::Guests,
        severity: Severity::Warning,
        problem: "A restore test has left its copy behind",
        when: "A guest has the name and the description of such a copy, and the time for its test has passed",
        next_step: "The server that ran the test was probably killed. proxmox_destroy_resource removes the copy.",
        needs: &[Need::TestCopies],
        run: |facts, found| {
            for copy in facts.test_copies.iter().filter(|copy| copy.overdue >= 0) {
                found.add_with_fix(copy.row.label(), copy.config.text("description").trim(), destroy(copy));
            }
        },
    },
    Rule {
        id: "restore_test_copy_recent",
        check: Check::Guests,
        severity: Severity::Notice,
        problem: "The copy of a restore test belongs to no call of this server",
        when: "The same, while the time for its test has not passed",
        next_step: "Another server may be testing it, or was killed. If the copy outlasts its time, a later report offers a fix.",
        needs: &[Need::TestCopies],
        run: |facts, found| {
            for copy in facts.test_copies.iter().filter(|copy| copy.overdue < 0) {
                found.add(copy.row.label(), format!("Its test has {} left", span(-copy.overdue)));
            }
        },
    },
];

fn destroy(TestCopy { row, config, .. }: &TestCopy) -> Fix {
    let guest = &row.guest;
    let guard = Watched::at(guest.at(&["config"])).keys(["digest"]).expecting(config);
    let mut arguments = json!({ "vmid": guest.vmid, "force": true, "purge": false, "wait": true });
    arguments[GUARD_ARGUMENT] = guard.to_string().into();
    let mut disks = attached_volumes(config);
    disks.retain(|disk| disk.volid.file_content().is_none());
    let unused = disks.iter().find(|disk| disk.key.starts_with("unused"));
    Fix::default()
        .call(DestroyResource::NAME, arguments)
        .on_guest(row, "VM.Allocate")
        .on_guest(row, "VM.PowerMgmt")
        .erasing(format!("{guest}, with {}", joined(&disks, ", ")))
        .blocked_by(
            unused
                .map(|disk| format!("It has {disk}, which no test makes. Move that to another guest first.")),
        )
        .blocked_by(guest.lock_in(config, &[]).map(|error| error.message))
}
