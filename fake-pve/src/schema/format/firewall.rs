//! Formats of a firewall rule's fields.

use std::net::IpAddr;

use super::Rule::{self, Function, Passes};
use super::names::{ICMP_TYPES, ICMPV6_TYPES, PROTOCOLS, SERVICES};
use super::network::network;
use super::{Verdict, digits, is_one_of, is_valid, require};
use crate::schema::pattern::Pattern;
use crate::state::values::Version;

pub(super) const FORMATS: &[(&str, Rule)] = &[
    ("IPorCIDR", Passes(is_address_or_network, NOT_ADDRESS)),
    ("IPorCIDRorAlias", Passes(|text| is_alias(text) || is_address_or_network(text), NOT_ADDRESS)),
    ("pve-fw-addr-spec", Function(addresses)),
    ("pve-fw-sport-spec", Function(|list, _| ports(list, false))),
    ("pve-fw-dport-spec", Function(|list, _| ports(list, true))),
    ("pve-fw-protocol-spec", Passes(is_protocol, "unknown protocol '{}'")),
    (
        "pve-fw-icmp-type-spec",
        Passes(|name| name.is_empty() || is_any_icmp_type(name), "invalid icmp-type value '{}'"),
    ),
    ("pve-fw-conntrack-helper", Function(conntrack_helpers)),
];

const NOT_ADDRESS: &str = "value does not look like a valid IP address or CIDR network";

fn is_address_or_network(text: &str) -> bool {
    is_valid("ip", text) || network(text).is_some()
}

fn is_alias(text: &str) -> bool {
    static ALIAS: Pattern = Pattern::new(r"(dc/|guest/)?[A-Za-z][\w-]+");
    ALIAS.matches(text) == Ok(true)
}

fn is_protocol(text: &str) -> bool {
    text.is_empty() || PROTOCOLS.split_whitespace().any(|entry| entry.split('=').any(|name| name == text))
}

/// Whether ICMP has this type of message, in version 6 of IP or else in version 4.
pub(crate) fn is_icmp_type(name: &str, ipv6: bool) -> bool {
    is_one_of(if ipv6 { ICMPV6_TYPES } else { ICMP_TYPES }, name)
}

fn is_any_icmp_type(name: &str) -> bool {
    is_icmp_type(name, false) || is_icmp_type(name, true)
}

/// The items between commas. Perl drops empty ones at the end, which Proxmox notices.
fn items(list: &str) -> Result<Vec<&str>, String> {
    require(!list.ends_with(','), || "extraneous commas in list".into())?;
    Ok(list.split_terminator(',').collect())
}

/// An IP set, an alias, one range, or a list of addresses and networks of one family.
fn addresses(list: &str, _: Version) -> Verdict {
    if let Some(set) =
        list.strip_prefix('+').filter(|set| !set.is_empty() && !set.contains(char::is_whitespace))
    {
        return require(set.len() <= 64, || "ipset name too long".into());
    }
    if is_alias(list) {
        return require(list.len() <= 64, || "alias name too long".into());
    }
    let first_address = |item| first_address(item).ok_or_else(|| format!("invalid IP address: {item}"));
    let found = items(list)?.into_iter().map(first_address).collect::<Result<Vec<_>, _>>()?;
    require(found.iter().all(IpAddr::is_ipv4) || found.iter().all(IpAddr::is_ipv6), || {
        format!("detected mixed ipv4/ipv6 addresses in address list '{list}'")
    })?;
    require(found.len() == 1 || !list.contains('-'), || "you can't use a range in a list".into())
}

/// Of an address, a range, or a network, which must be written with its host bits clear.
fn first_address(item: &str) -> Option<IpAddr> {
    if let Some((address, prefix)) = network(item) {
        let bits = match address {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
            IpAddr::V6(address) => address.to_bits(),
        };
        return (u64::from(bits.trailing_zeros()) + prefix >= 128).then_some(address);
    }
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let (first, last): (IpAddr, IpAddr) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first.is_ipv4() == last.is_ipv4() && first <= last).then_some(first)
}

/// Ports, ranges such as `80:85`, and service names. A destination may be a type of ICMP message instead.
fn ports(list: &str, is_destination: bool) -> Verdict {
    let (mut numbers, mut has_icmp) = (0, false);
    for item in items(list)? {
        let Some(ends) = item.splitn(2, ':').map(digits).collect::<Option<Vec<_>>>() else {
            let is_icmp = is_destination && is_any_icmp_type(item);
            require(is_icmp || is_one_of(SERVICES, item), || format!("invalid port '{item}'"))?;
            has_icmp |= is_icmp;
            continue;
        };
        ends.iter().try_for_each(|port| require(*port <= 65_535, || format!("invalid port '{port}'")))?;
        if let [first, last] = ends[..] {
            require(first <= last, || {
                format!("backwards range '{item}' not allowed, did you mean '{last}:{first}'?")
            })?;
        }
        numbers += ends.len();
    }
    require(!has_icmp || numbers == 0, || "ICMP ports not allowed in port range".into())?;
    require(numbers <= 15, || "too many entries in port list (> 15 numbers)".into())
}

fn conntrack_helpers(list: &str, _: Version) -> Verdict {
    let known = "amanda ftp irc netbios-ns pptp sane sip snmp tftp";
    items(list)?
        .into_iter()
        .try_for_each(|name| require(is_one_of(known, name), || format!("unknown helper {name}")))
}
