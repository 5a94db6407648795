//! What the steps of a plan gave.

use std::{ops::Deref, time::Duration};

use serde_json::Value;

use super::guest::Finished;
use crate::{engine::wait::TaskReport, error::Error, ids::Upid};

/// What a step gave.
#[derive(Debug, Default)]
pub struct Output {
    /// False for a step that was skipped, or that a failure before it kept from running.
    pub ran: bool,
    pub took: Duration,
    /// Why the step failed. What it had given by then is kept.
    pub error: Option<Error>,
    /// The reply's `data`, or the value of a check; null after an observation that failed.
    pub data: Value,
    pub upid: Option<Upid>,
    /// Present if the task was awaited.
    pub task: Option<TaskReport>,
    /// For a guest command.
    pub finished: Option<Finished>,
    /// For a group, what became of each branch.
    pub branches: Vec<SequenceResult>,
}

/// What became of a plan's steps or a branch's. A sequence that began has one output for each step.
pub type SequenceResult = Result<Vec<Output>, Stopped>;

/// A sequence that failed or never began. It can stand for its error.
#[derive(Debug)]
pub struct Stopped {
    pub error: Error,
    /// Empty if it never began.
    pub outputs: Vec<Output>,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.ran && self.error.is_none()
    }

    /// The outputs of each branch of a group, with the error that ended the branch.
    pub fn into_branches(self) -> impl Iterator<Item = (Vec<Output>, Option<Error>)> {
        self.branches.into_iter().map(|branch| match branch {
            Ok(outputs) => (outputs, None),
            Err(Stopped { error, outputs }) => (outputs, Some(error)),
        })
    }
}

impl Deref for Stopped {
    type Target = Error;

    fn deref(&self) -> &Error {
        &self.error
    }
}
