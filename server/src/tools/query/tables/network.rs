//! NICs, addresses and bridges.

use std::{collections::HashMap, net::IpAddr};

use super::{
    configs::{CONFIG_TOOLS, Settings, configs},
    inventory::on_each_node,
    prelude::*,
};
use crate::{
    error::Cause,
    pve::{PropertyString, is_on},
    tools::{common::key_stem, config::is_mac, inventory::network::agent_is_enabled},
};

pub(super) static NICS: Table = Table {
    name: "nics",
    about: "vlan is the NIC's tag, or else that of its VNet in a VLAN zone.",
    columns: &[
        VMID,
        GUEST,
        text("key"),
        column("mac", Form::Mac),
        text("bridge"),
        integer("vlan"),
        text("trunks"),
        text("model"),
        flag("firewall"),
        flag("link_down"),
    ],
    tools: CONFIG_TOOLS,
    read: |source| nics(source).boxed(),
};

fn nics_in(config: &Settings) -> impl Iterator<Item = (&str, PropertyString)> {
    config
        .iter()
        .filter(|(key, _)| key_stem(key) == "net")
        .map(|(key, nic)| (key, PropertyString::parse(nic)))
}

/// The MAC, and the name of the member that holds it. For a VM that name is usually the NIC's model.
fn mac_in(nic: &PropertyString) -> Option<(Option<&str>, &str)> {
    nic.items().find(|(_, value)| is_mac(value))
}

async fn nics(source: &Source<'_>) -> Result<Vec<Cells>> {
    let inventory = source.inventory().await?;
    let configs = configs(source, &inventory).await;
    let may_be_on_vnet =
        |nic: &PropertyString| nic.get("bridge").is_some_and(|bridge| !bridge.starts_with("vmbr"));
    let mut vlan_of_vnet = HashMap::new();
    if source.wants("vlan")
        && configs.iter().any(|(_, config)| nics_in(config).any(|(_, nic)| may_be_on_vnet(&nic)))
    {
        vlan_of_vnet = vlans_of_vnets(source).await.unwrap_or_default();
    }
    let mut rows = Vec::new();
    for (row, config) in &configs {
        for (key, nic) in nics_in(config) {
            let (model, mac) = mac_in(&nic).unzip();
            let model =
                nic.default_value(&["model", "type"]).or(model.flatten().filter(|name| *name != "hwaddr"));
            let tag = nic.get("tag").and_then(|tag| tag.parse::<i64>().ok());
            let vlan = tag.or_else(|| vlan_of_vnet.get(nic.get("bridge")?).copied());
            let is_set = |name| nic.get(name).is_some_and(is_on);
            rows.push(cells![
                row.vmid(),
                key,
                mac,
                nic.get("bridge"),
                vlan,
                nic.get("trunks"),
                model,
                is_set("firewall"),
                is_set("link_down")
            ]);
        }
    }
    Ok(rows)
}

/// In other kinds of zone, a VNet's tag is no VLAN on the wire.
async fn vlans_of_vnets(source: &Source<'_>) -> Option<HashMap<String, i64>> {
    const WHAT: &str = "the vlan of NICs on a VNet";
    if !source.offers("proxmox_list_sdn_vnets", WHAT) {
        return None;
    }
    source.note_hidden(WHAT, "/sdn", &["SDN.Audit", "SDN.Allocate"]).await;
    let zones = source.attempt(WHAT, source.model().list(api!["cluster", "sdn", "zones"])).await?;
    let vnets = source.attempt(WHAT, source.model().list(api!["cluster", "sdn", "vnets"])).await?;
    let is_vlan =
        |vnet: &&Value| zones.iter().any(|zone| zone["zone"] == vnet["zone"] && zone["type"] == "vlan");
    Some(
        vnets
            .iter()
            .filter(is_vlan)
            .filter_map(|vnet| Some((vnet.text("vnet").to_owned(), vnet.integer("tag")?)))
            .collect(),
    )
}

pub(super) static ADDRESSES: Table = Table {
    name: "addresses",
    about: "IPv4 and IPv6. source is live for what a running guest reports, and config for a static one that it does not.",
    columns: &[
        VMID,
        GUEST,
        column("ip", Form::Name),
        integer("prefix"),
        text("interface"),
        column("mac", Form::Mac),
        text("source"),
    ],
    tools: &["proxmox_guest_network"],
    read: |source| addresses(source).boxed(),
};

struct Address {
    ip: IpAddr,
    prefix: Option<i64>,
    interface: String,
    mac: String,
    source: &'static str,
}

async fn addresses(source: &Source<'_>) -> Result<Vec<Cells>> {
    let inventory = source.inventory().await?;
    let guests = source.guests(&inventory).await;
    let found = source.each_guest(guests, |row| addresses_of(source, row)).await;
    let mut rows = Vec::new();
    for (row, addresses) in found {
        for Address { ip, prefix, interface, mac, source } in addresses {
            rows.push(cells![
                row.vmid(),
                ip.to_string().as_str(),
                prefix,
                interface.as_str(),
                mac.as_str(),
                source
            ]);
        }
    }
    Ok(rows)
}

