//! Firewall rules and options, which work alike for the cluster, a node and a guest.

use serde_json::Value;

use super::param::{DIGEST, Param, choice, flag, formatted, group, int, text};
use super::section::{check_digest, chosen, digest, edit, typed};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::services::Firewall;
use crate::state::values::Props;

const LOG_LEVELS: &str = "emerg alert crit err warning notice info debug nolog";
const POLICIES: &str = "ACCEPT REJECT DROP";
const TYPE: Param = choice("type", "in out forward group");
const ACTION: Param = text("action").pattern(r"[A-Za-z][A-Za-z0-9\-_]+").max_len(20);
const POS: Param = int("pos").min(0);
const EDITING: Param = group(&[formatted("delete", "pve-configid-list"), DIGEST]);
const RULE: &[Param] = &[
    TYPE,
    ACTION,
    int("enable").min(0),
    text("comment"),
    text("macro").max_len(128),
    formatted("iface", "pve-iface"),
    formatted("source", "pve-fw-addr-spec"),
    formatted("dest", "pve-fw-addr-spec"),
    formatted("proto", "pve-fw-protocol-spec"),
    formatted("sport", "pve-fw-sport-spec"),
    formatted("dport", "pve-fw-dport-spec"),
    text("icmp-type"),
    choice("log", LOG_LEVELS),
];
const CLUSTER_OPTIONS: &[Param] =
    &[int("enable").min(0), flag("ebtables"), choice("policy_in", POLICIES), choice("policy_out", POLICIES)];
const NODE_OPTIONS: &[Param] = &[
    flag("enable"),
    flag("ndp"),
    flag("nftables"),
    flag("nosmurfs"),
    flag("tcpflags"),
    choice("log_level_in", LOG_LEVELS),
    choice("log_level_out", LOG_LEVELS),
];
const GUEST_OPTIONS: &[Param] = &[
    flag("enable"),
    flag("dhcp"),
    flag("ipfilter"),
    flag("macfilter"),
    flag("ndp"),
    flag("radv"),
    choice("log_level_in", LOG_LEVELS),
    choice("log_level_out", LOG_LEVELS),
    choice("policy_in", POLICIES),
    choice("policy_out", POLICIES),
];

/// The routes of one level: its path, where its privileges are checked, those to read and to write, and its options.
macro_rules! level {
    ($base:literal, $acl:literal, $read:literal, $write:literal, $options:ident) => {
        &[
            Route::get(concat!($base, "/rules"), list_rules).needs($acl, $read),
            Route::get(concat!($base, "/rules/{pos}"), read_rule).needs($acl, $read).params(&[POS]),
            Route::post(concat!($base, "/rules"), create_rule).needs($acl, $write).params(&[
                group(RULE),
                TYPE.required(),
                ACTION.required(),
                POS,
                DIGEST,
            ]),
            Route::put(concat!($base, "/rules/{pos}"), update_rule).needs($acl, $write).params(&[
                group(RULE),
                POS,
                int("moveto").min(0),
                EDITING,
            ]),
            Route::delete(concat!($base, "/rules/{pos}"), delete_rule)
                .needs($acl, $write)
                .params(&[POS, DIGEST]),
            Route::get(concat!($base, "/options"), read_options).needs($acl, $read),
            Route::put(concat!($base, "/options"), |state, call| update_options(state, call, $options))
                .needs($acl, $write)
                .params(&[group($options), EDITING]),
        ]
    };
}

pub const CLUSTER_ROUTES: &[Route] =
    level!("/cluster/firewall", "/", "Sys.Audit", "Sys.Modify", CLUSTER_OPTIONS);
pub const NODE_ROUTES: &[Route] =
    level!("/nodes/{node}/firewall", "/nodes/{node}", "Sys.Audit", "Sys.Modify", NODE_OPTIONS);
pub const VM_ROUTES: &[Route] = level!(
    "/nodes/{node}/qemu/{vmid}/firewall",
    "/vms/{vmid}",
    "VM.Audit",
    "VM.Config.Network",
    GUEST_OPTIONS
);
pub const CONTAINER_ROUTES: &[Route] = level!(
    "/nodes/{node}/lxc/{vmid}/firewall",
    "/vms/{vmid}",
    "VM.Audit",
    "VM.Config.Network",
    GUEST_OPTIONS
);

fn list_rules(state: &mut State, call: &Call) -> ApiResult {
    let rules = &firewall(state, call)?.rules;
    Ok(rules.iter().enumerate().map(|(pos, rule)| rule_row(rules, pos, rule)).collect())
}

fn read_rule(state: &mut State, call: &Call) -> ApiResult {
    let rules = &firewall(state, call)?.rules;
    let pos = position(rules, call)?;
    Ok(rule_row(rules, pos, &rules[pos]))
}

/// The rule lands first whatever `pos` says, and is off unless enabled.
fn create_rule(state: &mut State, call: &Call) -> ApiResult {
    let mut rule = chosen(call, RULE);
    rule.retain(|_, value| !matches!(value.as_str(), "" | "-"));
    rule.entry("enable".into()).or_insert_with(|| "0".into());
    verify(&mut rule, call)?;
    state.check_quorum()?;
    firewall(state, call)?.rules.insert(0, rule);
    Ok(Value::Null)
}

