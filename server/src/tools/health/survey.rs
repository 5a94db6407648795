//! The reads of one call. A read is made only if a rule needs it, and one that fails becomes a gap in the report.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{need::Need, subjects::Subjects};
use crate::{engine::Endpoint, pve::ha, tools::common::prelude::*};

pub(crate) const NO_TIME: &str = "No answer within `timeout_seconds`.";
pub(crate) const OFFLINE: &str = "The node is offline.";
pub(crate) const NOT_REPORTING: &str = "The node has stopped reporting its state.";
pub(crate) const CLUSTER: &str = "the cluster";

/// By the node's name. A node that could not be read is missing.
pub(crate) type ByNode<T> = BTreeMap<String, T>;

/// Something that could not be read.
pub(crate) struct Gap {
    pub need: Need,
    pub subject: String,
    pub reason: String,
}

pub(crate) struct Survey<'a> {
    pub pve: &'a Reader,
    pub deadline: Instant,
    subjects: Subjects,
    needs: BTreeSet<Need>,
    gaps: Mutex<Vec<Gap>>,
}

impl Deref for Survey<'_> {
    type Target = Subjects;

    fn deref(&self) -> &Subjects {
        &self.subjects
    }
}

impl<'a> Survey<'a> {
    pub(crate) fn new(pve: &'a Reader, subjects: Subjects, needs: &[Need], deadline: Instant) -> Self {
        Self { pve, deadline, subjects, needs: Need::with_foundations(needs), gaps: Mutex::default() }
    }

    pub(crate) fn finish(self) -> (Subjects, Vec<Gap>) {
        (self.subjects, self.gaps.into_inner())
    }

    pub(crate) fn wants(&self, need: Need) -> bool {
        self.needs.contains(&need)
    }

    pub(crate) fn missed(&self, need: Need, subject: impl Into<String>, reason: impl Into<String>) {
        self.gaps.lock().push(Gap { need, subject: subject.into(), reason: reason.into() });
    }

    /// `None` if no rule needs it, or if it fails.
    pub(crate) async fn read<T>(
        &self,
        need: Need,
        subject: &str,
        read: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        if !self.wants(need) {
            return None;
        }
        match self.pve.within(self.deadline, read).await {
            Some(Ok(part)) => return Some(part),
            Some(Err(error)) => self.missed(need, subject, error.message),
            None => self.missed(need, subject, NO_TIME),
        }
        None
    }

    pub(crate) fn may_audit_cluster(&self, need: Need) -> bool {
        let is_held = self.rights.holds("/", "Sys.Audit");
        if !is_held {
            self.missed(need, CLUSTER, self.rights.lack("/", "Sys.Audit"));
        }
        is_held
    }

    /// For a read that takes `Sys.Audit` on `/`.
    pub(crate) async fn of_cluster<T>(&self, need: Need, read: impl Future<Output = Result<T>>) -> Option<T> {
        if self.may_audit_cluster(need) { self.read(need, CLUSTER, read).await } else { None }
    }

    /// Whether the node is up and the token may look at it.
    pub(crate) fn can_audit(&self, need: Need, node: &str) -> bool {
        let reason = match self.rights.holds(&format!("/nodes/{node}"), "Sys.Audit") {
            _ if self.is_offline(node) => OFFLINE.to_owned(),
            false => self.rights.lack("/nodes", "Sys.Audit"),
            true => return true,
        };
        self.missed(need, format!("node {node}"), reason);
        false
    }

    /// Whether nodes outside the scope bear on the answer. For one guest they do only if HA may move it.
    pub(crate) fn needs_peers(&self) -> bool {
        self.wants(Need::Peers) && self.only_guest().is_none_or(|row| ha::is_managed(&row.hastate))
    }

    /// Reads something of every node that can be audited, from all at once.
    pub(crate) async fn on_nodes<T, F: Future<Output = Result<T>>>(
        &self,
        need: Need,
        read: impl Fn(String) -> F,
    ) -> ByNode<T> {
        let mut reads = Vec::new();
        for node in self.inventory.nodes.iter() {
            let purpose = match self.has_node(&node.name) {
                true => need,
                false if node.online && need.is_compared() && self.needs_peers() => Need::Peers,
                false => continue,
            };
            if self.wants(need) && self.can_audit(purpose, &node.name) {
                reads.push(self.on_node(purpose, node.name.to_string(), read(node.name.to_string())));
            }
        }
        let replies = join_all(reads).await;
        replies.into_iter().flatten().collect()
    }

    async fn on_node<T>(
        &self,
        need: Need,
        node: String,
        read: impl Future<Output = Result<T>>,
    ) -> Option<(String, T)> {
        let part = self.read(need, &format!("node {node}"), read).await?;
        Some((node, part))
    }

    /// The list at `path`, such as `["disks", "list"]`, below each node.
    pub(crate) async fn lists(&self, need: Need, path: &[&str]) -> ByNode<Vec<Value>> {
        self.on_nodes(need, |node| self.pve.model().read_list(below(&node, path), &[])).await
    }

    /// The object at `path` below each node.
    pub(crate) async fn objects(&self, need: Need, path: &[&str]) -> ByNode<Value> {
        self.on_nodes(need, |node| self.pve.model().read_object(below(&node, path))).await
    }
}

fn below(node: &str, path: &[&str]) -> Endpoint {
    path.iter().fold(api!["nodes", node], Endpoint::join)
}
