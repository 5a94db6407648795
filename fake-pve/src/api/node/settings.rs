//! A node's DNS, time zone, hosts file and own config.

use serde_json::Value;

use super::NODE;
use crate::api::param::{Param, choice, formatted, group, int, number, properties, text};
use crate::api::section::{
    DELETE, DIGEST, as_text, check_digest, chosen_nonempty, description, digest, edit_described, typed,
};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::values::Props;
use crate::state::values::Version::{V8, V9};

const DNS: &[Param] =
    &[text("search").required(), formatted("dns1", "ip"), formatted("dns2", "ip"), formatted("dns3", "ip")];
pub(crate) const LOCATION: Param = properties(
    "location",
    &[
        number("latitude").range(-90, 90).required(),
        number("longitude").range(-180, 180).required(),
        text("name").max_len(128),
    ],
)
.only(V9);
const ACME_DOMAIN: &[Param] = &[
    formatted("domain", "pve-acme-domain").default_key().required(),
    formatted("alias", "pve-acme-alias"),
    formatted("plugin", "pve-configid"),
];
const CONFIG: &[Param] = &[
    text("description").max_len(65536),
    properties("acme", &[formatted("account", "pve-configid"), formatted("domains", "pve-acme-domain-list")]),
    int("ballooning-target").range(0, 100),
    int("startall-onboot-delay").range(0, 300),
    properties(
        "wakeonlan",
        &[
            formatted("mac", "mac-addr").default_key().required(),
            formatted("bind-interface", "pve-iface"),
            formatted("broadcast-address", "ipv4"),
        ],
    ),
    LOCATION,
];
/// What the schema writes as `acmedomain[n]`.
const ACME_DOMAINS: &[Param] = &[
    text("acmedomain0"),
    text("acmedomain1"),
    text("acmedomain2"),
    text("acmedomain3"),
    text("acmedomain4"),
    text("acmedomain5"),
];

macro_rules! config_key {
    ($more:literal) => {
        choice(
            "property",
            concat!(
                "acme acmedomain0 acmedomain1 acmedomain2 acmedomain3 acmedomain4 acmedomain5 ",
                "ballooning-target description startall-onboot-delay wakeonlan ",
                $more
            ),
        )
    };
}

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/dns", read_dns).needs(NODE, "Sys.Audit"),
    Route::put("/nodes/{node}/dns", replace_dns).needs(NODE, "Sys.Modify").params(DNS),
    Route::get("/nodes/{node}/time", read_time).needs(NODE, "Sys.Audit"),
    Route::put("/nodes/{node}/time", set_timezone)
        .needs(NODE, "Sys.Modify")
        .params(&[text("timezone").required()]),
    Route::post("/nodes/{node}/wakeonlan", wake).needs(NODE, "Sys.PowerMgmt").unproxied(),
    Route::get("/nodes/{node}/hosts", read_hosts).needs("/", "Sys.Audit"),
    Route::post("/nodes/{node}/hosts", write_hosts)
        .needs(NODE, "Sys.Modify")
        .params(&[text("data").required(), DIGEST]),
    Route::get("/nodes/{node}/config", read_config)
        .needs("/", "Sys.Audit")
        .params(&[config_key!("").only(V8), config_key!("location").only(V9)]),
    Route::put("/nodes/{node}/config", update_config).needs("/", "Sys.Modify").params(&[
        group(CONFIG),
        properties("acmedomain[n]", ACME_DOMAIN),
        DELETE,
        DIGEST,
    ]),
];

fn read_dns(state: &mut State, call: &Call) -> ApiResult {
    Ok(typed(&state.node(call.node())?.dns, DNS))
}

/// A server that is not sent again goes, and those after it move up.
fn replace_dns(state: &mut State, call: &Call) -> ApiResult {
    const SERVERS: [&str; 3] = ["dns1", "dns2", "dns3"];
    let mut dns = chosen_nonempty(call, DNS);
    let servers: Vec<_> = SERVERS.into_iter().filter_map(|key| dns.remove(key)).collect();
    dns.extend(SERVERS.into_iter().map(String::from).zip(servers));
    state.node_mut(call.node())?.dns = dns;
    Ok(Value::Null)
}

