//! What a write erases, where only the cluster's state can say.

use super::previous::Previous;
use crate::{
    pve::{
        PropertyString,
        methods::{Class, Request},
        operations::{Operation, SettingsChange, StorageOperation, Thing, Write},
    },
    tools::{backups::pruning::check_job_edit, common::prelude::*},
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

/// Refuses an edit below tier 3 that makes a backup job prune more.
pub(super) async fn check_pruning(pve: &Reader, write: &Write, previous: Option<&Previous>) -> Result<()> {
    let Operation::Settings(SettingsChange { thing: Thing::BackupJob, .. }) = write.operation else {
        return Ok(());
    };
    if write.request.class() == Class::Destructive {
        return Ok(());
    }
    check_job_edit(pve, &write.request, previous.map_or(&Value::Null, |previous| &previous.values)).await
}

/// A backup server sets the maintenance mode `delete` itself while it removes a datastore, but takes it from anyone.
pub(super) fn check_maintenance(request: &Request) -> Result<()> {
    let mode = PropertyString::parse(request.text("maintenance-mode"));
    if mode.items().any(|(key, value)| key.is_none_or(|key| key.trim() == "type") && value.contains("delete"))
    {
        return Err(Error::blocked(
            "No request can end the maintenance mode `delete`, so the datastore's backups could not be read again. \
             Use `offline`, or remove the datastore with DELETE /config/datastore/{name}.",
        ));
    }
    Ok(())
}
