//! Scheduled backups.

use super::{Destination, Mode, NotesTemplate, first_run, pruning::retention_of};
use crate::{
    engine::{Endpoint, Target},
    ids::text_id,
    pve::{retention::Retention, split_list},
    tools::common::{Comment, List, Schedule, prelude::*},
};

text_id!(JobId, about: "From proxmox_list_backup_jobs.",
    expected: "a backup job's id, as proxmox_list_backup_jobs gives it",
    pattern: r"\w[\w.:-]{0,49}");

/// Lists scheduled backup jobs.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListBackupJobs {}

impl Query for ListBackupJobs {
    const NAME: &str = "proxmox_list_backup_jobs";
    const TOOLSET: Toolset = Toolset::Backups;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["jobs"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        Ok(listing("jobs", pve.rows(api!["cluster", "backup"], &["id"]).await?))
    }
}

#[derive(Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    #[default]
    Zstd,
    Gzip,
    Lzo,
    #[serde(rename = "0")]
    None,
}

/// Schedules backups of one of `all`, `vmid` or `pool`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CreateBackupJob {
    /// Default: a new one.
    id: Option<JobId>,
    schedule: Schedule,
    storage: StorageId,
    all: Option<bool>,
    /// With `all`: guests to leave out.
    #[serde(default)]
    exclude: List<Vmid>,
    /// Such as 100,101.
    #[serde(default)]
    vmid: List<Vmid>,
    pool: Option<PoolId>,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    compress: Compression,
    #[serde(default = "yes")]
    enabled: bool,
    #[serde(default)]
    mailto: List<String>,
    comment: Option<Comment>,
    notes_template: Option<NotesTemplate>,
    /// True applies the storage's retention; false keeps all. Required if it has one.
    prune: Option<bool>,
    /// Its own instead, such as keep-daily=7,keep-weekly=4.
    retention: Option<String>,
}

impl CreateBackupJob {
    fn prunes(&self) -> bool {
        self.prune == Some(true) || self.retention.is_some()
    }

    fn own_rule(&self) -> Result<Option<String>> {
        match self.retention.as_deref().map(str::parse::<Retention>).transpose()? {
            None => Ok(None),
            Some(_) if self.prune == Some(false) => Err(Error::input(
                "`retention` erases older backups, and `prune: false` keeps them. Give only one.",
            )),
            Some(Retention::Prunes(rule)) => Ok(Some(rule)),
            Some(Retention::KeepsAll) => Err(Error::input(
                "`retention` needs a count above 0. To keep every backup, pass `prune: false`.",
            )),
        }
    }
}

