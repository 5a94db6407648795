//! Backups: those that exist, making one, and the jobs that make them.

pub(super) mod coverage;
mod first_run;
mod jobs;
pub(super) mod pruning;
mod survey;
mod vzdump;

use std::cmp::Reverse;

use super::common::prelude::*;
use crate::pve::RawRow;
pub(super) use jobs::{CreateBackupJob, DeleteBackupJob, ListBackupJobs};
pub(super) use survey::{Found, Survey};
use vzdump::NotesTemplate;
pub(super) use vzdump::{Destination, Mode};

/// Lists backups on all storages and nodes, newest first.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListBackups {
    /// Only this node's storages.
    node: Option<NodeName>,
    vmid: Option<Vmid>,
}

impl Query for ListBackups {
    const NAME: &str = "proxmox_list_backups";
    const TOOLSET: Toolset = Toolset::Backups;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;
    const LISTS: &[&str] = &["backups"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let survey = Survey::<RawRow>::take(pve, self.node.as_ref(), self.vmid).await?;
        let mut rows: Vec<(&Found<RawRow>, &RawRow)> =
            survey.found.iter().flat_map(|found| found.backups.iter().map(move |row| (found, row))).collect();
        rows.sort_by_cached_key(|(_, row)| row.read::<Order>().newest_first());
        let count = rows.len();
        let page = pve.page_of(rows.into_iter().map(|(Found { storage, node, shared, .. }, row)| {
            merged(row.value(), json!({ "storage": storage, "node": node, "shared": shared }))
        }));
        Ok(json!({ "node": self.node, "count": count, "backups": page }))
    }
}

/// What backups are sorted by.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    ctime: Value,
    volid: String,
}

impl Order {
    fn newest_first(self) -> (Reverse<Option<i64>>, String) {
        (Reverse(json!({ "ctime": self.ctime }).integer("ctime")), self.volid)
    }
}

/// Backs up a guest now. Older backups are all kept unless `prune`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RunBackup {
    vmid: Vmid,
    storage: StorageId,
    /// suspend and stop cause downtime.
    #[serde(default)]
    mode: Mode,
    /// Erase backups beyond the storage's retention.
    #[serde(default)]
    prune: bool,
    notes_template: Option<NotesTemplate>,
}

impl Change for RunBackup {
    const NAME: &str = "proxmox_run_backup";
    const TOOLSET: Toolset = Toolset::Backups;
    const GATE: Gate<Self> = Gate::DestructiveIf("`prune` is true", |backup| backup.prune);
    const EXAMPLE: &str = r#"{"vmid": 100, "storage": "nas", "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let ((guest, status), to) =
            tokio::try_join!(pve.guest(self.vmid), Destination::read(pve, self.storage, self.prune))?;
        // Proxmox checks this privilege only inside the task.
        let lack = pve.missing_privilege(&format!("/vms/{}", guest.vmid), "VM.Backup").await;
        let reply =
            guest.reply(json!({ "storage": to.storage, "mode": self.mode, "retention": to.outcome() }));
        Ok(Plan::new([to.back_up(&guest, self.mode, self.notes_template)], reply)
            .blocked_by(guest.lock_in(&status, &[]))
            .likely_failure(to.obstacle().or_else(|| to.obstacle_for(&guest, &status, self.mode)))
            .likely_failure(lack))
    }
}
