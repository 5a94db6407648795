//! Why one guest does not start, is slow or is not backed up.

use super::{check_pressure, describe_storages, journal, share, start};
use crate::{
    pve::{PropertyString, is_on, volumes_in_use},
    tools::{
        common::{GuestRow, joined, prelude::*, span},
        health::{
            backups::Backups,
            report::{Check, Finding, shortened},
            survey::{OFFLINE, Survey},
        },
    },
};

const LIMIT_STEP: &str =
    "proxmox_resource_usage with its `vmid` shows whether that lasts. If so, give it more.";
const AT_LIMIT: Finding = Check::Load.warning("Guest uses nearly all that it was given", LIMIT_STEP);
/// A VM without a balloon driver shows its file cache as used, so this is no proof of a shortage.
const MEMORY_FILLED: Finding =
    Check::Load.notice("VM has filled its memory, perhaps only with caches", LIMIT_STEP);
const FULL_STEP: &str = "Free space in the guest, or grow its disk with proxmox_resize_disk.";
const FULL: [(f64, Finding); 2] = [
    (0.85, Check::Filesystems.warning("Guest's file system is nearly full", FULL_STEP)),
    (0.95, Check::Filesystems.critical("Guest's file system is full", FULL_STEP)),
];
const PENDING: Finding = Check::Start.notice(
    "Guest has changes that wait for its next start",
    "proxmox_reboot_resource applies them; a reboot from inside a VM does not.",
);
const NO_JOB: Finding =
    Check::Backups.notice("No enabled backup job covers the guest", "proxmox_create_backup_job makes one.");
const LEFT_OUT: Finding = Check::Backups
    .notice("Disk is left out of the guest's backups", "If its data matters, give it `backup=1`.");

/// These are always full.
const READ_ONLY_TYPES: [&str; 6] = ["squashfs", "iso9660", "udf", "erofs", "cdfs", "cramfs"];
const MOST_FILESYSTEMS: usize = 8;
const NEARLY_ALL: f64 = 0.9;

/// The guest's config, null if it could not be read. Narrows the survey to the storages that it names.
pub(crate) async fn read_config(survey: &mut Survey<'_>) -> Value {
    let mut config = Value::Null;
    if let Some(row) = survey.guests.first().filter(|row| !survey.is_offline(row.node())) {
        let read = survey.pve.model().read_object(row.guest.at(&["config"]));
        config = survey.read(Check::Start, &row.label(), read).await.unwrap_or_default();
    }
    let volumes = volumes_in_use(&config);
    survey.storages.retain(|row| volumes.iter().any(|volume| row["storage"] == *volume.volid.storage()));
    config
}

pub(crate) async fn check(survey: &Survey<'_>, config: &Value) {
    let Some(row) = survey.guests.first() else { return };
    if survey.is_offline(row.node()) {
        for check in [Check::Start, Check::Load, Check::Filesystems, Check::Journal] {
            survey.missed(check, format!("node {}", row.node()), OFFLINE);
        }
        return;
    }
    describe_storages(survey);
    for volume in volumes_in_use(config) {
        // A container's mount points are left out unless they ask to be in, and all other disks the other way round.
        if !volume.options.get("backup").map_or(!volume.key.starts_with("mp"), is_on) {
            survey.found(LEFT_OUT, &volume.key, volume.volid.to_string());
        }
    }
    tokio::join!(
        start::check(survey, row, config),
        check_pending(survey, row),
        check_status(survey, row, config),
        journal::describe(survey, row.node(), Some(row.vmid())),
    );
}

pub(crate) fn describe_backups(survey: &Survey, backups: &Backups) {
    let Some(row) = survey.guests.first().filter(|row| !row.is_template) else { return };
    let newest = backups.coverage.of(row).newest;
    let age = newest.map(|backup| format!("{}, {} old", backup.volid, span(survey.now - backup.time)));
    survey.detail("newest_backup", json!(age));
    let Some(jobs) = &backups.jobs else { return };
    let covering = jobs.iter().filter(|job| job.covers(row) == Some(true));
    survey.detail("backup_jobs", covering.map(|job| job.row.text("id")).collect());
    if jobs.iter().all(|job| job.covers(row) == Some(false)) {
        survey.found(NO_JOB, row.label(), "each is disabled, excludes it, or is for other guests");
    }
}

