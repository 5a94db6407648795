use serde_json::json;

use crate::client::{Pve, column, row};

#[test]
fn a_new_bridge_serves_guests_only_once_it_is_applied() {
    let pve = Pve::with("qemu.102.config.net0 = 'virtio=BC:24:11:00:00:01,bridge=vmbr7'");
    pve.ok("POST /nodes/pve1/network iface=vmbr7 type=bridge autostart=1");
    let (_, reply) = pve.send("GET /nodes/pve1/network");
    assert!(reply["changes"].as_str().unwrap().contains("+iface vmbr7"), "{reply}");
    assert_eq!(row(&reply["data"], "iface", "vmbr7").get("active"), None);
    assert_ne!(pve.task("POST /nodes/pve1/qemu/102/status/start"), "OK");

    assert_eq!(pve.task("PUT /nodes/pve1/network"), "OK");
    assert_eq!(pve.send("GET /nodes/pve1/network").1.get("changes"), None);
    assert_eq!(pve.task("POST /nodes/pve1/qemu/102/status/start"), "OK");
}

#[test]
fn staged_changes_can_be_reverted_and_may_not_take_a_port_twice() {
    let pve = Pve::homelab();
    let before = pve.ok("GET /nodes/pve1/network");
    pve.refused("POST /nodes/pve1/network iface=vmbr0 type=bridge", 400, "interface already exists");
    pve.refused(
        "POST /nodes/pve1/network iface=vmbr7 type=bridge bridge_ports=eno1",
        400,
        "eno1 is already used on interface 'vmbr0'.",
    );
    pve.ok("DELETE /nodes/pve1/network/vmbr1");
    assert_eq!(
        column(&pve.ok("GET /nodes/pve1/network type=any_bridge"), "iface"),
        json!(["vmbr0", "labnet"])
    );
    pve.ok("DELETE /nodes/pve1/network");
    assert_eq!(pve.ok("GET /nodes/pve1/network"), before);
}

#[test]
fn sdn_changes_are_pending_until_they_are_applied() {
    let pve = Pve::homelab();
    pve.ok("POST /cluster/sdn/vnets vnet=new zone=lab tag=30");
    pve.ok("PUT /cluster/sdn/vnets/labnet tag=21 delete=alias");
    let pending = pve.ok("GET /cluster/sdn/vnets pending=1");
    assert_eq!(column(&pending, "state"), json!(["changed", "new"]));
    assert_eq!(column(&pending, "tag"), json!([20, null]));
    assert_eq!(
        column(&pending, "pending"),
        json!([{ "tag": 21, "alias": "deleted" }, { "tag": 30, "zone": "lab" }])
    );
    assert_eq!(column(&pve.ok("GET /nodes/pve1/network type=vnet"), "iface"), json!(["labnet"]));

    assert_eq!(pve.task("PUT /cluster/sdn"), "OK");
    assert_eq!(column(&pve.ok("GET /cluster/sdn/vnets pending=1"), "state"), json!([null, null]));
    assert_eq!(column(&pve.ok("GET /cluster/sdn/vnets running=1"), "tag"), json!([21, 30]));
}

#[test]
fn a_lock_keeps_others_out_and_a_rollback_drops_the_changes() {
    let pve = Pve::homelab();
    let token = pve.ok("POST /cluster/sdn/lock");
    pve.refused("DELETE /cluster/sdn/vnets/labnet", 500, "invalid lock token");
    pve.ok(&format!("DELETE /cluster/sdn/vnets/labnet lock-token={token}"));
    assert_eq!(column(&pve.ok("GET /cluster/sdn/vnets pending=1"), "state"), json!(["deleted"]));
    pve.ok(&format!("POST /cluster/sdn/rollback lock-token={token} release-lock=1"));
    pve.ok("PUT /cluster/sdn/vnets/labnet tag=21");
}

#[test]
fn sdn_objects_must_fit_together() {
    let pve = Pve::homelab();
    for (request, problem) in [
        ("POST /cluster/sdn/vnets vnet=new zone=lab", "tag: missing vlan tag"),
        ("POST /cluster/sdn/vnets vnet=new zone=lab tag=20", "already exist in vnet labnet"),
        (
            "POST /cluster/sdn/vnets/labnet/subnets type=subnet subnet=10.1.0.0/24 gateway=10.2.0.1",
            "is not in subnet",
        ),
        ("DELETE /cluster/sdn/zones/lab", "zone lab is used by vnet labnet"),
    ] {
        pve.refused(request, 500, problem);
    }
    assert_eq!(pve.take_journal().effects, []);
}

#[test]
fn an_edit_that_does_not_repeat_the_address_makes_a_bridge_manual() {
    let pve = Pve::homelab();
    for (settings, method) in [("comments=Uplink", "manual"), ("cidr=192.0.2.11/24", "static")] {
        pve.ok(&format!("PUT /nodes/pve1/network/vmbr0 type=bridge {settings}"));
        let bridge = pve.ok("GET /nodes/pve1/network/vmbr0");
        assert_eq!(json!([bridge["method"], bridge["cidr"]]), json!([method, "192.0.2.11/24"]));
    }
}
