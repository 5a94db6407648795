//! The volumes that storages list, and the row that each makes in the result.

use std::collections::{BTreeMap, HashMap};

use tokio::task::coop::consume_budget;

use super::Reclaimable;
use crate::{
    pve::{RawRow, volumes::Storages},
    tools::{
        common::{ContentFilter, Fix, prelude::*, require_node},
        storage::DeleteVolume,
    },
};

/// A row of a storage's listing, and the node that gave it.
pub(super) struct Listed {
    pub volid: Volid,
    pub node: NodeName,
    pub vmid: Option<Vmid>,
    pub size: Option<u64>,
    pub ctime: Option<i64>,
    pub is_protected: bool,
    /// The whole row, but not of a backup: there can be 100,000 of those.
    pub row: Option<Box<Value>>,
    /// Machines outside this cluster may reach its storage.
    pub is_shared: bool,
}

/// Makes a [`Listed`] of each row, and works out only once for each storage whether it is shared.
pub(super) async fn listed<R>(
    rows: Vec<(NodeName, R)>,
    parse: fn(R) -> Value,
    storages: &Storages,
) -> Vec<Listed> {
    let mut shared = HashMap::new();
    let mut all = Vec::with_capacity(rows.len());
    for (node, row) in rows {
        consume_budget().await;
        let row = parse(row);
        let Ok(volid) = row.text("volid").parse::<Volid>() else { continue };
        let key = (volid.storage(), volid.file_content());
        let is_shared = *shared.entry(key).or_insert_with(|| storages.may_be_shared(&volid));
        all.push(Listed {
            vmid: row.vmid(),
            size: row.integer("size").and_then(|size| size.try_into().ok()),
            ctime: row.integer("ctime"),
            is_protected: row.flag("protected"),
            row: volid.backup_of().is_none().then(|| Box::new(row)),
            volid,
            node,
            is_shared,
        });
    }
    all
}

/// The volumes of one node's storages, or of all. Each is there once, though two storages may list it.
pub(super) async fn read(pve: &Reader, node: Option<&NodeName>) -> Result<Vec<Listed>> {
    let (storages, mut nodes) = tokio::try_join!(pve.model().storages(), pve.nodes())?;
    if let Some(only) = node {
        require_node(&nodes, "node", only)?;
        nodes.retain(|node| node.name == *only);
    }
    let definitions: Vec<_> = storages.0.iter().filter(|row| !row.flag("disable")).cloned().collect();
    let mut rows = Vec::new();
    for holding in ContentFilter::default().read_all::<RawRow>(pve, &definitions, &nodes).await {
        if let (Some(volumes), Some(node)) = (pve.or_warn(&holding.place(), holding.volumes), holding.node) {
            rows.extend(volumes.into_iter().map(|row| (node.clone(), row)));
        }
    }
    let mut by_file_name: BTreeMap<String, Vec<Listed>> = BTreeMap::new();
    for one in listed(rows, |row| row.value(), &storages).await {
        consume_budget().await;
        let is_it = |other: &Listed| {
            other.volid.storage() != one.volid.storage()
                && (other.node == one.node || one.is_shared)
                && storages.is_same_volume(&other.volid, &one.volid)
        };
        // A backup server names its snapshots by their time alone, which thousands of them can share.
        let name = if one.volid.backup_of().is_some() { one.volid.name() } else { one.volid.file_name() };
        let namesakes = by_file_name.entry(name.to_owned()).or_insert_with(|| Vec::with_capacity(1));
        if !namesakes.iter().any(is_it) {
            namesakes.push(one);
        }
    }
    Ok(by_file_name.into_values().flatten().collect())
}

impl Listed {
    pub(super) fn to_delete(&self, kind: &'static str, evidence: &str) -> Reclaimable {
        let storage = self.volid.storage();
        let call = json!({ "node": self.node, "storage": storage, "volume": self.volid, "wait": true });
        let fix = Fix::default().call(DeleteVolume::NAME, call);
        let path = format!("/storage/{storage}");
        let fix = match self.volid.backup_of() {
            Some((_, Some(vmid))) => {
                fix.needs(path, "Datastore.AllocateSpace").needs(format!("/vms/{vmid}"), "VM.Backup")
            }
            _ => fix.needs(path, "Datastore.Allocate"),
        };
        self.item(kind, evidence, fix.erasing("the volume"))
    }

    /// For a disk or backup on shared storage. That no guest here uses it is no evidence that nobody does.
    pub(super) fn unclaimed(&self, evidence: &str) -> Reclaimable {
        let obstacle = "The storage is shared, so another cluster or host may own it.";
        self.item("unclaimed", evidence, Fix::default().blocked_by(Some(obstacle.to_owned())))
    }

    pub(super) fn item(&self, kind: &'static str, evidence: &str, fix: Fix) -> Reclaimable {
        Reclaimable {
            kind,
            identity: ("volid", self.volid.to_string()),
            node: self.node.clone(),
            vmid: self.vmid,
            size: self.size,
            evidence: evidence.to_owned(),
            fix,
        }
    }
}
