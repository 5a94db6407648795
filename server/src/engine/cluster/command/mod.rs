//! A command as SSH and the guest agent carry it: what to run, and what came back.

mod argv;
mod capture;

use std::time::Duration;

pub use argv::Argv;
pub(super) use argv::STARTED;
pub(crate) use capture::{Capture, fitting, whole_characters};

/// What a transport is asked to do.
pub(in crate::engine) struct Job<'a> {
    pub argv: Argv,
    pub stdin: &'a [u8],
    pub time_limit: Duration,
    /// Empty. Each stream gets a copy.
    pub capture: Capture,
    pub cancellation: &'a super::Cancellation,
}

/// What a transport saw, once it had handed a command over.
pub(in crate::engine) struct Ran {
    pub stdout: Capture,
    pub stderr: Capture,
    pub end: End,
    pub took: Duration,
}

pub(in crate::engine) enum End {
    Exited(i64),
    Overdue,
    Refused(String),
    Unknown(String),
}
