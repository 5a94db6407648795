//! The cluster as a whole.

pub(super) mod preview;

use super::common::{prelude::*, warn_of_hidden};

/// The Proxmox version, and each node's state and load. For problems, prefer proxmox_health.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Status {}

impl Query for Status {
    const NAME: &str = "proxmox_status";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (version, nodes) = tokio::try_join!(pve.get(api!["version"]), pve.nodes())?;
        for node in nodes.iter().filter(|node| node.row["status"] != "online") {
            let state = if node.online { "has stopped reporting its state" } else { "is offline" };
            pve.warn(format!("Node {} {state}.", node.name));
        }
        let nodes: Vec<_> = nodes.into_iter().map(|node| node.row).collect();
        Ok(json!({ "version": version["version"], "release": version["release"], "nodes": nodes }))
    }
}

/// Cluster membership: each node's address and state, and whether there is quorum.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ClusterStatus {}

impl Query for ClusterStatus {
    const NAME: &str = "proxmox_cluster_status";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let rows = pve.rows(api!["cluster", "status"], &["name"]).await?;
        let (nodes, clusters): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row["type"] == "node");
        for node in nodes.iter().filter(|node| !node.flag("online")) {
            pve.warn(format!("Node {} is offline.", node.text("name")));
        }
        // A standalone node has no row for a cluster.
        let quorate = clusters.iter().all(|cluster| cluster.flag("quorate"));
        if !quorate {
            pve.warn(
                "The cluster has no quorum: no guest can start and no config can change until it returns.",
            );
        }
        Ok(merged(listing("nodes", nodes), json!({ "cluster": clusters.first(), "quorate": quorate })))
    }
}

/// The cluster's log of logins and tasks, newest first.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ClusterLog {
    #[serde(default = "default_limit")]
    #[schemars(range(min = 1, max = 1000))]
    max: u32,
}

fn default_limit() -> u32 {
    50
}

impl Query for ClusterLog {
    const NAME: &str = "proxmox_cluster_log";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = r#"{"max": 10}"#;
    const LISTS: &[&str] = &["entries"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let log = pve.rows(api!["cluster", "log"].with("max", self.max), &["time", "node", "uid"]);
        let (entries, remedy) = tokio::join!(log, pve.missing_privilege("/", "Sys.Syslog"));
        warn_of_hidden(pve, "Other users' entries", remedy);
        Ok(listing("entries", entries?.into_iter().rev().collect()))
    }
}

/// Datacenter-wide options, such as migration, HA and tag settings.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetClusterOptions {}

impl Query for GetClusterOptions {
    const NAME: &str = "proxmox_get_cluster_options";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (options, remedy) =
            tokio::join!(pve.get(api!["cluster", "options"]), pve.missing_privilege("/", "Sys.Audit"));
        warn_of_hidden(pve, "Most options", remedy);
        Ok(json!({ "options": options? }))
    }
}

/// Lists the InfluxDB, Graphite and other servers that get the cluster's metrics.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListMetricServers {}

impl Query for ListMetricServers {
    const NAME: &str = "proxmox_list_metric_servers";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["servers"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        Ok(listing("servers", pve.rows(api!["cluster", "metrics", "server"], &["id"]).await?))
    }
}
