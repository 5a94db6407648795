//! One action over many guests.

mod backup;
mod batch;
mod config;
mod each;
mod eligibility;
mod exec;
mod migrate;
mod power;
mod selection;
mod snapshots;
mod tally;

use std::time::Duration;

use super::{
    common::{joined, prelude::*},
    config::CommonEdit,
};
use crate::ids::SnapshotName;
pub(super) use migrate::round_trips;
pub(super) use selection::{Member, Selectors};
pub(super) use tally::{Tally, Verdict};

/// One action on guests that match all selectors. Skips templates, protected guests and those already so;
/// goes on past a failure; keeps start order. migrate with node drains it; running containers restart.
#[derive(Deserialize, JsonSchema)]
pub(super) struct BulkAction {
    action: Action,
    #[serde(flatten)]
    selectors: Selectors,
    snapname: Option<SnapshotName>,
    command: Option<String>,
    #[serde(flatten)]
    edit: CommonEdit,
    storage: Option<StorageId>,
    /// Erase backups beyond the retention.
    #[serde(default)]
    prune: bool,
    /// Let disks go whose forced deletion is queued.
    #[serde(default)]
    apply_pending_deletions: bool,
    /// Default: by free memory.
    target: Option<NodeName>,
    /// Copy running VMs' local disks. Default true.
    with_local_disks: Option<bool>,
    /// Seconds a guest.
    #[schemars(range(min = 1, max = 3600))]
    shutdown_timeout: Option<u32>,
    /// Shut down HA's VMs too; hard after 30 min.
    #[serde(default)]
    ha_vms: bool,
    /// False only submits a backup or migration.
    #[serde(default = "yes")]
    wait: bool,
    /// Seconds a task or command.
    #[serde(default = "default_wait_timeout")]
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: u64,
}

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Start,
    Shutdown,
    Reboot,
    Snapshot,
    Backup,
    Migrate,
    Exec,
    Config,
    DeleteSnapshot,
}

fn default_wait_timeout() -> u64 {
    120
}

impl Change for BulkAction {
    const NAME: &str = "proxmox_bulk_action";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::DestructiveIf(
        "it has delete_snapshot, `prune`, `apply_pending_deletions` or a tier 3 edit",
        Self::is_destructive,
    );
    const EXAMPLE: &str = r#"{"action": "start", "tag": "dev"}"#;
    const LOGGED_RESULT: &[&str] = &["ok", "counts", "failed", "not_begun"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        self.check_options()?;
        let missing = |name: &str| Error::input(format!("The action {} needs `{name}`.", json!(self.action)));
        match self.action {
            Action::Start => power::start(pve, &self).await,
            Action::Shutdown => power::shut_down(pve, &self).await,
            Action::Reboot => power::reboot(pve, &self).await,
            Action::Snapshot | Action::DeleteSnapshot => {
                snapshots::plan(pve, &self, self.snapname.as_ref().ok_or_else(|| missing("snapname"))?).await
            }
            Action::Backup => {
                backup::plan(pve, &self, self.storage.as_ref().ok_or_else(|| missing("storage"))?).await
            }
            Action::Migrate => migrate::plan(pve, &self).await,
            Action::Exec => {
                exec::plan(pve, &self, self.command.as_deref().ok_or_else(|| missing("command"))?).await
            }
            Action::Config => config::plan(pve, &self).await,
        }
    }
}

impl BulkAction {
    fn is_destructive(&self) -> bool {
        self.prune
            || self.apply_pending_deletions
            || self.action == Action::DeleteSnapshot
            || self.edit.is_destructive()
    }

    fn check_options(&self) -> Result<()> {
        let options: [(&str, bool, &[Action]); 10] = [
            ("snapname", self.snapname.is_some(), &[Action::Snapshot, Action::DeleteSnapshot]),
            ("command", self.command.is_some(), &[Action::Exec]),
            ("set", self.edit.sets(), &[Action::Config]),
            ("unset", self.edit.unsets(), &[Action::Config]),
            ("storage", self.storage.is_some(), &[Action::Backup]),
            ("prune", self.prune, &[Action::Backup]),
            ("target", self.target.is_some(), &[Action::Migrate]),
            ("with_local_disks", self.with_local_disks.is_some(), &[Action::Migrate]),
            ("shutdown_timeout", self.shutdown_timeout.is_some(), &[Action::Shutdown, Action::Reboot]),
            ("ha_vms", self.ha_vms, &[Action::Shutdown]),
        ];
        match options.into_iter().find(|(_, is_given, actions)| *is_given && !actions.contains(&self.action))
        {
            Some((name, _, actions)) => {
                let actions = joined(actions.iter().map(|action| json!(action)), " or ");
                Err(Error::input(format!("`{name}` is only for the action {actions}.")))
            }
            None => Ok(()),
        }
    }

    /// How long to await the tasks that Proxmox runs over many guests.
    fn timeout(&self) -> Option<Duration> {
        self.wait.then(|| Duration::from_secs(self.wait_timeout))
    }
}
