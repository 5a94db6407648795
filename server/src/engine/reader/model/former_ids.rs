//! The ids of which something is left though their guest may be gone. Proxmox files backups, disks, jobs and ACLs by
//! id alone, so a new guest with such an id would inherit them, and its backups would prune the earlier guest's.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::{ContentFilter, Holding, Model, Node};
use crate::{
    error::Result,
    ids::{NodeName, Vmid},
    pve::{Row, api, ha, split_list},
};

/// A dead storage can take minutes to fail.
const LONGEST_WAIT_FOR_A_STORAGE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct FormerIds {
    pub vmids: BTreeSet<Vmid>,
    /// Why there may be more ids whose backups a scheduled job would prune.
    pub dangers: Vec<String>,
    /// The other places that could not be searched. No job writes there, so nothing there is lost.
    pub unsearched: Vec<String>,
}

#[derive(Deserialize)]
#[serde(from = "Value")]
struct Owner(Option<Vmid>);

impl From<Value> for Owner {
    fn from(row: Value) -> Self {
        Self(row.vmid())
    }
}

impl Model<'_> {
    pub(crate) async fn former_ids(self) -> Result<Arc<FormerIds>> {
        self.part("", self.find_former_ids()).await
    }

    async fn find_former_ids(self) -> Result<FormerIds> {
        let (storages, nodes, on_root, acl, replication) = tokio::try_join!(
            self.storages(),
            self.nodes(),
            self.privileges("/"),
            self.acl(),
            self.replication_jobs()
        )?;
        let mut found = FormerIds::default();
        found.vmids.extend(
            acl.iter().filter_map(|row| row.text("path").strip_prefix("/vms/")?.parse::<Vmid>().ok()),
        );
        found.vmids.extend(replication.iter().flat_map(|job| vmids_in(&job["guest"])));
        // A token that cannot read the jobs has to assume that one writes to every storage.
        let mut targets: Option<BTreeSet<String>> = None;
        if on_root.contains_key("Sys.Audit") {
            let (jobs, resources) =
                tokio::try_join!(self.backup_jobs(), self.list(api!["cluster", "ha", "resources"]))?;
            found.vmids.extend(resources.iter().filter_map(|row| ha::vmid_of(row.text("sid"))));
            found.vmids.extend(
                jobs.iter().flat_map(|job| [vmids_in(&job["vmid"]), vmids_in(&job["exclude"])].concat()),
            );
            let enabled = jobs.iter().filter(|job| job["enabled"].is_null() || job.flag("enabled"));
            targets =
                Some(enabled.map(|job| job["storage"].as_str().unwrap_or("local").to_owned()).collect());
        }
        let sees_targets =
            targets.as_ref().is_some_and(|ids| ids.iter().all(|id| storages.definition(id).is_some()));
        if !sees_targets && !self.sees_all_storages().await? {
            found
                .dangers
                .push(format!("Storages may be hidden. {}", self.lack("/storage", "Datastore.Audit")));
        }
        let mut searches = Vec::new();
        for definition in &storages.0 {
            let has = |content| definition.lists("content", content);
            let is_target =
                has("backup") && targets.as_ref().is_none_or(|ids| ids.contains(definition.text("storage")));
            if !definition.flag("disable") && (has("backup") || has("images") || has("rootdir")) {
                searches.push(self.former_ids_on(definition, &nodes, is_target));
            }
        }
        for on_storage in join_all(searches).await {
            let FormerIds { vmids, dangers, unsearched } = on_storage?;
            found.vmids.extend(vmids);
            found.dangers.extend(dangers);
            found.unsearched.extend(unsearched);
        }
        Ok(found)
    }

    /// `is_target` says that a backup job writes to the storage, or might.
    async fn former_ids_on(self, definition: &Value, nodes: &[Node], is_target: bool) -> Result<FormerIds> {
        let (mut found, id) = (FormerIds::default(), definition.text("storage"));
        if is_target && let Some(lack) = self.lack_to_list_backups(id).await? {
            found.dangers.push(format!("The backups on storage {id} are hidden. {lack}"));
        }
        let deadline = Instant::now() + LONGEST_WAIT_FOR_A_STORAGE;
        let read = self.holdings::<Owner>(ContentFilter::default(), std::slice::from_ref(definition), nodes);
        let Some(holdings) = self.reader.within(deadline, read).await else {
            let gaps = if is_target { &mut found.dangers } else { &mut found.unsearched };
            gaps.push(format!("Storage {id} did not answer in time."));
            return Ok(found);
        };
        for holding in holdings {
            // The new guest is not made on a node that is offline, so no job prunes for it there.
            let is_danger = is_target && !is_on_offline_node(&holding, nodes);
            match &holding.volumes {
                Ok(owners) => found.vmids.extend(owners.iter().filter_map(|owner| owner.0)),
                Err(error) => {
                    let gaps = if is_danger { &mut found.dangers } else { &mut found.unsearched };
                    let trouble = error.message.trim_end_matches('.');
                    gaps.push(format!("{} could not be read: {trouble}.", holding.place()));
                }
            }
        }
        Ok(found)
    }

    async fn lack_to_list_backups(self, storage: &str) -> Result<Option<String>> {
        let path = format!("/storage/{storage}");
        let held = self.privileges(&path).await?;
        if held.contains_key("Datastore.Allocate") {
            return Ok(None);
        }
        if !held.contains_key("Datastore.AllocateSpace") {
            return Ok(Some(self.lack(&path, "Datastore.AllocateSpace")));
        }
        let may_back_up_all = self.privileges("/vms").await?.get("VM.Backup") == Some(&true);
        Ok((!may_back_up_all).then(|| self.lack("/vms", "VM.Backup")))
    }
}

fn is_on_offline_node<T>(holding: &Holding<T>, nodes: &[Node]) -> bool {
    let is_offline = |name: &NodeName| nodes.iter().any(|node| node.name == *name && !node.online);
    holding.node.as_ref().is_none_or(is_offline)
}

/// A list of one id can arrive as a number.
fn vmids_in(list: &Value) -> Vec<Vmid> {
    split_list(list.to_string().trim_matches('"')).filter_map(|vmid| vmid.parse().ok()).collect()
}