async fn check_pending(survey: &Survey<'_>, row: &GuestRow) {
    let read = survey.pve.model().read_list(row.guest.at(&["pending"]), &["key"]);
    let keys = survey.read(Check::Start, &row.label(), read).await.unwrap_or_default();
    let change = |entry: &Value| match (&entry["pending"], entry.text("key")) {
        (_, key) if entry.flag("delete") => Some(format!("{key} is removed")),
        (Value::Null, _) => None,
        (Value::String(value), key) => Some(format!("{key} = {}", shortened(value, 80))),
        (value, key) => Some(format!("{key} = {value}")),
    };
    let changes = joined(keys.iter().filter_map(change), "; ");
    if !changes.is_empty() {
        survey.found(PENDING, row.label(), changes);
    }
}

async fn check_status(survey: &Survey<'_>, row: &GuestRow, config: &Value) {
    let subject = row.label();
    let read = survey.pve.model().read_object(row.guest.at(&["status", "current"]));
    let Some(status) = survey.read(Check::Load, &subject, read).await else { return };
    let state = status["qmpstatus"].as_str().unwrap_or(status.text("status"));
    survey.detail("status", if row.is_template { "template, which cannot start" } else { state }.into());
    if state != "running" {
        return;
    }
    let figure = |key: &str| status.number(key).unwrap_or(0.0);
    let cpu = format!("{:.0}% of {} cores", 100.0 * figure("cpu"), figure("cpus"));
    let memory = share(figure("mem"), figure("maxmem"));
    if figure("cpu") >= NEARLY_ALL {
        survey.found(AT_LIMIT, &subject, format!("CPU at {cpu}"));
    }
    if figure("mem") > NEARLY_ALL * figure("maxmem") {
        survey.found(row.guest.kind.pick(MEMORY_FILLED, AT_LIMIT), &subject, format!("memory at {memory}"));
    }
    survey.detail("up_for", span(figure("uptime") as i64).into());
    survey.detail("cpu", cpu.into());
    survey.detail("memory", memory.into());
    check_pressure(survey, &subject, &status);
    match row.guest.kind {
        GuestKind::Lxc => {
            check_filesystems(survey, vec![("/".to_owned(), figure("disk"), figure("maxdisk"))])
        }
        GuestKind::Qemu if has_agent(config) => ask_agent(survey, row).await,
        GuestKind::Qemu => survey.detail("filesystems", "unknown, as it has no guest agent".into()),
    }
}

fn has_agent(config: &Value) -> bool {
    config.flag("agent")
        || PropertyString::parse(config.text("agent")).default_value(&["enabled"]).is_some_and(is_on)
}

async fn ask_agent(survey: &Survey<'_>, row: &GuestRow) {
    let read = survey.pve.model().read_object(row.guest.at(&["agent", "get-fsinfo"]));
    let Some(answer) = survey.read(Check::Filesystems, &row.label(), read).await else { return };
    let Some(mounts) = answer["result"].as_array() else {
        let reason = format!("The agent answered: {}", answer["result"]["error"].text("desc"));
        return survey.missed(Check::Filesystems, row.label(), reason);
    };
    let writable =
        mounts.iter().filter(|mount| !READ_ONLY_TYPES.contains(&&*mount.text("type").to_lowercase()));
    let sized = writable.filter_map(|mount| {
        Some((mount.text("mountpoint").to_owned(), mount.number("used-bytes")?, mount.number("total-bytes")?))
    });
    check_filesystems(survey, sized.collect());
}

/// Each is a mount point, with its used and its total bytes.
fn check_filesystems(survey: &Survey, mut mounts: Vec<(String, f64, f64)>) {
    mounts.retain(|(.., total)| *total > 0.0);
    mounts.sort_by(|(_, a, of_a), (_, b, of_b)| (b / of_b).total_cmp(&(a / of_a)));
    for (path, used, total) in &mounts {
        if let Some((_, finding)) = FULL.iter().rfind(|(from, _)| used / total >= *from) {
            survey.found(*finding, shortened(path, 80), share(*used, *total));
        }
    }
    let fullest = mounts.iter().take(MOST_FILESYSTEMS);
    survey.detail(
        "filesystems",
        fullest.map(|(path, used, total)| (shortened(path, 80), share(*used, *total))).collect(),
    );
}
