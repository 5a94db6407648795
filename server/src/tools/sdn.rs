//! Software-defined networks.

use super::common::{Filtered, prelude::*};

const NETWORKS: Filtered =
    Filtered { things: "Zones and vnets", below: "/sdn/zones", privileges: &["SDN.Audit", "SDN.Allocate"] };

/// Lists SDN zones.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListSdnZones {}

impl Query for ListSdnZones {
    const NAME: &str = "proxmox_list_sdn_zones";
    const TOOLSET: Toolset = Toolset::Sdn;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["zones"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        Ok(listing("zones", NETWORKS.rows(pve, api!["cluster", "sdn", "zones"], &["zone"]).await?))
    }
}

/// Lists SDN vnets, which a guest's NIC can use as its bridge.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListSdnVnets {}

impl Query for ListSdnVnets {
    const NAME: &str = "proxmox_list_sdn_vnets";
    const TOOLSET: Toolset = Toolset::Sdn;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["vnets"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        Ok(listing("vnets", NETWORKS.rows(pve, api!["cluster", "sdn", "vnets"], &["vnet"]).await?))
    }
}
