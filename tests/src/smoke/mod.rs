//! The live smoke run: the server's engine against whichever cluster its configuration names.

mod life_cycle;
mod reads;

use std::sync::Arc;

use anyhow::{Result, bail};
use proxmox_mcp::{Caller, Engine, Response};
use serde_json::Value;

use crate::object;
pub use life_cycle::Scratch;
pub use reads::read_everything;

/// A tool's error reply.
#[derive(Debug)]
struct Failed {
    tool: String,
    body: Value,
}

impl std::fmt::Display for Failed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.tool, self.body)
    }
}

impl std::error::Error for Failed {}

fn has_code(error: &anyhow::Error, code: &str) -> bool {
    error.downcast_ref::<Failed>().is_some_and(|failed| failed.body["code"] == code)
}

async fn call(engine: &Arc<Engine>, tool: &str, args: Value) -> Result<Value> {
    match engine.call(tool, object(&args), Caller { complete: true, ..Caller::default() }).await {
        Response::Reply(reply) if reply.is_error => {
            Err(Failed { tool: tool.into(), body: reply.body }.into())
        }
        Response::Reply(reply) => Ok(reply.body),
        Response::Question(_) => bail!("{tool} asked for approval, which the smoke run cannot give"),
    }
}

fn rows<'a>(reply: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    reply[list].as_array().into_iter().flatten()
}
