//! The checks of single guests: whether they are up, backed up and rid of old snapshots.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{
    report::{Check, Finding},
    survey::{OFFLINE, Survey, guest_subject},
};
use crate::{
    engine::Endpoint,
    tools::{
        common::{counted, prelude::*, span},
        coverage::{Archive, Cover},
        snapshots::real_snapshots,
    },
};

const DOWN: Finding = Check::Onboot.warning(
    "Guest is set to start with its node, but is stopped",
    "proxmox_recent_tasks with its `vmid` shows who stopped it or why it did not start; proxmox_start_resource starts it.",
);
const UNSAVED: Finding = Check::Backups.warning(
    "Guest has no recent backup",
    "proxmox_backup_coverage shows whether a job covers it; proxmox_bulk_action with `backup` makes one now.",
);
const OLD_SNAPSHOT: Finding = Check::Snapshots.warning(
    "Snapshot is over 30 days old, and takes more room as its guest changes",
    "Delete those no longer needed with proxmox_delete_snapshot.",
);
const SNAPSHOT_AGE: i64 = 30 * 86_400;

pub async fn onboot(survey: &Survey<'_>, most: usize) {
    // HA decides for the guests that it manages, whatever `onboot` says.
    let is_down = |row: &Value| row["status"] == "stopped" && matches!(row.text("hastate"), "" | "ignored");
    for (row, config) in read_each(survey, Check::Onboot, is_down, "config", most).await {
        if config.flag("onboot") {
            survey.found(DOWN, guest_subject(row), "onboot is 1, status stopped");
        }
    }
}

pub async fn snapshots(survey: &Survey<'_>, most: usize) {
    for (row, listed) in read_each(survey, Check::Snapshots, |_| true, "snapshot", most).await {
        let age = |snapshot: &Value| snapshot.integer("snaptime").map_or(0, |time| survey.now - time);
        let old: Vec<_> =
            real_snapshots(&listed).into_iter().filter(|snapshot| age(snapshot) > SNAPSHOT_AGE).collect();
        if let [oldest, others @ ..] = &old[..] {
            let more = if others.is_empty() { String::new() } else { format!(", and {} more", others.len()) };
            survey.found(
                OLD_SNAPSHOT,
                guest_subject(row),
                format!("{}, {} old{more}", oldest.text("name"), span(age(oldest))),
            );
        }
    }
}

pub async fn backups(survey: &Survey<'_>, max_age_days: f64) {
    let archive = Archive::read(survey.pve, &survey.rights, survey.deadline).await;
    let mut unknown = Vec::new();
    for row in survey.guests.iter().filter(|row| !row.flag("template")) {
        let newest =
            archive.newest(row).map(|backup| format!("the newest is {} old", span(survey.now - backup.time)));
        match archive.cover(row, survey.now, max_age_days) {
            Cover::Recent => {}
            Cover::Unknown => unknown.push(row),
            Cover::Missing | Cover::TooOld => {
                survey.found(UNSAVED, guest_subject(row), newest.as_deref().unwrap_or("none on any storage"))
            }
        }
    }
    if unknown.is_empty() {
        return;
    }
    let vmids: Vec<_> = unknown.iter().take(10).map(|row| row["vmid"].to_string()).collect();
    let more = if unknown.len() > vmids.len() { ", ..." } else { "" };
    let subject = format!(
        "{} with no recent backup in sight ({}{more})",
        counted(unknown.len(), "guest"),
        vmids.join(", ")
    );
    survey.missed(Check::Backups, subject, archive.blind_spots(&unknown).join(" "));
}

/// The endpoint `leaf` of the first `most` guests that are wanted, by VMID. Notes how far it got.
async fn read_each<'a>(
    survey: &'a Survey<'_>,
    check: Check,
    is_wanted: impl Fn(&Value) -> bool,
    leaf: &str,
    most: usize,
) -> Vec<(&'a Value, Value)> {
    let mut wanted = Vec::new();
    for row in survey.guests.iter().filter(|row| !row.flag("template")) {
        if survey.is_offline(row) {
            survey.missed(check, format!("node {}", row.text("node")), OFFLINE);
        } else if is_wanted(row) {
            wanted.extend(Guest::from_row(row).map(|guest| (row, guest.at(&[leaf]))));
        } else if row["status"] == "unknown" {
            survey.missed(check, guest_subject(row), "Its node has not reported its state.");
        }
    }
    let total = wanted.len();
    let mut by_node: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    wanted
        .into_iter()
        .take(most)
        .for_each(|(row, endpoint)| by_node.entry(row.text("node")).or_default().push((row, endpoint)));
    let reads: Vec<_> = by_node.into_values().map(|guests| one_by_one(survey, check, guests)).collect();
    let mut read: Vec<_> = join_all(reads).await.into_iter().flatten().collect();
    if read.len() < total {
        let bound = if total > most {
            format!("`max_guests` is {most}.")
        } else {
            "The rest failed or came too late.".to_owned()
        };
        survey.missed(
            check,
            counted(total - read.len(), "guest"),
            format!("Read {} of {total}. {bound}", read.len()),
        );
    }
    read.sort_by_key(|(row, _)| row.vmid());
    read
}

/// In turn, so that the node's other checks do not queue behind its guests, nor other nodes behind one that hangs.
async fn one_by_one<'a>(
    survey: &Survey<'_>,
    check: Check,
    guests: Vec<(&'a Value, Endpoint)>,
) -> Vec<(&'a Value, Value)> {
    let mut read = Vec::new();
    for (row, endpoint) in guests {
        match survey.pve.within(survey.deadline, survey.pve.get(endpoint)).await {
            Some(Ok(reply)) => read.push((row, reply)),
            Some(Err(error)) => survey.missed(check, guest_subject(row), error.message),
            None => break,
        }
    }
    read
}
