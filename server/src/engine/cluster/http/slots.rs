//! Bounds on concurrent requests.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const OVERALL: usize = 8;
/// A node has three workers. This leaves one to its other users, and most slots to other nodes when it hangs.
const PER_NODE: usize = 2;

pub struct Slots {
    overall: Arc<Semaphore>,
    nodes: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Default for Slots {
    fn default() -> Self {
        Self { overall: Arc::new(Semaphore::new(OVERALL)), nodes: Mutex::default() }
    }
}

impl Slots {
    /// The node's slot comes first, so that a queue for one node holds none of the shared slots.
    pub async fn take(&self, node: Option<&str>) -> [Option<OwnedSemaphorePermit>; 2] {
        let on_node = match node {
            Some(node) => self.of_node(node).acquire_owned().await.ok(),
            None => None,
        };
        [on_node, self.overall.clone().acquire_owned().await.ok()]
    }

    fn of_node(&self, node: &str) -> Arc<Semaphore> {
        let mut nodes = self.nodes.lock().unwrap_or_else(PoisonError::into_inner);
        nodes.get(node).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Callers can make up node names, so idle entries go.
            nodes.retain(|_, slots| slots.strong_count() > 0);
            let slots = Arc::new(Semaphore::new(PER_NODE));
            nodes.insert(node.to_owned(), Arc::downgrade(&slots));
            slots
        })
    }
}
