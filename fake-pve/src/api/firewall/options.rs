//! The switches and policies of each level. One that is left at its default is absent.

use super::{LOG_LEVELS, change, load};
use crate::api::param::{Param, choice, flag, formatted, int, properties, text};
use crate::api::section::{check_digest, digest, edit, typed};
use crate::api::{Call, joined, row};
use crate::error::ApiResult;
use crate::state::State;

const POLICY_IN: Param = choice("policy_in", "ACCEPT REJECT DROP");
const POLICY_OUT: Param = choice("policy_out", "ACCEPT REJECT DROP");
const POLICY_FORWARD: Param = choice("policy_forward", "ACCEPT DROP");

pub(super) const CLUSTER: &[Param] = &[
    int("enable").min(0),
    flag("ebtables"),
    POLICY_IN,
    POLICY_OUT,
    POLICY_FORWARD,
    properties(
        "log_ratelimit",
        &[
            flag("enable").default_key().required(),
            int("burst").min(0),
            text("rate").pattern("[1-9][0-9]*/(second|minute|hour|day)"),
        ],
    ),
];
pub(super) const NODE: &[Param] = &[
    flag("enable"),
    flag("ndp"),
    flag("nftables"),
    flag("nosmurfs"),
    flag("tcpflags"),
    flag("log_nf_conntrack"),
    flag("nf_conntrack_allow_invalid"),
    formatted("nf_conntrack_helpers", "pve-fw-conntrack-helper"),
    int("nf_conntrack_max").min(32768),
    int("nf_conntrack_tcp_timeout_established").min(7875),
    int("nf_conntrack_tcp_timeout_syn_recv").range(30, 60),
    flag("protection_synflood"),
    int("protection_synflood_burst"),
    int("protection_synflood_rate"),
    choice("log_level_in", LOG_LEVELS),
    choice("log_level_out", LOG_LEVELS),
    choice("log_level_forward", LOG_LEVELS),
    choice("smurf_log_level", LOG_LEVELS),
    choice("tcp_flags_log_level", LOG_LEVELS),
];
pub(super) const GUEST: &[Param] = &[
    flag("enable"),
    flag("dhcp"),
    flag("ipfilter"),
    flag("macfilter"),
    flag("ndp"),
    flag("radv"),
    choice("log_level_in", LOG_LEVELS),
    choice("log_level_out", LOG_LEVELS),
    POLICY_IN,
    POLICY_OUT,
];
pub(super) const VNET: &[Param] = &[flag("enable"), choice("log_level_forward", LOG_LEVELS), POLICY_FORWARD];

pub(super) fn read(state: &mut State, call: &Call) -> ApiResult {
    let options = load(state, call)?.options;
    Ok(joined(typed(&options, &[]), row! { "digest": digest(&options) }))
}

pub(super) fn update(state: &mut State, call: &Call, known: &[Param]) -> ApiResult {
    change(state, call, |_, firewall| {
        check_digest(call, &firewall.options)?;
        edit(&mut firewall.options, call, known)
    })
}
