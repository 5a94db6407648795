//! What a tool may ask about other tools: whether they can be called, and what a call of one would do.

use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{CLUSTER, Reader};
use crate::{
    config::{Controls, Tier},
    error::Result,
};

/// A call as data, without the gate's flags: one item of a `fix` or an `undo`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct ToolCall {
    pub tool: &'static str,
    pub arguments: Value,
}

/// The tool list as a reader sees it. Tools are built on the reader, so the reader cannot name their type.
pub(in crate::engine) trait OtherTools: Send + Sync {
    fn check_chosen(&self, controls: &Controls, name: &str) -> Result<()>;
    fn allows(&self, controls: &Controls, call: &ToolCall) -> Result<Tier>;
    fn preview<'a>(
        &self,
        reader: &'a Reader,
        name: &'a str,
        arguments: Map<String, Value>,
    ) -> BoxFuture<'a, Result<Value>>;
}

impl Reader {
    /// Fails if the operator has left this tool out, by either variable.
    pub(crate) fn check_chosen(&self, name: &str) -> Result<()> {
        self.context.tools.check_chosen(&self.context.policy.controls, name)
    }

    /// Fails if `PROXMOX_DISABLE_TOOLS` names this tool, for a call that would do its work.
    pub(crate) fn check_not_disabled(&self, name: &str) -> Result<()> {
        if !self.context.policy.controls.disabled_tools.contains(&name) {
            return Ok(());
        }
        self.check_chosen(name).map_err(|error| error.adding("This call would do what that tool does."))
    }

    /// The calls as this client has to make them: with `cluster`, if it has several.
    pub(crate) fn addressed(&self, mut calls: Vec<ToolCall>) -> Vec<ToolCall> {
        if let Some(name) = self.context.name_among_several() {
            calls.iter_mut().for_each(|call| call.arguments[CLUSTER] = name.into());
        }
        calls
    }

    /// The tier of a call that this server's controls would let through, or else the error that it would get.
    /// It sends nothing, so it knows nothing of protection or of the token's privileges.
    pub(crate) fn allows(&self, call: &ToolCall) -> Result<Tier> {
        self.context.tools.allows(&self.context.policy.controls, call)
    }

    /// What a call of the gated tool `name` would do. The tool gets only this reader, as in a real call.
    pub(crate) async fn preview(&self, name: &str, arguments: Map<String, Value>) -> Result<Value> {
        self.context.tools.preview(self, name, arguments).await
    }
}
