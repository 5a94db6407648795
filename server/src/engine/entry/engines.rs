//! One client's engines, one for each of its clusters, and the argument `cluster` that chooses among them.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Map, Value, json};

use super::{Engine, Reply, Response};
use crate::{
    engine::reader::CLUSTER,
    engine::{reader::Caller, tool::Tool},
    error::{Error, Result, quoted},
    pve::Row,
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

    fn listing(&self, tool: &Tool) -> impl Iterator<Item = &Arc<Engine>> {
        self.0.iter().filter(move |engine| engine.lists(tool))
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
        caller: Caller,
    ) -> Response {
        let chosen = match (self.chosen(&mut arguments), &self.0[..]) {
            (Ok(Some(engine)), _) | (Ok(None), [engine]) => Ok(engine),
            (Err(error), _) => Err(error),
            (Ok(None), _) => match self.first().catalogue.tool(name) {
                Ok(tool) if tool.covers_all_clusters => {
                    return Box::pin(self.call_all(tool, arguments, caller)).await;
                }
                Ok(_) => {
                    Err(self.refusal(format!("{name}: `cluster` is required, since there is no default")))
                }
                Err(error) => Err(error),
            },
        };
        match chosen {
            Ok(engine) => engine.call(name, arguments, caller).await,
            Err(error) => Response::Reply(Reply { is_error: true, body: error.to_json(), image: None }),
        }
    }

    /// Takes `cluster` out of the arguments. A preview may have it among those of the call that it shows.
    fn chosen(&self, arguments: &mut Map<String, Value>) -> Result<Option<&Arc<Engine>>> {
        if self.first().context.cluster.name.is_none() {
            return Ok(None);
        }
        let inner =
            arguments.get_mut("arguments").and_then(|inner| inner.as_object_mut()?.shift_remove(CLUSTER));
        let given = [arguments.shift_remove(CLUSTER), inner].into_iter().flatten();
        let mut names: Vec<_> = given.filter(|name| !name.is_null() && name != "").collect();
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

    /// Each cluster's result under `clusters`. One that fails costs a warning, unless all do.
    async fn call_all(&self, tool: &Tool, arguments: Map<String, Value>, caller: Caller) -> Response {
        let calls = self
            .0
            .iter()
            .map(|engine| engine.call_as_one_of(self.0.len(), tool.name, arguments.clone(), caller.clone()));
        let replies = join_all(calls).await.into_iter().filter_map(|response| match response {
            Response::Reply(reply) => Some(reply),
            Response::Question(_) => None,
        });
        let (failed, answered): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.is_error);
        let warning = |reply: &Reply| {
            format!("Cluster {} could not be read: {}", reply.body.text(CLUSTER), reply.body.text("error"))
        };
        let mut reply = match failed.first() {
            Some(first) if answered.is_empty() => first.clone(),
            _ => {
                let results: Vec<_> = answered.into_iter().map(|reply| reply.body).collect();
                Reply { is_error: false, body: Value::from_iter([("clusters", results)]), image: None }
            }
        };
        if !failed.is_empty() {
            reply.body["warnings"] = failed.iter().map(warning).collect();
        }
        Response::Reply(reply)
    }

    pub(crate) fn cancel_waiting(&self) {
        self.0.iter().for_each(|engine| engine.context.cancel_waiting());
    }

    pub(crate) async fn shut_down(&self) {
        join_all(self.0.iter().map(|engine| engine.shut_down())).await;
    }
}
