//! Undoing a change to a list of firewall rules. A rule is known only by its position, which anyone's change can shift,
//! so each undo first makes sure of its rule.

use std::sync::Arc;

use super::{
    Reversal, Undoable,
    calls::{api_write, call, list_of, path_of},
    state_before,
    values::{as_text, check_no_mask, contradicts, differs, keys, rows},
};
use crate::{
    engine::{Endpoint, Guard, ToolCall, Watched},
    pve::{
        methods::Request,
        operations::{self, Write},
    },
    tools::{
        common::prelude::*,
        firewall::{AddFirewallRule, DeleteFirewallRule},
    },
};

/// What a listed rule or a request has beside the rule's settings.
const NOT_SETTINGS: [&str; 5] = ["delete", "digest", "ipversion", "moveto", "pos"];
const SHIFTED: &str =
    "Someone else has changed the rules since this call, so its rule cannot be told from theirs.";

/// The arguments that name the request's firewall to the firewall tools, if they serve it.
pub(super) fn scope_of(request: &Request) -> Option<Value> {
    match (request.param("vmid"), request.param("node"), request.param("group").or(request.param("vnet"))) {
        (Some(vmid), ..) => Some(json!({ "scope": "guest", "vmid": vmid.parse::<Vmid>().ok() })),
        (None, Some(node), _) => Some(json!({ "scope": "node", "node": node })),
        (None, None, None) => Some(json!({ "scope": "cluster" })),
        (None, None, Some(_)) => None,
    }
}

struct Rules {
    path: Endpoint,
    scope: Option<Value>,
}

pub(super) async fn rules(
    pve: &Reader,
    write: &Write,
    change: operations::Change,
    later: &[Arc<Write>],
) -> Undoable<Reversal> {
    let request = &write.request;
    let is_new = change == operations::Change::Create;
    let list =
        Rules { path: if is_new { path_of(request) } else { list_of(request) }, scope: scope_of(request) };
    let sent = settings_of(&request.endpoint.params().iter().cloned().collect());
    let unset: Vec<_> = request.items("delete").map(str::to_owned).collect();
    // Proxmox puts a new rule first, and `moveto` counts in the list that still has the rule in its old place.
    let pos: usize = if is_new { 0 } else { request.text("pos").parse().unwrap_or(0) };
    let mut requests = [request].into_iter().chain(later.iter().map(|write| &write.request));
    let moved_to = requests.find_map(|request| request.text("moveto").parse::<usize>().ok());
    let before = if is_new { Vec::new() } else { in_order(&state_before(pve, list.path.clone()).await?) };
    let old = before.get(pos).cloned().unwrap_or_default();
    if change == operations::Change::Delete {
        check_no_mask("", &old)?;
    }
    keys(&sent).chain(unset.iter().map(String::as_str)).try_for_each(|key| check_no_mask(key, &old[key]))?;
    Ok(Reversal::reading(list.path.clone(), move |listed| {
        let (guard, after) = (Watched::at(list.path.clone()).expecting(&listed), in_order(&listed));
        let last = after.len().saturating_sub(1);
        let now_at = moved_to.map_or(pos, |to| if to > pos { to - 1 } else { to }.min(last));
        Ok(match change {
            operations::Change::Create => {
                let candidates = (0..after.len()).filter(|index| is_as_sent(&after[*index], &sent));
                vec![
                    list.delete(candidates.min_by_key(|index| index.abs_diff(now_at)).ok_or(SHIFTED)?, guard),
                ]
            }
            operations::Change::Delete => list.add(old, pos, guard),
            operations::Change::Edit if without(&before, pos) != without(&after, now_at) => {
                return Err(SHIFTED.into());
            }
            operations::Change::Edit if moved_to.is_some() => {
                let back = json!({ "moveto": if pos > now_at { pos + 1 } else { pos } });
                Vec::from_iter(
                    (now_at != pos).then(|| api_write("PUT", &list.path.join(now_at), back, guard)),
                )
            }
            operations::Change::Edit => {
                let new = after.get(pos).ok_or(SHIFTED)?;
                let named = keys(&sent).chain(unset.iter().map(String::as_str));
                let (set, added): (Vec<_>, Vec<_>) =
                    named.filter(|key| differs(key, &old, new)).partition(|key| old.get(key).is_some());
                let mut params: Value = set.iter().map(|key| (*key, old[*key].clone())).collect();
                if !added.is_empty() {
                    params["delete"] = added.join(",").into();
                }
                Vec::from_iter(
                    (params != json!({})).then(|| api_write("PUT", &list.path.join(pos), params, guard)),
                )
            }
        })
    }))
}

fn settings_of(rule: &Value) -> Value {
    keys(rule).filter(|key| !NOT_SETTINGS.contains(key)).map(|key| (key, rule[key].clone())).collect()
}

fn in_order(listed: &Value) -> Vec<Value> {
    let mut rules: Vec<_> = rows(listed).collect();
    rules.sort_by_key(|rule| rule.integer("pos"));
    rules.into_iter().map(settings_of).collect()
}

fn without(rules: &[Value], pos: usize) -> Vec<&Value> {
    rules.iter().enumerate().filter(|(index, _)| *index != pos).map(|(_, rule)| rule).collect()
}

/// A later step enables a new rule, and Proxmox lists a rule without `log` as one with `nolog`.
fn is_as_sent(rule: &Value, sent: &Value) -> bool {
    let is_set = |rule: &Value, key: &str| !matches!(as_text(&rule[key]).trim(), "" | "nolog");
    let mut all = keys(rule).chain(keys(sent)).filter(|key| *key != "enable");
    all.all(|key| is_set(rule, key) == is_set(sent, key) && !contradicts(sent.text(key), &rule[key]))
}

impl Rules {
    fn delete(self, pos: usize, guard: Guard) -> ToolCall {
        match self.scope {
            Some(scope) => call::<DeleteFirewallRule>(merged(scope, json!({ "pos": pos })), guard),
            None => api_write("DELETE", &self.path.join(pos), json!({}), guard),
        }
    }

    fn add(self, rule: Value, pos: usize, guard: Guard) -> Vec<ToolCall> {
        if let Some(scope) = self.scope {
            let settings = keys(&rule).map(|key| (key.replace('-', "_"), rule[key].clone())).collect();
            let placed = json!({ "enable": rule.flag("enable"), "pos": pos });
            return vec![call::<AddFirewallRule>(merged(merged(scope, settings), placed), guard)];
        }
        if pos == 0 {
            return vec![api_write("POST", &self.path, rule, guard)];
        }
        // At the top the rule would overrule all others, so it stays off until it is in its place.
        let enable = rule
            .flag("enable")
            .then(|| api_write("PUT", &self.path.clone().join(pos), json!({ "enable": 1 }), None));
        let create = api_write("POST", &self.path, merged(rule, json!({ "enable": 0 })), guard);
        let place = api_write("PUT", &self.path.join(0), json!({ "moveto": pos + 1 }), None);
        [create, place].into_iter().chain(enable).collect()
    }
}
