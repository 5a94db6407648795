//! Removing a guest with all that it holds.

use crate::{
    pve::attached_volumes,
    tools::{
        common::{prelude::*, with_sizes},
        ha::rules::rules_only_of,
        power,
        snapshots::snapshot_names,
    },
};

/// Erases a guest with its disks and snapshots. Its backups stay.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DestroyResource {
    pub vmid: Vmid,
    /// Default true: also drop it from HA, replication and backup jobs.
    #[serde(default = "yes")]
    pub purge: bool,
    /// Stop it hard first if it runs.
    #[serde(default)]
    pub force: bool,
    /// Also erase disks with its id that its config does not name.
    #[serde(default)]
    pub destroy_unreferenced_disks: bool,
}

impl Change for DestroyResource {
    const NAME: &str = "proxmox_destroy_resource";
    const TOOLSET: Toolset = Toolset::Provision;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"vmid": 102, "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, steps, blockers) = self.steps(pve).await?;
        Ok(Plan::new(steps, guest.reply(json!({}))).blocked_by(blockers))
    }
}

impl DestroyResource {
    /// The guest, the steps that destroy it, and what rules that out. A guest that must stay is not even stopped.
    pub(crate) async fn steps(&self, pve: &Reader) -> Result<(Guest, Vec<Step>, Vec<Error>)> {
        let (guest, status) = pve.guest(self.vmid).await?;
        let contents = Contents::read(pve, &guest).await?;
        let is_running = status["status"] == "running";
        let mut blockers = contents.blockers;
        if is_running && !self.force {
            blockers
                .push(Error::blocked(format!("{guest} is running. Stop it first, or pass `force: true`.")));
        }
        if status["ha"].flag("managed") && !self.purge {
            blockers.push(Error::blocked(format!(
                "{guest} is an HA resource, so destroying it needs `purge: true`."
            )));
        }
        let emptied_rules =
            if status["ha"].flag("managed") { rules_only_of(pve, guest.vmid).await } else { Vec::new() };
        for rule in emptied_rules {
            pve.warn(format!("The HA rule {rule} has no other member, so it is deleted with {guest}."));
        }
        let endpoint = guest
            .at(&[])
            .with_flag("purge", self.purge)
            // This is sent even when it is off, so that nothing depends on Proxmox's default.
            .with("destroy-unreferenced-disks", self.destroy_unreferenced_disks);
        let destroy = Step::delete(endpoint, format!("Destroy {guest}"))
            .requires_tool(Self::NAME)
            .erasing([guest.to_string()].into_iter().chain(contents.erased))
            .erasing(
                self.destroy_unreferenced_disks
                    .then(|| format!("every other disk with the id {}", guest.vmid)),
            );
        let stop = (is_running && self.force).then(|| power::hard_stop(&guest, &status));
        let steps = stop.into_iter().chain([destroy]).collect();
        Ok((guest, steps, blockers))
    }
}

/// What goes when a guest is destroyed or overwritten, and what forbids that.
pub(super) struct Contents {
    pub config: Value,
    pub erased: Vec<String>,
    pub blockers: Vec<Error>,
}

impl Contents {
    pub(super) async fn read(pve: &Reader, guest: &Guest) -> Result<Self> {
        let (config, snapshots) = tokio::try_join!(
            pve.get(guest.at(&["config"]).with("current", true)),
            snapshot_names(pve, guest)
        )?;
        let mut own_volumes = Vec::new();
        for volume in attached_volumes(&config) {
            if pve.model().is_own_disk(guest, &volume.volid).await {
                own_volumes.push(volume);
            }
        }
        let erased = with_sizes(pve, guest, own_volumes)
            .await
            .into_iter()
            .chain(snapshots.iter().map(|name| format!("snapshot {name}")));
        let protected = config
            .flag("protection")
            .then(|| Error::blocked(format!("{guest} has `protection` set in its config.")));
        let blockers = guest.lock_in(&config, &["suspended"]).into_iter().chain(protected).collect();
        Ok(Self { erased: erased.collect(), blockers, config })
    }
}
