//! The HA rules that keep guests together or apart. PVE 8 has none.

use std::collections::BTreeSet;

use crate::{
    engine::model::Guests,
    pve::{ha, split_list},
    tools::common::{GuestRow, Moved, prelude::*},
};

#[derive(Default)]
pub(crate) struct Affinities {
    together: Vec<Rule>,
    apart: Vec<Rule>,
}

struct Rule {
    name: String,
    members: BTreeSet<Vmid>,
}

impl Affinities {
    /// `rules` are those that are in force.
    pub(super) fn new(rules: &[Value]) -> Self {
        let having = |affinity: &str| -> Vec<Rule> {
            let chosen = rules.iter().filter(|rule| rule.text("affinity") == affinity);
            let parse = |rule: &Value| Rule {
                name: rule.text("rule").to_owned(),
                members: split_list(rule.text("resources")).filter_map(ha::vmid_of).collect(),
            };
            chosen.map(parse).collect()
        };
        Self { together: having("positive"), apart: having("negative") }
    }

    /// The guest and all that HA keeps together with it. Rules that share a guest act as one.
    pub(super) fn group_of(&self, vmid: Vmid) -> BTreeSet<Vmid> {
        let mut group = BTreeSet::from([vmid]);
        while let Some(rule) = self
            .together
            .iter()
            .find(|rule| !rule.members.is_disjoint(&group) && !rule.members.is_subset(&group))
        {
            group.extend(rule.members.iter().copied());
        }
        group
    }

    /// Why HA would not take the guest to `target`. Of the other guests, those count that run on one of the
    /// `remaining` nodes, or have been `moved` to one.
    pub(crate) fn objection(
        &self,
        vmid: Vmid,
        target: &str,
        guests: &Guests,
        remaining: &[&str],
        moved: &Moved,
    ) -> Option<String> {
        let node_of = |other: &Vmid| -> Option<String> {
            let row = guests.with_id(*other).filter(|row| *other != vmid && is_kept_running(row))?;
            let node = moved.get(other).map_or(row.node(), String::as_str);
            remaining.contains(&node).then(|| node.to_owned())
        };
        let group = self.group_of(vmid);
        // What keeps one guest of a group away from a node keeps the whole group away.
        for rule in self.apart.iter().filter(|rule| !rule.members.is_disjoint(&group)) {
            if rule.members.difference(&group).filter_map(node_of).any(|node| node == target) {
                return Some(format!("the HA rule {} keeps it apart from a guest there", rule.name));
            }
        }
        let of_partners: Vec<String> = group.iter().filter_map(node_of).collect();
        let elsewhere = of_partners.first().filter(|_| of_partners.iter().all(|node| node != target))?;
        Some(format!("an HA rule keeps it together with a guest that would be on {elsewhere}"))
    }
}

/// Whether HA would start this guest elsewhere.
pub(crate) fn is_kept_running(row: &GuestRow) -> bool {
    ha::is_managed(&row.hastate) && (row.hastate == "started" || row.status == "running")
}
