//! The reads behind every placement: what a guest needs, and what the nodes that it might go to have.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::Arc,
};

use crate::{
    engine::Node,
    pve::{attached_volumes, split_list},
    tools::common::{Demands, DiskSize, Site, prelude::*},
};

/// What the settings that are in force ask of a node.
pub(crate) struct Needs {
    pub demands: Demands,
    /// The size of each disk in bytes, by its key.
    sizes: BTreeMap<String, f64>,
}

impl Needs {
    pub(super) async fn of(pve: &Reader, guest: &Guest) -> Result<Arc<Self>> {
        let read = async {
            let config = pve.model().read_object(guest.at(&["config"]).with("current", true)).await?;
            Ok(Self::in_config(guest, &config))
        };
        pve.model().part(guest.to_string(), read).await
    }

    /// For a caller that has read the config in force, so that the call does not read it again.
    pub(crate) async fn remember(pve: &Reader, guest: &Guest, config: &Value) -> Result<Arc<Self>> {
        pve.model().part(guest.to_string(), ready(Ok(Self::in_config(guest, config)))).await
    }

    fn in_config(guest: &Guest, config: &Value) -> Self {
        let sizes = attached_volumes(config).into_iter().filter_map(|volume| {
            let bytes = DiskSize::bytes_in_config(volume.options.get("size")?)?;
            Some((volume.key, bytes))
        });
        Self { demands: Demands::of(guest.kind, config), sizes: sizes.collect() }
    }
}

pub(crate) struct Destinations {
    pub site: Site,
    storage_states: Arc<Vec<Value>>,
    replication_jobs: Arc<Vec<Value>>,
}

struct CpuModel(Option<String>);

impl Destinations {
    /// Only the nodes that are `involved` are asked for their bridges and CPUs.
    pub(crate) async fn read(pve: &Reader, involved: &BTreeSet<NodeName>) -> Result<Self> {
        let model = pve.model();
        let (nodes, storage_states, replication_jobs) =
            tokio::try_join!(model.nodes(), model.storage_states(), model.replication_jobs())?;
        let mut site = Site::new(&nodes, &storage_states, &replication_jobs);
        let asked: Vec<&Node> = nodes.iter().filter(|node| involved.contains(&node.name)).collect();
        for (node, hardware) in model.each(asked).read(|node| hardware_of(pve, &node.name)).await {
            if let (Some(host), Ok(hardware)) = (site.hosts.get_mut(&*node.name), hardware) {
                (host.bridges, host.cpu_model) = hardware;
            }
        }
        Ok(Self { site, storage_states, replication_jobs })
    }

    /// The bytes that a migration copies to each storage of `target`. `storage_map` is as Proxmox takes it.
    pub(super) fn bytes_to_copy(
        &self,
        guest: &Guest,
        needs: &Needs,
        target: &str,
        storage_map: &str,
    ) -> BTreeMap<String, f64> {
        let is_to_target = |job: &Value| job["guest"] == json!(guest.vmid) && job["target"] == target;
        let has_replica = self.replication_jobs.iter().any(is_to_target);
        let mut bytes = BTreeMap::new();
        for volume in &needs.demands.volumes {
            if volume.is_disk() && self.site.is_local(guest, volume) && !(has_replica && volume.is_replicated)
            {
                let storage = mapped(storage_map, &volume.volid.storage()).to_owned();
                *bytes.entry(storage).or_default() +=
                    needs.sizes.get(&*volume.key).copied().unwrap_or_default();
            }
        }
        bytes
    }

    /// `None` if the node does not report it, or the token cannot see it.
    pub(super) fn free_space(&self, node: &str, storage: &str) -> Option<f64> {
        let state =
            self.storage_states.iter().find(|state| state["node"] == node && state["storage"] == storage)?;
        let total = state.number("maxdisk").filter(|total| *total > 0.0)?;
        Some((total - state.number("disk")?).max(0.0))
    }

    /// Whether the guest's local disks fit on the storages of the same names on `target`.
    pub(crate) fn has_room(&self, guest: &Guest, needs: &Needs, target: &str) -> bool {
        let copied = self.bytes_to_copy(guest, needs, target, "");
        copied
            .iter()
            .all(|(storage, bytes)| self.free_space(target, storage).is_none_or(|free| *bytes <= free))
    }

    /// Why a running guest would not survive a move to `target`, although it could start there.
    pub(crate) fn obstacle_while_running(
        &self,
        guest: &Guest,
        needs: &Needs,
        target: &str,
    ) -> Option<String> {
        let differs = self.site.has_other_cpu(guest, &needs.demands, target);
        differs.then(|| "the CPU is another model, and this VM runs with its host's".to_owned())
    }
}

/// The bridges that the token may see on a node.
pub(crate) async fn bridges_of(pve: &Reader, node: &NodeName) -> Result<BTreeSet<String>> {
    let rows = pve.model().list(api!["nodes", node, "network"].with("type", "any_bridge")).await?;
    Ok(rows.iter().map(|row| row.text("iface").to_owned()).collect())
}

/// A node's bridges and its CPU's model, as far as the token may read them.
async fn hardware_of(pve: &Reader, node: &NodeName) -> Result<(Option<BTreeSet<String>>, Option<String>)> {
    let read_cpu = async {
        let status = pve.model().read_object(api!["nodes", node, "status"]).await?;
        Ok(CpuModel(status["cpuinfo"]["model"].as_str().map(String::from)))
    };
    let (bridges, cpu) = tokio::join!(bridges_of(pve, node), pve.model().part(node.to_string(), read_cpu));
    Ok((bridges.ok(), cpu.ok().and_then(|cpu| cpu.0.clone())))
}

/// A map has pairs `from:to`, and perhaps a lone storage for all others. A lone `1` keeps each storage's name.
fn mapped<'a>(storage_map: &'a str, storage: &'a str) -> &'a str {
    let paired =
        split_list(storage_map).find_map(|item| item.split_once(':').filter(|(from, _)| *from == storage));
    let for_others = split_list(storage_map).find(|item| !item.contains(':') && *item != "1");
    paired.map(|(_, to)| to).or(for_others).unwrap_or(storage)
}
