//! High availability.

pub(super) mod affinity;
pub(super) mod rules;

use std::time::Duration;

use super::{
    common::{Comment, prelude::*},
    power,
};
use crate::{engine::Wait, ids::text_id, pve::ha};

text_id!(ServiceId, about: "vm:100, ct:200 or a VMID.",
    expected: "an HA resource id, such as vm:100 or ct:200",
    pattern: r"((vm|ct):)?[1-9][0-9]{2,8}");

impl ServiceId {
    fn vmid(&self) -> Result<Vmid> {
        self.rsplit(':').next().unwrap_or_default().parse()
    }

    /// A bare VMID stands for either kind.
    fn means(&self, full_id: &str) -> bool {
        full_id == &**self || full_id.split_once(':').is_some_and(|(_, vmid)| vmid == &**self)
    }
}

/// The state of HA: quorum, the managers and each resource.
#[derive(Deserialize, JsonSchema)]
pub(super) struct HaStatus {}

impl Query for HaStatus {
    const NAME: &str = "proxmox_ha_status";
    const TOOLSET: Toolset = Toolset::Ha;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["entries"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        // By id, so that the services come last.
        let entries = pve.rows(api!["cluster", "ha", "status", "current"], &["id"]).await?;
        if entries.iter().any(|row| row["type"] == "quorum" && !row.flag("quorate")) {
            pve.warn("The cluster has no quorum, so HA cannot act.");
        }
        if entries.iter().any(|row| row.text("armed-state").starts_with("disarm")) {
            pve.warn("HA is disarmed: it restarts, moves and recovers no guest.");
        }
        Ok(listing("entries", entries))
    }
}

/// Lists the guests that HA manages.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListHaResources {}

impl Query for ListHaResources {
    const NAME: &str = "proxmox_list_ha_resources";
    const TOOLSET: Toolset = Toolset::Ha;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["resources"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        Ok(listing("resources", pve.rows(api!["cluster", "ha", "resources"], &["sid"]).await?))
    }
}

/// Lists HA placement rules; on PVE 8, HA groups.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListHaRules {}

impl Query for ListHaRules {
    const NAME: &str = "proxmox_list_ha_rules";
    const TOOLSET: Toolset = Toolset::Ha;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["rules"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        if !pve.is_before_pve_9().await? {
            return Ok(listing("rules", rules::read_rules(pve).await?));
        }
        let groups = rules::read_groups(pve).await?;
        Ok(merged(
            listing("rules", groups),
            json!({ "note": "PVE 8 has no HA rules. These are its HA groups." }),
        ))
    }
}

#[derive(Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RequestedState {
    #[default]
    Started,
    Stopped,
    Disabled,
    Ignored,
}

/// Puts a guest under HA, which then starts it or, for `state` stopped or disabled, shuts it down.
#[derive(Deserialize, JsonSchema)]
pub(super) struct AddHaResource {
    sid: ServiceId,
    #[serde(default)]
    state: RequestedState,
    comment: Option<Comment>,
    max_restart: Option<u32>,
    max_relocate: Option<u32>,
    /// Await the guest's start or shutdown.
    #[serde(default)]
    wait: bool,
    /// Seconds, default 120.
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: Option<u64>,
}

impl Change for AddHaResource {
    const NAME: &str = "proxmox_add_ha_resource";
    const TOOLSET: Toolset = Toolset::Ha;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"sid": "vm:104"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.sid.vmid()?).await?;
        let sid = ha::service_id(&guest);
        if !self.sid.means(&sid) {
            return Err(Error::input(format!(
                "`sid`: {} is a {}, so its id is {sid}.",
                guest.vmid,
                guest.kind.noun()
            )));
        }
        let power_change = match (self.state, status["status"] == "running") {
            (RequestedState::Started, false) => Some(("starts it", power::StartResource::NAME)),
            (RequestedState::Stopped | RequestedState::Disabled, true) => {
                Some(("shuts it down", power::StopResource::NAME))
            }
            _ => None,
        };
        let is_managed = status["ha"].flag("managed");
        let shutdown = match self.state {
            RequestedState::Stopped | RequestedState::Disabled if !is_managed => {
                power::shutdown_before_ha_stops(&guest, &status)?
            }
            _ => None,
        };
        let endpoint = api!["cluster", "ha", "resources"]
            .with("sid", &sid)
            .with("state", word(self.state))
            .with("comment", self.comment)
            .with("max_restart", self.max_restart)
            .with("max_relocate", self.max_relocate);
        let step = match power_change.filter(|_| shutdown.is_none()) {
            Some((effect, tool)) => {
                pve.warn(format!("Once HA manages {guest}, it {effect}."));
                Step::post(endpoint, format!("Put {guest} under HA, which {effect}")).requires_tool(tool)
            }
            None => Step::post(endpoint, format!("Put {guest} under HA")),
        };
        let template = status
            .flag("template")
            .then(|| Error::blocked(format!("{guest} is a template, which cannot run.")));
        let reply = json!({ "sid": sid, "state": self.state, "added": true });
        let plan = Plan::replying(shutdown.into_iter().chain([step]), |outputs| {
            let awaited = outputs.last().and_then(|output| output.task.as_ref());
            Ok(merged(reply, awaited.map_or(json!({}), |report| json!({ "done": report.done }))))
        });
        Ok(plan
            .waiting(self.wait.then(|| Wait::up_to(Duration::from_secs(self.wait_timeout.unwrap_or(120)))))
            .blocked_by(template)
            .likely_failure(is_managed.then(|| format!("HA already manages {guest}."))))
    }
}

/// Takes a guest out of HA and its rules; a rule left empty is deleted. The guest keeps running.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DeleteHaResource {
    sid: ServiceId,
}

impl Change for DeleteHaResource {
    const NAME: &str = "proxmox_delete_ha_resource";
    const TOOLSET: Toolset = Toolset::Ha;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"sid": "vm:103"}"#;

    /// The guest is not looked up: its entry may have outlived it, or its node may be down.
    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let vmid = self.sid.vmid()?;
        let mut words = format!("Take {} out of HA", self.sid);
        let mut reply = json!({ "sid": self.sid, "deleted": true });
        let emptied = rules::rules_only_of(pve, vmid).await;
        if !emptied.is_empty() {
            words =
                format!("{words}, and delete the HA rules that have no other member: {}", emptied.join(", "));
            reply["deleted_rules"] = emptied.into();
        }
        let step = Step::delete(api!["cluster", "ha", "resources", self.sid], words);
        Ok(Plan::new([step], reply))
    }
}
