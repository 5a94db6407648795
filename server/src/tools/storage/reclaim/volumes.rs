//! Disks, images and backups that nothing uses.

use std::{collections::BTreeMap, sync::LazyLock};

use regex_lite::Regex;

use super::Reclaimable;
use crate::{
    engine::volumes::{Depth, GuestList, Usage, UseKind, Volume},
    tools::{
        common::{ContentFilter, Fix, GuestVolumes, counted, prelude::*, require_node, span, warn_of_hidden},
        config::{UpdateContainerConfig, UpdateVmConfig},
        storage::DeleteVolume,
    },
};

/// Kubernetes' CSI plugin files its volumes under this id, and keeps the record of their use itself.
const KUBERNETES: u32 = 9999;

/// A row of a storage's listing, and the node that gave it.
struct Listed {
    volid: Volid,
    node: NodeName,
    row: Value,
}

/// Of the storages of one node, or of all.
pub(super) async fn find(pve: &Reader, node: Option<&NodeName>, now: i64) -> Result<Vec<Reclaimable>> {
    let (inventory, storages) = tokio::try_join!(pve.guest_list(), pve.storages())?;
    warn_of_hidden(pve, "Guests, and so the users of a volume,", inventory.hidden.clone());
    for row in &storages.0 {
        let Ok(storage) = row.text("storage").parse() else { continue };
        if row.lists("content", "images") || row.lists("content", "rootdir") {
            GuestVolumes::Disks.warn_if_hidden(pve, &storage, None).await?;
        }
        if row.lists("content", "backup") {
            GuestVolumes::Backups.warn_if_hidden(pve, &storage, None).await?;
        }
    }
    let (mut backups, mut attachable, mut found) = (Vec::new(), Vec::new(), Vec::new());
    for listed in read_listings(pve, node).await? {
        match listed.volid.file_content() {
            None | Some("iso") => attachable.push(listed),
            Some("backup") => backups.push(listed),
            Some("vztmpl") => {
                found.push(
                    listed.to_delete("unused_template", "No container needs its template once it is made."),
                );
            }
            Some(_) => {}
        }
    }
    found.extend(unused(pve, attachable, now).await?);
    if inventory.hidden.is_none() {
        found.extend(of_guests_that_are_gone(backups, &inventory, now));
    }
    Ok(found)
}

/// Those of these disks that are orphaned. Each is a row of a storage's listing, with the node that gave it.
pub(crate) async fn orphans_among(
    pve: &Reader,
    disks: Vec<(NodeName, Value)>,
    now: i64,
) -> Result<Vec<Reclaimable>> {
    let listed =
        |(node, row): (NodeName, Value)| Some(Listed { volid: row.text("volid").parse().ok()?, node, row });
    let disks = disks.into_iter().filter_map(listed).collect();
    unused(pve, disks, now).await
}

/// Each volume once, though two storages may list it.
async fn read_listings(pve: &Reader, node: Option<&NodeName>) -> Result<Vec<Listed>> {
    let (storages, mut nodes) = tokio::try_join!(pve.storages(), pve.nodes())?;
    node.iter().try_for_each(|node| require_node(&nodes, "node", node))?;
    nodes.retain(|one| node.is_none_or(|only| one.name == *only));
    let definitions: Vec<_> = storages.0.iter().filter(|row| !row.flag("disable")).cloned().collect();
    let mut by_file_name: BTreeMap<String, Vec<Listed>> = BTreeMap::new();
    for holding in ContentFilter::default().read_all::<Value>(pve, &definitions, &nodes).await {
        let (Some(rows), Some(node)) = (pve.or_warn(&holding.place(), holding.volumes), holding.node) else {
            continue;
        };
        for row in rows {
            let Ok(volid) = row.text("volid").parse::<Volid>() else { continue };
            let is_it = |other: &Listed| {
                other.volid.storage() != volid.storage()
                    && storages.is_same_volume(&other.volid, &volid)
                    && (other.node == node || storages.is_one_copy(&volid, false))
            };
            let namesakes = by_file_name.entry(volid.file_name().to_owned()).or_default();
            if !namesakes.iter().any(is_it) {
                namesakes.push(Listed { volid, node: node.clone(), row });
            }
        }
    }
    Ok(by_file_name.into_values().flatten().collect())
}

/// Those of the disks and ISO images that no guest has attached.
async fn unused(pve: &Reader, listed: Vec<Listed>, now: i64) -> Result<Vec<Reclaimable>> {
    let inventory = pve.guest_list().await?;
    let to_volume =
        |one: &Listed| Volume { volid: one.volid.clone(), node: Some(one.node.clone()), through: None };
    let volumes: Vec<_> = listed.iter().map(to_volume).collect();
    let usages = pve.users_of(&volumes).await;
    let (mut found, mut doubts) = (Vec::new(), Vec::new());
    for (listed, usage) in listed.into_iter().zip(usages) {
        let item = match usage.uses.is_empty() {
            true if listed.volid.file_content().is_some() => {
                Ok(Some(listed.to_delete("unused_iso", "No guest has it in a drive.")))
            }
            true => as_orphan(pve, &listed, &inventory, now).await,
            false => as_unused_disk(pve, &listed, &usage).await,
        };
        match (item, usage.doubts.first()) {
            (Ok(None), _) => {}
            (Ok(Some(item)), None) => found.push(item),
            (_, Some(doubt)) => doubts.push(doubt.to_string()),
            (Err(error), None) => doubts.push(error.message),
        }
    }
    if let Some(first) = doubts.first() {
        pve.warn(format!("Left out, as a guest may use them: {}. {first}", counted(doubts.len(), "volume")));
    }
    Ok(found)
}

