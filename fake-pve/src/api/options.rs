//! `/cluster/options`: the datacenter's settings.

use serde_json::Value;

use super::node::settings::LOCATION;
use super::param::{Param, choice, flag, formatted, group, int, number, properties, text};
use super::section::{DELETE, description, edit_described, parsed, typed};
use super::{Call, Route, joined, row};
use crate::error::{ApiResult, ensure};
use crate::state::State;
use crate::state::values::Version::{V8, V9};
use crate::state::values::{Props, split_list};

/// Proxmox's own, which applies unless another is set.
const MAC_PREFIX: &str = "BC:24:11";

const CHANNEL: &[Param] =
    &[choice("type", "secure insecure").default_key().required(), formatted("network", "CIDR")];
pub(super) const BANDWIDTH_LIMITS: Param = properties(
    "bwlimit",
    &[number("clone"), number("default"), number("migration"), number("move"), number("restore")],
);
const OPTIONS: &[Param] = &[
    text("description").max_len(65536),
    text("consent-text").max_len(65536),
    choice("console", "applet vv html5 xtermjs"),
    choice(
        "keyboard",
        "de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr",
    ),
    choice(
        "language",
        "ar ca da de en es eu fa fr hr he it ja ka kr nb nl nn pl pt_BR ru sl sv tr ukr zh_CN zh_TW",
    ),
    formatted("email_from", "email-opt"),
    choice("fencing", "watchdog hardware both"),
    text("http_proxy").pattern("http://.*"),
    formatted("mac_prefix", "mac-prefix").pattern("[0-9A-Fa-f][02468aceACE](:[0-9A-Fa-f]{2}){0,2}:?"),
    int("max_workers").min(1),
    flag("migration_unsecure"),
    text("registered-tags").pattern(r"\w[\w+.-]*(;\w[\w+.-]*)*"),
    properties("migration", CHANNEL),
    properties("replication", CHANNEL).only(V9),
    BANDWIDTH_LIMITS,
    properties(
        "crs",
        &[
            choice("ha", "basic static").only(V8),
            flag("ha-rebalance-on-start"),
            group(&[
                choice("ha", "basic static dynamic"),
                flag("ha-auto-rebalance"),
                number("ha-auto-rebalance-hold-duration"),
                number("ha-auto-rebalance-margin"),
                number("ha-auto-rebalance-threshold"),
                choice("ha-auto-rebalance-method", "bruteforce topsis"),
            ])
            .only(V9),
        ],
    ),
    properties("ha", &[choice("shutdown_policy", "freeze failover conditional migrate").required()]),
    properties("next-id", &[int("lower"), int("upper")]),
    properties(
        "notify",
        &[
            choice("fencing", "always never"),
            choice("package-updates", "auto always never"),
            choice("replication", "always never"),
            text("target-fencing"),
            text("target-package-updates"),
            text("target-replication"),
        ],
    ),
    properties(
        "tag-style",
        &[
            flag("case-sensitive"),
            text("color-map"),
            choice("ordering", "config alphabetical"),
            choice("shape", "full circle dense none"),
        ],
    ),
    properties(
        "user-tag-access",
        &[choice("user-allow", "none list existing free"), text("user-allow-list")],
    ),
    properties("u2f", &[text("appid"), text("origin")]),
    properties("webauthn", &[flag("allow-subdomains"), text("id"), text("origin"), text("rp")]),
    LOCATION,
];

/// The options that come back as objects, each with the key of a bare value.
const PARSED: &[(&str, &str)] = &[
    ("crs", ""),
    ("ha", ""),
    ("migration", "type"),
    ("next-id", ""),
    ("notify", ""),
    ("replication", "type"),
    ("tag-style", ""),
    ("u2f", ""),
    ("user-tag-access", ""),
    ("webauthn", ""),
];

pub(super) const ROUTES: &[Route] = &[
    Route::get("/cluster/options", read),
    Route::put("/cluster/options", update).needs("/", "Sys.Modify").params(&[group(OPTIONS), DELETE]),
];

fn read(state: &mut State, call: &Call) -> ApiResult {
    let mut options = state.options.clone();
    options.set("description", description(&state.options).unwrap_or_default());
    options.entry("mac_prefix".into()).or_insert_with(|| MAC_PREFIX.into());
    let audits = state.allows(&call.who, "/", "Sys.Audit");
    options.retain(|key, _| audits || matches!(key.as_str(), "console" | "tag-style"));
    let tags: Option<Vec<_>> = options.text("registered-tags").map(|tags| split_list(tags).collect());
    let lists = row! { "allowed-tags": state.allowed_tags(&call.who), "registered-tags": tags };
    let mut objects = parsed(&options, PARSED);
    if let Some(tags) = objects.pointer_mut("/user-tag-access/user-allow-list") {
        let listed: Value = split_list(tags.as_str().unwrap_or_default()).collect();
        *tags = listed;
    }
    Ok(joined(joined(typed(&options, OPTIONS), objects), lists))
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let ids = Props::parse(call.given("next-id"), "");
    let (lower, upper) =
        (ids.number::<u32>("lower").unwrap_or(100), ids.number::<u32>("upper").unwrap_or(1_000_000));
    ensure!(lower <= upper, "lower ({lower}) <= upper ({upper}) boundary rule broken");
    edit_described(&mut state.options, call, OPTIONS);
    Ok(Value::Null)
}
