//! `/cluster/ha/rules`, which PVE 9 has in place of groups.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{COMMENT, DELETE, DIGEST, edited};
use crate::api::param::{Param, choice, flag, formatted, group, text};
use crate::api::section::{check_digest, chosen, digest, typed};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::ha::rules::{conflicts, node_priorities};
use crate::state::values::Version::V9;
use crate::state::values::{Props, split_list};

const ID: Param = formatted("rule", "pve-configid").required();
const TYPE: Param = choice("type", "node-affinity resource-affinity");
const RESOURCES: Param = formatted("resources", "pve-ha-resource-id-list");
const OPTIONS: &[Param] = &[
    RESOURCES,
    choice("affinity", "positive negative"),
    formatted("nodes", "pve-ha-node-list"),
    COMMENT,
    flag("strict"),
    flag("disable"),
];

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/cluster/ha/rules", list).only(V9).needs("/", "Sys.Audit").params(&[TYPE, text("resource")]),
    Route::get("/cluster/ha/rules/{rule}", read).only(V9).needs("/", "Sys.Audit").params(&[ID]),
    Route::post("/cluster/ha/rules", create).only(V9).needs("/", "Sys.Console").params(&[
        ID,
        TYPE.required(),
        group(OPTIONS),
        RESOURCES.required(),
    ]),
    Route::put("/cluster/ha/rules/{rule}", update).only(V9).needs("/", "Sys.Console").params(&[
        ID,
        TYPE.required(),
        group(OPTIONS),
        DELETE,
        DIGEST,
    ]),
    Route::delete("/cluster/ha/rules/{rule}", delete).only(V9).needs("/", "Sys.Console").params(&[ID]),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let has = |row: &Value, key: &str, wanted: Option<&str>| {
        wanted
            .is_none_or(|wanted| split_list(row[key].as_str().unwrap_or_default()).any(|item| item == wanted))
    };
    let is_wanted =
        |row: &Value| has(row, "type", call.text("type")) && has(row, "resources", call.text("resource"));
    Ok(rows(state).into_iter().filter(is_wanted).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("rule");
    let row = rows(state).into_iter().find(|row| row["rule"] == id);
    row.ok_or_else(|| ApiError::failed(format!("no such ha rule '{id}'")))
}

fn rows(state: &State) -> Vec<Value> {
    let (rules, digest) = (&state.ha.rules, digest(&state.ha.rules));
    let conflicts = conflicts(rules, state.nodes.len());
    let rows = rules.iter().zip(1..).map(|((id, rule), order): (_, u32)| {
        let errors = conflicts.get(id.as_str()).map(|problems| row! { "resources": problems });
        joined(typed(rule, OPTIONS), row! { "rule": id, "digest": digest, "order": order, "errors": errors })
    });
    rows.collect()
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let (id, rule) = (call.given("rule"), chosen(call, &[TYPE, group(OPTIONS)]));
    let needed = own_options(&rule)[0];
    ensure!(rule.contains_key(needed), "missing value for required option '{needed}'");
    ensure!(!state.ha.rules.contains_key(id), "create ha rule failed: HA rule '{id}' already defined");
    store(state, call, rule).map_err(|error| error.prefixed("create ha rule failed: "))
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("rule");
    let rule = check_digest(call, &state.ha.rules).and_then(|()| {
        let old = state
            .ha
            .rules
            .get(id)
            .ok_or_else(|| ApiError::failed(format!("HA rule '{id}' does not exist")))?;
        ensure!(old.text("type") == call.text("type"), "unexpected property 'type'");
        let mut rule = edited(old, call, OPTIONS, &["resources", "nodes", "affinity"])?;
        // `disable=0` is ignored: only `delete=disable` enables a rule again.
        if old.flag("disable") && rule.contains_key("disable") {
            rule.set("disable", 1);
        }
        Ok(rule)
    });
    rule.and_then(|rule| store(state, call, rule)).map_err(|error| error.prefixed("update HA rules failed: "))
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    state.reviewing_ha(|state| state.ha.rules.remove(call.given("rule")));
    Ok(Value::Null)
}

/// The options that only this rule's type has. The first is required.
fn own_options(rule: &Props) -> &'static [&'static str] {
    if rule.text("type") == Some("node-affinity") { &["nodes", "strict"] } else { &["affinity"] }
}

fn store(state: &mut State, call: &Call, mut rule: Props) -> ApiResult {
    for key in ["nodes", "strict", "affinity"] {
        ensure!(!rule.contains_key(key) || own_options(&rule).contains(&key), "unexpected property '{key}'");
    }
    rule.retain(|key, value| key != "disable" || value != "0");
    if call.contains_key("resources") {
        let sids = Vec::from_iter(BTreeSet::from_iter(call.list("resources")));
        ensure!(!sids.is_empty(), "no resources were specified");
        let unmanaged: Vec<_> =
            sids.iter().copied().filter(|sid| !state.ha.resources.contains_key(*sid)).collect();
        ensure!(unmanaged.is_empty(), "cannot use unmanaged resource(s) {}.", unmanaged.join(", "));
        rule.set("resources", sids.join(","));
    }
    if let Some(nodes) = call.text("nodes").map(node_priorities) {
        ensure!(!nodes.is_empty(), "no nodes were specified");
        let unknown: Vec<_> = nodes.keys().copied().filter(|node| !state.nodes.contains_key(*node)).collect();
        ensure!(unknown.is_empty(), "cannot use non-existent node(s) {}.", unknown.join(", "));
        let entries = nodes.iter().map(|(node, priority)| match priority {
            0 => node.to_string(),
            _ => format!("{node}:{priority}"),
        });
        rule.set("nodes", entries.collect::<Vec<_>>().join(","));
    }
    let (id, mut rules) = (call.given("rule"), state.ha.rules.clone());
    rules.insert(id.into(), rule);
    if let Some(problems) = conflicts(&rules, state.nodes.len()).get(id) {
        return Err(ApiError::failed(format!(
            "400 Rule '{id}' is invalid.\nresources: {}",
            problems.join(", ")
        )));
    }
    state.reviewing_ha(|state| state.ha.rules = rules);
    Ok(Value::Null)
}
