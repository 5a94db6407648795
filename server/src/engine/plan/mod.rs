//! What a gated tool wants done, as data. Preview, protection, approval and the audit log all read it.

pub(super) mod console;
pub(super) mod description;
pub(super) mod file_restore;
pub(super) mod flow;
pub(crate) mod guest;
pub(super) mod hazard;
pub(super) mod host;
mod output;
pub(super) mod undo;

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use serde::Serialize;
use serde_json::Value;

use crate::{
    engine::{
        cluster::{
            hints::FreeVmid,
            http::{Api, Method},
        },
        reader::Reader,
        wait::Wait,
    },
    error::{Error, Result},
    ids::{NodeName, PoolId, Vmid},
    pve::{
        Endpoint,
        methods::Reach,
        operations::{Goal, Meaning, Write},
    },
};
use console::ConsoleSession;
use file_restore::FileRestore;
use flow::{Check, Flow, Pace};
use guest::GuestCommand;
use host::NodeWork;
pub use output::{Output, SequenceResult, Stopped};

/// Steps, run in order until one fails, and a function from their outputs to the reply.
pub struct Plan {
    pub(super) steps: Vec<Step>,
    pub(super) reply: MakeReply,
    /// The reply's keys, unless the reply depends on the outputs.
    pub(super) reply_keys: Option<Vec<String>>,
    pub(super) explain_failure: Option<ExplainFailure>,
    pub(super) left_out: Vec<Value>,
    pub(super) blockers: Vec<Error>,
    pub(super) likely_failures: Vec<String>,
    /// The hazards that the caller has accepted, in words.
    pub(super) overridden: Vec<String>,
    pub(super) wait: Option<Wait>,
    pub(super) is_exclusive: bool,
    pub(super) free_vmid: Option<FreeVmid>,
}

type MakeReply =
    Box<dyn for<'a> FnOnce(&'a Reader, Vec<Output>) -> BoxFuture<'a, Result<Value>> + Send + Sync>;

type ExplainFailure = Box<dyn for<'a> FnOnce(&'a Reader, Error) -> BoxFuture<'a, Error> + Send + Sync>;

pub struct Step {
    pub(super) words: String,
    pub(super) action: Action,
    /// What the request means, for a step that sends one which the method table knows.
    pub(super) write: Option<Arc<Write>>,
    pub(super) touches: BTreeSet<Target>,
    pub(super) required_tools: Vec<&'static str>,
    pub(super) goal: Option<(Vmid, Goal)>,
    pub(super) erases: Vec<String>,
    pub(super) edits: Vec<Edit>,
    pub(super) fresh_digest: Option<FreshDigest>,
    pub(super) flow: Flow,
}

type DigestOf = Box<dyn Fn(&Value) -> Result<String> + Send + Sync>;

/// A read that is made just before a write, and the check that gives the write its `digest`.
pub(super) struct FreshDigest {
    pub read: Endpoint,
    pub digest_of: DigestOf,
}

pub(super) enum Action {
    Write { method: Method, endpoint: Endpoint, task: TaskSource },
    Command(Box<GuestCommand>),
    Console(Box<ConsoleSession>),
    FileRestore(Box<FileRestore>),
    OnNode(Box<NodeWork>),
    Observe(Endpoint),
    Check(Check),
    Group { branches: Vec<Vec<Step>>, pace: Pace },
}

/// Where a write's task id comes from.
pub(super) enum TaskSource {
    ReplyIfAny,
    Reply,
    /// The newest row of this task list.
    Listing(Endpoint),
}

/// Guests that a step changes or enters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Guest(Vmid),
    GuestsOn(NodeName),
    GuestsIn(PoolId),
    AllGuests,
}

/// A config key's value before and after. Null is unset.
#[derive(Clone, Debug)]
pub(crate) struct Edit {
    pub key: String,
    pub old: Value,
    pub new: Value,
}

impl Plan {
    pub fn new(steps: impl IntoIterator<Item = Step>, reply: Value) -> Self {
        let reply_keys = reply.as_object().map(|entries| entries.keys().cloned().collect());
        Self { reply_keys, ..Self::replying(steps, |_| Ok(reply)) }
    }

    /// `reply` gets one output a step.
    pub fn replying(
        steps: impl IntoIterator<Item = Step>,
        reply: impl FnOnce(Vec<Output>) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        Self::with_async_reply(steps, |_, outputs| std::future::ready(reply(outputs)).boxed())
    }

