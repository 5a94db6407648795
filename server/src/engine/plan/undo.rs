//! What the engine and the catalogue tell each other about undoing a plan.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::BoxFuture;

use crate::{
    engine::reader::{Reader, ToolCall},
    ids::{Upid, Vmid},
    pve::operations::Write,
};

/// Reads what a plan is about to change, or says why it has no undo. It gets the writes of each independent sequence:
/// the plan's own steps, or each branch of its group.
pub(crate) type PrepareUndo =
    for<'a> fn(&'a Reader, Vec<Vec<Arc<Write>>>) -> BoxFuture<'a, Result<Undo, String>>;

/// An undo as it is known before the plan is applied.
pub(crate) struct Undo {
    /// What it will not put back, each as a sentence.
    pub omits: Vec<String>,
    pub finish: FinishUndo,
}

/// Gets the outcome of each sequence, and gives the calls that put back what was done, or why there are none.
type FinishUndo = Box<
    dyn for<'a> FnOnce(&'a Reader, Vec<Outcome>) -> BoxFuture<'a, Result<UndoCalls, String>> + Send + Sync,
>;

#[derive(Default)]
pub(crate) struct UndoCalls {
    pub calls: Vec<ToolCall>,
    pub omits: Vec<String>,
}

impl From<Vec<ToolCall>> for UndoCalls {
    fn from(calls: Vec<ToolCall>) -> Self {
        Self { calls, omits: Vec::new() }
    }
}

/// The undo of a run, which grows with each call that writes.
pub(crate) trait JoinedUndo: Send {
    /// Comes just before a plan is applied that changes these guests. One that `is_final` cannot be taken back.
    fn prepare_for<'a>(
        &'a mut self,
        reader: &'a Reader,
        guests: &'a BTreeSet<Vmid>,
        is_final: bool,
    ) -> BoxFuture<'a, ()>;

    /// Comes after that plan, with the number of its call, and that call's undo or the reason why it has none.
    fn add<'a>(
        &'a mut self,
        reader: &'a Reader,
        number: usize,
        guests: BTreeSet<Vmid>,
        undo: Result<UndoCalls, String>,
    ) -> BoxFuture<'a, ()>;

    fn finish(self: Box<Self>) -> Result<UndoCalls, String>;
}

/// What became of one sequence.
pub(crate) struct Outcome {
    pub progress: Progress,
    /// The last task that it started.
    pub last_task: Option<Upid>,
}

/// In order, from the least that was done to the most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Progress {
    /// Nothing was sent, or Proxmox refused the first write before it changed anything.
    NotBegun,
    /// The first write was answered with an error, or not at all.
    RequestFailed,
    /// Proxmox accepted the first write, and then its task failed or the guest did not reach the state asked for.
    TaskFailed,
    /// The first write is done, and a later one failed.
    Partial,
    /// Its last task was not seen to end.
    Submitted,
    Done,
}
