//! Starting, shutting down and rebooting many guests in their start order, as Proxmox's `startall` and `stopall` do.
//! Those two work on one node each. Here one order holds across all nodes.

use std::time::Duration;

use super::{
    Action, BulkAction, Member, Tally, Verdict,
    each::{self, Stage},
    eligibility::select,
};
use crate::{
    pve::Startup,
    tools::{
        common::prelude::*,
        power::{self, CONTAINER_REBOOT_SECONDS, HA_SHUTDOWN_SECONDS},
    },
};

/// What `stopall` gives a guest that has no `down`.
const USUAL_SHUTDOWN_SECONDS: u32 = 180;
const PAUSED: &str = "it is paused; proxmox_resume_resource resumes it.";
/// The HA manager always adds `forceStop` to a VM's shutdown, and no parameter can prevent that.
const HA_VM: &str = "the HA manager cuts the power of a VM that is slow to shut down. `ha_vms: true` accepts that, and \
    gives it 30 minutes.";

pub(super) async fn start(pve: &Reader, args: &BulkAction) -> Result<Plan> {
    let exception = |member: &Member| match member.is_paused() {
        true => Some(Verdict::cannot(PAUSED)),
        false => member.is_running.then(|| Verdict::skipped("Already running.")),
    };
    let chosen = select(pve, args, exception).await?;
    Ok(plan(pve, args, chosen, "Start", |member, _| (vec![power::start(&member.guest)], None)).await)
}

pub(super) async fn shut_down(pve: &Reader, args: &BulkAction) -> Result<Plan> {
    let is_ha_vm = |member: &Member| member.is_under_ha() && member.guest.kind == GuestKind::Qemu;
    let exception = |member: &Member| {
        unless_running(member, "Already stopped.")
            .or_else(|| (is_ha_vm(member) && !args.ha_vms).then(|| Verdict::cannot(HA_VM)))
    };
    let given = args.shutdown_timeout;
    let steps = |member: &Member, down: Option<u32>| {
        // Under HA a time that is too short does harm, so `down` can only lengthen it.
        let seconds = if is_ha_vm(member) {
            given.max(down).max(Some(HA_SHUTDOWN_SECONDS))
        } else if member.is_under_ha() {
            power::shutdown_timeout(given, true).max(down)
        } else {
            down.or(given).or(Some(USUAL_SHUTDOWN_SECONDS))
        };
        (vec![power::shut_down(&member.guest, seconds)], seconds)
    };
    Ok(plan(pve, args, select(pve, args, exception).await?, "Shut down", steps).await)
}

pub(super) async fn reboot(pve: &Reader, args: &BulkAction) -> Result<Plan> {
    let chosen = select(pve, args, |member| unless_running(member, "Not running.")).await?;
    let given = args.shutdown_timeout;
    let steps = |member: &Member, down: Option<u32>| {
        // A container that stops after its time stays off, so `down` can only lengthen that time.
        let seconds =
            member.guest.kind.pick(down.or(given), given.or(Some(CONTAINER_REBOOT_SECONDS)).max(down));
        (power::reboot(&member.guest, seconds), seconds)
    };
    Ok(plan(pve, args, chosen, "Reboot", steps).await)
}

pub(super) fn unless_running(member: &Member, stopped: &str) -> Option<Verdict> {
    match member.is_running {
        true => member.is_paused().then(|| Verdict::cannot(PAUSED)),
        false => Some(Verdict::skipped(stopped)),
    }
}

/// `steps` gets a guest and its `down`. It returns the steps, and the seconds that they give the guest to shut down.
async fn plan(
    pve: &Reader,
    args: &BulkAction,
    (members, mut tally): (Vec<Member>, Tally),
    verb: &str,
    steps: impl Fn(&Member, Option<u32>) -> (Vec<Step>, Option<u32>),
) -> Plan {
    let mut guests = Vec::new();
    for (member, config) in pve.model().each(&members).read(|member| pve.model().config(&member.guest)).await
    {
        match config {
            Ok(config) => guests.push((member, config.startup)),
            Err(error) => tally
                .record(member.guest.vmid, Verdict::cannot(format!("its start order is unknown: {error}"))),
        }
    }
    guests.sort_by_key(|(member, startup)| (startup.order.unwrap_or(u64::MAX), member.guest.vmid));
    let is_shutdown = args.action == Action::Shutdown;
    let delay = |startup: &Startup| if is_shutdown { 0 } else { startup.up };
    // A delay holds up every later guest, also one of the same order.
    let runs: Vec<_> =
        guests.chunk_by(|(_, first), (_, next)| first.order == next.order && delay(first) == 0).collect();
    let mut stages = Vec::new();
    let mut longest: Option<u32> = None;
    for (index, run) in runs.iter().enumerate() {
        let order = match run[0].1.order {
            Some(order) => format!(" of start order {order}"),
            None if runs.len() > 1 => " without a start order".to_owned(),
            None => String::new(),
        };
        let mut stage = Stage::new(verb, order);
        for (member, startup) in *run {
            let (own_steps, time_to_shut_down) = steps(member, startup.down);
            longest = longest.max(time_to_shut_down);
            let mut branch: Vec<_> = own_steps.into_iter().map(Step::needing_task).collect();
            let seconds = delay(startup);
            if seconds > 0 && index + 1 < runs.len() {
                let words = format!("Wait {seconds} s, the startup delay of {}", member.guest);
                branch.push(Step::pause(Duration::from_secs(seconds.into()), words));
            }
            stage.add(member.guest.vmid, branch);
        }
        stages.push(stage);
    }
    if is_shutdown {
        stages.reverse();
    }
    // A shorter wait would give up on a guest that is still within its time, and that guest would keep its place.
    let seconds = args.wait_timeout.max(longest.map_or(0, |seconds| u64::from(seconds) + 10));
    each::plan(stages, tally, seconds, |pve, tally, _| tally.reply(&[], pve))
}
