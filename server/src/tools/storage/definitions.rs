//! The definitions of storages.

use std::collections::BTreeSet;

use crate::{
    engine::Target,
    pve::methods,
    tools::common::{ContentFilter, Filtered, FreeForm, List, joined, prelude::*},
};

/// Lists how each storage is defined. For free space, use proxmox_list_storage.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListStorageConfig {}

impl Query for ListStorageConfig {
    const NAME: &str = "proxmox_list_storage_config";
    const TOOLSET: Toolset = Toolset::Storage;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["storage"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        Ok(listing("storage", Filtered::STORAGES.rows(pve, api!["storage"], &["storage"]).await?))
    }
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum StorageType {
    Dir,
    Nfs,
    Cifs,
    Lvm,
    Lvmthin,
    Zfspool,
    Pbs,
    Cephfs,
    Rbd,
    Btrfs,
    Iscsi,
    Iscsidirect,
    Zfs,
    Esxi,
}

/// Defines a storage on a folder, share or pool that exists.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CreateStorage {
    storage: StorageId,
    #[serde(rename = "type")]
    kind: StorageType,
    /// Such as images,backup.
    #[serde(default)]
    content: List<String>,
    /// Proxmox's keys: path, server, export, share, vgname, pool, datastore...
    #[serde(default)]
    options: FreeForm,
    /// Default: all.
    #[serde(default)]
    nodes: List<NodeName>,
    disable: Option<bool>,
}

impl Change for CreateStorage {
    const NAME: &str = "proxmox_create_storage";
    const TOOLSET: Toolset = Toolset::Storage;
    const GATE: Gate<Self> = Gate::DestructiveIf(
        "`options` has `base` (a LUN that LVM wipes), `content-dirs`, or the `path` to mount a share at",
        |args| {
            methods::is_destructive(
                "POST",
                &args.options.add_to(api!["storage"].with("type", word(args.kind))),
            )
        },
    );
    const EXAMPLE: &str =
        r#"{"storage": "media", "type": "dir", "content": "iso", "options": {"path": "/mnt/media"}}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let id = self.storage;
        let kind = word(self.kind);
        let settings = self.options.beside(&[
            ("storage", &id),
            ("type", &kind),
            ("content", &self.content),
            ("nodes", &self.nodes),
            ("disable", &self.disable),
        ])?;
        // Proxmox's reply has the key that it generated, which stays out of ours.
        if settings.iter().any(|(key, _)| key == "encryption-key") {
            pve.warn(format!(
                "Keep a copy of /etc/pve/priv/storage/{id}.enc: without that key no backup can be read."
            ));
        }
        let endpoint =
            settings.iter().fold(api!["storage"], |endpoint, (key, value)| endpoint.with(key, value));
        let lun = settings.iter().find(|(key, _)| key == "base").map(|(_, lun)| lun);
        let wiped =
            lun.map(|lun| format!("all data on the LUN {lun}, unless it has an LVM volume group already"));
        let step = Step::post(endpoint, format!("Define the {kind} storage {id}")).erasing(wiped);
        Ok(Plan::new([step], json!({ "storage": id, "type": kind, "created": true })))
    }
}

/// Removes a storage's definition. Its data stays, but its credentials and encryption key are erased.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DeleteStorage {
    storage: StorageId,
}

impl Change for DeleteStorage {
    const NAME: &str = "proxmox_delete_storage";
    const TOOLSET: Toolset = Toolset::Storage;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"storage": "old-nfs"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let id = self.storage;
        if &*id == "local" {
            return Err(Error::input(
                "Proxmox always has the storage local. Deleting it would only drop its permissions and reset it, to \
                 enabled and with nearly every kind of content. To stop its use, send `disable: 1` to PUT \
                 /storage/local with proxmox_api_write.",
            ));
        }
        // This takes Datastore.Allocate, so the listings below are complete.
        let definition = pve.get(api!["storage", id]).await?;
        let Dependents { guests, unknown } = Dependents::find(pve, &id, &definition).await?;
        let is_encrypted = !definition["encryption-key"].is_null();
        let mut words = format!("Remove storage {id}");
        if !guests.is_empty() {
            let cut_off = format!(
                "puts disks, images or backups of these guests out of reach: {}",
                joined(&guests, ", ")
            );
            let key = if is_encrypted { ", with a copy of its encryption key," } else { "" };
            pve.warn(format!("This {cut_off}. Define the storage again{key} to get at them."));
            words = format!("{words}, which {cut_off}");
        }
        let has_login = matches!(definition.text("type"), "pbs" | "cifs" | "rbd" | "cephfs" | "esxi");
        let step =
            Step::delete(api!["storage", id], words)
                .touching(guests.into_iter().map(Target::Guest).chain(unknown))
                .erasing(has_login.then(|| format!("the stored credentials of {id}")))
                .erasing(is_encrypted.then(|| {
                    format!("the encryption key of {id}, without which no backup on it can be read")
                }));
        Ok(Plan::new([step], json!({ "storage": id, "deleted": true, "definition": definition })))
    }
}

/// The guests that own or use a volume on a storage.
#[derive(Default)]
struct Dependents {
    guests: BTreeSet<Vmid>,
    /// Those that could, for all that is known.
    unknown: BTreeSet<Target>,
}

impl Dependents {
    async fn find(pve: &Reader, id: &StorageId, definition: &Value) -> Result<Self> {
        let nodes = pve.nodes().await?;
        let mut found = Self::default();
        let mut may_be_attached = false;
        for holding in ContentFilter::default()
            .read_all::<crate::pve::RawRow>(pve, std::slice::from_ref(definition), &nodes)
            .await
        {
            let Some(rows) = pve.or_warn(&holding.place(), holding.volumes) else {
                found.unknown.insert(Target::AllGuests);
                continue;
            };
            for row in rows.iter().map(|row| row.value()) {
                found.guests.extend(row.vmid());
                may_be_attached |= !matches!(row.text("content"), "backup" | "vztmpl" | "import");
            }
        }
        // An ISO image has no owner, and a disk can be attached to another guest than its owner.
        if may_be_attached {
            let model = pve.model();
            let (guests, hidden) = tokio::try_join!(model.guests(), model.hidden_guests())?;
            found.unknown.extend(hidden.reason().map(|_| Target::AllGuests));
            let others: Vec<_> = guests
                .iter()
                .map(|row| &row.guest)
                .filter(|guest| !found.guests.contains(&guest.vmid))
                .collect();
            for (guest, references) in model.each(others).read(|guest| model.references(guest)).await {
                match references {
                    Ok(all) => {
                        let uses_it =
                            all.iter().filter_map(|one| one.volid()).any(|volid| volid.storage() == *id);
                        found.guests.extend(uses_it.then_some(guest.vmid));
                    }
                    Err(_) => drop(found.unknown.insert(Target::Guest(guest.vmid))),
                }
            }
        }
        Ok(found)
    }
}
