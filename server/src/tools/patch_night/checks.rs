//! The steps of a patch night that only read. Each waits for its condition, and stops the night if that does not come.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::FutureExt;

use super::{Night, health::Condition};
use crate::{
    engine::{Act, Drain},
    pve::{locks, operations::Write},
    tools::{
        common::{in_units, joined, prelude::*},
        foresight, host, nodes,
    },
};

/// How long Ceph, replication and the like get to recover from a node's absence.
const TIME_TO_RECOVER: Duration = Duration::from_secs(600);
/// How long guests get to show as running once their task has ended.
const TIME_TO_SHOW: Duration = Duration::from_secs(120);

/// Looks until `problem` finds none. A look may fail meanwhile, as while a node is down.
async fn until_none<F>(pve: &Reader, limit: Duration, problem: impl Fn() -> F) -> Result<Value>
where
    F: Future<Output = Result<Option<String>>>,
{
    let deadline = tokio::time::Instant::now() + limit;
    let mut polls = pve.polls(Duration::from_secs(10)).until(deadline);
    let mut last = String::new();
    while polls.next().await {
        last = match problem().await {
            Ok(None) => return Ok(Value::Null),
            Ok(Some(problem)) => problem,
            Err(error) => format!("The last look failed: {error}"),
        };
        pve.report_progress(format!("Waiting. {last}"));
    }
    Err(Error::blocked(last).adding(format!("That was still so after {} s.", limit.as_secs())))
}

/// By the node's own lists, since the inventory lags.
pub(super) async fn running_on(pve: &Reader, node: &NodeName) -> Result<BTreeSet<Vmid>> {
    let (vms, containers) = tokio::try_join!(
        pve.model().read_list(api!["nodes", node, "qemu"], &[]),
        pve.model().read_list(api!["nodes", node, "lxc"], &[])
    )?;
    Ok(vms.iter().chain(&containers).filter(|row| row["status"] != "stopped").filter_map(Row::vmid).collect())
}

/// The reasons against a reboot that the caller has not accepted. The plan was judged hours ago, before other nodes
/// went down.
async fn hazard_of_reboot(pve: &Reader, night: &Night, node: &NodeName) -> Result<Option<String>> {
    let reboot = Write::resolve("POST", &api!["nodes", node, "status"].with("command", "reboot"));
    let acts = reboot.into_iter().map(|write| Act::Write(Arc::new(write))).collect();
    let mut hazards = foresight::hazards(pve, acts).await;
    hazards.retain(|hazard| !night.accepted_risks.contains(&hazard.risk.to_string()));
    Ok((!hazards.is_empty()).then(|| joined(hazards.iter().map(|hazard| &hazard.reason), " ")))
}

pub(super) fn may_begin(night: &Arc<Night>, node: &NodeName, drain: &Arc<Drain>) -> Step {
    let words =
        format!("Check that the cluster can spare {node}, and that no other call drains it or its targets");
    let held = (night.clone(), node.clone(), drain.clone());
    Step::check(words, move |pve, _| {
        let (night, node, drain) = held.clone();
        async move {
            until_none(pve, night.limit.min(TIME_TO_RECOVER), || hazard_of_reboot(pve, &night, &node))
                .await?;
            pve.begin_drain(&drain).await.map(|()| Value::Null)
        }
        .boxed()
    })
}

pub(super) fn ha_has_settled(night: &Night, node: &NodeName, is_in_maintenance: bool) -> Step {
    let words = format!(
        "Wait until HA has moved its guests {} {node}",
        if is_in_maintenance { "off" } else { "back to" }
    );
    let (limit, node) = (night.limit, node.clone());
    Step::check(words, move |pve, _| {
        let node = node.clone();
        async move { until_none(pve, limit, || host::what_ha_has_left_to_do(pve, &node, is_in_maintenance)).await }
            .boxed()
    })
}

