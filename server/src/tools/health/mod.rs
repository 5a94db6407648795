//! "Is anything wrong?"

mod cluster;
mod guests;
mod hosts;
mod report;
mod space;
mod survey;
mod tasks;

use std::time::Duration;

use super::common::prelude::*;
use survey::Survey;

/// Is anything wrong? Checks quorum, nodes, storage, disks, services, certificates, failed tasks, HA, replication,
/// Ceph, locks, onboot guests, backups and snapshots. Worst first, with next steps; `not_checked` is what it could
/// not see.
#[derive(Deserialize, JsonSchema)]
pub struct Health {
    #[serde(default = "super::coverage::a_week")]
    #[schemars(range(min = 0, max = 36_500))]
    backup_max_age_days: f64,
    /// For the onboot and snapshot checks.
    #[serde(default = "hundred")]
    #[schemars(range(max = 10_000))]
    max_guests: usize,
    #[serde(default = "twenty_five")]
    #[schemars(range(min = 1, max = 600))]
    timeout_seconds: u64,
}

fn hundred() -> usize {
    100
}

fn twenty_five() -> u64 {
    25
}

impl Query for Health {
    const NAME: &str = "proxmox_health";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let survey = Survey::begin(pve, Duration::from_secs(self.timeout_seconds)).await?;
        cluster::nodes(&survey);
        space::of_nodes(&survey);
        space::of_storage(&survey);
        tokio::join!(
            cluster::quorum(&survey),
            cluster::ha(&survey),
            cluster::ceph(&survey),
            hosts::services(&survey),
            hosts::certificates(&survey),
            hosts::replication(&survey),
            tasks::failures(&survey),
            tasks::locks(&survey),
            guests::backups(&survey, self.backup_max_age_days),
            hosts::disks(&survey),
            guests::onboot(&survey, self.max_guests),
            guests::snapshots(&survey, self.max_guests),
        );
        Ok(survey.into_report().render(pve))
    }
}
