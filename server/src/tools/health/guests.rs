//! The checks of single guests: whether they run as they should, and are rid of old snapshots.

use super::{
    fixes,
    report::{Check, Finding},
    survey::{OFFLINE, Survey},
};
use crate::tools::{
    common::{GuestRow, counted, prelude::*, span},
    snapshots::real_snapshots,
};

const DISK_ERROR: Finding = Check::Guests.critical(
    "VM is frozen because a read or write of its disk failed",
    "Its storage is probably full or out of reach. Mend that, then proxmox_resume_resource lets it go on.",
);
const CRASHED: Finding = Check::Guests.critical(
    "VM has crashed",
    "proxmox_health with its `vmid` shows the journal. It runs again after proxmox_force_stop_resource and proxmox_start_resource.",
);
const ODD_STATE: Finding = Check::Guests.warning(
    "Guest is neither running, paused nor stopped",
    "A new guest is `unknown` for some seconds. Otherwise proxmox_health with its `vmid` shows what was cut short.",
);
const DOWN: Finding = Check::Onboot.warning(
    "Guest is set to start with its node, but is stopped",
    "proxmox_recent_tasks with its `vmid` shows who stopped it or why it did not start; proxmox_start_resource starts it.",
);
const OLD_SNAPSHOT: Finding = Check::Snapshots.warning(
    "Snapshot is over 30 days old, and takes more room as its guest changes",
    "Delete those no longer needed with proxmox_delete_snapshot.",
);

pub(super) fn states(survey: &Survey) {
    survey.note_silent_nodes(Check::Guests);
    for row in survey.guests.iter().filter(|row| survey.is_reporting(row.node())) {
        let (finding, fix) = match &*row.status {
            // `suspended` is a system that went to sleep by itself.
            "running" | "stopped" | "paused" | "suspended" => continue,
            "io-error" => (DISK_ERROR, Some(fixes::resume(row))),
            "internal-error" | "guest-panicked" | "watchdog" => (CRASHED, Some(fixes::power_cycle(row))),
            // A VM passes through these states while it is created, backed up, snapshotted or migrated. The check of
            // locks finds an operation that is stuck.
            "unknown" | "prelaunch" | "shutdown" | "save-vm" | "restore-vm" | "inmigrate"
            | "finish-migrate" | "postmigrate"
                if !row.lock.is_empty() =>
            {
                continue;
            }
            _ => (ODD_STATE, None),
        };
        survey.found_with_fix(finding, row.label(), format!("status {}", row.status), fix);
    }
}

pub(super) async fn onboot(survey: &Survey<'_>) {
    // HA decides for the guests that it manages, whatever `onboot` says.
    let is_down = |row: &GuestRow| row.status == "stopped" && matches!(&*row.hastate, "" | "ignored");
    let guests = chosen(survey, Check::Onboot, is_down);
    let model = survey.pve.model();
    let is_onboot =
        |guest: Guest| async move { Ok(model.read_object(guest.at(&["config"])).await?.flag("onboot")) };
    for (row, is_onboot) in read(survey, Check::Onboot, guests, is_onboot).await {
        if is_onboot {
            survey.found_with_fix(DOWN, row.label(), "onboot is 1, status stopped", fixes::start(row));
        }
    }
}

pub(super) async fn snapshots(survey: &Survey<'_>) {
    let guests = chosen(survey, Check::Snapshots, |_| true);
    let model = survey.pve.model();
    let list = |guest: Guest| async move {
        model.read_list(guest.at(&["snapshot"]), &[]).await.map(dated_snapshots)
    };
    for (row, snapshots) in read(survey, Check::Snapshots, guests, list).await {
        let old: Vec<_> = snapshots
            .iter()
            .filter(|(_, time)| survey.now - time > crate::tools::snapshots::OLD_SNAPSHOT_AGE)
            .collect();
        if let [(oldest, time), others @ ..] = &old[..] {
            let more = if others.is_empty() { String::new() } else { format!(", and {} more", others.len()) };
            let evidence = format!("{oldest}, {} old{more}", span(survey.now - time));
            let names: Vec<_> = old.iter().map(|(name, _)| name.as_str()).collect();
            survey.found_with_fix(OLD_SNAPSHOT, row.label(), evidence, fixes::delete_snapshots(row, &names));
        }
    }
}

/// Names and times, the oldest first.
fn dated_snapshots(listed: Vec<Value>) -> Vec<(String, i64)> {
    let dated = |snapshot: &Value| Some((snapshot.text("name").to_owned(), snapshot.integer("snaptime")?));
    real_snapshots(&listed.into()).iter().filter_map(dated).collect()
}

/// The wanted guests, or as many of them as the bound allows, spread evenly over the ids.
fn chosen<'a>(survey: &'a Survey, check: Check, is_wanted: fn(&GuestRow) -> bool) -> Vec<&'a GuestRow> {
    let mut wanted = Vec::new();
    for row in survey.guests.iter().filter(|row| !row.is_template) {
        if survey.is_offline(row.node()) {
            survey.missed(check, format!("node {}", row.node()), OFFLINE);
        } else if is_wanted(row) {
            wanted.push(row);
        } else if row.status == "unknown" {
            survey.missed(check, row.label(), "Its node has not reported its state.");
        }
    }
    let total = wanted.len();
    let most = survey.most_guests();
    if total <= most {
        return wanted;
    }
    if survey.max_guests.is_some() {
        let reason = format!("Read {most} of {total}. `max_guests` is {most}.");
        survey.missed(check, counted(total - most, "guest"), reason);
    } else {
        let extent = format!(
            "Read {most} of {total} guests, spread over all ids. It says nothing of the rest; `max_guests: {total}` \
             reads them all."
        );
        survey.sampled(check, extent);
    }
    (0..most).map(|step| wanted[step * total / most]).collect()
}

/// What `read_one` gives for each guest. Notes those that it could not read.
async fn read<'a, T: Send, F: Future<Output = Result<T>> + Send>(
    survey: &Survey<'_>,
    check: Check,
    guests: Vec<&'a GuestRow>,
    read_one: impl Fn(Guest) -> F + Send + Sync,
) -> Vec<(&'a GuestRow, T)> {
    let total = guests.len();
    let each = survey.pve.model().each(guests).until(survey.deadline).one_at_a_time();
    let replies = each.read(|row| read_one(row.guest.clone())).await;
    if replies.len() < total {
        let reason = format!("Read {} of {total} within `timeout_seconds`.", replies.len());
        survey.missed(check, counted(total - replies.len(), "guest"), reason);
    }
    let kept = replies.into_iter().filter_map(|(row, reply)| {
        Some((row, reply.inspect_err(|error| survey.missed(check, row.label(), &error.message)).ok()?))
    });
    kept.collect()
}
