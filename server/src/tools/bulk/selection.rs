//! The guests that a bulk action is for, as they are now.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use super::{
    Action, BulkAction,
    tally::{Tally, Verdict},
};
use crate::{
    engine::model::OnNode,
    pve::ha,
    tools::common::{GuestFilter, GuestRow, prelude::*},
};

const TEMPLATE: &str = "A template.";

pub(super) struct Member {
    pub guest: Guest,
    pub row: GuestRow,
    pub is_running: bool,
}

impl Member {
    pub(super) fn is_paused(&self) -> bool {
        self.is_running && self.row.status == "paused"
    }

    pub(super) fn is_under_ha(&self) -> bool {
        ha::is_managed(&self.row.hastate)
    }

    pub(super) fn moves_live(&self) -> bool {
        self.is_running && self.guest.kind == GuestKind::Qemu
    }
}

impl OnNode for Member {
    fn answering_node(&self) -> Option<&NodeName> {
        Some(&self.guest.node)
    }
}

const NOT_APPROVED: &str = "Not among the guests that were approved.";

/// The guests to work on, and a tally of the other guests that match. `exception` gives the action's own reasons to
/// leave a guest out.
pub(super) async fn select(
    pve: &Reader,
    args: &BulkAction,
    exception: impl Fn(&Member) -> Option<Verdict>,
) -> Result<(Vec<Member>, Tally)> {
    let mut tally = Tally::new(args.action);
    let rows = matching(pve, args, &mut tally).await?;
    let (protected_guests, nodes) = tokio::try_join!(pve.protected_guests(), pve.nodes())?;
    // Asking a dead node takes Proxmox up to half a minute to give up on.
    let offline: BTreeSet<_> = nodes.iter().filter(|node| !node.online).map(|node| &node.name).collect();
    let mut candidates = Vec::new();
    for row in rows {
        let guest = row.guest.clone();
        match protected_guests.check(&row.protection_keys()) {
            Err(refusal) if refusal.is(crate::error::Cause::ProtectionUnknown) => return Err(refusal),
            Err(_) => {
                tally.record(guest.vmid, Verdict::skipped("Protected by the operator (PROXMOX_PROTECT)."))
            }
            Ok(()) if row.is_template => tally.record(guest.vmid, Verdict::skipped(TEMPLATE)),
            Ok(()) if offline.contains(&guest.node) => {
                tally.record(guest.vmid, Verdict::cannot(format!("node {} is offline.", guest.node)))
            }
            Ok(()) => candidates.push((guest, row)),
        }
    }
    let live = Live::read(pve, candidates.iter().map(|(guest, _)| guest)).await;
    let mut members = Vec::new();
    for (guest, row) in candidates {
        let status = live.status_of(&guest);
        let is_running = status.as_ref().is_ok_and(|status| status["status"] == "running");
        let member = Member { guest, row, is_running };
        let verdict = match status {
            Ok(status) if status.flag("template") => Some(Verdict::skipped(TEMPLATE)),
            Ok(status) => exception(&member)
                .or_else(|| locked(status, args.action))
                .or_else(|| refused_by_ha(&member, args.action))
                .or_else(|| pve.approval_omits(member.guest.vmid).then(|| Verdict::skipped(NOT_APPROVED))),
            Err(reason) => Some(Verdict::cannot(reason)),
        };
        match verdict {
            Some(verdict) => tally.record(member.guest.vmid, verdict),
            None => members.push(member),
        }
    }
    Ok((super::losses::leave_out(pve, args, members, &mut tally).await, tally))
}

