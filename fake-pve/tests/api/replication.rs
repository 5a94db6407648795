use serde_json::{Value, json};

use crate::client::{Pve, VERSIONS, column};

fn has_replica(pve: &Pve, node: &str, volid: &str) -> bool {
    pve.state()["volumes"][node].get(volid).is_some()
}

fn jobs(pve: &Pve) -> Value {
    column(&pve.ok("GET /cluster/replication"), "id")
}

#[test]
fn the_first_run_copies_the_disks() {
    let pve = Pve::homelab();
    pve.ok("POST /cluster/replication id=205-0 type=local target=pve3");
    assert_eq!(pve.ok("GET /nodes/pve1/replication/205-0/status")["last_sync"], 0);
    pve.settle();
    assert_ne!(pve.ok("GET /nodes/pve1/replication/205-0/status")["last_sync"], 0);
    assert!(has_replica(&pve, "pve3", "local-zfs:subvol-205-disk-0"));
    assert_eq!(pve.ok("GET /nodes/pve3/replication"), json!([]));
}

#[test]
fn a_run_to_an_offline_node_fails() {
    let pve = Pve::with(r#"nodes.pve3.status = "offline""#);
    pve.ok("POST /cluster/replication id=205-0 type=local target=pve3");
    pve.settle();
    assert_eq!(column(&pve.ok("GET /nodes/pve1/replication guest=205"), "fail_count"), json!([1]));
    assert!(!has_replica(&pve, "pve3", "local-zfs:subvol-205-disk-0"));
}

#[test]
fn a_job_needs_zfs_and_another_node() {
    let pve = Pve::homelab();
    for (fields, status, problem) in [
        ("id=100-0 target=pve2", 500, "missing replicate feature"),
        ("id=103-0 target=pve1", 500, "No replicatable volumes"),
        ("id=101-1 target=pve1", 500, "must not be identical"),
        ("id=101-1 target=pve2", 500, "already exists (101-0)"),
        ("id=101-1 target=pve3 rate=0", 400, "rate"),
    ] {
        pve.refused(&format!("POST /cluster/replication type=local {fields}"), status, problem);
    }
    assert_eq!(jobs(&pve), json!(["101-0"]));
}

#[test]
fn removal_erases_the_replica_unless_kept_or_forced() {
    for (how, kept) in [("", false), ("keep=1", true), ("force=1", true)] {
        let pve = Pve::homelab();
        pve.ok(&format!("DELETE /cluster/replication/101-0 {how}"));
        pve.settle();
        assert_eq!(jobs(&pve), json!([]));
        assert_eq!(has_replica(&pve, "pve2", "local-zfs:vm-101-disk-0"), kept, "{how}");
        assert!(has_replica(&pve, "pve1", "local-zfs:vm-101-disk-0"));
    }
}

#[test]
fn each_version_asks_for_its_own_privilege() {
    let needed = ["(/storage, Datastore.Allocate)", "(/vms/101, VM.Replicate)"];
    for (version, needed) in VERSIONS.into_iter().zip(needed) {
        let pve = Pve::on(version, r#"login.grants."/" = ["PVEAuditor"]"#);
        pve.refused("DELETE /cluster/replication/101-0", 403, needed);
    }
}

#[test]
fn a_rate_comes_back_as_a_number() {
    let pve = Pve::homelab();
    for (sent, read) in [("12.5", json!(12.5)), ("10", json!(10))] {
        pve.ok(&format!("PUT /cluster/replication/101-0 rate={sent}"));
        assert_eq!(pve.ok("GET /cluster/replication/101-0")["rate"], read);
    }
}
