//! One client's engines, one for each of its clusters, and the argument `cluster` that chooses among them.

use std::sync::Arc;

use futures::future::join_all;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{Engine, Reply, Response, all_clusters};
use crate::{
    config::Tier,
    engine::{
        apply::audit::{AuditTrail, Unapplied},
        jobs::JOB,
        reader::{CLUSTER, Caller, clusters::FurtherClusters},
        tool::{Tool, arguments::Arguments, listed::CALLS},
    },
    error::{Error, Result, quoted},
};

#[derive(Clone)]
pub(crate) struct Engines(Arc<[Arc<Engine>]>);

impl Engines {
    pub(crate) fn new(first: Arc<Engine>, others: impl IntoIterator<Item = Arc<Engine>>) -> Self {
        Self(std::iter::once(first).chain(others).collect())
    }

    pub(crate) fn first(&self) -> &Arc<Engine> {
        &self.0[0]
    }

    /// None, unless there are several.
    pub(crate) fn names(&self) -> Vec<&str> {
        self.0.iter().filter_map(|engine| engine.context.name_among_several()).collect()
    }

    /// Those that are callable on some cluster.
    pub(crate) fn listed_tools(&self) -> impl Iterator<Item = &'static Tool> {
        self.first().catalogue.tools.iter().filter(|tool| self.listing(tool).next().is_some())
    }

    /// Whether the client is shown only a few of them. It is the same for all of a client's clusters.
    pub(crate) fn has_short_list(&self) -> bool {
        self.first().context.policy.controls.has_short_list
    }

    /// Fails with the control that leaves the tool out, unless it is callable on some cluster.
    pub(crate) fn check_callable(&self, tool: &Tool) -> Result<()> {
        let controls = &self.listing(tool).next().unwrap_or(self.first()).context.policy.controls;
        controls.check_chosen(tool).and(controls.check_writable(tool))
    }

    fn listing(&self, tool: &Tool) -> impl Iterator<Item = &Arc<Engine>> {
        self.0.iter().filter(move |engine| engine.lists(tool))
    }

    /// Whether a call of the tool can be of tier 3 and pass the gate, on some cluster.
    pub(crate) fn allows_destructive_call(&self, tool: &Tool) -> bool {
        tool.highest_tier() == Tier::Destructive
            && self.listing(tool).any(|engine| engine.context.policy.controls.destructive_enabled)
    }

    /// The tool's own, and with several clusters also `cluster`.
    pub(crate) fn input_schema(&self, tool: &Tool) -> Arc<Map<String, Value>> {
        let names: Vec<_> =
            self.listing(tool).filter_map(|engine| engine.context.name_among_several()).collect();
        let mut schema = tool.input_schema();
        if names.is_empty() {
            return schema;
        }
        let (keywords, mut property) =
            (Arc::make_mut(&mut schema), json!({ "type": "string", "enum": names }));
        if tool.covers_all_clusters {
            property["description"] = "Default: all.".into();
        } else if let Value::Array(required) = keywords.entry("required").or_insert(json!([])) {
            required.push(CLUSTER.into());
        }
        keywords["properties"][CLUSTER] = property;
        schema
    }

    pub(crate) async fn call(
        &self,
        name: &str,
        mut arguments: Map<String, Value>,
        mut caller: Caller,
    ) -> Response {
        let chosen = match (self.chosen(&mut arguments), &self.0[..]) {
            (Ok(Some(engine)), _) | (Ok(None), [engine]) => Ok(engine),
            (Err(error), _) => Err(error),
            (Ok(None), _) => match self.first().catalogue.tool(name) {
                Ok(tool) if tool.joins_clusters => {
                    let engine = self.listing(tool).next().unwrap_or(self.first());
                    let others = self.0.iter().filter(|other| !Arc::ptr_eq(other, engine));
                    caller.further_clusters =
                        FurtherClusters(others.map(|other| other.context.clone()).collect());
                    Ok(engine)
                }
                Ok(tool) if tool.covers_all_clusters => {
                    return Response::Reply(
                        Box::pin(all_clusters::call(&self.0, tool, arguments, caller)).await,
                    );
                }
                Ok(_) => self.owner_of_job(&arguments).ok_or_else(|| {
                    self.refusal(format!("{name}: `cluster` is required, since there is no default"))
                }),
                Err(error) => Err(error),
            },
        };
        match chosen {
            Ok(engine) => engine.call(name, arguments, caller).await,
            Err(error) => {
                Box::pin(self.log_refusal(name, arguments, &error)).await;
                Response::Reply(Reply { is_error: true, body: error.to_json(), image: None })
            }
        }
    }

    /// As [`Self::call`], for tier 1 alone. The gate never gets a flag from here, so it makes no write permit.
    pub(crate) async fn read(
        &self,
        name: &str,
        mut arguments: Map<String, Value>,
        caller: Caller,
    ) -> Response {
        arguments.retain(|name, _| name != "confirm" && name != "destructive");
        if let Ok(tool) = self.first().catalogue.tool(name)
            && Arguments::read(tool, arguments.clone()).need.tier > Tier::Read
        {
            let error = self.check_callable(tool).err().unwrap_or_else(|| {
                Error::input(format!(
                    "This call of {name} would change the cluster or enter a guest, and proxmox_read only reads. \
                     Make it through proxmox_run. Nothing was sent."
                ))
            });
            self.log_refusal(name, arguments, &error).await;
            return Response::Reply(Reply { is_error: true, body: error.to_json(), image: None });
        }
        self.call(name, arguments, caller).await
    }

    /// Takes `cluster` out of the arguments, and out of those of the calls that a preview shows or a run lists.
    fn chosen(&self, arguments: &mut Map<String, Value>) -> Result<Option<&Arc<Engine>>> {
        if self.first().context.cluster.name.is_none() {
            return Ok(None);
        }
        let mut names = take_clusters(arguments);
        names.retain(|name| !name.is_null() && name != "");
        names.dedup();
        let name = match &names[..] {
            [] => return Ok(None),
            [name] => name.as_str().map_or_else(|| name.to_string(), |name| name.trim().to_owned()),
            _ => return Err(self.refusal("`cluster` is given twice, and differs".to_owned())),
        };
        let engine = self.0.iter().find(|engine| engine.context.cluster.name.as_ref() == Some(&name));
        engine.map(Some).ok_or_else(|| self.refusal(format!("There is no cluster {}", quoted(&name))))
    }

    fn refusal(&self, problem: String) -> Error {
        let names: Vec<_> =
            self.0.iter().filter_map(|engine| engine.context.cluster.name.as_deref()).collect();
        Error::input(format!("{problem}. Name one of: {}. Nothing was sent.", names.join(", ")))
    }

    /// A call that names no cluster, or a wrong one, is recorded in each audit log that it could have been meant for.
    async fn log_refusal(&self, name: &str, arguments: Map<String, Value>, error: &Error) {
        let Ok(tool) = self.first().catalogue.tool(name) else { return };
        let arguments = Arguments::read(tool, arguments);
        let contexts = self.0.iter().map(|engine| &engine.context);
        let contexts: Vec<_> =
            contexts.unique_by(|context| context.policy.controls.audit_log.clone()).collect();
        for context in contexts {
            let trail = AuditTrail::new(context, tool, &arguments);
            trail.note_tier(arguments.need.tier);
            trail.note_no_cluster();
            trail.close_unapplied(Unapplied::Refused(error)).await;
        }
    }

    /// A job's id is enough to find its cluster.
    fn owner_of_job(&self, arguments: &Map<String, Value>) -> Option<&Arc<Engine>> {
        let id = arguments.get(JOB)?.as_str()?;
        self.0.iter().find(|engine| {
            engine.context.jobs.find(id).is_ok() || engine.context.long_undos.part(id).is_some()
        })
    }

    pub(crate) fn cancel_waiting(&self) {
        self.0.iter().for_each(|engine| engine.context.cancel_waiting());
    }

    pub(crate) async fn shut_down(&self) {
        join_all(self.0.iter().map(|engine| engine.shut_down())).await;
    }
}

/// The transport has bounded the depth already.
fn take_clusters(arguments: &mut Map<String, Value>) -> Vec<Value> {
    let mut names = Vec::from_iter(arguments.shift_remove(CLUSTER));
    if let Some(Value::Object(inner)) = arguments.get_mut("arguments") {
        names.extend(take_clusters(inner));
    }
    for call in arguments.get_mut(CALLS).and_then(Value::as_array_mut).into_iter().flatten() {
        names.extend(call.as_object_mut().map(take_clusters).unwrap_or_default());
    }
    names
}
