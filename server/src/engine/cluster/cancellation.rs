//! Giving up on a write that has not begun.

use tokio_util::sync::CancellationToken;

use crate::error::{Cause, Error, Kind, Result};

/// The default is never cancelled, which is right for every step after a guest's first.
#[derive(Clone, Default)]
pub(in crate::engine) struct Cancellation {
    pub by_caller: CancellationToken,
    pub by_shutdown: CancellationToken,
    /// Ends only waiting: a write that finds its way free still goes.
    pub of_waiting: CancellationToken,
}

impl Cancellation {
    /// Waits in a queue, such as for a request slot, unless the call is cancelled first.
    pub(crate) async fn queue<T>(&self, turn: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.by_caller.cancelled() => {}
            () = self.by_shutdown.cancelled() => {}
            // A task that has used up its share of the thread would otherwise find a free turn not ready.
            turn = tokio::task::unconstrained(turn) => return Ok(turn),
            () = self.of_waiting.cancelled() => {}
        }
        Err(Self::error())
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        [&self.by_caller, &self.by_shutdown, &self.of_waiting].iter().any(|token| token.is_cancelled())
    }

    pub(crate) fn error() -> Error {
        Error::new(Kind::Cancelled, "The call was cancelled before this began, so nothing was sent.")
            .caused_by(Cause::NotBegun)
    }
}
