//! Where a call enters the engine, and where its result leaves it.

mod all_clusters;
pub(super) mod engines;
mod in_time;
pub(super) mod inspector;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::{
    config::{Config, ConfigError},
    engine::{
        call,
        cluster::Cluster,
        output::budget,
        policy::{Client, Policy, Terminal, approval::Question},
        reader::{CLUSTER, Caller, Context, OtherCluster},
        tool::{Tool, catalogue::Catalogue},
    },
    error::quoted,
};

/// Of many clusters, each still gets room for a few rows.
const SMALLEST_BUDGET: usize = 2000;
const TIME_FOR_LAST_RECORDS: Duration = Duration::from_secs(2);

/// One client's way to one cluster.
pub struct Engine {
    context: Arc<Context>,
    catalogue: Catalogue,
    /// When a call for all clusters gave up on this one, unless it has answered such a call since.
    found_silent: Mutex<Option<Instant>>,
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
        Self::with_catalogue(config, Catalogue { tools, prepare_undo: None, join_undos: None, foresee: None })
    }

    pub(crate) fn with_catalogue(config: Config, catalogue: Catalogue) -> Result<Arc<Self>, ConfigError> {
        let policy = Policy::new(Arc::new(Client::on_stdio(1)), config.controls, config.result_budget)?;
        let cluster =
            Cluster::new(None, config.connection, config.backup_servers, config.ssh, config.timeout);
        Ok(Self::from_parts(Arc::new(cluster), &[], policy, catalogue))
    }

    /// One client's engine for a cluster that other engines may share. `all_clusters` has each cluster of the server,
    /// with whether this client may use it.
    pub(crate) fn from_parts(
        cluster: Arc<Cluster>,
        all_clusters: &[(Arc<Cluster>, bool)],
        policy: Policy,
        catalogue: Catalogue,
    ) -> Arc<Self> {
        let others = all_clusters.iter().filter(|(other, _)| !Arc::ptr_eq(other, &cluster));
        let other_clusters = others
            .map(|(cluster, is_open)| OtherCluster { cluster: cluster.clone(), is_open_to_client: *is_open })
            .collect();
        let mut context = Context::new(cluster, policy, Box::new(catalogue));
        context.other_clusters = other_clusters;
        let context = Arc::new(context);
        Arc::new(Self { context, catalogue, found_silent: Mutex::default() })
    }

    /// The tools that the operator's controls leave callable.
    pub fn listed_tools(&self) -> impl Iterator<Item = &'static Tool> {
        self.catalogue.tools.iter().filter(|tool| self.lists(tool))
    }

    fn lists(&self, tool: &Tool) -> bool {
        let controls = &self.context.policy.controls;
        controls.check_chosen(tool).and(controls.check_writable(tool)).is_ok()
    }

    /// A call that has not ended within its time limit goes on as a job, and the reply has `finished: false`.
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
        let share = (self.context.policy.result_budget / clusters)
            .saturating_sub(self.context.name_among_several().map_or(0, |_| budget::RESERVE));
        let budget = if caller.complete { usize::MAX } else { share.max(SMALLEST_BUDGET) };
        let is_of_one_cluster = caller.further_clusters.0.is_empty();
        let result = match self.catalogue.tool(name) {
            Ok(tool) => self.run_in_time(tool, arguments, caller, budget).await,
            Err(error) => Err(error),
        };
        let (is_error, mut body, image) = match result {
            Ok(call::Done::Answered(body)) => (false, body, None),
            Ok(call::Done::Shows(body, png)) => (false, body, Some(png)),
            Ok(call::Done::Asks(question)) => return Response::Question(question),
            Err(error) => (true, error.to_json(), None),
        };
        tracing::info!(tool = quoted(name), code = body["code"].as_str().filter(|_| is_error), "call ended");
        self.context.cluster.hide_token_secret(&mut body);
        self.context.fit_reply(&mut body, budget);
        if is_of_one_cluster {
            self.name_cluster_in(&mut body);
        }
        Response::Reply(Reply { is_error, body, image })
    }

    fn name_cluster_in(&self, body: &mut Value) {
        if let Some(name) = self.context.name_among_several() {
            // `proxmox_cluster_status` has a key `cluster` of its own.
            let key = if body.get(CLUSTER).is_some() { "cluster_name" } else { CLUSTER };
            body[key] = name.into();
        }
    }

    /// Ends reads and waits and begins nothing new. A guest whose steps have begun gets the time of one request.
    pub async fn shut_down(&self) {
        self.context.closing.cancel();
        self.context.policy.terminal.iter().for_each(Terminal::withdraw_all);
        self.context.work_in_flight.close();
        let ended_within = |limit| tokio::time::timeout(limit, self.context.work_in_flight.wait());
        if ended_within(self.context.cluster.api.timeout() + Duration::from_secs(1)).await.is_err() {
            tracing::warn!("exiting with a plan unfinished; its tasks go on in Proxmox");
            self.context.exiting.cancel();
            let _ = ended_within(TIME_FOR_LAST_RECORDS).await;
        }
    }
}
