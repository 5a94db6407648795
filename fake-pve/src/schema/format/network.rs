//! Formats of addresses, interfaces and software-defined networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Rule::{self, AnyFormat, Function, Matches, Members, Passes};
use super::{Verdict, digits, is_valid, require};
use crate::api::param::text;
use crate::state::values::Version;

pub(super) const FORMATS: &[(&str, Rule)] = &[
    ("ip", Passes(|ip| ip.parse::<IpAddr>().is_ok(), NOT_IP)),
    ("ipv4", Passes(|ip| ip.parse::<Ipv4Addr>().is_ok(), "value does not look like a valid IPv4 address")),
    ("ipv6", Passes(|ip| ip.parse::<Ipv6Addr>().is_ok(), "value does not look like a valid IPv6 address")),
    ("lxc-ip-with-ll-iface", Passes(is_ip_with_interface, NOT_IP)),
    ("ipv4mask", Passes(is_netmask, "value does not look like a valid IP netmask")),
    ("CIDR", AnyFormat(&["CIDRv4", "CIDRv6"], NOT_CIDR)),
    (
        "CIDRv4",
        Passes(
            |text| matches!(network(text), Some((IpAddr::V4(_), 8..))),
            "value does not look like a valid IPv4 CIDR network",
        ),
    ),
    (
        "CIDRv6",
        Passes(
            |text| matches!(network(text), Some((IpAddr::V6(_), 8..))),
            "value does not look like a valid IPv6 CIDR network",
        ),
    ),
    (
        "pve-ipv4-config",
        Passes(
            |text| matches!(text, "dhcp" | "manual") || is_valid("CIDRv4", text),
            "value does not look like a valid ipv4 network configuration",
        ),
    ),
    (
        "pve-ipv6-config",
        Passes(
            |text| matches!(text, "auto" | "dhcp" | "manual") || is_valid("CIDRv6", text),
            "value does not look like a valid ipv6 network configuration",
        ),
    ),
    (
        "dns-name",
        Matches(
            r"([a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?\.)*[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?",
            "value does not look like a valid DNS name",
        ),
    ),
    ("address", AnyFormat(&["ip", "dns-name"], "value does not look like a valid address: {}")),
    (
        "mac-addr",
        Matches(
            r"(?i:[a-f0-9][02468ace](:[a-f0-9]{2}){5})",
            "value does not look like a valid unicast MAC address",
        ),
    ),
    (
        "mac-prefix",
        Matches(
            r"(?i:[a-f0-9][02468ace](:[a-f0-9]{2}){0,2}(:[a-f0-9]?)?)",
            "value is not a valid unicast MAC address prefix",
        ),
    ),
    ("pve-bridge-id", Matches(r"[\w.-]+", "invalid bridge ID '{}'")),
    ("pve-iface", Matches(r"[A-Za-z]\w{1,20}([:.]\d+)?", "invalid network interface name '{}'")),
    ("pve-vlan-id-or-range", Function(vlans)),
    ("pve-sdn-zone-id", Matches(SHORT_ID, "zone ID '{}' contains illegal characters or is too long")),
    ("pve-sdn-vnet-id", Matches(SHORT_ID, "vnet ID '{}' contains illegal characters or is too long")),
    ("pve-sdn-dns-id", Matches("[A-Za-z][A-Za-z0-9]+", "dns ID '{}' contains illegal characters")),
    ("pve-sdn-ipam-id", Matches("[A-Za-z][A-Za-z0-9]+", "ipam ID '{}' contains illegal characters")),
    (
        "pve-sdn-controller-id",
        Matches(
            r"[A-Za-z][\w-]{0,62}[A-Za-z0-9]",
            "controller ID '{}' contains illegal characters or is too long",
        ),
    ),
    (
        "pve-sdn-fabric-id",
        Matches("[a-zA-Z0-9][a-zA-Z0-9-]{0,6}[a-zA-Z0-9]?", "Fabric ID '{}' contains illegal characters"),
    ),
    ("pve-sdn-route-map-id", Matches(r"[a-zA-Z0-9][\w-]*", "route map ID '{}' contains illegal characters")),
    ("pve-sdn-subnet-id", Passes(is_subnet_id, NOT_CIDR)),
    ("pve-sdn-dhcp-range", Members(&[text("start-address").required(), text("end-address").required()])),
    ("pve-sdn-bgp-rt", Passes(is_route_target, "value does not look like a valid bgp route-target")),
    (
        "pve-sdn-isis-net",
        Matches(
            r"[a-fA-F0-9]{2}(\.[a-fA-F0-9]{4}){3,9}\.[a-fA-F0-9]{2}",
            "value does not look like a valid isis net",
        ),
    ),
];

const NOT_IP: &str = "value does not look like a valid IP address";
const NOT_CIDR: &str = "value does not look like a valid CIDR network";
const SHORT_ID: &str = "[A-Za-z][A-Za-z0-9]{1,7}";

/// The address and the length of the prefix in `192.0.2.0/24`.
pub(super) fn network(text: &str) -> Option<(IpAddr, u64)> {
    let (address, prefix) = text.split_once('/')?;
    let (address, prefix): (IpAddr, _) = (address.parse().ok()?, digits(prefix)?);
    (prefix <= if address.is_ipv4() { 32 } else { 128 }).then_some((address, prefix))
}

/// Only a link-local address may name its interface: `fe80::1%eth0`.
fn is_ip_with_interface(text: &str) -> bool {
    match text.split_once('%') {
        Some((ip, interface)) => {
            ip.starts_with("fe80:") && is_valid("ip", ip) && is_valid("pve-iface", interface)
        }
        None => is_valid("ip", text),
    }
}

fn is_netmask(text: &str) -> bool {
    text.parse().map(Ipv4Addr::to_bits).is_ok_and(|mask| mask.leading_ones() == mask.count_ones())
}

/// A network, or `<zone>-<address>-<prefix>`.
fn is_subnet_id(id: &str) -> bool {
    match id.split('-').collect::<Vec<_>>()[..] {
        [_, address, prefix] => is_valid("CIDR", &format!("{address}/{prefix}")),
        _ => is_valid("CIDR", id),
    }
}

fn is_route_target(text: &str) -> bool {
    let fits = |number| digits(number).is_some_and(|number| u32::try_from(number).is_ok());
    text.split_once(':').is_some_and(|(system, id)| fits(system) && fits(id))
}

fn vlans(text: &str, _: Version) -> Verdict {
    let tags: Option<Vec<_>> = text.splitn(2, '-').map(digits).collect();
    let tags = tags.ok_or_else(|| format!("invalid VLAN configuration '{text}'"))?;
    for tag in &tags {
        require((2..=4094).contains(tag), || format!("invalid VLAN tag '{tag}'"))?;
    }
    require(tags.is_sorted_by(|first, last| first < last), || {
        format!("VLAN range must go from lower to higher tag '{text}'")
    })
}
