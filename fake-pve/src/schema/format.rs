//! The named formats, such as `dns-name`. The schema only names them; their rules are Perl code.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::calendar::CalendarEvent;
use super::pattern::Pattern;
use super::property::Properties;

/// Checks `value` against a named format, and gives Proxmox's reason if it fails.
/// A format that is not known here accepts everything.
pub fn check_format(name: &str, value: &str) -> Result<(), String> {
    if let Some(item) = name.strip_suffix("-list") {
        let separator = |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '\0');
        return value.split(separator).filter(|v| !v.is_empty()).try_for_each(|v| check_format(item, v));
    }
    if let Some(inner) = name.strip_suffix("-opt") {
        return if value.is_empty() { Ok(()) } else { check_format(inner, value) };
    }
    if let Some((_, pattern, reason)) = BY_PATTERN.iter().find(|(format, ..)| *format == name) {
        return if pattern.matches(value)? { Ok(()) } else { Err(reason.replace("{}", value)) };
    }
    if let Some((_, keys)) = PROPERTY_STRINGS.iter().find(|(format, _)| *format == name) {
        return keys.check_string("", value);
    }
    let is = |format: &str| check_format(format, value).is_ok();
    let (valid, what) = match name {
        "ip" => (value.parse::<IpAddr>().is_ok(), "IP address"),
        "ipv4" => (value.parse::<Ipv4Addr>().is_ok(), "IPv4 address"),
        "ipv6" => (value.parse::<Ipv6Addr>().is_ok(), "IPv6 address"),
        "CIDR" => (is("CIDRv4") || is("CIDRv6"), "CIDR network"),
        "CIDRv4" => (is_network(value, "ipv4", 8..=32), "IPv4 CIDR network"),
        "CIDRv6" => (is_network(value, "ipv6", 8..=128), "IPv6 CIDR network"),
        "pve-ipv4-config" => {
            (matches!(value, "dhcp" | "manual") || is("CIDRv4"), "ipv4 network configuration")
        }
        "pve-ipv6-config" => {
            (matches!(value, "auto" | "dhcp" | "manual") || is("CIDRv6"), "ipv6 network configuration")
        }
        "address" | "pve-storage-server" => (is("ip") || is("dns-name"), "address"),
        "lxc-ip-with-ll-iface" => return check_format("ip", value.split('%').next().unwrap_or(value)),
        "pve-volume-id-or-qm-path" if matches!(value, "none" | "cdrom") => return Ok(()),
        "pve-volume-id-or-qm-path" | "pve-volume-id-or-absolute-path" => {
            return if value.starts_with('/') { Ok(()) } else { check_format("pve-volume-id", value) };
        }
        "storage-pair" if value == "1" => return Ok(()),
        "storage-pair" => return value.splitn(2, ':').try_for_each(|id| check_format("pve-storage-id", id)),
        "pve-calendar-event" => return value.parse::<CalendarEvent>().map(drop),
        "pve-fw-addr-spec" => return check_firewall_addresses(value),
        "pve-fw-dport-spec" | "pve-fw-sport-spec" => return check_firewall_ports(value),
        _ => return Ok(()),
    };
    if valid { Ok(()) } else { Err(format!("value does not look like a valid {what}")) }
}