    /// For a reply that has to read what became of the writes, as when one task works on many guests.
    pub(crate) fn with_async_reply<F>(steps: impl IntoIterator<Item = Step>, reply: F) -> Self
    where
        F: for<'a> FnOnce(&'a Reader, Vec<Output>) -> BoxFuture<'a, Result<Value>> + Send + Sync + 'static,
    {
        let steps = steps.into_iter().collect();
        Self {
            steps,
            reply: Box::new(reply),
            reply_keys: None,
            explain_failure: None,
            left_out: Vec::new(),
            blockers: Vec::new(),
            likely_failures: Vec::new(),
            overridden: Vec::new(),
            wait: None,
            is_exclusive: false,
            free_vmid: None,
        }
    }

    /// When a step fails, `explain` may read what it left behind and add that to the error.
    pub(crate) fn explaining_failure<F>(self, explain: F) -> Self
    where
        F: for<'a> FnOnce(&'a Reader, Error) -> BoxFuture<'a, Error> + Send + Sync + 'static,
    {
        Self { explain_failure: Some(Box::new(explain)), ..self }
    }

    /// A call fails with this error before its first step. A preview shows it beside the steps.
    pub fn blocked_by(mut self, blocker: impl IntoIterator<Item = Error>) -> Self {
        self.blockers.extend(blocker);
        self
    }

    /// Why Proxmox will probably refuse. A preview lists it as a blocker. A call is sent all the same, since only
    /// Proxmox knows for certain, and its error or warnings then include the reason. Only a run refuses it, if it would
    /// follow another write.
    pub fn likely_failure(mut self, reason: Option<String>) -> Self {
        self.likely_failures.extend(reason);
        self
    }

    /// Guests that the call chose but no step serves, as `{reason, count, vmids}`, for the preview and the question.
    pub(crate) fn leaving_out(self, left_out: Vec<Value>) -> Self {
        Self { left_out, ..self }
    }

    /// For a tool whose own arguments say how to await the last write.
    pub(crate) fn waiting(self, wait: Option<Wait>) -> Self {
        Self { wait, ..self }
    }

    /// For steps that address things by position: no other such plan is applied between them.
    pub(crate) fn exclusive(self) -> Self {
        Self { is_exclusive: true, ..self }
    }

    /// The first step makes a guest under this id. If someone else takes it first, the tool plans again.
    pub(crate) fn choosing(self, free_vmid: Option<FreeVmid>) -> Self {
        Self { free_vmid, ..self }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// With those inside groups.
    pub(super) fn all_steps(&self) -> Vec<&Step> {
        self.steps.iter().flat_map(Step::with_nested).collect()
    }

    /// The requests of all steps, with their meanings.
    pub(super) fn writes(&self) -> Vec<&Write> {
        self.all_steps().into_iter().filter_map(|step| step.write.as_deref()).collect()
    }

    /// Finds a request that could not be sent, before any is.
    pub(super) fn check_requests(&self) -> Result<()> {
        self.all_steps().into_iter().try_for_each(|step| match &step.action {
            Action::Write { endpoint, .. } => Api::check(endpoint).map(drop),
            _ => Ok(()),
        })
    }
}

impl Step {
    /// `words` is an order, such as "Start VM 100 on pve1".
    pub fn post(endpoint: Endpoint, words: impl Into<String>) -> Self {
        Self::write(Method::POST, endpoint, words)
    }

    pub fn put(endpoint: Endpoint, words: impl Into<String>) -> Self {
        Self::write(Method::PUT, endpoint, words)
    }

    pub fn delete(endpoint: Endpoint, words: impl Into<String>) -> Self {
        Self::write(Method::DELETE, endpoint, words)
    }

    pub(crate) fn command(command: GuestCommand, words: impl Into<String>) -> Self {
        let entered = Target::Guest(command.route.guest.vmid);
        Self::new(Action::Command(Box::new(command)), words).touching([entered])
    }

    pub(crate) fn console(session: ConsoleSession, words: impl Into<String>) -> Self {
        let entered = Target::Guest(session.guest.vmid);
        Self::new(Action::Console(Box::new(session)), words).touching([entered])
    }

    /// A read for the reply, made after the steps before it. Its failure is only a warning.
    pub(crate) fn observe(endpoint: Endpoint) -> Self {
        Self::new(Action::Observe(endpoint), "")
    }

    /// Independent sequences, `at_once` at a time, that go on past one another's failures.
    pub fn group(branches: Vec<Vec<Step>>, at_once: usize, words: impl Into<String>) -> Self {
        let pace = Pace { at_once, first_alone: false, stops_at_failure: false };
        Self::new(Action::Group { branches, pace }, words).cancellable()
    }

