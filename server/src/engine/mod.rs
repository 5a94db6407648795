//! Runs a call: the gate, the tool's reads, the operator's controls, and only then the writes.
//!
//! ```text
//! arguments → gate ┬ refused: no socket was touched
//!                  └ plan (reads) → protection → approval → audit → apply (writes) → reply, secrets masked
//! ```

mod apply;
mod approval;
mod arguments;
mod audit;
mod budget;
mod call;
mod gate;
pub mod guest;
mod http;
mod inspector;
mod locator;
mod mask;
#[cfg(outlaw = "types")]
mod outlaw;
mod plan;
mod preview;
mod protection;
mod reader;
mod schema;
mod tool;
mod toolset;
mod wait;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use secrecy::ExposeSecret;
use serde_json::{Map, Value};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    config::{Config, ConfigError, Controls},
    error::{Error, Kind, Result, quoted},
};
pub use approval::{ANSWER_WITHIN, Approval, Question};
pub use budget::{capped_to_fit, char_count, rows_within};
pub use gate::{Gate, Tier};
pub(crate) use http::api;
pub use http::{Answer, Endpoint, Param};
pub use inspector::{Inspector, ReadCall};
pub use locator::FreeVmid;
pub use plan::{Edit, Goal, Output, Plan, Step, Target};
pub use preview::plan_in_words;
pub use protection::Shield;
pub use reader::{Node, Reader};
pub use tool::{Change, Query, Tool};
pub use toolset::Toolset;
pub use wait::{TaskReport, Wait};

const MOST_CALLS_IN_FLIGHT: usize = 2048;

pub struct Engine {
    tools: &'static [Tool],
    controls: Controls,
    result_budget: usize,
    api: http::Api,
    guests: guest::Transports,
    locator: locator::Locator,
    tickets: approval::Tickets,
    audit_log: Option<audit::AuditLog>,
    calls_in_flight: Semaphore,
    work_in_flight: TaskTracker,
    /// Held while a plan made [`Plan::in_turn`] is applied.
    turn: tokio::sync::Mutex<()>,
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
    /// Opens no connection.
    pub fn new(config: Config) -> Result<Arc<Self>, ConfigError> {
        Self::with_tools(config, crate::tools::ALL)
    }

    pub fn with_tools(config: Config, tools: &'static [Tool]) -> Result<Arc<Self>, ConfigError> {
        Ok(Arc::new(Self {
            tools,
            audit_log: config.controls.audit_log.clone().map(audit::AuditLog::open).transpose()?,
            controls: config.controls,
            result_budget: config.result_budget,
            api: http::Api::new(config.connection, config.timeout),
            guests: guest::Transports::new(config.ssh),
            locator: locator::Locator::default(),
            tickets: approval::Tickets::default(),
            calls_in_flight: Semaphore::new(MOST_CALLS_IN_FLIGHT),
            work_in_flight: TaskTracker::new(),
            turn: Default::default(),
            closing: CancellationToken::new(),
        }))
    }

    /// The tools that the operator's controls leave callable.
    pub fn listed_tools(&self) -> impl Iterator<Item = &'static Tool> {
        self.tools.iter().filter(|tool| self.check_chosen(tool).and(self.check_writable(tool)).is_ok())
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
        let budget = if caller.complete { usize::MAX } else { self.result_budget };
        let call =
            async { call::Call::new(self, self.tool(name)?, arguments, &mask, caller, budget).run().await };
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
        let bound = self.api.timeout() + Duration::from_secs(1);
        if tokio::time::timeout(bound, self.work_in_flight.wait()).await.is_err() {
            tracing::warn!("exiting with a plan unfinished; its tasks go on in Proxmox");
        }
    }

    fn mask(&self, arguments: &Map<String, Value>) -> mask::Mask {
        mask::Mask::new(self.api.connection().token_secret.expose_secret(), arguments)
    }

    fn tool(&self, name: &str) -> Result<&'static Tool> {
        let tool = self.tools.iter().find(|tool| tool.name == name);
        tool.ok_or_else(|| Error::new(Kind::UnknownTool, format!("There is no tool {}.", quoted(name))))
    }

    fn check_chosen(&self, tool: &Tool) -> Result<()> {
        match self.controls.leaves_out(tool) {
            Some(variable) => Err(Error::new(
                Kind::ToolDisabled,
                format!("The operator has left out {} ({variable}).", tool.name),
            )),
            None => Ok(()),
        }
    }

    fn check_writable(&self, tool: &Tool) -> Result<()> {
        if self.controls.read_only && tool.is_gated() {
            let message =
                format!("The operator has made this server read-only (PROXMOX_READ_ONLY): no {}.", tool.name);
            return Err(Error::new(Kind::ReadOnly, message));
        }
        Ok(())
    }

    /// A tool that is left out cannot be reached through another one's plan.
    fn check_reach(&self, plan: &Plan) -> Result<()> {
        let names = plan.all_steps().into_iter().flat_map(|step| &step.stands_for);
        names.filter_map(|name| self.tool(name).ok()).try_for_each(|tool| {
            self.check_chosen(tool).map_err(|error| error.adding("This call would do what that tool does."))
        })
    }
}
