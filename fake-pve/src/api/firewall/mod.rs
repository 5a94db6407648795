//! The firewall, which works alike for the cluster, a node, a guest and a VNet.

mod aliases;
mod options;
mod rules;
mod sets;
mod verify;

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::config::sdn_checks::require_on_vnet;
use super::param::{Param, choice, flag, group, text};
use super::section::{DELETE, DIGEST};
use super::{Call, Route, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::services::Firewall;

const LOG_LEVELS: &str = "emerg alert crit err warning notice info debug nolog";
const NAME: Param = name("name").required();

const fn name(param: &'static str) -> Param {
    text(param).pattern(r"[A-Za-z][A-Za-z0-9\-_]+").max_len(64)
}

/// Where a level's privileges are checked, and those to read and to write. A VNet's depend on its zone.
type Level = Option<(&'static str, &'static str, &'static str)>;
const CLUSTER: Level = Some(("/", "Sys.Audit", "Sys.Modify"));
const NODE: Level = Some(("/nodes/{node}", "Sys.Audit", "Sys.Modify"));
const GUEST: Level = Some(("/vms/{vmid}", "VM.Audit", "VM.Config.Network"));
const VNET: Level = None;

const fn guarded<const N: usize>(level: Level, mut routes: [Route; N]) -> [Route; N] {
    let Some((path, to_read, to_write)) = level else { return routes };
    let mut index = 0;
    while index < N {
        let reads = matches!(routes[index].method.as_bytes(), b"GET");
        routes[index] = routes[index].needs(path, if reads { to_read } else { to_write });
        index += 1;
    }
    routes
}

macro_rules! rule_routes {
    ($level:ident, $list:expr) => {
        &guarded(
            $level,
            [
                Route::get($list, rules::list),
                Route::post($list, rules::create).params(rules::CREATE),
                Route::get(concat!($list, "/{pos}"), rules::read).params(&[rules::POS]),
                Route::put(concat!($list, "/{pos}"), rules::update).params(rules::UPDATE),
                Route::delete(concat!($list, "/{pos}"), rules::delete).params(&[rules::POS, DIGEST]),
            ],
        )
    };
}

macro_rules! option_routes {
    ($level:ident, $path:literal) => {
        &guarded(
            $level,
            [
                Route::get($path, options::read),
                Route::put($path, |state, call| options::update(state, call, options::$level)).params(&[
                    group(options::$level),
                    DELETE,
                    DIGEST,
                ]),
            ],
        )
    };
}

macro_rules! address_routes {
    ($level:ident, $base:literal) => {
        &guarded(
            $level,
            [
                Route::get(concat!($base, "/aliases"), aliases::list),
                Route::post(concat!($base, "/aliases"), aliases::create).params(aliases::CREATE),
                Route::get(concat!($base, "/aliases/{name}"), aliases::read).params(&[NAME]),
                Route::put(concat!($base, "/aliases/{name}"), aliases::update).params(aliases::UPDATE),
                Route::delete(concat!($base, "/aliases/{name}"), aliases::delete).params(&[NAME, DIGEST]),
                Route::get(concat!($base, "/ipset"), sets::list_ipsets),
                Route::post(concat!($base, "/ipset"), sets::save_ipset).params(sets::SAVE_IPSET),
                Route::delete(concat!($base, "/ipset/{name}"), sets::delete_ipset)
                    .params(&[NAME, flag("force")]),
                Route::get(concat!($base, "/ipset/{name}"), sets::list_entries).params(&[NAME]),
                Route::post(concat!($base, "/ipset/{name}"), sets::add_entry).params(sets::SAVE_ENTRY),
                Route::get(concat!($base, "/ipset/{name}/{cidr}"), sets::read_entry)
                    .params(&[NAME, sets::CIDR]),
                Route::put(concat!($base, "/ipset/{name}/{cidr}"), sets::update_entry)
                    .params(&[group(sets::SAVE_ENTRY), DIGEST]),
                Route::delete(concat!($base, "/ipset/{name}/{cidr}"), sets::delete_entry).params(&[
                    NAME,
                    sets::CIDR,
                    DIGEST,
                ]),
                Route::get(concat!($base, "/refs"), references).params(&[choice("type", "alias ipset")]),
            ],
        )
    };
}

pub(super) const TABLES: &[&[Route]] = &[
    rule_routes!(CLUSTER, "/cluster/firewall/rules"),
    rule_routes!(CLUSTER, "/cluster/firewall/groups/{group}"),
    rule_routes!(NODE, "/nodes/{node}/firewall/rules"),
    rule_routes!(GUEST, "/nodes/{node}/qemu/{vmid}/firewall/rules"),
    rule_routes!(GUEST, "/nodes/{node}/lxc/{vmid}/firewall/rules"),
    rule_routes!(VNET, "/cluster/sdn/vnets/{vnet}/firewall/rules"),
    option_routes!(CLUSTER, "/cluster/firewall/options"),
    option_routes!(NODE, "/nodes/{node}/firewall/options"),
    option_routes!(GUEST, "/nodes/{node}/qemu/{vmid}/firewall/options"),
    option_routes!(GUEST, "/nodes/{node}/lxc/{vmid}/firewall/options"),
    option_routes!(VNET, "/cluster/sdn/vnets/{vnet}/firewall/options"),
    address_routes!(CLUSTER, "/cluster/firewall"),
    address_routes!(GUEST, "/nodes/{node}/qemu/{vmid}/firewall"),
    address_routes!(GUEST, "/nodes/{node}/lxc/{vmid}/firewall"),
    &[
        Route::get("/cluster/firewall/groups", sets::list_groups),
        Route::post("/cluster/firewall/groups", sets::save_group)
            .needs("/", "Sys.Modify")
            .params(sets::SAVE_GROUP),
        Route::delete("/cluster/firewall/groups/{group}", sets::delete_group).needs("/", "Sys.Modify"),
        Route::get("/cluster/firewall/macros", macros),
    ],
];

/// A copy of the firewall that the request's path names. Proxmox reads that of a missing guest as empty.
fn load(state: &State, call: &Call) -> ApiResult<Firewall> {
    let firewall = if call.contains_key("vmid") {
        state.find_guest(call.vmid()).map(|(_, guest)| &guest.firewall)
    } else if call.contains_key("node") {
        Some(&state.node(call.node())?.firewall)
    } else if let Some(vnet) = call.get("vnet") {
        require_on_vnet(state, call)?;
        state.sdn.firewalls.get(vnet)
    } else {
        Some(&state.firewall)
    };
    Ok(firewall.cloned().unwrap_or_default())
}

/// Stores what `edit` makes of the request's firewall, unless it fails.
fn change(
    state: &mut State,
    call: &Call,
    edit: impl FnOnce(&State, &mut Firewall) -> ApiResult<()>,
) -> ApiResult {
    let mut firewall = load(state, call)?;
    edit(state, &mut firewall)?;
    state.check_quorum()?;
    if call.contains_key("vmid") {
        // A guest's firewall is a file of the cluster, so the node and the kind in the path do not matter.
        let at = state.locate(call.vmid()).unwrap_or_else(|| call.guest());
        state.guest_mut(&at)?.firewall = firewall;
    } else if call.contains_key("node") {
        state.node_mut(call.node())?.firewall = firewall;
    } else if let Some(vnet) = call.get("vnet") {
        state.sdn.firewalls.insert(vnet.clone(), firewall);
        state.sdn.firewalls.retain(|_, firewall| *firewall != Firewall::default());
    } else {
        state.firewall = firewall;
    }
    Ok(Value::Null)
}

/// The aliases and IP sets that a rule of this level may name.
fn references(state: &mut State, call: &Call) -> ApiResult {
    let own = call.contains_key("vmid").then(|| load(state, call)).transpose()?;
    let mut rows = Vec::new();
    for (scope, firewall) in [("dc", &state.firewall)].into_iter().chain(own.iter().map(|own| ("guest", own)))
    {
        rows.extend(firewall.ipsets.iter().map(|(name, set)| {
            row! { "type": "ipset", "name": name, "ref": format!("+{name}"), "scope": scope, "comment": set.comment }
        }));
        rows.extend(firewall.aliases.iter().map(|(name, alias)| {
            row! { "type": "alias", "name": name, "ref": name, "scope": scope, "comment": alias.text("comment") }
        }));
    }
    rows.retain(|row| call.text("type").is_none_or(|only| row["type"] == only));
    Ok(rows.into())
}

fn macros(_: &mut State, _: &Call) -> ApiResult {
    Ok(verify::MACROS
        .split_whitespace()
        .map(|name| row! { "macro": name, "descr": format!("{name} traffic") })
        .collect())
}

/// A network, or a single address.
fn parse_network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn print_network(network: IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() {
        network.addr().to_string()
    } else {
        network.to_string()
    }
}

fn bad_network() -> ApiError {
    ApiError::parameter(
        "cidr",
        "invalid format - value does not look like a valid IP address or CIDR network\n",
    )
}
