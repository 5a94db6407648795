//! Which nodes have the mapped devices and the local snippets of some guests. The inventory shows neither, and HA
//! brings neither along. Guests that have none cost no request.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use super::{ContentFilter, Demands, Site, demands::Mapping, prelude::*};
use crate::pve::PropertyString;

/// With any of these, Proxmox lists a mapping.
const SEES_A_MAPPING: [&str; 3] = ["Mapping.Audit", "Mapping.Use", "Mapping.Modify"];

#[derive(Default)]
pub(crate) struct Equipment {
    /// The nodes that each mapping names.
    mappings: BTreeMap<Mapping, Result<BTreeSet<String>>>,
    /// The snippets of each local storage, by the node and the storage.
    snippets: BTreeMap<(String, String), Result<BTreeSet<String>>>,
}

impl Equipment {
    /// `storage_states` are the inventory's rows.
    pub(crate) async fn read(pve: &Reader, storage_states: &[Value], guests: Vec<&Demands>) -> Self {
        let (mut mappings, mut storages) = (BTreeSet::new(), BTreeSet::new());
        for demands in guests {
            mappings.extend(demands.mappings.iter().cloned());
            for volume in demands.volumes.iter().filter(|volume| volume.content == "snippets") {
                storages.insert(volume.volid.storage().to_string());
            }
        }
        let mut equipment = Self::default();
        for mapping in mappings {
            let nodes = nodes_with(pve, &mapping).await;
            equipment.mappings.insert(mapping, nodes);
        }
        let (mut places, mut listings) = (Vec::new(), Vec::new());
        for state in storage_states {
            let is_needed = storages.contains(state.text("storage")) && !state.flag("shared");
            if is_needed && state["status"] == "available" {
                places.push((state.text("node").to_owned(), state.text("storage").to_owned()));
                listings.push(snippets_on(pve, state));
            }
        }
        let listings = join_all(listings).await;
        equipment.snippets = places.into_iter().zip(listings).collect();
        equipment
    }

    /// The mapped device or the snippet that `target` lacks for the guest. The error says why that is not known.
    pub(crate) fn lack(
        &self,
        site: &Site,
        guest: &Guest,
        demands: &Demands,
        target: &str,
    ) -> Result<Option<String>> {
        let mut doubt = None;
        for mapping in &demands.mappings {
            let what = format!("the {} mapping {}", mapping.kind, mapping.name);
            match is_among(self.mappings.get(mapping), target) {
                Ok(true) => {}
                Ok(false) => return Ok(Some(format!("{what} has no entry for that node"))),
                Err(why) => doubt = Some(format!("It is not known which nodes have {what}. {why}")),
            }
        }
        for volume in &demands.volumes {
            if volume.content != "snippets" || !site.is_local(guest, volume) {
                continue;
            }
            let volid = &volume.volid;
            let listing = self.snippets.get(&(target.to_owned(), volid.storage().to_string()));
            match is_among(listing, &volid.to_string()) {
                Ok(true) => {}
                Ok(false) => return Ok(Some(format!("there is no snippet {volid}"))),
                Err(why) => doubt = Some(format!("It is not known whether {target} has {volid}. {why}")),
            }
        }
        doubt.map_or(Ok(None), |doubt| Err(Error::blocked(doubt)))
    }
}

fn is_among<'a>(read: Option<&'a Result<BTreeSet<String>>>, name: &str) -> Result<bool, &'a str> {
    match read {
        Some(Ok(names)) => Ok(names.contains(name)),
        Some(Err(error)) => Err(error.message.as_str()),
        None => Err("There was no answer."),
    }
}

/// It is empty for a mapping that does not exist.
async fn nodes_with(pve: &Reader, mapping: &Mapping) -> Result<BTreeSet<String>> {
    let (kind, name) = (mapping.kind, &*mapping.name);
    let rows = pve.model().list(api!["cluster", "mapping", kind]).await?;
    if let Some(row) = rows.iter().find(|row| row.text("id") == name) {
        let entries = row["map"].as_array().into_iter().flatten().filter_map(Value::as_str);
        return Ok(entries
            .filter_map(|entry| PropertyString::parse(entry).get("node").map(String::from))
            .collect());
    }
    let held = pve.privileges(&format!("/mapping/{kind}/{name}")).await?;
    if SEES_A_MAPPING.iter().any(|privilege| held.contains_key(*privilege)) {
        return Ok(BTreeSet::new());
    }
    Err(Error::blocked(pve.model().lack("/mapping", "Mapping.Audit")))
}

async fn snippets_on(pve: &Reader, state: &Value) -> Result<BTreeSet<String>> {
    let node: NodeName = state.text("node").parse()?;
    let storage: StorageId = state.text("storage").parse()?;
    if !state.lists("content", "snippets") {
        return Err(Error::blocked(format!(
            "Storage {storage} lists none, as it lacks the content `snippets`."
        )));
    }
    let path = format!("/storage/{storage}");
    if !pve.privileges(&path).await?.contains_key("Datastore.Allocate") {
        return Err(Error::blocked(pve.model().lack(&path, "Datastore.Allocate")));
    }
    let filter = ContentFilter { content: Some("snippets"), vmid: None };
    let rows = filter.read::<Value>(pve, &node, &storage).await?;
    Ok(rows.iter().map(|row| row.text("volid").to_owned()).collect())
}
