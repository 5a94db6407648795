//! A node's network interfaces. A change is staged, and takes effect when the network is reloaded.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::Value;

use super::NODE;
use crate::api::config::sdn_pending::spans;
use crate::api::param::{Param, choice, flag, formatted, group, int, text};
use crate::api::section::{DELETE, chosen, typed};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::network::is_bridge;
use crate::state::values::Version::{V8, V9};
use crate::state::values::{Entries, Props, split_list};

macro_rules! kinds {
    ($more:literal) => {
        choice(
            "type",
            concat!("bridge bond eth alias vlan OVSBridge OVSBond OVSPort OVSIntPort vnet ", $more),
        )
    };
}

const IFACE: Param = formatted("iface", "pve-iface").max_len(20).required();
const SETTINGS: &[Param] = &[
    kinds!("unknown").required().only(V8),
    kinds!("unknown fabric").required().only(V9),
    flag("autostart"),
    text("comments"),
    text("comments6"),
    int("mtu").range(1280, 65520),
    formatted("cidr", "CIDRv4"),
    formatted("address", "ipv4").requires("netmask"),
    formatted("netmask", "ipv4mask").requires("address"),
    formatted("gateway", "ipv4"),
    formatted("cidr6", "CIDRv6"),
    formatted("address6", "ipv6").requires("netmask6"),
    int("netmask6").range(0, 128).requires("address6"),
    formatted("gateway6", "ipv6"),
    formatted("bridge_ports", "pve-iface-list"),
    formatted("bridge_vids", "pve-vlan-id-or-range-list"),
    flag("bridge_vlan_aware"),
    formatted("slaves", "pve-iface-list"),
    formatted("bond-primary", "pve-iface"),
    choice(
        "bond_mode",
        "balance-rr active-backup balance-xor broadcast 802.3ad balance-tlb balance-alb balance-slb \
         lacp-balance-slb lacp-balance-tcp",
    ),
    choice("bond_xmit_hash_policy", "layer2 layer2+3 layer3+4"),
    int("vlan-id").range(1, 4094),
    formatted("vlan-raw-device", "pve-iface"),
    formatted("ovs_bonds", "pve-iface-list"),
    formatted("ovs_bridge", "pve-iface"),
    text("ovs_options").max_len(1024),
    formatted("ovs_ports", "pve-iface-list"),
    int("ovs_tag").range(1, 4094),
];
const PORT_LISTS: [&str; 4] = ["bridge_ports", "ovs_ports", "slaves", "ovs_bonds"];

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/network", list).params(&[
        kinds!("any_bridge any_local_bridge").only(V8),
        kinds!("any_bridge any_local_bridge fabric include_sdn").only(V9),
    ]),
    Route::post("/nodes/{node}/network", create).needs(NODE, "Sys.Modify").params(&[IFACE, group(SETTINGS)]),
    Route::put("/nodes/{node}/network", reload)
        .needs(NODE, "Sys.Modify")
        .params(&[flag("regenerate-frr").only(V9)]),
    Route::delete("/nodes/{node}/network", revert).needs(NODE, "Sys.Modify"),
    Route::get("/nodes/{node}/network/{iface}", read).needs(NODE, "Sys.Audit").params(&[IFACE]),
    Route::put("/nodes/{node}/network/{iface}", update).needs(NODE, "Sys.Modify").params(&[
        IFACE,
        group(SETTINGS),
        DELETE,
    ]),
    Route::delete("/nodes/{node}/network/{iface}", delete).needs(NODE, "Sys.Modify").params(&[IFACE]),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let (node, wanted) = (state.node(call.node())?, call.text("type"));
    let (running, next) = (node.running_interfaces(), node.next_interfaces());
    call.changes.replace((running != next).then(|| diff(&running, &next)));
    let running = node.active_interfaces();
    let may_use =
        |path: &str| state.require(&call.who, &format!("/sdn/zones/{path}"), "SDN.Audit|SDN.Use").is_ok();
    let listed = next.iter().filter(|(name, interface)| {
        let fits = match wanted {
            None | Some("include_sdn") => true,
            Some("any_bridge" | "any_local_bridge") => is_bridge(interface),
            Some(kind) => interface.text("type") == Some(kind),
        };
        fits && (!is_bridge(interface) || may_use(&format!("localnetwork/{name}")))
    });
    let mut rows: Vec<_> = listed
        .map(|(name, interface)| {
            joined(interface_row(name, interface, &running, &next), row! { "iface": name })
        })
        .collect();
    if matches!(wanted, Some("any_bridge" | "include_sdn" | "vnet")) {
        for (name, vnet) in state.sdn.running_vnets() {
            let zone = vnet.text("zone").unwrap_or_default();
            let is_here = state.sdn.running_zones().get(zone).is_some_and(|zone| spans(zone, call.node()));
            if is_here && may_use(&format!("{zone}/{name}")) {
                rows.push(
                    row! { "iface": name, "type": "vnet", "active": "1", "comments": vnet.text("alias") },
                );
            }
        }
    }
    Ok(rows.into())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let (node, name) = (state.node(call.node())?, call.given("iface"));
    let next = node.next_interfaces();
    Ok(interface_row(name, next.get(name).ok_or_else(no_such_interface)?, &node.active_interfaces(), &next))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    stage(state, call, |old| match old {
        Some(_) => Err(ApiError::parameter("iface", "interface already exists")),
        None => Ok(Some(Props::default())),
    })
}

