//! The affinity rules of PVE 9, and the conflicts for which the manager drops one.

use std::collections::{BTreeMap, BTreeSet};

use crate::state::values::{Props, split_list};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Affinity {
    Node,
    Positive,
    Negative,
}

pub(super) struct Rule<'a> {
    id: &'a str,
    pub affinity: Affinity,
    pub members: BTreeSet<&'a str>,
    /// With their priorities.
    pub nodes: BTreeMap<&'a str, i64>,
    pub strict: bool,
}

/// Reads a list such as `pve1:2,pve2`.
pub(crate) fn node_priorities(list: &str) -> BTreeMap<&str, i64> {
    let entries = split_list(list).map(|entry| entry.split_once(':').unwrap_or((entry, "0")));
    entries.map(|(node, priority)| (node, priority.parse().unwrap_or(0))).collect()
}

fn enabled(rules: &BTreeMap<String, Props>) -> Vec<Rule<'_>> {
    let enabled = rules.iter().filter(|(_, rule)| !rule.flag("disable"));
    let parsed = enabled.map(|(id, rule)| Rule {
        id,
        affinity: match (rule.text("type"), rule.text("affinity")) {
            (Some("node-affinity"), _) => Affinity::Node,
            (_, Some("negative")) => Affinity::Negative,
            _ => Affinity::Positive,
        },
        members: split_list(rule.text("resources").unwrap_or_default()).collect(),
        nodes: node_priorities(rule.text("nodes").unwrap_or_default()),
        strict: rule.flag("strict"),
    });
    parsed.collect()
}

/// The rules that are enabled and in no conflict.
pub(super) fn in_force(rules: &BTreeMap<String, Props>, node_count: usize) -> Vec<Rule<'_>> {
    let dropped = conflicts(rules, node_count);
    enabled(rules).into_iter().filter(|rule| !dropped.contains_key(rule.id)).collect()
}

/// `sid` and all that positive rules keep with it, also by way of one another.
pub(super) fn bundle<'a>(rules: &[Rule<'a>], sid: &'a str) -> BTreeSet<&'a str> {
    let mut bundle = BTreeSet::from([sid]);
    loop {
        let known = bundle.len();
        for rule in rules.iter().filter(|rule| rule.affinity == Affinity::Positive) {
            if !rule.members.is_disjoint(&bundle) {
                bundle.extend(&rule.members);
            }
        }
        if bundle.len() == known {
            return bundle;
        }
    }
}

/// The rules of one affinity that name any of `members`.
pub(super) fn naming<'r, 'a>(
    rules: &'r [Rule<'a>],
    affinity: Affinity,
    members: &BTreeSet<&'a str>,
) -> Vec<&'r Rule<'a>> {
    rules.iter().filter(|rule| rule.affinity == affinity && !rule.members.is_disjoint(members)).collect()
}

/// What is wrong with each rule's `resources`, by the rule's id.
pub(crate) fn conflicts(rules: &BTreeMap<String, Props>, node_count: usize) -> BTreeMap<&str, Vec<String>> {
    let rules = enabled(rules);
    let mut found: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (rule, problem) in rules.iter().flat_map(|rule| conflicts_of(rule, &rules, node_count)) {
        let problems = found.entry(rule).or_default();
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }
    found
}

/// A conflict counts against each rule that takes part in it.
fn conflicts_of<'a>(rule: &Rule<'a>, rules: &[Rule<'a>], node_count: usize) -> Vec<(&'a str, String)> {
    let mut found = Vec::new();
    let mut blame = |culprits: &[&Rule<'a>], problem: &str| {
        found.extend(culprits.iter().map(|culprit| (culprit.id, problem.to_owned())));
    };
    let node_rules = naming(rules, Affinity::Node, &rule.members);
    if rule.affinity == Affinity::Node {
        for sid in &rule.members {
            if node_rules.iter().any(|other| other.id != rule.id && other.members.contains(sid)) {
                blame(&[rule], &format!("resource '{sid}' is already used in another node affinity rule"));
            }
        }
        return found;
    }
    if rule.members.len() < 2 {
        blame(&[rule], "rule is ineffective as there are less than two resources");
    }
    if let (Affinity::Positive, Some(first)) = (rule.affinity, rule.members.first()) {
        let together = bundle(rules, first);
        for negative in naming(rules, Affinity::Negative, &together) {
            if negative.members.intersection(&together).count() > 1 {
                blame(&[rule], "rule shares two or more resources with a negative resource affinity rule");
                blame(
                    &[negative],
                    "rule shares two or more resources with a positive resource affinity rule",
                );
            }
        }
        let competing = naming(rules, Affinity::Node, &together);
        if competing.len() > 1 {
            blame(&[rule], "resources are in multiple node affinity rules");
            blame(
                &competing,
                "at least one resource is in a positive resource affinity rule and there are other resources in \
                 at least one other node affinity rule already",
            );
        }
    }
    if rule.affinity == Affinity::Negative {
        if rule.members.len() > node_count {
            blame(&[rule], "rule defines more resources than available nodes");
        }
        let nodes: BTreeSet<_> = node_rules.iter().flat_map(|other| other.nodes.keys()).collect();
        let placed: BTreeSet<_> =
            node_rules.iter().flat_map(|other| other.members.intersection(&rule.members)).collect();
        if nodes.len() < placed.len() {
            blame(
                &[rule],
                "two or more resources are restricted to less nodes than available to the resources",
            );
            blame(
                &node_rules,
                "at least one resource is in a negative resource affinity rule and this rule would restrict \
                 these to less nodes than available to the resources",
            );
        }
    }
    if node_rules.iter().any(|other| other.nodes.values().min() != other.nodes.values().max()) {
        blame(&[rule], "resources are in node affinity rules with multiple priorities");
        blame(
            &node_rules,
            "resources are in a resource affinity rule and cannot be in a node affinity rule with multiple \
             priorities",
        );
    }
    found
}
