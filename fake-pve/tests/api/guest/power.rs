//! Starting and stopping: what is refused at once, what fails in the task, and what HA defers.

use serde_json::json;

use super::*;
use crate::client::{Pve, row};

#[test]
fn a_vm_fails_in_the_task_where_a_container_is_refused_at_once() {
    let pve = Pve::homelab();
    assert_eq!(pve.task(&format!("POST {WEB}/status/start")), "VM 100 already running");
    pve.refused(&format!("POST {PIHOLE}/status/start"), 500, "CT 200 already running");
    for action in ["stop", "shutdown"] {
        assert_eq!(pve.task(&format!("POST {DEV_BOX}/status/{action}")), "OK");
        pve.refused(&format!("POST {SANDBOX}/status/{action}"), 500, "CT 202 not running");
    }
    pve.refused(&format!("POST {SANDBOX}/status/reboot"), 500, "VM 202 not running");
    pve.refused("POST /nodes/pve2/qemu/102/status/start", 500, "nodes/pve2/qemu-server/102.conf");
    assert_eq!(pve.take_journal().effects, []);
}

#[test]
fn a_paused_vm_reads_as_running_and_takes_only_a_forced_shutdown() {
    let pve = Pve::homelab();
    let status = pve.ok("GET /nodes/pve3/qemu/105/status/current");
    assert_eq!(json!([status["status"], status["qmpstatus"]]), json!(["running", "paused"]));
    assert_eq!(row(&pve.ok("GET /cluster/resources"), "vmid", 105)["status"], "paused");
    pve.refused("POST /nodes/pve3/qemu/105/status/shutdown", 500, "VM is paused - cannot shutdown");
    assert_eq!(pve.task("POST /nodes/pve3/qemu/105/status/shutdown forceStop=1"), "OK");
}

#[test]
fn the_task_of_an_ha_guest_ends_before_the_guest_moves() {
    let pve = Pve::with("settings.ha_delay = 3");
    let guest = "/nodes/pve2/qemu/103/status";
    pve.refused(&format!("POST {guest}/stop overrule-shutdown=1"), 400, "Not applicable for HA resources.");
    let upid = pve.ok(&format!("POST {guest}/stop"));
    let task = pve.ok(&format!("GET /nodes/pve2/tasks/{}/status", upid.as_str().unwrap()));
    assert_eq!(json!([task["type"], task["exitstatus"]]), json!(["hastop", "OK"]));
    assert_eq!(pve.ok(&format!("GET {guest}/current"))["status"], "running");
    pve.settle();
    assert_eq!(pve.ok(&format!("GET {guest}/current"))["status"], "stopped");
}

#[test]
fn the_inventory_lags_behind_the_guests() {
    let pve = Pve::with("settings.report_lag = 10");
    assert_eq!(pve.task(&format!("POST {DEV_BOX}/status/start")), "OK");
    assert_eq!(pve.task("POST /nodes/pve1/qemu vmid=300 name=new"), "OK");
    let listed = |vmid| {
        let guest = row(&pve.ok("GET /cluster/resources"), "vmid", vmid);
        json!([guest["status"], guest["name"]])
    };
    assert_eq!([listed(102), listed(300)], [json!(["stopped", "dev-box"]), json!(["unknown", null])]);
    for _ in 0..10 {
        pve.ok("GET /version");
    }
    assert_eq!([listed(102), listed(300)], [json!(["running", "dev-box"]), json!(["stopped", "new"])]);
}

#[test]
fn a_vm_with_a_host_device_cannot_hibernate() {
    let pve = Pve::with("qemu.100.config.hostpci0 = '0000:01:00'");
    pve.refused(&format!("POST {WEB}/status/suspend todisk=1"), 500, "passed-through PCI");
}

#[test]
fn stopall_cuts_the_power_unless_told_not_to_and_ends_ok_either_way() {
    let pve = Pve::with("qemu.100.ignores_shutdown = true");
    for (options, status) in [("force-stop=0", "running"), ("", "stopped")] {
        assert_eq!(pve.task(&format!("POST /nodes/pve1/stopall vms=100 {options}")), "OK");
        assert_eq!(pve.at("qemu/100/status"), status);
    }
}

#[test]
fn a_vm_is_started_after_its_reboot_by_a_task_of_roots_that_can_fail() {
    let pve = Pve::with("qemu.100.pending.net1 = 'virtio=BC:24:11:00:00:01,bridge=vmbr9'");
    assert_eq!(pve.task(&format!("POST {WEB}/status/reboot")), "OK");
    assert_eq!(pve.at("qemu/100/status"), "stopped");
    let start = &pve.ok("GET /nodes/pve1/tasks vmid=100")[0];
    assert_eq!(json!([start["type"], start["user"]]), json!(["qmstart", "root@pam"]));
    assert_ne!(start["status"], "OK");
}

#[test]
fn a_reboot_kills_a_container_that_is_slow_to_stop_but_not_a_vm() {
    let pve = Pve::with("qemu.100.ignores_shutdown = true\nlxc.200.ignores_shutdown = true");
    assert_eq!(pve.task(&format!("POST {WEB}/status/reboot")), "VM quit/powerdown failed - got timeout");
    let started = pve.at("lxc/200/started");
    assert_eq!(pve.task(&format!("POST {PIHOLE}/status/reboot")), "OK");
    assert_ne!(pve.at("lxc/200/started"), started);
}

#[test]
fn a_vm_with_more_vcpus_than_cores_does_not_start() {
    let pve = Pve::with("qemu.102.config.vcpus = 5");
    assert_eq!(pve.task(&format!("POST {DEV_BOX}/status/start")), "start failed: QEMU exited with code 1");
    pve.ok(&format!("PUT {DEV_BOX}/config sockets=2"));
    assert_eq!(pve.task(&format!("POST {DEV_BOX}/status/start")), "OK");
}

#[test]
fn a_running_vm_takes_keys_and_tells_its_system() {
    let pve = Pve::homelab();
    for key in ["shift-h", "i", "shift-1", "ret", "ctrl-alt-f2"] {
        pve.ok(&format!("PUT {WEB}/sendkey key={key}"));
    }
    assert_eq!(pve.at("qemu/100/typed"), "Hi!\n<ctrl-alt-f2>");
    pve.refused(&format!("PUT {WEB}/sendkey key=enter"), 500, "invalid parameter: enter");
    pve.refused(&format!("PUT {DEV_BOX}/sendkey key=a"), 500, "VM 102 not running");
    assert_eq!(pve.ok(&format!("GET {WEB}/agent/get-osinfo"))["result"]["id"], "debian");
}
