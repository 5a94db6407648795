//! The one way to read something of many guests or nodes.

use std::collections::BTreeMap;

use futures::future::{BoxFuture, join_all};
use tokio::time::Instant;

use super::{GuestRow, Model, Node};
use crate::{
    error::Result,
    ids::{NodeName, Vmid},
    pve::Guest,
};

/// As many as one client may have in flight to one node.
const READS_A_NODE: usize = 2;

/// Something that is read from a certain node.
pub(crate) trait OnNode: Sync {
    /// `None` if any node can answer.
    fn answering_node(&self) -> Option<&NodeName>;
}

impl OnNode for NodeName {
    fn answering_node(&self) -> Option<&NodeName> {
        Some(self)
    }
}

impl OnNode for Node {
    fn answering_node(&self) -> Option<&NodeName> {
        Some(&self.name)
    }
}

impl OnNode for Guest {
    fn answering_node(&self) -> Option<&NodeName> {
        Some(&self.node)
    }
}

impl OnNode for GuestRow {
    fn answering_node(&self) -> Option<&NodeName> {
        Some(&self.guest.node)
    }
}

impl OnNode for Vmid {
    fn answering_node(&self) -> Option<&NodeName> {
        None
    }
}

/// All nodes are read at once, and each node's items a few at a time. So a node that hangs holds up no other, no
/// request times out in a long queue, and only a few replies are in memory together.
pub(crate) struct FanOut<'m, 'i, I> {
    model: Model<'m>,
    items: Vec<&'i I>,
    deadline: Option<Instant>,
    reads_a_node: usize,
}

impl<'m> Model<'m> {
    pub(crate) fn each<'i, I: OnNode + 'i>(
        self,
        items: impl IntoIterator<Item = &'i I>,
    ) -> FanOut<'m, 'i, I> {
        FanOut { model: self, items: items.into_iter().collect(), deadline: None, reads_a_node: READS_A_NODE }
    }
}

impl<'m, 'i, I: OnNode> FanOut<'m, 'i, I> {
    /// The items that have not been read by then are left out of the result.
    pub(crate) fn until(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Leaves each node room for the call's other requests, even if one of these hangs.
    pub(crate) fn one_at_a_time(self) -> Self {
        Self { reads_a_node: 1, ..self }
    }

    /// Each item with its result, in the order given. Once a node is found dead, its items fail without a request.
    pub(crate) fn read<'f, T, F>(
        self,
        read: impl Fn(&'i I) -> F + Send + Sync + 'f,
    ) -> BoxFuture<'f, Vec<(&'i I, Result<T>)>>
    where
        T: Send + 'f,
        F: Future<Output = Result<T>> + Send + 'f,
        'm: 'f,
        'i: 'f,
    {
        let Self { model, items, deadline, reads_a_node } = self;
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        let mut queues: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, item) in items.iter().enumerate() {
            let count = counts.entry(item.answering_node()).or_default();
            *count += 1;
            queues.entry((item.answering_node(), *count % reads_a_node)).or_default().push(index);
        }
        let queues: Vec<Vec<usize>> = queues.into_values().collect();
        Box::pin(async move {
            let read_at = |index: usize| -> BoxFuture<'f, Result<T>> {
                let item = items[index];
                let reading = read(item);
                match item.answering_node() {
                    Some(node) => Box::pin(model.ask_node(node, reading)),
                    None => Box::pin(reading),
                }
            };
            let mut workers = Vec::new();
            for queue in queues {
                workers.push(work_through(model, queue, deadline, &read_at));
            }
            let mut results: Vec<_> = join_all(workers).await.into_iter().flatten().collect();
            results.sort_by_key(|(index, _)| *index);
            results.into_iter().map(|(index, result)| (items[index], result)).collect()
        })
    }
}

async fn work_through<T, F: Future<Output = T>>(
    model: Model<'_>,
    queue: Vec<usize>,
    deadline: Option<Instant>,
    read_at: &impl Fn(usize) -> F,
) -> Vec<(usize, T)> {
    let mut results = Vec::new();
    for index in queue {
        // Remembered parts are ready at once, and thousands of them in a row must not hold up other calls.
        tokio::task::coop::consume_budget().await;
        let result = match deadline {
            Some(deadline) => model.reader.within(deadline, read_at(index)).await,
            None => Some(read_at(index).await),
        };
        let Some(result) = result else { break };
        results.push((index, result));
    }
    results
}
