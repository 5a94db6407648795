//! What a call can learn of the drains that all calls of this server are making, and how it announces its own.

use std::{collections::BTreeSet, sync::Arc};

use super::Reader;
use crate::{
    engine::cluster::drains::Drain,
    error::{Kind, Result},
    ids::NodeName,
};

impl Reader {
    /// It sends a request only for a migration that has outlasted its call.
    pub(crate) async fn drained_nodes(&self) -> BTreeSet<NodeName> {
        let drains = &self.context.cluster.drains;
        let mut ended = Vec::new();
        for upid in drains.open_tasks() {
            let has_ended =
                match self.get(crate::pve::api!["nodes", upid.node, "tasks", upid, "status"]).await {
                    Ok(status) => status["status"] == "stopped",
                    // A node that has gone down has taken its task along.
                    Err(error) => matches!(error.kind, Kind::Http(404 | 595)),
                };
            ended.extend(has_ended.then_some(upid));
        }
        drains.nodes_after(&ended)
    }

    /// Fails if the drain would get in the way of another one.
    pub(crate) async fn check_drain(&self, drain: &Drain) -> Result<()> {
        self.drained_nodes().await;
        self.context.cluster.drains.check(drain)
    }

    /// As [`check_drain`](Self::check_drain), and from then on the drain's node is no target for other calls. It is
    /// for a step of a plan, since a preview must not hold up anybody.
    pub(crate) async fn begin_drain(&self, drain: &Arc<Drain>) -> Result<()> {
        self.drained_nodes().await;
        self.context.cluster.drains.begin(drain)
    }

    pub(crate) fn end_drain(&self, drain: &Arc<Drain>) {
        self.context.cluster.drains.end(drain);
    }
}
