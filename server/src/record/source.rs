//! Reading a cluster for its recording: what cannot be read is noted, and the rest goes on.

use std::{collections::BTreeMap, fmt::Display};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    engine::{Endpoint, Reader},
    error::{Kind, Result},
};

/// Proxmox has three workers a node, and the cluster is in use.
const AT_ONCE: usize = 6;
const MOST_NAMED: usize = 10;

pub(crate) struct Source<'a> {
    pub reader: &'a Reader,
    /// By Proxmox's clock.
    pub now: i64,
    /// By what is missing and why: whose it is.
    gaps: Mutex<BTreeMap<(&'static str, String), Vec<String>>>,
}

/// What a read is for, such as the `firewall` of `guest 100`.
#[derive(Clone, Copy)]
pub(super) struct Part<'a>(pub &'static str, pub Whose<'a>);

pub(super) type Whose<'a> = &'a (dyn Display + Sync);

pub(super) const CLUSTER: Whose<'static> = &"the cluster";

impl<'a> Source<'a> {
    pub(crate) async fn new(reader: &'a Reader) -> Result<Self> {
        Ok(Self { now: reader.now().await?, reader, gaps: Mutex::default() })
    }

    pub(super) async fn try_get(&self, endpoint: Endpoint) -> Result<Value> {
        self.reader.get(endpoint).await
    }

    /// Null if it cannot be read.
    pub(super) async fn get(&self, part: Part<'_>, endpoint: Endpoint) -> Value {
        self.or_note(part, self.try_get(endpoint).await)
    }

    pub(super) async fn rows(&self, part: Part<'_>, endpoint: Endpoint) -> Vec<Value> {
        match self.get(part, endpoint).await {
            Value::Array(rows) => rows.into_iter().filter(Value::is_object).collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn or_note(&self, part: Part, result: Result<Value>) -> Value {
        result.unwrap_or_else(|error| {
            match error.kind {
                Kind::Http(403) => self.note(part, "the token lacks the privilege"),
                _ => self.note(part, error.message.split(". ").next().unwrap_or_default()),
            }
            Value::Null
        })
    }

    pub(super) fn note(&self, Part(what, whose): Part, why: &str) {
        self.gaps.lock().entry((what, why.to_owned())).or_default().push(whose.to_string());
    }

    /// A line for each kind of gap.
    pub(crate) fn gaps(&self) -> Vec<String> {
        let line = |((what, why), mut whose): ((&str, String), Vec<String>)| {
            whose.sort();
            whose.dedup();
            let others = whose.split_off(whose.len().min(MOST_NAMED)).len();
            let others = if others > 0 { format!(" and {others} more") } else { String::new() };
            format!("{what} of {}{others}: {why}", whose.join(", "))
        };
        std::mem::take(&mut *self.gaps.lock()).into_iter().map(line).collect()
    }
}

/// The results in order, a few reads at a time.
pub(super) fn each<'a, T: Send + 'a>(
    reads: impl IntoIterator<Item = impl Future<Output = T> + Send + 'a>,
) -> BoxFuture<'a, Vec<T>> {
    stream::iter(Vec::from_iter(reads)).buffered(AT_ONCE).collect().boxed()
}
