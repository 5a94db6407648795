//! The addresses that a guest has now.

use std::{net::Ipv4Addr, time::Duration};

use tokio::time::Instant;

use crate::{
    error::{Cause, Kind},
    pve::{PropertyString, is_on, nic_with_mac},
    tools::common::prelude::*,
};

/// A running guest's interfaces and IPv4 addresses. A VM needs its guest agent.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct GuestNetwork {
    vmid: Vmid,
    /// Await an address, as after a start.
    #[serde(default)]
    wait: bool,
    /// Seconds, default 120.
    #[serde(default = "two_minutes")]
    #[schemars(range(min = 1, max = 3600))]
    wait_timeout: u64,
}

fn two_minutes() -> u64 {
    120
}

impl Query for GuestNetwork {
    const NAME: &str = "proxmox_guest_network";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let timeout = Duration::from_secs(if self.wait { self.wait_timeout } else { 0 });
        let deadline = Instant::now() + timeout;
        let mut polls =
            pve.polls(Duration::from_secs(2)).first_pause(Duration::from_millis(50)).until(deadline);
        loop {
            let is_last_try = !polls.next().await || Instant::now() >= deadline;
            let (guest, config, seen) = match look(pve, self.vmid).await {
                Ok(found) => found,
                // A guest that boots can make its agent fail or time out in many ways.
                Err(error)
                    if !is_last_try && matches!(error.kind, Kind::Http(500 | 596) | Kind::Unreachable) =>
                {
                    pve.report_progress(error.message);
                    continue;
                }
                Err(error) => return Err(error),
            };
            let interfaces = seen.as_deref().unwrap_or_default();
            let (own, others): (Vec<_>, Vec<_>) =
                interfaces.iter().partition(|interface| is_own(&config, interface));
            let mut ipv4: Vec<_> = own.into_iter().flat_map(reachable_addresses).collect();
            let has_own_address = !ipv4.is_empty();
            ipv4.extend(others.into_iter().flat_map(reachable_addresses));
            let lack = match seen {
                Err(lack) => lack,
                Ok(_) if ipv4.is_empty() => "has no IPv4 address yet",
                Ok(_) => {
                    "has no IPv4 address on its own NICs yet; these are of other interfaces, such as Docker's"
                }
            };
            if has_own_address || lack == NO_AGENT || is_last_try {
                let mut reply = guest.reply(json!({ "ipv4": ipv4, "interfaces": interfaces }));
                if !has_own_address {
                    reply["note"] = format!("{guest} {lack}.").into();
                }
                return Ok(reply);
            }
            pve.report_progress(format!("{guest} {lack}"));
        }
    }
}

const NO_AGENT: &str = "has no guest agent, which is how Proxmox learns a VM's addresses: set `agent` to 1, install qemu-guest-agent in it, and restart it";

/// A guest, its config, and its interfaces or why there are none to see.
async fn look(pve: &Reader, vmid: Vmid) -> Result<(Guest, Value, Result<Vec<Value>, &'static str>)> {
    let (guest, status) = pve.guest(vmid).await?;
    let config = pve.get(guest.at(&["config"]).with("current", true)).await?;
    let seen = if guest.kind == GuestKind::Qemu && !agent_is_enabled(&config) {
        Err(NO_AGENT)
    } else if status["status"] != "running" {
        Err("is stopped")
    } else if guest.kind == GuestKind::Lxc {
        Ok(pve.rows(guest.at(&["interfaces"]), &[]).await?)
    } else {
        const SILENT: &str =
            "runs, but its guest agent does not answer; qemu-guest-agent may be missing or still starting";
        match pve.get(guest.at(&["agent", "network-get-interfaces"])).await {
            // A failure inside the guest arrives as `result.error`.
            Ok(reply) => reply["result"].as_array().cloned().ok_or(SILENT),
            Err(error) if error.is(Cause::AgentNotRunning) || error.is(Cause::AgentNotConfigured) => {
                Err(SILENT)
            }
            Err(error) => return Err(error),
        }
    };
    Ok((guest, config, seen))
}

/// Whether an interface is a NIC of the guest's config. Without any, as with a NIC passed through, each counts.
fn is_own(config: &Value, interface: &Value) -> bool {
    let has_nics = config.as_object().into_iter().flatten().any(|(key, _)| key.starts_with("net"));
    // Containers on older nodes have only `hwaddr`.
    !has_nics
        || ["hardware-address", "hwaddr"]
            .iter()
            .any(|key| nic_with_mac(config, interface.text(key)).is_some())
}

pub(crate) fn agent_is_enabled(config: &Value) -> bool {
    config.flag("agent")
        || PropertyString::parse(config.text("agent")).default_value(&["enabled"]).is_some_and(is_on)
}

fn reachable_addresses(interface: &Value) -> Vec<Value> {
    let addresses: Vec<(&str, Option<i64>)> = match interface["ip-addresses"].as_array() {
        Some(listed) => {
            listed.iter().map(|entry| (entry.text("ip-address"), entry.integer("prefix"))).collect()
        }
        // Containers on older nodes have only `inet`, with one address.
        None => Vec::from_iter(
            interface.text("inet").split_once('/').map(|(address, prefix)| (address, prefix.parse().ok())),
        ),
    };
    let is_reachable =
        |address: &str| address.parse::<Ipv4Addr>().is_ok_and(|ip| !ip.is_loopback() && !ip.is_link_local());
    let reachable = addresses.into_iter().filter(|(address, _)| is_reachable(address));
    reachable.map(|(address, prefix)| json!({ "interface": interface["name"], "address": address, "prefix": prefix })).collect()
}
