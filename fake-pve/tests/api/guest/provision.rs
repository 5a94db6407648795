//! Creating, cloning, restoring and taking snapshots.

use fake_pve::Version;
use serde_json::json;

use super::*;
use crate::client::{Pve, column};

const CONTAINER: &str =
    "POST /nodes/pve1/lxc storage=local-lvm ostemplate=local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst";

#[test]
fn an_id_is_taken_from_the_request_on_and_freed_by_a_failure() {
    let pve = Pve::with("settings.tasks.qmcreate = { requests = 5, fail = 'out of space' }");
    pve.ok("POST /nodes/pve2/qemu vmid=300");
    pve.refused(&format!("{CONTAINER} vmid=300"), 500, "VM 300 already exists on node 'pve2'");
    pve.settle();
    assert_eq!(pve.task(&format!("{CONTAINER} vmid=300")), "OK");
    assert_eq!(pve.lost(), NOTHING);
}

#[test]
fn a_start_that_fails_does_not_fail_the_creation() {
    let pve = Pve::homelab();
    assert_eq!(pve.task("POST /nodes/pve1/qemu vmid=300 net0=virtio,bridge=vmbr9 start=1"), "OK");
    assert_eq!(pve.at("qemu/300/status"), "stopped");
}

#[test]
fn a_container_is_unprivileged_by_default_only_on_9() {
    for (version, unprivileged) in [(Version::V8, json!(null)), (Version::V9, json!(1))] {
        let pve = Pve::on(version, "");
        assert_eq!(pve.task(&format!("{CONTAINER} vmid=300")), "OK");
        assert_eq!(pve.at("lxc/300/config/unprivileged"), unprivileged);
    }
}

#[test]
fn on_9_a_privileged_container_and_a_start_on_the_side_need_their_privileges() {
    let grants = "login.grants.'/' = ['VM.Allocate', 'VM.Snapshot', 'Datastore.Allocate', 'PVEDatastoreUser', 'SDN.Use']";
    let restore = format!(
        "POST /nodes/pve1/lxc vmid=301 ostemplate={CONTAINER_ARCHIVE} restore=1 storage=nas unprivileged=0"
    );
    let starts = [
        "POST /nodes/pve1/qemu vmid=300 start=1".into(),
        format!("POST {DEV_BOX}/snapshot/clean/rollback start=1"),
    ];
    let (old, new) = (Pve::on(Version::V8, grants), Pve::on(Version::V9, grants));
    for request in &starts {
        assert_eq!(old.task(request), "OK");
        new.refused(request, 403, "VM.PowerMgmt");
    }
    for pve in [&old, &new] {
        pve.merge("acl.'/'.'root@pam!mcp'.PVEVMAdmin = true".parse().unwrap()).unwrap();
    }
    assert_eq!(old.task(&restore), "OK");
    assert_eq!(new.task(&restore), "unable to restore CT 301 - Permission check failed (/, Sys.Modify)");
    new.refused(&format!("{CONTAINER} vmid=302 unprivileged=0"), 403, "Sys.Modify");
}

#[test]
fn each_kind_of_guest_refuses_the_other_kinds_parameters() {
    let pve = Pve::homelab();
    for request in [
        format!("POST /nodes/pve1/qemu vmid=300 archive={VM_ARCHIVE} restore=1"),
        format!("POST {SANDBOX}/clone newid=300 name=copy"),
        format!("POST {DEV_BOX}/clone newid=300 hostname=copy"),
        format!("POST {SANDBOX}/migrate target=pve2 targetstorage=nas"),
        format!("DELETE {WEB} force=1"),
    ] {
        pve.refused(&request, 400, "not defined in schema");
    }
    pve.refused(
        &format!("POST /nodes/pve1/qemu vmid=300 archive={VM_ARCHIVE} scsi0=nas:4"),
        400,
        "conflicts",
    );
}

#[test]
fn clones_are_refused_as_proxmox_refuses_them() {
    let pve = Pve::homelab();
    for (request, text) in [
        (format!("{DEV_BOX}/clone full=0"), "Linked clone feature is not supported"),
        (format!("{TEMPLATE}/clone storage=nas"), "not allowed for linked clones"),
        (format!("{TEMPLATE}/clone full=1 target=pve2"), "uses local storage"),
        (format!("{PIHOLE}/clone"), "only possible from a snapshot"),
    ] {
        pve.refused(&format!("POST {request} newid=300"), 500, text);
    }
    assert_eq!(pve.task(&format!("POST {PIHOLE}/clone newid=300 snapname=before-upgrade")), "OK");
    assert_ne!(pve.at("lxc/300/config/net0"), pve.at("lxc/200/config/net0"));
}

#[test]
fn a_template_outlives_its_linked_clones() {
    let pve = Pve::homelab();
    pve.refused(&format!("POST {DEV_BOX}/template"), 500, "contains snapshots");
    assert_eq!(pve.task(&format!("POST {SCRATCH}/template")), "OK");
    assert_eq!(pve.task(&format!("POST {SCRATCH}/clone newid=300")), "OK");
    assert_eq!(pve.at("qemu/300/config/scsi0"), "local-zfs:base-106-disk-0/vm-300-disk-0,size=16G");
    assert!(pve.task(&format!("DELETE {SCRATCH}")).contains("still in use by linked"));
    assert_eq!(pve.task("DELETE /nodes/pve3/qemu/300"), "OK");
    assert_eq!(pve.task(&format!("DELETE {SCRATCH}")), "OK");
}

#[test]
fn a_container_becomes_a_template_in_a_task_whose_id_is_withheld() {
    let pve = Pve::homelab();
    assert_eq!(pve.ok(&format!("POST {BUILD_CACHE}/template")), json!(null));
    assert_eq!(column(&pve.ok("GET /nodes/pve2/tasks vmid=204 limit=1"), "type"), json!(["vztemplate"]));
    assert_eq!(pve.at("lxc/204/config/rootfs"), "local-zfs:basevol-204-disk-0,size=32G");
}

#[test]
fn snapshots_follow_their_names_and_their_storage() {
    let pve = Pve::with("qemu.102.config.scsi1 = 'nas:102/vm-102-disk-0.raw'");
    let take = |guest, name| pve.task(&format!("POST {guest}/snapshot snapname={name}"));
    pve.refused(&format!("POST {SCRATCH}/snapshot snapname=current"), 500, "reserved name");
    assert_eq!(take(DEV_BOX, "raw"), "snapshot feature is not available");
    assert_eq!([take(SCRATCH, "first"), take(SCRATCH, "second")], ["OK", "OK"]);
    assert_eq!(take(SCRATCH, "first"), "snapshot name 'first' already used");
    assert!(
        pve.task(&format!("POST {SCRATCH}/snapshot/first/rollback")).contains("not most recent snapshot")
    );
    assert_eq!(pve.task(&format!("DELETE {SCRATCH}/snapshot/second")), "OK");
    let listed = pve.ok(&format!("GET {SCRATCH}/snapshot"));
    assert_eq!(
        [column(&listed, "name"), column(&listed, "parent")],
        [json!(["first", "current"]), json!([null, "first"])]
    );
}
