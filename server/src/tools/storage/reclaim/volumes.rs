//! Disks and images that nothing uses.

use std::sync::LazyLock;

use regex_lite::Regex;
use tokio::task::coop::consume_budget;

use super::{
    Reclaimable, backups,
    listing::{self, Listed},
};
use crate::{
    engine::{
        model::Guests,
        volumes::{Usage, UseKind, Volume},
    },
    tools::{
        common::{Fix, GuestVolumes, counted, prelude::*, span, warn_of_hidden},
        config::erase_unused_disk,
    },
};

/// Kubernetes' CSI plugin files its volumes under this id, and keeps the record of their use itself.
const KUBERNETES: u32 = 9999;

/// Of the storages of one node, or of all.
pub(super) async fn find(pve: &Reader, node: Option<&NodeName>, now: i64) -> Result<Vec<Reclaimable>> {
    let (hidden, storages) = tokio::try_join!(pve.model().hidden_guests(), pve.model().storages())?;
    warn_of_hidden(pve, "Guests, and so the users of a volume,", hidden.reason());
    for row in &storages.0 {
        let Ok(storage) = row.text("storage").parse() else { continue };
        if row.lists("content", "images") || row.lists("content", "rootdir") {
            GuestVolumes::Disks.warn_if_hidden(pve, &storage, None).await?;
        }
        if row.lists("content", "backup") {
            GuestVolumes::Backups.warn_if_hidden(pve, &storage, None).await?;
        }
    }
    let mut backups = Vec::new();
    let mut attachable = Vec::new();
    let mut found = Vec::new();
    for listed in listing::read(pve, node).await? {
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
    found.extend(backups::find(pve, backups, now).await?);
    Ok(found)
}

/// Finds the orphans among these disks. Each disk is a row of a storage's listing, with the node that listed it.
pub(crate) async fn orphans_among(
    pve: &Reader,
    disks: Vec<(NodeName, Value)>,
    now: i64,
) -> Result<Vec<Reclaimable>> {
    let storages = pve.model().storages().await?;
    unused(pve, listing::listed(disks, |row| row, &storages).await, now).await
}

/// Finds the disks and ISO images that no guest has attached.
async fn unused(pve: &Reader, listed: Vec<Listed>, now: i64) -> Result<Vec<Reclaimable>> {
    let guests = pve.model().guests().await?;
    let to_volume = |one: &Listed| Volume {
        volid: one.volid.clone(),
        node: Some(one.node.clone()),
        through: None,
        is_erased: true,
    };
    let volumes: Vec<_> = listed.iter().map(to_volume).collect();
    let usages = pve.model().users_of(&volumes).await;
    let mut found = Vec::new();
    let mut gaps = Vec::new();
    for (listed, usage) in listed.into_iter().zip(usages) {
        consume_budget().await;
        let item = match usage.uses.is_empty() {
            true if listed.volid.file_content().is_some() => {
                Ok(Some(listed.to_delete("unused_iso", "No guest has it in a drive.")))
            }
            true => as_orphan(pve, &listed, &guests, now).await,
            false => as_unused_disk(pve, &listed, &usage).await,
        };
        match (item, usage.gaps.first()) {
            (Ok(None), _) => {}
            (Ok(Some(item)), None) => found.push(item),
            (_, Some(gap)) => gaps.push(gap.to_string()),
            (Err(error), None) => gaps.push(error.message),
        }
    }
    if let Some(first) = gaps.first() {
        pve.warn(format!("Left out, as a guest may use them: {}. {first}", counted(gaps.len(), "volume")));
    }
    Ok(found)
}

/// For a disk that no guest uses.
async fn as_orphan(pve: &Reader, disk: &Listed, guests: &Guests, now: i64) -> Result<Option<Reclaimable>> {
    // Any other name is a base image, or was given by a person or by other software.
    static MADE_BY_PROXMOX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(vm|subvol)-\d+-(disk-\d+|cloudinit|state-[\w-]+)(\.\w+)?$")
            .expect("the pattern is a literal")
    });
    let file = disk.volid.file_name();
    let Some(vmid) = disk.vmid.filter(|vmid| vmid.number() != KUBERNETES && MADE_BY_PROXMOX.is_match(file))
    else {
        return Ok(None);
    };
    let mut evidence = format!("There is no guest {vmid}, and no other names it.");
    if let Some(owner) = guests.with_id(vmid) {
        // The guest has a disk of this name on another node or storage. This one may be a replica whose job is gone,
        // the newer data after a failover, or that very disk seen through a link.
        let references = pve.model().references(&owner.guest).await?;
        if references.iter().filter_map(|reference| reference.volid()).any(|other| other.file_name() == file)
        {
            return Ok(None);
        }
        evidence = format!("No config or snapshot of {vmid} or another guest names it.");
    }
    if let Some(made) = disk.ctime {
        evidence = format!("{evidence} Made {} ago.", span(now - made));
    }
    Ok(Some(if disk.is_shared {
        disk.unclaimed(&evidence)
    } else {
        disk.to_delete("orphaned_disk", &evidence)
    }))
}

/// A disk that only its owner names, and only as an unused one.
async fn as_unused_disk(pve: &Reader, disk: &Listed, usage: &Usage) -> Result<Option<Reclaimable>> {
    let [only] = usage.uses.as_slice() else { return Ok(None) };
    let (guest, UseKind::Refers(reference)) = (&only.guest, &only.how) else { return Ok(None) };
    if !reference.is_unused() || usage.owner != Some(guest.vmid) || disk.volid.file_name().starts_with("base")
    {
        return Ok(None);
    }
    let is_protected = pve.model().config(guest).await?.has_protection;
    let fix = Fix::default()
        .guarded_call(erase_unused_disk(
            guest,
            reference.volid().unwrap_or(&disk.volid),
            disk.row.as_deref().unwrap_or(&Value::Null),
        ))
        .needs(format!("/vms/{}", guest.vmid), "VM.Config.Disk")
        .blocked_by(is_protected.then(|| format!("{guest} has `protection` set in its config.")));
    let evidence =
        format!("{guest} has it detached, as {}. No snapshot or other guest names it.", reference.key);
    Ok(Some(disk.item("unused_disk", &evidence, fix.erasing("the volume"))))
}
