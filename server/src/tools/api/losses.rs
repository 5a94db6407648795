//! What a write erases, where only the cluster's state can say.

use super::previous::Previous;
use crate::{
    pve::{
        methods::{Class, Request},
        operations::{Operation, SettingsChange, StorageOperation, Thing, Write},
        split_list,
    },
    tools::common::prelude::*,
};

/// For the preview and the approval question. The engine itself adds a guest's volumes.
pub(super) async fn erased_by(pve: &Reader, write: &Write) -> Result<Vec<String>> {
    let Write { request, operation } = write;
    if request.class() != Class::Destructive {
        return Ok(Vec::new());
    }
    let names = |key: &str| request.param(key).is_some() || request.unsets(key);
    Ok(match operation {
        // A GET of the same request is its dry run.
        Operation::Storage(StorageOperation::Prune) => {
            let backups = pve.rows(request.endpoint.clone(), &["volid"]).await?;
            let pruned = backups.iter().filter(|backup| backup["mark"] == "remove");
            pruned.map(|backup| format!("backup {}", backup.text("volid"))).collect()
        }
        Operation::Storage(StorageOperation::Definition { keys, .. }) if names("encryption-key") => {
            vec![format!(
                "the encryption key of {}, without which its backups cannot be read",
                keys.text("storage")
            )]
        }
        Operation::Storage(StorageOperation::Definition { .. })
        | Operation::Settings(SettingsChange { thing: Thing::BackupJob, .. })
            if ["prune-backups", "maxfiles", "remove"].into_iter().any(names) =>
        {
            vec!["older backups beyond the retention, after each later backup".to_owned()]
        }
        Operation::Storage(StorageOperation::Replication { id, erases_replicas: true, .. }) => {
            vec![format!("the replicas of job {id}")]
        }
        Operation::Storage(StorageOperation::RemovePool) => vec![format!("all data of {}", request.endpoint)],
        Operation::Storage(StorageOperation::Wipe { devices }) => {
            devices.iter().map(|device| format!("all data on {device}")).collect()
        }
        _ => Vec::new(),
    })
}

/// A job that prunes would go on to erase the older backups of any guest or storage that an edit gives it.
pub(super) fn wider_pruning(request: &Request, previous: Option<&Previous>) -> Option<Error> {
    if request.method.path != "/cluster/backup/{id}" || request.class() == Class::Destructive {
        return None;
    }
    let job = previous.map_or(&Value::Null, |previous| &previous.values);
    let keeps_all = job.integer("remove") == Some(0)
        || job["prune-backups"].flag("keep-all")
        || job["prune-backups"] == "keep-all=1"
        || request.param("remove") == Some("0")
        || request.param("prune-backups") == Some("keep-all=1");
    let changes = |key: &str| request.param(key).is_some_and(|value| value != job.text(key));
    let is_covered = |vmid: &str| job.lists("vmid", vmid) || (job.flag("all") && !job.lists("exclude", vmid));
    let is_still_excluded = |vmid: &str| request.items("exclude").any(|listed| listed == vmid);
    let excludes_fewer = !job.flag("all") || !split_list(job.text("exclude")).all(is_still_excluded);
    let widens = ["storage", "pool", "node"].into_iter().any(changes)
        || !request.items("vmid").all(is_covered)
        || (request.param("all") == Some("1") && !job.flag("all"))
        || (request.param("exclude").is_some() && excludes_fewer)
        || request.items("delete").any(|key| matches!(key, "storage" | "pool" | "node" | "exclude"));
    (widens && !keeps_all).then(|| {
        Error::blocked(
            "This job prunes after each run, so it would erase older backups of the guests, or on the storage, that \
             this edit gives it. Add `remove: 0` to `params` to keep every backup, or `remove: 1`, which is \
             destructive, to let it prune them.",
        )
    })
}
