//! Upgrading the packages of many guests, each behind a snapshot.

mod candidates;
mod reply;
mod report;
mod steps;

use futures::FutureExt;
use jiff::Timestamp;

use super::{
    bulk::Selectors,
    common::{counted, prelude::*},
    guest::check_command_line,
};
use crate::{error::Kind, ids::SnapshotName};
use candidates::Candidate;

/// Upgrades are heavy on a storage, and a failure should find few other guests halfway.
const GUESTS_AT_ONCE: usize = 4;

/// Upgrades the packages of running Linux guests (apt, dnf, apk, pacman, zypper) that match all given selectors. A guest
/// with pending upgrades gets a snapshot, the upgrade, and a check that no service has newly failed. The first goes
/// alone, and none begins after a failure. Guests that no snapshot would cover are left out. Reboots nothing.
#[derive(Deserialize, JsonSchema)]
pub(super) struct UpdateGuests {
    #[serde(flatten)]
    selectors: Selectors,
    /// A shell command that must exit 0 in each guest after its upgrade, within 300 s.
    check: Option<String>,
    /// Only refresh the package lists, and list what is pending.
    #[serde(default)]
    dry_run: bool,
    /// Roll a guest that fails back, which erases all that it wrote since the snapshot. Default: offer that call.
    #[serde(default)]
    rollback: bool,
    /// False deletes the snapshot of each guest that passes.
    #[serde(default = "yes")]
    keep_snapshot: bool,
    /// Seconds between the upgrade and the check. Default 5.
    #[serde(default = "default_settle")]
    #[schemars(range(min = 0, max = 600))]
    settle: u64,
    /// Seconds to wait for one guest's upgrade. Default 3600.
    #[serde(default = "default_timeout")]
    #[schemars(range(min = 1, max = 86_400))]
    timeout: u64,
}

fn default_settle() -> u64 {
    5
}

fn default_timeout() -> u64 {
    3600
}

impl Change for UpdateGuests {
    const NAME: &str = "proxmox_update_guests";
    const TOOLSET: Toolset = Toolset::Jobs;
    const GATE: Gate<Self> =
        Gate::DestructiveIf("`rollback` is true or `keep_snapshot` is false, except in a dry run", |args| {
            !args.dry_run && (args.rollback || !args.keep_snapshot)
        });
    const EXAMPLE: &str = r#"{"vmids": [207], "settle": 0}"#;
    const LOGGED_RESULT: &[&str] = &["ok", "counts", "failed", "not_begun", "rollback"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        if let Some(line) = &self.check {
            check_command_line("check", line)?;
        }
        let (candidates, tally) = candidates::choose(pve, &self.selectors).await?;
        let now = Timestamp::from_second(pve.now().await?)
            .map_err(|_| Error::new(Kind::BadReply, "Proxmox gave a time that cannot be."))?;
        let snapshot = snapshot_name(pve, now, &candidates)?;
        // Inside a guest, this tells the files of this call's upgrade from those of an earlier one.
        let run = pve.choose("run", |approved| Ok::<i64, Error>(approved.unwrap_or(now.as_second())))?;
        let routes = candidates.iter().map(|candidate| &candidate.route);
        let guests: Vec<_> = routes.clone().map(|route| route.guest.clone()).collect();
        let branches: Vec<_> = routes.map(|route| steps::of_guest(&self, route, &snapshot, run)).collect();
        let count = counted(guests.len(), "guest");
        let group = if self.dry_run {
            Step::group(branches, GUESTS_AT_ONCE, format!("List the pending upgrades of {count}"))
        } else {
            let words = format!(
                "Update {count}: the first alone, then up to {GUESTS_AT_ONCE} at a time, and no further one after a \
                 failure"
            );
            Step::group(branches, GUESTS_AT_ONCE, words).first_alone().stopping_at_failure()
        };
        let left_out = tally.left_out();
        let plan = Plan::with_async_reply((!guests.is_empty()).then_some(group), move |pve, outputs| {
            async move { reply::make(pve, &self, &snapshot, guests, tally, outputs).await }.boxed()
        });
        Ok(plan.leaving_out(left_out))
    }
}

/// The same for all guests, and free in each. It has only the day, so that a preview shows the name that a call takes.
fn snapshot_name(pve: &Reader, now: Timestamp, candidates: &[Candidate]) -> Result<SnapshotName> {
    let first = now.strftime("update-%Y%m%d").to_string();
    let (mut name, mut number) = (first.clone(), 1);
    while candidates.iter().any(|candidate| candidate.snapshots.contains(&name)) {
        number += 1;
        name = format!("{first}-{number}");
    }
    pve.choose("snapshot", |approved| approved.map_or_else(|| name.parse(), Ok))
}
