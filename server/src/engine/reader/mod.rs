//! All that a tool can do: read the API.

mod backup_files;
mod backup_servers;
pub(super) mod choices;
pub(super) mod clusters;
mod context;
mod drains;
pub(super) mod guard;
mod jobs;
mod locator;
pub(super) mod method_tier;
pub(crate) mod model;
mod names;
mod other_tools;
pub(super) mod protection;
pub(crate) mod volumes;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::{BoxFuture, join_all};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::{
    config::{IgnoredFinding, Tier},
    engine::{
        cluster::{
            Cancellation, Cluster, Redactor,
            http::{Answer, Api, Method, Sender},
        },
        gate::{ReadPermit, WritePermit},
        output::budget,
    },
    error::{Error, Kind, Result},
    ids::NodeName,
    pve::{Endpoint, Rights, Row, api, sort_rows},
};
use choices::Choices;
pub use context::Caller;
pub(super) use context::OtherCluster;
pub(super) use context::{CLUSTER, Context};
pub(crate) use model::Node;
pub(super) use other_tools::OtherTools;
pub(crate) use other_tools::ToolCall;

/// A tool reads what it changes first, before any search over many guests.
const MOST_REMEMBERED: usize = 8;

/// A read-only client for one call. Finding guests, following tasks and protection add their methods to it.
pub struct Reader {
    pub(super) context: Arc<Context>,
    permit: ReadPermit,
    pub(super) caller: Caller,
    pub(crate) budget: usize,
    warnings: Mutex<Vec<String>>,
    remembered: Mutex<Option<Vec<(Endpoint, Value)>>>,
    pub(super) page: Mutex<budget::Page>,
    image: Mutex<Option<Vec<u8>>>,
    seen_names: names::SeenNames,
    pub(super) redactor: Redactor,
    pub(super) choices: Choices,
    pub(super) memory: model::Memory,
}

impl Reader {
    pub(super) fn new(context: Arc<Context>, permit: ReadPermit, caller: Caller, budget: usize) -> Self {
        let (warnings, remembered, image, redactor, choices) = Default::default();
        Self {
            context,
            permit,
            caller,
            budget,
            page: Mutex::new(budget::Page::WHOLE),
            warnings,
            remembered,
            image,
            seen_names: Default::default(),
            redactor,
            choices,
            memory: model::Memory::default(),
        }
    }

    pub(crate) async fn answer<T: DeserializeOwned>(&self, endpoint: Endpoint) -> Result<Answer<T>> {
        self.answer_from(&self.context.cluster, endpoint).await
    }

    async fn answer_from<T: DeserializeOwned>(
        &self,
        cluster: &Cluster,
        endpoint: Endpoint,
    ) -> Result<Answer<T>> {
        method_tier::check_tier("GET", &endpoint, Tier::Read)?;
        self.caller.activity.note_request();
        let answer = self
            .api_for(cluster, &endpoint)?
            .read(&self.permit, &endpoint, self.sender(&self.redactor))
            .await;
        if !answer.as_ref().is_err_and(|error| error.kind == Kind::Unreachable) {
            self.caller.activity.note_reply();
        }
        answer
    }

    /// Out of a tool's reach twice over: it is private, and only the gate makes its permit.
    pub(super) async fn write(
        &self,
        permit: &WritePermit,
        method: Method,
        endpoint: &Endpoint,
        cancellation: &Cancellation,
    ) -> Result<Value> {
        let row = crate::pve::methods::find(method.as_str(), endpoint).map(|request| request.method);
        let declared =
            endpoint.params().iter().filter(|(name, _)| row.is_some_and(|row| row.is_secret_param(name)));
        let unmarked = declared.filter(|(name, _)| !crate::pve::secrets::is_secret_name(name));
        let redactor = self.redactor.clone().and(unmarked.map(|(_, value)| value.clone()));
        let reply = self
            .api_for(&self.context.cluster, endpoint)?
            .write(permit, method, endpoint, self.sender(&redactor), cancellation)
            .await;
        self.memory.forget();
        reply
    }

    /// The one place that decides where a request goes, and so which token it carries.
    fn api_for<'a>(&'a self, cluster: &'a Cluster, endpoint: &Endpoint) -> Result<&'a Api> {
        endpoint.backup_server().map_or(Ok(&cluster.api), |name| self.api_of_backup_server(name))
    }

    fn sender<'a>(&'a self, redactor: &'a Redactor) -> Sender<'a> {
        Sender { redactor, slots: &self.context.slots }
    }

    pub async fn get(&self, endpoint: Endpoint) -> Result<Value> {
        if self.remembered().is_none() {
            return Ok(self.answer(endpoint).await?.data);
        }
        let reply: Value = self.answer(endpoint.clone()).await?.data;
        if let Some(reads) =
            self.remembered().as_mut().filter(|reads| reply.is_object() && reads.len() < MOST_REMEMBERED)
        {
            reads.push((endpoint, reply.clone()));
        }
        Ok(reply)
    }

