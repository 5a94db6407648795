//! What Ceph keeps on which node, and what it can spare.

use std::collections::BTreeSet;

use crate::{
    engine::{Hazard, Risk},
    error::{Cause, Kind},
    tools::common::{counted, joined, prelude::*},
};

pub(super) struct Ceph {
    monitors: Vec<Daemon>,
    /// Those that are `in`, and so hold data.
    osds: Vec<Daemon>,
    /// Some data has fewer copies than it should.
    is_degraded: bool,
}

struct Daemon {
    id: String,
    host: String,
    is_up: bool,
}

impl Ceph {
    /// `None` if the node does not run Ceph.
    pub(super) async fn read(pve: &Reader, node: &NodeName) -> Result<Option<Self>> {
        let model = pve.model();
        let status = match model.read_object(api!["nodes", node, "ceph", "status"]).await {
            Err(error) if error.is(Cause::CephAbsent) => return Ok(None),
            status => status?,
        };
        let (monitors, tree) = tokio::try_join!(
            model.read_list(api!["nodes", node, "ceph", "mon"], &["name"]),
            model.read_object(api!["nodes", node, "ceph", "osd"])
        )?;
        let monitor = |row: &Value| Daemon {
            id: row.text("name").to_owned(),
            host: row["host"].as_str().unwrap_or(row.text("name")).to_owned(),
            is_up: row.flag("quorum"),
        };
        let mut osds = Vec::new();
        let mut branches = vec![&tree["root"]];
        while let Some(branch) = branches.pop() {
            branches.extend(branch["children"].as_array().into_iter().flatten().rev());
            if branch["type"] == "osd" && branch.flag("in") {
                let id = branch.integer("id").unwrap_or_default().to_string();
                osds.push(Daemon {
                    id,
                    host: branch.text("host").to_owned(),
                    is_up: branch["status"] == "up",
                });
            }
        }
        let checks = &status["health"]["checks"];
        let is_degraded = ["PG_DEGRADED", "PG_AVAILABILITY"].iter().any(|name| checks.get(name).is_some());
        Ok(Some(Self { monitors: monitors.iter().map(monitor).collect(), osds, is_degraded }))
    }

    fn monitors_left(&self, lost: &[NodeName]) -> usize {
        self.monitors.iter().filter(|monitor| monitor.is_up && !monitor.is_on(lost)).count()
    }

    fn has_monitor_quorum(&self, lost: &[NodeName]) -> bool {
        self.monitors_left(lost) * 2 > self.monitors.len()
    }

    /// What the loss of these nodes does, for pools that keep each copy on another host, as they do by default.
    pub(super) fn without(&self, lost: &[NodeName], pools: &[Value]) -> Value {
        let is_gone = |osd: &&Daemon| !osd.is_up || osd.is_on(lost);
        let hosts_hit: BTreeSet<_> = self.osds.iter().filter(is_gone).map(|osd| &osd.host).collect();
        let can_stall = |pool: &&Value| {
            let spare = pool.integer("size").unwrap_or(3) - pool.integer("min_size").unwrap_or(2);
            hosts_hit.len() as i64 > spare
        };
        let stalled: Vec<_> = pools.iter().filter(can_stall).map(|pool| pool.text("pool_name")).collect();
        json!({
            "available": self.has_monitor_quorum(lost) && stalled.is_empty(),
            "monitors_left": self.monitors_left(lost),
            "monitors": self.monitors.len(),
            "osds_left": self.osds.len() - self.osds.iter().filter(is_gone).count(),
            "osds": self.osds.len(),
            "pools_below_min_size": stalled,
        })
    }
}

impl Daemon {
    fn is_on(&self, nodes: &[NodeName]) -> bool {
        nodes.iter().any(|node| **node == *self.host)
    }
}

/// Ceph's silence is a hazard too, since it stops answering when it is in trouble.
pub(super) async fn of_stopping(pve: &Reader, node: &NodeName) -> Result<Vec<Hazard>> {
    match judge_stopping(pve, node).await {
        Err(error) if error.kind != Kind::Http(403) => {
            let reason =
                format!("Ceph does not answer, so it is not known whether it can spare {node}: {error}");
            Ok(vec![Risk::CephNotAnswering.because(format!("{}.", reason.trim_end_matches('.')))])
        }
        judged => judged,
    }
}

async fn judge_stopping(pve: &Reader, node: &NodeName) -> Result<Vec<Hazard>> {
    const HANG: &str = "The disks of guests on ALL nodes may hang.";
    let Some(ceph) = Ceph::read(pve, node).await? else { return Ok(Vec::new()) };
    let lost = std::slice::from_ref(node);
    let is_stopped = |daemon: &&Daemon| daemon.is_up && daemon.is_on(lost);
    let monitors: Vec<&Daemon> = ceph.monitors.iter().filter(is_stopped).collect();
    let osds: Vec<&Daemon> = ceph.osds.iter().filter(is_stopped).collect();
    let mut found = Vec::new();
    if !monitors.is_empty() {
        let objection = if ceph.has_monitor_quorum(lost) {
            objection_to_stopping(pve, node, "mon", &monitors).await?
        } else {
            let down: Vec<_> =
                ceph.monitors.iter().filter(|other| !other.is_up).map(|other| &other.id).collect();
            let down =
                if down.is_empty() { String::new() } else { format!(" (down: {})", joined(down, ", ")) };
            Some(format!("only {} of {} would be left{down}", ceph.monitors_left(lost), ceph.monitors.len()))
        };
        let reason = |why| format!("Ceph cannot spare the monitor on {node}: {why}. {HANG}");
        found.extend(objection.map(|why| Risk::CephMonitorDown.because(reason(why))));
    }
    if !osds.is_empty() {
        // Ceph judges one OSD at a time, and so cannot tell that all of a node's OSDs together are too many.
        let is_short = ceph.is_degraded || ceph.osds.iter().any(|osd| !osd.is_up && !osd.is_on(lost));
        let objection = match objection_to_stopping(pve, node, "osd", &osds).await? {
            None if is_short => Some("it is short of copies already".to_owned()),
            objection => objection,
        };
        let held = counted(osds.len(), "OSD");
        match objection {
            Some(why) => found.push(
                Risk::OsdDown.because(format!("Ceph cannot spare the {held} on {node}: {why}. {HANG}")),
            ),
            None => pve.warn(format!("Node {node} holds {held}: Ceph has less redundancy until it is back.")),
        }
    }
    Ok(found)
}

/// Ceph's own words, if it does not think it safe to stop one of these daemons.
async fn objection_to_stopping(
    pve: &Reader,
    node: &NodeName,
    service: &str,
    daemons: &[&Daemon],
) -> Result<Option<String>> {
    for daemon in daemons {
        let question =
            api!["nodes", node, "ceph", "cmd-safety"].with("service", service).with("id", &daemon.id);
        let answer = pve.model().read_object(question.with("action", "stop")).await?;
        if !answer.flag("safe") {
            let words = answer["status"].as_str().unwrap_or("it says that this is not safe");
            return Ok(Some(words.trim_end_matches(['.', '\n']).to_owned()));
        }
    }
    Ok(None)
}
