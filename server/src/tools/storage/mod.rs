//! Storages and what they hold.

mod catalogue;
mod definitions;
mod delete_volume;
mod download;
mod reclaim;

use super::common::{ContentFilter, Filtered, GuestVolumes, definition_of, node_with, prelude::*};
use crate::pve::{RawRow, sort_rows};
pub(super) use definitions::{CreateStorage, DeleteStorage, ListStorageConfig};
pub(super) use delete_volume::DeleteVolume;
pub(super) use download::DownloadUrl;
pub(crate) use reclaim::orphans_among;

/// Each node's storages, with content types and free space.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListStorage {
    /// Default: all.
    node: Option<NodeName>,
    /// Instead, what could be freed.
    #[serde(default)]
    reclaimable: bool,
}

impl Query for ListStorage {
    const NAME: &str = "proxmox_list_storage";
    const TOOLSET: Toolset = Toolset::Storage;
    const EXAMPLE: &str = r#"{"node": "pve1"}"#;
    const LISTS: &[&str] = &["nodes", "reclaimable"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        if self.reclaimable {
            Filtered::STORAGES.warn_if_partial(pve).await?;
            return Box::pin(reclaim::list(pve, self.node.as_ref())).await;
        }
        let by_node = pve.on_nodes(self.node, |node| pve.rows(api!["nodes", node, "storage"], &["storage"]));
        let (by_node, _) = tokio::try_join!(by_node, Filtered::STORAGES.warn_if_partial(pve))?;
        for (node, storages) in &by_node {
            for dead in storages.iter().filter(|row| row.flag("enabled") && !row.flag("active")) {
                pve.warn(format!("Storage {} is not available on {node}.", dead.text("storage")));
            }
        }
        let nodes = by_node.into_iter().map(|(node, storages)| json!({ "node": node, "storage": storages }));
        Ok(listing("nodes", nodes.collect()))
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Content {
    Backup,
    Iso,
    Vztmpl,
    Images,
    Rootdir,
    Snippets,
    Import,
}

async fn volumes(
    pve: &Reader,
    node: &NodeName,
    storage: &StorageId,
    filter: ContentFilter<'_>,
) -> Result<Vec<Value>> {
    let mut rows = filter.read(pve, node, storage).await?;
    sort_rows(&mut rows, &["volid"]);
    Ok(rows)
}

/// Lists the volumes on one storage of a node.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListStorageContent {
    node: NodeName,
    storage: StorageId,
    content: Option<Content>,
    vmid: Option<Vmid>,
}

impl Query for ListStorageContent {
    const NAME: &str = "proxmox_list_storage_content";
    const TOOLSET: Toolset = Toolset::Storage;
    const EXAMPLE: &str = r#"{"node": "pve1", "storage": "local"}"#;
    const LISTS: &[&str] = &["content"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let content = self.content.map(word);
        let filter = ContentFilter { content: content.as_deref(), vmid: self.vmid };
        let (mut rows, definition) = tokio::try_join!(
            filter.read::<RawRow>(pve, &self.node, &self.storage),
            definition_of(pve, &self.storage)
        )?;
        let is_listed = |kind: Content| {
            self.content.is_none_or(|only| only == kind) && definition.lists("content", &word(kind))
        };
        if is_listed(Content::Backup) {
            GuestVolumes::Backups.warn_if_hidden(pve, &self.storage, self.vmid).await?;
        }
        if is_listed(Content::Images) || is_listed(Content::Rootdir) {
            GuestVolumes::Disks.warn_if_hidden(pve, &self.storage, self.vmid).await?;
        }
        RawRow::sort(&mut rows, &["volid"]);
        let page = pve.page_of(rows.iter().map(RawRow::value));
        Ok(json!({ "node": self.node, "storage": self.storage, "count": rows.len(), "content": page }))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum TemplateKind {
    Vztmpl,
    Iso,
    #[default]
    Both,
}

/// Lists container templates and ISO images, for creating guests.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListTemplates {
    /// Default: one with the storage.
    node: Option<NodeName>,
    #[serde(default = "local")]
    storage: StorageId,
    #[serde(default)]
    kind: TemplateKind,
    /// Also those that can be downloaded.
    #[serde(default)]
    catalogue: bool,
}

pub(super) fn local() -> StorageId {
    "local".parse().expect("the id is a literal")
}

impl Query for ListTemplates {
    const NAME: &str = "proxmox_list_templates";
    const TOOLSET: Toolset = Toolset::Storage;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["container_templates", "vm_isos", "catalogue"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let node = &match self.node {
            Some(node) => node,
            None => node_with(pve, &[&self.storage], &[], &Default::default()).await?,
        };
        let storage = &self.storage;
        let wanted = self.kind;
        let of_kind = |kind: TemplateKind| async move {
            if wanted != kind && wanted != TemplateKind::Both {
                return Ok(Vec::new());
            }
            volumes(pve, node, storage, ContentFilter { content: Some(&word(kind)), vmid: None }).await
        };
        let (templates, isos) = tokio::try_join!(of_kind(TemplateKind::Vztmpl), of_kind(TemplateKind::Iso))?;
        let mut reply =
            json!({ "node": node, "storage": storage, "container_templates": templates, "vm_isos": isos });
        if self.catalogue {
            reply["catalogue"] = catalogue::catalogue(pve, node).await?.into();
        }
        Ok(reply)
    }
}
