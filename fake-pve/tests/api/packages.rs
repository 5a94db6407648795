//! What a node has: packages, repositories, PCI devices and votes.

use serde_json::json;

use crate::client::{Pve, column, row};

#[test]
fn a_repository_is_added_by_its_handle_and_switched_by_its_place() {
    let (pve, path) = (Pve::homelab(), "/nodes/pve1/apt/repositories");
    let before = pve.ok(&format!("GET {path}"));
    assert_eq!(column(&before["standard-repos"], "status"), json!([1, null, null]));
    pve.ok(&format!("PUT {path} handle=no-subscription"));
    let disable = format!("POST {path} path={} index=0 enabled=0", before["files"][0]["path"]);
    pve.refused(&format!("{disable} digest={}", before["digest"]), 500, "modified configuration");
    pve.ok(&disable);
    assert_eq!(column(&pve.ok(&format!("GET {path}"))["standard-repos"], "status"), json!([0, 1, null]));
}

#[test]
fn the_versions_show_the_running_kernel_and_what_an_upgrade_would_bring() {
    let pve = Pve::with(
        "[nodes.pve1]\nkernel = '6.8.12-4-pve'\nupdates.qemu-server = { OldVersion = '9.0.1', Version = '9.0.2' }",
    );
    let packages = pve.ok("GET /nodes/pve1/apt/versions");
    assert_eq!(row(&packages, "Package", "proxmox-ve")["RunningKernel"], "6.8.12-4-pve");
    let behind = row(&packages, "Package", "qemu-server");
    assert_eq!([&behind["OldVersion"], &behind["Version"]], ["9.0.1", "9.0.2"]);
}

#[test]
fn the_pci_list_leaves_out_bridges_unless_asked() {
    let pve =
        Pve::with("nodes.pve2.pci.'0000:01:00.0' = { class = '0x030000', vendor = '0x10de', mdev = 1 }");
    assert_eq!(column(&pve.ok("GET /nodes/pve1/hardware/pci"), "class"), json!(["0x030000", "0x020000"]));
    assert_eq!(pve.ok("GET /nodes/pve1/hardware/pci pci-class-blacklist=")[0]["class"], "0x060000");
    assert_eq!(column(&pve.ok("GET /nodes/pve2/hardware/pci"), "vendor"), json!(["0x10de"]));
}

#[test]
fn the_quorum_counts_votes() {
    let pve = Pve::with("nodes.pve3 = { votes = 2, status = 'offline' }");
    assert_eq!(row(&pve.ok("GET /cluster/config/nodes"), "node", "pve3")["quorum_votes"], "2");
    assert_eq!(row(&pve.ok("GET /cluster/status"), "type", "cluster")["quorate"], 0);
}

#[test]
fn a_node_of_unknown_status_reports_nothing_and_still_answers() {
    let pve = Pve::with("nodes.pve3.status = 'unknown'");
    assert_eq!(row(&pve.ok("GET /nodes"), "node", "pve3")["status"], "unknown");
    assert_eq!(row(&pve.ok("GET /cluster/resources type=vm"), "vmid", 105)["status"], "unknown");
    assert_eq!(row(&pve.ok("GET /cluster/status"), "name", "pve3")["online"], 1);
    assert_eq!(pve.ok("GET /nodes/pve3/qemu/106/config")["name"], "scratch");
}

#[test]
fn a_restart_of_pvedaemon_ends_its_tasks() {
    let pve = Pve::with("settings.tasks.qmsnapshot.hang = true");
    let upid = pve.ok("POST /nodes/pve1/qemu/100/snapshot snapname=slow");
    let exit = || pve.state()["tasks"][upid.as_str().unwrap()]["exitstatus"].clone();
    assert_eq!(pve.task("POST /nodes/pve1/services/pveproxy/restart"), "OK");
    assert!(exit().is_null());
    assert_eq!(pve.task("POST /nodes/pve1/services/pvedaemon/restart"), "OK");
    assert_eq!(exit(), "received interrupt");
}
