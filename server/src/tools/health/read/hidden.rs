//! What the inventory leaves out without saying so: all that an ACL hides, and the figures of silent nodes.

use crate::tools::{
    common::prelude::*,
    health::{
        need::Need,
        survey::{NOT_REPORTING, OFFLINE, Survey},
    },
};

const HIDDEN_GUESTS: &str = "guests that the token cannot see";
const HIDDEN_STORAGES: &str = "storages that the token cannot see";

pub(super) async fn note(survey: &Survey<'_>) {
    for node in &survey.nodes {
        let name = node.text("node");
        if !survey.is_reporting(name) {
            let reason = if survey.is_offline(name) { OFFLINE } else { NOT_REPORTING };
            survey.missed(Need::Reports, format!("node {name}"), reason);
        }
        if survey.can_audit(Need::Figures, name) && (node["mem"].is_null() || node["disk"].is_null()) {
            survey.missed(Need::Figures, format!("node {name}"), NOT_REPORTING);
        }
    }
    let sees_storages = survey.rights.holds_below("/storage", "Datastore.Audit");
    if !sees_storages {
        survey.missed(Need::Storages, HIDDEN_STORAGES, survey.rights.lack("/storage", "Datastore.Audit"));
    }
    // The one guest that a call is about is visible, whatever else is hidden.
    if survey.scope.is_one_guest() {
        return;
    }
    let hidden = survey.read(Need::Guests, HIDDEN_GUESTS, survey.pve.model().hidden_guests()).await;
    if let Some(reason) = hidden.and_then(|hidden| hidden.reason()) {
        survey.missed(Need::Guests, HIDDEN_GUESTS, reason);
    }
    // Proxmox keeps an ACL when its storage is removed, so the storage may no longer exist.
    let acl =
        survey.read(Need::Storages, HIDDEN_STORAGES, survey.pve.model().acl()).await.unwrap_or_default();
    for path in acl.iter().map(|entry| entry.text("path")).filter(|path| path.starts_with("/storage/")) {
        if sees_storages && !survey.rights.holds(path, "Datastore.Audit") {
            survey.missed(Need::Storages, HIDDEN_STORAGES, survey.rights.lack(path, "Datastore.Audit"));
        }
    }
}