/// Proxmox writes only the address families that the request has an address for, and IPv4 if it has none.
fn update(state: &mut State, call: &Call) -> ApiResult {
    let sends = |keys: [&str; 2]| keys.iter().any(|key| call.contains_key(*key));
    let dropped: &[&str] = match (sends(["cidr", "address"]), sends(["cidr6", "address6"])) {
        (true, true) => &[],
        (false, true) => &["address", "netmask", "gateway"],
        (_, false) => &["address6", "netmask6", "gateway6"],
    };
    let deleted = call.list("delete").flat_map(|key| match key {
        "cidr" => vec!["address", "netmask"],
        "cidr6" => vec!["address6", "netmask6"],
        _ => vec![key],
    });
    let gone: Vec<_> = deleted.chain(dropped.iter().copied()).collect();
    stage(state, call, |old| {
        let mut interface = old.ok_or_else(no_such_interface)?;
        interface.retain(|key, _| key != "method" && !gone.contains(&key.as_str()));
        // The method follows from the request alone. An address that is not sent again stays, under `inet manual`.
        if interface.contains_key("address") && !sends(["cidr", "address"]) {
            interface.set("method", "manual");
        }
        Ok(Some(interface))
    })
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    stage(state, call, |old| old.map(|_| None).ok_or_else(no_such_interface))
}

/// `base` gets the interface as it is, and gives what the request's settings are laid over; `None` deletes it.
fn stage(
    state: &mut State,
    call: &Call,
    base: impl FnOnce(Option<Props>) -> ApiResult<Option<Props>>,
) -> ApiResult {
    let (node, name) = (state.node_mut(call.node())?, call.given("iface"));
    let mut interfaces = node.next_interfaces();
    if let Some(mut interface) = base(interfaces.remove(name))? {
        let settings = requested(call)?;
        check_not_taken(&settings, &interfaces)?;
        interface.extend(settings.0);
        let is_off =
            |key: &str, value: &str| value == "0" && matches!(key, "autostart" | "bridge_vlan_aware");
        interface.retain(|key, value| !value.is_empty() && !is_off(key, value));
        interfaces.insert(name.into(), interface);
    }
    check_ports_exist(&interfaces)?;
    node.stage_interfaces(interfaces);
    Ok(Value::Null)
}

fn reload(state: &mut State, call: &Call) -> ApiResult {
    let node = call.node().to_owned();
    let upid = state.spawn(call.worker("srvreload", "networking"), move |state, _| {
        state.node_mut(&node)?.apply_interfaces();
        Ok(())
    });
    Ok(upid.into())
}

fn revert(state: &mut State, call: &Call) -> ApiResult {
    state.node_mut(call.node())?.pending_interfaces = None;
    Ok(Value::Null)
}

/// The request's settings, each network as an address and a prefix length.
fn requested(call: &Call) -> ApiResult<Props> {
    let mut settings = chosen(call, SETTINGS);
    for [cidr, address, netmask] in [["cidr", "address", "netmask"], ["cidr6", "address6", "netmask6"]] {
        let Some(network) = settings.remove(cidr) else { continue };
        if settings.contains_key(address) {
            return Err(ApiError::parameter(address, format!("{address} conflicts with {cidr}")));
        }
        let (ip, length) = network.split_once('/').unwrap_or_default();
        settings.set(address, ip);
        settings.set(netmask, length);
    }
    if let Some(mask) = settings.number::<Ipv4Addr>("netmask") {
        settings.set("netmask", mask.to_bits().leading_ones());
    }
    for (key, value) in settings.iter_mut() {
        if key.starts_with("comments") {
            value.truncate(value.trim_end().len());
        } else if PORT_LISTS.contains(&key.as_str()) {
            *value = split_list(value).collect::<Vec<_>>().join(" ");
        }
    }
    Ok(settings)
}

