//! Changing a guest's config.

mod common_edit;
pub(super) mod disks;
mod displaced;
mod edit;
mod members;
mod pending;
mod result;
mod root_only;
mod unused;
mod values;

use std::time::Duration;

use super::common::prelude::*;
use crate::{engine::Wait, ids::DnsName};
pub(super) use common_edit::CommonEdit;
use edit::{ConfigEdit, SharedArguments};
pub(super) use pending::pending_changes;
pub(super) use root_only::{is_host_path, needs_root};
pub(super) use unused::erase_unused_disk;
pub(super) use values::{as_proxmox_takes, is_cloud_init_key, is_mac};

/// Whether this config key is a volume's last reference, so that removing or replacing the key erases the volume at
/// once.
pub(super) fn holds_last_reference(key: &str) -> bool {
    key.starts_with("unused") || key == "vmstate"
}

/// Edits a VM's config. What cannot be hot-plugged is `pending` until a reboot. Unsetting a disk only
/// detaches it.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "VmArguments")]
#[schemars(with = "VmArguments")]
pub(super) struct UpdateVmConfig {
    edit: ConfigEdit,
    wait: Option<Wait>,
}

#[derive(Deserialize, JsonSchema)]
struct VmArguments {
    vmid: Vmid,
    name: Option<DnsName>,
    #[schemars(range(min = 1))]
    sockets: Option<u32>,
    /// Least memory, MiB; 0 is off.
    balloon: Option<u32>,
    #[serde(flatten)]
    shared: SharedArguments,
    /// Await an import.
    #[serde(default = "yes")]
    wait: bool,
    /// Seconds, default 120.
    #[serde(default = "default_wait_timeout")]
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: u64,
}

fn default_wait_timeout() -> u64 {
    120
}

impl TryFrom<VmArguments> for UpdateVmConfig {
    type Error = Error;

    fn try_from(given: VmArguments) -> Result<Self> {
        let VmArguments { vmid, name, sockets, balloon, shared, wait, wait_timeout } = given;
        let edit =
            ConfigEdit::new(vmid, &[("name", &name), ("sockets", &sockets), ("balloon", &balloon)], shared)?;
        Ok(Self { edit, wait: wait.then(|| Wait::up_to(Duration::from_secs(wait_timeout))) })
    }
}

impl Change for UpdateVmConfig {
    const NAME: &str = "proxmox_update_vm_config";
    const TOOLSET: Toolset = Toolset::Config;
    const GATE: Gate<Self> = Gate::DestructiveIf(
        "it has `erase`, clears protection, sets replicate=0, edits unused<n> or vmstate, or adds a host device or folder",
        |update| update.edit.is_destructive(GuestKind::Qemu),
    );
    const EXAMPLE: &str = r#"{"vmid": 102, "memory": 6144, "set": {"net0": "virtio,bridge=vmbr1"}}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let plan = self.edit.plan(pve, GuestKind::Qemu, "Use proxmox_update_container_config.").await?;
        Ok(plan.waiting(self.wait))
    }
}

/// Edits a container's config. What cannot apply at once is `pending` until a reboot.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "ContainerArguments")]
#[schemars(with = "ContainerArguments")]
pub(super) struct UpdateContainerConfig(ConfigEdit);

#[derive(Deserialize, JsonSchema)]
struct ContainerArguments {
    vmid: Vmid,
    hostname: Option<DnsName>,
    /// MiB.
    swap: Option<u32>,
    /// DNS servers.
    nameserver: Option<String>,
    #[serde(flatten)]
    shared: SharedArguments,
}

impl TryFrom<ContainerArguments> for UpdateContainerConfig {
    type Error = Error;

    fn try_from(given: ContainerArguments) -> Result<Self> {
        let ContainerArguments { vmid, hostname, swap, nameserver, shared } = given;
        ConfigEdit::new(
            vmid,
            &[("hostname", &hostname), ("swap", &swap), ("nameserver", &nameserver)],
            shared,
        )
        .map(Self)
    }
}

impl Change for UpdateContainerConfig {
    const NAME: &str = "proxmox_update_container_config";
    const TOOLSET: Toolset = Toolset::Config;
    const GATE: Gate<Self> = Gate::DestructiveIf(
        "it has `erase`, clears protection, sets replicate=0 or edits unused<n>",
        |update| update.0.is_destructive(GuestKind::Lxc),
    );
    const EXAMPLE: &str = r#"{"vmid": 200, "memory": 1536, "tags": "dns;prod"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        self.0.plan(pve, GuestKind::Lxc, "Use proxmox_update_vm_config.").await
    }
}