/// A format's name, its pattern, and its refusal, in which `{}` stands for the value.
static BY_PATTERN: [(&str, Pattern, &str); 28] = [
    (
        "disk-size",
        Pattern::new(r"\d+(\.\d+)?([KMGT](iB)?)?"),
        "value does not look like a valid disk size: {}",
    ),
    (
        "dns-name",
        Pattern::new(r"(?i:([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)*[a-z0-9]([a-z0-9-]*[a-z0-9])?)"),
        "value does not look like a valid DNS name",
    ),
    (
        "email",
        Pattern::new(r"[\w+~-]+(\.[\w+~-]+)*@[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)*"),
        "value does not look like a valid email address",
    ),
    (
        "email-or-username",
        Pattern::new(r"[\w+~-]+(\.[\w+~-]+)*(@[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)*)?"),
        "value does not look like a valid email address or user name",
    ),
    (
        "mac-addr",
        Pattern::new(r"(?i:[a-f0-9][02468ace](:[a-f0-9]{2}){5})"),
        "value does not look like a valid unicast MAC address",
    ),
    ("pve-bridge-id", Pattern::new(r"[\w.-]+"), "invalid bridge ID '{}'"),
    ("pve-configid", Pattern::new(r"[A-Za-z][\w-]+"), "invalid configuration ID '{}'"),
    (
        "pve-fw-protocol-spec",
        Pattern::new(
            r"1?\d?\d|2[0-4]\d|25[0-5]|tcp|udp|udplite|icmp|icmpv6|ipv6-icmp|igmp|gre|esp|ah|sctp|dccp|vrrp|ospf|ipip|ipv6|l2tp|pim",
        ),
        "unknown protocol '{}'",
    ),
    ("pve-groupid", Pattern::new(r"[\w.-]+"), "group name '{}' contains invalid characters"),
    ("pve-ha-resource-id", Pattern::new(r"(vm|ct):\d+"), "value does not look like a valid ha resource id"),
    (
        "pve-ha-resource-or-vm-id",
        Pattern::new(r"((vm|ct):)?\d+"),
        "value does not look like a valid ha resource id",
    ),
    ("pve-iface", Pattern::new(r"[A-Za-z]\w{1,20}([:.]\d+)?"), "invalid network interface name '{}'"),
    (
        "pve-node",
        Pattern::new(r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"),
        "value does not look like a valid node name",
    ),
    (
        "pve-poolid",
        Pattern::new(r"[\w.-]+(/[\w.-]+){0,2}"),
        "pool name '{}' contains invalid characters or is nested too deeply",
    ),
    ("pve-realm", Pattern::new(r"[A-Za-z][\w.-]+"), "value does not look like a valid realm"),
    ("pve-replication-job-id", Pattern::new(r"\d+-\d+"), "invalid replication job id '{}'"),
    ("pve-roleid", Pattern::new(r"[\w.-]+"), "role name '{}' contains invalid characters"),
    (
        "pve-startup-order",
        Pattern::new(r"((order=)?\d+|(up|down)=\d+)(,((order=)?\d+|(up|down)=\d+))*"),
        "unable to parse startup options",
    ),
    (
        "pve-storage-content",
        Pattern::new("images|rootdir|vztmpl|iso|backup|snippets|import|none"),
        "invalid content type '{}'",
    ),
    (
        "pve-storage-id",
        Pattern::new(r"[A-Za-z][\w.-]*[A-Za-z0-9]"),
        "storage ID '{}' contains illegal characters",
    ),
    ("pve-storage-path", Pattern::new(r"/[\w/.@-]*"), "value does not look like a valid absolute path"),
    ("pve-tag", Pattern::new(r"\w[\w+.-]*"), "invalid characters in tag"),
    ("pve-task-status-type", Pattern::new("(?i:ok|error|warning|unknown)"), "invalid status '{}'"),
    (
        "pve-tokenid",
        Pattern::new(r"[^\s:/]+@[A-Za-z][\w.-]+![A-Za-z][\w.-]+"),
        "'{}' is not a valid token ID - not able to split into user and token parts",
    ),
    (
        "pve-userid",
        Pattern::new(r"[^\s:/]+@[A-Za-z][\w.-]+"),
        "value '{}' does not look like a valid user name",
    ),
    ("pve-vmid", Pattern::new(r"[1-9]\d{2,8}"), "value does not look like a valid VM ID"),
    ("pve-volume-id", Pattern::new(r"[A-Za-z][\w.-]*[A-Za-z0-9]:.+"), "unable to parse volume ID '{}'"),
    ("urlencoded", Pattern::new(r"[\w%.!~*'()-]*"), "invalid urlencoded string: {}"),
];

/// Named formats that are property strings.
static PROPERTY_STRINGS: LazyLock<[(&str, Properties); 3]> = LazyLock::new(|| {
    let keys = |keys: Value| serde_json::from_value(keys).expect("these are valid properties");
    let count = json!({ "type": "integer", "minimum": 0, "optional": 1 });
    let formatted = |format: &str| json!({ "format": format, "optional": 1 });
    [
        (
            "prune-backups",
            keys(json!({
                "keep-all": { "type": "boolean", "optional": 1 },
                "keep-last": count, "keep-hourly": count, "keep-daily": count,
                "keep-weekly": count, "keep-monthly": count, "keep-yearly": count,
            })),
        ),
        (
            "pve-qm-boot",
            keys(json!({
                "legacy": { "pattern": "[acdn]{1,4}", "default_key": 1, "optional": 1 },
                "order": { "pattern": r"((ide|sata|scsi|virtio|net|hostpci|usb)\d+;?)+", "optional": 1 },
            })),
        ),
        (
            "pve-qm-ipconfig",
            keys(json!({
                "ip": formatted("pve-ipv4-config"),
                "ip6": formatted("pve-ipv6-config"),
                "gw": { "format": "ipv4", "requires": "ip", "optional": 1 },
                "gw6": { "format": "ipv6", "requires": "ip6", "optional": 1 },
            })),
        ),
    ]
});

fn is_network(value: &str, family: &str, prefixes: std::ops::RangeInclusive<u8>) -> bool {
    value.split_once('/').is_some_and(|(address, prefix)| {
        check_format(family, address).is_ok() && prefix.parse().is_ok_and(|prefix| prefixes.contains(&prefix))
    })
}

/// An IP set, an alias, one range, or a list of addresses and networks.
fn check_firewall_addresses(value: &str) -> Result<(), String> {
    static NAME: Pattern = Pattern::new(r"\+?((dc|guest|sdn)/)?[A-Za-z][\w-]+");
    let is_address = |text: &str| text.parse::<IpAddr>().is_ok();
    let is_range = value.split_once('-').is_some_and(|(first, last)| is_address(first) && is_address(last));
    let is_list = value.split(',').all(|item| {
        is_address(item) || is_network(item, "ipv4", 0..=32) || is_network(item, "ipv6", 0..=128)
    });
    if is_range || is_list || NAME.matches(value)? {
        Ok(())
    } else {
        Err(format!("invalid IP address: {value}"))
    }
}

/// A list of ports, ranges such as `80:85`, and service names.
fn check_firewall_ports(value: &str) -> Result<(), String> {
    static SERVICE: Pattern = Pattern::new("[a-z][a-z0-9-]*");
    for item in value.split(',') {
        let (first, last) = item.split_once(':').unwrap_or((item, item));
        match (first.parse::<u16>(), last.parse::<u16>()) {
            (Ok(first), Ok(last)) if first <= last => {}
            (Ok(_), Ok(_)) => return Err(format!("backwards range '{item}' not allowed")),
            _ if SERVICE.matches(item)? => {}
            _ => return Err(format!("invalid port '{item}'")),
        }
    }
    Ok(())
}