    /// For a GET that is more than a read, such as one that enters a guest.
    pub(crate) fn get(endpoint: Endpoint, words: impl Into<String>) -> Self {
        Self::write(Method::GET, endpoint, words)
    }

    fn write(method: Method, endpoint: Endpoint, words: impl Into<String>) -> Self {
        let write = Write::resolve(method.as_str(), &endpoint).map(Arc::new);
        let reached = write.as_deref().map(guests_reached).unwrap_or_default();
        let goal = write.as_ref().and_then(|write| write.operation.goal());
        let step = Self::new(Action::Write { method, endpoint, task: TaskSource::ReplyIfAny }, words);
        Self { write, goal, ..step }.touching(reached)
    }

    pub(super) fn new(action: Action, words: impl Into<String>) -> Self {
        let (write, touches, required_tools, goal, erases, edits, fresh_digest) = Default::default();
        Self {
            words: words.into(),
            action,
            write,
            touches,
            required_tools,
            goal,
            erases,
            edits,
            fresh_digest,
            flow: Flow::default(),
        }
    }

    /// A reply without a task id means that nothing was done.
    pub(crate) fn needing_task(self) -> Self {
        self.task_from(TaskSource::Reply)
    }

    /// Proxmox starts a task but answers null; its id is the first row of this list.
    pub(crate) fn with_task_listed_at(self, listing: Endpoint) -> Self {
        self.task_from(TaskSource::Listing(listing))
    }

    fn task_from(mut self, source: TaskSource) -> Self {
        if let Action::Write { task, .. } = &mut self.action {
            *task = source;
        }
        self
    }

    /// Adds to the guests that the method table finds in the request.
    pub(crate) fn touching(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.touches.extend(targets);
        self
    }

    /// The request names this guest but leaves it as it is, as a clone does a template.
    pub fn not_touching(mut self, vmid: Vmid) -> Self {
        self.touches.remove(&Target::Guest(vmid));
        self
    }

    pub(crate) fn erasing(mut self, things: impl IntoIterator<Item = String>) -> Self {
        self.erases.extend(things);
        self
    }

    pub(crate) fn editing(self, edits: Vec<Edit>) -> Self {
        Self { edits, ..self }
    }

    /// The step does what this other tool does, so it is refused when the operator has left that tool out.
    pub fn requires_tool(mut self, tool: &'static str) -> Self {
        self.required_tools.push(tool);
        self
    }

    /// For a write that rests on what an earlier step did, so that its digest cannot be known while planning.
    /// `digest_of` gets the reply to `read`, and fails if that is not as the plan expects.
    pub(crate) fn with_fresh_digest(
        self,
        read: Endpoint,
        digest_of: impl Fn(&Value) -> Result<String> + Send + Sync + 'static,
    ) -> Self {
        Self { fresh_digest: Some(FreshDigest { read, digest_of: Box::new(digest_of) }), ..self }
    }

    pub(super) fn is_observation(&self) -> bool {
        matches!(self.action, Action::Observe(_))
    }

    pub(super) fn only_reads(&self) -> bool {
        matches!(self.action, Action::Observe(_) | Action::Check(_))
    }

    fn with_nested(&self) -> Vec<&Step> {
        let mut steps = vec![self];
        if let Action::Group { branches, .. } = &self.action {
            steps.extend(branches.iter().flatten().flat_map(Self::with_nested));
        }
        steps
    }
}

impl Target {
    pub(super) fn vmid(&self) -> Option<Vmid> {
        if let Self::Guest(vmid) = self { Some(*vmid) } else { None }
    }
}

impl Serialize for Target {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Guest(vmid) => vmid.serialize(serializer),
            Self::GuestsOn(node) => format!("all on node {node}").serialize(serializer),
            Self::GuestsIn(pool) => format!("all in pool {pool}").serialize(serializer),
            Self::AllGuests => "all".serialize(serializer),
        }
    }
}

/// The guests that the table can tell from the request alone.
fn guests_reached(write: &Write) -> Vec<Target> {
    let target = |reach| match reach {
        Reach::Guest(vmid) => Some(Target::Guest(vmid)),
        Reach::GuestsOn(node) => Some(Target::GuestsOn(node)),
        Reach::GuestsIn(pool) => Some(Target::GuestsIn(pool)),
        Reach::AllGuests => Some(Target::AllGuests),
        Reach::Unknown => None,
    };
    write.request.reach().into_iter().filter_map(target).collect()
}
