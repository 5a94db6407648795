//! Where a copy fits without harm to the real guests, and whether now is a good time for it.

use crate::{
    pve::bridges_in,
    tools::{
        common::{adopted_by_restore, in_units, joined, node_storage, prelude::*, span},
        foresight::bridges_of,
    },
};

/// The share of a storage that stays free even if the copy fills its disks. A full storage stops every guest on it.
const SPARE_SPACE: f64 = 0.05;
const SPARE_MEMORY: f64 = (512u64 << 20) as f64;
/// In bytes a second. It only serves to guess how long a copy will exist.
const RESTORE_SPEED: f64 = (100u64 << 20) as f64;

pub(super) struct Needs {
    pub kind: GuestKind,
    pub backup: Volid,
    pub disk_bytes: f64,
    pub memory: f64,
}

impl Needs {
    /// The first of `preferred` that has room on the node. Unless `only_those`, then the roomiest other one.
    pub(super) async fn storage_on(
        &self,
        pve: &Reader,
        node: &NodeName,
        preferred: &[StorageId],
        only_those: bool,
    ) -> Result<StorageId> {
        let mut storages = node_storage(pve, node).await?;
        let source = self.backup.storage();
        if !storages.iter().any(|row| row["storage"] == *source) {
            return Err(Error::blocked(format!("Storage {source} is not available on {node}.")));
        }
        let content = self.kind.pick("images", "rootdir");
        let rank = |row: &Value| preferred.iter().position(|id| row["storage"] == **id);
        storages.retain(|row| row.lists("content", content) && (!only_those || rank(row).is_some()));
        storages
            .sort_by_key(|row| (rank(row).unwrap_or(usize::MAX), -row.integer("avail").unwrap_or_default()));
        let room = |row: &Value| Some((row.number("avail")? - row.number("total")? * SPARE_SPACE).max(0.0));
        let rights = pve.rights().await?;
        let may_use = |row: &Value| {
            rights.holds(&format!("/storage/{}", row.text("storage")), "Datastore.AllocateSpace")
        };
        match storages
            .iter()
            .find(|row| may_use(row) && room(row).is_some_and(|room| room >= self.disk_bytes))
        {
            Some(row) => row.text("storage").parse(),
            None if storages.is_empty() => {
                let which =
                    if only_those { format!(" named {}", joined(preferred, " or ")) } else { String::new() };
                Err(Error::blocked(format!(
                    "{node} has no active storage{which} with the content {content}."
                )))
            }
            None => {
                let offers = storages.iter().map(|row| match may_use(row) {
                    true => format!(
                        "{} can spare {}",
                        row.text("storage"),
                        in_units(room(row).unwrap_or_default())
                    ),
                    false => format!("the token lacks Datastore.AllocateSpace on {}", row.text("storage")),
                });
                let (size, offers) = (in_units(self.disk_bytes), joined(offers, ", "));
                Err(Error::blocked(format!("Its disks need {size} of space, and on {node} {offers}.")))
            }
        }
    }

    /// The inventory's figures lag, and would still count the copy that was destroyed a moment ago.
    pub(super) async fn check_memory(&self, pve: &Reader, node: &NodeName) -> Result<()> {
        let status = pve.model().read_object(api!["nodes", node, "status"]).await?;
        let memory = &status["memory"];
        let free =
            memory.number("available").or_else(|| Some(memory.number("total")? - memory.number("used")?));
        let spare = (free.unwrap_or_default() - SPARE_MEMORY).max(0.0);
        if spare >= self.memory {
            return Ok(());
        }
        Err(Error::blocked(format!(
            "It needs {} of memory, and {node} can spare {}.",
            in_units(self.memory),
            in_units(spare)
        )))
    }

    /// A job for all guests takes every guest that exists when it starts. `lifetime` counts from the restore's end.
    pub(super) async fn check_backup_jobs(&self, pve: &Reader, node: &NodeName, lifetime: u64) -> Result<()> {
        let (jobs, now) = tokio::try_join!(pve.model().backup_jobs(), pve.now())?;
        let end = now + (self.disk_bytes / RESTORE_SPEED) as i64 + lifetime as i64;
        let takes_copy = |job: &&Value| {
            let is_enabled = job["enabled"].is_null() || job.flag("enabled");
            is_enabled && job.flag("all") && (job["node"].is_null() || job["node"] == **node)
        };
        let mut starts =
            jobs.iter().filter(takes_copy).filter_map(|job| Some((job.text("id"), job.integer("next-run")?)));
        let Some((job, start)) = starts.find(|(_, start)| *start <= end) else { return Ok(()) };
        Err(Error::blocked(format!(
            "The backup job {job} starts in {}, and would back up the copy too. Test once it has started, or pass \
             `during_backups: true`.",
            span(start - now)
        )))
    }
}

/// Proxmox does not start a guest whose bridge is missing, even with the link down.
pub(super) async fn check_bridges(pve: &Reader, node: &NodeName, saved: &Value) -> Result<()> {
    let wanted = bridges_in(saved);
    if wanted.is_empty() || !pve.rights().await?.sees_bridges() {
        return Ok(());
    }
    let present = bridges_of(pve, node).await?;
    match wanted.into_iter().find(|(_, bridge)| !present.contains(bridge)) {
        Some((key, bridge)) => Err(Error::blocked(format!("Its {key} is on {bridge}, which {node} lacks."))),
        None => Ok(()),
    }
}

/// The id was free when the call was planned, which can be hours ago.
pub(super) async fn check_id(pve: &Reader, copy: &Guest) -> Result<()> {
    let vmid = copy.vmid;
    if !pve.is_vmid_free(vmid).await? {
        return Err(Error::blocked(format!("Another guest has taken the id {vmid} meanwhile. Test again.")));
    }
    // If a storage cannot be listed, an adopted disk still shows in the copy's config, which is then left alone.
    match adopted_by_restore(pve, copy).await.unwrap_or_default().first() {
        Some(disk) => {
            Err(Error::blocked(format!("The copy would adopt {disk}, which has its id {vmid}. Test again.")))
        }
        None => Ok(()),
    }
}
