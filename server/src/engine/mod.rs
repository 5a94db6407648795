//! Runs a call: the gate, the tool's reads, the operator's controls, and only then the writes.
//!
//! ```text
//! arguments → gate ┬ refused: no socket was touched
//!                  └ plan (reads) → protection → approval → audit → apply (writes) → reply, secrets masked
//! ```

mod apply;
mod arguments;
mod audit;
pub(crate) mod budget;
mod call;
mod catalogue;
mod checks;
mod choices;
mod cluster;
mod console;
mod dependants;
mod description;
mod engines;
mod gate;
mod guard;
pub mod guest;
mod host;
mod inspector;
mod locator;
mod mask;
mod method_check;
#[cfg(must_not_compile = "types")]
mod must_not_compile;
mod plan;
mod policy;
mod preview;
mod protection;
mod reader;
mod schema;
mod tool;
mod undo;
pub(crate) mod volumes;
mod wait;

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[allow(deprecated)]
pub use crate::deprecated::engine::*;
pub(crate) use crate::pve::api;
use crate::{
    config::{Config, ConfigError},
    error::{Error, Kind, quoted},
};
pub use crate::{
    config::{Tier, Toolset},
    ids::Param,
    pve::Endpoint,
};
pub use budget::char_count;
pub(crate) use catalogue::Catalogue;
pub(crate) use catalogue::ToolCall;
pub(crate) use cluster::Cluster;
pub use cluster::hints::FreeVmid;
pub use cluster::http::Answer;
use cluster::{Cancellation, http::Slots};
pub(crate) use console::ConsoleSession;
pub use description::plan_in_words;
pub(crate) use engines::Engines;
pub use gate::Gate;
pub(crate) use guard::{GUARD_ARGUMENT, Guard, Watched, canonical};
pub(crate) use host::NodeJob;
pub use inspector::{Inspector, ReadCall};
pub use plan::{Edit, Goal, Output, Plan, Step, Target};
pub use policy::approval::{ANSWER_WITHIN, Approval, Question};
pub(crate) use policy::{Client, Policy, Requests};
pub use protection::ProtectedGuests;
pub use reader::{Node, Reader};
pub use tool::{Change, Query, Tool};
pub(crate) use undo::{PlannedWrite, Progress, Undo};
pub use wait::{TaskReport, Wait};

/// Of many clusters, each still gets room for a few rows.
const SMALLEST_BUDGET: usize = 2000;
const TIME_FOR_LAST_RECORDS: Duration = Duration::from_secs(2);

/// One client's way to one cluster.
pub struct Engine {
    cluster: Arc<Cluster>,
    policy: Policy,
    catalogue: Catalogue,
    /// This client's share of the cluster's requests.
    slots: Slots,
    work_in_flight: TaskTracker,
    /// Replaced each time that it is cancelled.
    waiting: Mutex<CancellationToken>,
    closing: CancellationToken,
    exiting: CancellationToken,
}

/// What the engine knows of whoever makes a call.
#[derive(Clone, Default)]
pub struct Caller {
    /// Ends reads and waits, and begins no further guest. The steps of a guest that was begun go on.
    pub cancel: CancellationToken,
    /// Gets a line now and then during a wait.
    pub progress: Option<mpsc::Sender<String>>,
    pub approval: Approval,
    /// The result is not for a model's context, so it is neither paged nor cut to the budget.
    pub complete: bool,
}

#[derive(Debug)]
pub enum Response {
    Reply(Reply),
    /// Ask the person, then make the same call again with [`Approval::Answered`].
    Question(Question),
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub is_error: bool,
    pub body: Value,
    /// A PNG to show beside the body.
    pub image: Option<Vec<u8>>,
}

impl Engine {
    /// An engine with tools of one's own. Opens no connection.
    pub fn with_tools(config: Config, tools: &'static [Tool]) -> Result<Arc<Self>, ConfigError> {
        Self::with_catalogue(config, Catalogue { tools, prepare_undo: None })
    }

    pub(crate) fn with_catalogue(config: Config, catalogue: Catalogue) -> Result<Arc<Self>, ConfigError> {
        let policy = Policy::new(Arc::new(Client::on_stdio(1)), config.controls, config.result_budget)?;
        let cluster = Cluster::new(None, config.connection, config.ssh, config.timeout);
        Ok(Self::from_parts(Arc::new(cluster), policy, catalogue))
    }