    /// What this call has read at `endpoint` already, or else a fresh read.
    pub(crate) async fn recall(&self, endpoint: Endpoint) -> Result<Value> {
        let known = self
            .remembered()
            .iter()
            .flatten()
            .find(|(read, _)| *read == endpoint)
            .map(|(_, reply)| reply.clone());
        match known {
            Some(reply) => Ok(reply),
            None => self.get(endpoint).await,
        }
    }

    /// From now on, so that an undo starts from the very state that the plan was made on.
    pub(super) fn remember_reads(&self) {
        *self.remembered() = Some(Vec::new());
    }

    fn remembered(&self) -> MutexGuard<'_, Option<Vec<(Endpoint, Value)>>> {
        self.remembered.lock()
    }

    /// Those of the cluster or the backup server that `endpoint` is on.
    pub(crate) async fn api_docs(&self, endpoint: &Endpoint) -> Result<&crate::pve::api_docs::ApiDocs> {
        self.api_for(&self.context.cluster, endpoint)?.docs(&self.permit).await
    }

    /// A list to show, sorted by `keys`. Some endpoints answer null for an empty one. Where something rests on the
    /// absence of a row, use the [model](Self::model), which does not take null for an answer.
    pub(crate) async fn rows(&self, endpoint: Endpoint, keys: &[&str]) -> Result<Vec<Value>> {
        let mut rows: Vec<Value> = self.answer::<Option<_>>(endpoint).await?.data.unwrap_or_default();
        rows.retain(Value::is_object);
        sort_rows(&mut rows, keys);
        Ok(rows)
    }

    /// Every guest that the token can see, by VMID. Their `status` and figures lag by some seconds.
    pub async fn guest_rows(&self) -> Result<Vec<Value>> {
        let listed = self.get(api!["cluster", "resources"].with("type", "vm")).await?;
        // Safety checks rest on a guest's absence from this list, so an odd reply must not pass for a short one.
        let mut rows = match listed {
            Value::Array(rows) if rows.iter().all(|row| row.get("vmid").is_some()) => rows,
            _ => {
                return Err(Error::new(
                    Kind::BadReply,
                    "/cluster/resources did not answer with a list of guests.",
                ));
            }
        };
        sort_rows(&mut rows, &["vmid"]);
        self.context.cluster.hints.remember(rows.iter().filter_map(crate::pve::Guest::from_row));
        for (vmid, name) in rows.iter().filter_map(|row| Some((row.vmid()?, row["name"].as_str()?))) {
            self.seen_names.note_name(vmid, name.to_owned());
        }
        Ok(rows)
    }

    pub(crate) async fn nodes(&self) -> Result<Vec<Node>> {
        Ok(self.model().nodes().await?.to_vec())
    }

    /// Reads from `only` that node, or from all at once. Of all, those that fail are named under `warnings`.
    pub(crate) async fn on_nodes<T, F>(
        &self,
        only: Option<NodeName>,
        read: impl Fn(NodeName) -> F,
    ) -> Result<Vec<(NodeName, T)>>
    where
        F: Future<Output = Result<T>>,
    {
        if let Some(node) = only {
            return Ok(vec![(node.clone(), read(node).await?)]);
        }
        let (online, offline): (Vec<_>, Vec<_>) =
            self.nodes().await?.into_iter().partition(|node| node.online);
        for node in offline {
            self.warn(format!("Node {} is offline and was not read.", node.name));
        }
        let results = join_all(online.iter().map(|node| read(node.name.clone()))).await;
        if let Some(Err(error)) = results.first().filter(|_| results.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let readable = online.into_iter().zip(results).filter_map(|(node, result)| {
            Some((node.name.clone(), self.or_warn(&format!("Node {}", node.name), result)?))
        });
        Ok(readable.collect())
    }

    /// What the token holds on an ACL path, each with whether it propagates. One that does not is still held.
    pub async fn privileges(&self, path: &str) -> Result<BTreeMap<String, bool>> {
        self.model().privileges(path).await.map(Arc::unwrap_or_clone)
    }

    /// What the token holds everywhere, for a call that asks about many paths.
    pub(crate) async fn rights(&self) -> Result<Rights> {
        self.model().rights().await.map(Arc::unwrap_or_clone)
    }

    /// Proxmox hides rows instead of refusing. Says so, with the remedy, if the token lacks `privilege` on `path`.
    pub(crate) async fn missing_privilege(&self, path: &str, privilege: &str) -> Option<String> {
        let is_held = self.privileges(path).await.ok()?.contains_key(privilege);
        (!is_held).then(|| self.model().lack(path, privilege))
    }

    /// Unix time by Proxmox's clock, which dated the backups, snapshots and tasks whose ages matter.
    pub async fn now(&self) -> Result<i64> {
        Ok(self.model().version().await?.now)
    }

    /// PVE 9 replaced HA groups with rules, and split the guest agent's privilege.
    pub(crate) async fn is_before_pve_9(&self) -> Result<bool> {
        Ok(self.model().version().await?.major.is_some_and(|major| major < 9))
    }

    pub(crate) fn token_id(&self) -> &str {
        &self.context.cluster.api.connection().token_id
    }

    /// The entries of `PROXMOX_HEALTH_IGNORE`.
    pub(crate) fn ignored_findings(&self) -> &[IgnoredFinding] {
        &self.context.policy.controls.ignored_findings
    }

    /// Whether the API has another address for when this node is down.
    pub(crate) fn has_fallbacks(&self) -> bool {
        !self.context.cluster.api.connection().fallbacks.is_empty()
    }

    /// Gives the reply a PNG, which no budget cuts.
    pub(super) fn attach_image(&self, png: Vec<u8>) {
        *self.image.lock() = Some(png);
    }

    pub(super) fn take_image(&self) -> Option<Vec<u8>> {
        self.image.lock().take()
    }

    /// Whether the result goes to a program or a person who wants all of it, and not into a model's context.
    pub(crate) fn wants_everything(&self) -> bool {
        self.caller.complete
    }

    /// The fullest form of a result that fits. `render` cuts its long parts to `cap` items, or not at all when that
    /// is `usize::MAX`; the engine finds the cap.
    pub fn fit(&self, render: impl Fn(usize) -> Value) -> Value {
        budget::fit(self.room(), render)
    }

    /// As [`fit`](Self::fit), for a result that promises a model at most `longest` characters.
    pub(crate) fn fit_within(&self, longest: usize, render: impl Fn(usize) -> Value) -> Value {
        budget::fit(if self.wants_everything() { usize::MAX } else { self.room().min(longest) }, render)
    }

    /// For the one list of a result whose rows are too many to make them all: those that the call's page can show.
    pub(crate) fn page_of(&self, rows: impl ExactSizeIterator<Item = Value>) -> Vec<Value> {
        self.page.lock().take(rows, self.budget)
    }

    /// How many characters a page may have beside the result's `other` keys, for a tool that must ask for a page
    /// before it can [`fit`](Self::fit) one.
    pub(crate) fn page_size(&self, other: &Value) -> usize {
        self.room().saturating_sub(budget::RESERVE + budget::char_count(other)).max(64)
    }

    /// The characters that the budget leaves beside the warnings so far.
    pub(super) fn room(&self) -> usize {
        if self.wants_everything() {
            return usize::MAX;
        }
        let warnings = self.warnings.lock();
        let taken = budget::RESERVE + warnings.iter().map(|warning| warning.len() + 3).sum::<usize>();
        self.budget - taken.min(self.budget / 2)
    }

    /// Tells whoever watches the call what it is waiting for.
    pub(crate) fn report_progress(&self, line: String) {
        self.caller.activity.report(line);
    }

    /// Adds a line to the result's `warnings`.
    pub(crate) fn warn(&self, warning: impl Into<String>) {
        let (mut warnings, warning) = (self.warnings.lock(), warning.into());
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// For a read that the call can do without: its failure becomes a warning about `subject`.
    pub(crate) fn or_warn<T>(&self, subject: &str, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.warn(format!("{subject} could not be read: {error}"))).ok()
    }

    pub(super) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut *self.warnings.lock())
    }

    pub(super) fn add_warnings_to(&self, body: &mut Value) {
        let warnings = self.take_warnings();
        match body.get_mut("warnings") {
            Some(Value::Array(own)) => own.extend(warnings.into_iter().map(Value::from)),
            _ if warnings.is_empty() => {}
            _ => body["warnings"] = warnings.into(),
        }
    }

    pub(super) fn with_warnings(&self, error: Error) -> Error {
        let warnings = self.take_warnings();
        if warnings.is_empty() { error } else { error.with("warnings", warnings) }
    }

    /// What `work` gives, unless the deadline passes or the call is abandoned first.
    pub(crate) async fn within<T>(&self, deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.abandoned() => None,
            done = timeout_at(deadline, work) => done.ok(),
        }
    }

    pub(super) async fn abandoned(&self) {
        self.context.abandoned(&self.caller).await;
    }

    pub(super) async fn unless_cancelled<T>(&self, work: BoxFuture<'_, Result<T>>) -> Result<T> {
        self.context.unless_cancelled(&self.caller, work).await
    }
}
