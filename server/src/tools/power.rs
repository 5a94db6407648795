//! Starting, stopping and pausing a guest.

use super::common::prelude::*;
use crate::{error::Kind, pve::ha};

/// How long a guest under HA gets to shut down. When the time is up, the HA manager cuts a VM's power and puts a
/// container into the state `error`, so Proxmox's default of one minute is far too short for a database.
pub(super) const HA_SHUTDOWN_SECONDS: u32 = 30 * 60;
/// How long a container gets to shut down in a reboot. If it stops any later, nothing starts it again.
pub(super) const CONTAINER_REBOOT_SECONDS: u32 = 10 * 60;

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

/// Shuts a guest down cleanly, or fails. proxmox_force_stop_resource cuts the power.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct StopResource {
    vmid: Vmid,
    /// Under HA: default 1800, then a VM's power is cut.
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
        let timeout = shutdown_timeout(self.timeout_seconds, status["ha"].flag("managed"));
        let paused =
            (status["qmpstatus"] == "paused").then(|| format!("{guest} is paused; resume it first."));
        let plan = on_running(&guest, &status, [shut_down(&guest, timeout)]);
        Ok(plan.blocked_by(dropped_by_ha(&guest, &status)).likely_failure(paused))
    }
}

/// Restarts a guest cleanly, applying pending changes. Never cuts the power.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct RebootResource {
    vmid: Vmid,
    /// Time to stop.
    #[schemars(range(min = 1, max = 3000))]
    timeout_seconds: Option<u32>,
}

impl Change for RebootResource {
    const NAME: &str = "proxmox_reboot_resource";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        let plan = on_running(&guest, &status, reboot(&guest, self.timeout_seconds));
        // A container's shutdown goes through the HA manager, but a VM's reboot does not.
        let is_container = guest.kind == GuestKind::Lxc;
        Ok(plan.blocked_by(dropped_by_ha(&guest, &status).filter(|_| is_container)))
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
        Ok(on_running(&guest, &status, [hard_stop(&guest, &status)])
            .blocked_by(dropped_by_ha(&guest, &status)))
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
        let reset = Step::post(guest.at(&["status", "reset"]), format!("Reset {guest}"));
        Ok(on_running(&guest, &status, [reset]))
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
        let endpoint = guest.at(&["status", "suspend"]).with_flag("todisk", hibernates);
        Ok(on_running(&guest, &status, [Step::post(endpoint, words)]))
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

fn on_running(guest: &Guest, status: &Value, steps: impl IntoIterator<Item = Step>) -> Plan {
    let stopped = (status["status"] == "stopped").then(|| format!("{guest} is not running."));
    Plan::new(steps, guest.reply(json!({}))).blocked_by(guest.lock_in(status, &[])).likely_failure(stopped)
}

/// Proxmox would accept a request to stop or move the guest, and nothing would come of it.
pub(super) fn dropped_by_ha(guest: &Guest, status: &Value) -> Option<Error> {
    let reason = ha::drops_requests(status["ha"].text("state"))?;
    Some(Error::blocked(format!("Nothing was sent for {guest}: {reason}. proxmox_ha_status has its state.")))
}

/// Proxmox's own reboot kills a container that is slow to stop, so a container is shut down and started instead.
pub(super) fn reboot(guest: &Guest, timeout_seconds: Option<u32>) -> Vec<Step> {
    match guest.kind {
        GuestKind::Qemu => {
            let endpoint = guest.at(&["status", "reboot"]).with("timeout", timeout_seconds);
            vec![Step::post(endpoint, format!("Reboot {guest}"))]
        }
        GuestKind::Lxc => {
            let timeout = timeout_seconds.unwrap_or(CONTAINER_REBOOT_SECONDS);
            let steps = [shut_down(guest, Some(timeout)), start(guest)];
            steps.map(|step| step.requires_tool(RebootResource::NAME)).into()
        }
    }
}

/// The time that a shutdown is given: the caller's, or else ours for a guest under HA, or else Proxmox's default.
pub(super) fn shutdown_timeout(given: Option<u32>, is_under_ha: bool) -> Option<u32> {
    given.or(is_under_ha.then_some(HA_SHUTDOWN_SECONDS))
}

/// The step that must come before a request for the HA state `stopped` or `disabled`, if the guest is a running VM.
///
/// The HA manager would give the VM one minute and then cut its power, and that request has no way to name a time.
pub(super) fn shutdown_before_ha_stops(guest: &Guest, status: &Value) -> Result<Option<Step>> {
    let ha_state = status["ha"].text("state");
    let is_stopping = ha_state == "request_stop";
    if guest.kind == GuestKind::Lxc || status["status"] != "running" || is_stopping {
        return Ok(None);
    }
    if ha_state == "error" {
        return Err(Error::blocked(format!("Nothing was sent for {guest}. {RUNNING_IN_HA_ERROR}")));
    }
    match dropped_by_ha(guest, status) {
        Some(refusal) => Err(refusal),
        None => Ok(Some(shut_down(guest, Some(HA_SHUTDOWN_SECONDS)))),
    }
}

/// As [`shutdown_before_ha_stops`], for an HA resource, which stays editable when its guest is gone or its node down.
pub(super) async fn shutdown_before_ha_stops_resource(pve: &Reader, vmid: Vmid) -> Result<Option<Step>> {
    match pve.guest(vmid).await {
        Ok((guest, status)) => shutdown_before_ha_stops(&guest, &status),
        Err(error) if matches!(error.kind, Kind::VmidNotFound | Kind::Http(595)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// In the HA state `error` Proxmox refuses a shutdown, so the time for one cannot be set.
pub(super) const RUNNING_IN_HA_ERROR: &str = "The VM still runs, and disabling its HA resource would cut its power \
    after one minute. Shut it down from inside first. To clear the error while it runs, take it out of HA and add it again.";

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
