//! Templates and copies.

use super::NewId;
use crate::{
    ids::{DnsName, SnapshotName},
    tools::{
        common::{prelude::*, warn_if_short_of_space},
        snapshots::snapshot_names,
    },
};

/// Copies a guest or template to a new, stopped guest.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CloneResource {
    source_vmid: Vmid,
    /// Default: a free id.
    new_vmid: Option<Vmid>,
    name: DnsName,
    /// Default true. False links to a template's disks.
    #[serde(default = "yes")]
    full: bool,
    /// For a full copy's disks.
    storage: Option<StorageId>,
    /// Needs shared storage.
    target_node: Option<NodeName>,
    pool: Option<PoolId>,
    /// Copy this snapshot.
    snapname: Option<SnapshotName>,
    description: Option<String>,
}

impl Change for CloneResource {
    const NAME: &str = "proxmox_clone_resource";
    const TOOLSET: Toolset = Toolset::Provision;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"source_vmid": 9000, "name": "worker"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        if !self.full && self.storage.is_some() {
            return Err(Error::input(
                "`storage` needs `full: true`: a linked clone stays on its template's storage.",
            ));
        }
        let (source, status) = pve.guest(self.source_vmid).await?;
        let id = NewId::choose(pve, self.new_vmid).await?;
        let is_template = status.flag("template");
        let obstacle = if !self.full && !is_template {
            Some(format!("{source} is not a template, so only a full clone can be made."))
        } else {
            let is_live_container =
                source.kind == GuestKind::Lxc && status["status"] == "running" && self.snapname.is_none();
            is_live_container
                .then(|| format!("{source} is running: stop it, or clone a snapshot with `snapname`."))
        };
        let size = status.number("maxdisk").unwrap_or_default();
        let node = self.target_node.as_ref().unwrap_or(&source.node);
        warn_if_short_of_space(pve, node, self.storage.iter().map(|id| (id.clone(), size)).collect()).await;
        let endpoint = source
            .at(&["clone"])
            .with("newid", id.vmid)
            .with(source.kind.pick("name", "hostname"), &self.name)
            .with("full", self.full)
            .with("storage", self.storage)
            .with("target", &self.target_node)
            .with("pool", self.pool)
            .with("snapname", self.snapname)
            .with("description", self.description);
        let mut step = Step::post(endpoint, format!("Clone {source} to {}, named {}", id.vmid, self.name));
        // Copying is what a template is for. A copy of any other guest would open its contents to the caller.
        if is_template {
            step = step.not_touching(source.vmid);
        }
        let reply = json!({
            "source_vmid": source.vmid, "new_vmid": id.vmid, "node": source.node, "type": source.kind,
            "name": self.name, "target_node": node,
        });
        Ok(id.claimed_by(
            Plan::new([step], reply).blocked_by(source.lock_in(&status, &[])).likely_failure(obstacle),
        ))
    }
}

/// Turns a stopped guest without snapshots into a template, for good: it can then be cloned but not started.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ConvertToTemplate {
    vmid: Vmid,
}

impl Change for ConvertToTemplate {
    const NAME: &str = "proxmox_convert_to_template";
    const TOOLSET: Toolset = Toolset::Provision;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 106}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        let mut step = Step::post(guest.at(&["template"]), format!("Make {guest} a template"));
        if guest.kind == GuestKind::Lxc {
            let tasks = api!["nodes", guest.node, "tasks"].with("source", "all").with("limit", 1);
            step = step.with_task_listed_at(tasks.with("vmid", guest.vmid).with("typefilter", "vztemplate"));
        }
        let has_snapshots = !snapshot_names(pve, &guest).await?.is_empty();
        Ok(Plan::new([step], guest.reply(json!({ "template": true })))
            .blocked_by(guest.lock_in(&status, &[]))
            .likely_failure(
                (status["status"] == "running").then(|| format!("{guest} is running; stop it first.")),
            )
            .likely_failure(
                has_snapshots.then(|| format!("{guest} has snapshots; a template can have none.")),
            ))
    }
}
