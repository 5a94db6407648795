//! What a call remembers of its reads.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Model;
use crate::{
    error::{Error, Kind, Result},
    ids::NodeName,
};

/// The name of a cluster. Only a server with one cluster leaves it without.
type ClusterName = Option<String>;
type Slot = Arc<OnceCell<Result<Arc<dyn Any + Send + Sync>>>>;

#[derive(Default)]
pub(in crate::engine) struct Memory {
    parts: Mutex<HashMap<(ClusterName, TypeId, String), Slot>>,
    /// Each request to a dead node takes up to half a minute to fail, so the first failure stands for the rest.
    dead_nodes: Mutex<HashMap<(ClusterName, NodeName), Error>>,
}

impl Memory {
    pub(in crate::engine) fn forget(&self) {
        self.parts.lock().clear();
        self.dead_nodes.lock().clear();
    }
}

impl Model<'_> {
    /// The part of this type and key, which `read` gives the first time. A failure is remembered too, and callers that
    /// ask at the same time share one read.
    pub(crate) fn part<'f, T: Any + Send + Sync>(
        self,
        key: impl Into<String>,
        read: impl Future<Output = Result<T>> + Send + 'f,
    ) -> BoxFuture<'f, Result<Arc<T>>> {
        let key = (self.cluster.name.clone(), TypeId::of::<T>(), key.into());
        let slot = match self.is_fresh {
            true => Slot::default(),
            false => self.reader.memory.parts.lock().entry(key).or_default().clone(),
        };
        // Boxed, so that the futures of the many callers stay small.
        let read = Box::pin(read);
        Box::pin(async move {
            let stored = slot.get_or_init(|| async move { read.await.map(erase_type) }).await.clone()?;
            stored.downcast().map_err(|_| Error::new(Kind::Internal, "A remembered read has another type."))
        })
    }

    pub(super) fn mark_dead(self, node: &NodeName, why: Error) {
        self.reader.memory.dead_nodes.lock().insert((self.cluster.name.clone(), node.clone()), why);
    }

    /// Makes a read that `node` has to answer, unless the node is known to be dead.
    pub(super) async fn ask_node<T>(
        self,
        node: &NodeName,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let key = (self.cluster.name.clone(), node.clone());
        let why_dead = self.reader.memory.dead_nodes.lock().get(&key).cloned();
        if let Some(error) = why_dead.filter(|_| !self.is_fresh) {
            return Err(error);
        }
        read.await.inspect_err(|error| {
            if matches!(error.kind, Kind::Unreachable | Kind::Http(595 | 596)) {
                self.mark_dead(node, error.clone());
            }
        })
    }
}

fn erase_type<T: Any + Send + Sync>(part: T) -> Arc<dyn Any + Send + Sync> {
    Arc::new(part)
}
