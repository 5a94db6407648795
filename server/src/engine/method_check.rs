//! Holds every request against the method table, so that a tool's wrong label cannot let one through.

use super::{Endpoint, Engine, Plan, Target, Tier, Tool, Toolset, plan::Action};
use crate::{
    error::{Error, Kind, Result, quoted},
    pve::methods::{self, Class, Reach, Request},
};

/// The guests that the table can tell from the request alone.
pub(super) fn guests_reached(verb: &str, endpoint: &Endpoint) -> Vec<Target> {
    let reach = methods::find(verb, endpoint).map(|request| request.reach()).unwrap_or_default();
    let target = |reach| match reach {
        Reach::Guest(vmid) => Some(Target::Guest(vmid)),
        Reach::GuestsOn(node) => Some(Target::GuestsOn(node)),
        Reach::GuestsIn(pool) => Some(Target::GuestsIn(pool)),
        Reach::AllGuests => Some(Target::AllGuests),
        Reach::Unknown => None,
    };
    reach.into_iter().filter_map(target).collect()
}

/// The request's row, unless the table lacks it or puts it above `tier`.
pub(super) fn check_tier(verb: &str, endpoint: &Endpoint, tier: Tier) -> Result<Request> {
    let refusal = |problem: &str| {
        Error::blocked(format!("{verb} {} {problem}, so it was not sent.", quoted(&endpoint.to_string())))
    };
    let request =
        methods::find(verb, endpoint).ok_or_else(|| refusal("is not a method that this server knows"))?;
    let needed = match request.class() {
        Class::Read => Tier::Read,
        // For a method that no test covers, the word of a tool that was written for it is enough.
        Class::Write | Class::Unmodelled => Tier::Write,
        Class::Destructive => Tier::Destructive,
        Class::Never => return Err(refusal("is beyond what this server's gate can govern")),
    };
    if needed > tier {
        return Err(refusal(&format!("needs tier {}, but this call has tier {}", needed as u8, tier as u8)));
    }
    Ok(request)
}

impl Engine {
    /// Fails if a step is unknown, is above the call's tier, or does the work of a tool that the operator left out.
    pub(super) fn check_methods(&self, plan: &Plan, tool: &Tool, tier: Tier) -> Result<()> {
        let mut needed = Vec::new();
        for step in plan.all_steps() {
            if matches!(&step.action, Action::OnNode(work) if work.job.tier() > tier) {
                return Err(Error::blocked(format!(
                    "This call's tier is too low for its step: {}.",
                    step.words
                )));
            }
            let Action::Write { method, endpoint, .. } = &step.action else { continue };
            let request = check_tier(method.as_str(), endpoint, tier)?;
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
        if tool.toolset == Toolset::ApiWrite {
            needed.retain(|name| self.policy.controls.disabled_tools.contains(&name.as_str()));
        }
        needed.iter().filter_map(|name| self.catalogue.tool(name).ok()).try_for_each(|other| {
            self.check_chosen(other).map_err(|error| error.adding("This call would do what that tool does."))
        })
    }

    /// With protection on, a request that does not name its guests is left to its dedicated tool, which looks them up.
    pub(super) fn check_reach_is_known(&self, plan: &Plan, tool: &Tool) -> Result<()> {
        if self.policy.controls.protect.is_empty() {
            return Ok(());
        }
        let unknown =
            writes_of(plan).filter_map(|(verb, endpoint)| methods::find(verb, endpoint)).find(|request| {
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
}

const MAKE_GUESTS: [&str; 4] =
    ["proxmox_create_vm", "proxmox_create_container", "proxmox_clone_resource", "proxmox_restore_backup"];
const STOP_AND_START: [&str; 2] = ["proxmox_stop_resource", "proxmox_start_resource"];
const EDIT_GUESTS: [&str; 2] = ["proxmox_update_vm_config", "proxmox_update_container_config"];

fn writes_of(plan: &Plan) -> impl Iterator<Item = (&str, &Endpoint)> {
    plan.all_steps().into_iter().filter_map(|step| match &step.action {
        Action::Write { method, endpoint, .. } => Some((method.as_str(), endpoint)),
        _ => None,
    })
}
