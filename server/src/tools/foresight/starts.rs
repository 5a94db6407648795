//! What would keep a guest from its next start on its own node. Proxmox accepts such a config, and a guest runs on
//! with it until it stops.

use super::destinations::bridges_of;
use crate::{
    engine::{Hazard, Risk},
    pve::{bridges_in, operations::ConfigEdit},
    tools::common::{Demands, NeededVolume, joined, prelude::*},
};

/// For the settings of a new guest or of an edit.
pub(super) async fn of_new_nics(
    pve: &Reader,
    guest: &Guest,
    settings: &[(String, String)],
) -> Result<Vec<Hazard>> {
    let config: Value = settings.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
    let lacks = missing_bridges(pve, &guest.node, &config).await?;
    let hazard = |lack| Risk::GuestCannotStart.because(format!("{guest} could not start: {lack}."));
    Ok(lacks.into_iter().map(hazard).collect())
}

/// For the values that an edit replaces.
pub(super) async fn of_old_nics(pve: &Reader, edit: &ConfigEdit) -> Result<Vec<Hazard>> {
    let nics: Vec<&String> = edit.keys().filter(|key| key.starts_with("net")).collect();
    if nics.is_empty() {
        return Ok(Vec::new());
    }
    let config = pve.recall(edit.guest.at(&["config"])).await?;
    let old: Vec<_> = nics.iter().map(|key| (key.to_string(), config.text(key).to_owned())).collect();
    of_new_nics(pve, &edit.guest, &old).await
}

pub(super) async fn of_restarts(pve: &Reader, guests: &[Guest]) -> Result<Vec<Hazard>> {
    let mut found = Vec::new();
    for (guest, lacks) in pve.model().each(guests).read(|guest| lacks_of(pve, guest)).await {
        let subject = format!("What {guest} needs to start again");
        for lack in pve.or_warn(&subject, lacks).unwrap_or_default() {
            found.push(
                Risk::GuestCannotStart.because(format!("{guest} would stop, and not start again: {lack}.")),
            );
        }
    }
    Ok(found)
}

async fn lacks_of(pve: &Reader, guest: &Guest) -> Result<Vec<String>> {
    // This has the pending changes merged in, as a start applies them.
    let config = pve.model().read_object(guest.at(&["config"])).await?;
    let mut lacks = missing_bridges(pve, &guest.node, &config).await?;
    let demands = Demands::of(guest.kind, &config);
    for volume in &demands.volumes {
        lacks.extend(missing_volume(pve, &guest.node, volume).await?);
    }
    Ok(lacks)
}

/// Proxmox lists only the bridges that the token may use, so for a narrow token a missing one is only a warning.
/// A token that sees none at all can tell nothing.
async fn missing_bridges(pve: &Reader, node: &NodeName, config: &Value) -> Result<Vec<String>> {
    let mut wanted = bridges_in(config);
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let present = bridges_of(pve, node).await?;
    wanted.retain(|(_, bridge)| !present.contains(bridge));
    let others = if present.is_empty() { "none".to_owned() } else { joined(&present, ", ") };
    let mut lacks = Vec::new();
    for (key, bridge) in wanted {
        if pve.model().rights().await?.sees_bridges() {
            lacks.push(format!("its {key} is on {bridge}, and {node} has no such bridge (it has {others})"));
        } else if !present.is_empty() {
            pve.warn(format!(
                "Node {node} has no bridge {bridge} that the token can see (it sees {others}). A guest with a NIC on a \
                 missing bridge does not start."
            ));
        }
    }
    Ok(lacks)
}

async fn missing_volume(pve: &Reader, node: &NodeName, volume: &NeededVolume) -> Result<Option<String>> {
    let NeededVolume { key, volid, content, .. } = volume;
    let storage = volid.storage();
    let states = pve.model().storage_states().await?;
    let is_available = match states
        .iter()
        .find(|state| state["node"] == **node && state["storage"] == *storage)
    {
        // A node that has stopped reporting shows all its storages as unknown.
        Some(state) if state["status"] != "available" && !is_reporting(pve, node).await? => return Ok(None),
        Some(state) => state["status"] == "available",
        None if pve.model().rights().await?.holds(&format!("/storage/{storage}"), "Datastore.Audit") => false,
        None => return Ok(None),
    };
    if !is_available {
        return Ok(Some(format!("its {key} is on storage {storage}, which is not available")));
    }
    // A running guest holds its disks open, but an ISO image or a snippet can be deleted under it.
    let privilege = match *content {
        "iso" => "Datastore.Audit",
        "snippets" => "Datastore.Allocate",
        _ => return Ok(None),
    };
    if !pve.model().rights().await?.holds(&format!("/storage/{storage}"), privilege) {
        return Ok(None);
    }
    let listing = api!["nodes", node, "storage", storage, "content"].with("content", *content);
    let is_there = pve.model().list(listing).await?.iter().any(|file| file["volid"] == **volid);
    Ok((!is_there).then(|| format!("its {key} names {volid}, which does not exist")))
}

async fn is_reporting(pve: &Reader, name: &NodeName) -> Result<bool> {
    Ok(pve.model().nodes().await?.iter().any(|node| node.name == *name && node.row["status"] == "online"))
}
