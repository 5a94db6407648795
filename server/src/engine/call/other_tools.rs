//! The catalogue's answers to what one tool asks about another.

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value};

use super::preview;
use crate::{
    config::{Controls, Tier},
    engine::{
        gate,
        reader::{OtherTools, Reader, ToolCall},
        tool::{arguments::Arguments, catalogue::Catalogue},
    },
    error::Result,
};

impl OtherTools for Catalogue {
    fn check_chosen(&self, controls: &Controls, name: &str) -> Result<()> {
        self.tool(name).map_or(Ok(()), |tool| controls.check_chosen(tool))
    }

    fn allows(&self, controls: &Controls, call: &ToolCall) -> Result<Tier> {
        let tool = self.tool(call.tool)?;
        controls.check_writable(tool)?;
        controls.check_chosen(tool)?;
        let arguments = Arguments::read(tool, call.arguments.as_object().cloned().unwrap_or_default());
        arguments.check()?;
        if arguments.need.tier == Tier::Destructive && !controls.destructive_enabled {
            return Err(gate::destructive_disabled(&format!("This call of {} is destructive", tool.name)));
        }
        Ok(arguments.need.tier)
    }

    fn preview<'a>(
        &self,
        reader: &'a Reader,
        name: &'a str,
        arguments: Map<String, Value>,
    ) -> BoxFuture<'a, Result<Value>> {
        preview::of_call(reader, *self, name, arguments).boxed()
    }
}
