//! Undoing a change to a list of firewall rules, positions included.

use super::{Subject, Undoable, Write, call, changed_keys, dedicated::raw, rows, state_before};
use crate::{
    engine::{Endpoint, Guard, ToolCall, Watched},
    tools::{
        common::prelude::*,
        firewall::{AddFirewallRule, DeleteFirewallRule},
    },
};

/// What a listed rule has beside its settings.
const NOT_SETTINGS: [&str; 3] = ["digest", "ipversion", "pos"];

/// The arguments that name this firewall to the firewall tools, if they serve it.
pub(super) fn scope_of(path: &[&str]) -> Option<Value> {
    match path {
        ["cluster", "firewall", "rules" | "options", ..] => Some(json!({ "scope": "cluster" })),
        ["nodes", node, "firewall", ..] => Some(json!({ "scope": "node", "node": node })),
        ["nodes", _, _, vmid, "firewall", ..] => {
            Some(json!({ "scope": "guest", "vmid": vmid.parse::<Vmid>().ok() }))
        }
        _ => None,
    }
}

pub(super) async fn rules(pve: &Reader, writes: &[Write]) -> Undoable<Subject> {
    let (write, number) = (&writes[0], |text: Option<&str>| text.and_then(|text| text.parse::<usize>().ok()));
    let (verb, length) = (write.verb(), write.endpoint.segments().len());
    let list = write.path_up_to(if verb == "POST" { length } else { length - 1 });
    // Proxmox puts a new rule first, and `moveto` counts in the list that still has the rule in its old place.
    let pos = if verb == "POST" { 0 } else { number(write.param("pos")).unwrap_or(0) };
    let moved_to = writes.iter().find_map(|write| number(write.param("moveto")));
    let before = if verb == "POST" { Value::Null } else { state_before(pve, list.clone()).await? };
    let old = settings_at(&before, pos);
    Ok(Subject::reading(list.clone(), move |after, _| {
        let guard = Watched::at(list.clone()).expecting(&after);
        let last = rows(&after).count().saturating_sub(1);
        let now_at = moved_to.map_or(pos, |to| if to > pos { to - 1 } else { to }.min(last));
        Ok(match verb {
            "POST" => vec![delete(&list, now_at, guard)],
            "DELETE" => add(&list, old, pos, guard),
            _ if moved_to.is_some() => {
                let back = json!({ "moveto": if pos > now_at { pos + 1 } else { pos } });
                Vec::from_iter((now_at != pos).then(|| raw("PUT", &list.join(now_at), back, guard)))
            }
            _ => {
                let new = settings_at(&after, pos);
                let (added, changed): (Vec<_>, Vec<_>) =
                    changed_keys(&old, &new).into_iter().partition(|key| old.get(key).is_none());
                let mut params: Value = changed.iter().map(|key| (*key, old[*key].clone())).collect();
                if !added.is_empty() {
                    params["delete"] = added.join(",").into();
                }
                Vec::from_iter((params != json!({})).then(|| raw("PUT", &list.join(pos), params, guard)))
            }
        })
    }))
}

fn settings_at(rules: &Value, pos: usize) -> Value {
    let rule = rows(rules).find(|rule| rule.integer("pos") == Some(pos as i64)).and_then(Value::as_object);
    let settings = rule.into_iter().flatten().filter(|(key, _)| !NOT_SETTINGS.contains(&key.as_str()));
    settings.map(|(key, value)| (key, value.clone())).collect()
}

fn delete(list: &Endpoint, pos: usize, guard: Guard) -> ToolCall {
    match scope_of(&list.segments()) {
        Some(scope) => call::<DeleteFirewallRule>(merged(scope, json!({ "pos": pos })), guard),
        None => raw("DELETE", &list.clone().join(pos), json!({}), guard),
    }
}

fn add(list: &Endpoint, rule: Value, pos: usize, guard: Guard) -> Vec<ToolCall> {
    let Some(scope) = scope_of(&list.segments()) else {
        let place = (pos > 0).then(|| raw("PUT", &list.clone().join(0), json!({ "moveto": pos + 1 }), None));
        return [raw("POST", list, rule, guard)].into_iter().chain(place).collect();
    };
    let settings =
        rule.as_object().into_iter().flatten().map(|(key, value)| (key.replace('-', "_"), value.clone()));
    let placed = json!({ "enable": rule.flag("enable"), "pos": pos });
    vec![call::<AddFirewallRule>(merged(merged(scope, settings.collect()), placed), guard)]
}
