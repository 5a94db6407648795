//! What is read of each node.

use std::{collections::BTreeSet, time::UNIX_EPOCH};

use futures::{FutureExt, future::join_all};

use crate::{
    error::Cause,
    tools::{
        common::prelude::*,
        health::{
            need::Need,
            survey::{ByNode, Survey},
        },
    },
};

pub(crate) struct NodeFacts {
    /// These four also have the nodes outside the scope, where a rule compares them.
    pub status: ByNode<Value>,
    /// The seconds by which a node's clock is ahead of that of the node that was dialled.
    pub clock_offsets: ByNode<i64>,
    pub interfaces: ByNode<Interfaces>,
    /// With SDN's VNets.
    pub bridges: ByNode<BTreeSet<String>>,

    /// The newest sample of a node's history, which on PVE 9 has figures that its status lacks.
    pub samples: ByNode<Value>,
    pub services: ByNode<Vec<Value>>,
    pub certificates: ByNode<Certificates>,
    pub replication: ByNode<Vec<Value>>,
    /// Each disk has its SMART data under `smart`, and each ZFS pool its tree of devices under `details`.
    pub disks: ByNode<Vec<Value>>,
    pub zfs_pools: ByNode<Vec<Value>>,
    pub thin_pools: ByNode<Vec<Value>>,
    /// The releases of the installed kernels.
    pub kernels: ByNode<Vec<String>>,
    pub updates: ByNode<Vec<Value>>,
    pub repositories: ByNode<Value>,
    pub subscription: ByNode<Value>,
    pub firewall: ByNode<Value>,
}

pub(crate) struct Interfaces {
    pub rows: Vec<Value>,
    pub has_staged_change: bool,
}

pub(crate) struct Certificates {
    pub rows: Vec<Value>,
    /// Whether the node has domains for which ACME can renew its certificate.
    pub has_acme: bool,
}

pub(super) async fn read(survey: &Survey<'_>) -> NodeFacts {
    let pve = survey.pve;
    let (status, services, certificates, replication, disks, pools, samples, network) = tokio::join!(
        survey.objects(Need::Status, &["status"]).boxed(),
        survey.lists(Need::Services, &["services"]).boxed(),
        survey.on_nodes(Need::Certificates, |node| certificates_of(pve, node)).boxed(),
        survey.lists(Need::Replication, &["replication"]).boxed(),
        disks(survey).boxed(),
        pools(survey).boxed(),
        survey.on_nodes(Need::Samples, |node| newest_sample(survey, node)).boxed(),
        network(survey).boxed(),
    );
    let (clock_offsets, kernels, updates, repositories, subscription, firewall) = tokio::join!(
        survey.on_nodes(Need::Clocks, |node| clock_offset(survey, node)).boxed(),
        survey.on_nodes(Need::Kernels, |node| kernels_of(pve, node)).boxed(),
        survey.lists(Need::Updates, &["apt", "update"]).boxed(),
        survey.objects(Need::Repositories, &["apt", "repositories"]).boxed(),
        survey.objects(Need::Subscription, &["subscription"]).boxed(),
        survey.objects(Need::Firewall, &["firewall", "options"]).boxed(),
    );
    let (zfs_pools, thin_pools) = pools;
    let (interfaces, bridges) = network;
    NodeFacts {
        status,
        clock_offsets,
        interfaces,
        bridges,
        samples,
        services,
        certificates,
        replication,
        disks,
        zfs_pools,
        thin_pools,
        kernels,
        updates,
        repositories,
        subscription,
        firewall,
    }
}

async fn newest_sample(survey: &Survey<'_>, node: String) -> Result<Value> {
    if survey.is_before_pve_9 {
        return Ok(Value::Null);
    }
    let history = api!["nodes", node, "rrddata"].with("timeframe", "hour");
    match survey.pve.model().read_list(history, &["time"]).await {
        // The very newest can still be empty.
        Ok(samples) => {
            Ok(samples.into_iter().rfind(|sample| sample.get("cpu").is_some()).unwrap_or_default())
        }
        Err(error) if error.is(Cause::NoSamples) => Ok(Value::Null),
        Err(error) => Err(error),
    }
}

/// The reply's own date is the measure, so the time that the request spent in a queue does not count.
async fn clock_offset(survey: &Survey<'_>, node: String) -> Result<i64> {
    let answer = survey.pve.answer::<Value>(api!["nodes", node, "time"]).await?;
    let dated = answer.date.and_then(|date| date.duration_since(UNIX_EPOCH).ok());
    match answer.data.integer("time").zip(dated) {
        Some((time, date)) => Ok(time.saturating_sub(date.as_secs() as i64)),
        None => Err(Error::blocked("The node's reply does not tell its time.")),
    }
}

