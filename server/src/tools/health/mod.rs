//! "Is anything wrong?"
//!
//! A call chooses its [rules], [reads](read) what they need into [`Facts`], runs each rule on those, and makes a
//! [report] of what they found and of what could not be read.

mod check;
mod details;
mod fixes;
mod need;
mod pbs_fixes;
mod read;
mod report;
mod rules;
mod subjects;
mod survey;

use std::time::Duration;

use tokio::time::Instant;

use super::{
    common::{List, prelude::*},
    foresight,
};
use crate::error::Kind;
use check::{Check, Scope};
use need::Need;
use read::{Facts, Limits};
use report::Report;
use rules::{Profile, Rule};
pub use rules::{RuleSummary, health_rules};
use subjects::Subjects;
use survey::Survey;

/// Is anything wrong, or about to be? Checks nodes, storage, disks, HA failover, replication, Ceph, tasks, backups and
/// every guest. Worst first, with the calls that `fix` it; `not_checked` is what it could not see.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Health {
    /// One guest in depth: why it is down, slow or not backed up.
    vmid: Option<Vmid>,
    /// Explain this node in depth.
    node: Option<NodeName>,
    /// Instead: what if these nodes failed?
    without_nodes: Option<Vec<List<NodeName>>>,
    /// Other rules; upgrade is PVE 8 to 9.
    profile: Option<Profile>,
    #[serde(default = "super::backups::coverage::default_max_age_days")]
    #[schemars(range(min = 0, max = 36_500))]
    backup_max_age_days: f64,
    /// Default: all.
    #[schemars(range(max = 10_000))]
    max_guests: Option<usize>,
    #[serde(default = "default_timeout_seconds")]
    #[schemars(range(min = 1, max = 600))]
    timeout_seconds: u64,
}

fn default_timeout_seconds() -> u64 {
    25
}

impl Query for Health {
    const NAME: &str = "proxmox_health";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let deadline = Instant::now() + Duration::from_secs(self.timeout_seconds);
        let lost: Vec<NodeName> =
            self.without_nodes.iter().flatten().flat_map(|names| names.to_vec()).collect();
        if !lost.is_empty() {
            if self.vmid.is_some() || self.node.is_some() || self.profile.is_some() {
                return Err(Error::input(
                    "`without_nodes` is about the whole cluster, and takes no guest, `node` or `profile`.",
                ));
            }
            let late = |_| Error::new(Kind::Unreachable, "Proxmox did not answer within `timeout_seconds`.");
            return tokio::time::timeout_at(deadline, Box::pin(foresight::without_nodes(pve, &lost)))
                .await
                .map_err(late)?;
        }
        let scope = match (self.vmid, self.node) {
            (Some(vmid), _) => Scope::Guest(vmid),
            (None, Some(node)) => Scope::Node(node),
            (None, None) => Scope::Cluster,
        };
        let profile = self.profile.unwrap_or(Profile::Default);
        let mut rules: Vec<&Rule> = profile.rules().filter(|rule| scope.has(rule.check)).collect();
        if pve.backup_servers().is_empty() {
            rules.retain(|rule| rule.check != Check::BackupServer);
        }
        let has_details = profile == Profile::Default && !matches!(scope, Scope::Cluster);
        let mut needs: Vec<Need> = rules.iter().flat_map(|rule| rule.needs).copied().collect();
        needs.extend(has_details.then_some(Need::Journal));

        let first_reads = async { tokio::try_join!(Subjects::read(pve, scope), pve.protected_guests()) };
        let (mut subjects, protected) = tokio::time::timeout_at(deadline, first_reads).await.map_err(|_| {
            let message =
                "Proxmox did not list its nodes and guests within `timeout_seconds`, so nothing was checked.";
            Error::new(Kind::Unreachable, message)
        })??;
        subjects.keep_storages_of_guest(pve, deadline).await;
        let survey = Survey::new(pve, subjects, &needs, deadline);
        let limits = Limits { backup_max_age_days: self.backup_max_age_days, max_guests: self.max_guests };
        let (facts, gaps) = Facts::read(survey, limits).await;

        let mut report = Report::new(pve, &rules, &gaps);
        for rule in rules {
            report.add(rule, &facts, &protected);
            // A rule may go through 10,000 guests, and other calls share this thread.
            tokio::task::yield_now().await;
        }
        if has_details {
            report.add_details(details::of(&facts), &gaps);
        }
        Ok(report.render(&facts))
    }
}