async fn matching(pve: &Reader, args: &BulkAction, tally: &mut Tally) -> Result<Vec<GuestRow>> {
    let narrows = args.tag.is_some() || args.pool.is_some() || args.node.is_some();
    // An empty list beside `node` must not come to mean the whole node.
    if args.vmids.as_ref().map_or(!narrows, Vec::is_empty) {
        return Err(Error::input("Choose guests with `vmids` (not empty), `tag`, `pool` or `node`."));
    }
    let filter = GuestFilter {
        tag: args.tag.clone(),
        pool: args.pool.clone(),
        node: args.node.clone(),
        ..GuestFilter::default()
    };
    let mut rows = filter.guests(pve).await?;
    let mut unmatched: BTreeSet<_> = args.vmids.iter().flatten().copied().collect();
    if args.vmids.is_some() {
        rows.retain(|row| unmatched.remove(&row.vmid()));
    } else if let Some(reason) = pve.model().hidden_guests().await?.reason() {
        pve.warn(format!("Guests that the token cannot see may match too. {reason}"));
    }
    if rows.len() > args.max_guests {
        let count = rows.len();
        let most = args.max_guests;
        let message =
            format!("{count} guests match, more than `max_guests` ({most}). Narrow the choice, or raise it.");
        return Err(Error::input(message).with("count", count));
    }
    let verdict = match narrows {
        true => Verdict::skipped("In `vmids`, but no visible guest of that `tag`, `pool` or `node`."),
        false => Verdict::cannot("no such guest is visible to the token."),
    };
    for vmid in unmatched {
        tally.record(vmid, verdict.clone());
    }
    Ok(rows)
}

fn locked(status: &Value, action: Action) -> Option<Verdict> {
    let lock = status.text("lock");
    // A hibernated VM holds this lock until it is started again.
    let is_harmless = lock == "suspended" && matches!(action, Action::Start | Action::Backup);
    (!lock.is_empty() && !is_harmless).then(|| match lock {
        "suspended" => Verdict::cannot("it is hibernated; proxmox_resume_resource resumes it."),
        _ => Verdict::cannot(format!("locked ({lock}).")),
    })
}

/// For the actions that go through the HA manager.
fn refused_by_ha(member: &Member, action: Action) -> Option<Verdict> {
    let is_for_ha = match action {
        Action::Start | Action::Shutdown | Action::Migrate => true,
        Action::Reboot => member.guest.kind == GuestKind::Lxc,
        Action::Snapshot | Action::Backup => false,
    };
    match member.row.hastate.as_str() {
        _ if !is_for_ha => None,
        "error" => Some(Verdict::cannot(
            "the HA manager has given up on it; mend the cause, then set its resource to disabled.",
        )),
        state => ha::drops_requests(state).map(|reason| Verdict::cannot(format!("{reason}."))),
    }
}

/// Guests as their nodes see them. The inventory's `status` lags by seconds, which is too long to skip a guest on.
pub(super) struct Live(BTreeMap<(NodeName, &'static str), Result<BTreeMap<Vmid, Value>>>);

impl Live {
    pub(super) async fn read(pve: &Reader, guests: impl Iterator<Item = &Guest>) -> Self {
        let lists: BTreeSet<_> = guests.map(|guest| (guest.node.clone(), guest.kind.api_name())).collect();
        let reads = lists.into_iter().map(|(node, kind)| async move {
            let rows = pve.model().read_list(api!["nodes", node, kind], &[]).await;
            let by_vmid =
                rows.map(|rows| rows.into_iter().filter_map(|row| Some((row.vmid()?, row))).collect());
            ((node, kind), by_vmid)
        });
        Self(join_all(reads).await.into_iter().collect())
    }

    pub(super) fn status_of(&self, guest: &Guest) -> Result<&Value, String> {
        let status = match self.0.get(&(guest.node.clone(), guest.kind.api_name())) {
            Some(Err(error)) if error.kind == crate::error::Kind::Http(595) => {
                return Err(format!("node {} cannot be reached.", guest.node));
            }
            Some(Err(error)) => return Err(error.message.clone()),
            Some(Ok(statuses)) => statuses.get(&guest.vmid),
            None => None,
        };
        status.ok_or_else(|| format!("it has just left {}.", guest.node))
    }
}
