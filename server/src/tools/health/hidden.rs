//! The guests and storages that an ACL hides from the token. No check has seen them, so each is a gap in the report.

use super::{
    check::Scope,
    report::Check,
    survey::{HIDDEN_STORAGES, Survey},
};
use crate::tools::common::prelude::*;

const HIDDEN_GUESTS: &str = "guests that the token cannot see";
const CHECKS_OF_GUESTS: [Check; 6] =
    [Check::Guests, Check::Onboot, Check::Replication, Check::Locks, Check::Backups, Check::Snapshots];

pub(super) async fn check(survey: &Survey<'_>) {
    // The one guest that a call is about is visible, whatever else is hidden.
    if !matches!(survey.scope, Scope::Guest(_)) {
        tokio::join!(guests(survey), storages(survey));
    }
}

async fn guests(survey: &Survey<'_>) {
    let hidden = survey.read(Check::Guests, HIDDEN_GUESTS, survey.pve.model().hidden_guests()).await;
    if let Some(reason) = hidden.and_then(|hidden| hidden.reason()) {
        for check in CHECKS_OF_GUESTS {
            survey.missed(check, HIDDEN_GUESTS, &reason);
        }
    }
}

/// Proxmox keeps an ACL when its storage is removed, so the storage may no longer exist.
async fn storages(survey: &Survey<'_>) {
    if !survey.rights.holds_below("/storage", "Datastore.Audit") {
        return;
    }
    let Some(acl) = survey.read(Check::Storage, HIDDEN_STORAGES, survey.pve.model().acl()).await else {
        return;
    };
    for path in acl.iter().map(|entry| entry.text("path")).filter(|path| path.starts_with("/storage/")) {
        if !survey.rights.holds(path, "Datastore.Audit") {
            survey.missed(Check::Storage, HIDDEN_STORAGES, survey.rights.lack(path, "Datastore.Audit"));
        }
    }
}
