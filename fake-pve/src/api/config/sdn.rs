//! The config files of software-defined networking.

use serde_json::Value;

use super::sdn_checks::{self, require_on_vnet};
use super::sdn_pending::{LOCK_TOKEN, serve_locked, serve_staged};
use crate::api::param::{Param, array, choice, flag, formatted, group, int, node, text};
use crate::api::section::{Errors, Needs, Operation, Section, SectionType};
use crate::api::{Call, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::values::Version::V9;
use crate::state::values::{Entries, Props};
use crate::state::{Cluster, State};

/// Changes to these wait until they are applied.
pub(crate) const STAGED: &[Section] = &[ZONES, VNETS, SUBNETS, CONTROLLERS];
pub(crate) const IMMEDIATE: &[Section] = &[IPAMS, DNS_SERVERS];

pub(crate) const MAY_SEE: &str = "SDN.Audit|SDN.Allocate";
const NODES: Param = formatted("nodes", "pve-node-list");
const PEERS: Param = formatted("peers", "ip-list");
const FABRIC: Param = formatted("fabric", "pve-sdn-fabric-id").only(V9);
const FINGERPRINT: Param = text("fingerprint").pattern("([A-Fa-f0-9]{2}:){31}[A-Fa-f0-9]{2}");

macro_rules! errors {
    ($noun:literal) => {
        Errors {
            context: Some([
                concat!("create sdn ", $noun, " object failed"),
                concat!("update sdn ", $noun, " object failed"),
                concat!("delete sdn ", $noun, " object failed"),
            ]),
            exists: |id| ApiError::failed(format!("sdn {} object ID '{id}' already defined", $noun)),
            missing: |id| match $noun {
                "vnet" | "subnet" => ApiError::failed(format!("sdn {} '{id}' does not exist", $noun)),
                _ => ApiError::failed(format!("sdn '{id}' does not exist")),
            },
            deleting_missing_fails: true,
        }
    };
}

const VIEWS: &[Param] = &[flag("pending"), flag("running")];

const fn staged(path: &'static str, id: Param, entries: fn(&mut Cluster) -> &mut Entries) -> Section {
    Section {
        on_read: VIEWS,
        on_write: &[LOCK_TOKEN],
        serve: serve_staged,
        ..Section::new(path, id, entries)
    }
}

/// Any token gets the list, which holds the entries that it may see.
const fn needs(list: &'static str, entry: &'static str) -> Needs {
    Needs {
        list: None,
        listed: Some((entry, MAY_SEE)),
        read: Some((entry, "SDN.Allocate")),
        ..Needs::on(list, MAY_SEE, "SDN.Allocate")
    }
}

const ZONE_TYPE: Param = choice("type", "evpn faucet qinq simple vlan vxlan");
const ANY_ZONE: &str = "nodes dns reversedns dnszone ipam";
const EVPN: &str = "mtu mac exitnodes exitnodes-local-routing exitnodes-primary advertise-subnets rt-import \
    disable-arp-nd-suppression bridge-disable-mac-learning vxlan-port secondary-controllers";
const ZONES: Section = Section {
    types: &[
        SectionType::new("simple", "", &[ANY_ZONE, "mtu dhcp"]),
        SectionType::new("vlan", "bridge", &[ANY_ZONE, "mtu bridge-disable-mac-learning"]),
        SectionType::new("qinq", "bridge tag", &[ANY_ZONE, "mtu bridge-disable-mac-learning vlan-protocol"]),
        SectionType::new("vxlan", "", &[ANY_ZONE, "mtu peers vxlan-port fabric"]),
        SectionType::new("evpn", "controller vrf-vxlan", &[ANY_ZONE, EVPN]),
        SectionType::new("faucet", "controller dp-id", &[ANY_ZONE]),
    ],
    options: &[
        NODES,
        PEERS,
        FABRIC,
        text("bridge"),
        text("controller"),
        array("secondary-controllers").only(V9),
        choice("dhcp", "dnsmasq"),
        text("dns"),
        text("reversedns"),
        formatted("dnszone", "dns-name"),
        text("ipam"),
        int("dp-id"),
        int("mtu"),
        int("tag").min(0),
        formatted("mac", "mac-addr"),
        formatted("exitnodes", "pve-node-list"),
        node("exitnodes-primary"),
        formatted("rt-import", "pve-sdn-bgp-rt-list"),
        choice("vlan-protocol", "802.1q 802.1ad"),
        int("vrf-vxlan").range(1, 16_777_215),
        int("vxlan-port").range(1, 65536),
        flag("advertise-subnets"),
        flag("bridge-disable-mac-learning"),
        flag("disable-arp-nd-suppression"),
        flag("exitnodes-local-routing"),
    ],
    on_create: &[ZONE_TYPE.required()],
    on_list: &[ZONE_TYPE],
    needs: Needs {
        update: Some(("/sdn/zones/{zone}", "SDN.Allocate")),
        delete: Some(("/sdn/zones/{zone}", "SDN.Allocate")),
        ..needs("/sdn/zones", "/sdn/zones/{zone}")
    },
    errors: errors!("zone"),
    check: sdn_checks::zone,
    check_unused: sdn_checks::zone_unused,
    ..staged("/cluster/sdn/zones", formatted("zone", "pve-sdn-zone-id"), |cluster| &mut cluster.sdn.zones)
};

const VNETS: Section = Section {
    types: &[SectionType::new("vnet", "zone", &["alias tag vlanaware isolate-ports"])],
    options: &[
        text("zone"),
        text("alias").pattern(r"[()-_.\w\s]*").max_len(256),
        int("tag").range(1, 16_777_215),
        flag("vlanaware"),
        flag("isolate-ports"),
    ],
    on_create: &[text("zone").required(), choice("type", "vnet")],
    needs: Needs {
        listed: Some(("/sdn/zones/{zone}/{vnet}", MAY_SEE)),
        create: Some(("/sdn/zones/{zone}", "SDN.Allocate")),
        ..Needs::NOTHING
    },
    errors: errors!("vnet"),
    check: sdn_checks::vnet,
    check_unused: sdn_checks::vnet_unused,
    serve: |section, operation, state, call| {
        if !matches!(operation, Operation::List | Operation::Create) {
            require_on_vnet(state, call)?;
        }
        serve_staged(section, operation, state, call)
    },
    ..staged("/cluster/sdn/vnets", formatted("vnet", "pve-sdn-vnet-id"), |cluster| &mut cluster.sdn.vnets)
};

const SUBNETS: Section = Section {
    types: &[SectionType::new("subnet", "vnet", &["gateway snat dnszoneprefix dhcp-range dhcp-dns-server"])],
    options: &[
        formatted("gateway", "ip"),
        flag("snat"),
        formatted("dnszoneprefix", "dns-name"),
        array("dhcp-range").items(&formatted("dhcp-range", "pve-sdn-dhcp-range")),
        formatted("dhcp-dns-server", "ip"),
    ],
    on_create: &[text("vnet").required(), choice("type", "subnet").required()],
    errors: errors!("subnet"),
    check: sdn_checks::subnet,
    present: present_subnet,
    serve: serve_subnet,
    ..staged("/cluster/sdn/vnets/{vnet}/subnets", formatted("subnet", "pve-sdn-subnet-id"), |cluster| {
        &mut cluster.sdn.subnets
    })
};

/// A subnet is created by its network, and from then on goes by an id.
fn serve_subnet(section: &Section, operation: Operation, state: &mut State, call: &Call) -> ApiResult {
    let zone = require_on_vnet(state, call)?;
    if operation != Operation::Create {
        return serve_staged(section, operation, state, call);
    }
    let network = call.given("subnet");
    if network.parse::<ipnet::IpNet>().is_err() {
        let problem = "invalid format - value does not look like a valid CIDR network\n";
        return Err(ApiError::parameter("subnet", problem));
    }
    serve_staged(
        section,
        operation,
        state,
        &call.with("subnet", &format!("{zone}-{}", network.replace('/', "-"))),
    )
}

fn present_subnet(_: &State, _: &Call, _: Operation, row: Value) -> Value {
    let id = row["subnet"].as_str().unwrap_or_default();
    let Some((zone, network)) = sdn_checks::parse_subnet_id(id) else { return row };
    let ranges = row["dhcp-range"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let derived = row! {
        "id": id, "zone": zone, "cidr": network.to_string(), "network": network.addr().to_string(),
        "mask": network.prefix_len().to_string(),
        "dhcp-range": ranges.map(|range| Props::parse(range, "")).collect::<Vec<_>>(),
    };
    joined(row, derived)
}

const CONTROLLER_TYPE: Param = choice("type", "bgp evpn faucet isis");
const CONTROLLERS: Section = Section {
    types: &[
        SectionType::new(
            "bgp",
            "node asn peers",
            &["bgp-multipath-as-path-relax ebgp ebgp-multihop loopback route-map-in route-map-out"],
        ),
        SectionType::new(
            "evpn",
            "asn",
            &["peers fabric nodes bgp-mode peer-group-name route-map-in route-map-out"],
        ),
        SectionType::new("faucet", "", &[]),
        SectionType::new("isis", "node isis-domain isis-net isis-ifaces", &["loopback"]),
    ],
    options: &[
        PEERS,
        FABRIC,
        node("node"),
        int("asn").range(0, 4_294_967_295),
        flag("bgp-multipath-as-path-relax"),
        flag("ebgp"),
        int("ebgp-multihop"),
        text("loopback"),
        text("isis-domain"),
        formatted("isis-net", "pve-sdn-isis-net"),
        formatted("isis-ifaces", "pve-iface-list"),
        group(&[
            NODES,
            choice("bgp-mode", "auto external internal"),
            formatted("peer-group-name", "pve-configid"),
            formatted("route-map-in", "pve-sdn-route-map-id"),
            formatted("route-map-out", "pve-sdn-route-map-id"),
        ])
        .only(V9),
    ],
    on_create: &[CONTROLLER_TYPE.required()],
    on_list: &[CONTROLLER_TYPE],
    needs: needs("/sdn/controllers", "/sdn/controllers/{controller}"),
    errors: errors!("controller"),
    check_unused: sdn_checks::controller_unused,
    ..staged("/cluster/sdn/controllers", formatted("controller", "pve-sdn-controller-id"), |cluster| {
        &mut cluster.sdn.controllers
    })
};

const IPAM_TYPE: Param = choice("type", "netbox phpipam pve");
const IPAMS: Section = Section {
    built_in: &[("pve", "type=pve")],
    types: &[
        SectionType::new("pve", "", &[]),
        SectionType::new("netbox", "url token", &["fingerprint"]),
        SectionType::new("phpipam", "url token section", &["fingerprint"]),
    ],
    options: &[text("url"), text("token"), int("section"), FINGERPRINT],
    on_create: &[IPAM_TYPE.required()],
    on_list: &[IPAM_TYPE],
    on_write: &[LOCK_TOKEN],
    needs: needs("/sdn/ipams", "/sdn/ipams/{ipam}"),
    errors: errors!("ipam"),
    serve: serve_locked,
    ..Section::new("/cluster/sdn/ipams", formatted("ipam", "pve-sdn-ipam-id"), |cluster| {
        &mut cluster.sdn.ipams
    })
};

const DNS_TYPE: Param = choice("type", "powerdns");
const DNS_SERVERS: Section = Section {
    types: &[SectionType::new("powerdns", "url key", &["ttl reversemaskv6 fingerprint"])],
    options: &[text("url"), text("key"), int("ttl"), int("reversemaskv6"), FINGERPRINT],
    on_create: &[DNS_TYPE.required(), text("url").required(), text("key").required(), int("reversev6mask")],
    on_list: &[DNS_TYPE],
    on_write: &[LOCK_TOKEN],
    needs: needs("/sdn/dns", "/sdn/dns/{dns}"),
    errors: errors!("dns"),
    serve: serve_locked,
    ..Section::new("/cluster/sdn/dns", formatted("dns", "pve-sdn-dns-id"), |cluster| &mut cluster.sdn.dns)
};