fn update_rule(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let rules = &mut firewall(state, call)?.rules;
    check_digest(call, rules)?;
    let pos = position(rules, call)?;
    match call.number::<usize>("moveto").filter(|&before| before != pos) {
        // `moveto` counts in the list as it was, and makes Proxmox ignore every other field.
        Some(before) => {
            let rule = rules.remove(pos);
            rules.insert((before - usize::from(before > pos)).min(rules.len()), rule);
        }
        None => {
            let mut rule = rules[pos].clone();
            edit(&mut rule, call, RULE)?;
            verify(&mut rule, call)?;
            rules[pos] = rule;
        }
    }
    Ok(Value::Null)
}

fn delete_rule(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let rules = &mut firewall(state, call)?.rules;
    check_digest(call, rules)?;
    rules.remove(position(rules, call)?);
    Ok(Value::Null)
}

/// Options left at their default are absent.
fn read_options(state: &mut State, call: &Call) -> ApiResult {
    let options = &firewall(state, call)?.options;
    Ok(joined(typed(options, &[]), row! { "digest": digest(options) }))
}

fn update_options(state: &mut State, call: &Call, known: &[Param]) -> ApiResult {
    state.check_quorum()?;
    let options = &mut firewall(state, call)?.options;
    check_digest(call, options)?;
    edit(options, call, known)?;
    Ok(Value::Null)
}

/// The one that the request's path names.
fn firewall<'a>(state: &'a mut State, call: &Call) -> ApiResult<&'a mut Firewall> {
    if call.contains_key("vmid") {
        Ok(&mut state.guest_mut(&call.guest())?.firewall)
    } else if call.contains_key("node") {
        Ok(&mut state.node_mut(call.node())?.firewall)
    } else {
        Ok(&mut state.firewall)
    }
}

fn position(rules: &[Props], call: &Call) -> ApiResult<usize> {
    let pos = call.number("pos").filter(|&pos| pos < rules.len());
    pos.ok_or_else(|| ApiError::failed(format!("no rule at position {}", call.given("pos"))))
}

fn rule_row(rules: &[Props], pos: usize, rule: &Props) -> Value {
    joined(typed(rule, RULE), row! { "pos": pos, "digest": digest(&rules) })
}

const MACROS: &str = "Amanda Auth BGP BitTorrent BitTorrent32 CVS Ceph Citrix DAAP DCC DHCPfwd DHCPv6 DNS Distcc FTP \
    Finger GNUnet GRE Git HKP HTTP HTTPS ICPV2 ICQ IMAP IMAPS IPIP IPsec IPsecah IPsecnat IRC Jetdirect L2TP LDAP \
    LDAPS MDNS MSNP MSSQL Mail Munin MySQL NNTP NNTPS NTP NeighborDiscovery OSPF OpenVPN PCA PMG POP3 POP3S PPtP \
    Ping PostgreSQL Printer RDP RIP RNDC Razor Rdate Rsync SANE SMB SMBswat SMTP SMTPS SNMP SPAMD SPICEproxy SSH \
    SVN SixXS Squid Submission Syslog TFTP Telnet Telnets Time Trcrt VNC VNCL Web Webcache Webmin Whois";

/// The checks that span a rule's fields. A macro also gets its proper spelling.
fn verify(rule: &mut Props, call: &Call) -> ApiResult<()> {
    let refuse = |name: &str, problem: String| Err(ApiError::parameter(name, problem));
    let (kind, action) = (rule.text("type").unwrap_or_default(), rule.text("action").unwrap_or_default());
    if kind == "forward" && call.contains_key("vmid") {
        return refuse(
            "type",
            format!("invalid rule type 'forward' for rule_env '{}'", call.kind().pick("vm", "ct")),
        );
    }
    if kind != "group" && !POLICIES.split(' ').any(|policy| policy == action) {
        return refuse("action", format!("unknown action '{action}'"));
    }
    for ports in ["dport", "sport"].into_iter().filter(|key| rule.contains_key(*key)) {
        match rule.text("proto") {
            None => return refuse("proto", format!("missing property - '{ports}' requires this property")),
            Some("tcp" | "udp" | "udplite" | "dccp" | "sctp" | "6" | "17" | "33" | "132" | "136") => {}
            Some(icmp) if icmp.contains("icmp") && ports == "dport" => {}
            Some(other) => return refuse(ports, format!("protocol '{other}' does not support ports")),
        }
    }
    // The emulated cluster defines no IP sets or aliases.
    for (end, address) in ["source", "dest"].into_iter().filter_map(|key| Some((key, rule.text(key)?))) {
        if let Some(set) = address.strip_prefix('+') {
            return refuse(end, format!("no such ipset '{set}'"));
        }
        if !address.contains(['.', ':']) {
            return refuse(end, format!("no such alias '{address}'"));
        }
    }
    if let Some(name) = rule.text("macro") {
        match MACROS.split_whitespace().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => rule.set("macro", known),
            None => return refuse("macro", format!("unknown macro '{name}'")),
        }
    }
    Ok(())
}
