//! Replication of a guest's ZFS disks to another node.

use std::collections::{BTreeSet, HashMap};

use super::common::{Comment, ContentFilter, Filtered, Schedule, joined, prelude::*, require_node};
use crate::{ids::text_id, pve::attached_volumes};

text_id!(JobId, about: "Such as 100-0.",
    expected: "a replication job's id: a VMID, a hyphen and a number, such as 100-0",
    pattern: r"[1-9][0-9]{2,8}-[0-9]{1,9}");

/// Lists replication jobs, with each one's last sync and error.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListReplication {}

impl Query for ListReplication {
    const NAME: &str = "proxmox_list_replication";
    const TOOLSET: Toolset = Toolset::Replication;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["jobs"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        const JOBS: Filtered = Filtered { things: "Jobs", below: "/vms", privileges: &["VM.Audit"] };
        let jobs = JOBS.rows(pve, api!["cluster", "replication"], &["guest", "jobnum"]).await?;
        let mut states = HashMap::new();
        if !jobs.is_empty() {
            // Only the node that runs a job knows how it fares.
            let by_node = pve.on_nodes(None, |node| pve.rows(api!["nodes", node, "replication"], &[])).await;
            let rows =
                pve.or_warn("The jobs' state", by_node).into_iter().flatten().flat_map(|(_, rows)| rows);
            states.extend(rows.map(|row| (row.text("id").to_owned(), row)));
        }
        let with_state = |job: Value| {
            let state = states.remove(job.text("id")).unwrap_or_default();
            merged(job, state)
        };
        Ok(listing("jobs", jobs.into_iter().map(with_state).collect()))
    }
}

/// Replicates a guest's ZFS disks to another node on a schedule.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CreateReplication {
    vmid: Vmid,
    target: NodeName,
    #[serde(default)]
    job_number: u32,
    #[serde(default = "quarter_hourly")]
    schedule: Schedule,
    /// MB/s; 0 is no limit.
    #[schemars(range(min = 0))]
    rate: Option<f64>,
    comment: Option<Comment>,
    disable: Option<bool>,
}

fn quarter_hourly() -> Schedule {
    "*/15".parse().expect("the schedule is a literal")
}

impl Change for CreateReplication {
    const NAME: &str = "proxmox_create_replication";
    const TOOLSET: Toolset = Toolset::Replication;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 107, "target": "pve2"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let rate = self.rate.filter(|rate| *rate > 0.0);
        if rate.is_some_and(|rate| rate < 1.0) {
            return Err(Error::input("`rate` must be at least 1 MB/s, or 0 for no limit."));
        }
        let id: JobId = format!("{}-{}", self.vmid, self.job_number).parse()?;
        let target = self.target;
        let ((guest, config), nodes, jobs) = tokio::try_join!(
            pve.read_guest(self.vmid, &["config"]),
            pve.nodes(),
            pve.model().replication_jobs()
        )?;
        require_node(&nodes, "target", &target)?;
        let obstacle = if guest.node == target {
            Some(format!("{guest} is on the target already."))
        } else {
            let is_taken = jobs.iter().any(|job| job["id"] == *id);
            is_taken.then(|| format!("There is a job {id} already; pass another `job_number`."))
        };
        let has_job = jobs.iter().any(|job| job["target"] == *target && job["guest"] == json!(guest.vmid));
        if guest.node != target && !has_job {
            warn_of_old_replicas(pve, &guest, &config, &target).await;
        }
        let endpoint = api!["cluster", "replication"]
            .with("id", &id)
            .with("type", "local")
            .with("target", &target)
            .with("schedule", &self.schedule)
            .with("rate", rate)
            .with("comment", self.comment)
            .with_flag("disable", self.disable == Some(true));
        let step = Step::post(endpoint, format!("Replicate {guest} to {target} at {}", self.schedule));
        let reply = guest.reply(json!({ "id": id, "target": target, "created": true }));
        Ok(Plan::new([step], reply).likely_failure(obstacle))
    }
}

/// Removing a job deletes the snapshots that the guest's disks shared with their replicas.
async fn warn_of_old_replicas(pve: &Reader, guest: &Guest, config: &Value, target: &NodeName) {
    let Some(storages) = pve.or_warn("The storages", pve.model().storages().await) else { return };
    let is_replicable = |id: &StorageId| storages.definition(id).is_some_and(|row| row["type"] == "zfspool");
    let disks = attached_volumes(config);
    let in_use: BTreeSet<_> = disks.iter().map(|disk| disk.volid.storage()).filter(is_replicable).collect();
    for storage in in_use {
        let listed = ContentFilter { content: None, vmid: Some(guest.vmid) }
            .read::<Value>(pve, target, &storage)
            .await;
        let rows = pve.or_warn(&format!("Storage {storage} on {target}"), listed).unwrap_or_default();
        let volids = disks.iter().map(|disk| &disk.volid);
        let old: Vec<_> = volids.filter(|volid| rows.iter().any(|row| row["volid"] == ***volid)).collect();
        if !old.is_empty() {
            pve.warn(format!(
                "{target} already has {}, probably the replicas of an earlier job. Unless they share a snapshot with \
                 the guest's disks, every run fails with \"No common base snapshot\". To start afresh, delete this job \
                 with `erase_replicas` and make it again.",
                joined(old, ", ")
            ));
        }
    }
}

/// Removes a replication job. The replicas stay on the target unless `erase_replicas`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DeleteReplication {
    id: JobId,
    /// Drop it at once, with no cleanup.
    force: Option<bool>,
    #[serde(default)]
    erase_replicas: bool,
}

impl Change for DeleteReplication {
    const NAME: &str = "proxmox_delete_replication";
    const TOOLSET: Toolset = Toolset::Replication;
    const GATE: Gate<Self> = Gate::DestructiveIf("`erase_replicas` is true", |delete| delete.erase_replicas);
    const EXAMPLE: &str = r#"{"id": "101-0"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let id = self.id;
        let forced = self.force == Some(true);
        let erases = self.erase_replicas;
        if forced && erases {
            return Err(Error::input(
                "`force` skips the cleanup that `erase_replicas` asks for; give only one.",
            ));
        }
        let vmid: Vmid = id.split('-').next().unwrap_or_default().parse()?;
        let endpoint = api!["cluster", "replication", id];
        // Proxmox would report success for a forced removal of a job that is not there.
        let job = pve.get(endpoint.clone()).await?;
        let replicas = format!("the replicas of guest {vmid} on {}", job.text("target"));
        // It refuses `keep` beside `force`, which erases nothing anyway.
        let endpoint = endpoint.with_flag("force", forced).with_flag("keep", !forced && !erases);
        let when =
            if forced { "The job is gone" } else { "The job goes at its next run, within a minute or so" };
        if !forced && !erases {
            pve.warn("A new job to that node fails while these replicas remain, unless they hold a snapshot of the guest.");
        }
        let note = format!("{when}, and {replicas} {}.", if erases { "are erased" } else { "stay" });
        let step = Step::delete(endpoint, format!("Remove replication job {id}"))
            .erasing(erases.then_some(replicas));
        Ok(Plan::new([step], json!({ "id": id, "deleted": true, "note": note })))
    }
}
