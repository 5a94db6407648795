//! Rebooting a node, or shutting it down.

use std::time::{Duration, SystemTime};

use futures::FutureExt;

use crate::{
    engine::Target,
    error::Kind,
    tools::{
        common::{counted, joined, prelude::*, require_node, warn_of_hidden},
        foresight,
    },
};

/// A boot time is the clock less the uptime, each in whole seconds and not read at one instant.
const BOOT_TIME_ERROR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum PowerCommand {
    Reboot,
    Shutdown,
}

/// Reboots or shuts down a whole node, stopping its guests. No tool can switch it back on.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct NodePower {
    node: NodeName,
    command: PowerCommand,
    /// For a reboot: until the node is back and quorate.
    #[serde(default)]
    wait: bool,
    /// Seconds, default 900.
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: Option<u64>,
}

impl Change for NodePower {
    const NAME: &str = "proxmox_node_power";
    const TOOLSET: Toolset = Toolset::Nodes;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"node": "pve3", "command": "reboot"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let node = self.node;
        // A run and a rehearsal set `wait` on every call, so it is no mistake beside a shutdown.
        let waits = self.wait && !matches!(self.command, PowerCommand::Shutdown);
        if self.wait && !waits {
            pve.warn("A node's shutdown is not awaited. proxmox_status shows when the node is offline.");
        }
        let (nodes, guests, hidden) =
            tokio::try_join!(pve.nodes(), pve.model().guests(), pve.model().hidden_guests())?;
        let hidden = hidden.reason();
        require_node(&nodes, "node", &node)?;
        let active = guests.iter().filter(|row| row.guest.node == node && row.status != "stopped");
        let active: Vec<_> = active.map(|row| row.vmid()).collect();
        let verb = match self.command {
            PowerCommand::Reboot => "Reboot",
            PowerCommand::Shutdown => "Shut down",
        };
        let mut words = format!("{verb} node {node}, which stops {}", counted(active.len(), "running guest"));
        if hidden.is_some() {
            words.push_str(" and any that this token cannot see");
        }
        if !active.is_empty() {
            let advice = if nodes.len() > 1 { " proxmox_bulk_action `migrate` moves them away." } else { "" };
            pve.warn(format!("Guests {} run on {node}.{advice}", joined(&active, ", ")));
        }
        warn_of_hidden(pve, "Its guests", hidden);
        let members = pve.rows(api!["cluster", "status"], &[]).await.unwrap_or_default();
        if members.iter().any(|row| row["name"] == *node && row.flag("local")) && !pve.has_fallbacks() {
            pve.warn(format!(
                "This server reaches Proxmox through {node}, so no tool works while it is down."
            ));
        }
        let mut touched = vec![Target::GuestsOn(node.clone())];

        let is_online = nodes.iter().any(|known| known.online && known.name == node);
        if foresight::loss_of_quorum(pve, &node).await?.is_some() {
            words.push_str(" and leaves the cluster without quorum; nodes that run HA guests then reset");
            let fenced = guests.iter().filter(|row| crate::pve::ha::is_managed(&row.hastate));
            touched.extend(fenced.map(|row| row.guest.node.clone()).map(Target::GuestsOn));
        }
        let booted = if waits && is_online { Some(boot_time(pve, &node).await?) } else { None };
        let offline = (!is_online).then(|| format!("Node {node} is offline."));
        let endpoint = api!["nodes", node, "status"].with("command", word(self.command));
        let mut reply =
            json!({ "node": node, "command": self.command, "issued": true, "running_guests": active });
        let limit = Duration::from_secs(self.wait_timeout.unwrap_or(900));
        let plan = Plan::with_async_reply([Step::post(endpoint, words).touching(touched)], move |pve, _| {
            async move {
                let Some(booted) = booted else { return Ok(reply) };
                let progress = format!("Waiting for node {node} to come back");
                let is_done = pve.poll(limit, progress, || is_back(pve, &node, booted), |is_back| *is_back).await == Some(true);
                reply["done"] = is_done.into();
                if !is_done {
                    reply["note"] = "The wait ended before the node was back. Do not repeat the call: watch proxmox_status.".into();
                }
                Ok(reply)
            }
            .boxed()
        });
        Ok(plan.likely_failure(offline))
    }
}

pub(crate) async fn boot_time(pve: &Reader, node: &NodeName) -> Result<SystemTime> {
    let status = pve.answer::<Value>(api!["nodes", node, "status"]).await?;
    let uptime =
        status.data.integer("uptime").and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs);
    let booted = uptime.and_then(|uptime| status.date.unwrap_or_else(SystemTime::now).checked_sub(uptime));
    booted.ok_or_else(|| Error::new(Kind::BadReply, format!("The status of node {node} has no uptime.")))
}

/// A later boot time shows that the node has been down, even if no poll happened while it was.
pub(crate) async fn is_back(pve: &Reader, node: &NodeName, booted_before: SystemTime) -> Result<bool> {
    let members = pve.rows(api!["cluster", "status"], &[]).await?;
    Ok(super::is_quorate(&members)
        && super::is_member(&members, node)
        && boot_time(pve, node)
            .await?
            .duration_since(booted_before)
            .is_ok_and(|later| later > BOOT_TIME_ERROR))
}
