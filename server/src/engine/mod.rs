//! Runs a call: the gate, the tool's reads, the operator's controls, and only then the writes.
//!
//! ```text
//! arguments → gate ┬ refused: no socket was touched
//!                  └ plan (reads) → checks → approval → audit → apply (writes) → reply
//! ```
//!
//! Each folder here uses only the folders below it, in the order that `docs/architecture.md` gives. Code inside the
//! engine therefore names the folder that it imports from. The names that this file exports are for code outside.

mod apply;
mod call;
mod checks;
mod cluster;
mod entry;
mod gate;
mod jobs;
#[cfg(must_not_compile = "types")]
mod must_not_compile;
mod output;
mod plan;
mod policy;
mod reader;
mod tool;
mod wait;

pub use crate::{
    config::{Tier, Toolset},
    pve::Endpoint,
};
pub(crate) use crate::{ids::Param, pve::api};
pub(crate) use checks::shells::{GUEST_SHELL_PRIVILEGE, NODE_SHELL_PRIVILEGE};
#[doc(hidden)]
pub use cluster::command::Argv;
pub(crate) use cluster::{Cluster, drains::Drain, hints::FreeVmid};
pub use entry::{Engine, Reply, Response};
pub(crate) use entry::{
    engines::Engines,
    inspector::{Inspector, ReadCall},
};
pub use gate::Gate;
pub use jobs::Activity;
pub(crate) use plan::{
    Edit, Target,
    console::ConsoleSession,
    description::plan_in_words,
    file_restore::FileRestore,
    guest,
    hazard::{Act, DESPITE_ARGUMENT, Hazard, Risk},
    host::{NodeJob, UPGRADE_UNIT},
    undo::{JoinedUndo, Outcome, Progress, Undo, UndoCalls},
};
pub use plan::{Output, Plan, SequenceResult, Step, Stopped};
pub use policy::approval::{Approval, Question};
pub(crate) use policy::{Client, Policy, Requests, approval::ANSWER_WITHIN};
pub use reader::{Caller, Reader, protection::ProtectedGuests};
pub(crate) use reader::{
    Node, ToolCall,
    guard::{GUARD_ARGUMENT, Guard, Unused, Watched, canonical},
    model, volumes,
};
pub(crate) use tool::catalogue::Catalogue;
pub use tool::{Change, Limit, Query, Tool};
pub(crate) use wait::Wait;
