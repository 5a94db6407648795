//! What each storage holds, and how fast it fills.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::future::join_all;

use crate::{
    error::Cause,
    pve::{RawRow, volumes::Storages},
    tools::{
        common::{ContentFilter, Fix, daily_growth, in_units, prelude::*},
        health::{
            check::Scope,
            need::Need,
            subjects::storage_label,
            survey::{CLUSTER, Survey},
        },
        storage::orphans_among,
    },
};

const LARGE_DISK: f64 = (10_u64 << 30) as f64;
/// The types of content that a guest's start can depend on.
const NEEDED_CONTENT: [&str; 4] = ["images", "rootdir", "iso", "snippets"];

pub(crate) struct StorageFacts {
    pub definitions: Option<Arc<Storages>>,
    /// These two are by [`storage_label`]. The growth is in bytes a day.
    pub contents: BTreeMap<String, Content>,
    pub growth: BTreeMap<String, f64>,
    pub orphans: Vec<Orphan>,
}

#[derive(Default)]
pub(crate) struct Content {
    /// Without folders, since a linked clone's disk is listed with its base before it.
    pub file_names: HashSet<Box<str>>,
    /// The sum of the sizes of its guest disks.
    pub allocated: f64,
    large_disks_without_guest: Vec<(NodeName, Value)>,
}

/// A large disk whose guest is gone.
pub(crate) struct Orphan {
    pub subject: String,
    pub evidence: String,
    pub fix: Fix,
}

pub(super) async fn read(survey: &Survey<'_>) -> StorageFacts {
    let (mut listings, mut histories) = (Vec::new(), Vec::new());
    for row in survey.active_storages() {
        listings.push(content_of(survey, row));
        histories.push(growth_of(survey, row));
    }
    let (definitions, contents, growth) = tokio::join!(
        survey.read(Need::Definitions, "the storages", survey.pve.model().storages()),
        join_all(listings),
        join_all(histories),
    );
    let mut contents: BTreeMap<String, Content> = contents.into_iter().flatten().collect();
    let mut disks = Vec::new();
    for content in contents.values_mut() {
        disks.append(&mut content.large_disks_without_guest);
    }
    let orphans = orphans(survey, disks).await;
    StorageFacts { definitions, contents, growth: growth.into_iter().flatten().collect(), orphans }
}

async fn content_of(survey: &Survey<'_>, row: &Value) -> Option<(String, Content)> {
    let label = storage_label(row);
    let content = survey.read(Need::Volumes, &label, list(survey, row)).await?;
    Some((label, content))
}

async fn list(survey: &Survey<'_>, row: &Value) -> Result<Content> {
    let node: NodeName = row.text("node").parse()?;
    let id: StorageId = row.text("storage").parse()?;
    let mut filters: Vec<Option<&str>> =
        NEEDED_CONTENT.into_iter().filter(|content| row.lists("content", content)).map(Some).collect();
    // One request will do, unless it would bring a long list of backups along.
    if !filters.is_empty() && !row.lists("content", "backup") {
        filters = vec![None];
    }
    let mut found = Content::default();
    for content in filters {
        let volumes = ContentFilter { content, vmid: None }.read::<RawRow>(survey.pve, &node, &id).await?;
        for volume in volumes {
            let volume = volume.value();
            let size = volume.number("size").unwrap_or(0.0);
            found.file_names.extend(volume.text("volid").rsplit(['/', ':']).next().map(Box::from));
            if matches!(volume.text("content"), "images" | "rootdir") {
                found.allocated += size;
            }
            // Proxmox lists a disk as a container's only while that container exists.
            let has_no_guest =
                volume.vmid().is_some_and(|vmid| survey.inventory.guests.with_id(vmid).is_none());
            if volume["content"] == "images" && size >= LARGE_DISK && has_no_guest {
                found.large_disks_without_guest.push((node.clone(), volume));
            }
        }
    }
    Ok(found)
}

/// It searches the guests' configs for other users only if there is such a disk.
async fn orphans(survey: &Survey<'_>, disks: Vec<(NodeName, Value)>) -> Vec<Orphan> {
    if disks.is_empty() || !matches!(survey.scope, Scope::Cluster) {
        return Vec::new();
    }
    let search = Box::pin(orphans_among(survey.pve, disks, survey.now));
    let found = survey.read(Need::Orphans, CLUSTER, search).await.unwrap_or_default();
    let orphans = found.into_iter().map(|disk| Orphan {
        subject: format!("{} on {}", disk.identity.1, disk.node),
        evidence: format!("{}. {}", in_units(disk.size.unwrap_or_default() as f64), disk.evidence),
        fix: disk.fix.changing_row(&json!({ "vmid": disk.vmid })),
    });
    orphans.collect()
}

/// A storage with less than a day of history has no trend yet.
async fn growth_of(survey: &Survey<'_>, row: &Value) -> Option<(String, f64)> {
    let history = api!["nodes", row.text("node"), "storage", row.text("storage"), "rrddata"];
    let read = async {
        match survey.pve.model().read_list(history.with("timeframe", "week"), &["time"]).await {
            Err(error) if error.is(Cause::NoSamples) => Ok(None),
            samples => Ok(daily_growth(&samples?)),
        }
    };
    let label = storage_label(row);
    let growth = survey.read(Need::Growth, &label, read).await.flatten()?;
    Some((label, growth))
}
