//! What the engine and the catalogue tell each other about undoing a plan.

use futures::future::BoxFuture;

use crate::{
    engine::reader::{Reader, ToolCall},
    error::Result,
    pve::Endpoint,
};

/// Reads what a plan is about to change. It gets the writes of each independent sequence: the plan's own steps, or
/// each branch of its group.
pub(crate) type PrepareUndo =
    for<'a> fn(&'a Reader, Vec<Vec<PlannedWrite>>) -> BoxFuture<'a, Result<Undo, String>>;

/// Reads what became of it, and gives the calls that put it back, or why there are none.
pub(crate) type Undo = Box<
    dyn for<'a> FnOnce(&'a Reader, Vec<Progress>) -> BoxFuture<'a, Result<Vec<ToolCall>, String>>
        + Send
        + Sync,
>;

pub(crate) struct PlannedWrite {
    pub verb: String,
    pub endpoint: Endpoint,
}

/// How far one sequence got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    Failed,
    /// Its last task was not seen to end.
    Submitted,
    Done,
}
