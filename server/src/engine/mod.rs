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
mod cluster;
mod dependants;
mod gate;
pub mod guest;
mod inspector;
mod locator;
mod mask;
#[cfg(must_not_compile = "types")]
mod must_not_compile;
mod plan;
mod policy;
mod preview;
mod protection;
mod reader;
mod schema;
mod tool;
mod wait;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use secrecy::ExposeSecret;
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
use catalogue::Catalogue;
#[allow(unused_imports)]
pub(crate) use catalogue::ToolCall;
pub(crate) use cluster::Cluster;
pub use cluster::http::Answer;
pub use gate::Gate;
pub use inspector::{Inspector, ReadCall};
pub use locator::FreeVmid;
pub use plan::{Edit, Goal, Output, Plan, Step, Target};
pub(crate) use policy::Policy;
pub use policy::approval::{ANSWER_WITHIN, Approval, Question};
pub use preview::plan_in_words;
pub use protection::ProtectedGuests;
pub use reader::{Node, Reader};
pub use tool::{Change, Query, Tool};
pub use wait::{TaskReport, Wait};

pub struct Engine {
    cluster: Arc<Cluster>,
    policy: Policy,
    catalogue: Catalogue,
    work_in_flight: TaskTracker,
    closing: CancellationToken,
}

/// What the engine knows of whoever makes a call.
#[derive(Clone, Default)]
pub struct Caller {
    /// Ends reads and waits. A plan that has begun goes on.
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
}

impl Engine {
    /// An engine with tools of one's own. Opens no connection.
    pub fn with_tools(config: Config, tools: &'static [Tool]) -> Result<Arc<Self>, ConfigError> {
        let policy = Policy::new(config.controls, config.result_budget)?;
        let cluster = Cluster::new(config.connection, config.ssh, config.timeout);
        Ok(Self::from_parts(Arc::new(cluster), policy, tools))
    }

    /// One client's engine for a cluster that other engines may share.
    pub(crate) fn from_parts(cluster: Arc<Cluster>, policy: Policy, tools: &'static [Tool]) -> Arc<Self> {
        let (work_in_flight, closing) = Default::default();
        Arc::new(Self { cluster, policy, catalogue: Catalogue(tools), work_in_flight, closing })
    }

    pub async fn call(
        self: &Arc<Self>,
        name: &str,
        arguments: Map<String, Value>,
        caller: Caller,
    ) -> Response {
        // A call that a shutdown cancels still has its audit record to write.
        let _tracked = self.work_in_flight.token();
        let mask = self.mask(&arguments);
        let budget = if caller.complete { usize::MAX } else { self.policy.result_budget };
        let call = async {
            call::Call::new(self, self.catalogue.tool(name)?, arguments, &mask, caller, budget).run().await
        };
        let result = AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| {
            Err(Error::new(
                Kind::Internal,
                format!("{name} hit a bug in this server before it sent any write."),
            ))
        });
        let (is_error, mut body) = match result {
            Ok(call::Done::Answered(body)) => (false, body),
            Ok(call::Done::Asks(question)) => return Response::Question(question),
            Err(error) => (true, error.to_json()),
        };
        tracing::info!(tool = quoted(name), code = body["code"].as_str().filter(|_| is_error), "call ended");
        mask.apply(&mut body);
        budget::shrink(&mut body, budget);
        Response::Reply(Reply { is_error, body })
    }

    /// Ends all waiting for results, and gives plans that have begun the time of one request to finish.
    pub async fn shut_down(&self) {
        self.closing.cancel();
        self.work_in_flight.close();
        let bound = self.cluster.api.timeout() + Duration::from_secs(1);
        if tokio::time::timeout(bound, self.work_in_flight.wait()).await.is_err() {
            tracing::warn!("exiting with a plan unfinished; its tasks go on in Proxmox");
        }
    }

    fn mask(&self, arguments: &Map<String, Value>) -> mask::Mask {
        mask::Mask::new(self.cluster.api.connection().token_secret.expose_secret(), arguments)
    }
}
