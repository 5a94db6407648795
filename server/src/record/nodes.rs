//! Nodes, and their recent tasks.

use serde_json::{Value, json};

use super::{
    sections::{by_id, firewall, keyed, moment, settings},
    source::{CLUSTER, Part, Source, each},
};
use crate::{
    engine::{Node, api},
    pve::Row,
};

const TASKS_OF_A_NODE: usize = 200;
const LINES_OF_A_LOG: usize = 5000;

/// `member` is the node's row in `/cluster/status`.
pub(super) async fn node(
    source: &Source<'_>,
    Node { name, online, row }: &Node,
    member: Option<&Value>,
) -> Value {
    let mut node = json!({
        "ip": member.map(|member| &member["ip"]), "maxcpu": row.integer("maxcpu"), "cpu": row.number("cpu"),
        "maxmem": row.integer("maxmem"), "mem": row.integer("mem"), "maxdisk": row.integer("maxdisk"),
        "disk": row.integer("disk"), "booted": row.integer("uptime").map(|uptime| source.now - uptime),
    });
    if !online {
        source.note(Part("disks, services, volumes and task logs", name), "the node is offline");
        node["status"] = "offline".into();
        // Failing HA's word, a guess: a node's last report is believed for five minutes.
        let expired = row["maxcpu"].is_null().then_some(source.now - 3600);
        node["offline_since"] = json!(last_seen_by_ha(source, name).await.or(expired));
        return node;
    }
    let at = |below: &[&str]| below.iter().fold(api!["nodes", name], |path, segment| path.join(segment));
    let bridges =
        source.rows(Part("the bridges", name), at(&["network"]).with("type", "any_local_bridge")).await;
    let mut bridges: Vec<_> = bridges.iter().map(|bridge| bridge.text("iface")).collect();
    bridges.sort_unstable();
    node["bridges"] = json!(Some(bridges).filter(|bridges| !bridges.is_empty()));

    let services = source.rows(Part("the services", name), at(&["services"])).await;
    let down = services.iter().filter(|row| row["state"] != "running" && row["unit-state"] != "not-found");
    node["services"] = keyed(down, "name", |service| service.text("state").into());
    let disks = source.rows(Part("the disks", name), at(&["disks", "list"])).await;
    node["disks"] = by_id(&disks, "devpath osdid-list");
    let pools = source.rows(Part("the ZFS pools", name), at(&["disks", "zfs"])).await;
    node["zfs_pools"] = keyed(&pools, "name", |pool| json!({ "health": pool["health"] }));
    node["config"] = settings(&source.get(Part("the settings", name), at(&["config"])).await, "");
    node["updates"] = by_id(&source.rows(Part("the updates", name), at(&["apt", "update"])).await, "Package");
    let certificates = source.rows(Part("the certificates", name), at(&["certificates", "info"])).await;
    node["certificates"] = keyed(&certificates, "filename", |file| file.integer("notafter").into());
    let subscription = source.get(Part("the subscription", name), at(&["subscription"])).await;
    node["subscription"] = settings(&subscription, "key signature serverid");
    node["firewall"] = firewall(source, name, at(&[])).await;
    node
}

async fn last_seen_by_ha(source: &Source<'_>, node: &str) -> Option<i64> {
    let entries = source.try_get(api!["cluster", "ha", "status", "current"]).await.ok()?;
    moment(
        entries.as_array()?.iter().find(|entry| entry["type"] == "lrm" && entry["node"] == node)?,
        "timestamp",
    )
}

/// Whose logs are copied. Each takes a request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TaskLogs {
    All,
    /// Health reads these to tell which guest a task failed for.
    OfFailures,
}

async fn newest_tasks(source: &Source<'_>, node: &Node, logs: TaskLogs) -> Vec<Value> {
    let newest = api!["nodes", node.name, "tasks"].with("source", "all").with("limit", TASKS_OF_A_NODE);
    let rows = source.rows(Part("the tasks", &node.name), newest).await;
    if rows.len() >= TASKS_OF_A_NODE && logs == TaskLogs::All {
        let why = format!("a recording keeps the newest {TASKS_OF_A_NODE}");
        source.note(Part("older tasks", &node.name), &why);
    }
    let (wanted, mut others): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| logs == TaskLogs::All || row["status"] != "OK");
    let mut reads = Vec::new();
    for row in wanted {
        reads.push(with_log(source, row));
    }
    others.extend(each(reads).await);
    others
}

pub(super) async fn tasks(source: &Source<'_>, nodes: &[Node], logs: TaskLogs) -> Value {
    let mut reads = Vec::new();
    for node in nodes.iter().filter(|node| node.online) {
        reads.push(newest_tasks(source, node, logs));
    }
    let tasks = each(reads).await.concat();
    // An offline node cannot be asked, but the other nodes still know its last tasks.
    let mut known = source.rows(Part("the tasks", CLUSTER), api!["cluster", "tasks"]).await;
    known.retain(|task| nodes.iter().any(|node| !node.online && *node.name == *task.text("node")));
    keyed(tasks.iter().chain(&known), "upid", |task| {
        let exit = task["status"].as_str().filter(|status| !status.eq_ignore_ascii_case("running"));
        json!({ "exitstatus": exit, "endtime": moment(task, "endtime"), "log": task["log"] })
    })
}

/// Only the end of a long log is kept, since the end says how the task went.
async fn with_log(source: &Source<'_>, mut task: Value) -> Value {
    let upid = task.text("upid").to_owned();
    let log = api!["nodes", task.text("node"), "tasks", upid, "log"];
    let lines = source.rows(Part("the log", &upid), log.with("limit", 0)).await;
    let skipped = lines.len().saturating_sub(LINES_OF_A_LOG);
    if skipped > 0 {
        let why = format!("a recording keeps the last {LINES_OF_A_LOG} lines");
        source.note(Part("the start of the log", &upid), &why);
    }
    task["log"] = lines.iter().skip(skipped).map(|line| line.text("t")).collect();
    task
}
