//! A guest's snapshots.

use super::common::prelude::*;
use crate::{
    ids::SnapshotName,
    pve::{AttachedVolume, volumes_in_use},
};

/// In seconds. An older snapshot has probably been forgotten.
pub(crate) const OLD_SNAPSHOT_AGE: i64 = 30 * 86_400;

/// A guest's snapshots, oldest first.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListSnapshots {
    vmid: Vmid,
}

impl Query for ListSnapshots {
    const NAME: &str = "proxmox_list_snapshots";
    const TOOLSET: Toolset = Toolset::Snapshots;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;
    const LISTS: &[&str] = &["snapshots"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (guest, listed) = pve.read_guest(self.vmid, &["snapshot"]).await?;
        let parent = listed
            .as_array()
            .into_iter()
            .flatten()
            .find(|row| row["name"] == "current")
            .map(|row| &row["parent"]);
        let mut reply = guest.reply(listing("snapshots", real_snapshots(&listed)));
        reply["current_parent"] = json!(parent);
        Ok(reply)
    }
}

/// Snapshots a guest's disks and config, on the same storage: no backup.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SnapshotResource {
    vmid: Vmid,
    /// A letter, then A-Za-z0-9_-.
    snapname: SnapshotName,
    /// A note.
    description: Option<String>,
    /// Save a running VM's RAM too.
    #[serde(default)]
    vmstate: bool,
}

impl Change for SnapshotResource {
    const NAME: &str = "proxmox_snapshot_resource";
    const TOOLSET: Toolset = Toolset::Snapshots;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100, "snapname": "before-reboot"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let name = self.snapname;
        let (guest, status) = pve.guest(self.vmid).await?;
        let is_taken = snapshot_names(pve, &guest).await?.contains(&name.to_string());
        if self.vmstate {
            guest.require(GuestKind::Qemu, "Its memory cannot be saved; leave out `vmstate`.")?;
            if status["status"] != "running" {
                pve.warn(format!("{guest} is not running, so the snapshot holds no memory."));
            }
        }
        let step = take(&guest, &name, self.description.as_deref(), self.vmstate);
        Ok(Plan::new([step], guest.reply(json!({ "snapname": name })))
            .blocked_by(guest.lock_in(&status, &[]))
            .likely_failure(is_taken.then(|| format!("{guest} already has a snapshot {name}."))))
    }
}

/// Returns a guest to a snapshot, erasing all written since. Hard-stops a running guest.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RollbackSnapshot {
    vmid: Vmid,
    snapname: SnapshotName,
    /// Then start it.
    #[serde(default)]
    start: bool,
}

impl Change for RollbackSnapshot {
    const NAME: &str = "proxmox_rollback_snapshot";
    const TOOLSET: Toolset = Toolset::Snapshots;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"vmid": 102, "snapname": "clean"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let name = self.snapname;
        let (guest, status) = pve.guest(self.vmid).await?;
        let step = roll_back(&guest, &name, self.start);
        let in_the_way = newer_on_zfs(pve, &guest, &name).await;
        Ok(Plan::new([step], guest.reply(json!({ "snapname": name, "start": self.start })))
            .blocked_by(guest.lock_in(&status, &[]))
            .blocked_by(pve.or_warn("The newer snapshots", in_the_way).flatten())
            .likely_failure(absence(pve, &guest, &name).await?))
    }
}

/// Deletes a snapshot. The guest stays as it is.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DeleteSnapshot {
    vmid: Vmid,
    snapname: SnapshotName,
    /// Unlist it even if its data cannot be removed.
    #[serde(default)]
    force: bool,
}

impl Change for DeleteSnapshot {
    const NAME: &str = "proxmox_delete_snapshot";
    const TOOLSET: Toolset = Toolset::Snapshots;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"vmid": 100, "snapname": "before-upgrade"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let name = self.snapname;
        let (guest, status) = pve.guest(self.vmid).await?;
        let step = delete(&guest, &name, self.force);
        Ok(Plan::new([step], guest.reply(json!({ "snapname": name })))
            .blocked_by(guest.lock_in(&status, &[]))
            .likely_failure(absence(pve, &guest, &name).await?))
    }
}

