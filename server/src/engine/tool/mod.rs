//! What a tool is. Its schema, annotations, manual entry, CLI command and test inputs derive from one declaration.

pub(super) mod arguments;
pub(super) mod catalogue;
mod limits;
pub(super) mod listed;
mod names;
mod schema;

use std::{
    any::TypeId,
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    config::{Tier, Toolset},
    engine::{
        gate::{Gate, Need},
        plan::Plan,
        reader::Reader,
    },
    error::Result,
};
pub use limits::Limit;
use schema::Declaration;

/// A tier 1 tool. The type is its arguments, and the type's doc comment its description.
pub trait Query: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const TOOLSET: Toolset;
    /// JSON arguments that work on the `homelab` cluster, for the manual and the tests.
    const EXAMPLE: &'static str;
    /// The result's arrays that come in pages. The engine adds `limit` and `offset`; the tool gives a stable order.
    const LISTS: &'static [&'static str] = &[];

    fn answer(self, pve: &Reader) -> impl Future<Output = Result<Value>> + Send;
}

/// A gated tool. It reads and describes; the engine writes.
pub trait Change: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const TOOLSET: Toolset;
    const GATE: Gate<Self>;
    /// JSON arguments, without the gate's flags, that work on the `homelab` cluster.
    const EXAMPLE: &'static str;
    /// The engine adds the arguments `wait` and `wait_timeout`, and the result keys `upid` and `task`.
    const STARTS_TASK: bool = false;
    /// As for a [`Query`].
    const LISTS: &'static [&'static str] = &[];
    /// Arguments of which the audit log keeps only the length.
    const UNLOGGED: &'static [&'static str] = &[];
    /// Result keys that the audit log adds to the outcome, for a call that can succeed in part.
    const LOGGED_RESULT: &'static [&'static str] = &[];

    fn plan(self, pve: &Reader) -> impl Future<Output = Result<Plan>> + Send;
}

/// An entry of the tool list.
#[derive(Clone, Copy)]
pub struct Tool {
    pub name: &'static str,
    pub toolset: Toolset,
    pub in_core: bool,
    pub lists: &'static [&'static str],
    pub starts_task: bool,
    pub(super) unlogged: &'static [&'static str],
    pub(super) logged_result: &'static [&'static str],
    pub(super) least: Need,
    pub(super) is_guarded: bool,
    pub(crate) takes_despite: bool,
    pub(super) changes_nothing: bool,
    is_additive: bool,
    pub(crate) covers_all_clusters: bool,
    pub(super) joins_clusters: bool,
    /// For the tool that makes a list of calls: the tools that those may name.
    callable: Option<fn() -> &'static [Tool]>,
    declared_by: TypeId,
    example: &'static str,
    derive_schema: fn() -> Value,
    pub(super) parse: Parse,
}

type Parse = fn(&Map<String, Value>) -> Result<Parsed, ParseError>;

pub(super) type ParseError = serde_path_to_error::Error<serde_json::Error>;

type Prepare = Box<dyn for<'a> FnOnce(&'a Reader) -> BoxFuture<'a, Result<Prepared>> + Send>;

pub(super) struct Parsed {
    pub need: Need,
    pub prepare: Prepare,
}

pub(super) enum Prepared {
    Answer(Value),
    Plan(Plan),
    /// The engine is to make the calls that the arguments list.
    Run,
}

const OPEN: Need = Need { tier: Tier::Read, when: None };

