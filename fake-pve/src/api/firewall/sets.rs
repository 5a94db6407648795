//! IP sets and security groups. Proxmox reads the names of both back in lower case.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde_json::Value;

use super::rules::rules;
use super::verify::{is_alias, resolve_alias};
use super::{NAME, bad_network, change, load, name, parse_network, print_network};
use crate::api::param::{Param, flag, formatted, group, text};
use crate::api::section::{DIGEST, check_digest, chosen_nonempty, digest, typed};
use crate::api::{Call, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::Vmid;
use crate::state::services::{Firewall, IpSet, SecurityGroup};
use crate::state::values::{Entries, Props};

pub(super) const SAVE_IPSET: &[Param] = &[NAME, name("rename"), text("comment"), DIGEST];
pub(super) const SAVE_GROUP: &[Param] =
    &[name("group").max_len(18).required(), name("rename").max_len(18), text("comment"), DIGEST];
const ENTRY: &[Param] = &[text("comment"), flag("nomatch")];
pub(super) const CIDR: Param = formatted("cidr", "IPorCIDRorAlias").required();
pub(super) const SAVE_ENTRY: &[Param] = &[NAME, CIDR, group(ENTRY)];

pub(super) fn list_ipsets(state: &mut State, call: &Call) -> ApiResult {
    Ok(list(&load(state, call)?.ipsets, &IPSETS))
}

pub(super) fn save_ipset(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |_, firewall| save(&mut firewall.ipsets, &IPSETS, call))
}

pub(super) fn delete_ipset(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("name");
    change(state, call, |_, firewall| {
        ensure!(entries(firewall, call)?.is_empty() || call.flag("force"), "IPSet '{name}' is not empty");
        firewall.ipsets.remove(name);
        Ok(())
    })
}

pub(super) fn list_entries(state: &mut State, call: &Call) -> ApiResult {
    let mut firewall = load(state, call)?;
    let entries = entries(&mut firewall, call)?;
    let digest = digest(entries);
    Ok(entries.iter().map(|(cidr, entry)| entry_row(cidr, entry, &digest)).collect())
}

pub(super) fn read_entry(state: &mut State, call: &Call) -> ApiResult {
    let (mut firewall, cidr) = (load(state, call)?, call.given("cidr"));
    let entries = &*entries(&mut firewall, call)?;
    entries.get(cidr).map(|entry| entry_row(cidr, entry, &digest(entries))).ok_or_else(no_such_entry)
}

/// A network loses its host bits, and a single address its prefix length.
pub(super) fn add_entry(state: &mut State, call: &Call) -> ApiResult {
    let given = call.given("cidr");
    change(state, call, |state, firewall| {
        let cidr = if is_alias(given) {
            ensure!(resolve_alias(state, firewall, given).is_some(), "no such alias '{given}'");
            given.to_owned()
        } else {
            print_network(parse_network(given).ok_or_else(bad_network)?.trunc())
        };
        if cidr.ends_with("/0") {
            return Err(ApiError::parameter("cidr", "a zero prefix is not allowed in ipset entries"));
        }
        match entries(firewall, call)?.insert(cidr.clone(), entry(call)) {
            Some(_) => Err(ApiError::parameter("cidr", format!("address '{cidr}' already exists"))),
            None => Ok(()),
        }
    })
}

/// Replaces the entry, so what is not sent again goes.
pub(super) fn update_entry(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |_, firewall| {
        let entries = entries(firewall, call)?;
        check_digest(call, entries)?;
        *entries.get_mut(call.given("cidr")).ok_or_else(no_such_entry)? = entry(call);
        Ok(())
    })
}

pub(super) fn delete_entry(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |_, firewall| {
        let entries = entries(firewall, call)?;
        check_digest(call, entries)?;
        entries.remove(call.given("cidr"));
        Ok(())
    })
}

pub(super) fn list_groups(state: &mut State, call: &Call) -> ApiResult {
    Ok(list(&load(state, call)?.groups, &GROUPS))
}

