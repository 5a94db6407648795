//! Where HA's rules (PVE 9) and groups (PVE 8) want a guest.

use std::collections::{BTreeMap, BTreeSet};

use super::affinity::Affinities;
use crate::{
    engine::Node,
    pve::{ha, split_list},
    tools::common::prelude::*,
};

/// The priority of a node that a rule or group does not list, unless it is strict.
const UNLISTED: i64 = -1;

pub(crate) async fn read_rules(pve: &Reader) -> Result<Vec<Value>> {
    pve.model().read_list(api!["cluster", "ha", "rules"], &["rule"]).await
}

pub(crate) async fn read_groups(pve: &Reader) -> Result<Vec<Value>> {
    pve.model().read_list(api!["cluster", "ha", "groups"], &["group"]).await
}

fn members(rule: &Value) -> impl Iterator<Item = Vmid> {
    split_list(rule.text("resources")).filter_map(ha::vmid_of)
}

/// The rules that name this guest. PVE 8 has none.
pub(crate) async fn rules_of(pve: &Reader, vmid: Vmid) -> Result<Vec<Value>> {
    let mut rules = if pve.is_before_pve_9().await? { Vec::new() } else { read_rules(pve).await? };
    rules.retain(|rule| members(rule).any(|member| member == vmid));
    Ok(rules)
}

/// The rules that Proxmox deletes along with this guest's HA resource, because it is their only member.
pub(crate) async fn rules_only_of(pve: &Reader, vmid: Vmid) -> Vec<String> {
    let rules = pve
        .or_warn("The HA rules, of which one may go with it,", rules_of(pve, vmid).await)
        .unwrap_or_default();
    let only_its = rules.iter().filter(|rule| members(rule).eq([vmid]));
    only_its.map(|rule| rule.text("rule").to_owned()).collect()
}

/// Why the HA manager places no guest on this node, if it does not.
pub(crate) fn why_unusable(node: &Node) -> Option<String> {
    match node.row.text("hastate") {
        "maintenance" => Some(format!("Node {} is in maintenance mode.", node.name)),
        _ if !node.online => Some(format!("Node {} is offline.", node.name)),
        "" | "online" => None,
        other => Some(format!("The HA manager has node {} in the state {other}.", node.name)),
    }
}

#[derive(Default)]
pub(crate) struct NodePreferences {
    by_guest: BTreeMap<Vmid, Preference>,
    /// The guests that HA leaves on any node that they may use, even when they prefer another.
    without_failback: BTreeSet<Vmid>,
    usable_nodes: Vec<NodeName>,
    pub affinities: Affinities,
}

struct Preference {
    /// Such as `rule near-the-radio`.
    source: String,
    priorities: BTreeMap<String, i64>,
    is_strict: bool,
}

impl Preference {
    /// `None` for a node that the guest may not use.
    fn priority(&self, node: &str) -> Option<i64> {
        self.priorities.get(node).copied().or((!self.is_strict).then_some(UNLISTED))
    }
}

impl NodePreferences {
    pub(crate) async fn read(pve: &Reader, nodes: &[Node]) -> Result<Self> {
        let (has_groups, resources) = tokio::try_join!(
            pve.is_before_pve_9(),
            pve.model().read_list(api!["cluster", "ha", "resources"], &[])
        )?;
        let mut sources = if has_groups { read_groups(pve).await? } else { read_rules(pve).await? };
        // The manager ignores a rule that is in conflict with another.
        sources.retain(|source| !source.flag("disable") && source.get("errors").is_none());
        let affinities = Affinities::new(&sources);
        sources.retain(|source| source.get("nodes").is_some());
        let usable = nodes.iter().filter(|node| why_unusable(node).is_none());
        let mut all = Self {
            usable_nodes: usable.map(|node| node.name.clone()).collect(),
            affinities,
            ..Self::default()
        };
        for resource in &resources {
            let Some(vmid) = ha::vmid_of(resource.text("sid")) else { continue };
            let source = sources.iter().find(|source| match has_groups {
                true => source["group"] == resource["group"],
                false => members(source).any(|member| member == vmid),
            });
            // PVE 9 has this switch on the resource, and PVE 8 on the group.
            let is_switched_off = resource.get("failback").is_some() && !resource.flag("failback");
            if is_switched_off || source.is_some_and(|group| group.flag("nofailback")) {
                all.without_failback.insert(vmid);
            }
            let Some(source) = source else { continue };
            let noun = if has_groups { "group" } else { "rule" };
            let nodes =
                split_list(source.text("nodes")).map(|node| node.split_once(':').unwrap_or((node, "0")));
            let preference = Preference {
                source: format!("{noun} {}", source.text(noun)),
                priorities: nodes
                    .map(|(node, priority)| (node.into(), priority.parse().unwrap_or(0)))
                    .collect(),
                is_strict: source.flag("strict") || source.flag("restricted"),
            };
            all.by_guest.insert(vmid, preference);
        }
        Ok(all)
    }

    /// Why HA would not leave this guest on `target` while it is meant to run.
    pub(crate) fn objection(&self, vmid: Vmid, target: &NodeName) -> Option<String> {
        let preference = self.by_guest.get(&vmid)?;
        let source = &preference.source;
        if preference.priority(target).is_none() {
            let allowed = Vec::from_iter(preference.priorities.keys().map(String::as_str)).join(", ");
            return Some(format!("the HA {source} allows it only on {allowed}"));
        }
        let best = self.usable_nodes.iter().max_by_key(|node| preference.priority(node))?;
        (!self.stays_on(vmid, target) && preference.priority(best) > preference.priority(target))
            .then(|| format!("HA would move it straight to {best}, which the {source} prefers (failback)"))
    }

    /// Whether failback is off, so that HA does not move the guest from `node` for the sake of a better one.
    pub(crate) fn stays_on(&self, vmid: Vmid, node: &str) -> bool {
        self.without_failback.contains(&vmid) && self.priority(vmid, node).is_some()
    }

    /// Whether the guest may use `node`, and prefers no usable node to it.
    pub(crate) fn is_a_first_choice(&self, vmid: Vmid, node: &str) -> bool {
        let priority = self.priority(vmid, node);
        priority.is_some() && self.usable_nodes.iter().all(|other| self.priority(vmid, other) <= priority)
    }

    /// As [`Self::priority`], but guests that HA keeps together share the preferences that any of them has.
    pub(crate) fn priority_of_group(&self, vmid: Vmid, node: &str) -> Option<i64> {
        let mut highest = UNLISTED;
        for member in self.affinities.group_of(vmid) {
            highest = highest.max(self.priority(member, node)?);
        }
        Some(highest)
    }

    /// `None` for a node that the guest may not use. Without a rule or a group, all nodes are alike.
    pub(crate) fn priority(&self, vmid: Vmid, node: &str) -> Option<i64> {
        self.by_guest.get(&vmid).map_or(Some(UNLISTED), |preference| preference.priority(node))
    }
}

/// How to get HA's guests off a node against their rules. No API call does it.
pub(crate) fn maintenance_advice(node: &NodeName) -> String {
    format!(
        "To empty {node} of HA guests, put it in maintenance mode: call proxmox_node_maintenance, or run \
         `ha-manager crm-command node-maintenance enable {node}` on a node."
    )
}
