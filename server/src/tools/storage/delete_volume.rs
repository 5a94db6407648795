//! Erasing a volume. The engine refuses one that a guest uses.

use crate::{
    engine::Target,
    tools::common::{ContentFilter, GuestVolumes, prelude::*},
};

/// Erases a backup, ISO, template or disk. Refuses one that a guest uses.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DeleteVolume {
    node: NodeName,
    storage: StorageId,
    /// Its volid.
    volume: String,
}

impl Change for DeleteVolume {
    const NAME: &str = crate::tools::common::DELETE_VOLUME;
    const TOOLSET: Toolset = Toolset::Storage;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"node": "pve1", "storage": "pbs", "volume": "pbs:backup/vm/100/2026-01-14T03:00:00Z", "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let volid = self.volid()?;
        let node = self.node;
        let storage = self.storage;
        let filter = ContentFilter { content: volid.file_content(), vmid: volid.owner() };
        let listed: Vec<Value> = filter.read(pve, &node, &storage).await?;
        // The id of a linked clone's disk can be written with or without the name of its base in front.
        let is_same = |listed: Volid| {
            listed == volid || (volid.file_content().is_none() && listed.file_name() == volid.file_name())
        };
        let is_it = |row: &Value| row.text("volid").parse().is_ok_and(is_same);
        let row = listed.into_iter().find(is_it).unwrap_or_default();

        let mut blockers = Vec::new();
        if row.is_null() {
            // Proxmox would report success for a volume that does not exist.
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
