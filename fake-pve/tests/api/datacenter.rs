use serde_json::json;

use crate::client::{Pve, column, row};

#[test]
fn without_quorum_reads_go_on_and_no_cluster_file_changes() {
    let pve = Pve::with("nodes = { pve2.status = 'offline', pve3.status = 'offline' }");
    assert_eq!(row(&pve.ok("GET /cluster/status"), "type", "cluster")["quorate"], 0);
    for write in [
        "POST /access/groups groupid=staff",
        "POST /access/roles roleid=Mine",
        "POST /access/users userid=ann@pve",
        "POST /access/users/ops@pve/token/new",
        "DELETE /access/users/ops@pve/token/ci",
        "PUT /access/acl path=/ roles=PVEAuditor users=ops@pve",
        "POST /pools poolid=new",
        "PUT /pools poolid=spare vms=107",
        "DELETE /pools poolid=spare",
        "POST /cluster/firewall/rules type=in action=DROP",
        "DELETE /cluster/firewall/rules/0",
        "PUT /cluster/firewall/options enable=1",
        "POST /cluster/ha/resources sid=100",
        "DELETE /cluster/ha/resources/vm:103",
        "POST /cluster/backup schedule=daily all=1",
        "DELETE /cluster/backup/nightly",
        "POST /cluster/replication id=205-0 type=local target=pve3",
        "DELETE /cluster/replication/101-0",
        "POST /storage storage=files type=dir path=/srv",
        "DELETE /storage/nas",
    ] {
        pve.refused(write, 500, "no quorum");
    }
    assert_eq!(pve.take_journal().effects, []);
}

#[test]
fn the_log_starts_with_the_newest_line() {
    let pve = Pve::homelab();
    let upid = pve.ok("POST /nodes/pve1/qemu/102/status/start");
    let upid = upid.as_str().unwrap();
    pve.settle();
    assert_eq!(
        column(&pve.ok("GET /cluster/log max=2"), "msg"),
        json!([format!("end task {upid} OK"), format!("starting task {upid}")]),
    );
}

#[test]
fn a_token_without_rights_gets_empty_lists_and_no_error() {
    let (admin, nobody) = (Pve::homelab(), Pve::with("login.grants = {}"));
    for list in ["/cluster/log", "/cluster/sdn/zones", "/cluster/sdn/vnets", "/cluster/replication"] {
        assert_ne!(admin.ok(&format!("GET {list}")), json!([]), "{list}");
        assert_eq!(nobody.ok(&format!("GET {list}")), json!([]), "{list}");
    }
    assert_eq!(admin.ok("GET /cluster/options")["keyboard"], "en-us");
    assert_eq!(nobody.ok("GET /cluster/options"), json!({ "allowed-tags": [] }));
}

#[test]
fn ceph_answers_only_where_it_is_installed() {
    Pve::homelab().refused("GET /cluster/ceph/status", 500, "binary not installed");
    let pve = Pve::with("ceph = { health = 'HEALTH_WARN', checks.OSD_DOWN = '1 osds down' }");
    let health = &pve.ok("GET /cluster/ceph/status")["health"];
    assert_eq!(health["status"], "HEALTH_WARN");
    assert_eq!(health["checks"]["OSD_DOWN"]["summary"]["message"], "1 osds down");
}

#[test]
fn an_osd_that_is_down_shows_in_the_tree_and_in_the_health() {
    let listed =
        "ceph.health = 'HEALTH_OK'\nnodes = { pve1.osds.0 = {}, pve2.osds.1 = {}, pve3.osds.2.down = true }";
    let implied = "ceph = { health = 'HEALTH_WARN', checks.OSD_DOWN = '1 osds down' }";
    for pve in [listed, implied].map(Pve::with) {
        let tree = pve.ok("GET /nodes/pve1/ceph/osd");
        let hosts = tree["root"]["children"][0]["children"].as_array().unwrap();
        let states: Vec<_> = hosts.iter().map(|host| &host["children"][0]["status"]).collect();
        assert_eq!(states, ["up", "up", "down"]);
        let status = pve.ok("GET /nodes/pve1/ceph/status");
        assert_eq!(
            json!([status["health"]["status"], status["osdmap"]["num_up_osds"]]),
            json!(["HEALTH_WARN", 2])
        );
    }
}
