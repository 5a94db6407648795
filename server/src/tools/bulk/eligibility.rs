//! Why a bulk action leaves out a guest that its selectors have chosen.

use super::{Action, BulkAction, Member, Tally, Verdict};
use crate::{engine::Tier, pve::ha, tools::common::prelude::*};

/// The guests to work on, and a tally of the other guests that match. `exception` gives the action's own reasons to
/// leave a guest out.
pub(super) async fn select(
    pve: &Reader,
    args: &BulkAction,
    exception: impl Fn(&Member) -> Option<Verdict>,
) -> Result<(Vec<Member>, Tally)> {
    let action = args.action;
    let any_exception = |member: &Member| {
        exception(member).or_else(|| locked(member, action)).or_else(|| refused_by_ha(member, action))
    };
    let (members, mut tally) = args.selectors.select(pve, &word(action), any_exception).await?;
    Ok((without_losses(pve, args, members, &mut tally).await, tally))
}

fn locked(member: &Member, action: Action) -> Option<Verdict> {
    // A hibernated VM holds this lock until it is started again.
    let is_harmless = member.lock == "suspended" && matches!(action, Action::Start | Action::Backup);
    member.verdict_if_locked().filter(|_| !is_harmless && action != Action::Exec)
}

/// For the actions that go through the HA manager.
fn refused_by_ha(member: &Member, action: Action) -> Option<Verdict> {
    let is_for_ha = match action {
        Action::Start | Action::Shutdown | Action::Migrate => true,
        Action::Reboot => member.guest.kind == GuestKind::Lxc,
        Action::Snapshot | Action::DeleteSnapshot | Action::Backup | Action::Exec | Action::Config => false,
    };
    match member.row.hastate.as_str() {
        _ if !is_for_ha => None,
        "error" => Some(Verdict::cannot(
            "the HA manager has given up on it; mend the cause, then set its resource to disabled.",
        )),
        state => ha::drops_requests(state).map(|reason| Verdict::cannot(format!("{reason}."))),
    }
}

/// Leaves out the guests for which the action would lose a volume. The engine would refuse the whole call for one.
async fn without_losses(
    pve: &Reader,
    args: &BulkAction,
    members: Vec<Member>,
    tally: &mut Tally,
) -> Vec<Member> {
    let alone = |Member { guest, .. }: &Member| match args.action {
        Action::Start | Action::Shutdown | Action::Reboot => Some(guest.at(&["status", &word(args.action)])),
        Action::Snapshot => Some(guest.at(&["snapshot"])),
        Action::Backup => Some(api!["nodes", guest.node, "vzdump"].with("vmid", guest.vmid)),
        Action::Migrate => Some(guest.at(&["migrate"])),
        // A config edit is judged once it is planned. The other two act on no whole volume.
        Action::Config | Action::DeleteSnapshot | Action::Exec => None,
    };
    let steps: Option<Vec<_>> = members.iter().map(|member| Some(Step::post(alone(member)?, ""))).collect();
    let Some(steps) = steps else { return members };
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
