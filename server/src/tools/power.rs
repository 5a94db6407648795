//! Starting, stopping and pausing a guest.

use super::common::prelude::*;
use crate::pve::ha;

/// Starts a VM or container.
#[derive(Deserialize, JsonSchema)]
pub(super) struct StartResource {
    vmid: Vmid,
}

impl Change for StartResource {
    const NAME: &str = "proxmox_start_resource";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 102, "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        let obstacle = if status.flag("template") {
            Some(format!("{guest} is a template, which cannot start; clone it with proxmox_clone_resource."))
        } else if status["qmpstatus"] == "paused" {
            Some(format!("{guest} is paused; use proxmox_resume_resource."))
        } else {
            (status["status"] == "running").then(|| format!("{guest} is already running."))
        };
        // A hibernated VM holds this lock until it is started again.
        let lock = guest.lock_in(&status, &["suspended"]);
        Ok(Plan::new([start(&guest)], guest.reply(json!({}))).blocked_by(lock).likely_failure(obstacle))
    }
}

/// Asks a guest to shut down cleanly; the task fails if it does not. proxmox_force_stop_resource cuts the power.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct StopResource {
    vmid: Vmid,
    /// How long the guest may take.
    #[schemars(range(min = 1))]
    timeout_seconds: Option<u32>,
}

impl Change for StopResource {
    const NAME: &str = "proxmox_stop_resource";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100, "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        if status["ha"].flag("managed") {
            let if_slow = guest.kind.pick("cuts its power", "gives up on it");
            pve.warn(format!("The HA manager stops this guest, and {if_slow} if the shutdown times out."));
        }
        let paused =
            (status["qmpstatus"] == "paused").then(|| format!("{guest} is paused; resume it first."));
        let plan = on_running(&guest, &status, shut_down(&guest, self.timeout_seconds));
        Ok(plan.blocked_by(dropped_by_ha(&guest, &status)).likely_failure(paused))
    }
}

/// Restarts a guest cleanly, which applies pending config changes. A container that is slow to
/// stop is killed.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RebootResource {
    vmid: Vmid,
}

impl Change for RebootResource {
    const NAME: &str = "proxmox_reboot_resource";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        if guest.kind == GuestKind::Lxc {
            pve.warn("In a reboot Proxmox kills a container that has not stopped after 60 seconds.");
        }
        Ok(on_running(&guest, &status, reboot(&guest, None)))
    }
}

/// Cuts a guest's power, even behind a hanging shutdown. Unsaved data is lost; prefer proxmox_stop_resource.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ForceStopResource {
    vmid: Vmid,
}

impl Change for ForceStopResource {
    const NAME: &str = "proxmox_force_stop_resource";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        Ok(on_running(&guest, &status, hard_stop(&guest, &status)).blocked_by(dropped_by_ha(&guest, &status)))
    }
}

/// Presses a VM's reset button, with no clean shutdown. Not for containers.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ResetResource {
    vmid: Vmid,
}

impl Change for ResetResource {
    const NAME: &str = "proxmox_reset_resource";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        guest.require(GuestKind::Qemu, "A container has no reset; use proxmox_reboot_resource.")?;
        Ok(on_running(&guest, &status, Step::post(guest.at(&["status", "reset"]), format!("Reset {guest}"))))
    }
}

/// Pauses or hibernates a VM. A container is checkpointed and stops, which is experimental.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SuspendResource {
    vmid: Vmid,
    /// Hibernate (VMs only).
    todisk: Option<bool>,
}

impl Change for SuspendResource {
    const NAME: &str = "proxmox_suspend_resource";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        let hibernates = self.todisk == Some(true) && guest.kind == GuestKind::Qemu;
        let words = format!("{} {guest}", if hibernates { "Hibernate" } else { "Suspend" });
        Ok(on_running(
            &guest,
            &status,
            Step::post(guest.at(&["status", "suspend"]).with_flag("todisk", hibernates), words),
        ))
    }
}

/// Resumes a paused, hibernated or checkpointed guest.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ResumeResource {
    vmid: Vmid,
}

impl Change for ResumeResource {
    const NAME: &str = "proxmox_resume_resource";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 105}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        let step = Step::post(guest.at(&["status", "resume"]), format!("Resume {guest}"));
        Ok(Plan::new([step], guest.reply(json!({})))
            .blocked_by(guest.lock_in(&status, &["suspended", "backup"])))
    }
}

fn on_running(guest: &Guest, status: &Value, step: Step) -> Plan {
    let stopped = (status["status"] == "stopped").then(|| format!("{guest} is not running."));
    Plan::new([step], guest.reply(json!({}))).blocked_by(guest.lock_in(status, &[])).likely_failure(stopped)
}

/// Proxmox would accept a request to stop or move the guest, and nothing would come of it.
pub(super) fn dropped_by_ha(guest: &Guest, status: &Value) -> Option<Error> {
    let reason = ha::drops_requests(status["ha"].text("state"))?;
    Some(Error::blocked(format!("Nothing was sent for {guest}: {reason}. proxmox_ha_status has its state.")))
}

/// A reboot that kills nothing: for a container, a shutdown and a start.
pub(super) fn reboot_cleanly(guest: &Guest, timeout_seconds: Option<u32>) -> Vec<Step> {
    match guest.kind {
        GuestKind::Qemu => vec![reboot(guest, timeout_seconds)],
        GuestKind::Lxc => [shut_down(guest, timeout_seconds), start(guest)]
            .map(|step| step.requires_tool(RebootResource::NAME))
            .into(),
    }
}

fn reboot(guest: &Guest, timeout_seconds: Option<u32>) -> Step {
    let words = format!("Reboot {guest}{}", guest.kind.pick("", ", killing it if it is slow to stop"));
    Step::post(guest.at(&["status", "reboot"]).with("timeout", timeout_seconds), words)
}

pub(super) fn start(guest: &Guest) -> Step {
    Step::post(guest.at(&["status", "start"]), format!("Start {guest}"))
}

pub(super) fn shut_down(guest: &Guest, timeout_seconds: Option<u32>) -> Step {
    Step::post(
        guest.at(&["status", "shutdown"]).with("timeout", timeout_seconds),
        format!("Shut down {guest}"),
    )
}

/// `status` is the guest's current status.
pub(super) fn hard_stop(guest: &Guest, status: &Value) -> Step {
    // A hanging shutdown holds the lock that a stop needs. Proxmox refuses the option for a guest under HA.
    let endpoint =
        guest.at(&["status", "stop"]).with_flag("overrule-shutdown", !status["ha"].flag("managed"));
    Step::post(endpoint, format!("Cut the power of {guest}"))
}
