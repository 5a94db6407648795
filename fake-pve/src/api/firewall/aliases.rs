//! Names for addresses and networks. A name keeps its case, but is found in any.

use serde_json::Value;

use super::verify::ip_version;
use super::{NAME, bad_network, change, load, name, parse_network, print_network};
use crate::api::param::{Param, formatted, group, text};
use crate::api::section::{DIGEST, check_digest, chosen_nonempty, digest, typed};
use crate::api::{Call, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::services::Firewall;
use crate::state::values::Props;

const ALIAS: &[Param] = &[formatted("cidr", "IPorCIDR").required(), text("comment")];
pub(super) const CREATE: &[Param] = &[NAME, group(ALIAS)];
pub(super) const UPDATE: &[Param] = &[NAME, group(ALIAS), name("rename"), DIGEST];

pub(super) fn list(state: &mut State, call: &Call) -> ApiResult {
    let aliases = load(state, call)?.aliases;
    let digest = row! { "digest": digest(&aliases) };
    Ok(aliases.iter().map(|alias| joined(alias_row(alias), digest.clone())).collect())
}

pub(super) fn read(state: &mut State, call: &Call) -> ApiResult {
    find_alias(&load(state, call)?, call.given("name")).map(alias_row).ok_or_else(no_such_alias)
}

pub(super) fn create(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |_, firewall| insert(firewall, call.given("name"), call))
}

/// Replaces the alias, so a comment that is not sent again goes.
pub(super) fn update(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |_, firewall| {
        check_digest(call, &firewall.aliases)?;
        remove(firewall, call.given("name")).ok_or_else(no_such_alias)?;
        insert(firewall, call.text("rename").unwrap_or(call.given("name")), call)
    })
}

/// Succeeds also if there is no such alias, or if rules still use it.
pub(super) fn delete(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |_, firewall| {
        check_digest(call, &firewall.aliases)?;
        remove(firewall, call.given("name"));
        Ok(())
    })
}

pub(super) fn find_alias<'a>(firewall: &'a Firewall, name: &str) -> Option<(&'a String, &'a Props)> {
    firewall.aliases.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
}

fn insert(firewall: &mut Firewall, name: &str, call: &Call) -> ApiResult<()> {
    let network = parse_network(call.given("cidr")).ok_or_else(bad_network)?;
    if find_alias(firewall, name).is_some() {
        return Err(ApiError::parameter("name", format!("alias '{name}' already exists")));
    }
    let mut alias = chosen_nonempty(call, ALIAS);
    alias.set("cidr", print_network(network));
    firewall.aliases.insert(name.into(), alias);
    Ok(())
}

fn remove(firewall: &mut Firewall, name: &str) -> Option<Props> {
    let name = find_alias(firewall, name)?.0.clone();
    firewall.aliases.remove(&name)
}

fn alias_row((name, alias): (&String, &Props)) -> Value {
    joined(typed(alias, ALIAS), row! { "name": name, "ipversion": alias.text("cidr").and_then(ip_version) })
}

fn no_such_alias() -> ApiError {
    ApiError::parameter("name", "no such alias")
}
