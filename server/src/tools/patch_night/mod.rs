//! Upgrading one node, or several in turn.

mod checks;
mod health;
mod report;
mod turn;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use itertools::Itertools;

use super::{
    common::{List, counted, joined, prelude::*, require_node},
    health::Health,
    host::obstacle_on,
};
use crate::{
    engine::{NodeJob, Output},
    pve::{ha, split_list},
};
use health::Condition;

/// Upgrades all packages of a node, keeping its config files. Refuses a new major release. With `node` it does not
/// reboot, and runs detached: calling again reports on the same run.
#[derive(Deserialize, JsonSchema)]
pub(super) struct UpgradeNode {
    node: Option<NodeName>,
    /// Instead, a whole patch night. Checks all these nodes first. Then each one that needs it is drained, upgraded,
    /// rebooted if due, and given its guests back. Stops when health gets worse.
    nodes: Option<Vec<List<NodeName>>>,
    /// With `nodes`. False only upgrades, and moves no guest. Default true.
    reboot: Option<bool>,
    /// With `nodes`: guests that cannot move go down with their node, and are started again.
    #[serde(default)]
    stop_guests: bool,
    /// Seconds for each wait: default 120, or 3600 with `nodes`.
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: Option<u64>,
    /// The engine's own argument, which it has checked. A reboot is judged once more when its time has come.
    #[schemars(skip)]
    despite: Option<Vec<String>>,
}

/// What holds for every node of a patch night.
struct Night {
    reboots: bool,
    stops_guests: bool,
    has_other_nodes: bool,
    /// Without a guest under HA, no manager runs that could take a node into maintenance.
    uses_maintenance: bool,
    limit: Duration,
    accepted_risks: Vec<String>,
    health_at_start: Condition,
}

impl Change for UpgradeNode {
    const NAME: &str = "proxmox_upgrade_node";
    const TOOLSET: Toolset = Toolset::Host;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"node": "pve1"}"#;
    const LOGGED_RESULT: &[&str] = &["started", "done", "packages", "nodes"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let nodes: Vec<NodeName> =
            self.nodes.iter().flatten().flat_map(|names| names.to_vec()).unique().collect();
        match (&self.node, nodes.is_empty()) {
            (None, false) => Box::pin(self.plan_night(pve, nodes)).await,
            (Some(_), true) if self.reboot == Some(true) || self.stop_guests => Err(Error::input(
                "`reboot` and `stop_guests` are only for `nodes`, which may hold a single node.",
            )),
            (Some(node), true) => self.plan_one(pve, node.clone()).await,
            _ => Err(Error::input("Give either `node` or `nodes` (not empty).")),
        }
    }
}

impl UpgradeNode {
    async fn plan_one(&self, pve: &Reader, node: NodeName) -> Result<Plan> {
        let wait = Duration::from_secs(self.wait_timeout.unwrap_or(120));
        let (obstacle, guests) = tokio::try_join!(obstacle_on(pve, &node), pve.model().guests())?;
        let running = guests.iter().filter(|row| row.guest.node == node && row.status != "stopped").count();
        if running > 0 {
            pve.warn(format!("Node {node} has {}.", counted(running, "running guest")));
        }
        let step = upgrade(pve, &node, wait).await;
        let reply = move |outputs: Vec<Output>| {
            Ok(outputs.into_iter().fold(json!({ "node": node }), |reply, output| merged(reply, output.data)))
        };
        Ok(Plan::replying([step], reply).blocked_by(obstacle))
    }

    /// The plan's first step surveys all nodes, and each later one is a node's turn.
    async fn plan_night(&self, pve: &Reader, names: Vec<NodeName>) -> Result<Plan> {
        pve.check_chosen(Health::NAME)
            .map_err(|error| error.adding("A patch night watches the cluster's health."))?;
        let (nodes, guests) = tokio::try_join!(pve.nodes(), pve.model().guests())?;
        names.iter().try_for_each(|name| require_node(&nodes, "nodes", name))?;
        let offline: Vec<_> = nodes.iter().filter(|node| !node.online).map(|node| &node.name).collect();
        if !offline.is_empty() {
            let offline = joined(offline, ", ");
            return Err(Error::blocked(format!(
                "A patch night needs every node online, and {offline} is not."
            )));
        }
        let accepted_risks =
            self.despite.iter().flatten().flat_map(|ids| split_list(ids)).map(str::to_lowercase).collect();
        let night = Arc::new(Night {
            reboots: self.reboot.unwrap_or(true),
            stops_guests: self.stop_guests,
            has_other_nodes: nodes.len() > 1,
            uses_maintenance: nodes.len() > 1 && guests.iter().any(|row| ha::is_managed(&row.hastate)),
            limit: Duration::from_secs(self.wait_timeout.unwrap_or(3600)),
            accepted_risks,
            health_at_start: Condition::read(pve).await?,
        });
        let mut blockers = Vec::new();
        let mut surveys = Vec::new();
        let mut steps = Vec::new();
        let mut layouts = Vec::new();
        for (index, node) in names.iter().enumerate() {
            blockers.extend(obstacle_on(pve, node).await?);
            let words = format!(
                "Refresh the package lists of node {node}, and see whether it needs an upgrade or a reboot"
            );
            surveys.push(vec![pve.step_on_node(node, NodeJob::Survey, words).await]);
            let turn = turn::plan(pve, &night, node).await?;
            blockers.extend(turn.blockers);
            layouts.push(turn.layout);
            let reboots = night.reboots;
            let group = Step::group(vec![turn.steps], 1, format!("Patch node {node}"));
            steps.push(group.only_if("it needs that, and nothing has failed", move |earlier| {
                report::is_due(earlier, index, reboots)
            }));
        }
        blockers.extend(night.health_at_start.critical());
        steps.insert(
            0,
            Step::group(surveys, names.len(), format!("Check {} first", counted(names.len(), "node"))),
        );
        let plan = Plan::with_async_reply(steps, move |pve, outputs| {
            std::future::ready(report::reply(pve, layouts, outputs)).boxed()
        });
        Ok(plan.blocked_by(blockers))
    }
}

async fn upgrade(pve: &Reader, node: &NodeName, wait: Duration) -> Step {
    let words = format!(
        "Upgrade all packages of node {node}, unless that removes proxmox-ve or is a new major release"
    );
    pve.step_on_node(node, NodeJob::Upgrade { wait }, words).await
}
