//! The built-in clusters.

use fake_pve::Cluster;
use fake_pve::state::volumes::{SHARED, Volid};
use serde_json::json;

use crate::client::{Pve, column, row};

const DAY: i64 = 86_400;

fn serve(name: &str) -> Pve {
    Pve::serving(Cluster::load(name).unwrap())
}

/// The guests, templates aside, without a backup of the last two days.
fn lacking_backup(cluster: &Cluster) -> Vec<u32> {
    let places = cluster.nodes.keys().map(String::as_str).chain([SHARED]);
    let volumes = places.flat_map(|place| cluster.volumes.starting_with(place, String::new()));
    let recent = volumes
        .map(|(volid, _)| Volid(volid))
        .filter(|volid| volid.backup_time().is_some_and(|time| cluster.now.since(time) < 2 * DAY));
    let covered: std::collections::BTreeSet<_> = recent.filter_map(Volid::owner).collect();
    let lacking =
        cluster.all_guests().filter(|(_, vmid, guest)| !guest.is_template() && !covered.contains(vmid));
    lacking.map(|(_, vmid, _)| vmid).collect()
}

#[test]
fn all_but_degraded_are_healthy() {
    for name in [
        "homelab",
        "single",
        "generated:0",
        "generated:1",
        "generated:30:16",
        "generated:1000:1",
        "generated:1000",
    ] {
        let cluster = Cluster::load(name).unwrap();
        assert_eq!(lacking_backup(&cluster), [0; 0], "{name}");
        for (_, vmid, guest) in cluster.all_guests() {
            assert!(
                guest.lock().is_none() && (guest.is_running() || !guest.config.flag("onboot")),
                "{name}: {vmid}"
            );
            assert!(guest.snapshots.values().all(|snapshot| cluster.now.since(snapshot.time) < 14 * DAY));
            for volid in guest.volumes().keys() {
                cluster.existing_volume(&guest.node, volid).unwrap();
            }
        }
        for (node, host) in &cluster.nodes {
            assert!(host.is_online() && host.mem.0 * 2 < host.maxmem.0, "{name}: {node}");
            for id in cluster.storage.keys() {
                let usage = cluster.usage(node, id);
                assert!(usage.used * 2 < usage.total, "{name}: {id} on {node}");
            }
        }
    }
}

#[test]
fn single_is_no_cluster() {
    assert_eq!(column(&serve("single").ok("GET /cluster/status"), "type"), json!(["node"]));
}

#[test]
fn degraded_shows_each_trouble_through_the_api() {
    let pve = serve("degraded");
    assert_eq!(row(&pve.ok("GET /cluster/status"), "type", "cluster")["quorate"], 1);
    assert_eq!(pve.send("GET /nodes/pve3/status").0, 595);
    let guests = pve.ok("GET /cluster/resources type=vm");
    assert_eq!(row(&guests, "vmid", 203)["status"], "unknown");
    assert_eq!(row(&guests, "vmid", 107)["lock"], "backup");
    assert_eq!(row(&guests, "vmid", 103)["hastate"], "error");
    assert_eq!(row(&guests, "vmid", 206)["status"], "stopped");
    let storages = pve.ok("GET /nodes/pve1/storage");
    assert_eq!(row(&storages, "storage", "local-lvm")["used_fraction"], 0.965);
    assert_eq!(row(&storages, "storage", "old-nfs")["active"], 0);
    assert_eq!(row(&pve.ok("GET /nodes/pve1/disks/list"), "devpath", "/dev/sda")["health"], "FAILED");
    assert_eq!(row(&pve.ok("GET /nodes/pve2/services"), "name", "pvescheduler")["state"], "dead");
    let certificate = row(&pve.ok("GET /nodes/pve2/certificates/info"), "filename", "pveproxy-ssl.pem");
    assert_eq!(certificate["notafter"], 1_768_478_400 + 5 * DAY);
    assert_eq!(pve.ok("GET /nodes/pve1/replication")[0]["fail_count"], 12);
    assert_eq!(column(&pve.ok("GET /cluster/backup-info/not-backed-up"), "vmid"), json!([204]));
    assert_eq!(lacking_backup(&pve.cluster()), [107, 204, 205]);
    let failed = row(&pve.ok("GET /nodes/pve1/tasks errors=1"), "status", "job errors");
    let log = pve.ok(&format!("GET /nodes/pve1/tasks/{}/log", failed["upid"].as_str().unwrap()));
    row(&log, "t", "ERROR: Backup of VM 107 failed - VM is locked (backup)");
}

#[test]
fn a_generated_cluster_has_the_size_asked_for_and_is_the_same_each_time() {
    for (name, guests, nodes) in
        [("generated:30", 30, 3), ("generated:7:16", 7, 16), ("generated:10,000", 10_000, 32)]
    {
        let cluster = Cluster::load(name).unwrap();
        assert_eq!((cluster.all_guests().count(), cluster.nodes.len()), (guests, nodes));
    }
    let load = || Cluster::load("generated:200").unwrap().to_value();
    assert_eq!(load(), load());
}

#[test]
fn generated_guests_work_like_any_others() {
    let pve = serve("generated:100");
    let guests = pve.ok("GET /cluster/resources type=vm");
    let tagged = guests.as_array().unwrap().iter().filter(|guest| guest["tags"].to_string().contains("dev"));
    assert_eq!(tagged.count(), 40);
    assert_eq!(row(&guests, "vmid", 199)["template"], 1);
    assert_eq!(pve.task("POST /nodes/pve1/lxc/108/status/start"), "OK");
    assert_eq!(pve.task("POST /nodes/pve2/vzdump all=1 storage=pbs"), "OK");
}

#[test]
fn a_size_past_the_limit_is_refused() {
    for (name, problem) in [
        ("generated:10001", "0 to 10000 guests, not `10001`"),
        ("generated:many", "0 to 10000 guests, not `many`"),
        ("generated:30:0", "1 to 64 nodes, not `0`"),
        ("generated:30:65", "1 to 64 nodes, not `65`"),
        ("generated", "generated:GUESTS[:NODES]"),
    ] {
        let error = Cluster::load(name).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
