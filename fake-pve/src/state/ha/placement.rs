//! The node that the HA manager chooses for a resource, by its rules on PVE 9 and its group on PVE 8.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::rules::{self, Affinity, node_priorities};
use crate::state::Cluster;
use crate::state::values::Version;

/// The priority of a node that a rule or group does not list, unless it is strict.
const UNLISTED: i64 = -1;

/// What the rules ask for one resource.
#[derive(Default)]
pub(crate) struct Placement<'a> {
    /// The other resources that move with it.
    pub together: BTreeSet<&'a str>,
    apart: BTreeSet<&'a str>,
    priorities: BTreeMap<&'a str, i64>,
    strict: bool,
    failback: bool,
}

impl Cluster {
    pub(crate) fn ha_placement<'a>(&'a self, sid: &'a str) -> Placement<'a> {
        let Some(resource) = self.ha.resources.get(sid) else { return Placement::default() };
        if self.version == Version::V8 {
            let group = resource.options.get("group").and_then(|name| self.ha.groups.get(name));
            return group.map_or_else(Placement::default, |group| Placement {
                priorities: node_priorities(group.text("nodes").unwrap_or_default()),
                strict: group.flag("restricted"),
                failback: !group.flag("nofailback"),
                ..Placement::default()
            });
        }
        // A rule on one resource of a bundle holds for all of them.
        let rules = rules::in_force(&self.ha.rules, self.nodes.len());
        let bundle = rules::bundle(&rules, sid);
        let negative = rules::naming(&rules, Affinity::Negative, &bundle);
        let opposed = negative.iter().flat_map(|rule| rule.members.difference(&bundle));
        let apart = opposed.flat_map(|other| rules::bundle(&rules, other));
        let node_rule = rules::naming(&rules, Affinity::Node, &bundle).pop();
        let is_other = |other: &&str| *other != sid && self.ha_state(other).is_some_and(|is| is != "ignored");
        Placement {
            together: bundle.iter().copied().filter(is_other).collect(),
            apart: apart.filter(is_other).collect(),
            priorities: node_rule.map(|rule| rule.nodes.clone()).unwrap_or_default(),
            strict: node_rule.is_some_and(|rule| rule.strict),
            failback: resource.options.flag("failback") || !resource.options.contains_key("failback"),
        }
    }

    /// The resources on `node`, or on their way there, that a negative rule keeps apart from `sid`.
    pub(crate) fn ha_blockers<'a>(&'a self, sid: &'a str, node: &str) -> Vec<&'a str> {
        let apart = self.ha_placement(sid).apart.into_iter();
        apart.filter(|other| self.ha_destination(other) == Some(node)).collect()
    }

    /// `None` when the rules leave it no node.
    pub(in crate::state) fn choose_ha_node(&self, sid: &str, current: &str) -> Option<String> {
        let placement = self.ha_placement(sid);
        let priority =
            |node: &str| placement.priorities.get(node).copied().or((!placement.strict).then_some(UNLISTED));
        let count_on = |others: &BTreeSet<&str>, node: &str| {
            others.iter().filter(|other| self.ha_destination(other) == Some(node)).count()
        };
        let mut nodes: Vec<&str> = self.nodes.keys().map(String::as_str).collect();
        nodes.retain(|node| self.takes_ha_guests(node) && priority(node).is_some());
        let has_preference = self.version == Version::V9 || !placement.priorities.is_empty();
        let may_stay = nodes.contains(&current) && count_on(&placement.apart, current) == 0;
        if has_preference && !placement.failback && may_stay {
            return Some(current.into());
        }
        let highest = nodes.iter().map(|node| priority(node)).max()?;
        nodes.retain(|node| priority(node) == highest && count_on(&placement.apart, node) == 0);
        let fullest =
            nodes.iter().copied().min_by_key(|node| Reverse(count_on(&placement.together, node)))?;
        if count_on(&placement.together, fullest) > 0 {
            return Some(fullest.into());
        }
        let before_maintenance = self.ha.resources.get(sid)?.maintenance_node.as_deref();
        let familiar =
            [before_maintenance, Some(current)].into_iter().flatten().find(|node| nodes.contains(node));
        let all = self.ha.resources.keys().map(String::as_str).collect();
        familiar.or_else(|| nodes.iter().copied().min_by_key(|node| count_on(&all, node))).map(String::from)
    }

    /// The node that a resource is on, or is moving to.
    pub(super) fn ha_destination(&self, sid: &str) -> Option<&str> {
        let node = || Some(self.find_guest(super::vmid_of(sid)?)?.1.node.as_str());
        self.ha.resources.get(sid)?.target.as_deref().or_else(node)
    }
}
