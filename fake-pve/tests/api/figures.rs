//! What the emulator reports of use and condition: memory, space, run states, pools and backups.

use serde_json::{Value, json};

use crate::client::{Pve, column, row};

const GIB: u64 = 1 << 30;

fn memory(pve: &Pve, node: &str) -> Value {
    pve.ok(&format!("GET /nodes/{node}/status"))["memory"]["used"].take()
}

fn used(pve: &Pve, node: &str, storage: &str) -> Value {
    pve.ok(&format!("GET /nodes/{node}/storage/{storage}/status"))["used"].take()
}

#[test]
fn node_memory_starts_as_stated_and_follows_the_running_guests() {
    let pve = Pve::with("qemu.104.mem = '2G'");
    assert_eq!([memory(&pve, "pve1"), memory(&pve, "pve2")], [27 * GIB, 19 * GIB]);
    assert_eq!(pve.task("POST /nodes/pve2/qemu/104/migrate target=pve1 online=1"), "OK");
    assert_eq!([memory(&pve, "pve1"), memory(&pve, "pve2")], [29 * GIB, 17 * GIB]);
    assert_eq!(pve.task("POST /nodes/pve1/qemu/104/status/stop"), "OK");
    assert_eq!(memory(&pve, "pve1"), 27 * GIB);
}

#[test]
fn used_space_starts_as_stated_and_follows_the_volumes() {
    let pve = Pve::with("storage.local-lvm.used = '500G'\nstorage.nas.used = '1000G'");
    assert_eq!(pve.task("DELETE /nodes/pve1/storage/local-lvm/content/vm-102-disk-1"), "OK");
    assert_eq!([used(&pve, "pve1", "local-lvm"), used(&pve, "pve2", "local-lvm")], [492 * GIB, 500 * GIB]);
    assert_eq!(pve.task("PUT /nodes/pve2/qemu/104/resize disk=scsi0 size=+10G"), "OK");
    assert_eq!(used(&pve, "pve1", "nas"), 1010 * GIB);
    assert_eq!(
        pve.task("DELETE /nodes/pve1/storage/local/content/import/debian-12-genericcloud-amd64.qcow2"),
        "OK"
    );
    assert_eq!(pve.ok("GET /nodes/pve1/status")["rootfs"]["used"], 9 * GIB);
}

#[test]
fn a_halted_vm_is_running_to_its_node_and_shows_its_run_state_in_the_inventory() {
    let pve = Pve::with("qemu.100.status = 'io-error'");
    let status = pve.ok("GET /nodes/pve1/qemu/100/status/current");
    assert_eq!([&status["status"], &status["qmpstatus"]], ["running", "io-error"]);
    assert_eq!(row(&pve.ok("GET /cluster/resources type=vm"), "vmid", 100)["status"], "io-error");
    pve.refused("POST /nodes/pve1/qemu/100/agent/ping", 500, "agent is not running");
}

#[test]
fn a_zfs_storage_has_a_sound_pool_unless_its_node_says_otherwise() {
    let pve = Pve::with(
        "nodes.pve1.zfs_pools.tank = { health = 'DEGRADED', devices.'/dev/sdb'.state = 'FAULTED' }",
    );
    assert_eq!(column(&pve.ok("GET /nodes/pve2/disks/zfs"), "health"), json!(["ONLINE"]));
    assert_eq!(column(&pve.ok("GET /nodes/pve1/disks/zfs"), "health"), json!(["DEGRADED"]));
    assert_eq!(pve.ok("GET /nodes/pve1/disks/zfs/tank")["children"][0]["children"][0]["state"], "FAULTED");
    pve.refused("GET /nodes/pve1/disks/zfs/other", 500, "zpool status");
}

#[test]
fn a_backup_server_lists_verifications_and_gives_an_unfinished_snapshot_the_size_1() {
    let pve = Pve::with(
        "[volumes.shared]\n'pbs:backup/vm/100/2026-01-14T03:00:00Z'.verification = 'failed'\n\
         'pbs:backup/ct/200/2026-01-14T03:00:00Z'.unfinished = true",
    );
    let backups = pve.ok("GET /nodes/pve1/storage/pbs/content");
    assert_eq!(row(&backups, "vmid", 100)["verification"]["state"], "failed");
    assert_eq!(row(&backups, "vmid", 200)["size"], 1);
}

#[test]
fn a_new_guest_has_no_history_until_its_node_has_reported_it() {
    let (pve, history) = (Pve::homelab(), "GET /nodes/pve1/qemu/300/rrddata timeframe=hour");
    assert_eq!(pve.task("POST /nodes/pve1/qemu vmid=300"), "OK");
    pve.refused(history, 500, "pve-vm-9.0/300': No such file or directory");
    pve.merge("settings.tick = 120".parse().unwrap()).unwrap();
    let samples = pve.ok(history);
    assert_eq!((samples[0].get("maxmem"), &samples[59]["maxmem"]), (None, &json!(512 << 20)));
}