/// HA's guests may have taken the memory that the plan counted on.
pub(super) fn has_memory(target: &NodeName, needed: i64) -> Step {
    let target = target.clone();
    Step::check(format!("Check that {target} still has the memory for the next move"), move |pve, _| {
        let target = target.clone();
        async move {
            let nodes = pve.nodes().await?;
            let row = nodes.iter().find(|node| node.name == target && node.online).map(|node| &node.row);
            match row.and_then(|row| Some(row.integer("maxmem")? - row.integer("mem")?)) {
                Some(free) if free >= needed => Ok(Value::Null),
                _ => Err(Error::blocked(format!(
                    "Node {target} no longer shows {} of free memory.",
                    in_units(needed as f64)
                ))),
            }
        }
        .boxed()
    })
}

/// Proxmox's tasks over many guests end well even when some of the guests have failed.
pub(super) fn guests_run(night: &Night, node: &NodeName, vmids: Vec<Vmid>) -> Step {
    let words = format!("Check that guests {} run on {node}", joined(&vmids, ", "));
    let limit = night.limit.min(TIME_TO_SHOW);
    let held = (node.clone(), vmids);
    Step::check(words, move |pve, _| {
        let (node, vmids) = held.clone();
        async move { until_none(pve, limit, || missing_on(pve, &node, &vmids)).await }.boxed()
    })
}

async fn missing_on(pve: &Reader, node: &NodeName, vmids: &[Vmid]) -> Result<Option<String>> {
    let running = running_on(pve, node).await?;
    let missing = joined(vmids.iter().filter(|vmid| !running.contains(*vmid)), ", ");
    Ok((!missing.is_empty())
        .then(|| format!("Guests {missing} do not run on {node}; proxmox_recent_tasks says why.")))
}

/// Its output is the node's boot time.
pub(super) fn may_reboot(night: &Arc<Night>, node: &NodeName, staying: BTreeSet<Vmid>) -> Step {
    let words =
        format!("Check again that the cluster can spare {node}, and that no further guest runs there");
    let held = (night.clone(), node.clone(), staying);
    Step::check(words, move |pve, _| {
        let (night, node, staying) = held.clone();
        async move {
            until_none(pve, night.limit.min(TIME_TO_RECOVER), || hazard_of_reboot(pve, &night, &node))
                .await?;
            let others = joined(running_on(pve, &node).await?.difference(&staying), ", ");
            if !others.is_empty() {
                return Err(Error::blocked(format!(
                    "Guests {others} run on {node}, so it was not rebooted."
                )));
            }
            Ok(json!(nodes::boot_time(pve, &node).await?))
        }
        .boxed()
    })
}

/// `before_reboot` is the position of [`may_reboot`] among the turn's steps.
pub(super) fn is_back(night: &Night, node: &NodeName, before_reboot: usize) -> Step {
    let words = format!("Wait until {node} is back and quorate");
    let (limit, node) = (night.limit, node.clone());
    Step::check(words, move |pve, earlier| {
        let node = node.clone();
        let booted = earlier.get(before_reboot).and_then(|output| SystemTime::deserialize(&output.data).ok());
        async move {
            let booted =
                booted.ok_or_else(|| Error::blocked(format!("The last boot time of {node} is unknown.")))?;
            until_none(pve, limit, || why_not_back(pve, &node, booted)).await
        }
        .boxed()
    })
}

async fn why_not_back(pve: &Reader, node: &NodeName, booted: SystemTime) -> Result<Option<String>> {
    if !nodes::is_back(pve, node, booted).await? {
        return Ok(Some(format!("Node {node} is not back from its reboot.")));
    }
    let tasks = pve.model().read_list(locks::active_tasks(node), &[]).await?;
    let is_starting = tasks.iter().any(|task| task["type"] == "startall");
    Ok(is_starting.then(|| format!("Node {node} is still starting its guests.")))
}

/// By now the node has its guests back, so its `drain` ends here.
pub(super) fn health_is_no_worse(night: &Arc<Night>, drain: Option<Arc<Drain>>) -> Step {
    let night = night.clone();
    Step::check("Check that the cluster's health is no worse than at the start", move |pve, _| {
        if let Some(drain) = &drain {
            pve.end_drain(drain);
        }
        let night = night.clone();
        async move { until_none(pve, night.limit.min(TIME_TO_RECOVER), || decline(pve, &night)).await }
            .boxed()
    })
}

async fn decline(pve: &Reader, night: &Night) -> Result<Option<String>> {
    Ok(Condition::read(pve).await?.decline_since(&night.health_at_start))
}
