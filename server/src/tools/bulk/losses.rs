//! Leaving out the guests for which the action would lose a volume. The engine would refuse the whole call for one.

use super::{
    Action, BulkAction,
    selection::Member,
    tally::{Tally, Verdict},
};
use crate::{engine::Tier, tools::common::prelude::*};

pub(super) async fn leave_out(
    pve: &Reader,
    args: &BulkAction,
    members: Vec<Member>,
    tally: &mut Tally,
) -> Vec<Member> {
    let alone = |Member { guest, .. }: &Member| match args.action {
        Action::Start | Action::Shutdown | Action::Reboot => guest.at(&["status", &word(args.action)]),
        Action::Snapshot => guest.at(&["snapshot"]),
        Action::Backup => api!["nodes", guest.node, "vzdump"].with("vmid", guest.vmid),
        Action::Migrate => guest.at(&["migrate"]),
    };
    let steps: Vec<_> = members.iter().map(|member| Step::post(alone(member), "")).collect();
    let tier = if args.apply_pending_deletions { Tier::Destructive } else { Tier::Write };
    let refusals = pve.volume_refusals(&steps, tier).await;
    let mut rest = Vec::new();
    for (member, refusal) in members.into_iter().zip(refusals) {
        match refusal {
            Some(error) => tally.record(member.guest.vmid, Verdict::cannot(error)),
            None => rest.push(member),
        }
    }
    rest
}