async fn addresses_of(source: &Source<'_>, row: &GuestRow) -> Result<Vec<Address>> {
    let config = Settings::of(source.model(), &row.guest).await?;
    let mut addresses = Vec::new();
    if row.status != "stopped" {
        match interfaces(source, &row.guest, &config).await {
            Ok(interfaces) => addresses.extend(interfaces.iter().flat_map(live_addresses)),
            Err(error) => source.lacks_guest(row.vmid(), &error.message),
        }
    }
    if source.offers(row.guest.kind.pick(CONFIG_TOOLS[0], CONFIG_TOOLS[1]), "static addresses") {
        for address in static_addresses(&config) {
            if addresses.iter().all(|live: &Address| live.ip != address.ip) {
                addresses.push(address);
            }
        }
    }
    Ok(addresses)
}

async fn interfaces(source: &Source<'_>, guest: &Guest, config: &Settings) -> Result<Vec<Value>> {
    if guest.kind == GuestKind::Lxc {
        return source.model().read_list(guest.at(&["interfaces"]), &["name"]).await;
    }
    if !agent_is_enabled(&json!({ "agent": config.get("agent") })) {
        return Err(Error::blocked("It has no guest agent, which is how Proxmox learns a VM's addresses."));
    }
    let silent = || Error::blocked("Its guest agent does not answer.");
    match source.model().read_object(guest.at(&["agent", "network-get-interfaces"])).await {
        // A failure inside the guest arrives as `result.error`.
        Ok(reply) => reply["result"].as_array().cloned().ok_or_else(silent),
        Err(error) if error.is(Cause::AgentNotRunning) || error.is(Cause::AgentNotConfigured) => {
            Err(silent())
        }
        Err(error) => Err(error),
    }
}

fn live_addresses(interface: &Value) -> Vec<Address> {
    let listed: Vec<(IpAddr, Option<i64>)> = match interface["ip-addresses"].as_array() {
        Some(listed) => listed
            .iter()
            .filter_map(|entry| Some((entry.text("ip-address").parse().ok()?, entry.integer("prefix"))))
            .collect(),
        // Containers on older nodes have one address of each family.
        None => ["inet", "inet6"].into_iter().filter_map(|key| with_prefix(interface.text(key))).collect(),
    };
    let mac = interface["hardware-address"].as_str().unwrap_or(interface.text("hwaddr"));
    let is_reachable = |(ip, _): &(IpAddr, Option<i64>)| match ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    };
    let address = |(ip, prefix)| Address {
        ip,
        prefix,
        interface: interface.text("name").to_owned(),
        mac: mac.to_uppercase(),
        source: "live",
    };
    listed.into_iter().filter(is_reachable).map(address).collect()
}

/// A container has them in its NICs. A VM has them in `ipconfig0` for `net0`, and cloud-init applies them.
fn static_addresses(config: &Settings) -> Vec<Address> {
    let mut addresses = Vec::new();
    for (key, nic) in nics_in(config) {
        let cloud_init = config.get(&key.replace("net", "ipconfig")).map(PropertyString::parse);
        let settings = cloud_init.as_ref().unwrap_or(&nic);
        for (ip, prefix) in ["ip", "ip6"].into_iter().filter_map(|member| with_prefix(settings.get(member)?))
        {
            let mac = mac_in(&nic).map(|(_, mac)| mac.to_uppercase()).unwrap_or_default();
            addresses.push(Address {
                ip,
                prefix,
                interface: nic.get("name").unwrap_or(key).to_owned(),
                mac,
                source: "config",
            });
        }
    }
    addresses
}

fn with_prefix(cidr: &str) -> Option<(IpAddr, Option<i64>)> {
    let (ip, prefix) = cidr.split_once('/')?;
    Some((ip.parse().ok()?, prefix.parse().ok()))
}

pub(super) static BRIDGES: Table = Table {
    name: "bridges",
    about: "What a NIC can be attached to on each node: bridges and VNets.",
    columns: &[
        NODE,
        text("bridge").keyed("iface"),
        text("type"),
        flag("active"),
        text("cidr"),
        text("ports").keyed("bridge_ports"),
        flag("vlan_aware").keyed("bridge_vlan_aware"),
        text("comments"),
    ],
    tools: &["proxmox_status"],
    read: |source| bridges(source).boxed(),
};

async fn bridges(source: &Source<'_>) -> Result<Vec<Cells>> {
    source.note_hidden("bridges that the token cannot see", "/sdn", &["SDN.Audit", "SDN.Use"]).await;
    on_each_node(source, |node| api!["nodes", node, "network"].with("type", "any_bridge"), &["iface"]).await
}