/// A node has one default gateway for each family, and a port belongs to one interface.
fn check_not_taken(settings: &Props, others: &Entries) -> ApiResult<()> {
    for (name, other) in others {
        for (key, what) in [("gateway", "Default gateway"), ("gateway6", "Default ipv6 gateway")] {
            if settings.contains_key(key) && other.contains_key(key) {
                return Err(ApiError::parameter(
                    key,
                    format!("{what} already exists on interface '{name}'."),
                ));
            }
        }
        if let Some((key, port)) =
            ports(settings).find(|(_, port)| ports(other).any(|(_, used)| used == *port))
        {
            return Err(ApiError::parameter(key, format!("{port} is already used on interface '{name}'.")));
        }
    }
    Ok(())
}

/// Of the whole file, so a port in use cannot be deleted either. A VLAN such as `eno1.5` needs no entry of its own.
fn check_ports_exist(interfaces: &Entries) -> ApiResult<()> {
    for (name, interface) in interfaces {
        for (key, port) in ports(interface) {
            let kind = interfaces.get(port).and_then(|port| port.text("type")).unwrap_or_default();
            ensure!(
                key != "bridge_ports" || !kind.is_empty() || port.contains('.'),
                "bridge '{name}' - unable to find bridge port '{port}'"
            );
            ensure!(
                key != "slaves" || matches!(kind, "eth" | "bond"),
                "bond '{name}' - wrong interface type on slave '{port}' ('{kind}' != 'eth or bond')"
            );
        }
    }
    Ok(())
}

/// Each port, with the key that lists it.
fn ports(interface: &Props) -> impl Iterator<Item = (&'static str, &str)> {
    PORT_LISTS
        .into_iter()
        .flat_map(|key| split_list(interface.text(key).unwrap_or_default()).map(move |port| (key, port)))
}

fn interface_row(name: &str, interface: &Props, running: &Entries, next: &Entries) -> Value {
    let cidr = |address, netmask| Some(format!("{}/{}", interface.text(address)?, interface.text(netmask)?));
    let (cidr, cidr6) = (cidr("address", "netmask"), cidr("address6", "netmask6"));
    let method = |cidr: &Option<String>| if cidr.is_some() { "static" } else { "manual" };
    let families = [(cidr.is_some() || cidr6.is_none()).then_some("inet"), cidr6.as_ref().map(|_| "inet6")];
    let is_linux_bridge = interface.text("type") == Some("bridge");
    let derived = row! {
        "active": running.contains_key(name).then_some(1), "method": interface.text("method").unwrap_or(method(&cidr)), "method6": method(&cidr6),
        "cidr": cidr, "cidr6": cidr6, "families": families.into_iter().flatten().collect::<Vec<_>>(),
        "priority": next.keys().position(|other| other == name).map(|index| index + 3),
        "bridge_stp": is_linux_bridge.then_some("off"), "bridge_fd": is_linux_bridge.then_some("0"),
        "comments": interface.text("comments").map(|comments| format!("{comments}\n")),
    };
    let vlan = name.rsplit_once('.').filter(|_| interface.text("type") == Some("vlan"));
    let defaults = row! {
        "bridge_ports": is_linux_bridge.then_some(""),
        "bridge_vids": interface.flag("bridge_vlan_aware").then_some("2-4094"),
        "vlan-raw-device": vlan.map(|(device, _)| device), "vlan-id": vlan.map(|(_, id)| id),
    };
    // What Proxmox reads from the file stays text, even where the request had to be a number.
    let stated = typed(interface, &[text("mtu"), text("netmask6"), text("vlan-id"), group(SETTINGS)]);
    joined(joined(defaults, stated), derived)
}

/// Of `/etc/network/interfaces`, a whole interface at a time.
fn diff(running: &Entries, next: &Entries) -> String {
    let mut diff = "--- /etc/network/interfaces\n+++ /etc/network/interfaces.new\n".to_owned();
    let names: BTreeSet<_> = running.keys().chain(next.keys()).collect();
    for name in names.into_iter().filter(|name| running.get(*name) != next.get(*name)) {
        for (sign, interface) in [('-', running.get(name)), ('+', next.get(name))] {
            let Some(interface) = interface else { continue };
            diff += &format!("{sign}iface {name}\n");
            diff.extend(
                interface.iter().map(|(key, value)| format!("{sign}\t{key} {}\n", value.replace('\n', " "))),
            );
        }
    }
    diff
}

fn no_such_interface() -> ApiError {
    ApiError::parameter("iface", "interface does not exist")
}
