//! JSON-RPC batches, which MCP 2025-03-26 requires: the replies to one go out together, as an array.

use std::collections::HashSet;

use rmcp::model::RequestId;
use serde_json::Value;

#[derive(Default)]
pub(super) struct Batches(Vec<Batch>);

struct Batch {
    awaited: HashSet<RequestId>,
    replies: Vec<Value>,
}

impl Batches {
    /// Gives the whole answer if there is no request to wait for.
    pub(super) fn open(&mut self, awaited: HashSet<RequestId>, refusals: Vec<Value>) -> Option<Value> {
        self.0.push(Batch { awaited, replies: refusals });
        self.close_if_whole(self.0.len() - 1)
    }

    pub(super) fn awaits(&self, id: &RequestId) -> bool {
        self.0.iter().any(|batch| batch.awaited.contains(id))
    }

    /// Takes a request's reply, or none if it was cancelled. Gives the whole answer after a batch's last.
    pub(super) fn settle(&mut self, id: &RequestId, reply: Option<Value>) -> Option<Value> {
        let index = self.0.iter_mut().position(|batch| batch.awaited.remove(id))?;
        self.0[index].replies.extend(reply);
        self.close_if_whole(index)
    }

    fn close_if_whole(&mut self, index: usize) -> Option<Value> {
        let whole = self.0[index].awaited.is_empty().then(|| self.0.swap_remove(index))?;
        (!whole.replies.is_empty()).then(|| whole.replies.into())
    }
}
