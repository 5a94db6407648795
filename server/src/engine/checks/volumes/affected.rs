//! From what a request does to the very volumes that it does it to.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    engine::reader::{model::Model, volumes::Volume},
    error::{Error, Result},
    ids::{NodeName, StorageId, Vmid, Volid},
    pve::{
        Guest, GuestKind, Row, api,
        volumes::{Action, Disks, Effect, Guests, Reference, When},
    },
};

/// A volume that a step acts on.
pub(in crate::engine) struct Affected {
    pub action: Action,
    pub volume: Volume,
    /// The one key that gives the volume up, when its guest's other keys would be left without it.
    pub only_key: Option<String>,
    /// The guest and the key, when the step erases it only because someone has queued its deletion.
    pub queued: Option<(Guest, String)>,
}

impl Affected {
    pub(super) fn new(action: Action, volid: Volid, node: Option<NodeName>, through: Option<Vmid>) -> Self {
        let volume = Volume { volid, node, through, is_erased: action == Action::Erase };
        Self { action, volume, only_key: None, queued: None }
    }

    fn of(guest: &Guest, action: Action, volid: Volid) -> Self {
        Self::new(action, volid, Some(guest.node.clone()), Some(guest.vmid))
    }
}

/// The cluster, and the guests that the plan itself makes and that have no config yet.
pub(in crate::engine) struct Resolver<'a> {
    pub model: Model<'a>,
    pub new_guests: BTreeSet<Vmid>,
}