/// The emulator has no database of time zones, so its clocks show UTC in any.
fn read_time(state: &mut State, call: &Call) -> ApiResult {
    let node = state.node(call.node())?;
    let time = state.now.plus(node.clock_offset.unwrap_or(0).into());
    Ok(row! { "time": time, "localtime": time, "timezone": node.timezone })
}

fn set_timezone(state: &mut State, call: &Call) -> ApiResult {
    const AREAS: &str = "Africa America Antarctica Arctic Asia Atlantic Australia Etc Europe Indian Pacific";
    let zone = call.given("timezone");
    let is_place = |place: &str| {
        !place.is_empty() && place.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_+-".contains(&byte))
    };
    let is_regional = zone
        .split_once('/')
        .is_some_and(|(area, place)| AREAS.split(' ').any(|known| known == area) && is_place(place));
    if zone != "UTC" && !is_regional {
        return Err(ApiError::parameter("timezone", "No such timezone"));
    }
    state.node_mut(call.node())?.timezone = zone.into();
    Ok(Value::Null)
}

/// The node that was dialled sends one packet. Whether the other wakes is up to its hardware, so here it does not.
fn wake(state: &mut State, call: &Call) -> ApiResult {
    let node = call.node();
    ensure!(node != state.entry_node(), "'{node}' is local node, cannot wake my self!");
    let setting = state.node(node)?.config.text("wakeonlan");
    let mac = setting.and_then(|setting| Props::parse(setting, "mac").remove("mac"));
    let mac =
        mac.ok_or_else(|| ApiError::failed(format!("No wake on LAN MAC address defined for '{node}'!")))?;
    state.journal.effects.push(crate::Effect::changed(format!("wake-on-LAN packet to {node}"), None));
    Ok(mac.into())
}

fn read_hosts(state: &mut State, call: &Call) -> ApiResult {
    let hosts = hosts(state, call)?;
    Ok(row! { "digest": digest(&hosts), "data": hosts })
}

fn write_hosts(state: &mut State, call: &Call) -> ApiResult {
    check_digest(call, &hosts(state, call)?)?;
    let data = call.given("data");
    let mut addresses = data.lines().filter_map(|line| line.split('#').next()?.split_whitespace().next());
    if let Some(bad) = addresses.find(|address| address.parse::<std::net::IpAddr>().is_err()) {
        return Err(ApiError::parameter("data", format!("Invalid IP '{bad}'")));
    }
    let hosts = (data != usual_hosts(state)).then(|| data.to_owned());
    state.node_mut(call.node())?.hosts = hosts;
    Ok(Value::Null)
}

fn hosts(state: &State, call: &Call) -> ApiResult<String> {
    Ok(state.node(call.node())?.hosts.clone().unwrap_or_else(|| usual_hosts(state)))
}

fn usual_hosts(state: &State) -> String {
    let nodes = state.nodes.iter().filter_map(|(name, node)| Some(format!("{} {name}\n", node.ip.as_ref()?)));
    std::iter::once("127.0.0.1 localhost\n".to_owned()).chain(nodes).collect()
}

fn read_config(state: &mut State, call: &Call) -> ApiResult {
    let mut config = state.node(call.node())?.config.clone();
    let digest = (!config.is_empty() && !call.contains_key("property")).then(|| digest(&config));
    config.retain(|key, _| call.get("property").is_none_or(|only| only == key));
    Ok(joined(as_text(&config), row! { "digest": digest, "description": description(&config) }))
}

fn update_config(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let config = &mut state.node_mut(call.node())?.config;
    check_digest(call, config)?;
    edit_described(config, call, &[group(CONFIG), group(ACME_DOMAINS)]);
    Ok(Value::Null)
}
