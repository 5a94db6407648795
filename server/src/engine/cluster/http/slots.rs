//! Bounds on concurrent requests.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

pub(in crate::engine) struct Slots {
    overall: Arc<Queue>,
    per_node: usize,
    nodes: Mutex<HashMap<String, Weak<Queue>>>,
}

struct Queue {
    free: Arc<Semaphore>,
    last_reply: Mutex<Instant>,
}

/// Held while a request is under way.
pub(super) struct Slot(Vec<(Arc<Queue>, OwnedSemaphorePermit)>);

impl Slots {
    /// A node has three workers. This leaves one to its other users, and most slots to other nodes when it hangs.
    pub(crate) fn of_client() -> Self {
        Self::new(16, 2)
    }

    /// More than any one client can take, so that a busy client never keeps a second one waiting.
    pub(super) fn of_cluster() -> Self {
        Self::new(20, 3)
    }

    fn new(overall: usize, per_node: usize) -> Self {
        Self { overall: Queue::new(overall), per_node, nodes: Mutex::default() }
    }

    /// Takes a slot of each of `all`. Gives up when a queue has had no reply for the time of `timeout`.
    pub(super) async fn take(all: [&Self; 2], node: Option<&str>, timeout: Duration) -> Option<Slot> {
        // A node's slot comes first, so that a queue for one node holds none of the shared slots.
        let queues = all.iter().flat_map(|slots| {
            node.map(|node| slots.of_node(node)).into_iter().chain([slots.overall.clone()])
        });
        let mut held = Vec::new();
        for queue in queues.collect::<Vec<_>>() {
            let permit = queue.wait(timeout).await?;
            held.push((queue, permit));
        }
        Some(Slot(held))
    }

    fn of_node(&self, node: &str) -> Arc<Queue> {
        let mut nodes = self.nodes.lock();
        nodes.get(node).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Callers can make up node names, so idle entries go.
            nodes.retain(|_, queue| queue.strong_count() > 0);
            let queue = Queue::new(self.per_node);
            nodes.insert(node.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }
}

impl Queue {
    fn new(slots: usize) -> Arc<Self> {
        Arc::new(Self { free: Arc::new(Semaphore::new(slots)), last_reply: Mutex::new(Instant::now()) })
    }

    async fn wait(&self, timeout: Duration) -> Option<OwnedSemaphorePermit> {
        let (mut turn, mut deadline) = (pin!(self.free.clone().acquire_owned()), Instant::now() + timeout);
        while deadline > Instant::now() {
            if let Ok(permit) = timeout_at(deadline, &mut turn).await {
                return permit.ok();
            }
            deadline = *self.last_reply.lock() + timeout;
        }
        None
    }
}

impl Slot {
    /// Tells those who wait that their queue moves.
    pub(super) fn note_reply(&self) {
        for (queue, _) in &self.0 {
            *queue.last_reply.lock() = Instant::now();
        }
    }
}
