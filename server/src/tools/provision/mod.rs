//! Making and removing guests.

mod appliance;
mod clone;
mod container;
mod destroy;
mod hardware;
mod isolation;
pub(super) mod migrate;
mod restore;
mod settings;
mod vm;

use super::{
    common::{FreeForm, prelude::*},
    power,
};
use crate::{
    engine::{Endpoint, FreeVmid, Param},
    ids::TagList,
};
pub(super) use clone::{CloneResource, ConvertToTemplate};
pub(super) use container::CreateContainer;
pub(super) use destroy::DestroyResource;
pub(super) use isolation::{disconnected, saved_config};
pub(super) use restore::RestoreBackup;
use settings::Settings;
pub(super) use vm::CreateVm;

/// The lowest guest id that is free and has no old backups. Not reserved; the tools that create guests can choose one.
#[derive(Deserialize, JsonSchema)]
pub(super) struct NextVmid {}

impl Query for NextVmid {
    const NAME: &str = "proxmox_next_vmid";
    const TOOLSET: Toolset = Toolset::Provision;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> Result<Value> {
        Ok(json!({ "vmid": pve.next_vmid().await? }))
    }
}

/// The id of a new guest: the caller's, or a free one that we hold.
struct NewId {
    vmid: Vmid,
    reservation: Option<FreeVmid>,
    is_taken: bool,
}

impl NewId {
    async fn choose(pve: &Reader, given: Option<Vmid>) -> Result<Self> {
        match given {
            Some(vmid) => Ok(Self { vmid, reservation: None, is_taken: !pve.is_vmid_free(vmid).await? }),
            None => pve.free_vmid().await.map(|free| Self {
                vmid: free.vmid,
                reservation: Some(free),
                is_taken: false,
            }),
        }
    }

    fn claimed_by(self, plan: Plan) -> Plan {
        let taken =
            self.is_taken.then(|| format!("The id {} is taken; leave it out to get a free one.", self.vmid));
        plan.choosing(self.reservation).likely_failure(taken)
    }
}

/// The arguments that a new VM and a new container have in common.
#[derive(Deserialize, JsonSchema)]
struct NewGuest {
    /// Default: a free id.
    #[schemars(extend("new_guest" = true))]
    vmid: Option<Vmid>,
    /// Default: one with the storage.
    node: Option<NodeName>,
    /// For the disk. Default local-lvm.
    #[serde(default = "local_lvm")]
    storage: StorageId,
    /// Start it once made.
    #[serde(default)]
    start: bool,
    pool: Option<PoolId>,
    /// Start with the node.
    #[serde(default)]
    onboot: bool,
    /// Refuse removal.
    #[serde(default)]
    protection: bool,
    description: Option<String>,
    tags: Option<TagList>,
    /// Other config keys.
    set: Option<FreeForm>,
}

fn local_lvm() -> StorageId {
    "local-lvm".parse().expect("a valid storage id")
}

impl NewGuest {
    /// What the caller gave: the tool's `own` arguments, the shared ones and `set`.
    fn settings(&mut self, own: &[(&str, &dyn Param)]) -> Result<Settings> {
        let onboot = self.onboot.then_some(true);
        let protection = self.protection.then_some(true);
        let shared: [(&str, &dyn Param); 4] = [
            ("onboot", &onboot),
            ("protection", &protection),
            ("description", &self.description),
            ("tags", &self.tags),
        ];
        Settings::given(self.set.take().unwrap_or_default(), &[own, &shared].concat())
    }

    fn request(&self, guest: &Guest, settings: &Settings) -> Endpoint {
        let endpoint = api!["nodes", guest.node, guest.kind.api_name()]
            .with("vmid", guest.vmid)
            .with("pool", &self.pool);
        settings.iter().fold(endpoint, |endpoint, (key, value)| endpoint.with(key, value))
    }

    /// The start is a separate step, because Proxmox's `start=1` reports success even when the start fails.
    fn start_step(&self, guest: &Guest) -> Option<Step> {
        self.start.then(|| power::start(guest))
    }
}