/// Rules follow a group that is renamed. They do not follow an IP set or an alias.
pub(super) fn save_group(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |_, firewall| save(&mut firewall.groups, &GROUPS, call))?;
    let Some(old) = call.text("rename") else { return Ok(Value::Null) };
    let uses = |rule: &Props| rule.text("type") == Some("group") && rule.text("action") == Some(old);
    let follow = |firewall: &mut Firewall| {
        for rule in firewall.rules.iter_mut().filter(|rule| uses(rule)) {
            rule.set("action", call.given("group"));
        }
    };
    follow(&mut state.firewall);
    state.nodes.values_mut().for_each(|node| follow(&mut node.firewall));
    let guests = state.all_guests().filter(|(.., guest)| guest.firewall.rules.iter().any(uses));
    for vmid in guests.map(|(_, vmid, _)| vmid).collect::<Vec<Vmid>>() {
        if let Some(guest) = state.find_guest_mut(vmid) {
            follow(&mut guest.firewall);
        }
    }
    Ok(Value::Null)
}

pub(super) fn delete_group(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("group");
    change(state, call, |_, firewall| {
        ensure!(rules(firewall, call)?.is_empty(), "Security group '{name}' is not empty");
        firewall.groups.remove(name);
        Ok(())
    })
}

/// What differs between the two kinds of named set.
struct SetKind<T> {
    /// The parameter that holds the name.
    key: &'static str,
    noun: &'static str,
    comment: fn(&T) -> &Option<String>,
    set_comment: fn(&mut T, Option<String>),
}

const IPSETS: SetKind<IpSet> = SetKind {
    key: "name",
    noun: "IPSet",
    comment: |set| &set.comment,
    set_comment: |set, text| set.comment = text,
};
const GROUPS: SetKind<SecurityGroup> = SetKind {
    key: "group",
    noun: "Security group",
    comment: |group| &group.comment,
    set_comment: |group, text| group.comment = text,
};

fn list<T>(sets: &BTreeMap<String, T>, kind: &SetKind<T>) -> Value {
    let digest = digest(&headings(sets, kind));
    let rows = sets.iter().map(|(name, set)| {
        let mut row = row! { "comment": (kind.comment)(set), "digest": digest };
        row[kind.key] = name.as_str().into();
        row
    });
    rows.collect()
}

/// Creates a set. With `rename` it changes that set's name and comment instead.
fn save<T: Default>(sets: &mut BTreeMap<String, T>, kind: &SetKind<T>, call: &Call) -> ApiResult<()> {
    let (name, noun) = (call.given(kind.key).to_ascii_lowercase(), kind.noun);
    let mut set = match call.text("rename") {
        Some(old) => {
            check_digest(call, &headings(sets, kind))?;
            sets.remove(old)
                .ok_or_else(|| ApiError::parameter(kind.key, format!("{noun} '{old}' does not exist")))?
        }
        None => T::default(),
    };
    if let Some(comment) = call.get("comment") {
        (kind.set_comment)(&mut set, Some(comment.clone()).filter(|comment| !comment.is_empty()));
    }
    match sets.insert(name.clone(), set) {
        Some(_) => Err(ApiError::parameter(kind.key, format!("{noun} '{name}' already exists"))),
        None => Ok(()),
    }
}

/// What the digest of a list of sets covers.
fn headings<T>(sets: &BTreeMap<String, T>, kind: &SetKind<T>) -> impl Debug + use<T> {
    sets.iter().map(|(name, set)| (name.clone(), (kind.comment)(set).clone())).collect::<Vec<_>>()
}

fn entries<'a>(firewall: &'a mut Firewall, call: &Call) -> ApiResult<&'a mut Entries> {
    let name = call.given("name");
    let entries = firewall.ipsets.get_mut(name).map(|set| &mut set.entries);
    entries.ok_or_else(|| ApiError::failed(format!("no such IPSet '{name}'")))
}

fn entry(call: &Call) -> Props {
    let mut entry = chosen_nonempty(call, ENTRY);
    entry.retain(|key, _| key != "nomatch" || call.flag("nomatch"));
    entry
}

fn entry_row(cidr: &str, entry: &Props, digest: &str) -> Value {
    joined(typed(entry, ENTRY), row! { "cidr": cidr, "digest": digest })
}

fn no_such_entry() -> ApiError {
    ApiError::parameter("cidr", "no such IP/Network")
}