pub(super) fn take(guest: &Guest, name: &SnapshotName, description: Option<&str>, with_memory: bool) -> Step {
    let endpoint = guest.at(&["snapshot"]).with("snapname", name).with("description", description);
    let words =
        format!("Take snapshot {name} of {guest}{}", if with_memory { ", with its memory" } else { "" });
    Step::post(endpoint.with_flag("vmstate", with_memory), words)
}

pub(super) fn roll_back(guest: &Guest, name: &SnapshotName, start: bool) -> Step {
    let endpoint = guest.at(&["snapshot", name, "rollback"]).with_flag("start", start);
    Step::post(endpoint, format!("Roll {guest} back to snapshot {name}"))
        .erasing([format!("everything written to {guest} since snapshot {name}")])
}

pub(super) fn delete(guest: &Guest, name: &SnapshotName, force: bool) -> Step {
    let endpoint = guest.at(&["snapshot", name]).with_flag("force", force);
    Step::delete(endpoint, format!("Delete snapshot {name} of {guest}")).erasing([format!("snapshot {name}")])
}

/// Proxmox's list is unordered and ends in a pseudo entry.
pub(super) fn real_snapshots(listed: &Value) -> Vec<Value> {
    let mut rows: Vec<_> =
        listed.as_array().into_iter().flatten().filter(|row| row["name"] != "current").cloned().collect();
    crate::pve::sort_rows(&mut rows, &["snaptime", "name"]);
    rows
}

pub(super) async fn snapshot_names(pve: &Reader, guest: &Guest) -> Result<Vec<String>> {
    let listed = pve.get(guest.at(&["snapshot"])).await?;
    Ok(real_snapshots(&listed).iter().map(|row| row.text("name").to_owned()).collect())
}

async fn absence(pve: &Reader, guest: &Guest, name: &SnapshotName) -> Result<Option<String>> {
    let names = snapshot_names(pve, guest).await?;
    Ok((!names.contains(&name.to_string()))
        .then(|| format!("{guest} has no snapshot {name}; it has {names:?}.")))
}

/// ZFS returns a disk only to its latest snapshot. Proxmox accepts the request, and its task fails.
async fn newer_on_zfs(pve: &Reader, guest: &Guest, name: &SnapshotName) -> Result<Option<Error>> {
    let snapshots = real_snapshots(&pve.get(guest.at(&["snapshot"])).await?);
    let Some(wanted) = snapshots.iter().find(|row| row["name"] == **name) else { return Ok(None) };
    let is_newer = |row: &&Value| row.integer("snaptime") > wanted.integer("snaptime");
    let newer: Vec<&str> = snapshots.iter().filter(is_newer).map(|row| row.text("name")).collect();
    if newer.is_empty() {
        return Ok(None);
    }
    let storages = pve.model().storages().await?;
    let mut disks = disks_in(pve, guest, name).await?;
    disks.retain(|disk| {
        storages.definition(&disk.storage()).is_some_and(|row| ["zfspool", "zfs"].contains(&row.text("type")))
    });
    let Some(first) = disks.first() else { return Ok(None) };
    let mut in_the_way = Vec::new();
    for later in newer {
        if disks_in(pve, guest, later).await?.iter().any(|disk| disks.contains(disk)) {
            in_the_way.push(later);
        }
    }
    Ok((!in_the_way.is_empty()).then(|| {
        Error::blocked(format!(
            "{first} is on ZFS, which rolls back only to the most recent snapshot. To return to {name}, first delete \
             {} with proxmox_delete_snapshot.",
            in_the_way.join(", ")
        ))
    }))
}

async fn disks_in(pve: &Reader, guest: &Guest, snapshot: &str) -> Result<Vec<Volid>> {
    let config = pve.model().read_object(guest.at(&["config"]).with("snapshot", snapshot)).await?;
    let is_disk = |volume: &AttachedVolume| volume.key != "vmstate" && !volume.volid.is_cloud_init();
    Ok(volumes_in_use(&config).into_iter().filter(is_disk).map(|volume| volume.volid).collect())
}
