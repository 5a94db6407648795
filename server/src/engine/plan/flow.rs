//! When a step runs, and what counts as its failure.
//!
//! These can only keep a step from running or make it fail. What a step sends is fixed in the plan, so the checks, a
//! preview, a question and the audit log see everything that can happen.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;

use super::{Action, Output, Step};
use crate::{engine::reader::Reader, error::Result};

pub(in crate::engine) type Check =
    Box<dyn for<'a> Fn(&'a Reader, &'a [Output]) -> BoxFuture<'a, Result<Value>> + Send + Sync>;

type RetryTest = Box<dyn Fn(&Output, &[Output]) -> bool + Send + Sync>;

type Judge = Box<dyn Fn(&Output, &[Output]) -> Result<()> + Send + Sync>;

type Test = Box<dyn Fn(&[Output]) -> bool + Send + Sync>;

#[derive(Default)]
pub(in crate::engine) struct Flow {
    pub role: Role,
    pub condition: Option<Condition>,
    pub judge: Option<Judge>,
    pub retry: Option<Retry>,
    pub may_fail: bool,
    pub is_cancellable: bool,
    /// How long its task is awaited, if not for the usual time.
    pub task_limit: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::engine) enum Role {
    /// It runs unless an earlier step has failed.
    #[default]
    Ordinary,
    AfterFailure,
    CleanUp,
}

pub(in crate::engine) struct Condition {
    words: String,
    pub holds: Test,
}

pub(in crate::engine) struct Retry {
    pub times: u32,
    pub is_called_for: RetryTest,
}

/// How a group takes up its branches.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Pace {
    pub at_once: usize,
    pub first_alone: bool,
    pub stops_at_failure: bool,
}

impl Flow {
    /// When the step runs, in words. `None` for a step that simply takes its turn.
    pub(in crate::engine) fn when(&self) -> Option<String> {
        let role = match self.role {
            Role::Ordinary => None,
            Role::AfterFailure => Some("only after a failure"),
            Role::CleanUp => Some("as clean-up, also after a failure or a cancel"),
        };
        match (role, &self.condition) {
            (None, None) => None,
            (Some(role), None) => Some(role.to_owned()),
            (None, Some(condition)) => Some(format!("only if {}", condition.words)),
            (Some(role), Some(condition)) => Some(format!("{role}, and only if {}", condition.words)),
        }
    }
}

impl Step {
    /// A step that only reads, and may wait or fail. It gets the outputs of the earlier steps of its sequence, and its
    /// value is its output's `data`. A cancel ends it, unless it is part of a clean-up.
    pub fn check<F>(words: impl Into<String>, check: F) -> Self
    where
        F: for<'a> Fn(&'a Reader, &'a [Output]) -> BoxFuture<'a, Result<Value>> + Send + Sync + 'static,
    {
        Self::new(Action::Check(Box::new(check)), words).cancellable()
    }

    pub fn pause(duration: Duration, words: impl Into<String>) -> Self {
        Self::check(words, move |pve, _| {
            // Nothing in a copy needs time to come up.
            let duration = if pve.context.policy.controls.is_rehearsal { Duration::ZERO } else { duration };
            tokio::time::sleep(duration).map(|()| Ok(Value::Null)).boxed()
        })
    }

    /// For a group: no other branch begins until the first has ended. If that one skipped a step for lack of work, it
    /// has shown nothing, and the next goes alone too.
    pub fn first_alone(mut self) -> Self {
        if let Action::Group { pace, .. } = &mut self.action {
            pace.first_alone = true;
        }
        self
    }

    /// For a group: no further branch begins once one has failed. Those under way go on to their end.
    pub fn stopping_at_failure(mut self) -> Self {
        if let Action::Group { pace, .. } = &mut self.action {
            pace.stops_at_failure = true;
        }
        self
    }

    /// `judge` gets the step's output and those of the earlier steps. Its error is the step's failure.
    pub fn judged_by(
        mut self,
        judge: impl Fn(&Output, &[Output]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.flow.judge = Some(Box::new(judge));
        self
    }

    /// The step runs only when an earlier one has failed, and the sequence's first write was completed. A cancel is no
    /// failure.
    pub fn after_failure(mut self) -> Self {
        self.flow.role = Role::AfterFailure;
        self
    }

    /// The step runs after a success, a failure or a cancel, once the sequence's first write was completed.
    pub fn as_clean_up(mut self) -> Self {
        self.flow.role = Role::CleanUp;
        self
    }

    /// The step is skipped unless `holds` for the outputs of the earlier steps. `words` follow "only if".
    pub fn only_if(
        mut self,
        words: impl Into<String>,
        holds: impl Fn(&[Output]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.flow.condition = Some(Condition { words: words.into(), holds: Box::new(holds) });
        self
    }

    /// Runs the step again, after growing pauses, while `is_called_for` says so of its output and the earlier ones. A
    /// write is sent at most once, so this is only for a check, or for a command that merely looks.
    pub(crate) fn retried(
        mut self,
        times: u32,
        is_called_for: impl Fn(&Output, &[Output]) -> bool + Send + Sync + 'static,
    ) -> Self {
        if matches!(self.action, Action::Check(_) | Action::Command(_)) {
            self.flow.retry = Some(Retry { times, is_called_for: Box::new(is_called_for) });
        }
        self
    }

    /// The step's failure is kept in its output, and the sequence goes on. A write that was sent and failed then counts
    /// as completed for the clean-up, which has to look at what it left.
    pub fn may_fail(mut self) -> Self {
        self.flow.may_fail = true;
        self
    }

    /// A cancel ends the sequence here although it has begun. A guest command under way is left to itself. A task is
    /// still awaited, since it would hold a lock against the clean-up.
    pub fn cancellable(mut self) -> Self {
        self.flow.is_cancellable = true;
        self
    }

    /// The step's task is awaited for this long, whatever the caller's `wait` says.
    pub fn awaited_up_to(mut self, limit: Duration) -> Self {
        self.flow.task_limit = Some(limit);
        self
    }
}
