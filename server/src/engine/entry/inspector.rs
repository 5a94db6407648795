//! The engine as the command line holds it: tier 1 and nothing else.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value};
use url::Url;

use super::{Engine, Response, engines::Engines};
use crate::{
    config::{Connection, Tier, Trust},
    engine::{
        cluster::http::{Api, Sender, Slots},
        gate::{self, Flags, Need, ReadPermit},
        jobs::Activity,
        reader::{Caller, Reader},
        tool::{Tool, arguments::Arguments},
    },
    error::{Cause, Error, Kind, Result},
    product::Product,
    pve::api,
};

/// It never hands the gate a flag, and without one the gate makes no write permit.
pub(crate) struct Inspector {
    engines: Engines,
    /// Of all its calls and readers together.
    activity: Activity,
}

/// A call whose arguments are valid and leave it at tier 1.
pub(crate) struct ReadCall {
    tool: &'static Tool,
    arguments: Map<String, Value>,
}

impl ReadCall {
    pub(crate) fn new(tool: &'static Tool, raw: Map<String, Value>) -> Result<Self> {
        let arguments = Arguments::read(tool, raw);
        if arguments.need.tier > Tier::Read {
            return Err(Self::refusal(tool));
        }
        arguments.check()?;
        Ok(Self { tool, arguments: arguments.values })
    }

    pub(crate) fn refusal(tool: &Tool) -> Error {
        Error::input(format!(
            "This call of {0} would change the cluster or enter a guest, which only the MCP server does. To see \
             what it would do: proxmoxctl call preview --tool {0} --arguments '{{...}}'",
            tool.name
        ))
    }
}

impl Inspector {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self::of_all(Engines::new(engine, []))
    }

    /// Only [`Self::call`] reaches others than the first.
    pub(crate) fn of_all(engines: Engines) -> Self {
        Self { engines, activity: Activity::default() }
    }

    pub(crate) fn activity(&self) -> &Activity {
        &self.activity
    }

    fn unpaged(&self) -> Caller {
        Caller { complete: true, activity: self.activity.clone(), ..Caller::default() }
    }

    /// The tool's whole result, or its error reply.
    pub(crate) async fn call(&self, call: ReadCall) -> Result<Value, Value> {
        match self.engines.call(call.tool.name, call.arguments, self.unpaged()).await {
            Response::Reply(reply) if reply.is_error => Err(reply.body),
            Response::Reply(reply) => Ok(reply.body),
            Response::Question(_) => Err(ReadCall::refusal(call.tool).to_json()),
        }
    }

    /// For reads that no tool makes.
    pub(crate) fn reader(&self) -> Result<Reader> {
        Ok(Reader::new(self.engines.first().context.clone(), read_permit()?, self.unpaged(), usize::MAX))
    }

    /// Whether the API answers at `url` under a trusted certificate. The request carries no token.
    pub(crate) async fn probe(product: Product, url: Url, trust: Trust, timeout: Duration) -> Result<()> {
        let anonymous = Connection {
            product,
            url,
            fallbacks: Vec::new(),
            trust,
            token_id: String::new(),
            token_secret: "".into(),
        };
        // The login page's list of realms: Proxmox serves it to anyone, where a refusal would take 3 seconds.
        let realms = api!["access", "domains"];
        let sender = Sender { redactor: &Default::default(), slots: &Slots::of_client() };
        match Api::new(anonymous, timeout, Arc::new([])).read::<Value>(&read_permit()?, &realms, sender).await
        {
            Err(error) if error.kind != Kind::Http(401) || error.is(Cause::ProxyLogin) => Err(error),
            _ => Ok(()),
        }
    }
}

pub(super) fn read_permit() -> Result<ReadPermit> {
    Ok(gate::open("reading", Need { tier: Tier::Read, when: None }, &Flags::default(), false)?.read)
}
