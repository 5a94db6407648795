//! The actions that take one request a guest.

use std::time::Duration;

use futures::FutureExt;

use super::{BulkAction, Member, Tally, Verdict, eligibility::select};
use crate::{
    engine::Wait,
    ids::SnapshotName,
    tools::{
        common::{counted, prelude::*},
        power, snapshots,
    },
};

const TASKS_AT_ONCE: usize = 8;
const PAUSED: &str = "it is paused; proxmox_resume_resource resumes it.";

pub(super) async fn start(pve: &Reader, args: &BulkAction) -> Result<Plan> {
    let exception = |member: &Member| match member.is_paused() {
        true => Some(Verdict::cannot(PAUSED)),
        false => member.is_running.then(|| Verdict::skipped("Already running.")),
    };
    Ok(plan(args, select(pve, args, exception).await?, "Start", |member| vec![power::start(&member.guest)]))
}

pub(super) async fn shut_down(pve: &Reader, args: &BulkAction) -> Result<Plan> {
    let exception = |member: &Member| {
        unless_running(member, "Already stopped.").or_else(|| {
            // The HA manager always adds `forceStop` to a VM's shutdown, and no parameter can prevent that.
            (member.is_under_ha() && member.guest.kind == GuestKind::Qemu).then(|| {
                Verdict::cannot(
                    "the HA manager cuts the power of a VM that is slow to shut down, and this tool never hard-stops. \
                     proxmox_stop_resource gives it 30 minutes.",
                )
            })
        })
    };
    let step = |member: &Member| {
        let timeout = power::shutdown_timeout(args.shutdown_timeout, member.is_under_ha());
        vec![power::shut_down(&member.guest, timeout)]
    };
    Ok(plan(args, select(pve, args, exception).await?, "Shut down", step))
}

pub(super) async fn reboot(pve: &Reader, args: &BulkAction) -> Result<Plan> {
    let chosen = select(pve, args, |member| unless_running(member, "Not running.")).await?;
    Ok(plan(args, chosen, "Reboot", |member| power::reboot(&member.guest, args.shutdown_timeout)))
}

pub(super) async fn snapshot(pve: &Reader, args: &BulkAction, name: &SnapshotName) -> Result<Plan> {
    let (members, mut tally) = select(pve, args, |_| None).await?;
    let replies =
        pve.model().each(&members).read(|member| snapshots::snapshot_names(pve, &member.guest)).await;
    let names: Vec<_> = replies.into_iter().map(|(_, names)| names).collect();
    let mut lacking = Vec::new();
    for (member, names) in members.into_iter().zip(names) {
        match names {
            Ok(names) if names.contains(&name.to_string()) => {
                tally.record(member.guest.vmid, Verdict::Skipped(format!("Already has a snapshot {name}.")))
            }
            Ok(_) => lacking.push(member),
            Err(error) => tally.record(member.guest.vmid, Verdict::cannot(error)),
        }
    }
    Ok(plan(args, (lacking, tally), "Snapshot", |member| {
        vec![snapshots::take(&member.guest, name, None, false)]
    }))
}

fn unless_running(member: &Member, stopped: &str) -> Option<Verdict> {
    match member.is_running {
        true => member.is_paused().then(|| Verdict::cannot(PAUSED)),
        false => Some(Verdict::skipped(stopped)),
    }
}

/// A guest's task is awaited before another guest takes its place, which limits the load on the cluster.
fn plan(
    args: &BulkAction,
    (members, mut tally): (Vec<Member>, Tally),
    verb: &str,
    steps: impl Fn(&Member) -> Vec<Step>,
) -> Plan {
    let branches: Vec<_> =
        members.iter().map(|member| steps(member).into_iter().map(Step::needing_task).collect()).collect();
    let vmids: Vec<_> = members.iter().map(|member| member.guest.vmid).collect();
    let words = format!("{verb} {}, up to {TASKS_AT_ONCE} at a time", counted(vmids.len(), "guest"));
    let group = (!branches.is_empty()).then(|| Step::group(branches, TASKS_AT_ONCE, words));
    let seconds = args.wait_timeout.max(args.shutdown_timeout.map_or(0, |seconds| u64::from(seconds) + 10));
    let left_out = tally.left_out();
    Plan::with_async_reply(group, move |pve, outputs| {
        for (vmid, branch) in vmids.into_iter().zip(outputs.into_iter().flat_map(|group| group.branches)) {
            let verdict = match branch {
                Ok(outputs)
                    if outputs.last().and_then(|last| last.task.as_ref()).is_some_and(|task| task.done) =>
                {
                    Verdict::Done
                }
                Ok(_) => Verdict::Running,
                Err(error) => Verdict::of_error(&error),
            };
            tally.record(vmid, verdict);
        }
        std::future::ready(Ok(tally.reply(&[], pve))).boxed()
    })
    .waiting(Some(Wait::up_to(Duration::from_secs(seconds))))
    .leaving_out(left_out)
}
