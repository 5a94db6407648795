//! The check of what lies under local storages: ZFS pools and LVM thin pools. A storage stays active on a broken one.

use futures::future::join_all;

use super::{
    report::{Check, Finding},
    survey::Survey,
};
use crate::{
    error::Cause,
    tools::common::{Fix, joined, prelude::*},
};

const ZFS_STEP: &str = "On the node, `zpool status -v POOL` names the disks and files, and says what to do.";
const ZFS_BROKEN: Finding = Check::Pools.critical("ZFS pool is not healthy", ZFS_STEP);
const ZFS_DATA_LOST: Finding = Check::Pools.critical("ZFS pool has damaged data", ZFS_STEP);
const ZFS_DEVICE: Finding = Check::Pools.warning("ZFS pool has a device with errors", ZFS_STEP);
const THIN_STEP: &str = "On the node, `lvextend --poolmetadatasize +1G VG/POOL` grows it. When it is full, the pool takes no writes.";
const THIN_METADATA: [(f64, Finding); 2] = [
    (85.0, Check::Pools.warning("LVM thin pool's metadata is nearly full", THIN_STEP)),
    (95.0, Check::Pools.critical("LVM thin pool's metadata is full", THIN_STEP)),
];

pub(super) async fn check(survey: &Survey<'_>) {
    if !survey.may_audit_cluster(Check::Pools) {
        return;
    }
    let nodes = survey.nodes.iter().filter(|node| survey.can_audit(Check::Pools, node));
    let checks: Vec<_> = nodes.map(|node| on_node(survey, node.text("node"))).collect();
    join_all(checks).await;
}

async fn on_node(survey: &Survey<'_>, node: &str) {
    tokio::join!(zfs(survey, node), thin(survey, node));
}

/// Every node is asked, as its root file system can be on a pool that no storage names.
async fn zfs(survey: &Survey<'_>, node: &str) {
    let list = async {
        match survey.pve.model().read_list(api!["nodes", node, "disks", "zfs"], &["name"]).await {
            Err(error) if error.is(Cause::ZfsAbsent) => Ok(Vec::new()),
            pools => pools,
        }
    };
    for pool in survey.read(Check::Pools, &format!("node {node}"), list).await.unwrap_or_default() {
        let name = pool.text("name");
        let health = pool.text("health");
        let subject = format!("pool {name} on {node}");
        let read = survey.pve.model().read_object(api!["nodes", node, "disks", "zfs", name]);
        let details = survey.read(Check::Pools, &subject, read).await.unwrap_or_default();
        let mut troubles = Vec::new();
        add_bad_devices(&details, &mut troubles);
        let errors = details["errors"].as_str().filter(|errors| *errors != "No known data errors");
        let finding = match (health, errors) {
            ("ONLINE", None) if troubles.is_empty() => continue,
            ("ONLINE", None) => ZFS_DEVICE,
            ("ONLINE", Some(_)) => ZFS_DATA_LOST,
            _ => ZFS_BROKEN,
        };
        let evidence = [health].into_iter().chain(errors).chain(troubles.iter().map(String::as_str));
        survey.found(finding, subject, joined(evidence, "; "));
    }
}

/// Walks the tree of `zpool status`, whose leaves are the disks.
fn add_bad_devices(parent: &Value, troubles: &mut Vec<String>) {
    for device in parent["children"].as_array().into_iter().flatten() {
        if device.get("children").is_some() {
            add_bad_devices(device, troubles);
            continue;
        }
        let errors: i64 = ["read", "write", "cksum"]
            .iter()
            .filter_map(|key| device.integer(key))
            .fold(0, i64::saturating_add);
        // The last two are states of a spare.
        if errors > 0 || !["", "ONLINE", "AVAIL", "INUSE"].contains(&device.text("state")) {
            troubles.push(format!(
                "{} is {} with {errors} errors",
                device.text("name"),
                device.text("state")
            ));
        }
    }
}

async fn thin(survey: &Survey<'_>, node: &str) {
    if !survey.storages.iter().any(|row| row["node"] == node && row["plugintype"] == "lvmthin") {
        return;
    }
    let list = survey.pve.model().read_list(api!["nodes", node, "disks", "lvmthin"], &["vg", "lv"]);
    for pool in survey.read(Check::Pools, &format!("node {node}"), list).await.unwrap_or_default() {
        let Some((used, size)) = pool.number("metadata_used").zip(pool.number("metadata_size")) else {
            continue;
        };
        let percent = 100.0 * used / size.max(1.0);
        if let Some((_, finding)) = THIN_METADATA.iter().rfind(|(from, _)| percent >= *from) {
            let name = format!("{}/{}", pool.text("vg"), pool.text("lv"));
            let fix = Fix::default().or_run(node, &["lvextend", "--poolmetadatasize", "+1G", &name]);
            let evidence = format!("{}% of its metadata used", percent.floor());
            survey.found_with_fix(*finding, format!("pool {name} on {node}"), evidence, fix);
        }
    }
}