impl Tool {
    /// A read whose arguments have the schema of `T`.
    const fn new<T: JsonSchema + 'static>(
        name: &'static str,
        toolset: Toolset,
        example: &'static str,
        parse: Parse,
    ) -> Self {
        Self {
            name,
            toolset,
            in_core: false,
            is_guarded: false,
            takes_despite: false,
            changes_nothing: false,
            is_additive: false,
            covers_all_clusters: false,
            joins_clusters: false,
            lists: &[],
            starts_task: false,
            unlogged: &[],
            logged_result: &[],
            least: OPEN,
            callable: None,
            declared_by: TypeId::of::<T>(),
            example,
            derive_schema: schema::derive::<T>,
            parse,
        }
    }

    pub const fn query<T: Query>() -> Self {
        let parse: Parse = |arguments| {
            let query: T = serde_path_to_error::deserialize(arguments)?;
            Ok(Parsed {
                need: OPEN,
                prepare: Box::new(|pve| async move { query.answer(pve).await.map(Prepared::Answer) }.boxed()),
            })
        };
        Self { lists: T::LISTS, ..Self::new::<T>(T::NAME, T::TOOLSET, T::EXAMPLE, parse) }
    }

    pub const fn change<T: Change>() -> Self {
        let parse: Parse = |arguments| {
            let change: T = serde_path_to_error::deserialize(arguments)?;
            Ok(Parsed {
                need: T::GATE.need(&change),
                prepare: Box::new(|pve| async move { change.plan(pve).await.map(Prepared::Plan) }.boxed()),
            })
        };
        Self {
            lists: T::LISTS,
            starts_task: T::STARTS_TASK,
            unlogged: T::UNLOGGED,
            logged_result: T::LOGGED_RESULT,
            least: T::GATE.least(),
            ..Self::new::<T>(T::NAME, T::TOOLSET, T::EXAMPLE, parse)
        }
    }

    /// The tool whose argument `calls` lists calls of the `callable` tools. A call of it has the highest of their tiers.
    pub(crate) const fn run<T: JsonSchema + 'static>(
        name: &'static str,
        toolset: Toolset,
        example: &'static str,
        callable: fn() -> &'static [Tool],
    ) -> Self {
        let parse: Parse =
            |_| Ok(Parsed { need: OPEN, prepare: Box::new(|_| async { Ok(Prepared::Run) }.boxed()) });
        Self {
            least: Need { tier: Tier::Write, when: Some("one of its calls is destructive") },
            callable: Some(callable),
            ..Self::new::<T>(name, toolset, example, parse)
        }
    }

    /// Also puts the tool in the toolset `core`.
    pub(crate) const fn core(self) -> Self {
        Self { in_core: true, ..self }
    }

    /// A call of this read that names no cluster goes to all of them.
    pub(crate) const fn on_all_clusters(self) -> Self {
        Self { covers_all_clusters: true, ..self }
    }

    /// A call of this read that names no cluster runs once, and gets a reader for each of the others.
    pub(crate) const fn joining_all_clusters(self) -> Self {
        Self { covers_all_clusters: true, joins_clusters: true, ..self }
    }

    /// An undo may call the tool, so it takes the argument `if_unchanged`.
    pub(crate) const fn guarded(self) -> Self {
        Self { is_guarded: true, ..self }
    }

    /// A plan of the tool can have a hazard, so it takes the argument `despite`.
    pub(crate) const fn overridable(self) -> Self {
        Self { takes_despite: true, ..self }
    }

    /// The tool is gated only because it enters a guest, so there is nothing to undo.
    pub(crate) const fn changing_nothing(self) -> Self {
        Self { changes_nothing: true, ..self }
    }

    /// The tool makes or starts something, and alters, stops and removes nothing that was there.
    pub(crate) const fn additive(self) -> Self {
        Self { is_additive: true, ..self }
    }

    /// Whether no call of this gated tool does more than add something.
    pub(crate) fn only_adds(&self) -> bool {
        (self.is_additive || self.changes_nothing) && self.highest_tier() < Tier::Destructive
    }

    pub(super) fn is_run(&self) -> bool {
        self.callable.is_some()
    }

    /// Whether its arguments hold calls of other tools, as those of a run or a preview do.
    fn makes_other_calls(&self) -> bool {
        let schema = self.input_schema();
        self.is_run() || ["tool", "arguments"].iter().all(|name| schema["properties"].get(name).is_some())
    }

    /// The lowest tier that a call can have. Only a run of nothing but reads is lower.
    pub fn least_tier(&self) -> Tier {
        self.least.tier
    }

    pub(crate) fn highest_tier(&self) -> Tier {
        if self.least.when.is_some() { Tier::Destructive } else { self.least.tier }
    }

    /// The condition that raises a call to tier 3, in words.
    pub fn destructive_when(&self) -> Option<&'static str> {
        self.least.when
    }

    pub fn is_gated(&self) -> bool {
        self.highest_tier() > Tier::Read
    }

    pub fn description(&self) -> String {
        self.declaration().description.clone()
    }

    pub fn input_schema(&self) -> Arc<Map<String, Value>> {
        self.declaration().schema.clone()
    }

    /// The arguments that every call needs. The schema leaves out a guest's id, since the guest's name will do too.
    pub fn required_arguments(&self) -> Vec<String> {
        let declaration = self.declaration();
        let id = declaration.guest.filter(|guest| guest.is_required).map(|guest| guest.id);
        id.into_iter().chain(declaration.required()).map(str::to_owned).collect()
    }

    /// How much one of its arguments may hold.
    pub fn limit_of(&self, argument: &str) -> Option<Limit> {
        self.declaration().limits.get(argument).copied()
    }

    pub fn example(&self) -> Map<String, Value> {
        serde_json::from_str(self.example).expect("a tool's example is a JSON object")
    }

    /// Made on first use, so that start-up pays for none.
    pub(super) fn declaration(&self) -> Arc<Declaration> {
        static MADE: LazyLock<Mutex<HashMap<TypeId, Arc<Declaration>>>> = LazyLock::new(Mutex::default);
        let mut made = MADE.lock();
        made.entry(self.declared_by)
            .or_insert_with(|| Arc::new(Declaration::new(self, (self.derive_schema)())))
            .clone()
    }
}
