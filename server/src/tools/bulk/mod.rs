//! One action over many guests.

mod backup;
mod batch;
mod each;
mod eligibility;
mod migrate;
mod selection;
mod tally;

use std::time::Duration;

use super::common::prelude::*;
use crate::ids::SnapshotName;
pub(super) use selection::{Member, Selectors};
pub(super) use tally::{Tally, Verdict};

/// One action on the guests that match all given of vmids, tag, pool and node. Skips templates, protected guests
/// and those already so; goes on past a failure; never hard-stops. migrate with node drains it; running containers
/// restart.
#[derive(Deserialize, JsonSchema)]
pub(super) struct BulkAction {
    action: Action,
    #[serde(flatten)]
    selectors: Selectors,
    /// For snapshot.
    snapname: Option<SnapshotName>,
    /// For backup.
    storage: Option<StorageId>,
    /// Backup: erase older ones by the storage's retention.
    #[serde(default)]
    prune: bool,
    /// Let disks go whose forced deletion is queued.
    #[serde(default)]
    apply_pending_deletions: bool,
    /// For migrate. Default: by free memory.
    target: Option<NodeName>,
    /// Copy running VMs' local disks. Default true.
    with_local_disks: Option<bool>,
    /// Seconds a guest may take to stop.
    #[schemars(range(min = 1, max = 3600))]
    shutdown_timeout: Option<u32>,
    /// False only submits a backup or migration.
    #[serde(default = "yes")]
    wait: bool,
    /// Seconds a task.
    #[serde(default = "default_wait_timeout")]
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: u64,
}

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Start,
    Shutdown,
    Reboot,
    Snapshot,
    Backup,
    Migrate,
}

fn default_wait_timeout() -> u64 {
    120
}

impl Change for BulkAction {
    const NAME: &str = "proxmox_bulk_action";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::DestructiveIf("`prune` or `apply_pending_deletions` is true", |args| {
        args.prune || args.apply_pending_deletions
    });
    const EXAMPLE: &str = r#"{"action": "start", "tag": "dev"}"#;
    const LOGGED_RESULT: &[&str] = &["ok", "counts", "failed", "not_begun"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        self.check_options()?;
        match (self.action, &self.snapname, &self.storage) {
            (Action::Start, ..) => each::start(pve, &self).await,
            (Action::Shutdown, ..) => each::shut_down(pve, &self).await,
            (Action::Reboot, ..) => each::reboot(pve, &self).await,
            (Action::Snapshot, Some(name), _) => each::snapshot(pve, &self, name).await,
            (Action::Snapshot, None, _) => Err(Error::input("A snapshot needs `snapname`.")),
            (Action::Backup, _, Some(storage)) => backup::plan(pve, &self, storage).await,
            (Action::Backup, _, None) => Err(Error::input("A backup needs `storage`.")),
            (Action::Migrate, ..) => migrate::plan(pve, &self).await,
        }
    }
}

impl BulkAction {
    fn check_options(&self) -> Result<()> {
        let options = [
            ("snapname", self.snapname.is_some(), Action::Snapshot),
            ("storage", self.storage.is_some(), Action::Backup),
            ("prune", self.prune, Action::Backup),
            ("target", self.target.is_some(), Action::Migrate),
            ("with_local_disks", self.with_local_disks.is_some(), Action::Migrate),
            (
                "shutdown_timeout",
                self.shutdown_timeout.is_some() && self.action != Action::Reboot,
                Action::Shutdown,
            ),
        ];
        match options.into_iter().find(|(_, is_given, action)| *is_given && *action != self.action) {
            Some((name, _, action)) => {
                Err(Error::input(format!("`{name}` is only for the action {}.", json!(action))))
            }
            None => Ok(()),
        }
    }

    /// How long to await the tasks that Proxmox runs over many guests.
    fn timeout(&self) -> Option<Duration> {
        self.wait.then(|| Duration::from_secs(self.wait_timeout))
    }
}
