//! The engine as the command line holds it: tier 1 and nothing else.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    Caller, Engine, Reader, Response, Tier, Tool,
    arguments::Arguments,
    gate::{self, Flags, Need},
};
use crate::error::{Error, Result};

/// It never hands the gate a flag, and without one the gate makes no write permit.
pub struct Inspector(Arc<Engine>);

/// A call whose arguments are valid and leave it at tier 1.
pub struct ReadCall {
    tool: &'static Tool,
    arguments: Map<String, Value>,
}

impl ReadCall {
    pub fn new(tool: &'static Tool, raw: Map<String, Value>) -> Result<Self> {
        let arguments = Arguments::read(tool, raw);
        if arguments.need.tier > Tier::Read {
            return Err(Self::refusal(tool));
        }
        arguments.check()?;
        Ok(Self { tool, arguments: arguments.values })
    }

    pub fn refusal(tool: &Tool) -> Error {
        Error::input(format!(
            "This call of {0} would change the cluster or enter a guest, which only the MCP server does. To see \
             what it would do: proxmoxctl call preview --tool {0} --arguments '{{...}}'",
            tool.name
        ))
    }
}

impl Inspector {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self(engine)
    }

    /// The tool's whole result, or its error reply.
    pub async fn call(&self, call: ReadCall) -> Result<Value, Value> {
        match self.0.call(call.tool.name, call.arguments, unpaged()).await {
            Response::Reply(reply) if reply.is_error => Err(reply.body),
            Response::Reply(reply) => Ok(reply.body),
            Response::Question(_) => Err(ReadCall::refusal(call.tool).to_json()),
        }
    }

    /// For reads that no tool makes. What it returns is not masked: see [`Self::masked`].
    pub fn reader(&self) -> Result<Reader> {
        let permits = gate::open("reading", Need { tier: Tier::Read, when: None }, &Flags::default(), false)?;
        Ok(Reader::new(self.0.clone(), permits.read, unpaged(), usize::MAX))
    }

    /// The value without the token's secret, and without whatever is under a key such as `password`.
    pub fn masked(&self, value: Value) -> Value {
        self.0.mask(&Map::new()).masked(value)
    }
}

fn unpaged() -> Caller {
    Caller { complete: true, ..Caller::default() }
}
