//! "Is anything wrong?"

mod backups;
mod check;
mod cluster;
mod depth;
mod fixes;
mod guests;
mod ha;
mod hidden;
mod hosts;
mod locks;
mod narrow;
mod orphans;
mod pools;
mod report;
mod space;
mod survey;
mod tasks;

use std::time::Duration;

use super::common::{GuestRow, prelude::*};
use backups::Backups;
use check::Scope;
use survey::Survey;

/// Is anything wrong? Checks quorum, nodes, storage, ZFS, disks, services, certificates, failed tasks, HA, replication,
/// Ceph, guest states, locks, onboot, backups and snapshots. Worst first, with the calls that `fix` it; `not_checked` is what it could
/// not see.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Health {
    /// One guest in depth: why it is down, slow or not backed up.
    vmid: Option<Vmid>,
    /// Explain this node in depth.
    node: Option<NodeName>,
    #[serde(default = "super::backups::coverage::default_max_age_days")]
    #[schemars(range(min = 0, max = 36_500))]
    backup_max_age_days: f64,
    /// For per-guest checks. Default: 100.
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
        let scope = match (self.vmid, self.node) {
            (Some(vmid), _) => Scope::Guest(vmid),
            (None, Some(node)) => Scope::Node(node),
            (None, None) => Scope::Cluster,
        };
        let timeout = Duration::from_secs(self.timeout_seconds);
        let begun = tokio::time::timeout(timeout, Survey::begin(pve, scope, timeout, self.max_guests)).await;
        let mut survey = begun.map_err(|_| {
            let message =
                "Proxmox did not list its nodes and guests within `timeout_seconds`, so nothing was checked.";
            Error::new(crate::error::Kind::Unreachable, message)
        })??;
        let (subject, config) = match &survey.scope {
            Scope::Cluster => (None, Value::Null),
            Scope::Node(node) => (Some(format!("node {node}")), Value::Null),
            Scope::Guest(_) => {
                (survey.guests.first().map(GuestRow::label), depth::guest::read_config(&mut survey).await)
            }
        };
        cluster::nodes(&survey);
        space::of_nodes(&survey);
        space::of_storage(&survey);
        guests::states(&survey);
        tokio::join!(
            cluster::quorum(&survey),
            ha::check(&survey),
            cluster::ceph(&survey),
            hidden::check(&survey),
            hosts::services(&survey),
            hosts::certificates(&survey),
            hosts::replication(&survey),
            locks::check(&survey),
            backups_and_tasks(&survey, self.backup_max_age_days),
            pools::check(&survey),
            orphans::check(&survey),
            hosts::disks(&survey),
            guests::onboot(&survey),
            guests::snapshots(&survey),
            in_depth(&survey, &config),
        );
        Ok(survey.into_report().render(pve, subject.as_deref()))
    }
}

/// A failed backup is over once its guests have newer backups, so the two checks go together.
async fn backups_and_tasks(survey: &Survey<'_>, max_age_days: f64) {
    let (failures, backups) = tokio::join!(tasks::read(survey), Backups::read(survey, max_age_days));
    backups.check(survey);
    if matches!(survey.scope, Scope::Guest(_)) {
        depth::guest::describe_backups(survey, &backups);
    }
    tasks::check(survey, failures, &backups.coverage);
}

async fn in_depth(survey: &Survey<'_>, config: &Value) {
    match survey.scope {
        Scope::Cluster => {}
        Scope::Node(_) => depth::node::check(survey).await,
        Scope::Guest(_) => depth::guest::check(survey, config).await,
    }
}