async fn kernels_of(pve: &Reader, node: String) -> Result<Vec<String>> {
    let packages = pve.model().read_list(api!["nodes", node, "apt", "versions"], &[]).await?;
    let release = |package: &Value| {
        let name = package.text("Package");
        let release = name.strip_prefix("proxmox-kernel-").or(name.strip_prefix("pve-kernel-"))?;
        let release = release.trim_end_matches("-signed");
        (release.ends_with("-pve") && package["CurrentState"] == "Installed").then(|| release.to_owned())
    };
    Ok(packages.iter().filter_map(release).collect())
}

async fn certificates_of(pve: &Reader, node: String) -> Result<Certificates> {
    let rows = pve.model().read_list(api!["nodes", node, "certificates", "info"], &[]).await?;
    let mut has_acme = false;
    if rows.iter().any(|row| row["filename"] == "pveproxy-ssl.pem") {
        // It decides only whether a fix is offered, so a failure is no gap.
        let config = pve.model().read_object(api!["nodes", node, "config"]).await.unwrap_or_default();
        has_acme = config.text("acme").contains("domains=")
            || config.as_object().is_some_and(|keys| keys.keys().any(|key| key.starts_with("acmedomain")));
    }
    Ok(Certificates { rows, has_acme })
}

async fn network(survey: &Survey<'_>) -> (ByNode<Interfaces>, ByNode<BTreeSet<String>>) {
    if !survey.rights.sees_bridges() {
        for need in [Need::Interfaces, Need::Bridges] {
            survey.missed(need, "the bridges", survey.rights.lack("/sdn", "SDN.Audit"));
        }
        return Default::default();
    }
    let pve = survey.pve;
    tokio::join!(
        survey.on_nodes(Need::Interfaces, |node| interfaces_of(pve, node)),
        survey.on_nodes(Need::Bridges, |node| bridges_of(pve, node)),
    )
}

async fn interfaces_of(pve: &Reader, node: String) -> Result<Interfaces> {
    let answer = pve.answer::<Vec<Value>>(api!["nodes", node, "network"]).await?;
    Ok(Interfaces { rows: answer.data, has_staged_change: answer.changes.is_some() })
}

async fn bridges_of(pve: &Reader, node: String) -> Result<BTreeSet<String>> {
    let rows = pve.model().read_list(api!["nodes", node, "network"].with("type", "any_bridge"), &[]).await?;
    Ok(rows.iter().map(|row| row.text("iface").to_owned()).collect())
}

async fn disks(survey: &Survey<'_>) -> ByNode<Vec<Value>> {
    let mut disks = survey.lists(Need::Disks, &["disks", "list"]).await;
    let mut reads = Vec::new();
    if survey.may_audit_cluster(Need::Smart) {
        for (node, rows) in &mut disks {
            for disk in rows {
                // A disk that fails, or that gives no status, is reported as such.
                if matches!(disk.text("health"), "PASSED" | "OK") {
                    reads.push(add_smart(survey, node, disk));
                }
            }
        }
    }
    join_all(reads).await;
    disks
}

async fn add_smart(survey: &Survey<'_>, node: &str, disk: &mut Value) {
    let path = disk.text("devpath").to_owned();
    let read =
        survey.pve.model().read_object(api!["nodes", node, "disks", "smart"].with("disk", path.as_str()));
    disk["smart"] = survey.read(Need::Smart, &format!("{path} on {node}"), read).await.unwrap_or_default();
}

async fn pools(survey: &Survey<'_>) -> (ByNode<Vec<Value>>, ByNode<Vec<Value>>) {
    if !survey.may_audit_cluster(Need::Pools) {
        return Default::default();
    }
    tokio::join!(
        survey.on_nodes(Need::Pools, |node| zfs_pools_of(survey, node)),
        survey.on_nodes(Need::Pools, |node| thin_pools_of(survey, node)),
    )
}

/// Every node is asked, as its root file system can be on a pool that no storage names.
async fn zfs_pools_of(survey: &Survey<'_>, node: String) -> Result<Vec<Value>> {
    let model = survey.pve.model();
    let mut pools = match model.read_list(api!["nodes", node, "disks", "zfs"], &["name"]).await {
        Err(error) if error.is(Cause::ZfsAbsent) => Vec::new(),
        pools => pools?,
    };
    for pool in &mut pools {
        let name = pool.text("name").to_owned();
        let read = model.read_object(api!["nodes", node, "disks", "zfs", name]);
        pool["details"] =
            survey.read(Need::Pools, &format!("pool {name} on {node}"), read).await.unwrap_or_default();
    }
    Ok(pools)
}

async fn thin_pools_of(survey: &Survey<'_>, node: String) -> Result<Vec<Value>> {
    if !survey.storages.iter().any(|row| row["node"] == node && row["plugintype"] == "lvmthin") {
        return Ok(Vec::new());
    }
    survey.pve.model().read_list(api!["nodes", node, "disks", "lvmthin"], &["vg", "lv"]).await
}
