//! The four service tools.

use serde_json::json;

use crate::lab::{BUSYBOX, FAR, Lab, NEAR, SYSTEMD, VM, assert_error};

#[test]
fn systemd_units_are_started_restarted_and_stopped() {
    let lab = Lab::start(SYSTEMD);
    lab.inside(
        r"cd /etc/systemd/system
          printf '[Unit]\nDescription=né = 日本\nStartLimitBurst=99\n[Service]\nExecStart=/bin/sleep infinity\n' >idle@.service
          printf '[Service]\nType=oneshot\nExecStart=/bin/false\n' >broken.service
          systemctl daemon-reload",
    );
    let mut server = lab.server(&[]);
    let pid = || lab.inside("systemctl show --value -p MainPID idle@a");
    for vmid in [NEAR, FAR, VM] {
        let mut status_after =
            |tool| server.call(vmid, tool, json!({ "service": "idle@a" }))["status"].take();
        assert_eq!(status_after("service_start")["ActiveState"], "active");
        let first = pid();
        assert_eq!(
            status_after("service_status"),
            json!({
                "Id": "idle@a.service", "LoadState": "loaded", "ActiveState": "active", "SubState": "running",
                "UnitFileState": "static", "Description": "né = 日本",
            })
        );
        assert_eq!(status_after("service_restart")["ActiveState"], "active");
        assert_ne!(pid(), first);
        assert_eq!(status_after("service_stop")["ActiveState"], "inactive");
        assert_eq!(pid(), "0\n");

        for (service, cause) in [("broken", "Job for broken.service failed"), ("absent", "not found")] {
            assert_error(
                &server.attempt(vmid, "service_start", json!({ "service": service })),
                "TOOL_ERROR",
                cause,
            );
        }
    }
}

#[test]
fn a_guest_without_systemd_says_so() {
    let lab = Lab::start(BUSYBOX);
    let mut server = lab.server(&[]);
    for tool in ["service_status", "service_start", "service_stop", "service_restart"] {
        assert_error(
            &server.attempt(NEAR, tool, json!({ "service": "sshd" })),
            "TOOL_ERROR",
            "does not run systemd",
        );
    }
}
