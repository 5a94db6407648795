//! A guest from a backup.

use super::{destroy::Contents, isolation::isolate};
use crate::{
    error::Kind,
    pve::attached_volumes,
    tools::common::{
        adopted_by_restore, choose_node, joined, node_storage, prelude::*, warn_if_short_of_space,
    },
};

/// Restores a backup as a new guest, or with `force` over a stopped one, erasing its disks and snapshots.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct RestoreBackup {
    /// The id to restore to.
    vmid: Vmid,
    /// A volid from proxmox_list_backups.
    archive: Volid,
    /// Default: from the archive's name.
    #[serde(rename = "type")]
    kind: Option<GuestKind>,
    /// Default: one with the archive.
    node: Option<NodeName>,
    /// For the disks.
    storage: Option<StorageId>,
    pool: Option<PoolId>,
    /// Give it new MAC addresses.
    unique: Option<bool>,
    /// For a test: new MACs, links down, no onboot, no tags.
    #[serde(default)]
    isolated: bool,
    /// Overwrite an existing guest.
    force: Option<bool>,
}

impl Change for RestoreBackup {
    const NAME: &str = "proxmox_restore_backup";
    const TOOLSET: Toolset = Toolset::Backups;
    const GATE: Gate<Self> = Gate::DestructiveIf("`force` is true", |restore| restore.force == Some(true));
    const EXAMPLE: &str =
        r#"{"vmid": 300, "archive": "nas:backup/vzdump-qemu-100-2026_01_15-02_00_00.vma.zst"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let kind = self.kind()?;
        let (guest, old) = match pve.guest(self.vmid).await {
            Ok((guest, status)) => {
                let contents = self.to_overwrite(pve, &guest, &status, kind).await?;
                (guest, Some(contents))
            }
            Err(error) if error.kind == Kind::VmidNotFound => {
                let node =
                    choose_node(pve, self.node.clone(), &Vec::from_iter(&self.storage), &[&self.archive])
                        .await?;
                (Guest { vmid: self.vmid, node, kind }, None)
            }
            Err(error) => return Err(error),
        };
        let storage = match self.storage {
            None if kind == GuestKind::Lxc => Some(root_storage(pve, &guest.node, old.as_ref()).await?),
            given => given,
        };
        warn_if_short_of_space(pve, &guest.node, storage.iter().map(|id| (id.clone(), 0.0)).collect()).await;
        let endpoint = api!["nodes", guest.node, kind.api_name()]
            .with("vmid", guest.vmid)
            .with(kind.pick("archive", "ostemplate"), &self.archive)
            .with_flag("restore", kind == GuestKind::Lxc)
            // `force` is sent only if the guest exists now. Otherwise the restore could overwrite a guest that takes
            // the free id meanwhile.
            .with_flag("force", old.is_some())
            .with("storage", storage)
            .with("pool", self.pool);
        let endpoint = match self.isolated {
            true => isolate(pve, &guest, &self.archive, endpoint).await?,
            false => endpoint.with_flag("unique", self.unique == Some(true)),
        };
        let mut words =
            format!("Restore {} {} {guest}", self.archive, if old.is_some() { "over" } else { "as" });
        let adopted = if old.is_some() { Ok(Vec::new()) } else { adopted_by_restore(pve, &guest).await };
        if let Some(disks) =
            pve.or_warn("Leftover disks of this id", adopted).filter(|disks| !disks.is_empty())
        {
            let disks = joined(disks, ", ");
            words = format!("{words}, which adopts the leftover {disks}");
            pve.warn(format!(
                "Proxmox adds the leftover {disks} to the new VM as unused, and erases that with it. To keep them \
                 apart, restore to another id."
            ));
        }
        let mut reply = guest.reply(json!({ "archive": self.archive, "overwrite": old.is_some() }));
        if self.isolated {
            reply["isolated"] = true.into();
        }
        let (erased, blockers) = old.map(|old| (old.erased, old.blockers)).unwrap_or_default();
        Ok(Plan::new([Step::post(endpoint, words).erasing(erased)], reply).blocked_by(blockers))
    }
}

impl RestoreBackup {
    fn kind(&self) -> Result<GuestKind> {
        match (self.kind, self.archive.backup_of().map(|(kind, _)| kind)) {
            (Some(given), Some(named)) if given != named => Err(Error::input(format!(
                "`type` is {}, but the archive holds a {}.",
                given.api_name(),
                named.noun()
            ))),
            (given, named) => given.or(named).ok_or_else(|| {
                Error::input("`type` is needed: the archive's name does not say whether it is qemu or lxc.")
            }),
        }
    }

    async fn to_overwrite(
        &self,
        pve: &Reader,
        guest: &Guest,
        status: &Value,
        kind: GuestKind,
    ) -> Result<Contents> {
        if self.force != Some(true) {
            return Err(Error::input(format!(
                "`vmid`: {guest} already exists. Choose a free id, or overwrite it with `force: true`, which is destructive."
            )));
        }
        guest.require(kind, "A backup cannot overwrite the other kind of guest.")?;
        if let Some(node) = self.node.as_ref().filter(|node| **node != guest.node) {
            return Err(Error::blocked(format!(
                "{guest} can be overwritten only on its own node, not on {node}."
            )));
        }
        let mut contents = Contents::read(pve, guest).await?;
        contents.blockers.extend(
            (status["status"] == "running")
                .then(|| Error::blocked(format!("{guest} is running; stop it first."))),
        );
        Ok(contents)
    }
}

/// Left to itself Proxmox would take `local`, which seldom holds containers.
async fn root_storage(pve: &Reader, node: &NodeName, old: Option<&Contents>) -> Result<StorageId> {
    let old_volumes = old.map(|old| attached_volumes(&old.config)).unwrap_or_default();
    if let Some(rootfs) = old_volumes.iter().find(|volume| volume.key == "rootfs") {
        return Ok(rootfs.volid.storage());
    }
    let usable = node_storage(pve, node).await?;
    let best = usable
        .iter()
        .filter(|row| row.lists("content", "rootdir"))
        .max_by_key(|row| (!row.flag("shared"), row.integer("avail")));
    best.ok_or_else(|| {
        Error::blocked(format!("No storage on {node} holds containers (content rootdir); pass `storage`."))
    })?
    .text("storage")
    .parse()
}
