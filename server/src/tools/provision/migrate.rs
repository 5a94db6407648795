//! Moving a guest to another node.

use crate::{
    ids::text_id,
    tools::{
        common::prelude::*,
        ha::rules::{NodePreferences, maintenance_advice, why_unusable},
        power,
    },
};

text_id!(StorageMap, about: "Storage on the target, or from:to pairs.",
    expected: "a storage id, or from:to pairs separated by commas",
    pattern: r"[\w.-]+(:[\w.-]+)?(, ?[\w.-]+(:[\w.-]+)?)*");

/// Moves a guest to another node. To empty a node, use proxmox_bulk_action.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct MigrateResource {
    vmid: Vmid,
    target: NodeName,
    /// Needed if it runs. A VM moves live; a container restarts.
    online: Option<bool>,
    /// For a container, the same as online.
    restart: Option<bool>,
    /// Copy a running VM's local disks. Default true.
    with_local_disks: Option<bool>,
    targetstorage: Option<StorageMap>,
    /// KiB/s.
    bwlimit: Option<u32>,
}

impl Change for MigrateResource {
    const NAME: &str = "proxmox_migrate_resource";
    const TOOLSET: Toolset = Toolset::Provision;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 104, "target": "pve3", "online": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        let target = self.target;
        let may_run =
            self.online == Some(true) || (guest.kind == GuestKind::Lxc && self.restart == Some(true));
        // The HA manager copies disks unasked.
        let is_live = guest.kind == GuestKind::Qemu && status["status"] == "running" && may_run;
        let needs_copy = is_live
            && !status["ha"].flag("managed")
            && self.with_local_disks != Some(true)
            && runs_from_local_disk(pve, &guest).await;
        let copies_disks = guest.kind == GuestKind::Qemu && self.with_local_disks.unwrap_or(needs_copy);
        if status["ha"].flag("managed") && (self.targetstorage.is_some() || self.bwlimit.is_some()) {
            pve.warn("The HA manager moves this guest, and ignores `targetstorage` and `bwlimit`.");
        }
        let endpoint = guest
            .at(&["migrate"])
            .with("target", &target)
            .with_flag(guest.kind.pick("online", "restart"), may_run)
            .with_flag("with-local-disks", copies_disks)
            .with(guest.kind.pick("targetstorage", "target-storage"), self.targetstorage)
            .with("bwlimit", self.bwlimit);
        let obstacle = if guest.node == target {
            Some(format!("{guest} is already there."))
        } else if let Ok(Some(objection)) = ha_objection(pve, &guest, &status, &target).await {
            Some(objection)
        } else if status["status"] != "running" {
            None
        } else if !may_run {
            Some(format!("{guest} is running: pass `online: true`, or stop it."))
        } else {
            (needs_copy && !copies_disks)
                .then(|| format!("{guest} runs from a local disk, and `with_local_disks` is false."))
        };
        let step = Step::post(endpoint, format!("Migrate {guest} to {target}"));
        Ok(Plan::new([step], guest.reply(json!({ "target": target })))
            .blocked_by(guest.lock_in(&status, &[]))
            .blocked_by(power::dropped_by_ha(&guest, &status))
            .likely_failure(obstacle))
    }
}

/// Why the HA manager would drop the request, or undo the move.
pub(crate) async fn ha_objection(
    pve: &Reader,
    guest: &Guest,
    status: &Value,
    target: &NodeName,
) -> Result<Option<String>> {
    if !status["ha"].flag("managed") {
        return Ok(None);
    }
    let nodes = pve.nodes().await?;
    let Some(node) = nodes.iter().find(|node| node.name == *target) else { return Ok(None) };
    if let Some(reason) = why_unusable(node) {
        return Ok(Some(format!("{reason} The HA manager drops a request to move a guest there.")));
    }
    if status["ha"]["state"] != "started" {
        return Ok(None);
    }
    let objection = NodePreferences::read(pve, &nodes).await?.objection(guest.vmid, target);
    let advice = maintenance_advice(&guest.node);
    Ok(objection.map(|objection| format!("{guest} will not stay on {target}: {objection}. {advice}")))
}

/// Without `with-local-disks`, Proxmox accepts the request for such a VM, and only its task fails.
async fn runs_from_local_disk(pve: &Reader, vm: &Guest) -> bool {
    let preconditions = pve.get(vm.at(&["migrate"])).await.unwrap_or_default();
    let mut disks = preconditions["local_disks"].as_array().into_iter().flatten();
    disks.any(|disk| !disk.flag("cdrom") && !disk.flag("is_unused"))
}
