//! Erasing a volume. Proxmox does not ask whether a guest uses it, so this does.

use super::users::{
    Reference, has_same_backing, has_same_name, is_attachable, references_in, references_of_all,
};
use crate::{
    engine::Target,
    tools::{
        common::{ContentFilter, GuestVolumes, hidden_below, prelude::*},
        snapshots::snapshot_names,
    },
};

/// Erases a backup, ISO, template or disk. Refuses one that a guest uses.
#[derive(Deserialize, JsonSchema)]
pub struct DeleteVolume {
    node: NodeName,
    storage: StorageId,
    /// Its volid.
    volume: String,
}

impl Change for DeleteVolume {
    const NAME: &str = "proxmox_delete_volume";
    const TOOLSET: Toolset = Toolset::Storage;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"node": "pve1", "storage": "pbs", "volume": "pbs:backup/vm/100/2026-01-14T03:00:00Z", "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let volid = self.volid()?;
        let (node, storage) = (self.node, self.storage);
        let filter = ContentFilter { content: volid.file_content(), vmid: volid.owner() };
        let listed: Vec<Value> = filter.read(pve, &node, &storage).await?;
        let is_it =
            |row: &Value| row.text("volid").parse().is_ok_and(|listed| has_same_name(&listed, &volid));
        let row = listed.into_iter().find(is_it).unwrap_or_default();

        let mut blockers = Vec::new();
        if row.is_null() {
            // Proxmox would report that it had erased it.
            let kind = if volid.file_content() == Some("backup") {
                GuestVolumes::Backups
            } else {
                GuestVolumes::Disks
            };
            blockers.push(Error::blocked(match kind.hidden(pve, &storage, volid.owner()).await? {
                Some(hidden) => {
                    format!("No volume {volid} is visible on {node}, but it may exist. {}", hidden.remedy)
                }
                None => {
                    format!("There is no volume {volid} on {node}. proxmox_list_storage_content lists them.")
                }
            }));
        } else if is_attachable(&volid) {
            blockers.extend(Search::new(pve, &node, &volid).await?.why_it_must_stay().await?);
        }
        let noun = if volid.file_content() == Some("backup") { "backup" } else { "volume" };
        let size = row.number("size").map(|bytes| format!(" ({:.2} GiB)", bytes / f64::from(1 << 30)));
        let endpoint = api!["nodes", node, "storage", storage, "content"].join_volume(&volid);
        let step = Step::delete(endpoint, format!("Erase {volid} on {node}"))
            .touching(row.vmid().map(Target::Guest))
            .erasing([format!("{noun} {volid}{}", size.unwrap_or_default())]);
        let protected = row.flag("protected").then(|| format!("{volid} is marked as protected in Proxmox."));
        Ok(Plan::new([step], json!({ "node": node, "storage": storage, "volume": volid }))
            .blocked_by(blockers)
            .likely_failure(protected))
    }
}

impl DeleteVolume {
    /// Proxmox also takes the name alone.
    fn volid(&self) -> Result<Volid> {
        let text = self.volume.trim();
        let has_storage = text.split('/').next().is_some_and(|first| first.contains(':'));
        let whole = if has_storage { text.to_owned() } else { format!("{}:{text}", self.storage) };
        let volid: Volid = whole.parse().map_err(|error| Error::input(format!("`volume`: {error}.")))?;
        if volid.storage() != self.storage {
            return Err(Error::input(format!(
                "`volume` is on {}, but `storage` is {}.",
                volid.storage(),
                self.storage
            )));
        }
        Ok(volid)
    }
}

struct Search<'a> {
    pve: &'a Reader,
    node: &'a NodeName,
    volid: &'a Volid,
    /// The volume's storage, and any other under whose id a config could name the same volume.
    storages: Vec<Value>,
}

impl<'a> Search<'a> {
    async fn new(pve: &'a Reader, node: &'a NodeName, volid: &'a Volid) -> Result<Self> {
        let mut storages = pve.rows(api!["storage"], &[]).await?;
        let own = storages.iter().find(|row| row["storage"] == *volid.storage()).cloned();
        let own =
            own.ok_or_else(|| Error::blocked(format!("The storage of {volid} is no longer defined.")))?;
        storages.retain(|row| has_same_backing(row, &own));
        Ok(Self { pve, node, volid, storages })
    }

