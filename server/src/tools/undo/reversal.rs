//! The undo of one sequence of writes, from the time that it is prepared to the time that its outcome is known.

use std::collections::BTreeSet;

use futures::{FutureExt, future::BoxFuture};

use super::{Undoable, state_at, values::check_no_mask};
use crate::{
    engine::{DESPITE_ARGUMENT, Endpoint, Outcome, Progress, Risk, ToolCall, UndoCalls},
    tools::common::prelude::*,
};

pub(super) struct Reversal {
    /// What it is known beforehand not to put back.
    pub omits: Vec<String>,
    /// A sequence that got less far than this has changed nothing.
    pub least_progress: Progress,
    calls: MakeCalls,
}

type MakeCalls =
    Box<dyn for<'a> FnOnce(&'a Reader, Outcome) -> BoxFuture<'a, Undoable<UndoCalls>> + Send + Sync>;

impl Reversal {
    pub(super) fn new<F>(calls: F) -> Self
    where
        F: for<'a> FnOnce(&'a Reader, Outcome) -> BoxFuture<'a, Undoable<UndoCalls>> + Send + Sync + 'static,
    {
        Self { omits: Vec::new(), least_progress: Progress::Partial, calls: Box::new(calls) }
    }

    /// For calls that follow from the request and the state before alone.
    pub(super) fn known(calls: Vec<ToolCall>) -> Undoable<Self> {
        calls.iter().try_for_each(|call| check_no_mask("", &call.arguments))?;
        Ok(Self::new(move |_, _| std::future::ready(Ok(calls.into())).boxed()))
    }

    /// `calls` gets the reply to `read` once the plan is applied, which is null if the thing is gone.
    pub(super) fn reading<T: Into<UndoCalls>>(
        read: Endpoint,
        calls: impl FnOnce(Value) -> Undoable<T> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |pve, _| async move { calls(state_at(pve, read).await?).map(Into::into) }.boxed())
    }

    /// For a write of which a part can stand although it got only this far.
    pub(super) fn also_after(self, least_progress: Progress) -> Self {
        Self { least_progress, ..self }
    }

    pub(super) fn omitting(mut self, omits: impl IntoIterator<Item = String>) -> Self {
        self.omits.extend(omits);
        self
    }

    /// Adds calls that follow its own.
    pub(super) fn then(self, more: Vec<ToolCall>) -> Self {
        self.editing_calls(|calls| calls.extend(more))
    }

    /// The state before the plan had these risks already, so they must not keep its calls from putting it back.
    pub(super) fn despite(self, risks: BTreeSet<Risk>) -> Self {
        if risks.is_empty() {
            return self;
        }
        let ids: Vec<String> = risks.iter().map(Risk::to_string).collect();
        self.editing_calls(move |calls| {
            for call in calls {
                if crate::tools::ALL.iter().any(|tool| tool.name == call.tool && tool.takes_despite) {
                    call.arguments[DESPITE_ARGUMENT] = json!(ids);
                }
            }
        })
    }

    fn editing_calls(self, edit: impl FnOnce(&mut Vec<ToolCall>) + Send + Sync + 'static) -> Self {
        let least_progress = self.least_progress;
        let omits = self.omits.clone();
        let edited = Self::new(move |pve, outcome| {
            async move {
                let mut undo = (self.calls)(pve, outcome).await?;
                edit(&mut undo.calls);
                Ok(undo)
            }
            .boxed()
        });
        edited.also_after(least_progress).omitting(omits)
    }

    /// For the last write of a sequence: if that write is the one that failed, only the `earlier` one is undone.
    pub(super) fn unless_partial(self, earlier: Undoable<Self>) -> Self {
        Self::new(move |pve, outcome| {
            async move {
                let chosen = if outcome.progress == Progress::Partial { earlier? } else { self };
                chosen.finish(pve, outcome).await
            }
            .boxed()
        })
    }

    pub(super) async fn finish(self, pve: &Reader, outcome: Outcome) -> Undoable<UndoCalls> {
        let mut undo = (self.calls)(pve, outcome).await?;
        undo.calls.iter().try_for_each(|call| check_no_mask("", &call.arguments))?;
        undo.omits.extend(self.omits);
        Ok(undo)
    }
}
