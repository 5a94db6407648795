use fake_pve::Version;
use serde_json::{Value, json};

use crate::client::{Pve, VERSIONS, column, row};

fn reported(pve: &Pve, sid: &str) -> Value {
    row(&pve.ok("GET /cluster/ha/status/current"), "sid", sid)["state"].clone()
}

#[test]
fn adding_a_resource_starts_its_guest_a_little_later() {
    for version in VERSIONS {
        let pve = Pve::on(version, "settings.ha_delay = 10");
        pve.ok("POST /cluster/ha/resources sid=202");
        assert_eq!(reported(&pve, "ct:202"), "starting");
        pve.settle();
        assert_eq!(reported(&pve, "ct:202"), "started");
        assert_eq!(pve.ok("GET /nodes/pve1/lxc/202/status/current")["status"], "running");
    }
}

#[test]
fn a_resource_is_an_existing_guest_of_the_right_kind() {
    let pve = Pve::homelab();
    pve.refused("POST /cluster/ha/resources sid=vm:202", 500, "does not exist");
    pve.refused("POST /cluster/ha/resources sid=vm:103", 500, "already defined");
    pve.refused("DELETE /cluster/ha/resources/vm:100", 500, "not HA managed");
    assert_eq!(column(&pve.ok("GET /cluster/ha/resources"), "sid"), json!(["vm:103"]));
}

#[test]
fn a_resource_in_error_must_be_disabled_first() {
    let pve = Pve::with(r#"ha.resources."vm:103".status = "error""#);
    pve.refused("PUT /cluster/ha/resources/vm:103 state=started", 500, "must be disabled and fixed first");
    pve.ok("PUT /cluster/ha/resources/vm:103 state=disabled");
    pve.settle();
    assert_eq!(reported(&pve, "vm:103"), "disabled");
}

#[test]
fn version_8_has_groups_and_version_9_has_rules() {
    let old = Pve::on(Version::V8, "");
    assert_eq!(column(&old.ok("GET /cluster/ha/groups"), "group"), json!(["near-the-radio"]));
    assert_eq!(old.send("GET /cluster/ha/rules").0, 501);

    let new = Pve::homelab();
    assert_eq!(column(&new.ok("GET /cluster/ha/rules"), "rule"), json!(["near-the-radio"]));
    new.refused("GET /cluster/ha/groups", 500, "migrated to rules");
    new.refused("POST /cluster/ha/resources sid=100 group=near-the-radio", 500, "migrated to rules");
}

#[test]
fn removing_a_resource_purges_its_rules_unless_told_not_to() {
    for (purge, rules) in [("", json!([])), ("purge=0", json!(["near-the-radio"]))] {
        let pve = Pve::homelab();
        pve.ok(&format!("DELETE /cluster/ha/resources/vm:103 {purge}"));
        assert_eq!(column(&pve.ok("GET /cluster/ha/rules"), "rule"), rules);
        assert_eq!(pve.ok("GET /nodes/pve2/qemu/103/status/current")["status"], "running");
    }
}
