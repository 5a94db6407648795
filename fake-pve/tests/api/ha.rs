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
    pve.refused("POST /cluster/ha/resources sid=vm:202", 500, "is not a VM");
    pve.refused("POST /cluster/ha/resources sid=vm:999", 500, "does not exist in cluster");
    pve.refused("POST /cluster/ha/resources sid=vm:103", 500, "already defined");
    pve.refused("DELETE /cluster/ha/resources/vm:100", 500, "not HA managed");
    assert_eq!(column(&pve.ok("GET /cluster/ha/resources"), "sid"), json!(["vm:103"]));
}

#[test]
fn a_resource_in_error_must_be_disabled_first() {
    let pve = Pve::with(r#"ha.resources."vm:103".status = "error""#);
    pve.refused("PUT /cluster/ha/resources/vm:103 state=started", 500, "must be disabled and fixed first");
    pve.ok("PUT /cluster/ha/resources/vm:103 state=disabled");
    // The manager has not yet seen that.
    pve.refused("PUT /cluster/ha/resources/vm:103 state=started", 500, "must be disabled and fixed first");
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

const WITH_104: &str = r#"
ha.resources."vm:104" = {}
ha.rules.near-the-radio = "<remove>"
"#;

fn nodes_of_103_and_104(pve: &Pve) -> Value {
    pve.settle();
    json!([pve.at("qemu/103/node"), pve.at("qemu/104/node")])
}

#[test]
fn a_container_arrives_stopped_and_a_request_during_its_move_is_dropped() {
    let pve = Pve::with("ha.resources.'ct:201' = {}");
    pve.ok("POST /nodes/pve2/lxc/201/migrate target=pve1 restart=1");
    while pve.at("lxc/201/node") == "pve2" {
        pve.ok("GET /version");
    }
    let status = pve.ok("GET /nodes/pve1/lxc/201/status/current");
    assert_eq!(json!([status["status"], status["ha"]["state"]]), json!(["stopped", "migrate"]));
    pve.ok("POST /cluster/ha/resources/ct:201/migrate node=pve2");
    pve.settle();
    assert_eq!(json!([pve.at("lxc/201/node"), pve.at("lxc/201/status")]), json!(["pve1", "running"]));
}

#[test]
fn a_guest_returns_to_its_preferred_node_unless_failback_is_off() {
    let in_group = "ha.resources.'vm:103'.options.group = 'near-the-radio'";
    for (version, switch_off) in [
        (Version::V8, "PUT /cluster/ha/groups/near-the-radio nofailback=1"),
        (Version::V9, "PUT /cluster/ha/resources/vm:103 failback=0"),
    ] {
        let pve = Pve::on(version, in_group);
        assert_eq!(pve.task("POST /nodes/pve2/qemu/103/migrate target=pve1 online=1"), "OK");
        assert_eq!(pve.at("qemu/103/node"), "pve2");
        pve.ok(switch_off);
        assert_eq!(pve.task("POST /nodes/pve2/qemu/103/migrate target=pve1 online=1"), "OK");
        assert_eq!(pve.at("qemu/103/node"), "pve1");
    }
}

#[test]
fn a_positive_rule_moves_guests_together() {
    let pve = Pve::with(WITH_104);
    pve.ok(
        "POST /cluster/ha/rules rule=pair type=resource-affinity affinity=positive resources=vm:104,vm:103",
    );
    assert_eq!(pve.ok("GET /nodes/pve2/qemu/104/migrate")["dependent-ha-resources"], json!(["vm:103"]));
    pve.ok("POST /nodes/pve2/qemu/104/migrate target=pve3 online=1");
    assert_eq!(nodes_of_103_and_104(&pve), json!(["pve3", "pve3"]));

    pve.ok("PUT /cluster/ha/rules/pair type=resource-affinity disable=1");
    pve.ok("POST /nodes/pve3/qemu/104/migrate target=pve1 online=1");
    assert_eq!(nodes_of_103_and_104(&pve), json!(["pve3", "pve1"]));
}

#[test]
fn a_negative_rule_parts_guests_and_keeps_them_apart() {
    let pve = Pve::with(WITH_104);
    pve.ok(
        "POST /cluster/ha/rules rule=apart type=resource-affinity affinity=negative resources=vm:103,vm:104",
    );
    assert_eq!(nodes_of_103_and_104(&pve), json!(["pve1", "pve2"]));
    let refused = &pve.ok("GET /nodes/pve2/qemu/104/migrate")["not_allowed_nodes"]["pve1"];
    assert_eq!(column(&refused["blocking-ha-resources"], "sid"), json!(["vm:103"]));
    assert!(pve.task("POST /nodes/pve2/qemu/104/migrate target=pve1 online=1").contains("negative affinity"));
    assert_eq!(nodes_of_103_and_104(&pve), json!(["pve1", "pve2"]));
}

#[test]
fn a_rule_that_conflicts_with_another_is_refused() {
    let pve = Pve::with("ha.resources.'vm:104' = {}");
    for (rule, problem) in [
        ("type=node-affinity resources=vm:103 nodes=pve1", "already used in another node affinity rule"),
        ("type=node-affinity resources=vm:104 nodes=pve9", "non-existent node(s) pve9"),
        ("type=node-affinity resources=vm:100 nodes=pve1", "unmanaged resource(s) vm:100"),
        ("type=resource-affinity resources=vm:104 affinity=negative", "less than two resources"),
        ("type=resource-affinity resources=vm:103,vm:104 affinity=positive", "multiple priorities"),
    ] {
        pve.refused(&format!("POST /cluster/ha/rules rule=second {rule}"), 500, problem);
    }
    assert_eq!(column(&pve.ok("GET /cluster/ha/rules resource=vm:103"), "rule"), json!(["near-the-radio"]));
}

#[test]
fn a_group_moves_its_members_and_cannot_be_deleted_while_it_has_any() {
    let pve = Pve::on(Version::V8, "");
    pve.ok("POST /cluster/ha/groups group=far nodes=pve3 restricted=1");
    pve.ok("PUT /cluster/ha/resources/vm:103 group=far");
    pve.settle();
    assert_eq!(pve.at("qemu/103/node"), "pve3");
    pve.refused("DELETE /cluster/ha/groups/far", 500, "used by service 'vm:103'");
    pve.ok("PUT /cluster/ha/resources/vm:103 delete=group");
    pve.ok("DELETE /cluster/ha/groups/far");
    pve.refused("GET /cluster/ha/groups/far", 500, "no such ha group");
}

#[test]
fn guests_leave_a_node_in_maintenance_and_return_afterwards() {
    for version in VERSIONS {
        let pve = Pve::on(version, &format!("{WITH_104}ha.maintenance = ['pve2']"));
        assert_eq!(nodes_of_103_and_104(&pve), json!(["pve1", "pve3"]));
        assert_eq!(
            row(&pve.ok("GET /cluster/resources type=node"), "node", "pve2")["hastate"],
            "maintenance"
        );
        assert_eq!(pve.task("POST /nodes/pve1/qemu/103/migrate target=pve2 online=1"), "OK");
        assert_eq!(pve.at("qemu/103/node"), "pve1");
        pve.merge("ha.maintenance = []".parse().unwrap()).unwrap();
        assert_eq!(nodes_of_103_and_104(&pve), json!(["pve2", "pve2"]));
    }
}

#[test]
fn disarmed_ha_drops_requests_or_lets_them_pass_it_by() {
    for (mode, status) in [("freeze", "running"), ("ignore", "stopped")] {
        let pve = Pve::homelab();
        pve.ok(&format!("POST /cluster/ha/status/disarm-ha resource-mode={mode}"));
        assert_eq!(
            row(&pve.ok("GET /cluster/ha/status/current"), "id", "fencing")["armed-state"],
            "disarmed"
        );
        assert_eq!(reported(&pve, "vm:103"), mode);
        assert_eq!(pve.task("POST /nodes/pve2/qemu/103/status/shutdown"), "OK");
        assert_eq!(pve.at("qemu/103/status"), status);
        pve.ok("POST /cluster/ha/status/arm-ha");
        pve.settle();
        assert_eq!(pve.at("qemu/103/status"), "running");
    }
}
