//! Keys and types in which Proxmox's replies differ by version, state or parameter.

use fake_pve::Version::{V8, V9};
use serde_json::{Value, json};

use crate::client::{Pve, column, row};

const UNKNOWN_TASK: &str = "/nodes/pve1/tasks/UPID:pve1:0000FFFF:0000FFFF:69684AA1:vzdump::root@pam:";

#[test]
fn a_vms_status_has_device_figures_only_while_it_runs() {
    let pve = Pve::with("qemu.100.config = { balloon = 0, vga = 'qxl' }");
    let running = pve.ok("GET /nodes/pve1/qemu/100/status/current");
    assert_eq!(running["nics"]["tap100i0"]["netin"], running["netin"]);
    assert_eq!(running["blockstat"]["scsi0"]["rd_bytes"], running["diskread"]);
    assert_eq!((running.get("clipboard"), running.get("balloon")), (Some(&Value::Null), None));
    assert_eq!(running["spice"], 1);
    let stopped = "GET /nodes/pve1/qemu/102/status/current";
    assert_eq!(pve.ok(stopped).get("diskread"), None);
    assert_eq!(Pve::on(V8, "").ok(stopped)["diskread"], 0);
}

#[test]
fn a_pool_sums_its_running_guests() {
    let rows =
        Pve::with("pools.pair = {}\nqemu.100.pool = 'pair'\nqemu.101.pool = 'pair'\nqemu.102.pool = 'pair'")
            .ok("GET /cluster/resources");
    let pool = row(&rows, "id", "/pool/pair");
    assert_eq!((&pool["maxcpu"], &pool["maxmem"]), (&json!(6), &json!(12_u64 << 30)));
}

#[test]
fn a_missing_log_is_a_bare_line_on_8() {
    assert_eq!(Pve::on(V8, "").ok(&format!("GET {UNKNOWN_TASK}/log"))["n"], 1);
    assert_eq!(Pve::on(V9, "").ok(&format!("GET {UNKNOWN_TASK}/log"))[0]["n"], 1);
}

#[test]
fn a_log_downloads_whole_and_not_as_json() {
    let pve = Pve::homelab();
    let upid = pve.ok("POST /nodes/pve1/qemu/102/status/start");
    let log = format!("GET /nodes/pve1/tasks/{}/log download=1", upid.as_str().unwrap());
    assert_eq!(pve.send(&log), (200, Value::Null));
    pve.refused(&format!("{log} limit=5"), 500, "cannot be used together");
}

#[test]
fn the_next_id_keeps_to_the_datacenters_range() {
    assert_eq!(Pve::with("options.next-id = 'lower=200'").ok("GET /cluster/nextid"), "209");
    Pve::with("options.next-id = 'lower=100,upper=103'").refused("GET /cluster/nextid", 500, "[100, 103]");
}

#[test]
fn disks_are_listed_by_use() {
    let pve = Pve::with("nodes.pve1.disks.'/dev/sdz' = { size = '1T' }");
    let unused = column(&pve.ok("GET /nodes/pve1/disks/list type=unused"), "devpath");
    assert_eq!(unused, json!(["/dev/sdz"]));
}

#[test]
fn a_path_that_no_acl_can_name_is_forbidden_before_it_is_invalid() {
    Pve::homelab().refused("POST /pools 'poolid=bad pool'", 403, "(, Pool.Allocate)");
}
