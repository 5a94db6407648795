//! HA's maintenance mode of a node.

use std::time::Duration;

use futures::FutureExt;

use crate::{
    engine::{NodeJob, Target},
    error::Kind,
    pve::{ha, split_list},
    tools::common::{counted, prelude::*},
};

/// Sets HA's maintenance mode of a node: HA moves its running guests away, and back when the mode ends. For other
/// guests use proxmox_bulk_action `migrate`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct NodeMaintenance {
    node: NodeName,
    enable: bool,
    /// Until the guests have left or returned.
    #[serde(default)]
    wait: bool,
    /// Seconds, default 600.
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: Option<u64>,
}

impl Change for NodeMaintenance {
    const NAME: &str = "proxmox_node_maintenance";
    const TOOLSET: Toolset = Toolset::Host;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"node": "pve2", "enable": true}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let node = &self.node;
        let (obstacle, manager) = tokio::try_join!(super::obstacle_on(pve, node), manager_status(pve))?;
        let mut movers = self.guests(&manager, |service| self.is_due(service));
        if !self.enable {
            movers.extend(drawn_by_priority(pve, node, &manager).await?);
            movers.sort();
            movers.dedup();
        }
        let (verb, direction) = if self.enable { ("Begin", "away") } else { ("End", "back") };
        let words = format!(
            "{verb} maintenance of node {node}, so that HA moves {} {direction}",
            counted(movers.len(), "guest")
        );
        let step = pve.step_on_node(node, NodeJob::Maintenance { enable: self.enable }, words).await;
        let mut step = step.touching(movers.iter().copied().map(Target::Guest));
        if !movers.is_empty() {
            step = step.requires_tool("proxmox_migrate_resource");
        }
        Ok(Plan::with_async_reply([step], move |pve, _| self.reply(pve, movers).boxed()).blocked_by(obstacle))
    }
}

impl NodeMaintenance {
    /// Whether the manager has yet to move this resource because of the mode.
    fn is_due(&self, service: &Value) -> bool {
        let (is_here, state) = (service["node"] == *self.node, service.text("state"));
        let should_run = state == "started" || (ha::is_busy(state) && state != "request_stop");
        should_run
            && if self.enable { is_here } else { !is_here && service["maintenance_node"] == *self.node }
    }

    fn guests(&self, manager: &Value, is_wanted: impl Fn(&Value) -> bool) -> Vec<Vmid> {
        let services = manager["service_status"].as_object().into_iter().flatten();
        let mut vmids: Vec<_> = services
            .filter(|(_, service)| is_wanted(service))
            .filter_map(|(sid, _)| ha::vmid_of(sid))
            .collect();
        vmids.sort();
        vmids
    }

    async fn reply(self, pve: &Reader, movers: Vec<Vmid>) -> Result<Value> {
        let mut reply = json!({ "node": self.node, "maintenance": self.enable, "guests": movers });
        if !self.wait {
            reply["note"] = "HA acts on this in its own time; proxmox_ha_status shows how far it is.".into();
            return Ok(reply);
        }
        let among_movers = |mut vmids: Vec<Vmid>| {
            vmids.retain(|vmid| movers.contains(vmid));
            vmids
        };
        let pending = |manager: &Value| {
            among_movers(
                self.guests(manager, |service| self.is_due(service) || ha::is_busy(service.text("state"))),
            )
        };
        let is_settled = |manager: &Value| {
            (manager["node_status"][&*self.node] == "maintenance") == self.enable
                && pending(manager).is_empty()
        };
        let limit = Duration::from_secs(self.wait_timeout.unwrap_or(600));
        let progress = format!("Waiting for HA to move the guests of {}", self.node);
        let last = pve.poll(limit, progress, || manager_status(pve), is_settled).await;
        let is_done = last.as_ref().is_some_and(is_settled);
        let manager = last.unwrap_or_default();
        let failed = among_movers(self.guests(&manager, |service| service["state"] == "error"));
        if !failed.is_empty() {
            let message = format!(
                "The mode is set, but HA has given up on guests {}. proxmox_health says why.",
                json!(failed)
            );
            return Err(Error::new(Kind::TaskFailed, message));
        }
        reply["done"] = is_done.into();
        if !is_done {
            reply["pending"] = json!(pending(&manager));
            reply["note"] =
                "The wait ended first. HA goes on, unless its rules leave a guest no other node; see \
                             proxmox_ha_status."
                    .into();
        }
        Ok(reply)
    }
}

async fn manager_status(pve: &Reader) -> Result<Value> {
    let status = pve.get(api!["cluster", "ha", "status", "manager_status"]).await?;
    // Protection rests on this list of resources, so an odd reply must not pass for an empty one.
    let manager = status.get("manager_status").filter(|manager| manager.is_object()).cloned();
    manager.ok_or_else(|| Error::new(Kind::BadReply, "Proxmox did not answer with the HA manager's status."))
}

/// The guests whose rule or group prefers `node` to the one that they are on.
async fn drawn_by_priority(pve: &Reader, node: &str, manager: &Value) -> Result<Vec<Vmid>> {
    let list = |what: &str| pve.rows(api!["cluster", "ha", what], &[]);
    let mut preferences = Vec::new();
    if pve.is_before_pve_9().await? {
        let (resources, groups) = tokio::try_join!(list("resources"), list("groups"))?;
        for resource in &resources {
            let group = groups.iter().find(|group| group["group"] == resource["group"]);
            preferences
                .extend(group.map(|group| json!({ "resources": resource["sid"], "nodes": group["nodes"] })));
        }
    } else {
        preferences = list("rules").await?;
    }
    let drawn = preferences.iter().flat_map(|preference| {
        let priority = |name: &str| {
            let mut items =
                split_list(preference.text("nodes")).map(|item| item.split_once(':').unwrap_or((item, "0")));
            items.find(|(listed, _)| *listed == name).and_then(|(_, priority)| priority.parse::<i64>().ok())
        };
        split_list(preference.text("resources")).filter(move |sid| {
            let service = &manager["service_status"][sid];
            service["state"] == "started" && priority(node) > priority(service.text("node"))
        })
    });
    Ok(drawn.filter_map(ha::vmid_of).collect())
}
