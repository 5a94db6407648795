//! HA's maintenance mode of a node.

use std::time::Duration;

use futures::FutureExt;

use crate::{
    engine::{NodeJob, Target},
    error::Kind,
    pve::ha,
    tools::{
        common::{counted, joined, prelude::*},
        ha::rules::NodePreferences,
    },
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
        let (obstacle, (step, movers)) = tokio::try_join!(
            super::obstacle_on(pve, &self.node),
            maintenance_step(pve, &self.node, self.enable)
        )?;
        Ok(Plan::with_async_reply([step], move |pve, _| self.reply(pve, movers).boxed()).blocked_by(obstacle))
    }
}

/// The step that sets the mode, and the guests that HA is expected to move.
pub(crate) async fn maintenance_step(
    pve: &Reader,
    node: &NodeName,
    enable: bool,
) -> Result<(Step, Vec<Vmid>)> {
    let manager = manager_status(pve).await?;
    let Moves { expected, possible } = moves(pve, node, enable, &manager).await?;
    let (verb, direction) = if enable { ("Begin", "away") } else { ("End", "back") };
    // In a patch night, the guests that will come back have not left yet.
    let guests = if enable || manager["node_status"][&**node] == "maintenance" {
        counted(expected.len(), "guest")
    } else {
        "its guests".to_owned()
    };
    let words = format!("{verb} maintenance of node {node}, so that HA moves {guests} {direction}");
    let step = pve.step_on_node(node, NodeJob::Maintenance { enable }, words).await;
    let mut step = step.touching(possible.iter().copied().map(Target::Guest));
    if !possible.is_empty() {
        step = step.requires_tool("proxmox_migrate_resource");
    }
    Ok((step, expected))
}

/// In words, and `None` once HA has taken up the mode and no guest is left to move.
pub(crate) async fn what_ha_has_left_to_do(
    pve: &Reader,
    node: &NodeName,
    enable: bool,
) -> Result<Option<String>> {
    let manager = manager_status(pve).await?;
    let mode = manager["node_status"].text(node);
    if mode != if enable { "maintenance" } else { "online" } {
        return Ok(Some(format!("HA has node {node} in the state {mode}.")));
    }
    let due = moves(pve, node, enable, &manager).await?.expected;
    let pending =
        guests_in(&manager, |vmid, service| due.contains(&vmid) || ha::is_busy(service.text("state")));
    Ok((!pending.is_empty()).then(|| format!("HA has yet to move guests {}.", joined(&pending, ", "))))
}

impl NodeMaintenance {
    /// Whether the manager is at work on this resource, or has yet to move it because of the mode.
    fn is_pending(&self, service: &Value) -> bool {
        let is_here = service["node"] == *self.node;
        // The manager forgets where a guest came from when it chooses another node for it.
        let is_due =
            if self.enable { is_here } else { !is_here && service["maintenance_node"] == *self.node };
        ha::is_busy(service.text("state")) || (should_run(service) && is_due)
    }

    async fn reply(self, pve: &Reader, movers: Vec<Vmid>) -> Result<Value> {
        let mut reply = json!({ "node": self.node, "maintenance": self.enable, "guests": movers });
        if !self.wait {
            reply["note"] = "HA acts on this in its own time; proxmox_ha_status shows how far it is.".into();
            return Ok(reply);
        }
        let pending = |manager: &Value| {
            guests_in(manager, |vmid, service| movers.contains(&vmid) && self.is_pending(service))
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
        let failed =
            guests_in(&manager, |vmid, service| movers.contains(&vmid) && service["state"] == "error");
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

/// The guests whose entry in the manager's status `is_wanted`, in order.
fn guests_in(manager: &Value, is_wanted: impl Fn(Vmid, &Value) -> bool) -> Vec<Vmid> {
    let services = manager["service_status"].as_object().into_iter().flatten();
    let mut vmids: Vec<_> = services
        .filter_map(|(sid, service)| ha::vmid_of(sid).filter(|vmid| is_wanted(*vmid, service)))
        .collect();
    vmids.sort();
    vmids
}

fn should_run(service: &Value) -> bool {
    let state = service.text("state");
    state == "started" || (ha::is_busy(state) && state != "request_stop")
}

struct Moves {
    /// The guests to wait for.
    expected: Vec<Vmid>,
    /// Those that protection must consider. A guest without failback can still draw others that HA keeps with it.
    possible: Vec<Vmid>,
}

async fn moves(pve: &Reader, node: &NodeName, enable: bool, manager: &Value) -> Result<Moves> {
    if !enable {
        return moves_back(pve, node, manager).await;
    }
    let leaving = guests_in(manager, |_, service| should_run(service) && service["node"] == **node);
    Ok(Moves { expected: leaving.clone(), possible: leaving })
}

/// The guests that left `node` for its maintenance, and those whose rule or group prefers it to where they are.
async fn moves_back(pve: &Reader, node: &str, manager: &Value) -> Result<Moves> {
    let preferences = NodePreferences::read(pve, &pve.nodes().await?).await?;
    let is_drawn = |vmid: Vmid, service: &Value| {
        let prefers_it = preferences.priority(vmid, node) > preferences.priority(vmid, service.text("node"));
        should_run(service) && service["node"] != node && (service["maintenance_node"] == node || prefers_it)
    };
    let will_move = |vmid: Vmid, service: &Value| {
        is_drawn(vmid, service)
            && preferences.is_a_first_choice(vmid, node)
            && !preferences.stays_on(vmid, service.text("node"))
    };
    Ok(Moves { expected: guests_in(manager, will_move), possible: guests_in(manager, is_drawn) })
}
