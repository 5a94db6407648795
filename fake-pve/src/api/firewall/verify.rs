//! The checks that span a rule's fields, and what its addresses refer to.

use super::aliases::find_alias;
use super::parse_network;
use crate::api::Call;
use crate::error::{ApiError, ApiResult};
use crate::schema::format::firewall::is_icmp_type;
use crate::state::State;
use crate::state::services::Firewall;
use crate::state::values::{Props, key_index};

pub(super) const MACROS: &str = "Amanda Auth BGP BitTorrent BitTorrent32 CVS Ceph Citrix DAAP DCC DHCPfwd DHCPv6 DNS Distcc FTP \
    Finger GNUnet GRE Git HKP HTTP HTTPS ICPV2 ICQ IMAP IMAPS IPIP IPsec IPsecah IPsecnat IRC Jetdirect L2TP LDAP \
    LDAPS MDNS MSNP MSSQL Mail Munin MySQL NNTP NNTPS NTP NeighborDiscovery OSPF OpenVPN PCA PMG POP3 POP3S PPtP \
    Ping PostgreSQL Printer RDP RIP RNDC Razor Rdate Rsync SANE SMB SMBswat SMTP SMTPS SNMP SPAMD SPICEproxy SSH \
    SVN SixXS Squid Submission Syslog TFTP Telnet Telnets Time Trcrt VNC VNCL Web Webcache Webmin Whois";

/// A macro also gets its proper spelling. `own` is the firewall that holds the rule.
pub(super) fn verify(rule: &mut Props, state: &State, own: &Firewall, call: &Call) -> ApiResult<()> {
    check_place(rule, call)?;
    if let Some(name) = rule.text("macro") {
        match MACROS.split_whitespace().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => rule.set("macro", known),
            None => return refuse("macro", format!("unknown macro '{name}'")),
        }
    }
    for ports in ["dport", "sport"].into_iter().filter(|key| rule.contains_key(*key)) {
        match rule.text("proto") {
            None => return refuse("proto", format!("missing property - '{ports}' requires this property")),
            Some("tcp" | "udp" | "udplite" | "dccp" | "sctp" | "6" | "17" | "33" | "132" | "136") => {}
            Some(icmp) if icmp.contains("icmp") && ports == "dport" => {}
            Some(other) => return refuse(ports, format!("protocol '{other}' does not support ports")),
        }
    }
    if let Some(kind) = rule.text("icmp-type") {
        let Some(proto) = rule.text("proto").filter(|proto| proto.contains("icmp")) else {
            return refuse("proto", "missing property - 'icmp-type' requires this property".into());
        };
        if !is_icmp_type(kind, proto != "icmp") {
            return refuse("icmp-type", format!("invalid icmp-type '{kind}' for proto '{proto}'"));
        }
    }
    if let Some((end, problem)) = missing_references(rule, state, own).next() {
        return refuse(end, problem);
    }
    let versions: Vec<_> = ip_versions(rule, state, own).collect();
    match versions.iter().find(|(_, version)| *version != versions[0].1) {
        Some((key, _)) => refuse(key, "detected mixed ipv4/ipv6 addresses in rule".into()),
        None => Ok(()),
    }
}

/// Each address that names an IP set or an alias that does not exist, with the error for it.
pub(super) fn missing_references<'a>(
    rule: &'a Props,
    state: &'a State,
    own: &'a Firewall,
) -> impl Iterator<Item = (&'static str, String)> + 'a {
    addresses(rule).filter_map(move |(end, address)| match address.strip_prefix('+').map(unscoped) {
        Some(name) => (!has_ipset(state, own, name)).then(|| (end, format!("no such ipset '{name}'"))),
        None => (is_alias(address) && resolve_alias(state, own, address).is_none())
            .then(|| (end, format!("no such alias '{address}'"))),
    })
}

/// Each field that ties the rule to IPv4 or IPv6, with 4 or 6.
pub(super) fn ip_versions<'a>(
    rule: &'a Props,
    state: &'a State,
    own: &'a Firewall,
) -> impl Iterator<Item = (&'static str, u8)> + 'a {
    let of_protocol = match rule.text("proto") {
        Some("icmp") => Some(("proto", 4)),
        Some("icmpv6" | "ipv6-icmp") => Some(("proto", 6)),
        _ => None,
    };
    let of_addresses = addresses(rule).filter_map(move |(end, address)| {
        let address = resolve_alias(state, own, address).unwrap_or(address);
        Some((end, ip_version(address.split([',', '-']).next()?)?))
    });
    of_protocol.into_iter().chain(of_addresses)
}

pub(super) fn ip_version(address: &str) -> Option<u8> {
    parse_network(address).map(|network| if network.addr().is_ipv4() { 4 } else { 6 })
}

pub(super) fn is_alias(address: &str) -> bool {
    !address.contains(['.', ':'])
}

/// The network of an alias such as `gateway` or `dc/gateway`.
pub(super) fn resolve_alias<'a>(state: &'a State, own: &'a Firewall, name: &str) -> Option<&'a str> {
    [own, &state.firewall]
        .into_iter()
        .find_map(|firewall| find_alias(firewall, unscoped(name))?.1.text("cidr"))
}

/// SDN keeps four sets for each VNet.
fn has_ipset(state: &State, own: &Firewall, name: &str) -> bool {
    let of_vnet = ["-all", "-gateway", "-no-gateway", "-dhcp"]
        .into_iter()
        .any(|suffix| name.strip_suffix(suffix).is_some_and(|vnet| state.sdn.vnets.contains_key(vnet)));
    of_vnet || own.ipsets.contains_key(name) || state.firewall.ipsets.contains_key(name)
}

/// Whether the rule's type, action and interface are allowed where it is.
fn check_place(rule: &Props, call: &Call) -> ApiResult<()> {
    let (place, types) = match ["vmid", "group", "vnet"].into_iter().find(|key| call.contains_key(*key)) {
        Some("vmid") => (call.kind().pick("vm", "ct"), "in out group"),
        Some("group") => ("group", "in out forward"),
        Some(_) => ("vnet", "forward group"),
        None => ("cluster", "in out forward group"),
    };
    let (kind, action) = (rule.text("type").unwrap_or_default(), rule.text("action").unwrap_or_default());
    if types.split(' ').all(|allowed| allowed != kind) {
        return refuse("type", format!("invalid rule type '{kind}' for rule_env '{place}'"));
    }
    if (kind, action) == ("forward", "REJECT") {
        return refuse("action", "cannot define REJECT rules on forward chain".into());
    }
    if kind != "group" && !matches!(action, "ACCEPT" | "DROP" | "REJECT") {
        return refuse("action", format!("unknown action '{action}'"));
    }
    match (rule.text("iface"), place) {
        (Some(_), "group" | "vnet") => refuse("type", "parameter -i not allowed for this rule type".into()),
        (Some(iface), "vm" | "ct") if key_index(iface, "net").is_none() => {
            refuse("iface", r"value does not match the regex pattern 'net\d+'".into())
        }
        _ => Ok(()),
    }
}

fn addresses(rule: &Props) -> impl Iterator<Item = (&'static str, &str)> {
    ["source", "dest"].into_iter().filter_map(|key| Some((key, rule.text(key)?)))
}

fn unscoped(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

fn refuse(name: &str, problem: String) -> ApiResult<()> {
    Err(ApiError::parameter(name, problem))
}
