//! Guests: which there are, and each one's status and config.

pub(super) mod network;
pub(super) mod usage;

use super::{
    common::{Fields, GuestFilter, List, prelude::*},
    config::pending_changes,
};

/// Lists VMs on all nodes, templates too. Status lags some seconds; proxmox_get_resource is current.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListVms {
    #[serde(flatten)]
    filter: GuestFilter,
    /// Only these keys of each row.
    fields: Option<Vec<List<String>>>,
}

impl Query for ListVms {
    const NAME: &str = "proxmox_list_vms";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = r#"{"status": "running"}"#;
    const LISTS: &[&str] = &["vms"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        list(pve, "vms", GuestKind::Qemu, self.filter, self.fields.unwrap_or_default()).await
    }
}

/// Lists containers on all nodes. Status lags some seconds; proxmox_get_resource is current.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListContainers {
    #[serde(flatten)]
    filter: GuestFilter,
    /// Only these keys of each row.
    fields: Option<Vec<List<String>>>,
}

impl Query for ListContainers {
    const NAME: &str = "proxmox_list_containers";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = r#"{"node": "pve1"}"#;
    const LISTS: &[&str] = &["containers"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        list(pve, "containers", GuestKind::Lxc, self.filter, self.fields.unwrap_or_default()).await
    }
}

async fn list(
    pve: &Reader,
    key: &str,
    kind: GuestKind,
    filter: GuestFilter,
    fields: Vec<List<String>>,
) -> Result<Value> {
    let rows = filter.rows(pve, kind).await?;
    let mut reply = json!({ "count": rows.len() });
    let mut fields = Fields::new(&fields);
    let page = pve.page_of(rows.map(|mut row| {
        fields.keep_in(&mut row);
        row
    }));
    fields.warn_of_absent(pve);
    reply[key] = page.into();
    Ok(reply)
}

/// The current status, load and lock of one VM or container.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetResource {
    vmid: Vmid,
}

impl Query for GetResource {
    const NAME: &str = "proxmox_get_resource";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (guest, status) = pve.guest(self.vmid).await?;
        Ok(guest.reply(json!({ "status": status })))
    }
}

/// A VM's config; `pending` marks what is not yet in force.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetVmConfig {
    vmid: Vmid,
}

impl Query for GetVmConfig {
    const NAME: &str = "proxmox_get_vm_config";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        config_of(pve, self.vmid, GuestKind::Qemu, "Use proxmox_get_container_config.").await
    }
}

/// A container's config; `pending` marks what is not yet in force.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetContainerConfig {
    vmid: Vmid,
}

impl Query for GetContainerConfig {
    const NAME: &str = "proxmox_get_container_config";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = r#"{"vmid": 200}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        config_of(pve, self.vmid, GuestKind::Lxc, "Use proxmox_get_vm_config.").await
    }
}

async fn config_of(pve: &Reader, vmid: Vmid, kind: GuestKind, otherwise: &str) -> Result<Value> {
    let (guest, config) = pve.read_guest(vmid, &["config"]).await?;
    guest.require(kind, otherwise)?;
    let rows = pve.or_warn("Which values are pending", pve.rows(guest.at(&["pending"]), &["key"]).await);
    let pending = pending_changes(&rows.unwrap_or_default());
    let mut reply = guest.reply(json!({ "config": config }));
    if !pending.is_empty() {
        reply["pending"] = pending.into();
        reply["note"] = "`config` is what the next start gives. For the keys under `pending`, `current` is in force until then.".into();
    }
    Ok(reply)
}
