//! What the cluster does by itself: backup jobs, HA and replication.

use std::collections::HashMap;

use super::prelude::*;

pub(super) static BACKUP_JOBS: Table = Table {
    name: "backup_jobs",
    about: "vmid and exclude are lists, for has(). Write the column \"all\" in double quotes.",
    columns: &[
        text("id"),
        column("enabled", Form::Flag(true)),
        text("schedule"),
        time("next_run").keyed("next-run"),
        text("storage"),
        text("mode"),
        flag("all"),
        text("vmid"),
        text("exclude"),
        text("pool"),
        NODE,
        text("prune_backups").keyed("prune-backups"),
        text("comment"),
    ],
    tools: &["proxmox_list_backup_jobs"],
    read: |source| backup_jobs(source).boxed(),
};

async fn backup_jobs(source: &Source<'_>) -> Result<Vec<Cells>> {
    let defaults = json!({ "storage": "local", "mode": "snapshot" });
    let jobs = source.model().backup_jobs().await?;
    Ok(jobs.iter().map(|job| BACKUP_JOBS.cells_in(&merged(defaults.clone(), job.clone()))).collect())
}

pub(super) static HA: Table = Table {
    name: "ha",
    about: "The guests that HA manages. state is what was asked for; guests.hastate is what HA has reached.",
    columns: &[
        VMID,
        GUEST,
        text("sid"),
        text("state"),
        text("group"),
        integer("max_restart"),
        integer("max_relocate"),
        text("comment"),
    ],
    tools: &["proxmox_list_ha_resources"],
    read: |source| ha(source).boxed(),
};

async fn ha(source: &Source<'_>) -> Result<Vec<Cells>> {
    let resources = source.model().read_list(api!["cluster", "ha", "resources"], &["sid"]).await?;
    let cells_of = |resource: Value| {
        let vmid = resource.text("sid").rsplit(':').next();
        let defaults = json!({ "vmid": vmid, "state": "started", "max_restart": 1, "max_relocate": 1 });
        HA.cells_in(&merged(defaults, resource))
    };
    Ok(resources.into_iter().map(cells_of).collect())
}

pub(super) static REPLICATION: Table = Table {
    name: "replication",
    about: "Replication jobs, and how each one last went.",
    columns: &[
        VMID.keyed("guest"),
        GUEST,
        text("id"),
        text("source"),
        text("target"),
        text("schedule"),
        flag("disable"),
        real("rate"),
        time("last_sync"),
        time("next_sync"),
        real("duration"),
        integer("fail_count"),
        text("error"),
        text("comment"),
    ],
    tools: &["proxmox_list_replication"],
    read: |source| replication(source).boxed(),
};

async fn replication(source: &Source<'_>) -> Result<Vec<Cells>> {
    let (inventory, jobs) = tokio::try_join!(source.inventory(), source.model().replication_jobs())?;
    source.note_hidden_guests(&inventory).await;
    let mut states = HashMap::new();
    if !jobs.is_empty() {
        // Only the node that runs a job knows how it fares.
        for (_, rows) in source.each_node(&inventory, |node| api!["nodes", node, "replication"], &[]).await {
            states.extend(rows.into_iter().map(|row| (row.text("id").to_owned(), row)));
        }
    }
    let cells_of = |job: &Value| {
        let state = states.remove(job.text("id")).unwrap_or_default();
        REPLICATION.cells_in(&merged(merged(json!({ "schedule": "*/15" }), job.clone()), state))
    };
    Ok(jobs.iter().map(cells_of).collect())
}
