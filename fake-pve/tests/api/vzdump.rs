//! Backups: whom they take, how they fail, and what they prune.

use fake_pve::{Action, Fault, Version};
use serde_json::{Value, json};

use crate::client::{Pve, column};

const VZDUMP: &str = "POST /nodes/pve1/vzdump";

fn backups(pve: &Pve, storage: &str, filter: &str) -> Value {
    pve.ok(&format!("GET /nodes/pve1/storage/{storage}/content content=backup {filter}"))
}

/// Runs a backup, and gives the lines of its log that report errors.
fn errors(pve: &Pve, options: &str) -> Vec<String> {
    let upid = pve.ok(&format!("{VZDUMP} {options}"));
    let log = pve.ok(&format!("GET /nodes/pve1/tasks/{}/log limit=0", upid.as_str().unwrap()));
    let lines = log.as_array().unwrap().iter().filter_map(|line| line["t"].as_str());
    lines.filter(|line| line.contains("ERROR")).map(String::from).collect()
}

#[test]
fn a_backup_holds_the_config_and_its_notes() {
    let pve = Pve::homelab();
    let options = r"vmid=102 storage=local compress=zstd 'notes-template={{guestname}}\n{{node}}'";
    assert_eq!(pve.task(&format!("{VZDUMP} {options}")), "OK");
    let volid = "local:backup/vzdump-qemu-102-2026_01_15-12_00_01.vma.zst";
    let made = &backups(&pve, "local", "")[0];
    assert_eq!(
        json!([made["volid"], made["notes"], made["format"]]),
        json!([volid, "dev-box\npve1", "vma.zst"])
    );
    let config = pve.ok(&format!("GET /nodes/pve1/vzdump/extractconfig volume={volid}")).to_string();
    assert!(config.contains("name: dev-box"), "{config}");
    assert!(["unused0", "parent", "lock"].iter().all(|key| !config.contains(key)), "{config}");
    assert_eq!(pve.task(&format!("{VZDUMP} vmid=200 storage=pbs")), "OK");
    assert_eq!(backups(&pve, "pbs", "vmid=200")[1]["volid"], "pbs:backup/ct/200/2026-01-15T12:00:04Z");
}

#[test]
fn only_the_nodes_own_guests_are_taken() {
    for (selection, taken) in [
        ("vmid=100,103,200", json!([200, 100])),
        ("pool=lab/dev", json!([202, 102])),
        ("exclude=101,102,107,202,205,290", json!([200, 100, 9000])),
    ] {
        let pve = Pve::homelab();
        assert_eq!(pve.task(&format!("{VZDUMP} {selection}")), "OK");
        assert_eq!(column(&backups(&pve, "local", ""), "vmid"), taken, "{selection}");
    }
    let pve = Pve::homelab();
    assert_eq!(pve.ok(&format!("{VZDUMP} vmid=103")), "OK");
    assert_eq!(pve.take_journal().effects, []);
    pve.refused(VZDUMP, 400, "property is missing");
    pve.refused(&format!("{VZDUMP} vmid=100 all=1"), 400, "option conflicts with option 'vmid'");
}

#[test]
fn it_goes_on_past_a_failure_and_says_why_only_in_the_log() {
    let pve = Pve::with("qemu.100.config.lock = 'snapshot'\nstorage.local.on.pve1.used = '90G'");
    assert_eq!(
        errors(&pve, "vmid=100,107,200,999"),
        [
            "ERROR: Backup of VM 100 failed - VM is locked (snapshot)",
            "ERROR: Backup of VM 107 failed - vma_queue_write: write error - Broken pipe",
            "ERROR: Backup of VM 999 failed - unable to find VM '999'",
            "TASK ERROR: job errors",
        ]
    );
    assert_eq!(column(&backups(&pve, "local", ""), "vmid"), json!([200]));
    assert_eq!(pve.state()["qemu"]["100"]["config"]["lock"], "snapshot");
    assert!(pve.task(&format!("{VZDUMP} vmid=200 storage=local-lvm")).ends_with("wrong content type"));
}

#[test]
fn it_prunes_by_the_storages_retention_unless_told_not_to() {
    let pve = Pve::homelab();
    let request = |options| format!("{VZDUMP} vmid=100 storage=nas {options}");
    assert_eq!(pve.task(&request("remove=0")), "OK");
    assert!(errors(&pve, "vmid=100 storage=nas remove=0")[0].contains("There is a max backup limit of 2"));
    assert_eq!(pve.task(&request("prune-backups=keep-all=1")), "OK");
    assert_eq!(pve.lost(), [""; 0]);
    assert_eq!(pve.task(&request("")), "OK");
    assert_eq!(
        pve.lost(),
        [
            "backup nas:backup/vzdump-qemu-100-2026_01_15-12_00_01.vma",
            "backup nas:backup/vzdump-qemu-100-2026_01_15-02_00_00.vma.zst",
        ]
    );
}

