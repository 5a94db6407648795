//! What must hold between zones, VNets, subnets and controllers.

use std::net::IpAddr;

use ipnet::IpNet;

use super::sdn::MAY_SEE;
use crate::api::Call;
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::values::{Entries, Props};

/// Checks the right to read or change the request's VNet, and gives its zone.
pub(crate) fn require_on_vnet(state: &State, call: &Call) -> ApiResult<String> {
    let id = call.given("vnet");
    let vnet =
        state.sdn.vnets.get(id).ok_or_else(|| ApiError::failed(format!("sdn vnet '{id}' does not exist")))?;
    let zone = vnet.text("zone").unwrap_or_default();
    let privileges = if call.route.method == "GET" { MAY_SEE } else { "SDN.Allocate" };
    state.require(&call.who, &format!("/sdn/zones/{zone}/{id}"), privileges)?;
    Ok(zone.into())
}

/// The zone and the network in an id such as `lab-10.0.0.0-24`.
pub(crate) fn parse_subnet_id(id: &str) -> Option<(&str, IpNet)> {
    let (zone, network) = id.split_once('-')?;
    Some((zone, network.replace('-', "/").parse().ok()?))
}

pub(crate) fn zone(state: &State, _: &Call, _: &str, zone: &mut Props) -> ApiResult<()> {
    let sdn = &state.sdn;
    for key in ["dns", "reversedns"] {
        if let Some(server) = zone.get(key).filter(|server| !sdn.dns.contains_key(*server)) {
            return refuse(key, format!("{server} don't exist"));
        }
    }
    if zone.contains_key("dnszone") && !zone.contains_key("dns") {
        return refuse("dnszone", "missing dns server");
    }
    if let Some(ipam) = zone.get("ipam").filter(|ipam| *ipam != "pve" && !sdn.ipams.contains_key(*ipam)) {
        return refuse("ipam", format!("{ipam} not existing"));
    }
    match zone.get("controller").filter(|controller| !sdn.controllers.contains_key(*controller)) {
        Some(controller) => Err(ApiError::failed(format!("controller {controller} don't exist"))),
        None => Ok(()),
    }
}

pub(crate) fn zone_unused(state: &State, id: &str) -> ApiResult<()> {
    user_of(&state.sdn.vnets, "zone", id)
        .map_or(Ok(()), |vnet| Err(ApiError::failed(format!("zone {id} is used by vnet {vnet}"))))
}

pub(crate) fn vnet(state: &State, _: &Call, id: &str, vnet: &mut Props) -> ApiResult<()> {
    let (sdn, zone) = (&state.sdn, vnet.text("zone").unwrap_or_default());
    if user_of(&sdn.subnets, "vnet", id).is_some() {
        if sdn.vnets.get(id).and_then(|old| old.text("zone")) != Some(zone) {
            return refuse("zone", "can't change zone if subnets exist");
        }
        if vnet.flag("vlanaware") {
            return refuse("vlanaware", "vlanaware vnet is not compatible with subnets");
        }
    }
    match (sdn.zones.get(zone).and_then(|zone| zone.text("type")), vnet.number::<u32>("tag")) {
        (None, _) => Err(ApiError::failed("cannot lookup undefined type!")),
        (Some("simple"), Some(_)) => refuse("tag", "vlan tag is not allowed on simple zone"),
        (Some("vlan"), None) => refuse("tag", "missing vlan tag"),
        (Some("vxlan" | "evpn"), None) => refuse("tag", "missing vxlan tag"),
        (Some("vlan" | "qinq"), Some(4097..)) => refuse("tag", "vlan tag max value is 4096"),
        (_, Some(tag)) => {
            let twin = sdn.vnets.iter().find(|(name, other)| {
                *name != id && other.text("zone") == Some(zone) && other.number("tag") == Some(tag)
            });
            twin.map_or(Ok(()), |(name, _)| refuse("tag", format!("tag {tag} already exist in vnet {name}")))
        }
        (_, None) => Ok(()),
    }
}

pub(crate) fn vnet_unused(state: &State, id: &str) -> ApiResult<()> {
    user_of(&state.sdn.subnets, "vnet", id)
        .map_or(Ok(()), |_| refuse("vnet", "Can't delete vnet if subnets exists"))
}

pub(crate) fn subnet(state: &State, call: &Call, id: &str, subnet: &mut Props) -> ApiResult<()> {
    if state.sdn.vnets.get(call.given("vnet")).is_some_and(|vnet| vnet.flag("vlanaware")) {
        return refuse("vnet", "you can't add a subnet on a vlanaware vnet");
    }
    let Some((_, network)) = parse_subnet_id(id) else { return Ok(()) };
    let is_outside =
        |address: &&str| !address.parse::<IpAddr>().is_ok_and(|address| network.contains(&address));
    if let Some(gateway) = subnet.text("gateway").filter(is_outside) {
        return refuse("gateway", format!("{gateway} is not in subnet {network}"));
    }
    for range in subnet.text("dhcp-range").unwrap_or_default().lines().map(|range| Props::parse(range, "")) {
        for end in ["start-address", "end-address"] {
            let address = range.text(end).unwrap_or_default();
            if is_outside(&address) {
                return refuse("dhcp-range", format!("{end} {address} is not in subnet {network}"));
            }
        }
    }
    Ok(())
}

pub(crate) fn controller_unused(state: &State, id: &str) -> ApiResult<()> {
    user_of(&state.sdn.zones, "controller", id)
        .map_or(Ok(()), |zone| Err(ApiError::failed(format!("controller {id} is used by {zone}"))))
}

/// The first entry whose `key` names `id`.
fn user_of<'a>(entries: &'a Entries, key: &str, id: &str) -> Option<&'a String> {
    entries.iter().find(|(_, entry)| entry.text(key) == Some(id)).map(|(name, _)| name)
}

fn refuse(name: &str, problem: impl Into<String>) -> ApiResult<()> {
    Err(ApiError::parameter(name, problem))
}
