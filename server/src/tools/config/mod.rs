//! Changing a guest's config.

mod edit;
mod values;

use super::common::prelude::*;
use crate::ids::DnsName;
use edit::{ConfigEdit, SharedArguments};
pub use values::encode_ssh_keys;

const ERASES: &str = "it clears protection or edits unused<n> or vmstate";

/// Edits a VM's config. What cannot be hot-plugged is returned as `pending` until a reboot. Unsetting a disk only
/// detaches it.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "VmArguments")]
#[schemars(with = "VmArguments")]
pub struct UpdateVmConfig(ConfigEdit);

#[derive(Deserialize, JsonSchema)]
struct VmArguments {
    vmid: Vmid,
    name: Option<DnsName>,
    /// CPU sockets.
    #[schemars(range(min = 1))]
    sockets: Option<u32>,
    /// Least memory, MiB; 0 is off.
    balloon: Option<u32>,
    #[serde(flatten)]
    shared: SharedArguments,
}

impl TryFrom<VmArguments> for UpdateVmConfig {
    type Error = Error;

    fn try_from(given: VmArguments) -> Result<Self> {
        let VmArguments { vmid, name, sockets, balloon, shared } = given;
        ConfigEdit::new(vmid, &[("name", &name), ("sockets", &sockets), ("balloon", &balloon)], shared)
            .map(Self)
    }
}

impl Change for UpdateVmConfig {
    const NAME: &str = "proxmox_update_vm_config";
    const TOOLSET: Toolset = Toolset::Config;
    const GATE: Gate<Self> = Gate::DestructiveIf(ERASES, |update| update.0.can_erase());
    const EXAMPLE: &str = r#"{"vmid": 102, "memory": 6144, "set": {"net0": "virtio,bridge=vmbr1"}}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        self.0.plan(pve, GuestKind::Qemu, "Use proxmox_update_container_config.").await
    }
}

/// Edits a container's config. What cannot apply at once is returned as `pending` until a reboot.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "ContainerArguments")]
#[schemars(with = "ContainerArguments")]
pub struct UpdateContainerConfig(ConfigEdit);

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
    const GATE: Gate<Self> = Gate::DestructiveIf(ERASES, |update| update.0.can_erase());
    const EXAMPLE: &str = r#"{"vmid": 200, "memory": 1536, "tags": "dns;prod"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        self.0.plan(pve, GuestKind::Lxc, "Use proxmox_update_vm_config.").await
    }
}
