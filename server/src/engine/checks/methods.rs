//! Holds every request against the method table, so that a tool's wrong label cannot let one through.

use crate::{
    config::{Controls, Tier, Toolset},
    engine::{
        plan::{Action, Plan, guest::Input},
        reader::method_tier::check_tier,
        tool::{Tool, catalogue::Catalogue},
    },
    error::{Error, Kind, Result},
    ids::Vmid,
    pve::{
        methods::{Reach, Request},
        operations::{GuestAction, GuestOperation, Operation},
    },
};

/// Fails if a step is unknown, is above the call's tier, or does the work of a tool that the operator left out.
pub(super) fn check(
    controls: &Controls,
    catalogue: Catalogue,
    plan: &Plan,
    tool: &Tool,
    tier: Tier,
) -> Result<()> {
    let (mut needed, temporary) = (Vec::new(), temporary_guests(plan));
    for step in plan.all_steps() {
        if matches!(&step.action, Action::OnNode(work) if work.job.tier() > tier) {
            return Err(Error::blocked(format!("This call's tier is too low for its step: {}.", step.words)));
        }
        let runs_any_command = matches!(&step.action, Action::Command(command) if matches!(command.input, Input::CommandLine(_)));
        if runs_any_command && tool.toolset == Toolset::Recovery {
            needed.push("proxmox_exec".to_owned());
        }
        let Action::Write { method, endpoint, .. } = &step.action else { continue };
        let request = check_tier(method.as_str(), endpoint, tier)?;
        // Leaving out a tool keeps the operator's guests from it, and this guest never becomes one of those.
        if request.text("vmid").parse::<Vmid>().is_ok_and(|vmid| temporary.contains(&vmid)) {
            continue;
        }
        // A shutdown and a start may make up a reboot, which leaves no guest stopped or started.
        let is_of_a_reboot = |name: &String| {
            STOP_AND_START.contains(&name.as_str())
                && step.required_tools.contains(&"proxmox_reboot_resource")
        };
        needed.extend(request.dedicated_tools().into_iter().filter(|name| !is_of_a_reboot(name)));
        needed.extend(request.implied_tools());
    }
    // Setting up the guest that it has just made is part of a tool's own job.
    if needed.iter().any(|name| MAKE_GUESTS.contains(&name.as_str())) {
        needed.retain(|name| !EDIT_GUESTS.contains(&name.as_str()));
    }
    // Whoever chooses `api_write` chooses all that has no tool of its own, whichever other toolsets are on.
    // Whoever chooses `recovery` likewise chooses the check in a copy.
    if matches!(tool.toolset, Toolset::ApiWrite | Toolset::Recovery) {
        needed.retain(|name| controls.disabled_tools.contains(&name.as_str()));
    }
    needed.iter().try_for_each(|name| catalogue.check_stand_in(controls, name))
}

/// The guests that the plan makes under a free id, and destroys again.
fn temporary_guests(plan: &Plan) -> Vec<Vmid> {
    let (mut made, mut temporary) = (Vec::new(), Vec::new());
    for write in plan.writes() {
        match &write.operation {
            Operation::Create(new) if !new.replaces => made.push(&new.guest),
            Operation::Guest(GuestOperation {
                guest,
                action: GuestAction::Destroy { unreferenced_too: false },
            }) if made.contains(&guest) => {
                temporary.push(guest.vmid);
            }
            _ => {}
        }
    }
    temporary
}

/// With protection on, a request that does not name its guests is left to its dedicated tool, which looks them up.
pub(super) fn check_reach_is_known(controls: &Controls, plan: &Plan, tool: &Tool) -> Result<()> {
    if controls.protect.is_empty() {
        return Ok(());
    }
    let unknown = plan.writes().into_iter().map(|write| &write.request).find(|request| {
        request.reach().contains(&Reach::Unknown)
            && !request.dedicated_tools().iter().any(|name| name == tool.name)
    });
    let Some(Request { method, .. }) = unknown else { return Ok(()) };
    let message = format!(
        "{} {} can affect guests that the request does not name, so it is refused while the operator protects \
             some (PROXMOX_PROTECT). Nothing was changed.",
        method.verb, method.path
    );
    Err(Error::new(Kind::Protected, message))
}

const MAKE_GUESTS: [&str; 4] =
    ["proxmox_create_vm", "proxmox_create_container", "proxmox_clone_resource", "proxmox_restore_backup"];
const STOP_AND_START: [&str; 2] = ["proxmox_stop_resource", "proxmox_start_resource"];
const EDIT_GUESTS: [&str; 2] = ["proxmox_update_vm_config", "proxmox_update_container_config"];
