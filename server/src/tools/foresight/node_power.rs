//! Reasons not to reboot a node or shut it down just now.

use super::{ceph, failover, or_none, quorum};
use crate::{
    engine::{Hazard, Node, Risk, UPGRADE_UNIT},
    tools::common::prelude::*,
};

/// systemd writes about three lines for each run of an upgrade.
const MOST_LOG_LINES: u32 = 1000;

pub(super) async fn hazards(pve: &Reader, name: &NodeName) -> Result<Vec<Hazard>> {
    let nodes = pve.model().nodes().await?;
    let Some(node) = nodes.iter().find(|node| node.name == *name && node.online) else {
        return Ok(Vec::new());
    };
    let (network, upgrade, packages) =
        tokio::join!(staged_network(pve, name), running_upgrade(pve, node), unfinished_packages(pve, name));
    let mut checks = vec![network, upgrade, packages];
    // When the last node goes down, there is nobody left to need quorum or Ceph.
    if nodes.iter().any(|other| other.online && other.name != *name) {
        let (quorum, ceph, stranded) = tokio::join!(
            lost_quorum(pve, name),
            ceph::of_stopping(pve, name),
            failover::of_leaving(pve, name)
        );
        checks.extend([quorum, ceph]);
        // Whoever takes a node down accepts that its guests stop, so this is only a warning.
        or_none(pve, stranded).into_iter().for_each(|hazard| pve.warn(hazard.reason));
    }
    Ok(checks.into_iter().flat_map(|check| or_none(pve, check)).collect())
}

async fn lost_quorum(pve: &Reader, node: &NodeName) -> Result<Vec<Hazard>> {
    let hazard = |count| {
        Risk::QuorumLost.because(format!(
            "Without {node} the cluster has no quorum: {count}. Nothing can then be started or changed, and nodes that \
             run HA guests reset."
        ))
    };
    Ok(Vec::from_iter(quorum::loss_of_quorum(pve, node).await?.map(hazard)))
}

async fn staged_network(pve: &Reader, node: &NodeName) -> Result<Vec<Hazard>> {
    let is_staged = pve.answer::<Value>(api!["nodes", node, "network"]).await?.changes.is_some();
    let reason = format!(
        "A network change is staged on {node}. The next boot applies it, and a mistake in it cuts the node off. Apply \
         or revert it first."
    );
    Ok(Vec::from_iter(is_staged.then(|| Risk::NetworkChangeStaged.because(reason))))
}

/// The API lists no unit of ours, but its log shows whether the last run since the boot has ended.
async fn running_upgrade(pve: &Reader, node: &Node) -> Result<Vec<Hazard>> {
    let name = &node.name;
    let clock = pve.model().read_object(api!["nodes", name, "time"]).await?;
    // The log is asked in the node's local time.
    let booted = clock.integer("localtime").zip(node.row.integer("uptime")).map(|(now, uptime)| now - uptime);
    let booted = booted.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    let since = booted.map(|time| time.strftime("%Y-%m-%d %H:%M:%S").to_string());
    let log = api!["nodes", name, "syslog"]
        .with("service", UPGRADE_UNIT.trim_end_matches(".service"))
        .with("since", since);
    let lines = pve.model().read_list(log.with("limit", MOST_LOG_LINES), &["n"]).await?;
    let last = lines.iter().map(|line| line.text("t")).rfind(|line| line.contains("systemd["));
    let reason = format!("An upgrade is running on {name}. proxmox_upgrade_node waits for its end.");
    let is_running = last.is_some_and(|line| line.contains("]: Started "));
    Ok(Vec::from_iter(is_running.then(|| Risk::UpgradeRunning.because(reason))))
}

/// This also finds an upgrade that was started in another way, or that broke off.
async fn unfinished_packages(pve: &Reader, node: &NodeName) -> Result<Vec<Hazard>> {
    let packages = pve.model().read_list(api!["nodes", node, "apt", "versions"], &["Package"]).await?;
    let is_unfinished = |package: &&Value| {
        ["UnPacked", "HalfConfigured", "HalfInstalled"].contains(&package.text("CurrentState"))
    };
    let hazard = |package: &Value| {
        let name = package.text("Package");
        Risk::UpgradeRunning.because(format!(
            "The package {name} is half installed on {node}: an upgrade runs, or has broken off."
        ))
    };
    Ok(Vec::from_iter(packages.iter().find(is_unfinished).map(hazard)))
}