#[test]
fn each_retention_rule_keeps_the_newest_of_periods_not_yet_covered() {
    let volid = |stamp| format!("local:backup/vzdump-qemu-100-{stamp}_00_00.vma");
    let kept = ["2026_01_14-22", "2026_01_12-02", "2025_12_20-02"].map(volid);
    let pruned =
        ["2026_01_15-02", "2026_01_14-02", "2026_01_02-02", "2025_12_01-02", "2025_11_01-02"].map(volid);
    let files: String = kept.iter().chain(&pruned).map(|volid| format!("'{volid}' = {{}}\n")).collect();
    let pve = Pve::with(&format!("[volumes.pve1]\n{files}'{}'.protected = true", volid("2024_01_01-02")));
    assert_eq!(
        pve.task(&format!("{VZDUMP} vmid=100 prune-backups=keep-last=1,keep-daily=2,keep-monthly=1")),
        "OK"
    );
    assert_eq!(pve.lost(), pruned.map(|volid| format!("backup {volid}")));
}

#[test]
fn a_running_backup_locks_its_guest_and_holds_up_the_next() {
    let pve = Pve::homelab();
    pve.inject(Fault::new(VZDUMP, Action::TaskHang).unwrap());
    let first = pve.ok(&format!("{VZDUMP} vmid=100"));
    pve.ok(&format!("{VZDUMP} vmid=200"));
    assert_eq!(pve.task("POST /nodes/pve1/qemu/100/status/stop"), "VM is locked (backup)");
    assert_eq!(backups(&pve, "local", ""), json!([]));
    pve.ok(&format!("DELETE /nodes/pve1/tasks/{}", first.as_str().unwrap()));
    assert_eq!(column(&backups(&pve, "local", ""), "vmid"), json!([200]));
    assert_eq!(pve.state()["qemu"]["100"]["config"]["lock"], json!(null));
}

#[test]
fn stop_mode_restarts_the_guest_unless_ha_manages_it() {
    let pve = Pve::with("ha.resources.'ct:200' = {}");
    let errors = errors(&pve, "vmid=100,200 mode=stop");
    assert!(errors[0].contains("VM 200 failed - Cannot execute a backup with stop mode"), "{errors:?}");
    let status = pve.ok("GET /nodes/pve1/qemu/100/status/current");
    assert_eq!(json!([status["status"], status["uptime"]]), json!(["running", 1]));
}

#[test]
fn options_need_their_own_privileges_and_version() {
    let pve =
        Pve::with("[login.grants]\n'/storage/nas' = ['Datastore.AllocateSpace']\n'/vms/100' = ['VM.Backup']");
    let request = |options| format!("{VZDUMP} storage=nas {options}");
    pve.refused(&format!("{VZDUMP} vmid=100"), 403, "/storage/local, Datastore.AllocateSpace");
    pve.refused(&request("vmid=100 prune-backups=keep-all=1"), 403, "Datastore.Allocate)");
    pve.refused(&request("vmid=100 bwlimit=1"), 403, "Sys.Modify");
    pve.refused(&request("vmid=100 script=/bin/true"), 400, "Only root may set this option.");
    pve.refused(&request("vmid=100 notes-template={{nope}}"), 400, "unknown variable 'nope'");
    pve.refused(&request("vmid=100 maxfiles=1"), 400, "not defined in schema");
    assert_eq!(pve.task(&request("vmid=100,101")), "Permission check failed (/vms/101, VM.Backup)");
    assert_eq!(pve.task(&request("all=1")), "OK");
    assert_eq!(column(&backups(&pve, "nas", ""), "vmid"), json!([100, 100]));

    let pve = Pve::on(Version::V8, "");
    assert_eq!(pve.task(&request("vmid=100 maxfiles=1")), "OK");
    assert_eq!(pve.lost().len(), 1);
}

#[test]
fn the_defaults_hold_the_retention_and_folder_of_the_storage() {
    let pve = Pve::homelab();
    let defaults = pve.ok("GET /nodes/pve1/vzdump/defaults storage=nas");
    assert_eq!([&defaults["prune-backups"], &defaults["dumpdir"]], ["keep-last=2", "/mnt/pve/nas/dump"]);
    assert_eq!(pve.ok("GET /nodes/pve1/vzdump/defaults")["storage"], "local");
    pve.refused("GET /nodes/pve1/vzdump/defaults storage=local-lvm", 500, "wrong content type");
}
