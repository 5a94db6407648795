//! What a lock, `protection` and a lost quorum forbid, and what they let through.

use fake_pve::{Action, Fault};
use serde_json::json;

use super::*;
use crate::client::Pve;

#[test]
fn a_lock_refuses_edits_at_once_and_other_calls_in_their_task() {
    let pve = Pve::with("qemu.102.config.lock = 'backup'\nlxc.202.config.lock = 'backup'");
    for (guest, locked) in [(DEV_BOX, "VM is locked (backup)"), (SANDBOX, "CT is locked (backup)")] {
        pve.refused(&format!("PUT {guest}/config cores=1"), 500, locked);
        pve.refused(&format!("POST {guest}/clone newid=300"), 500, locked);
        for request in [
            format!("POST {guest}/status/start"),
            format!("POST {guest}/snapshot snapname=new"),
            format!("POST {guest}/snapshot/clean/rollback"),
            format!("DELETE {guest}/snapshot/clean"),
        ] {
            assert_eq!(pve.task(&request), locked, "{request}");
        }
    }
    assert_eq!(pve.task(&format!("DELETE {DEV_BOX}")), "VM is locked (backup)");
    pve.refused(&format!("DELETE {SANDBOX}"), 500, "CT is locked (backup)");
    assert_eq!(pve.take_journal().effects, []);
}

#[test]
fn no_token_gets_past_a_lock() {
    let pve = Pve::with("qemu.102.config.lock = 'backup'\nlxc.202.config.lock = 'backup'");
    pve.refused(&format!("PUT {DEV_BOX}/config delete=lock"), 500, "only root can set 'lock' config");
    pve.refused(&format!("PUT {SANDBOX}/config delete=lock"), 500, "CT is locked (backup)");
    for request in [format!("PUT {DEV_BOX}/config cores=1"), format!("POST {SANDBOX}/status/start")] {
        pve.refused(&format!("{request} skiplock=1"), 400, "Only root may use this option.");
    }
}

#[test]
fn a_task_holds_its_lock_while_it_runs() {
    let pve = Pve::homelab();
    pve.inject(Fault::new("POST /nodes/*/qemu/*/snapshot", Action::TaskHang).unwrap());
    let upid = pve.ok(&format!("POST {WEB}/snapshot snapname=slow"));
    assert_eq!(pve.ok(&format!("GET {WEB}/status/current"))["lock"], "snapshot");
    pve.refused(&format!("PUT {WEB}/config name=www"), 500, "VM is locked (snapshot)");
    pve.ok(&format!("DELETE /nodes/pve1/tasks/{}", upid.as_str().unwrap()));
    pve.ok(&format!("PUT {WEB}/config name=www"));
    assert_eq!(pve.at("qemu/100/snapshots/slow"), json!(null));
}

#[test]
fn a_stop_behind_a_hanging_shutdown_must_overrule_it() {
    let pve = Pve::homelab();
    for guest in [WEB, PIHOLE] {
        pve.inject(Fault::new("POST /nodes/*/*/*/status/shutdown", Action::TaskHang).unwrap());
        pve.ok(&format!("POST {guest}/status/shutdown"));
        assert!(pve.task(&format!("POST {guest}/status/stop")).starts_with("can't lock file"));
        assert_eq!(pve.task(&format!("POST {guest}/status/stop overrule-shutdown=1")), "OK");
    }
}

const PROTECTED: &str = "qemu.102.config.protection = 1\nlxc.202.config.protection = 1";

#[test]
fn protection_blocks_destroying_overwriting_and_removing_disks() {
    let pve = Pve::with(PROTECTED);
    for request in [
        format!("DELETE {DEV_BOX}"),
        format!("DELETE {SANDBOX} force=1"),
        format!("POST /nodes/pve1/qemu vmid=102 archive={VM_ARCHIVE} force=1"),
        format!("POST /nodes/pve1/lxc vmid=202 ostemplate={CONTAINER_ARCHIVE} restore=1 force=1 storage=nas"),
        format!("PUT {DEV_BOX}/config delete=scsi0"),
        format!("PUT {DEV_BOX}/config delete=unused0"),
        format!("PUT {DEV_BOX}/config delete=unused0 protection=0"),
        format!("PUT {SANDBOX}/config rootfs=local-lvm:4"),
    ] {
        pve.refused(&request, 500, "protection mode enabled");
    }
    assert_eq!(pve.take_journal().effects, []);
}

#[test]
fn protection_does_not_guard_snapshots_volumes_or_itself() {
    let pve = Pve::with(PROTECTED);
    assert_eq!(pve.task(&format!("POST {DEV_BOX}/snapshot/clean/rollback")), "OK");
    assert_eq!(pve.task(&format!("DELETE {SANDBOX}/snapshot/clean")), "OK");
    assert_eq!(pve.task("DELETE /nodes/pve1/storage/local-lvm/content/local-lvm:vm-202-disk-0"), "OK");
    assert_eq!(pve.lost(), ["snapshot 202/clean", "volume local-lvm:vm-202-disk-0"]);
    pve.ok(&format!("PUT {DEV_BOX}/config scsi0=local-lvm:1"));
    pve.ok(&format!("PUT {DEV_BOX}/config protection=0"));
    assert_eq!(pve.task(&format!("DELETE {DEV_BOX}")), "OK");
}

#[test]
fn without_quorum_guests_stop_but_neither_start_nor_change() {
    let pve = Pve::with("quorate = false");
    for request in [
        format!("POST {DEV_BOX}/status/start"),
        format!("POST {DEV_BOX}/migrate target=pve2"),
        "POST /nodes/pve1/qemu vmid=300".into(),
    ] {
        pve.refused(&request, 500, "no quorum?");
    }
    assert_eq!(pve.task(&format!("POST {WEB}/status/stop")), "OK");
}
