//! What a file descriptor leads to. A pipe ends when its last writer is dropped.

use std::sync::Arc;

use tokio::sync::{Mutex, mpsc};

use super::Machine;

pub(super) const BROKEN_PIPE: &str = "Broken pipe";
const BAD_DESCRIPTOR: &str = "Bad file descriptor";

#[derive(Clone)]
pub(super) enum Stream {
    Null,
    Closed,
    Read(Arc<Mutex<Source>>),
    Write(mpsc::Sender<Vec<u8>>),
    /// Appends to the file with this key.
    File(String),
}

pub(super) struct Source {
    unread: Vec<u8>,
    more: mpsc::Receiver<Vec<u8>>,
}

pub(super) fn pipe() -> (mpsc::Sender<Vec<u8>>, mpsc::Receiver<Vec<u8>>) {
    mpsc::channel(8)
}

impl Stream {
    pub(super) fn reading(more: mpsc::Receiver<Vec<u8>>) -> Self {
        Self::Read(Arc::new(Mutex::new(Source { unread: Vec::new(), more })))
    }

    pub(super) fn holding(unread: Vec<u8>) -> Self {
        Self::Read(Arc::new(Mutex::new(Source { unread, more: pipe().1 })))
    }

    /// The next bytes, through the first `until` at most; `None` at the end.
    pub(super) async fn read(&self, until: Option<u8>) -> Option<Vec<u8>> {
        let Self::Read(source) = self else { return None };
        let mut source = source.lock().await;
        while source.unread.is_empty() {
            source.unread = source.more.recv().await?;
        }
        let found = until.and_then(|until| source.unread.iter().position(|byte| *byte == until));
        let end = found.map_or(source.unread.len(), |at| at + 1);
        Some(source.unread.drain(..end).collect())
    }

    /// Reads to the end, or until it has at least `enough`.
    pub(super) async fn read_up_to(&self, enough: usize) -> Vec<u8> {
        let mut all = Vec::new();
        while all.len() < enough
            && let Some(bytes) = self.read(None).await
        {
            all.extend(bytes);
        }
        all
    }

    pub(super) async fn write(&self, machine: &Machine, bytes: Vec<u8>) -> Result<(), &'static str> {
        match self {
            _ if bytes.is_empty() => Ok(()),
            Self::Null => Ok(()),
            Self::Write(pipe) => pipe.send(bytes).await.map_err(|_| BROKEN_PIPE),
            Self::File(key) => machine.disk().append(key, &bytes),
            Self::Closed | Self::Read(_) => Err(BAD_DESCRIPTOR),
        }
    }
}
