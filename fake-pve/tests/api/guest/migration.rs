//! Moving a guest to another node.

use serde_json::json;

use super::*;
use crate::client::Pve;

/// Runs a migration that must abort, and gives its log.
fn aborted(pve: &Pve, request: &str) -> String {
    let upid = pve.ok(&format!("POST {request}"));
    pve.settle();
    let task = &pve.state()["tasks"][upid.as_str().unwrap()];
    assert_eq!(task["exitstatus"], "migration aborted", "{request}");
    task["log"].to_string()
}

#[test]
fn only_the_log_says_why_it_aborted() {
    let pve = Pve::with("qemu.106.config.ide2 = 'local:iso/debian-12.9.0-amd64-netinst.iso,media=cdrom'");
    for (request, cause) in [
        (format!("{WEB}/migrate online=1"), "without with-local-disks option"),
        (format!("{WEB}/migrate online=1 with-local-disks=1"), "non-replicated snapshot exists"),
        (format!("{DEV_BOX}/migrate"), "non-migratable snapshot exists"),
        (format!("{SCRATCH}/migrate"), "local cdrom image"),
        (format!("{PIHOLE}/migrate online=1"), "lxc live migration is currently not implemented"),
    ] {
        let log = aborted(&pve, &format!("{request} target=pve2"));
        assert!(log.contains(cause), "{request}: {log}");
    }
}

#[test]
fn a_replicated_vm_moves_live_only_to_its_replica() {
    let pve = Pve::homelab();
    let migrate =
        |target| format!("POST /nodes/pve1/qemu/101/migrate target={target} online=1 with-local-disks=1");
    pve.refused(&migrate("pve3"), 500, "not a replication target");
    assert_eq!(pve.task(&migrate("pve2")), "OK");
    assert_eq!(pve.at("replication/101-0/target"), "pve1");
    assert_eq!(pve.lost(), NOTHING);
}

#[test]
fn a_storage_map_needs_rights_and_a_storage_that_fits() {
    let migrate = |map| format!("POST {SCRATCH}/migrate target=pve1 targetstorage={map}");
    let pve = Pve::with("login.grants.'/vms' = ['VM.Migrate']");
    pve.refused(&migrate("local-lvm"), 403, "VM.Config.Disk");

    let pve = Pve::with("storage.nas.nodes = ['pve2', 'pve3']");
    pve.refused(&migrate("pbs"), 500, "does not support vm images");
    pve.refused(&migrate("nas"), 500, "storage 'nas' is not available on node 'pve1'");
    assert_eq!(pve.task(&migrate("local-zfs:local-lvm")), "OK");
    let disks = ["pve3/local-zfs", "pve1/local-lvm"]
        .map(|place| pve.at(&format!("volumes/{place}:vm-106-disk-0/size")));
    assert_eq!(json!(disks), json!([null, 16_u64 << 30]));
}