/// For a disk that no guest uses.
async fn as_orphan(
    pve: &Reader,
    disk: &Listed,
    inventory: &GuestList,
    now: i64,
) -> Result<Option<Reclaimable>> {
    // Any other name is a base image, or was given by a person or by other software.
    static MADE_BY_PROXMOX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(vm|subvol)-\d+-(disk-\d+|cloudinit|state-[\w-]+)(\.\w+)?$")
            .expect("the pattern is a literal")
    });
    let file = disk.volid.file_name();
    let Some(vmid) =
        disk.row.vmid().filter(|vmid| vmid.number() != KUBERNETES && MADE_BY_PROXMOX.is_match(file))
    else {
        return Ok(None);
    };
    let mut evidence = format!("There is no guest {vmid}, and no other names it.");
    if let Some((owner, _)) = inventory.guests.get(&vmid) {
        // A copy of a disk that its guest has on another node: a replica whose job is gone, or the newer data after
        // a failover.
        let references = pve.references_of(owner, Depth::Everything).await?;
        if references.iter().any(|reference| reference.volid() == Some(&disk.volid)) {
            return Ok(None);
        }
        evidence = format!("No config or snapshot of {vmid} or another guest names it.");
    }
    if let Some(made) = disk.row.integer("ctime") {
        evidence = format!("{evidence} Made {} ago.", span(now - made));
    }
    Ok(Some(disk.to_delete("orphaned_disk", &evidence)))
}

/// A disk that only its owner names, and only as an unused one.
async fn as_unused_disk(pve: &Reader, disk: &Listed, usage: &Usage) -> Result<Option<Reclaimable>> {
    let [only] = usage.uses.as_slice() else { return Ok(None) };
    let (guest, UseKind::Refers(reference)) = (&only.guest, &only.how) else { return Ok(None) };
    if !reference.is_unused() || usage.owner != Some(guest.vmid) || disk.volid.file_name().starts_with("base")
    {
        return Ok(None);
    }
    let is_protected = pve.config_of(guest).await?.has_protection;
    let tool = guest.kind.pick(UpdateVmConfig::NAME, UpdateContainerConfig::NAME);
    let fix = Fix::default()
        .call(tool, json!({ "vmid": guest.vmid, "unset": [reference.key] }))
        .needs(format!("/vms/{}", guest.vmid), "VM.Config.Disk")
        .blocked_by(is_protected.then(|| format!("{guest} has `protection` set in its config.")));
    let evidence =
        format!("{guest} has it detached, as {}. No snapshot or other guest names it.", reference.key);
    Ok(Some(disk.item("unused_disk", &evidence, fix)))
}

fn of_guests_that_are_gone(backups: Vec<Listed>, inventory: &GuestList, now: i64) -> Vec<Reclaimable> {
    let mut by_guest: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for backup in backups {
        if let Some(vmid) = backup.volid.owner().filter(|vmid| !inventory.guests.contains_key(vmid)) {
            by_guest.entry(vmid).or_default().push(backup);
        }
    }
    let mut found = Vec::new();
    for (vmid, backups) in by_guest {
        let newest = backups.iter().map(|backup| backup.row.integer("ctime")).max().flatten();
        // Someone has marked a protected one to be kept.
        for backup in backups.iter().filter(|backup| !backup.row.flag("protected")) {
            let made = backup.row.integer("ctime");
            let which = if made == newest { "Its newest backup" } else { "An older backup" };
            let age = made.map(|made| format!(", {} old", span(now - made))).unwrap_or_default();
            let evidence = format!("This cluster has no guest {vmid}. {which}{age}.");
            found.push(backup.to_delete("orphaned_backup", &evidence));
        }
    }
    found
}

impl Listed {
    fn size(&self) -> Option<u64> {
        self.row.integer("size")?.try_into().ok()
    }

    fn to_delete(&self, kind: &'static str, evidence: &str) -> Reclaimable {
        let storage = self.volid.storage();
        let call = json!({ "node": self.node, "storage": storage, "volume": self.volid, "wait": true });
        let (fix, path) = (Fix::default().call(DeleteVolume::NAME, call), format!("/storage/{storage}"));
        let fix = match self.volid.backup_of() {
            Some((_, Some(vmid))) => {
                fix.needs(path, "Datastore.AllocateSpace").needs(format!("/vms/{vmid}"), "VM.Backup")
            }
            _ => fix.needs(path, "Datastore.Allocate"),
        };
        self.item(kind, evidence, fix)
    }

    fn item(&self, kind: &'static str, evidence: &str, fix: Fix) -> Reclaimable {
        Reclaimable {
            kind,
            identity: json!({ "volid": self.volid, "node": self.node }),
            vmid: self.row.vmid(),
            size: self.size(),
            evidence: evidence.to_owned(),
            fix: fix.erasing("the volume"),
        }
    }
}
