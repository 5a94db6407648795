//! Which node each guest goes to.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{BulkAction, bundles::Bundle};
use crate::{
    engine::Node,
    tools::{
        common::{in_units, prelude::*},
        ha::rules::why_unusable,
    },
};

const GIB: i64 = 1 << 30;
/// Each target has a task of its own, and all of them run at once. More are used only for guests that fit nowhere else.
const USUAL_TARGETS: usize = 4;

pub(super) struct Targets {
    rooms: BTreeMap<NodeName, Room>,
    /// The caller named the one target, so its memory is only cause for a warning.
    is_given: bool,
}

struct Room {
    /// The node's free memory, minus what the running guests that were placed on it so far may use. `None` when the
    /// token cannot see it.
    free: Option<i64>,
    /// What the stopped ones will use once started.
    promised: i64,
    is_used: bool,
}

/// Running guests are placed first, beginning with the largest.
pub(super) fn precedence(bundle: &Bundle) -> impl Ord + use<> {
    Reverse((bundle.memory(true), bundle.memory(false)))
}

impl Targets {
    pub(super) fn new(
        nodes: &[Node],
        emptied: &BTreeMap<NodeName, String>,
        args: &BulkAction,
    ) -> Result<Self> {
        let is_wanted = |node: &&Node| match &args.target {
            Some(target) => node.name == *target,
            None => Some(&node.name) != args.selectors.node.as_ref(),
        };
        let why_unfit = |node: &Node| why_unusable(node).or_else(|| emptied.get(&node.name).cloned());
        let room = |node: &Node| {
            // In whole GiB, so that the plan does not change between a preview or a question and the call.
            let free = node
                .row
                .integer("maxmem")
                .zip(node.row.integer("mem"))
                .map(|(all, used)| (all - used) / GIB * GIB);
            (node.name.clone(), Room { free, promised: 0, is_used: false })
        };
        let rooms: BTreeMap<_, _> =
            nodes.iter().filter(is_wanted).filter(|node| why_unfit(node).is_none()).map(room).collect();
        match &args.target {
            Some(target) if rooms.is_empty() => {
                let reason = nodes.iter().find(|node| is_wanted(node) && node.online).and_then(why_unfit);
                let reason = reason.unwrap_or_else(|| format!("no node {target} is online."));
                Err(Error::blocked(format!("`target`: {reason}")))
            }
            None if rooms.is_empty() => Err(Error::blocked(
                "No other node is online, and out of maintenance, to take the guests. A node that is being drained takes none.",
            )),
            None if rooms.values().all(|room| room.free.is_none()) => Err(Error::blocked(
                "Without Sys.Audit on /nodes the token cannot see which node has free memory. Pass `target`.",
            )),
            target => Ok(Self { rooms, is_given: target.is_some() }),
        }
    }

    pub(super) fn names(&self) -> Vec<NodeName> {
        self.rooms.keys().cloned().collect()
    }

    /// Of the `open` nodes, the one with the most memory left.
    pub(super) fn place(&mut self, bundle: &Bundle, open: &[NodeName]) -> Result<NodeName, String> {
        let memory = bundle.memory(true);
        let is_given = self.is_given;
        let has_enough_targets = self.rooms.values().filter(|room| room.is_used).count() >= USUAL_TARGETS;
        let fits = |room: &Room| is_given || memory == 0 || room.free.is_some_and(|free| free >= memory);
        let fitting =
            self.rooms.iter_mut().filter(|(name, room)| open.binary_search(name).is_ok() && fits(room));
        let (name, room) = fitting
            .min_by_key(|(_, room)| {
                Reverse((has_enough_targets && room.is_used, room.free.map(|free| free - room.promised)))
            })
            .ok_or_else(|| {
                format!("no node that could take it has {} of memory left.", in_units(memory as f64))
            })?;
        room.is_used = true;
        room.free = room.free.map(|free| free - memory);
        room.promised += bundle.memory(false);
        Ok(name.clone())
    }

    pub(super) fn overbooked(&self) -> impl Iterator<Item = String> {
        self.rooms.iter().filter_map(|(name, room)| {
            let lacking = -room.free.filter(|free| *free < 0)?;
            Some(format!(
                "The running guests may use {} more memory than {name} has free.",
                in_units(lacking as f64)
            ))
        })
    }
}
