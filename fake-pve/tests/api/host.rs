use serde_json::json;

use crate::client::{Pve, column, row};

#[test]
fn after_a_shutdown_only_the_ha_guest_runs_again() {
    let pve = Pve::homelab();
    pve.ok("POST /nodes/pve2/status command=shutdown");
    pve.settle();
    assert_eq!(pve.send("GET /nodes/pve2/status").0, 595);
    assert_eq!(row(&pve.ok("GET /cluster/status"), "name", "pve2")["online"], 0);
    assert_eq!(pve.ok("GET /nodes/pve1/qemu/103/status/current")["status"], "running");
    assert_eq!(pve.state()["qemu"]["108"]["status"], "stopped");
}

#[test]
fn after_a_reboot_the_guests_with_onboot_run_again() {
    let pve = Pve::homelab();
    pve.ok("POST /nodes/pve2/status command=reboot");
    pve.settle();
    assert!(pve.ok("GET /nodes/pve2/status")["uptime"].as_u64().unwrap() < 60);
    assert_eq!(pve.ok("GET /nodes/pve2/qemu/108/status/current")["status"], "running");
    assert_eq!(pve.ok("GET /nodes/pve2/qemu/104/status/current")["status"], "stopped");
}

#[test]
fn a_failed_service_differs_from_one_that_is_not_installed() {
    let services = Pve::with(r#"nodes.pve1.services.pvestatd = "failed""#).ok("GET /nodes/pve1/services");
    for (name, states) in [
        ("pveproxy", ["running", "active", "enabled"]),
        ("pvestatd", ["failed", "failed", "enabled"]),
        ("syslog", ["dead", "unknown", "not-found"]),
    ] {
        let service = row(&services, "name", name);
        assert_eq!(["state", "active-state", "unit-state"].map(|key| service[key].clone()), states);
    }
}

#[test]
fn disks_come_with_partitions_or_without_smart_on_request() {
    let pve = Pve::homelab();
    assert_eq!(column(&pve.ok("GET /nodes/pve1/disks/list"), "wearout"), json!([96, 91]));
    assert_eq!(column(&pve.ok("GET /nodes/pve1/disks/list skipsmart=1"), "wearout"), json!(["N/A", "N/A"]));
    assert_eq!(
        column(&pve.ok("GET /nodes/pve1/disks/list include-partitions=1"), "devpath"),
        json!(["/dev/nvme0n1", "/dev/nvme0n1p1", "/dev/sda", "/dev/sda1"]),
    );
}

#[test]
fn an_auditor_may_not_list_updates() {
    assert_eq!(
        column(&Pve::homelab().ok("GET /nodes/pve1/apt/update"), "Package"),
        json!(["openssl", "tzdata"])
    );
    let auditor = Pve::with(r#"login.grants."/" = ["PVEAuditor"]"#);
    auditor.refused("GET /nodes/pve1/apt/update", 403, "(/nodes/pve1, Sys.Modify)");
}

#[test]
fn the_listed_certificate_is_the_one_served() {
    let pve = Pve::homelab();
    let certificate = row(&pve.ok("GET /nodes/pve1/certificates/info"), "filename", "pve-ssl.pem");
    assert_eq!(certificate["fingerprint"], pve.fingerprint());
}

#[test]
fn a_restart_mends_a_failed_service_that_the_journal_told_of() {
    let pve = Pve::with(r#"nodes.pve1.services.pvestatd = "failed""#);
    let journal = pve.ok("GET /nodes/pve1/journal lastentries=1");
    assert!(
        journal[1].as_str().unwrap().ends_with("pvestatd.service: Failed with result 'exit-code'."),
        "{journal}"
    );
    assert_eq!(pve.send("GET /nodes/pve1/syslog service=pvestatd since='2026-01-15 11:00'").1["total"], 1);
    assert_eq!(pve.task("POST /nodes/pve1/services/pvestatd/restart"), "OK");
    assert_eq!(pve.ok("GET /nodes/pve1/services/pvestatd/state")["state"], "running");
    assert!(
        pve.task("POST /nodes/pve1/services/pveproxy/stop").contains("refusing to stop essential service")
    );
}