impl Change for CreateBackupJob {
    const NAME: &str = "proxmox_create_backup_job";
    const TOOLSET: Toolset = Toolset::Backups;
    const GATE: Gate<Self> = Gate::DestructiveIf("`prune` or `retention` is set", Self::prunes);
    const EXAMPLE: &str = r#"{"schedule": "sun 04:00", "storage": "pbs", "pool": "prod"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let all = self.all == Some(true);
        if !all && !self.exclude.is_empty() {
            return Err(Error::input("`exclude` goes with `all`."));
        }
        let whom = match (all, self.vmid.joined(), &self.pool) {
            (true, None, None) => {
                self.exclude.joined().map_or("all guests".to_owned(), |but| format!("all guests but {but}"))
            }
            (false, Some(vmids), None) => format!("guests {vmids}"),
            (false, None, Some(pool)) => format!("pool {pool}"),
            _ => return Err(Error::input("Give exactly one of `all`, `vmid` and `pool`.")),
        };
        let (prunes, own_rule) = (self.prunes(), self.own_rule()?);
        let to = Destination::read(pve, self.storage, prunes).await?.with_own_rule(own_rule);
        let is_decided = prunes || self.prune.is_some();
        let undecided = if is_decided { None } else { overridden_retention(pve, &to.storage).await };
        if !self.vmid.is_empty() {
            let guests = pve.model().guests().await?;
            for vmid in self.vmid.iter().filter(|vmid| guests.with_id(**vmid).is_none()) {
                pve.warn(format!(
                    "The token sees no guest {vmid}. While there is none, each run ends in an error."
                ));
            }
        }
        let endpoint = to
            .add_to(api!["cluster", "backup"].with("schedule", &self.schedule))
            .with_flag("all", all)
            .with("exclude", &self.exclude)
            .with("vmid", &self.vmid)
            .with("pool", &self.pool)
            .with("mode", word(self.mode))
            .with("compress", word(self.compress))
            .with("enabled", self.enabled)
            .with("mailto", self.mailto)
            .with("comment", self.comment)
            .with("notes-template", self.notes_template);
        let id = self.id.map_or_else(|| id_for(&endpoint), |id| id.to_string());
        let words = format!("Schedule backups of {whom} to {} at {}", to.storage, self.schedule);
        let mut erased = Vec::from_iter(to.pruned(format!("{whom}, on every run,")));
        if prunes && to.obstacle().is_none() {
            let foreseen = Box::pin(first_run::pruned_by(pve, &endpoint)).await;
            erased.extend(pve.or_warn("What the first run would prune", foreseen).flatten());
        }
        let step = Step::post(endpoint.with("id", &id), words).erasing(erased);
        let reply = json!({
            "id": id, "schedule": self.schedule, "storage": to.storage, "created": true, "retention": to.outcome(),
        });
        // Proxmox would take the job, and then fail every run.
        Ok(Plan::new([step], reply).blocked_by(to.obstacle().map(Error::blocked)).blocked_by(undecided))
    }
}

/// Neither choice is safe as a default: applying a retention erases backups, and overriding it fills the storage.
async fn overridden_retention(pve: &Reader, storage: &StorageId) -> Option<Error> {
    let retention = match retention_of(pve, &json!({ "storage": storage })).await {
        Ok(Retention::KeepsAll) => return None,
        Ok(Retention::Prunes(rule)) => format!("Backups on {storage} have a retention ({rule})."),
        Err(unknown) => format!("Whether backups on {storage} have a retention cannot be told: {unknown}"),
    };
    Some(Error::blocked(format!(
        "{retention} Pass `prune: true`, which is destructive, to apply it after each run, or `retention` \
         to give the job its own. Or pass `prune: false` to keep every backup, which fills the storage in time."
    )))
}

/// Proxmox does not say which id it invents for a job, so we derive one from the job's settings. A repeated call then
/// fails instead of making a second job.
fn id_for(job: &Endpoint) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, json!(job.params()).to_string().as_bytes());
    format!("backup-{}", hex::encode(&digest.as_ref()[..6]))
}

/// Deletes a backup job. Its backups stay.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DeleteBackupJob {
    id: JobId,
}

impl Change for DeleteBackupJob {
    const NAME: &str = "proxmox_delete_backup_job";
    const TOOLSET: Toolset = Toolset::Backups;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"id": "nightly"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let endpoint = api!["cluster", "backup", self.id];
        let job = match pve.get(endpoint.clone()).await {
            // A token may be allowed to delete a job that it may not read. That job could cover any guest.
            Err(error) if error.kind == crate::error::Kind::Http(403) => None,
            job => Some(job?),
        };
        let covered = job.as_ref().map_or(vec![Target::AllGuests], covered_by);
        let step = Step::delete(endpoint, format!("Delete backup job {}", self.id)).touching(covered);
        Ok(Plan::new([step], json!({ "id": self.id, "deleted": true, "job": job })))
    }
}

fn covered_by(job: &Value) -> Vec<Target> {
    if let Ok(pool) = job.text("pool").parse() {
        return vec![Target::GuestsIn(pool)];
    }
    if job.flag("all") {
        return vec![job.text("node").parse().map_or(Target::AllGuests, Target::GuestsOn)];
    }
    let listed = split_list(job.text("vmid")).filter_map(|vmid| vmid.parse().ok());
    listed.chain(job.vmid()).map(Target::Guest).collect()
}
