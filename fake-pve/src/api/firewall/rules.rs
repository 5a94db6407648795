//! Lists of rules: a firewall's own, and those of the cluster's security groups.

use std::collections::BTreeMap;

use serde_json::Value;

use super::verify::{ip_versions, missing_references, verify};
use super::{LOG_LEVELS, change, load};
use crate::api::param::{Param, choice, formatted, group, int, text};
use crate::api::section::{DELETE, DIGEST, check_digest, chosen, digest, edit, typed};
use crate::api::{Call, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::services::Firewall;
use crate::state::values::Props;

const TYPE: Param = choice("type", "in out forward group");
const ACTION: Param = text("action").pattern(r"[A-Za-z][A-Za-z0-9\-_]+").max_len(20);
const RULE: &[Param] = &[
    TYPE,
    ACTION,
    int("enable").min(0),
    text("comment"),
    text("macro").max_len(128),
    formatted("iface", "pve-iface"),
    formatted("source", "pve-fw-addr-spec").max_len(512),
    formatted("dest", "pve-fw-addr-spec").max_len(512),
    formatted("proto", "pve-fw-protocol-spec"),
    formatted("sport", "pve-fw-sport-spec"),
    formatted("dport", "pve-fw-dport-spec"),
    formatted("icmp-type", "pve-fw-icmp-type-spec"),
    choice("log", LOG_LEVELS),
];
pub(super) const POS: Param = int("pos").min(0);
pub(super) const CREATE: &[Param] = &[group(RULE), TYPE.required(), ACTION.required(), POS, DIGEST];
pub(super) const UPDATE: &[Param] = &[group(RULE), POS, int("moveto").min(0), DELETE, DIGEST];

pub(super) fn list(state: &mut State, call: &Call) -> ApiResult {
    Ok(rows(state, call)?.into())
}

/// Proxmox gives the position back as the text that it was in the path.
pub(super) fn read(state: &mut State, call: &Call) -> ApiResult {
    let mut rows = rows(state, call)?;
    let row = rows.swap_remove(position(&rows, call)?);
    Ok(joined(row, row! { "pos": call.given("pos") }))
}

/// The rule lands first whatever `pos` says, and is off unless enabled.
pub(super) fn create(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |state, firewall| {
        let mut rule = chosen(call, RULE);
        rule.entry("enable".into()).or_insert_with(|| "0".into());
        let rule = verified(rule, state, firewall, call)?;
        rules(firewall, call)?.insert(0, rule);
        Ok(())
    })
}

pub(super) fn update(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |state, firewall| {
        let list = rules(firewall, call)?;
        check_digest(call, list)?;
        let pos = position(list, call)?;
        let mut rule = list.remove(pos);
        // `moveto` counts in the list as it was, and makes Proxmox ignore every other field.
        if let Some(before) = call.number::<usize>("moveto").filter(|&before| before != pos) {
            list.insert((before - usize::from(before > pos)).min(list.len()), rule);
            return Ok(());
        }
        edit(&mut rule, call, RULE)?;
        let rule = verified(rule, state, firewall, call)?;
        rules(firewall, call)?.insert(pos, rule);
        Ok(())
    })
}

pub(super) fn delete(state: &mut State, call: &Call) -> ApiResult {
    change(state, call, |_, firewall| {
        let list = rules(firewall, call)?;
        check_digest(call, list)?;
        list.remove(position(list, call)?);
        Ok(())
    })
}

fn verified(mut rule: Props, state: &State, firewall: &Firewall, call: &Call) -> ApiResult<Props> {
    rule.retain(|_, value| !matches!(value.as_str(), "" | "-"));
    verify(&mut rule, state, firewall, call)?;
    Ok(rule)
}

fn rows(state: &State, call: &Call) -> ApiResult<Vec<Value>> {
    let mut firewall = load(state, call)?;
    let list = std::mem::take(rules(&mut firewall, call)?);
    let digest = digest(&list);
    let rows = list.iter().enumerate().map(|(pos, rule)| {
        let version = ip_versions(rule, state, &firewall).next().map(|(_, version)| version);
        let errors: BTreeMap<_, _> = missing_references(rule, state, &firewall).collect();
        let errors = (!errors.is_empty()).then_some(errors);
        joined(
            typed(rule, RULE),
            row! { "pos": pos, "digest": digest, "ipversion": version, "errors": errors },
        )
    });
    Ok(rows.collect())
}

/// The list that the request's path names.
pub(super) fn rules<'a>(firewall: &'a mut Firewall, call: &Call) -> ApiResult<&'a mut Vec<Props>> {
    let Some(name) = call.get("group") else { return Ok(&mut firewall.rules) };
    let group = firewall.groups.get_mut(name).map(|group| &mut group.rules);
    group.ok_or_else(|| ApiError::failed(format!("no such security group '{name}'")))
}

fn position<T>(rules: &[T], call: &Call) -> ApiResult<usize> {
    let pos = call.number("pos").filter(|&pos| pos < rules.len());
    pos.ok_or_else(|| ApiError::failed(format!("no rule at position {}", call.given("pos"))))
}
