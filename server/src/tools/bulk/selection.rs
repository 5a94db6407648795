//! The guests that a call on many is for, as they are now.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use super::{Tally, Verdict};
use crate::{
    engine::model::OnNode,
    ids::Tag,
    pve::ha,
    tools::common::{GuestFilter, GuestRow, prelude::*},
};

const TEMPLATE: &str = "A template.";

// The arguments that choose guests, for a tool to embed with `#[serde(flatten)]`. The engine adds `guests`, which takes
// names. This is no doc comment, since that would become part of the tool's description.
#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct Selectors {
    pub vmids: Option<Vec<Vmid>>,
    pub tag: Option<Tag>,
    pub pool: Option<PoolId>,
    pub node: Option<NodeName>,
    #[serde(default)]
    pub all: bool,
    /// Refuse a larger match.
    #[serde(default = "default_max_guests")]
    #[schemars(range(min = 1, max = 10_000))]
    pub max_guests: usize,
}

fn default_max_guests() -> usize {
    25
}

pub(crate) struct Member {
    pub guest: Guest,
    pub row: GuestRow,
    pub is_running: bool,
    /// Empty for a guest that is not locked.
    pub lock: String,
}

impl Member {
    pub(crate) fn is_paused(&self) -> bool {
        self.is_running && self.row.status == "paused"
    }

    pub(crate) fn is_under_ha(&self) -> bool {
        ha::is_managed(&self.row.hastate)
    }

    /// The verdict on a locked guest, for work that a lock rules out.
    pub(crate) fn verdict_if_locked(&self) -> Option<Verdict> {
        match self.lock.as_str() {
            "" => None,
            "suspended" => Some(Verdict::cannot("it is hibernated; proxmox_resume_resource resumes it.")),
            lock => Some(Verdict::cannot(format!("locked ({lock})."))),
        }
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

impl Selectors {
    /// The guests to work on, and a tally of the other guests that match: templates, protected guests, those on a node
    /// that is offline, and those for which `exception` gives the caller's own reason. `action` names the work in the
    /// tally's reply.
    pub(crate) async fn select(
        &self,
        pve: &Reader,
        action: &str,
        exception: impl Fn(&Member) -> Option<Verdict>,
    ) -> Result<(Vec<Member>, Tally)> {
        let mut tally = Tally::new(action);
        let rows = self.matching(pve, &mut tally).await?;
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
            let lock = status.as_ref().map_or("", |status| status.text("lock")).to_owned();
            let member = Member { guest, row, is_running, lock };
            let verdict = match status {
                Ok(status) if status.flag("template") => Some(Verdict::skipped(TEMPLATE)),
                Ok(_) => exception(&member).or_else(|| {
                    pve.approval_omits(member.guest.vmid).then(|| Verdict::skipped(NOT_APPROVED))
                }),
                Err(reason) => Some(Verdict::cannot(reason)),
            };
            match verdict {
                Some(verdict) => tally.record(member.guest.vmid, verdict),
                None => members.push(member),
            }
        }
        Ok((members, tally))
    }

    async fn matching(&self, pve: &Reader, tally: &mut Tally) -> Result<Vec<GuestRow>> {
        let narrows = self.tag.is_some() || self.pool.is_some() || self.node.is_some();
        // An empty list beside `node` or `all` must not come to mean every guest.
        if self.vmids.as_ref().map_or(!narrows && !self.all, Vec::is_empty) {
            return Err(Error::input(
                "Choose guests with `vmids` (not empty), `tag`, `pool` or `node`, or with `all: true`.",
            ));
        }
        let filter = GuestFilter {
            tag: self.tag.clone(),
            pool: self.pool.clone(),
            node: self.node.clone(),
            ..GuestFilter::default()
        };
        let mut rows = filter.guests(pve).await?;
        let mut unmatched: BTreeSet<_> = self.vmids.iter().flatten().copied().collect();
        if self.vmids.is_some() {
            rows.retain(|row| unmatched.remove(&row.vmid()));
        } else if let Some(reason) = pve.model().hidden_guests().await?.reason() {
            pve.warn(format!("Guests that the token cannot see may match too. {reason}"));
        }
        if rows.len() > self.max_guests {
            let count = rows.len();
            let most = self.max_guests;
            let message = format!(
                "{count} guests match, more than `max_guests` ({most}). Narrow the choice, or raise it."
            );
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