impl Resolver<'_> {
    /// The guests whose configs it takes to resolve the effect.
    pub(super) async fn guests_of(&self, effect: &Effect) -> Result<Vec<Guest>> {
        let mut guests = match effect {
            Effect::OnDisks(_, _, guests) | Effect::AppliesPending { to: guests, .. } => {
                self.find(guests).await?
            }
            _ => Vec::new(),
        };
        // Proxmox has no forced deletion for containers.
        let only_vms = matches!(effect, Effect::AppliesPending { .. });
        guests.retain(|guest| !only_vms || guest.kind == GuestKind::Qemu);
        Ok(guests)
    }

    pub(super) async fn resolve(&self, effect: &Effect) -> Result<Vec<Affected>> {
        let mut affected = Vec::new();
        match effect {
            // No config can name a backup, a container template or a file to import.
            Effect::OnVolume(_, volid, _)
                if !matches!(volid.file_content(), None | Some("iso" | "snippets")) => {}
            Effect::OnVolume(action, volid, node) => {
                affected.push(Affected::new(*action, volid.clone(), node.clone(), None));
            }
            Effect::OnDisks(action, disks, _) => {
                let only_key = if let Disks::At(key) = disks { Some(key) } else { None };
                for guest in self.guests_of(effect).await? {
                    for volid in self.disks(&guest, disks).await? {
                        affected.push(Affected {
                            only_key: only_key.cloned(),
                            ..Affected::of(&guest, *action, volid)
                        });
                    }
                }
            }
            Effect::AppliesPending { when, replaced, .. } => {
                for vm in self.guests_of(effect).await? {
                    affected.extend(self.queued_deletions(&vm, *when, replaced).await?);
                }
            }
            Effect::ErasesReplicas(job) => affected = self.replicas(job).await?,
            Effect::DefinesStorage(keys) => self.check_definition(keys).await?,
        }
        Ok(affected)
    }

    async fn find(&self, guests: &Guests) -> Result<Vec<Guest>> {
        let (node, vmids) = match guests {
            Guests::One(guest) => return Ok(vec![guest.clone()]),
            Guests::Matching { node, vmids } => (node, vmids),
        };
        let (visible, nodes) = tokio::try_join!(self.model.guests(), self.model.nodes())?;
        let unseen: BTreeSet<Vmid> =
            vmids.iter().flatten().copied().filter(|vmid| visible.with_id(*vmid).is_none()).collect();
        if let Some(vmid) = self.model.taken_among(&unseen).await?.first() {
            let remedy = self.model.lack(&format!("/vms/{vmid}"), "VM.Audit");
            return Err(Error::blocked(format!("The disks of guest {vmid} cannot be checked. {remedy}")));
        }
        let chosen: Vec<_> = match vmids {
            Some(vmids) => vmids.iter().filter_map(|vmid| visible.with_id(*vmid)).collect(),
            None => visible.iter().collect(),
        };
        // Nothing happens to a guest on a node that is down, and its HA entry must stay editable.
        let is_meant = |guest: &&Guest| {
            let is_down = nodes.iter().any(|node| node.name == guest.node && !node.online);
            node.as_ref().is_none_or(|node| guest.node == *node) && !is_down
        };
        Ok(chosen.into_iter().map(|row| &row.guest).filter(is_meant).cloned().collect())
    }

    pub(super) async fn references(&self, guest: &Guest, with_snapshots: bool) -> Result<Vec<Reference>> {
        if self.new_guests.contains(&guest.vmid) {
            Ok(Vec::new())
        } else if with_snapshots {
            self.model.references(guest).await
        } else {
            Ok(self.model.config(guest).await?.references.clone())
        }
    }

    async fn disks(&self, guest: &Guest, which: &Disks) -> Result<BTreeSet<Volid>> {
        if *which == Disks::Listed {
            return self.listed_disks(guest).await;
        }
        let with_snapshots = matches!(which, Disks::InSnapshot(_) | Disks::Own | Disks::NotShared);
        let references = self.references(guest, with_snapshots).await?;
        if let Disks::NewAt(key, volid) = which {
            let is_there = references.iter().any(|old| old.key == *key && old.volid() == Some(volid));
            return Ok((!is_there).then(|| volid.clone()).into_iter().collect());
        }
        // An earlier step of the plan may take the snapshot, which will then hold the disks of now.
        let is_yet_to_come = matches!(which, Disks::InSnapshot(name)
            if references.iter().all(|reference| reference.snapshot.as_ref() != Some(name)));
        let mut disks = BTreeSet::new();
        for reference in &references {
            let Some(volid) = reference.disk() else { continue };
            let is_chosen = match which {
                Disks::At(key) => reference.key == *key,
                Disks::OwnAt(keys) => {
                    keys.contains(&reference.key) && self.model.is_own_disk(guest, volid).await
                }
                Disks::CloudInitAt(keys) => keys.contains(&reference.key) && volid.is_cloud_init(),
                Disks::Own => self.model.is_own_disk(guest, volid).await,
                Disks::OwnAndAttached => !reference.is_unused() && self.model.is_own_disk(guest, volid).await,
                Disks::Attached => !reference.is_unused() && !volid.is_cloud_init(),
                Disks::NotShared => !self.model.storages().await?.is_shared(volid),
                Disks::InSnapshot(_) if is_yet_to_come => {
                    reference.snapshot.is_none() && !reference.is_unused()
                }
                Disks::InSnapshot(name) => reference.snapshot.as_ref() == Some(name),
                Disks::NewAt(..) | Disks::Listed => false,
            };
            disks.extend(is_chosen.then(|| volid.clone()));
        }
        Ok(disks)
    }

    async fn listed_disks(&self, guest: &Guest) -> Result<BTreeSet<Volid>> {
        let (storages, content) = (self.model.storages().await?, guest.kind.pick("images", "rootdir"));
        let mut disks = BTreeSet::new();
        for row in &storages.0 {
            let is_here = row["nodes"].is_null() || row.lists("nodes", &guest.node);
            if is_here && !row.flag("disable") && row.lists("content", content) {
                let storage: StorageId = row.text("storage").parse()?;
                let listing = api!["nodes", guest.node, "storage", storage, "content"];
                let rows = self
                    .model
                    .read_list(listing.with("content", content).with("vmid", guest.vmid), &[])
                    .await?;
                disks.extend(rows.iter().filter_map(|row| row.text("volid").parse::<Volid>().ok()));
            }
        }
        Ok(disks)
    }

    async fn queued_deletions(&self, vm: &Guest, when: When, replaced: &[String]) -> Result<Vec<Affected>> {
        let mut affected = Vec::new();
        for reference in self.references(vm, false).await? {
            let Some(volid) = reference.disk().filter(|volid| !volid.is_cloud_init()) else { continue };
            let is_queued = self.model.config(vm).await?.forced_deletions.contains(&reference.key);
            if is_queued && !replaced.contains(&reference.key) && self.model.is_own_disk(vm, volid).await {
                let queued = Some((vm.clone(), reference.key.clone()));
                affected.push(Affected { queued, ..Affected::of(vm, Action::Erase, volid.clone()) });
            }
        }
        let harmless = match when {
            When::IfRunning if !affected.is_empty() => "stopped",
            When::IfStopped if !affected.is_empty() => "running",
            _ => return Ok(affected),
        };
        let is_harmless = self.model.read_object(vm.at(&["status", "current"])).await?["status"] == harmless;
        Ok(if is_harmless { Vec::new() } else { affected })
    }

    async fn replicas(&self, id: &str) -> Result<Vec<Affected>> {
        let (jobs, guests) = tokio::try_join!(self.model.replication_jobs(), self.model.guests())?;
        let Some(job) = jobs.iter().find(|job| job["id"] == id) else { return Ok(Vec::new()) };
        let vmid = job.integer("guest").and_then(|number| Vmid::try_from(number).ok());
        let Some(guest) = vmid.and_then(|vmid| guests.with_id(vmid)).map(|row| &row.guest) else {
            return Ok(Vec::new());
        };
        let target: NodeName = job.text("target").parse()?;
        let disks = self.disks(guest, &Disks::NotShared).await?;
        let replica = |volid| Affected::new(Action::Erase, volid, Some(target.clone()), Some(guest.vmid));
        Ok(disks.into_iter().map(replica).collect())
    }

    async fn check_definition(&self, keys: &Value) -> Result<()> {
        if keys.get("path").is_none() && keys.get("content-dirs").is_none() && keys.get("type").is_none() {
            return Ok(());
        }
        let (storages, id) = (self.model.storages().await?, keys.text("storage"));
        let old = storages.definition(id).and_then(Value::as_object).into_iter().flatten();
        let whole: Value =
            old.chain(keys.as_object().into_iter().flatten()).map(|(k, v)| (k.clone(), v.clone())).collect();
        storages.overlap_with(&whole).map_or(Ok(()), |overlap| {
            Err(Error::blocked(format!(
                "Storage {id} cannot be defined like this: {overlap}. Files of guests would show as files of nobody, \
                 which anyone may copy or delete. Choose another `path` or `content-dirs`."
            )))
        })
    }
}