    async fn why_it_must_stay(&self) -> Result<Option<Error>> {
        let pve = self.pve;
        let (nodes, rows, unseen) =
            tokio::try_join!(pve.nodes(), pve.guest_rows(), hidden_below(pve, "/vms", &["VM.Audit"]))?;
        // A folder or volume group may be one and the same on several nodes without being marked as shared.
        let is_one_copy = self.storages.iter().any(|row| {
            row.flag("shared") || (self.is_disk() && !matches!(row.text("type"), "zfspool" | "lvmthin"))
        });
        let reaches_it = |guest: &Guest| is_one_copy || guest.node == *self.node;

        let owner_row = rows.iter().find(|row| row.vmid() == self.volid.owner());
        if let Some((owner, row)) = owner_row.and_then(|row| Some((Guest::from_row(row)?, row))) {
            // An operation under way may have made the disk and not yet written it into the config.
            let refusal = match owner.lock_in(row, &[]) {
                Some(lock) => Some(lock),
                None if reaches_it(&owner) => self.use_by_owner(&owner).await?,
                None => self.use_as_replica(&owner).await?,
            };
            if refusal.is_some() {
                return Ok(refusal);
            }
        }
        let guests = rows.iter().filter_map(Guest::from_row).filter(reaches_it).collect();
        let mut doubt = unseen;
        for (guest, references) in references_of_all(pve, guests, &nodes).await {
            match references.map(|references| self.use_among(&references, &guest, "")) {
                Ok(None) => {}
                Ok(refusal) => return Ok(refusal),
                Err(error) => {
                    doubt = doubt.or(Some(format!("The config of {guest} could not be read: {error}")))
                }
            }
        }
        let Some(doubt) = doubt else { return Ok(None) };
        let message = format!("It is not known whether a guest uses {}. {doubt}", self.volid);
        // An image can be fetched again, and a disk cannot.
        if self.volid.file_content() == Some("iso") {
            pve.warn(message);
            return Ok(None);
        }
        Ok(Some(Error::blocked(message)))
    }

    fn is_disk(&self) -> bool {
        self.volid.file_content().is_none()
    }

    /// Only its owner's snapshots can hold a disk that no config names any more.
    async fn use_by_owner(&self, owner: &Guest) -> Result<Option<Error>> {
        let snapshots = snapshot_names(self.pve, owner).await?;
        for snapshot in [None].into_iter().chain(snapshots.iter().map(Some)) {
            let config = self.pve.get(owner.at(&["config"]).with("snapshot", snapshot)).await?;
            let place = snapshot.map(|name| format!(" in its snapshot {name}")).unwrap_or_default();
            if let Some(refusal) = self.use_among(&references_in(&config), owner, &place) {
                return Ok(Some(refusal));
            }
        }
        Ok(None)
    }

    async fn use_as_replica(&self, owner: &Guest) -> Result<Option<Error>> {
        let jobs = self.pve.rows(api!["cluster", "replication"], &[]).await?;
        let vmid = i64::from(owner.vmid.number());
        let job = jobs.iter().find(|job| job.integer("guest") == Some(vmid) && job["target"] == **self.node);
        Ok(job.map(|job| {
            let (volid, id) = (self.volid, job.text("id"));
            Error::blocked(format!(
                "{volid} on {} is a replica of {owner}. Remove replication job {id} first.",
                self.node
            ))
            .with("vmid", owner.vmid)
        }))
    }

    fn use_among(&self, references: &[Reference], guest: &Guest, place: &str) -> Option<Error> {
        let is_it = |volid: &Volid| {
            has_same_name(volid, self.volid)
                && self.storages.iter().any(|row| row["storage"] == *volid.storage())
        };
        let (key, volid) = references.iter().find(|(_, volid)| is_it(volid))?;
        let advice = match place.is_empty() {
            false => "Delete that snapshot first.",
            true if !self.is_disk() => "Take it out of the config first.",
            true if key == "rootfs" => "It goes only with the container.",
            true if key.starts_with("unused") => "To erase it, unset that key in the guest's config.",
            true => {
                "To erase it, unset that key in the guest's config, and then the unused disk that it becomes."
            }
        };
        Some(
            Error::blocked(format!("{guest} uses {volid} as {key}{place}. {advice}"))
                .with("vmid", guest.vmid),
        )
    }
}