    /// One client's engine for a cluster that other engines may share.
    pub(crate) fn from_parts(cluster: Arc<Cluster>, policy: Policy, catalogue: Catalogue) -> Arc<Self> {
        let (work_in_flight, waiting, closing, exiting) = Default::default();
        Arc::new(Self {
            cluster,
            policy,
            catalogue,
            slots: Slots::of_client(),
            work_in_flight,
            waiting,
            closing,
            exiting,
        })
    }

    pub async fn call(
        self: &Arc<Self>,
        name: &str,
        arguments: Map<String, Value>,
        caller: Caller,
    ) -> Response {
        self.call_as_one_of(1, name, arguments, caller).await
    }

    /// For a result that shares the budget with those of other `clusters`.
    async fn call_as_one_of(
        self: &Arc<Self>,
        clusters: usize,
        name: &str,
        arguments: Map<String, Value>,
        caller: Caller,
    ) -> Response {
        // A call that a shutdown cancels still has its audit record to write.
        let _tracked = self.work_in_flight.token();
        let share = (self.policy.result_budget / clusters)
            .saturating_sub(self.name_among_several().map_or(0, |_| budget::RESERVE));
        let budget = if caller.complete { usize::MAX } else { share.max(SMALLEST_BUDGET) };
        let call = async {
            call::Call::new(self, self.catalogue.tool(name)?, arguments, caller, budget).run().await
        };
        let result = AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| {
            Err(Error::new(
                Kind::Internal,
                format!("{name} hit a bug in this server before it sent any write."),
            ))
        });
        let (is_error, mut body, image) = match result {
            Ok(call::Done::Answered(body)) => (false, body, None),
            Ok(call::Done::Shows(body, png)) => (false, body, Some(png)),
            Ok(call::Done::Asks(question)) => return Response::Question(question),
            Err(error) => (true, error.to_json(), None),
        };
        tracing::info!(tool = quoted(name), code = body["code"].as_str().filter(|_| is_error), "call ended");
        mask::apply(&mut body, self.cluster.token_secret());
        budget::shrink(&mut body, budget);
        if let Some(name) = self.name_among_several() {
            // `proxmox_cluster_status` has a key `cluster` of its own.
            let key = if body.get(engines::CLUSTER).is_some() { "cluster_name" } else { engines::CLUSTER };
            body[key] = name.into();
        }
        Response::Reply(Reply { is_error, body, image })
    }

    /// Ends reads and waits and begins nothing new. A guest whose steps have begun gets the time of one request.
    pub async fn shut_down(&self) {
        self.closing.cancel();
        self.policy.terminal.iter().for_each(policy::Terminal::withdraw_all);
        self.work_in_flight.close();
        let ended_within = |limit| tokio::time::timeout(limit, self.work_in_flight.wait());
        if ended_within(self.cluster.api.timeout() + Duration::from_secs(1)).await.is_err() {
            tracing::warn!("exiting with a plan unfinished; its tasks go on in Proxmox");
            self.exiting.cancel();
            let _ = ended_within(TIME_FOR_LAST_RECORDS).await;
        }
    }

    /// Gives up every write and every guest that now waits for its turn. Calls that are still being planned go on.
    pub(crate) fn cancel_waiting(&self) {
        std::mem::take(&mut *self.waiting.lock().unwrap_or_else(PoisonError::into_inner)).cancel();
    }

    fn cancellation(&self, caller: &Caller) -> Cancellation {
        let of_waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Cancellation { by_caller: caller.cancel.clone(), by_shutdown: self.closing.clone(), of_waiting }
    }

    /// The cluster's name, if the client has to tell it from others.
    fn name_among_several(&self) -> Option<&str> {
        self.cluster.name.as_deref().filter(|_| self.policy.client.has_several_clusters)
    }

    /// Ends when the caller cancels or the server closes.
    async fn abandoned(&self, caller: &Caller) {
        tokio::select! {
            () = caller.cancel.cancelled() => {}
            () = self.closing.cancelled() => {}
        }
    }

    /// The work is boxed, or each call in flight would hold room for it twice.
    async fn unless_cancelled<T>(
        &self,
        caller: &Caller,
        work: BoxFuture<'_, Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.abandoned(caller) => Err(Error::new(Kind::Cancelled, "The call was cancelled. It sent no write.")),
            result = work => result,
        }
    }
}
